"""The pairs that a saved model is scored on. On its own corpus they are its run's, so that none was trained on."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .. import recipes
from ..corpora.splits import LIMITS, LOCATIONS
from ..errors import UsageError
from ..runs.folder import FIRST_READING, KEPT_SETS_FILE, RunFolder
from .mix_settings import MixSettings
from .model_files import export_facts, is_export
from .parallel.corpus import load_split
from .parallel.first_release import FirstReleaseSettings
from .parallel.inputs import Inputs, drawing_side, find_inputs, inputs_fingerprint, splits_fingerprint, with_sets
from .parallel.kept_sets import Sets, read_sets
from .profile import TextProfile
from .settings import CorpusSettings

logger = logging.getLogger(__name__)

# An edited copy of the corpus still holds mostly the same pairs out, if it is drawn from in the same way.
_DRAW_SETTINGS = ("validation_size", "test_size", "split_seed", "max_words", "max_length_ratio")


def training_corpus(model: str | Path) -> dict[str, Any]:
    """The fingerprint of the corpus behind a run, a checkpoint or an export, and how it was read and split."""
    folder = Path(model)
    if is_export(folder):
        return export_facts(folder)["corpus"]
    run = RunFolder.of_model(folder)
    if not run.is_run:
        return {}
    settings = {
        name: value for name, value in recipes.pick(run.settings(), CorpusSettings).items() if name not in LOCATIONS
    }
    return {"fingerprint": splits_fingerprint(run.record()["corpus"]), "settings": settings, "reading": run.reading}


def _continued_sets(model: str | Path) -> dict[str, Sets] | None:
    """A continuation's sets are those of the run before it, and cannot be found from its corpus."""
    run = RunFolder.of_model(model)
    is_continued = run.is_run and "continue_from" in run.settings() and (run.path / KEPT_SETS_FILE).is_file()
    return read_sets(run.path) if is_continued else None


def _own_split(inputs: Inputs, split: str, given: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The run's limit holds, so that its score is repeated. It must not pass for the whole set's."""
    sources, targets = load_split(inputs, split)
    limit = LIMITS[split]
    if limit not in given and len(sources) == getattr(inputs.settings, limit):
        logger.warning("Scoring stops at pair %d, as the run's did. A larger --%s scores more.", len(sources), limit)
    return sources, targets


def load_evaluation_set(
    model: str | Path | None, profile: TextProfile, values: dict[str, Any], split: str
) -> tuple[list[str], list[str]]:
    """The raw sources and targets of the corpus that `values` names."""

    def settings(stored: dict[str, Any], is_own: bool = True) -> CorpusSettings:
        is_first = is_own and trained.get("reading", FIRST_READING) == FIRST_READING
        kind = FirstReleaseSettings if is_first else CorpusSettings
        return kind(**recipes.pick(asdict(profile) | stored | values, CorpusSettings))

    profile.require_direction(needs_source=True)
    trained = training_corpus(model) if model else {}
    stored, mix = trained.get("settings", {}), MixSettings(language_pairs=(profile.directions or "").split())
    kept = _continued_sets(model) if model else None
    try:
        own = find_inputs(settings(stored), mix) if trained else []
    except UsageError:  # What cannot be read as the run read its corpus is another corpus.
        own = []
    if own and inputs_fingerprint(own) == trained["fingerprint"]:
        for inputs in with_sets(own, kept):
            if not mix.directions or inputs.settings.languages == (profile.source_lang, profile.target_lang):
                return _own_split(inputs, split, values)
            if inputs.settings.languages == (profile.target_lang, profile.source_lang):
                return _own_split(inputs, split, values)[::-1]
    other = settings({name: stored[name] for name in _DRAW_SETTINGS if name in stored}, is_own=False)
    # Files whose names give no split are the set that is asked for.
    (inputs,) = find_inputs(other, MixSettings(), (split,))
    if split not in inputs.splits:
        (inputs,) = find_inputs(other, MixSettings())
    if kept and split not in inputs.splits:  # Drawn again, it would hold pairs that the model was trained on.
        (inputs,) = with_sets([inputs], kept)
    return load_split(replace(inputs, drawn_by=drawing_side(other.languages, mix.directions)), split)
