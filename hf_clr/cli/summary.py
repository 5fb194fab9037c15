"""What a command prints when it has scores."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import regex

from ..errors import TrainingError
from ..runs.caveats import caveats
from ..runtime.standard_output import print_result
from ..scoring.examples import choose_examples
from ..storage.manifest import REFERENCES_FILE, SOURCES_FILE, TRANSLATIONS_FILE
from .process import is_main_process

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "eval_nll": "Validation NLL", "nll": "NLL", "sentences": "sentences"}
_NAMES |= {"eval_perplexity": "Validation perplexity", "cache_perplexity": "perplexity with the cache"}
_NOT_SCORES = (
    *("epoch", "updates", "saved_update", "train_runtime", "learning_rate", "num_processes", "best_eval_nll"),
    *("averaging_began", "rewinds"),
)
# These are printed beside the score that they belong to.
_ABOUT_A_SCORE = re.compile(r"^before_|^gain_|unseen_|trained_on_share|chance_(bleu|chrf)$|(bleu|chrf)_(low|high)$")
# A terminal would obey these, or begin a new line.
_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}]")
_LONGEST_EXAMPLE = 200


def print_scores(results: dict[str, Any]) -> None:
    """Print what `evaluate` returned."""
    _print_examples(results.get("examples", ()))
    _print_figures(results)
    for caveat in caveats(results):
        print_result(caveat)


def print_run(results: dict[str, Any]) -> None:
    """Print what a run returned. Raises a `TrainingError` at the end, if the run has failed."""
    if is_main_process() and not results.get("dry_run"):
        _print_training(results)
        _print_examples(_examples_of_run(Path(results["output_dir"])))
        _print_figures(results)
        print_result(
            f"The model, its scores (all_results.json) and its curves (curves.png) are in {results['output_dir']}"
        )
        _print_warnings(results)
    if results.get("failed"):
        raise TrainingError(results["verdict"])


def _examples_of_run(folder: Path) -> list[dict[str, str]]:
    """The results may be published, so they hold no sentence. A language model's run has none of these files."""

    def lines(name: str) -> list[str]:
        path = folder / name
        return path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []

    return choose_examples(lines(SOURCES_FILE), lines(TRANSLATIONS_FILE), lines(REFERENCES_FILE))


def _print_examples(examples: Sequence[Mapping[str, str]]) -> None:
    if examples:
        print_result("Some of the sentences that were scored:")
    for example in examples:
        for role, text in example.items():
            shown = text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}..."
            print_result(f"  {role.title() + ':':<13}{_CONTROL_CHARACTER.sub(' ', shown)}")
        print_result("")


def _print_training(results: dict[str, Any]) -> None:
    updates = results["updates"]
    saved = results.get("saved_update", updates)
    if saved == 0 < updates:
        print_result(
            "Training did not beat the starting model on validation data, so the folder holds the starting model."
        )
    optimizer = " under Muon" if results.get("optim") == "muon" else ""
    epochs = f"{results['epoch']:.3g}"
    unit = "epoch" if epochs == "1" else "epochs"
    print_result(
        f"Trained {updates:,} updates ({epochs} {unit}) in {results['train_runtime']:,.0f} s, "
        f"at a peak rate of {results['learning_rate']:.3g}{optimizer}."
    )
    if mix := results.get("mix"):
        for supply in mix.split("; "):
            print_result(f"  {supply}")
    if rewinds := results.get("rewinds"):
        print_result(f"Rewinds: {rewinds}. The model card says why, and what each changed.")
    if 0 < saved < updates:
        print_result(
            f"The model of update {saved:,} is the best on validation data. It is the one that is saved and scored."
        )


def _print_warnings(results: dict[str, Any]) -> None:
    warnings = [results.get("gain_warning"), results.get("guard_warning"), *caveats(results)]
    if results.get("useless") and not results.get("failed"):  # A failed run's verdict is its error.
        warnings.append(results["verdict"])
    for warning in filter(None, warnings):
        print_result(warning)


def _print_figures(results: dict[str, Any]) -> None:
    for key, score in results.items():
        if isinstance(score, str | bool | list) or key in _NOT_SCORES or _ABOUT_A_SCORE.search(key):
            continue
        name = key.removeprefix("test_")
        digits = _digits(name, score)
        label = _label(name) if name == key else f"Test {_label(name)}"
        line = f"{label}: {score:.{digits}f}"
        if notes := _notes(results, key, digits):
            line += f"  ({'; '.join(notes)})"
        print_result(line)


def _digits(name: str, score: float) -> int:
    if isinstance(score, int):
        return 0
    return 3 if name.endswith("nll") or abs(score) < 1 else 2


def _notes(results: dict[str, Any], key: str, digits: int) -> list[str]:
    """Return what the results say about one of their scores."""
    head, separator, metric = key.rpartition("_")
    prefix = head + separator
    notes = []
    if f"{key}_low" in results:
        notes.append(f"95% interval {results[f'{key}_low']:.{digits}f} to {results[f'{key}_high']:.{digits}f}")
    if (chance := results.get(f"{prefix}chance_{metric}")) is not None:
        notes.append(f"by chance {chance:.{digits}f}")
    if (before := results.get(f"before_{key}")) is not None:
        notes.append(f"before training: {before:.{digits}f}")
    if f"gain_{key}" in results:
        gain, low, high = (results[f"gain_{key}{end}"] for end in ("", "_low", "_high"))
        notes.append(f"gain {gain:+.2f}, 95% interval {low:+.2f} to {high:+.2f}")
    if metric in ("bleu", "chrf", "perplexity") and (share := results.get(f"{prefix}trained_on_share")):
        unseen = results.get(f"{prefix}unseen_{metric}")
        without = "" if unseen is None else f", and without that it is {unseen:.2f}"
        notes.append(f"{share:.1%} of the set was trained on{without}")
    return notes + [results[f"{key}_{note}"] for note in ("kind", "signature") if f"{key}_{note}" in results]


def _label(name: str) -> str:
    """A set's or a direction's own score has that name before the metric's."""
    which, _, metric = name.removeprefix("eval_").rpartition("_")
    if name in _NAMES or metric not in _NAMES:
        return _NAMES.get(name, name.replace("_", " "))
    return f"{'Validation ' if name.startswith('eval_') else ''}{_NAMES[metric]}, {which}"
