"""The pairs of a corpus that a saved model is scored on."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from .. import recipes
from ..corpora.splits import LIMITS
from ..corpora.tables import batched
from ..corpora.trained_on import TrainedOn
from ..errors import UsageError
from ..manifest import TRAINED_ON_FILE
from .lineage import pair_hashes, set_name
from .mix_settings import MixSettings
from .parallel.building import Builder
from .parallel.columns import Pair
from .parallel.corpus import load_split
from .parallel.inputs import find_inputs
from .profile import TextProfile
from .settings import CorpusSettings

logger = logging.getLogger(__name__)


def load_evaluation_set(
    profile: TextProfile, values: dict[str, Any], split: str, learned: TrainedOn | None
) -> tuple[list[str], list[str]]:
    """The raw sources and targets of the corpus that `values` names.

    They are the set that the corpus has under that name, or else the one that the model's run held out of it, or else
    a draw from the pairs that the model has not `learned`.
    """
    profile.require_direction(needs_source=True)
    reading = dict(learned.reading) if learned else {}
    if reading.pop("source_lang", None) == profile.target_lang and profile.directions:
        reading |= {"source_column": reading.get("target_column"), "target_column": reading.get("source_column")}
    try:
        return _load(profile, reading | values, split, learned)
    except UsageError:
        if not reading.keys() - values.keys():
            raise
    return _load(profile, values, split, learned)  # What cannot be read as the run read its corpus is another corpus.


def _load(
    profile: TextProfile, values: dict[str, Any], split: str, learned: TrainedOn | None
) -> tuple[list[str], list[str]]:
    settings = CorpusSettings(**recipes.pick(asdict(profile) | values, CorpusSettings))
    # Files whose names give no split are the set that is asked for.
    (inputs,) = find_inputs(settings, MixSettings(), (split,))
    if split not in inputs.splits:
        (inputs,) = find_inputs(settings, MixSettings())
    inputs = replace(inputs, has_directions=bool(profile.directions), learned=learned or TrainedOn())
    if learned and not getattr(settings, f"{split}_file"):
        pairs = Builder(inputs).raw_pairs(inputs.splits.get(split) or inputs.splits.get("train", []))
        if own := _held_out(pairs, learned, set_name(split, settings.languages), split in inputs.splits):
            logger.info(
                "The model was trained on this corpus, so the %s set is the %s pairs that it held out.",
                split,
                f"{len(own):,}",
            )
            own = own[: getattr(settings, LIMITS[split])]
            return [source for source, _ in own], [target for _, target in own]
    if learned is None and profile.long_source_tokens and split not in inputs.splits:
        raise UsageError(
            f"The corpus has no {split} set, and the model has no {TRAINED_ON_FILE} to tell which of its pairs it was "
            f"trained on. Name a set with --{split}_file."
        )
    return load_split(inputs, split)


def _held_out(pairs: Iterable[Pair], learned: TrainedOn, name: str, may_be_a_set: bool) -> list[Pair]:
    """The run's own set, if the pairs have most of it. A set in its own right has few trained-on pairs beside it."""
    missing, found, trained = set(learned.held_out[name].tolist() if name in learned.held_out else ()), [], 0
    for batch in batched(pairs) if missing else ():
        trained += learned.holds(source for source, _ in batch).sum()
        for pair, key in zip(batch, pair_hashes(batch).tolist(), strict=True):
            if key in missing:
                missing.remove(key)
                found.append(pair)
    return found if len(found) > len(missing) and (trained > len(found) or not may_be_a_set) else []
