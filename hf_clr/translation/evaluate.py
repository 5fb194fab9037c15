"""Score a model on a corpus, or a file of translations against references."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import recipes
from ..corpora.lines import read_lines
from ..errors import UsageError, unknown_name
from ..settings import setting
from .decoding_settings import DecodingSettings
from .evaluation_sets import load_evaluation_set
from .model_files import load_profile
from .parallel.parts import align
from .profile import TextProfile
from .scoring import Scorer
from .settings import CorpusSettings, ScoringSettings


@dataclass
class EvaluationSettings:
    """What to score."""

    model_name_or_path: str | None = setting(None, "A run, a checkpoint, an export or a Hub id.")
    split: str = setting("test", "test or validation.")
    translations: str | None = setting(None, "A file of translations, in place of a model.", aliases=["--predictions"])
    references: str | None = setting(None, "Their references, line for line. Unset, the corpus's.")
    source_prefix: str | None = setting(None, "Unset, the one stored with the model.")
    source_lang_code: str | None = setting(None, "A multilingual model's code for the source.")
    target_lang_code: str | None = setting(None, "Its code for the target.", aliases=["--forced_bos_token"])
    length_penalty: float | None = setting(None, "As for translate. Unset, the model's own.")
    generation_max_length: int | None = setting(None, "The most tokens in a translation. Unset, the model's own.")
    device: str | None = setting(None, "cpu, cuda, cuda:1 and so on. Unset, an accelerator if there is one.")


SETTINGS = (EvaluationSettings, ScoringSettings, CorpusSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Return the scores that `hf-clr evaluate` prints: `bleu`, `chrf`, their signatures, and any further metrics'."""
    values = recipes.resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = EvaluationSettings(**recipes.pick(values, EvaluationSettings))
    scoring = ScoringSettings(**recipes.pick(values, ScoringSettings))
    if bool(wanted.model_name_or_path) == bool(wanted.translations) or (wanted.references and not wanted.translations):
        raise UsageError("Name either a model and a corpus, or --translations and --references.")
    if wanted.split not in ("test", "validation"):
        raise unknown_name("split", wanted.split, ("test", "validation"))
    decoding = DecodingSettings(**recipes.pick(values, DecodingSettings))
    if wanted.translations and (unused := [*recipes.pick(values, DecodingSettings).keys() - {"num_beams"}]):
        raise UsageError(f"{unused[0]} cannot apply: with --translations, nothing is translated.")
    profile = (load_profile(wanted.model_name_or_path) if wanted.model_name_or_path else TextProfile()).updated(values)
    scorer = Scorer(profile, scoring.metrics)

    if wanted.translations and wanted.references:
        pairs = list(align(Path(wanted.translations), Path(wanted.references)))
        if not pairs:
            raise UsageError(f"{wanted.references} is empty.")
        return scorer(*zip(*pairs, strict=True))
    sources, references = load_evaluation_set(wanted.model_name_or_path, profile, values, wanted.split)
    if wanted.translations:
        translations = list(read_lines(Path(wanted.translations)))
        if len(translations) != len(references):
            raise UsageError(
                f"{wanted.translations} has {len(translations)} lines, and the {wanted.split} set {len(references)}."
            )
    else:
        from .decoding import Translator

        assert wanted.model_name_or_path
        translations = Translator.from_settings(wanted.model_name_or_path, profile, decoding).translate_test_set(
            sources
        )
    return scorer(translations, references, sources)
