"""sacreBLEU's paired bootstrap test of each run's test translations against a baseline's."""

from pathlib import Path

from ..corpora.lines import read_lines
from ..errors import UsageError, unknown_name
from ..runs.folder import REFERENCES_FILE, TRANSLATIONS_FILE
from .records import RunRecord


def scored_text(run: RunRecord) -> tuple[list[str], list[str]] | None:
    """The run's test translations and their references."""
    files = [run.folder / name for name in (TRANSLATIONS_FILE, REFERENCES_FILE)]
    if not all(file.is_file() for file in files):
        return None
    translations, references = (list(read_lines(file)) for file in files)
    if len(translations) != len(references):
        raise UsageError(f"{files[0]} has {len(translations)} lines, and its references have {len(references)}.")
    return translations, references


def find_baseline(runs: list[RunRecord], wanted: str) -> RunRecord:
    for run in runs:
        if run.name == wanted.rstrip("/") or run.folder.resolve() == Path(wanted).resolve():
            if scored_text(run) is None:
                raise UsageError(f"The baseline {run.name} has no test translations.")
            return run
    raise unknown_name("baseline", wanted, [run.name for run in runs])


def _bleu_options(run: RunRecord) -> dict[str, str]:
    """What the run's BLEU signature says, but for sacreBLEU's version."""
    fields = (field.partition(":") for field in str(run.results.get("test_bleu_signature")).split("|"))
    return {name: value for name, _, value in fields if name != "version"}


def p_values(runs: list[RunRecord], baseline: RunRecord) -> dict[str, float]:
    """By run, for those that were scored as the baseline was, on its references."""
    from ..translation.profile import TextProfile
    from ..translation.scoring import Scorer

    texts = {run.name: text for run in runs if (text := scored_text(run))}
    translations, references = texts[baseline.name]
    rivals = [
        run.name
        for run in runs
        if run is not baseline
        and texts.get(run.name, (None, None))[1] == references
        and _bleu_options(run) == _bleu_options(baseline)
    ]
    if not rivals:
        return {}
    profile, tokenizer = TextProfile.load(baseline.folder), _bleu_options(baseline).get("tok")
    # A language's usual tokenizer may have changed since the run was scored.
    scorer = Scorer(profile.updated({"bleu_tokenize": tokenizer}) if tokenizer in ("13a", "zh", "char") else profile)
    systems = [translations, *(texts[name][0] for name in rivals)]
    first, *others = scorer.resampled("bleu", systems, [references])
    return {name: result.p_value(first) for name, result in zip(rivals, others, strict=True)}
