"""Score a model on a corpus, or a file of translations against references."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...config.declaring import check_settings, setting
from ...config.values import build, pick, resolve
from ...corpora.building import Builder
from ...corpora.corpus import load_split
from ...corpora.formats.columns import Pair
from ...corpora.formats.readers import read_texts
from ...corpora.inputs import find_inputs
from ...corpora.settings import CorpusSettings, MixSettings
from ...data.cache import batched
from ...data.languages import composed
from ...data.lines import read_lines
from ...data.splits import LIMITS, LOCATIONS
from ...data.trained_on import TrainedOn, pair_hashes
from ...decoding.options import DecodingSettings, SearchSettings
from ...errors import UsageError
from ...models.model_files import load_profile
from ...models.profile import TextProfile
from ...models.tokenizing.settings import Prompt
from ...scoring.examples import choose_examples
from ...scoring.metrics import Scorer, without_blanks
from ...scoring.settings import ScoringSettings
from ...scoring.worth import score_test_set
from ...storage.manifest import TRAINED_ON_FILE
from .lineage import set_name, trained_on

logger = logging.getLogger(__name__)


@dataclass
class EvaluationSettings(Prompt):
    """What to score."""

    model_name_or_path: str | None = setting(
        None, "The model to score: a run's folder, a checkpoint, an export or a Hub id.", path="model"
    )
    split: str = setting("test", "Which set of the corpus to score: test or validation.", ("test", "validation"))
    translations: str | None = setting(
        None, "A file of finished translations to score, in place of a model.", path="data"
    )
    references: list[str] | None = setting(
        None, "One or more files of reference translations, in place of a corpus.", path="data"
    )
    sources: str | None = setting(
        None,
        "With references, the file of sources. A model translates it. If you give translations, it is the file that "
        "they were made from.",
        path="data",
    )

    def __post_init__(self) -> None:
        check_settings(self)
        lacks_sources = self.model_name_or_path and self.references and not self.sources
        if bool(self.model_name_or_path) == bool(self.translations) or lacks_sources:
            raise UsageError("Name a model and a corpus, a model with --sources and --references, or --translations.")
        if self.sources and not self.references:
            raise UsageError("--sources needs --references. A corpus brings its own sources.")


SETTINGS = (EvaluationSettings, ScoringSettings, SearchSettings, CorpusSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Return what `hf-clr evaluate` prints: the scores of `score_test_set`, and three `examples`."""
    values = resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = build(EvaluationSettings, values)
    scoring = build(ScoringSettings, values)
    decoding = build(DecodingSettings, values)
    name = wanted.model_name_or_path
    if wanted.translations:
        unused = sorted(pick(values, SearchSettings).keys() - {"num_beams"})
        if unused:
            raise UsageError(f"{unused[0]} cannot apply: with --translations, nothing is translated.")
    profile = (load_profile(name) if name else TextProfile()).in_use(values)
    scorer = Scorer(profile, scoring.metrics)
    learned = trained_on(name, pick(values, CorpusSettings)) if name else None
    sources, translations, references = _texts(wanted, profile, values, learned)
    if profile.compose_unicode is not False:  # Else a score would depend on how each file stores its accents.
        translations = [composed(line) for line in translations]
        references = [[composed(line) if line else line for line in lines] for lines in references]
    if name:
        from ...decoding.translator import Translator

        translations = Translator.from_settings(name, profile, decoding).translate_test_set(sources)
    scores = score_test_set(scorer, translations, references, sources or None, learned).scores
    return scores | {"examples": choose_examples(sources, translations, references[0])}


def _texts(
    wanted: EvaluationSettings, profile: TextProfile, values: dict[str, Any], learned: TrainedOn | None
) -> tuple[list[str], list[str], list[list[str]]]:
    """Return the sources, the translations and the references. What is not at hand is empty."""
    if wanted.references:
        corpus = sorted(values.keys() & set(LOCATIONS))
        if wanted.sources and corpus:
            raise UsageError(f"Give --sources and --references, or --{corpus[0]}, but not both.")
        files = [file for file in (wanted.sources, wanted.translations) if file]
        texts = iter(read_texts([*files, *wanted.references]))
        sources = next(texts) if wanted.sources else []
        translations = next(texts) if wanted.translations else []
        return sources, translations, without_blanks(list(texts))
    sources, references = load_evaluation_set(profile, values, wanted.split, learned)
    translations = list(read_lines(Path(wanted.translations))) if wanted.translations else []
    if wanted.translations and len(translations) != len(references):
        raise UsageError(
            f"{wanted.translations} has {len(translations)} lines, and the {wanted.split} set {len(references)}."
        )
    return sources, translations, [references]


def load_evaluation_set(
    profile: TextProfile, values: dict[str, Any], split: str, learned: TrainedOn | None
) -> tuple[list[str], list[str]]:
    """Return the raw sources and targets of the corpus that `values` names.

    They are the set that the corpus has under that name, or else the one that the model's run held out of it, or else
    a draw from the pairs that the model has not `learned`.
    """
    profile.require_direction(needs_source=True)
    reading = dict(learned.reading) if learned else {}
    learned_source = reading.pop("source_lang", None)
    if learned_source == profile.target_lang and profile.directions:  # This is the reverse direction.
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
    settings = CorpusSettings(**pick(asdict(profile) | values, CorpusSettings))
    # Files whose names give no split are the set that is asked for.
    (inputs,) = find_inputs(settings, MixSettings(), (split,))
    if split not in inputs.splits:
        (inputs,) = find_inputs(settings, MixSettings())
    inputs = replace(inputs, has_directions=bool(profile.directions), learned=learned or TrainedOn())
    if learned and not getattr(settings, f"{split}_file"):
        pairs = Builder(inputs).raw_pairs(inputs.splits.get(split) or inputs.splits.get("train", []))
        own = _held_out(pairs, learned, set_name(split, settings.languages), split in inputs.splits)
        if own:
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
    """Return the set that the run held out, if these pairs have most of it, and else nothing.

    With `may_be_a_set`, the pairs may be a set in their own right, which has few trained-on pairs beside those found.
    """
    missing = set(learned.held_out[name].tolist() if name in learned.held_out else ())
    if not missing:
        return []
    found = []
    trained = 0
    for batch in batched(pairs):
        trained += learned.holds(source for source, _ in batch).sum()
        for pair, key in zip(batch, pair_hashes(batch).tolist(), strict=True):
            if key in missing:
                missing.remove(key)
                found.append(pair)
    has_most = len(found) > len(missing)
    is_training_corpus = trained > len(found) or not may_be_a_set
    return found if has_most and is_training_corpus else []
