"""What a language model was trained on, and the lines of a text that it is scored on."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...config.values import pick
from ...data.splits import LIMITS, LOCATIONS
from ...data.trained_on import TrainedOn, exact_hashes, sentence_hashes
from ...errors import UsageError
from ...runs.folder import RunFolder
from .settings import TextSettings
from .text import Text, load_split, load_text

logger = logging.getLogger(__name__)


def record_of(text: Text, settings: TextSettings, learned: TrainedOn) -> TrainedOn:
    sources = learned.joined_sources(sentence_hashes(filter(str.strip, text.lines["train"])))
    reading = {name: value for name in ("text_column", "dataset_config_name") if (value := getattr(settings, name))}
    return TrainedOn(sources, {split: exact_hashes(lines) for split, lines in text.held_out.items()}, reading)


def trained_on(model: str | Path, elsewhere: Mapping[str, Any] | None = None) -> TrainedOn | None:
    """A model's record. A run that has none gets it from its text, where that was or `elsewhere`, if it is the same."""
    if (found := TrainedOn.load(model)) or not (run := RunFolder.of_model(model)).is_run:
        return found
    stored = pick(run.settings(), TextSettings)
    moved = {name: value for name, value in (elsewhere or {}).items() if name in LOCATIONS}
    is_at_hand = Path(stored.get("dataset_name", ".")).expanduser().exists()  # Nothing is fetched from the Hub unasked.
    places = [stored] if is_at_hand else []
    if moved:
        places.append(stored | moved)
    for values in places:
        with suppress(UsageError):
            if (text := load_text(settings := TextSettings(**values))).fingerprint == run.record()["corpus"]:
                return record_of(text, settings, TrainedOn())
    return None


def evaluation_lines(values: Mapping[str, Any], split: str, learned: TrainedOn | None) -> list[str]:
    """Return the lines to score. Of a text that the model was trained on, those are the ones that its run held out."""
    given = pick(values, TextSettings)
    if not given.keys() & {*LOCATIONS}:
        raise UsageError(f"Name the text to score, with --dataset_name or --{split}_file.")
    limit = given.pop(LIMITS[split], None)
    if learned and split in learned.held_out and f"{split}_file" not in given:
        with suppress(UsageError):  # What cannot be read as the run read its text is another text.
            lines = load_split(TextSettings(**{**learned.reading, **given, LIMITS["train"]: None}), "train")
            if own := _passage(lines, learned.held_out[split]):
                logger.info("The model was trained on this text, so only the %s set that it held out is scored.", split)
                return own[:limit]
    return load_split(TextSettings(**given), split)[:limit]


def _passage(lines: list[str], wanted: np.ndarray) -> list[str]:
    hashes = exact_hashes(lines)
    starts = (
        at for at in np.flatnonzero(hashes == wanted[0])[::-1] if np.array_equal(hashes[at : at + len(wanted)], wanted)
    )
    return next((lines[at : at + len(wanted)] for at in starts), [])
