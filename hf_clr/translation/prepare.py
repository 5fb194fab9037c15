"""Write a corpus out as training would see it."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import recipes
from ..corpora.splits import SPLITS
from ..errors import UsageError
from ..files import staged
from ..settings import setting
from .parallel.corpus import load_corpus
from .parallel.discovery import find_parts
from .settings import CorpusSettings

logger = logging.getLogger(__name__)

# JSON allows these unescaped, but many readers would end the line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


@dataclass
class PrepareSettings:
    """Where the corpus goes."""

    output_dir: str | None = setting(None, "The folder for train.jsonl, validation.jsonl and test.jsonl.")


SETTINGS = (PrepareSettings, CorpusSettings)


def prepare(recipe: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Write `{split}.jsonl`, as `hf-clr prepare` does. Returns each split's size, and what cleaning read and dropped.

    Of a recipe, only the corpus's settings and `output_dir` are read.
    """
    relevant = {
        name: value for name, value in recipes.read_recipe(recipe).items() if name in recipes.defaults(SETTINGS)
    }
    values = recipes.resolve(relevant | overrides, *SETTINGS)
    if "output_dir" not in values:
        raise UsageError("Name a folder to write to, with --output_dir.")
    settings, folder = CorpusSettings(**recipes.pick(values, CorpusSettings)), Path(values["output_dir"])
    outputs = {split: folder / f"{split}.jsonl" for split in SPLITS}
    inputs = {Path(str(part)).resolve() for parts in find_parts(settings, SPLITS).values() for part in parts}
    if inputs & {path.resolve() for path in outputs.values()}:
        raise UsageError(f"Writing to {folder} would replace the corpus itself. Choose another --output_dir.")
    corpus = load_corpus(settings)
    for split, path in outputs.items():
        if split not in corpus.rows:
            if path.exists():
                logger.warning("%s is from an earlier corpus: this one has no %s set.", path, split)
            continue
        with staged(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            for batch in corpus.prepared(split):
                for pair in zip(*batch, strict=True):
                    row = {"translation": dict(zip(settings.languages, pair, strict=True))}
                    file.write(json.dumps(row, ensure_ascii=False).translate(_LINE_BREAKS) + "\n")
    return {"rows": corpus.rows, "read": corpus.read, "dropped": corpus.dropped, "output_dir": str(folder)}
