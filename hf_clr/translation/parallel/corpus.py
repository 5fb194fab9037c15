"""A corpus that has been read, split and cleaned, once, into cached Arrow tables."""

import hashlib
import heapq
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from unicodedata import category

import pyarrow as pa
from tqdm.auto import tqdm

from ...corpora.cache import cached_folder, fingerprint
from ...corpora.splits import LOCATIONS, SPLITS
from ...corpora.tables import batched, scan_table, write_table
from ...errors import UsageError
from ...files import read_json, write_json
from ..preparation import preparer
from ..settings import CorpusSettings
from . import cleaning
from .alignment import AlignmentCheck
from .columns import Columns, Pair
from .discovery import find_parts
from .first_release import is_first_release
from .parts import PairFile, Part

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema({"source": pa.string(), "target": pa.string()})
_HELD_OUT_PAIRS = 1000
_HELD_OUT_SHARE = 0.05
_IWSLT14_STRIDE = 23
_SAMPLE_CHARACTERS = range(20, 200)


@dataclass(frozen=True)
class Corpus:
    """The training table holds prepared text. The others hold it raw, as it is to be translated and scored."""

    folder: Path
    settings: CorpusSettings
    fingerprint: str
    rows: dict[str, int]
    read: int
    dropped: dict[str, int]
    held_out: list[str]
    sample: list[str]
    warnings: list[str]

    def table(self, split: str) -> Path:
        return self.folder / f"{split}.arrow"

    def raw(self, split: str) -> tuple[list[str], list[str]]:
        batches = list(scan_table(self.table(split)))
        return [text for batch in batches for text in batch[0]], [text for batch in batches for text in batch[1]]

    def prepared(self, split: str) -> Iterator[list[list[str]]]:
        """Batches of sources and targets, as a model sees them."""
        if split == "train":
            return scan_table(self.table(split))
        prepare = _PairPreparer(self.settings)
        return (
            [[*map(prepare.source, sources)], [*map(prepare.target, targets)]]
            for sources, targets in scan_table(self.table(split))
        )

    def summary(self) -> str:
        sizes = [f"{rows:,} {split}" + " (held out)" * (split in self.held_out) for split, rows in self.rows.items()]
        lost = (
            f"dropped {sum(self.dropped.values()):,} ({cleaning.describe(self.dropped)})"
            if self.dropped
            else "dropped none"
        )
        return f"Pairs: {', '.join(sizes)}. Cleaning read {self.read:,} training pairs and {lost}."

    def sample_pair(self) -> str:
        """For the user to see that each side is in its language."""
        lines = ["A cleaned training pair:"]
        for language, text in zip(self.settings.languages, self.sample, strict=True):
            shown = "".join(" " if category(each) in ("Cc", "Zl", "Zp") else each for each in text)
            lines.append(f"  {language}: {shown}")
        return "\n".join(lines)


def load_corpus(settings: CorpusSettings) -> Corpus:
    parts = find_parts(settings, SPLITS)
    if "train" not in parts:
        found = " and ".join(parts) or "no split"
        raise UsageError(f"The corpus has no training set (found: {found}). Name one with --train_file.")
    options = {name: value for name, value in asdict(settings).items() if name not in LOCATIONS}
    content = _fingerprint(parts)
    # A table's name may give the order of its columns, and is in the stored warnings.
    names = [part.path.name for found in parts.values() for part in found if isinstance(part, PairFile)]
    folder = cached_folder(
        "corpus", [content, names, options, is_first_release(settings)], _Builder(settings, parts).build
    )
    corpus = Corpus(folder, settings, content, **read_json(folder / "summary.json"))
    logger.info(corpus.summary())
    logger.info(corpus.sample_pair())
    for warning in corpus.warnings:
        logger.warning(warning)
    for split in SPLITS[1:]:
        has_own = split in parts or (split == "validation" and settings.standard_split)
        if has_own and getattr(settings, f"{split}_size") is not None:
            limit = "max_eval_samples" if split == "validation" else "max_predict_samples"
            logger.warning("%s_size is not used, since the corpus has a %s set. --%s cuts it.", split, split, limit)
    return corpus


def corpus_fingerprint(settings: CorpusSettings) -> str:
    return _fingerprint(find_parts(settings, SPLITS))


def _fingerprint(parts: dict[str, list[Part]]) -> str:
    return fingerprint({split: [part.fingerprint() for part in found] for split, found in parts.items()})


def load_split(settings: CorpusSettings, split: str, is_training_corpus: bool = False) -> tuple[list[str], list[str]]:
    """One evaluation set's raw sources and targets. The training set is read only if the set is drawn from it.

    Files whose names give no split are that set, unless they are known to be the training corpus.
    """
    parts = find_parts(settings, SPLITS if is_training_corpus else (split,))
    if split in parts:
        pairs = (builder := _Builder(settings, parts)).evaluation_pairs(split)
        for warning in builder.wanted.notes:
            logger.warning(warning)
        logger.info("The %s set is %s pairs of %s.", split, f"{len(pairs):,}", ", ".join(map(str, parts[split])))
        return [source for source, _ in pairs], [target for _, target in pairs]
    if not find_parts(settings, ("train",)) or split not in (corpus := load_corpus(settings)).rows:
        raise UsageError(f"Found no {split} set. Name one with --{split}_file.")
    return corpus.raw(split)


class _PairPreparer:
    def __init__(self, settings: CorpusSettings) -> None:
        self.source, self.target = (
            preparer(code, settings.moses_tokenize, settings.lowercase) for code in settings.languages
        )


class _Builder:
    def __init__(self, settings: CorpusSettings, parts: dict[str, list[Part]]) -> None:
        self.settings, self.parts, self.prepare = settings, parts, _PairPreparer(settings)
        self.limits = {"validation": settings.max_eval_samples, "test": settings.max_predict_samples}
        self.takes_every_23rd = bool(settings.standard_split) and "validation" not in parts
        self.dropped: Counter[str] = Counter()
        self.read = self.kept = 0
        named = settings.source_column, settings.target_column
        self.wanted = Columns(settings.languages, named, is_first_release(settings))

    def build(self, folder: Path) -> None:
        sets = {split: self._all_pairs(split) for split in SPLITS[1:] if split in self.parts}
        drawn = (
            {"validation": [raw for raw, _, is_23rd in self._sound_pairs() if is_23rd]} if self.takes_every_23rd else {}
        )
        held_out = self._hold_out([split for split in SPLITS[1:] if split not in sets | drawn], sets | drawn)
        kept = self._training_pairs(self._sources(sets | drawn), self._sources(held_out))
        _write_pairs(folder / "train.arrow", islice(kept, self.settings.max_train_samples))
        cleaning.require_most_kept(self.dropped, self.kept, self.settings)
        if not self.kept:
            raise UsageError(
                f"No training pairs are left in {self._describe('train')}: it is empty, or all are held out."
            )
        rows = {"train": self.kept}
        for split in SPLITS[1:]:
            if pairs := (sets | drawn | held_out).get(split, [])[: self.limits[split]]:
                _write_pairs(folder / f"{split}.arrow", pairs)
                rows[split] = len(pairs)
        summary = {"rows": rows, "read": self.read, "dropped": self.dropped, "held_out": [*drawn, *held_out]}
        summary |= {"sample": _sample(folder / "train.arrow"), "warnings": list(self.wanted.notes)}
        write_json(folder / "summary.json", summary)

    def evaluation_pairs(self, split: str) -> list[Pair]:
        return self._all_pairs(split)[: self.limits[split]]

    def _all_pairs(self, split: str) -> list[Pair]:
        if not (pairs := list(self._pairs(split))):
            raise UsageError(f"The {split} set is empty: {self._describe(split)}.")
        if empty := sum(not all(pair) for pair in pairs):
            self.wanted.notes[f"The {split} set is kept whole, though {empty:,} of its pairs have an empty side."] = (
                None
            )
        return pairs

    def _describe(self, split: str) -> str:
        return ", ".join(map(str, self.parts[split]))

    def _pairs(self, split: str) -> Iterator[Pair]:
        check, pairs = AlignmentCheck(), (pair for part in self.parts[split] for pair in part.pairs(self.wanted))
        yield from check.watch((source.strip(), target.strip()) for source, target in pairs)
        self.wanted.notes.update(dict.fromkeys(check.warnings(split)))

    def _sources(self, sets: dict[str, list[Pair]]) -> set[str]:
        return {self.prepare.source(source) for pairs in sets.values() for source, _ in pairs}

    def _sound_pairs(self) -> Iterator[tuple[Pair, Pair, bool]]:
        """One pass over the training pairs that are fit in themselves: raw, prepared, and whether it is a 23rd."""
        self.dropped, self.read, sound = Counter(), 0, 0
        for raw in tqdm(
            self._pairs("train"), "Reading the corpus", unit=" pairs", delay=2, leave=False, unit_scale=True
        ):
            self.read += 1
            prepared = self.prepare.source(raw[0]), self.prepare.target(raw[1])
            if reason := cleaning.flaw(*prepared, self.settings):
                self.dropped[reason] += 1
            else:
                sound += 1
                yield raw, prepared, self.takes_every_23rd and sound % _IWSLT14_STRIDE == 0

    def _training_pairs(self, given_sources: set[str], held_out_sources: set[str]) -> Iterator[Pair]:
        repeats, unmet = cleaning.Repeats(self.settings, given_sources), set(held_out_sources)
        for _, (source, target), is_23rd in self._sound_pairs():
            if is_23rd or source in unmet:
                unmet.discard(source)
            elif reason := cleaning.OVERLAP if source in held_out_sources else repeats.flaw(source, target):
                self.dropped[reason] += 1
            else:
                self.kept += 1
                yield source, target

    def _hold_out(self, splits: list[str], taken: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
        """The pairs whose sources hash lowest: a seeded draw that does not depend on the order of the rows."""
        asked = {split: size for split in splits if (size := getattr(self.settings, f"{split}_size")) != 0}
        if not asked:
            return {}
        reserved, room = self._sources(taken), sum(size or _HELD_OUT_PAIRS for size in asked.values())
        lowest: list[tuple[int, int, str, Pair]] = []
        position = 0
        for position, (raw, (source, _), _) in enumerate(self._sound_pairs(), 1):
            digest = hashlib.blake2b(f"{self.settings.split_seed} {source}".encode(), digest_size=8).digest()
            entry = (-int.from_bytes(digest), position, source, raw)
            if source not in reserved and (len(lowest) < room or entry > lowest[0]):
                reserved.add(source)
                (heapq.heappush if len(lowest) < room else heapq.heappushpop)(lowest, entry)
        sizes = {split: size or min(_HELD_OUT_PAIRS, int(position * _HELD_OUT_SHARE)) for split, size in asked.items()}
        if position and (sum(sizes.values()) > len(lowest) or sum(sizes.values()) >= position):
            raise UsageError(
                f"Cannot hold {sum(sizes.values()):,} of {position:,} clean pairs out with sources of their own. "
                "Lower --validation_size or --test_size."
            )
        drawn = iter(sorted(lowest, reverse=True))
        return {
            split: [entry[3] for entry in sorted(islice(drawn, size), key=lambda entry: entry[1])]
            for split, size in sizes.items()
            if size
        }


def _sample(table: Path) -> list[str]:
    """The first pair that is long enough to tell its languages by, and short enough to print."""
    pairs = list(zip(*next(scan_table(table)), strict=True))
    pair = next((pair for pair in pairs if max(map(len, pair)) in _SAMPLE_CHARACTERS), pairs[0])
    return [text[: _SAMPLE_CHARACTERS.stop] for text in pair]


def _write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    write_table(path, _SCHEMA, (list(zip(*batch, strict=True)) for batch in batched(pairs)))
