"""Write hf_clr/keywords.py from the settings' declarations, since editors cannot follow those. Run `make generated`."""

from enum import EnumType
from pathlib import Path
from typing import Literal, get_origin

from hf_clr.analysis.landscape import LandscapeSettings
from hf_clr.config.values import declarations
from hf_clr.decoding.options import DecodingSettings, TextOptions
from hf_clr.range_test.ramp import RangeTestSettings
from hf_clr.tasks.language_model import evaluate as evaluate_lm
from hf_clr.tasks.language_model import task as language_model
from hf_clr.tasks.translation import evaluate, prepare
from hf_clr.tasks.translation import task as translation

FILE = Path(__file__).parents[1] / "hf_clr" / "keywords.py"
HEADER = '''"""The keywords of the public functions, for editors. `make generated` writes this file: do not edit it."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict

PathName = str | PathLike[str]'''
RUNS = (*translation.SETTINGS, *language_model.SETTINGS)
# The settings of each kind of function, and those that it takes in another way or beside them.
FUNCTIONS = {
    "Train": (translation.SETTINGS, ()),
    "TrainLm": (language_model.SETTINGS, ()),
    "Prepare": (prepare.SETTINGS, ()),
    "Sweep": (RUNS, ("output_dir", "recipe")),
    "RangeTest": ((*RUNS, RangeTestSettings), ()),
    "Landscape": ((LandscapeSettings, translation.CorpusSettings, language_model.TextSettings), ()),
    "Evaluate": ((*evaluate.SETTINGS, *evaluate_lm.SETTINGS), ()),
    "Profile": ((TextOptions,), ()),
    "Translate": ((TextOptions, DecodingSettings), ("n_best",)),
}


def hint(setting):
    def name(kind):
        if get_origin(kind) is list:
            return f"Sequence[{name(setting.item_type)}]"
        if kind is dict or get_origin(kind) is dict:
            return "dict[str, Any]"
        if kind is str or get_origin(kind) is Literal or isinstance(kind, EnumType):
            return "PathName" if setting.rules.path else "str"
        return kind.__name__ if kind in (int, float, bool) else "Any"

    alone = [setting.item_type] if setting.item_type is str else []
    further = {"source_column": [int], "target_column": [int], "resume_from_checkpoint": [bool]}.get(setting.name, [])
    return " | ".join([*dict.fromkeys(map(name, [*alone, *setting.types, *further])), "None"])


def keywords():
    """Each kind of function's keywords, with their types."""
    found = {}
    for function, (classes, special) in FUNCTIONS.items():
        found[function] = {name: hint(each) for name, each in declarations(*classes).items() if name not in special}
    found["Sweep"]["recipe"] = "PathName | None"
    return found


def source():
    """Keywords that the same functions take share a class."""
    found, groups = keywords(), {}
    for name, kind in {name: kind for own in found.values() for name, kind in own.items()}.items():
        groups.setdefault(tuple(function for function in found if name in found[function]), []).append(
            f"{name}: {kind}"
        )
    blocks = [HEADER]
    for number, lines in enumerate(groups.values()):
        blocks.append("\n    ".join([f"class _Group{number}(TypedDict, total=False):", *lines]))
    for function in found:
        bases = ", ".join(f"_Group{number}" for number, users in enumerate(groups) if function in users)
        blocks.append(f"class {function}Keywords({bases}): ...")
    return "\n\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    FILE.write_text(source())
