"""Read and clean text in the target language alone, which a run back-translates."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from datasets import Dataset

from ..data.cache import batched, cached_folder, file_fingerprint, fingerprint, open_table, write_table
from ..data.likeness import may_be_one_language, overlap
from ..data.lines import read_lines
from ..data.trained_on import sentence_hashes
from ..errors import UsageError
from ..storage.files import read_json, write_json
from . import cleaning
from .formats.columns import Pair
from .formats.readers import holds_pairs
from .settings import CorpusSettings

_TABLE = "text.arrow"
_SUMMARY = "summary.json"
_SCHEMA = pa.schema({"text": pa.string()})
_LINES_SAMPLED = 2000


@dataclass(frozen=True)
class MonolingualText:
    """Clean lines in the cache.

    Attributes:
        fingerprint: That of the files' content.
        lines: How many were kept.
        dropped: How many were not, by reason.
    """

    folder: Path
    fingerprint: str
    lines: int
    dropped: dict[str, int]

    def open(self) -> Dataset:
        """Return the lines, in a column named `text`."""
        return open_table(self.folder / _TABLE)

    def summary(self) -> str:
        dropped = Counter(self.dropped)
        lost = f"{dropped.total():,} ({cleaning.describe(dropped)})" if dropped else "none"
        return f"Monolingual text: {self.lines:,} lines to back-translate. Cleaning dropped {lost}."


def load_monolingual(
    names: Sequence[str],
    examples: Sequence[Pair],
    held_out: Iterable[str],
    prepare: Callable[[str], str] = str,
    reading: object = None,
    max_words: int = CorpusSettings.max_words,
) -> MonolingualText:
    """Read files with a sentence on each line, and refuse any that is not in the target language.

    Args:
        names: The files.
        examples: A sample of the training pairs, which shows what each language looks like.
        held_out: The sentences of the validation and test sets, which are left out however they are written.
        prepare: Turns a raw line into the text that the model sees.
        reading: The settings that `prepare` depends on.
        max_words: Longer lines are dropped.
    """
    paths = [Path(name).expanduser() for name in names]
    for path in paths:
        if holds_pairs(path):
            raise UsageError(f"monolingual_file takes plain text, with a sentence on each line. {path} is a table.")
    content = fingerprint([file_fingerprint(path) for path in paths])
    reserved = set(sentence_hashes(held_out).tolist())

    def build(folder: Path) -> None:
        for path in paths:
            _require_target_language(path, examples)
        cleaner = _Cleaner(reserved, max_words)
        lines = (prepare(line.strip()) for path in paths for line in read_lines(path) if line.strip())
        write_table(folder / _TABLE, _SCHEMA, ([[*cleaner.keep(batch)]] for batch in batched(lines)))
        if not cleaner.seen:
            raise UsageError(f"No line of monolingual_file is left: {cleaning.describe(cleaner.dropped)}.")
        write_json(folder / _SUMMARY, {"lines": len(cleaner.seen), "dropped": cleaner.dropped})

    folder = cached_folder("monolingual", [content, examples, sorted(reserved), reading, max_words], build)
    return MonolingualText(folder, content, **read_json(folder / _SUMMARY))


class _Cleaner:
    """Drops lines that are too long, held out or repeated. `seen` has the hashes of the others."""

    def __init__(self, reserved: set[int], max_words: int) -> None:
        self._reserved = reserved
        self._max_words = max_words
        self.seen: set[int] = set()
        self.dropped = Counter[str]()

    def keep(self, lines: list[str]) -> Iterator[str]:
        for line, key in zip(lines, sentence_hashes(lines).tolist(), strict=True):
            if cleaning.count_words(line) > self._max_words:
                self.dropped[cleaning.TOO_LONG] += 1
            elif key in self._reserved:
                self.dropped[cleaning.OVERLAP] += 1
            elif key in self.seen:
                self.dropped[cleaning.DUPLICATE] += 1
            else:
                self.seen.add(key)
                yield line


def _require_target_language(path: Path, examples: Sequence[Pair]) -> None:
    lines = _even_sample(line for line in read_lines(path) if line.strip())
    if not lines:
        raise UsageError(f"{path} is empty.")
    sources, targets = zip(*examples, strict=True)
    if sum("\t" in line.strip() for line in lines) > len(lines) / 2:
        fault = "has columns, which tabs divide"
    elif overlap(lines, sources) > overlap(lines, targets):
        fault = "looks more like the corpus's sources than its targets"
    elif not may_be_one_language(lines, targets):
        fault = "does not look like the language of the corpus's targets"
    else:
        return
    raise UsageError(f"{path} {fault}. monolingual_file takes sentences in the target language, one on each line.")


def _even_sample(lines: Iterable[str]) -> list[str]:
    """Take every line, then every second, and so on, so that one pass samples a file of any length."""
    sample = []
    stride = 1
    for number, line in enumerate(lines):
        if number % stride == 0:
            sample.append(line)
        if len(sample) == 2 * _LINES_SAMPLED:
            sample = sample[::2]
            stride *= 2
    return sample
