"""All the data of a run: each direction's corpus, and the share of an epoch that each of its sections supplies."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..data.direction import Direction
from ..data.quotas import Quota
from .building import PairPreparer
from .cleaning import OVER_POSITIONS, require_most_kept
from .corpus import Corpus, load_corpora
from .holding_out import Sets, read_sets
from .inputs import Inputs, find_inputs, with_further
from .monolingual import MonolingualText, load_monolingual
from .settings import CorpusSettings, MixSettings

logger = logging.getLogger(__name__)

# The name of the only direction of a run without `language_pairs`.
PLAIN = ""
# Shares are rounded to so many decimals, which hides the error of floating point.
_SHARE_DECIMALS = 15
_PAIRS_SAMPLED = 2000


class DataSettings(NamedTuple):
    corpus: CorpusSettings
    mix: MixSettings


class Supply(NamedTuple):
    """What one section gives to each epoch, in one direction."""

    name: str
    quota: Quota
    share: float

    def describe(self, epochs: float | None = None) -> str:
        passes = self.quota.drawn / self.quota.rows
        amount = f"{passes:.3g} passes an epoch" if epochs is None else f"{passes * epochs:.3g} passes"
        return f"{self.quota.rows:,} pairs, a share of {self.share:.1%}, {amount}"


@dataclass(frozen=True)
class Mix:
    """The corpora of a run, by direction. A single corpus in one direction is a mix too."""

    settings: MixSettings
    corpora: list[Corpus]  # One for each pair of languages.
    directions: dict[str, Corpus]
    is_begun: bool = False
    monolingual: MonolingualText | None = None

    @property
    def fingerprint(self) -> str:
        of_pairs = self.corpora[0].fingerprint
        return with_further(of_pairs, self.monolingual.fingerprint) if self.monolingual else of_pairs

    def with_monolingual(self, files: Sequence[str]) -> "Mix":
        """Add text in the target language, prepared as the targets are, and without the sentences that are held out."""
        (corpus,) = self.corpora
        settings = corpus.settings
        examples = corpus.training_sample(stride=corpus.rows["train"] // _PAIRS_SAMPLED + 1)
        # The stored sets are whole, where the tables may be cut short. Only the tables have the further sets.
        held_out = [pair[1] for sets in self.evaluation_sets().values() for pairs in sets.values() for pair in pairs]
        held_out += [target for split in corpus.sizes if split != "train" for target in corpus.raw(split)[1]]
        prepare = PairPreparer(settings).target
        reading = [settings.target_lang, settings.moses_tokenize, settings.lowercase, settings.compose_unicode]
        text = load_monolingual(files, examples, map(prepare, held_out), prepare, reading, settings.max_words)
        return replace(self, monolingual=text)

    def having(self, split: str) -> dict[str, Corpus]:
        return {name: corpus for name, corpus in self.directions.items() if split in corpus.sizes}

    def evaluation_sets(self) -> dict[str, Sets]:
        return {name: sets for corpus in self.corpora for name, sets in read_sets(corpus.folder).items()}

    def summary(self, supplies: Sequence[Supply] | None = None) -> str:
        """Give each corpus's sizes and losses in words, as they are once a model has these `supplies` from them."""
        fitting = self._fitting(supplies or self.supplies())
        summaries = []
        for corpus in self.corpora:
            name = "{}-{}. ".format(*corpus.settings.languages) if len(self.corpora) > 1 else ""
            summaries.append(name + corpus.summary(fitting[corpus.folder]))
        if self.monolingual:
            summaries.append(self.monolingual.summary())
        return " ".join(summaries)

    def report(self, supplies: Sequence[Supply]) -> None:
        """Log the final counts and shares, unless too much was too long for the model."""
        fitting = self._fitting(supplies)
        for corpus in self.corpora:
            self._require_most_fit(corpus, fitting[corpus.folder])
        logger.info(self.summary(supplies))
        if len(supplies) > 1:
            for supply in supplies:
                logger.info("%s: %s.", supply.name, supply.describe())

    def fitting_pairs(self, share: float) -> int:
        """Return how many training pairs a plan may count on, if this share of a sample fits the model."""
        for corpus in self.corpora:
            self._require_most_fit(corpus, round(share * corpus.rows["train"]))
        rows = sum(corpus.rows["train"] for corpus in self.directions.values())
        return max(round(share * rows), 1)

    def _fitting(self, supplies: Sequence[Supply]) -> dict[Path, int]:
        """Return how many pairs fit the model, by each corpus's folder, in the direction that keeps fewer."""
        remaining = iter(supplies)
        fitting: dict[Path, int] = {}
        for corpus in self.directions.values():
            rows = sum(supply.quota.rows for supply in islice(remaining, len(corpus.sections)))
            fitting[corpus.folder] = min(rows, fitting.get(corpus.folder, rows))
        return fitting

    def _require_most_fit(self, corpus: Corpus, fitting: int) -> None:
        overlong = corpus.rows["train"] - fitting
        if overlong and not self.is_begun:
            require_most_kept(Counter({OVER_POSITIONS: overlong}), fitting, corpus.settings)

    def supplies(self, sizes: Sequence[int] | None = None) -> list[Supply]:
        """Return what each section gives to an epoch, direction by direction.

        `sizes` are the sections' sizes once tokenised. An epoch is as long as all the sections together.
        """
        sections = [(name, section) for name, corpus in self.directions.items() for section in corpus.sections]
        sizes = sizes or [rows for corpus in self.directions.values() for rows in corpus.section_rows]
        places = [section.place for _, section in sections]
        weights = self.settings.train_weights or ()
        names = _short_names({section.place: section.name for _, section in sections})
        shares = share_out(sizes, places, weights, self.settings.temperature)
        supplies = []
        for (direction, section), rows, share in zip(sections, sizes, shares, strict=True):
            notes = ["synthetic"] if section.is_synthetic else []
            if direction:
                notes.append(direction)
            label = names[section.place]
            if notes:
                label += f" ({', '.join(notes)})"
            quota = Quota(rows, max(round(share * sum(sizes)), 1))
            supplies.append(Supply(label, quota, share))
        return supplies


def load_mix(
    settings: DataSettings, adapt: Callable[[list[Inputs]], list[Inputs]] = list, is_begun: bool = False
) -> Mix:
    """Find, read and clean all the data of a run.

    `adapt` can add to the inputs that were found: an earlier run's evaluation sets, or what a model has learned.

    A run that `is_begun` goes on with a warning where a new one would be refused.
    """
    inputs = adapt(find_inputs(*settings))
    corpora = load_corpora([replace(each, is_begun=is_begun) for each in inputs])
    both_ways = {}
    for corpus in corpora:
        for way in (corpus, corpus.reversed()):
            both_ways[Direction(*way.settings.languages)] = way
    directions = {each.name: both_ways[each] for each in settings.mix.directions}
    return Mix(settings.mix, corpora, directions or {PLAIN: corpora[0]}, is_begun)


def share_out(sizes: Sequence[int], places: Sequence[int], weights: Sequence[float], temperature: float) -> list[float]:
    """Return each section's share of an epoch.

    A section's place is its file's index among the weights, and a file has a section for each direction.

    A file with no weight keeps the share that its size gives it, and the weights divide the rest. A file's share is
    divided among its directions by their sizes to the power of `1 / temperature`.

    >>> share_out([10, 10, 20], [0, 1, 2], [3, 1], 1), share_out([90, 10], [0, 0], [], 2)
    ([0.375, 0.125, 0.5], [0.75, 0.25])
    """
    natural: dict[int, float] = dict.fromkeys(places, 0)
    tempered = natural.copy()
    for size, place in zip(sizes, places, strict=True):
        natural[place] += size / sum(sizes)
        tempered[place] += size ** (1 / temperature)
    weighted = {place: weights[place] for place in natural if place < len(weights)}
    room = sum(natural[place] for place in weighted)
    files = natural | {place: room * weight / sum(weighted.values()) for place, weight in weighted.items()}
    return [
        round(files[place] * size ** (1 / temperature) / tempered[place], _SHARE_DECIMALS)
        for size, place in zip(sizes, places, strict=True)
    ]


def _short_names(names: Mapping[int, str]) -> dict[int, str]:
    """Return the names without their folders, which would tell a model card's readers about the user's machine."""
    short = {}
    for place, name in names.items():
        short[place] = ", ".join(Path(path).absolute().name for path in name.split(", "))
    counts = Counter(short.values())
    return {place: f"{name} ({place + 1})" if counts[name] > 1 else name for place, name in short.items()}
