"""Write a corpus out as training would see it."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Unpack

from .. import recipes
from ..corpora.splits import SPLITS, split_of
from ..errors import UsageError
from ..keywords import PrepareKeywords
from ..ownership import OwnedFiles, output_folder
from ..settings import setting
from .mix import DataSettings, Mix, load_mix, log_supplies
from .mix_settings import MixSettings
from .settings import CorpusSettings

logger = logging.getLogger(__name__)

# JSON allows these unescaped, but many readers would end the line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_ROW_START = b'{"translation": {'


@dataclass
class PrepareSettings:
    """Where the corpus goes."""

    output_dir: str | None = setting(None, "The folder for train.jsonl, validation.jsonl and test.jsonl.")


SETTINGS = (PrepareSettings, CorpusSettings, MixSettings)


def prepare(recipe: str | Path | None = None, **settings: Unpack[PrepareKeywords]) -> dict[str, Any]:
    """Read, clean and split a corpus, and write each split as `{split}.jsonl`, as `hf-clr prepare` does.

    Args:
        recipe: A recipe for `train`. Only the corpus's settings and `output_dir` are taken from it.
        **settings: `output_dir` and the corpus's settings, which override the recipe.

    Returns:
        `rows`, the size of each split; `read` and `dropped`, what cleaning read and why it dropped pairs; `output_dir`.

    Example:
        ```python
        summary = hf_clr.prepare(train_file="pairs.tsv", source_lang="de", target_lang="en", output_dir="out/clean")
        print(summary["rows"]["train"])
        ```
    """
    values = recipes.resolve(_corpus_part(recipes.read_recipe(recipe)) | settings, *SETTINGS)
    folder, mixing = output_folder(values.get("output_dir")), MixSettings(**recipes.pick(values, MixSettings))
    wanted = CorpusSettings(**recipes.pick(values | mixing.first_languages(values), CorpusSettings))
    named = [
        wanted.dataset_name,
        *(wanted.train_file or ()),
        *(wanted.validation_file or ()),
        *(wanted.test_file or ()),
        *(mixing.synthetic_file or ()),
        *(path for _, path in mixing.extra_sets),
    ]
    inputs = [Path(name).expanduser().resolve() for name in named if name]
    outputs = {f"{split}.jsonl": split for split in SPLITS}
    _require_apart(folder, inputs)
    inputs += [file for path in inputs for file in path.glob("*")]
    # Release 0.1 kept no record, and people's own files have its format. Only the same content shows a file to be ours.
    OwnedFiles(folder, "prepare", _has_our_format).check(outputs, inputs)
    mix = load_mix(DataSettings(wanted, mixing))
    rows = {split: size for split in SPLITS if (size := sum(each.rows.get(split, 0) for each in mix.corpora))}
    log_supplies(mix.supplies())
    files = OwnedFiles(folder, "prepare", lambda path: path.stem in rows and _holds(path, mix))
    files.check(name for name, split in outputs.items() if split in rows)
    with files.writing() as draft:
        for split in rows:
            with (draft / f"{split}.jsonl").open("wb") as file:
                file.writelines(_lines(mix, split))
    files.delete(lacking := [name for name, split in outputs.items() if split not in rows])
    for name in (name for name in lacking if (folder / name).exists()):
        logger.warning("%s is from an earlier corpus: this one has no %s set.", folder / name, outputs[name])
    dropped = sum((Counter(each.dropped) for each in mix.corpora), Counter[str]())
    return {
        "rows": rows,
        "read": sum(each.read for each in mix.corpora),
        "dropped": dict(dropped),
        "output_dir": str(folder),
    }


def _corpus_part(recipe: dict[str, Any]) -> dict[str, Any]:
    """The other keys must be `train`'s, or a misspelt one would be lost."""
    own = {name: value for name, value in recipe.items() if name in recipes.defaults(SETTINGS)}
    if own != recipe:
        from . import task  # Only then, since it imports torch.

        recipes.resolve(recipes.read_for(recipes.TRANSLATION, None, recipe), *task.SETTINGS)
    return own


def _require_apart(folder: Path, inputs: list[Path]) -> None:
    """Among a corpus's files, the prepared ones would be read as a second copy of its splits."""
    place = folder.resolve()
    for path in inputs:
        if place == path or (place == path.parent and not path.is_dir() and split_of(path.name)):
            raise UsageError(
                f"{folder} holds the corpus itself, and the prepared files would be read as part of it. "
                "Choose another --output_dir, such as a folder inside it."
            )


def _lines(mix: Mix, split: str) -> Iterator[bytes]:
    """Each pair once, whatever its weight and its directions."""
    for corpus in (corpus for corpus in mix.corpora if split in corpus.rows):
        for pair in (pair for batch in corpus.prepared(split) for pair in zip(*batch, strict=True)):
            row = {"translation": dict(zip(corpus.settings.languages, pair, strict=True))}
            yield f"{json.dumps(row, ensure_ascii=False).translate(_LINE_BREAKS)}\n".encode()


def _has_our_format(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ROW_START)) == _ROW_START


def _holds(path: Path, mix: Mix) -> bool:
    with path.open("rb") as file:
        return all(ours == theirs for ours, theirs in zip_longest(_lines(mix, path.stem), file))
