"""Write a corpus out as training would see it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from ...config.declaring import setting
from ...config.recipes import TRANSLATION, read_recipe, require_task
from ...config.values import declarations, pick, resolve
from ...corpora.mix import DataSettings, Mix, load_mix
from ...corpora.settings import CorpusSettings, MixSettings
from ...data.lines import json_line
from ...data.splits import SPLITS, split_of
from ...errors import UsageError
from ...keywords import PrepareKeywords
from ...storage.manifest import RECORD_KEY
from ...storage.ownership import OwnedFiles, output_folder


@dataclass
class PrepareSettings:
    """Where the corpus goes."""

    output_dir: str | None = setting(
        None, "The folder in which to write train.jsonl, validation.jsonl and test.jsonl.", path="output"
    )


SETTINGS = (PrepareSettings, CorpusSettings, MixSettings)


def prepare(recipe: str | Path | None = None, **settings: Unpack[PrepareKeywords]) -> dict[str, Any]:
    """Read, clean and split a corpus, and write each split as `{split}.jsonl`, as `hf-clr prepare` does.

    Args:
        recipe: A recipe for `train`. Only the corpus's settings and `output_dir` are taken from it.
        **settings: `output_dir` and the corpus's settings, which override the recipe.

    Returns:
        A dict, in which `rows` is the size of each split, `read` is the number of training pairs that were read, and
        `dropped` counts the pairs that were dropped for each reason. It also has the `output_dir`.

    Example:
        ```python
        summary = hf_clr.prepare(train_file="pairs.tsv", source_lang="de", target_lang="en", output_dir="out/clean")
        print(summary["rows"]["train"])
        ```
    """
    values = resolve(_corpus_part(read_recipe(recipe)) | settings, *SETTINGS)
    folder = output_folder(values.get("output_dir"))
    mixing = MixSettings(**pick(values, MixSettings))
    wanted = CorpusSettings(**pick(values | mixing.first_languages(values), CorpusSettings))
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
    files = OwnedFiles(folder, "prepare")
    files.check(outputs, inputs)
    mix = load_mix(DataSettings(wanted, mixing))
    sizes = {split: sum(corpus.rows.get(split, 0) for corpus in mix.corpora) for split in SPLITS}
    rows = {split: size for split, size in sizes.items() if size}
    mix.report(mix.supplies())
    with files.writing() as draft:
        for split in rows:
            with (draft / f"{split}.jsonl").open("wb") as file:
                file.writelines(_lines(mix, split))
    files.delete(name for name, split in outputs.items() if split not in rows)
    dropped = sum((Counter(each.dropped) for each in mix.corpora), Counter[str]())
    return {
        "rows": rows,
        "read": sum(each.read for each in mix.corpora),
        "dropped": dict(dropped),
        "output_dir": str(folder),
    }


def _corpus_part(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe's settings that `prepare` takes. The rest must be `train`'s, or a misspelt one is lost."""
    own = {name: value for name, value in recipe.items() if name in declarations(*SETTINGS)}
    require_task(TRANSLATION, recipe)
    if own != recipe and RECORD_KEY not in recipe:
        from . import task  # Only then, since it imports torch.

        resolve(recipe, *task.SETTINGS)
    return own


def _require_apart(folder: Path, inputs: list[Path]) -> None:
    """Refuse an output folder among the corpus's files, where its files would be read as a second copy of it."""
    place = folder.resolve()
    for path in inputs:
        if place == path or (place == path.parent and not path.is_dir() and split_of(path.name)):
            raise UsageError(
                f"{folder} holds the corpus itself, and the prepared files would be read as part of it. "
                "Choose another --output_dir, such as a folder inside it."
            )


def _lines(mix: Mix, split: str) -> Iterator[bytes]:
    """Yield a split's pairs as JSON lines: each pair once, whatever its weight and its directions."""
    for corpus in mix.corpora:
        if split not in corpus.rows:
            continue
        for batch in corpus.prepared(split):
            for pair in zip(*batch, strict=True):
                row = {"translation": dict(zip(corpus.settings.languages, pair, strict=True))}
                yield f"{json_line(row)}\n".encode()
