"""A corpus that has been read, split and cleaned, once, into cached Arrow tables."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from unicodedata import category

from ..data.cache import cached_folder, scan_table
from ..data.splits import LIMITS, LOCATIONS, SPLITS
from ..errors import UsageError
from ..storage.files import read_json
from . import cleaning
from .building import SUMMARY_FILE, Builder, PairPreparer, build_corpora, extra_split
from .formats.readers import PairFile
from .inputs import Inputs, Section, find_inputs, inputs_fingerprint
from .settings import CorpusSettings, MixSettings

logger = logging.getLogger(__name__)

# Unicode's categories of control characters, and of line and paragraph separators.
_UNPRINTABLE = ("Cc", "Zl", "Zp")


@dataclass(frozen=True)
class Corpus:
    """The cached tables of one pair of languages, and what was counted in building them.

    The training table holds prepared text. The others hold it raw, as it is to be translated and scored.
    The training table is its `sections` end to end, and `section_rows` has their sizes.
    """

    folder: Path
    settings: CorpusSettings
    fingerprint: str
    sections: list[Section]
    rows: dict[str, int]
    extra_rows: dict[str, int]
    section_rows: list[int]
    read: int
    dropped: dict[str, int]
    held_out: list[str]
    doubts: list[str]
    sample: list[str]
    warnings: list[str]
    is_reversed: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        """The number of pairs in each split, including the further validation sets."""
        return self.rows | {extra_split(name): rows for name, rows in self.extra_rows.items()}

    def reversed(self) -> "Corpus":
        """Return the corpus in the opposite direction, on the same tables."""
        own = self.settings
        settings = replace(
            own,
            source_lang=own.target_lang,
            target_lang=own.source_lang,
            source_column=own.target_column,
            target_column=own.source_column,
        )
        return replace(self, settings=settings, sample=self.sample[::-1], is_reversed=not self.is_reversed)

    def table(self, split: str) -> Path:
        return self.folder / f"{split}.arrow"

    def raw(self, split: str) -> tuple[list[str], list[str]]:
        """Return a split's sources and targets as they are stored."""
        sources: list[str] = []
        targets: list[str] = []
        for batch_sources, batch_targets in self._scan(split):
            sources += batch_sources
            targets += batch_targets
        return sources, targets

    def prepared(self, split: str) -> Iterator[list[list[str]]]:
        """Return a split's batches of sources and targets, as a model sees them."""
        if split == "train":
            return self._scan(split)
        prepare = PairPreparer(self.settings)
        return (
            [[prepare.source(text) for text in sources], [prepare.target(text) for text in targets]]
            for sources, targets in self._scan(split)
        )

    def training_sample(self, stride: int) -> list[tuple[str, str]]:
        """Return one in every `stride` training pairs, as a model sees them."""
        pairs = (pair for sources, targets in self.prepared("train") for pair in zip(sources, targets, strict=True))
        return list(islice(pairs, 0, None, stride))

    def summary(self, fitting: int | None = None) -> str:
        """Give the sizes and the losses in words. `fitting` is how many training pairs fit the model, if not all."""
        fitting = self.rows["train"] if fitting is None else fitting
        sizes = []
        for split, rows in (self.sizes | {"train": fitting}).items():
            remark = " (held out)" if split in self.held_out else ""
            sizes.append(f"{rows:,} {split}{remark}")
        dropped = Counter(self.dropped) + Counter({cleaning.OVER_POSITIONS: self.rows["train"] - fitting})
        lost = f"{dropped.total():,} ({cleaning.describe(dropped)})" if dropped else "none"
        return f"Pairs: {', '.join(sizes)}. Cleaning read {self.read:,} training pairs and dropped {lost}."

    def sample_pair(self) -> str:
        """Describe one training pair, so that the user can see that each side is in its language."""
        lines = ["A cleaned training pair:"]
        for language, text in zip(self.settings.languages, self.sample, strict=True):
            shown = "".join(" " if category(each) in _UNPRINTABLE else each for each in text)
            lines.append(f"  {language}: {shown}")
        return "\n".join(lines)

    def _scan(self, split: str) -> Iterator[list[list[str]]]:
        return (batch[::-1] if self.is_reversed else batch for batch in scan_table(self.table(split)))


def load_corpus(settings: CorpusSettings) -> Corpus:
    return load_corpora(find_inputs(settings, MixSettings()))[0]


def load_corpora(inputs: list[Inputs]) -> list[Corpus]:
    """Return a corpus for each pair of languages.

    Their sizes are not logged yet, since a model may take fewer pairs.
    """
    for each in inputs:
        if each.sections:
            continue
        found = " and ".join(each.splits) or "no split"
        which = "{}-{} ".format(*each.settings.languages) if each.has_directions else ""
        raise UsageError(f"The corpus has no {which}training set (found: {found}). Name one with --train_file.")
    content = inputs_fingerprint(inputs)
    build = partial(build_corpora, inputs)
    key = [content, [_reading(each) for each in inputs]]
    folder = cached_folder("corpora", key, build)
    corpora = []
    for number, each in enumerate(inputs):
        own = folder / str(number)
        corpus = Corpus(own, each.settings, content, each.sections, **read_json(own / SUMMARY_FILE))
        corpora.append(corpus)
        if corpus.doubts and not each.is_begun:  # It was cached for a run that had begun.
            raise UsageError(corpus.doubts[0])
        logger.info(corpus.sample_pair())
        for warning in (*corpus.doubts, *corpus.warnings, *_unused_sizes(each)):
            logger.warning(warning)
    return corpora


def load_split(inputs: Inputs, split: str) -> tuple[list[str], list[str]]:
    """Return one evaluation set's raw sources and targets.

    The training set is read only if the set is drawn from it.
    """
    if split in inputs.splits and split not in (inputs.kept or ()):
        builder = Builder(inputs)
        pairs = builder.evaluation_pairs(split)
        for warning in builder.wanted.notes:
            logger.warning(warning)
        files = ", ".join(map(str, inputs.splits[split]))
        logger.info("The %s set is %s pairs of %s.", split, f"{len(pairs):,}", files)
        return [source for source, _ in pairs], [target for _, target in pairs]
    corpus = load_corpora([inputs])[0] if inputs.sections else None
    if corpus is None or split not in corpus.rows:
        raise UsageError(f"Found no {split} set. Name one with --{split}_file.")
    logger.info(corpus.summary())
    return corpus.raw(split)


def _reading(inputs: Inputs) -> list[object]:
    """Return all that the tables depend on, apart from the files' content."""
    options = {name: value for name, value in asdict(inputs.settings).items() if name not in LOCATIONS}
    options["names_test_set"] = bool(inputs.settings.test_file)
    # A table's name may give the order of its columns, and is in the stored warnings.
    names = [part.path.name for part in inputs.all_parts() if isinstance(part, PairFile)]
    sections = []
    if len(inputs.sections) > 1:
        sections = [(Path(each.name).name, len(each.parts)) for each in inputs.sections]
    return [
        options,
        names,
        sections,
        inputs.drawn_by,
        inputs.has_directions,
        inputs.kept,
        inputs.learned.fingerprint(),
    ]


def _unused_sizes(inputs: Inputs) -> Iterator[str]:
    for split in SPLITS[1:]:
        has_own = split in inputs.splits or (split == "validation" and inputs.settings.standard_split)
        if has_own and getattr(inputs.settings, f"{split}_size") is not None:
            yield f"{split}_size is not used, since the corpus has a {split} set. --{LIMITS[split]} cuts it."
