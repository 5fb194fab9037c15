"""Score a model on a corpus, or a file of translations against references."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import recipes
from ..corpora.lines import read_lines
from ..corpora.splits import LOCATIONS
from ..corpora.trained_on import TrainedOn
from ..errors import UsageError
from ..settings import check_settings, setting
from .aligned_texts import read_aligned
from .decoding_settings import DecodingSettings
from .evaluation_sets import load_evaluation_set
from .lineage import trained_on
from .model_files import load_profile
from .profile import TextProfile
from .scoring import Scorer
from .settings import CorpusSettings, ScoringSettings


@dataclass
class EvaluationSettings:
    """What to score."""

    model_name_or_path: str | None = setting(None, "A run, a checkpoint, an export or a Hub id.")
    split: str = setting("test", "test or validation.", ("test", "validation"))
    translations: str | None = setting(None, "A file of translations, in place of a model.", aliases=["--predictions"])
    references: list[str] | None = setting(None, "One or more files of references, in place of a corpus.")
    sources: str | None = setting(None, "With references: the file to translate, or that was translated.")
    source_prefix: str | None = setting(None, "Unset, the one stored with the model.")
    source_lang_code: str | None = setting(None, "A multilingual model's code for the source.")
    target_lang_code: str | None = setting(None, "Its code for the target.", aliases=["--forced_bos_token"])
    length_penalty: float | None = setting(None, "As for translate. Unset, the model's own.")
    generation_max_length: int | None = setting(None, "The most tokens in a translation. Unset, the model's own.")
    device: str | None = setting(None, "cpu, cuda, cuda:1 and so on. Unset, an accelerator if there is one.")

    def __post_init__(self) -> None:
        check_settings(self)
        lacks_sources = self.model_name_or_path and self.references and not self.sources
        if bool(self.model_name_or_path) == bool(self.translations) or lacks_sources:
            raise UsageError("Name a model and a corpus, a model with --sources and --references, or --translations.")
        if self.sources and not self.references:
            raise UsageError("--sources needs --references. A corpus brings its own sources.")


SETTINGS = (EvaluationSettings, ScoringSettings, CorpusSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Return the scores that `hf-clr evaluate` prints: `bleu`, `chrf`, their signatures, and any further metrics'."""
    values = recipes.resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = EvaluationSettings(**recipes.pick(values, EvaluationSettings))
    scoring = ScoringSettings(**recipes.pick(values, ScoringSettings))
    decoding, name = DecodingSettings(**recipes.pick(values, DecodingSettings)), wanted.model_name_or_path
    if wanted.translations and (unused := sorted(recipes.pick(values, DecodingSettings).keys() - {"num_beams"})):
        raise UsageError(f"{unused[0]} cannot apply: with --translations, nothing is translated.")
    profile = (load_profile(name) if name else TextProfile()).in_use(values)
    scorer = Scorer(profile, scoring.metrics)
    learned = trained_on(name, recipes.pick(values, CorpusSettings)) if name else None
    sources, translations, references = _texts(wanted, profile, values, learned)
    if name:
        from .decoding import Translator

        translations = Translator.from_settings(name, profile, decoding).translate_test_set(sources)
    return scorer(translations, references[0], sources or None, references[1:], learned)


def _texts(
    wanted: EvaluationSettings, profile: TextProfile, values: dict[str, Any], learned: TrainedOn | None
) -> tuple[list[str], list[str], list[list[str]]]:
    """The sources, the translations and the references. What is not at hand is empty."""
    if wanted.references:
        if wanted.sources and (corpus := sorted(values.keys() & {*LOCATIONS})):
            raise UsageError(f"Give --sources and --references, or --{corpus[0]}, but not both.")
        files = [wanted.sources, wanted.translations]
        texts = iter(read_aligned([*filter(None, files), *wanted.references]))
        sources, translations = (next(texts) if file else [] for file in files)
        return sources, translations, [*texts]
    sources, references = load_evaluation_set(profile, values, wanted.split, learned)
    translations = list(read_lines(Path(wanted.translations))) if wanted.translations else []
    if wanted.translations and len(translations) != len(references):
        raise UsageError(
            f"{wanted.translations} has {len(translations)} lines, and the {wanted.split} set {len(references)}."
        )
    return sources, translations, [references]
