"""Score a model on a corpus, or a file of translations against references."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import recipes
from ..corpora.lines import read_lines
from ..errors import UsageError, unknown_name
from ..settings import setting
from .evaluation_sets import load_evaluation_set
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
    profile = (TextProfile.load(wanted.model_name_or_path) if wanted.model_name_or_path else TextProfile()).updated(
        values
    )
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
        translations = Translator.load(wanted.model_name_or_path, num_beams=scoring.num_beams, **asdict(profile))(
            sources
        )
    return scorer(translations, references, sources)
