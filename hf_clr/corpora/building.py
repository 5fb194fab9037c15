"""Read, split and clean the files of one pair of languages, and write them as Arrow tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..data.cache import batched, scan_table, write_table
from ..data.languages import composed, preparer, standard_language
from ..data.splits import SPLITS
from ..data.trained_on import bare_form
from ..errors import UsageError
from ..runtime.progress import progress_bar
from ..storage.files import write_json
from . import cleaning
from .cleaning import AlignmentCheck
from .formats.columns import Columns, MissingColumn, Pair
from .formats.readers import Part
from .holding_out import hold_out, in_sample, pair_name, write_sets
from .inputs import Inputs
from .settings import CorpusSettings

SUMMARY_FILE = "summary.json"
_SCHEMA = pa.schema({"source": pa.string(), "target": pa.string()})
_IWSLT14_STRIDE = 23  # IWSLT14's standard split validates on every 23rd pair.
_SAMPLE_CHARACTERS = range(20, 200)  # The length of a pair that is worth showing.


class PairPreparer:
    """The functions that turn a raw source and a raw target into the text that a model sees."""

    def __init__(self, settings: CorpusSettings) -> None:
        self.sides = [
            preparer(code, settings.moses_tokenize, settings.lowercase, settings.compose_unicode)
            for code in settings.languages
        ]
        self.source, self.target = self.sides


class _CleanPair(NamedTuple):
    """A training pair with no flaw of its own. It may still be a duplicate, or be in an evaluation set."""

    section: int
    raw: Pair
    prepared: Pair
    is_23rd: bool


def extra_split(name: str) -> str:
    """Return the name that a further validation set has among the splits."""
    return f"{name} validation"


def build_corpora(inputs: Sequence[Inputs], folder: Path) -> None:
    """Write each corpus into a numbered subfolder.

    With several directions, a sentence that any of them is scored on is kept out of all their training sets, on both
    sides.
    """
    builders = [Builder(each) for each in inputs]
    reserved = [builder.choose_sets() for builder in builders]
    if inputs[0].has_directions:
        languages = [_standard_languages(each.settings) for each in inputs]
        shared: dict[str, set[str]] = defaultdict(set)
        for language, sentences in zip(chain(*languages), chain(*reserved), strict=True):
            shared[language] |= sentences
        reserved = [[shared[language] for language in pair] for pair in languages]
    for number, (builder, sides) in enumerate(zip(builders, reserved, strict=True)):
        (folder / str(number)).mkdir()
        builder.write(folder / str(number), sides)


class Builder:
    """Builds the tables of one pair of languages. Call `choose_sets`, and then `write`."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.settings = inputs.settings
        self.prepare = PairPreparer(inputs.settings)
        has_validation_set = "validation" in inputs.splits or "validation" in (inputs.kept or ())
        self.takes_every_23rd = bool(self.settings.standard_split) and not has_validation_set
        self.real = [number for number, section in enumerate(inputs.sections) if not section.is_synthetic]
        self.sets: dict[str, list[Pair]] = {}
        self.drawn: list[str] = []  # The splits that were taken from the training set.
        self.held_out_keys: set[str] = set()
        self.held_out_forms: dict[int, set[str]] = {}  # By side. Their near copies are not trained on either.
        # Each section's counts of pairs, from the latest pass over it.
        self.read = [0] * len(inputs.sections)
        self.kept = [0] * len(inputs.sections)
        self.dropped = [Counter[str]() for _ in inputs.sections]
        named = self.settings.source_column, self.settings.target_column
        self.wanted = Columns(self.settings.languages, named, is_begun=inputs.is_begun)

    def evaluation_pairs(self, split: str) -> list[Pair]:
        pairs = self._all_pairs(split, self.inputs.splits[split])
        return self._limited(split, list(self._composed(pairs)))

    def raw_pairs(self, parts: list[Part]) -> Iterator[Pair]:
        return self._composed(self._pairs("train", parts, self.wanted))

    def choose_sets(self) -> list[set[str]]:
        """Read or draw the evaluation sets, and return the sources and the targets that they reserve."""
        given = self._given_sets()
        held_out = self._held_out_sets(given)
        # The further validation sets are added after the draw, so that they do not change it.
        for name, parts in self.inputs.extras.items():
            given[extra_split(name)] = self._all_pairs(name, parts)
        self.sets = {split: list(self._composed(pairs)) for split, pairs in (given | held_out).items()}
        self.drawn = ["validation", *held_out] if self.takes_every_23rd else list(held_out)
        self.held_out_keys = self._sentences(held_out, self.inputs.drawn_by)
        self.held_out_forms = {}
        if held_out:
            sides = (0, 1) if self.inputs.has_directions else (0,)
            for side in sides:
                self.held_out_forms[side] = {bare_form(sentence) for sentence in self._sentences(held_out, side)}
        reserving = self.sets if self.settings.drop_overlap else held_out
        return [self._sentences(reserving, side) for side in (0, 1)]

    def _given_sets(self) -> dict[str, list[Pair]]:
        """Return the evaluation sets that the corpus's files or its standard split give."""
        kept = self.inputs.kept or {}
        given = {}
        for split in SPLITS[1:]:
            if split in self.inputs.splits and split not in kept:
                pairs = self._named_pairs(split)
                if pairs:
                    given[split] = pairs
        if self.takes_every_23rd:
            given["validation"] = [pair.raw for pair in self._clean_pairs(self.real) if pair.is_23rd]
        return given

    def _held_out_sets(self, given: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
        """Return an earlier run's held-out sets, or else draw the sets that are not `given` from the training pairs."""
        if self.inputs.kept is not None:
            return self.inputs.kept
        sizes = {split: getattr(self.settings, f"{split}_size") for split in SPLITS[1:] if split not in given}
        asked = {split: size for split, size in sizes.items() if size != 0}
        if not asked:
            return {}
        if any(asked.values()) and not self.real:
            raise UsageError("Synthetic pairs are never held out. Name --validation_file and --test_file.")
        side = self.inputs.drawn_by
        learned = self.inputs.learned
        candidates = ((pair.prepared[side], pair.raw) for pair in self._clean_pairs(self.real))
        held_out = hold_out(candidates, asked, self._sentences(given, side), self.settings.split_seed, learned)
        if len(learned.sources):
            for split in asked.keys() - held_out.keys():
                self._note(
                    f"There is no {split} set: too few pairs are new to the model. Name one with --{split}_file."
                )
        return held_out

    def _note(self, message: str) -> None:
        self.wanted.notes[message] = None

    def write(self, folder: Path, reserved: list[set[str]]) -> None:
        """Write the tables and their summary, leaving the `reserved` sources and targets out of training.

        The real sections come first in the training table, and only they are cut to a size.
        """
        settings = self.settings
        table = folder / "train.arrow"
        sources, targets = reserved
        real = self._training_pairs(self.real, sources, targets if self.inputs.has_directions else set())
        real = self._sampled(real, folder) if settings.train_sample_size else islice(real, settings.max_train_samples)
        synthetic_sections = range(len(self.real), len(self.inputs.sections))
        synthetic = self._training_pairs(synthetic_sections, sources, targets)
        _write_pairs(table, chain(real, synthetic))
        for number in range(len(self.kept)):
            self._require_kept(number)
        sizes = {}
        for split, pairs in self.sets.items():
            if limited := self._limited(split, pairs):
                _write_pairs(folder / f"{split}.arrow", limited)
                sizes[split] = len(limited)
        whole = {split: pairs for split, pairs in self.sets.items() if split in SPLITS}
        write_sets(folder, {pair_name(settings.languages): whole})
        summary = {
            "rows": {"train": sum(self.kept)} | {split: sizes[split] for split in SPLITS if split in sizes},
            "extra_rows": {name: sizes[extra_split(name)] for name in self.inputs.extras},
            "section_rows": self.kept,
            "read": sum(self.read),
            "dropped": sum(self.dropped, Counter()),
            "held_out": self.drawn,
            "doubts": list(self.wanted.doubts),
            "sample": _sample(table),
            "warnings": list(self.wanted.notes),
        }
        write_json(folder / SUMMARY_FILE, summary)

    def _composed(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Put the pairs in Unicode's form NFC if the settings ask for it.

        A model that writes composed text must be scored against composed references.
        """
        if not self.settings.compose_unicode:
            return iter(pairs)
        return ((composed(source), composed(target)) for source, target in pairs)

    def _limited(self, split: str, pairs: list[Pair]) -> list[Pair]:
        limit = self.settings.max_predict_samples if split == "test" else self.settings.max_eval_samples
        return pairs[:limit]

    def _named_pairs(self, split: str) -> list[Pair]:
        """Return a split's pairs. A test set with no references gives none, unless the user named it."""
        try:
            return self._all_pairs(split, self.inputs.splits[split])
        except MissingColumn:
            if split != "test" or self.settings.test_file:
                raise
            self._note(f"Not used, since it has no references: {_describe(self.inputs.splits[split])}.")
            return []

    def _all_pairs(self, name: str, parts: list[Part]) -> list[Pair]:
        # A set is scored in the direction in which people translated it, as published scores are.
        own_way = replace(self.wanted, turns_rows=self.inputs.has_directions)
        pairs = list(self._pairs(name, parts, own_way))
        if not pairs:
            pairs = list(self._pairs(name, parts, self.wanted))
        if not pairs:
            raise UsageError(f"The {name} set is empty: {_describe(parts)}.")
        if not any(target for _, target in pairs):
            raise MissingColumn(f"The {name} set has no references: {_describe(parts)}.")
        empty = sum(not all(pair) for pair in pairs)
        if empty:
            self._note(f"The {name} set is kept whole, though {empty:,} of its pairs have an empty side.")
        return pairs

    def _pairs(self, name: str, parts: list[Part], wanted: Columns) -> Iterator[Pair]:
        check = AlignmentCheck()
        pairs = (pair for part in parts for pair in part.pairs(wanted))
        yield from check.watch((source.strip(), target.strip()) for source, target in pairs)
        self.wanted.notes.update(dict.fromkeys(check.warnings(name)))

    def _sentences(self, sets: dict[str, list[Pair]], side: int) -> set[str]:
        return {self.prepare.sides[side](pair[side]) for pairs in sets.values() for pair in pairs}

    def _clean_pairs(self, sections: Iterable[int]) -> Iterator[_CleanPair]:
        """Read these sections once, yield the pairs with no flaw of their own, and count the others."""
        clean = 0
        for number in sections:
            section = self.inputs.sections[number]
            self.read[number] = 0
            self.dropped[number] = Counter()
            name = Path(section.name).name if len(self.inputs.sections) > 1 else "train"
            pairs = self._pairs(name, section.parts, self.wanted)
            takes_every_23rd = self.takes_every_23rd and not section.is_synthetic
            shown = progress_bar(pairs, "Reading the corpus", unit=" pairs", delay=2, leave=False, unit_scale=True)
            for raw, is_in_range in cleaning.with_ranges(shown):
                self.read[number] += 1
                prepared = self.prepare.source(raw[0]), self.prepare.target(raw[1])
                reason = cleaning.VERSE_RANGE if is_in_range else cleaning.flaw(*prepared, self.settings)
                if reason:
                    self.dropped[number][reason] += 1
                else:
                    clean += 1
                    yield _CleanPair(number, raw, prepared, takes_every_23rd and clean % _IWSLT14_STRIDE == 0)

    def _training_pairs(self, sections: Sequence[int], sources: set[str], targets: set[str]) -> Iterator[Pair]:
        """Yield the prepared pairs that are neither held out, reserved nor repeated within their section.

        A pair may be in two sections, as when a selection from a corpus is given a weight beside the whole.
        """
        # The first pair with a held-out key is the held-out pair itself, and does not count as dropped.
        unmet = set(self.held_out_keys if sections == self.real else ())
        side = self.inputs.drawn_by
        current = None
        for number, _, pair, is_23rd in self._clean_pairs(sections):
            if number != current:
                current = number
                repeats = cleaning.Repeats(self.settings, sources, targets)
            if is_23rd or pair[side] in unmet:
                unmet.discard(pair[side])
            elif any(bare_form(pair[each]) in forms for each, forms in self.held_out_forms.items()):
                self.dropped[number][cleaning.OVERLAP] += 1
            elif reason := repeats.flaw(*pair):
                self.dropped[number][reason] += 1
            else:
                self.kept[number] += 1
                yield pair

    def _sampled(self, pairs: Iterator[Pair], folder: Path) -> Iterator[Pair]:
        assert self.settings.train_sample_size
        whole = folder / "whole.arrow"
        _write_pairs(whole, pairs)
        for number in self.real:  # Before the sample makes the dropped pairs seem many.
            self._require_kept(number)
        chosen = in_sample(_read_pairs(whole), self.settings.train_sample_size, self.settings.split_seed)
        for number, own in zip(self.real, np.split(chosen, np.cumsum(self.kept)), strict=False):
            self.kept[number] = int(own.sum())
        yield from compress(_read_pairs(whole), chosen)
        whole.unlink()

    def _require_kept(self, number: int) -> None:
        section = self.inputs.sections[number]
        dropped = self.dropped[number]
        kept = self.kept[number]
        is_sampled = not section.is_synthetic and self.settings.train_sample_size
        is_cut = is_sampled or (not section.is_synthetic and self.settings.max_train_samples)
        clean = self.read[number] - dropped.total() if is_sampled else kept
        which = f" of {section.name}" if len(self.inputs.sections) > 1 else ""
        cleaning.require_most_kept(dropped, clean, self.settings, which)
        if not kept:
            if dropped[cleaning.OVERLAP]:
                cause = "all are in the validation or test set. To keep them in, set --drop_overlap false"
            elif is_cut and len(self.real) > 1:
                cause = "the limit on training pairs leaves it none"
            else:
                cause = "all are held out"
            raise UsageError(f"No training pairs are left in {_describe(section.parts)}: it is empty, or {cause}.")


def _standard_languages(settings: CorpusSettings) -> list[str]:
    return [standard_language(code) for code in settings.languages]


def _describe(parts: list[Part]) -> str:
    return ", ".join(map(str, parts))


def _sample(table: Path) -> list[str]:
    """Return the first pair that is long enough to tell its languages by, and short enough to print."""
    sources, targets = next(scan_table(table))
    pairs = list(zip(sources, targets, strict=True))
    pair = next((pair for pair in pairs if max(map(len, pair)) in _SAMPLE_CHARACTERS), pairs[0])
    return [text[: _SAMPLE_CHARACTERS.stop] for text in pair]


def _read_pairs(path: Path) -> Iterator[Pair]:
    return (pair for sources, targets in scan_table(path) for pair in zip(sources, targets, strict=True))


def _write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    write_table(path, _SCHEMA, (list(zip(*batch, strict=True)) for batch in batched(pairs)))
