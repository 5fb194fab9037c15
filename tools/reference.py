"""Write the reference pages from the settings, the docstrings and the table of models. Run `make generated`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

import hf_clr
from hf_clr.config.declaring import Range
from hf_clr.config.values import declarations
from tests.model_families import COLUMNS, FAMILIES

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
SETTINGS_OPENING = """# Settings

Each setting has one name, which you use as a command-line flag, as a key in a recipe or as a Python keyword. Every
argument of the stock `Seq2SeqTrainingArguments` is a setting too.

Where the Default column is empty, the setting is unset unless you give it. On the command line, the
[automatic recipe](../concepts/auto-recipe.md) replaces some of the defaults that are shown here, and
the training commands have [some defaults of their own](recipes.md).
The Range column leaves out upper limits of a million or more, which only catch typing errors."""
_LEAST_UNSHOWN_LIMIT = 10**6
# Each section's dataclasses, and the commands that take them.
SETTINGS = {
    "Training": ("trainer.arguments:CLRArgumentsMixin", "our trainer classes, `hf-clr train` and `hf-clr train-lm`"),
    "The run": ("runs.recipe:RunSettings", "`train` and `train-lm`"),
    "A parallel corpus": ("corpora.settings:CorpusSettings", "`train`, `prepare` and `evaluate`"),
    "A mix": ("corpora.settings:MixSettings", "`train` and `prepare`"),
    "A translation model": ("tasks.translation.settings:ModelSettings", "`train`"),
    "Scoring": ("scoring.settings:ScoringSettings", "`train` and `evaluate`"),
    "Decoding": (
        "decoding.options:DecodingSettings",
        "`translate` and `serve`, except that `serve` has no `n_best`. `evaluate` takes the first four.\n"
        "`translate` and `serve` also take `source_lang`, `target_lang`, `source_prefix` and the two `_lang_code` "
        "settings",
    ),
    "The server": ("cli.server.access:Address", "`serve`"),
    "The range test": ("range_test.ramp:RangeTestSettings", "`range-test`"),
    "A language model's text": ("tasks.language_model.settings:TextSettings", "`train-lm` and `evaluate`"),
    "AWD-LSTM": ("tasks.language_model.settings:LstmSettings", "`train-lm`"),
    "Windows of text": ("tasks.language_model.settings:StreamArguments", "`train-lm`"),
    "The cache pointer": ("tasks.language_model.settings:CacheSettings", "`train-lm` and `evaluate`"),
    "Landscapes": ("analysis.landscape:LandscapeSettings", "`landscape`"),
}
API_OPENING = """# API

Import each of these names from `hf_clr`. The functions that match a command, such as `train`, take that command's
[settings](settings.md) as keywords."""
API = {
    "Trainers and their arguments": ("trainer",),
    "The range test": ("range_test",),
    "Schedules and optimizers": ("optim",),
    "Translation": ("tasks.translation", "decoding", "scoring", "tasks.table"),
    "Serving": ("cli",),
    "The language model": ("tasks.language_model", "models"),
    "Sweeps, reports and landscapes": ("analysis",),
    "Errors": ("errors",),
}
MODELS_OPENING = """# Models

`--model_name_or_path` takes any sequence-to-sequence or decoder-only model of transformers. The table lists the
families that are tested. Each column from Scores onwards is one test, whose result is compared with plain transformers.
These columns are explained at the end of this page. The tests use a tiny model of each family, which has the real
classes and the oddities of the real config and tokenizer.

Whether or not your model's family is listed, a run [checks](runs.md#what-a-run-checks) that steps such as adding tokens
or saving the model have not changed what the model computes."""
MODELS_REFUSALS = (
    "Where the table says Refused, you get an error before anything is trained or exported. The exception is a\n"
    "corpus in which the missing characters are [rare](../guides/new-language.md), which gets only a warning.\n"
    "These are the reasons for each refusal:"
)
MODELS_CLOSING = """| Column | What the test checks |
|---|---|
| Scores | `hf-clr score` gives the same loss as transformers does. |
| New characters and language | After new characters and a new language are added, the tokenizer can encode and \
decode the characters. The new language is selected as the existing ones are: by a code, a tag or a prompt. \
The model's earlier tokens behave as before. Refused means that one of the two cannot be added. \
[The guide](../guides/new-language.md) says which, for each model. |
| bf16 | The model learns in bf16, and the saved model has the loss that the run reported. |
| LoRA | The merged model gives the same scores as PEFT gives with the adapters. |
| Two processes | The model trains on two processes, with activation checkpointing. |
| Resuming | A run that is killed and resumed ends with the same weights as one that was never interrupted. |
| Plain loading | When the run's folder is loaded without hf_clr, it has the loss that the run reported. |
| Export | The export for CTranslate2 gives the same loss as transformers does. |"""
FOOTER = "<!-- `make generated` writes this page: do not edit it. -->\n"


def settings_page():
    blocks, shared = [SETTINGS_OPENING], declarations(hf_clr.CLRArgumentsMixin)
    for heading, (name, users) in SETTINGS.items():
        kind = resolve_name(f"hf_clr.{name}")
        own = [each for each in declarations(kind).values() if each.is_ours]
        rows = (_row(each) for each in own if kind is hf_clr.CLRArgumentsMixin or each.name not in shared)
        blocks += [
            f"## {heading}",
            f"These settings are for {users}.",
            "\n".join(["| Setting | Default | Range | Meaning |", "|---|---|---|---|", *rows]),
        ]
    return "\n\n".join([*blocks, FOOTER])


def _row(setting):
    default = "The stock one" if setting.name == "optim" else "" if setting.default is None else f"`{setting.default}`"
    limits = _limits(setting.rules.within) if isinstance(setting.rules.within, Range) else ""
    meaning = re.sub(r"(>>.*?<<)", r"`\1`", setting.help)
    return f"| `{setting.name}` | {default} | {limits} | {meaning} |"


def _limits(within):
    """Return a range in a few words, without an upper limit that no real value comes near."""
    at_most = within.at_most if within.at_most is not None and within.at_most < _LEAST_UNSHOWN_LIMIT else None
    if within.at_least is not None and at_most is not None:
        limits = [f"from {within.at_least:,} to {at_most:,}"]
    else:
        ends = {"at least": within.at_least, "above": within.above, "at most": at_most, "below": within.below}
        limits = [f"{word} {end:,}" for word, end in ends.items() if end is not None]
    kind = ["a whole number"] if within.whole else []
    return ", ".join([*kind, *limits]).capitalize()


def api_page():
    blocks = [API_OPENING]
    for heading, packages in API.items():
        blocks.append(f"## {heading}")
        for name in hf_clr.__all__:
            if f"{getattr(hf_clr, name).__module__}.".startswith(tuple(f"hf_clr.{each}." for each in packages)):
                blocks += _describe(ast.parse(inspect.getsource(getattr(hf_clr, name))).body[0], "### ")
    return "\n\n".join([*blocks, FOOTER])


def _describe(node, title):
    """From the source, since a signature at run time differs between releases of the libraries."""
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef) and isinstance(node, ast.ClassDef)]
    function = next((each for each in methods if each.name == "__init__"), node)
    yield f"{title}`{node.name}`"
    if isinstance(function, ast.FunctionDef) and (
        arguments := re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    ):
        yield "```text\n" + textwrap.fill(f"{node.name}({arguments})", 110, subsequent_indent="    ") + "\n```"
    yield _markdown(ast.get_docstring(node))
    for method in methods:
        is_public = method.name == "__call__" or not (method.name.startswith("_") or node.name == "CLRArgumentsMixin")
        if ast.get_docstring(method) and is_public:
            yield from _describe(method, "#### ")


def _markdown(docstring):
    def section(found):
        body = textwrap.dedent(found[2]).strip()
        if found[1] in ("Args", "Attributes", "Raises"):
            body = re.sub(r"(?m)^([*\w]+):", r"- `\1`:", re.sub(r"\n +", " ", body))
        elif body.startswith(">>>"):
            body = f"```pycon\n{body}\n```"
        return f"**{found[1]}**\n\n{body}\n\n"

    return re.sub(r"(?m)^(Args|Attributes|Returns|Raises|Example):\n((?:    .*\n?|\n)+)", section, docstring).strip()


def models_page():
    rows = [["Family", "How it is told the languages", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 2)]
    reasons = []
    for name, family in FAMILIES.items():
        rows.append([name, family.told_by, *("Refused" if each in family.refusals else "Yes" for each in COLUMNS)])
        reasons += [f"- {name}, {COLUMNS[each].lower()}: {why}" for each, (_, why) in family.refusals.items()]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    refusals = "\n".join(reasons)
    return "\n\n".join([MODELS_OPENING, table, MODELS_REFUSALS, refusals, MODELS_CLOSING, FOOTER])


PAGES = {"settings.md": settings_page, "api.md": api_page, "models.md": models_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (FOLDER / page).write_text(write())
