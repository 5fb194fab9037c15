"""What a command prints when it has scores."""

import re
from typing import Any

from ..errors import TrainingError
from .process import is_main_process

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "eval_nll": "Validation NLL", "nll": "NLL"}
_NAMES |= {"eval_perplexity": "Validation perplexity", "cache_perplexity": "perplexity with the cache"}
_NOT_SCORES = (
    *("epoch", "updates", "saved_update", "train_runtime", "learning_rate", "num_processes", "best_eval_nll"),
    *("averaging_began", "rewinds"),
)


def print_scores(results: dict[str, Any]) -> None:
    for key, score in results.items():
        if (
            isinstance(score, str | bool)
            or key in _NOT_SCORES
            or re.search("^before_|^gain_|unseen_|trained_on_share", key)
        ):
            continue
        name = key.removeprefix("test_")
        digits = 0 if isinstance(score, int) else 3 if name.endswith("nll") or abs(score) < 1 else 2
        notes = [f"before training: {results[f'before_{key}']:.{digits}f}"] if f"before_{key}" in results else []
        if f"gain_{key}" in results:
            gain, low, high = (results[f"gain_{key}{end}"] for end in ("", "_low", "_high"))
            notes.append(f"gain {gain:+.2f}, 95% interval {low:+.2f} to {high:+.2f}")
        notes += _overlap(results, key)
        notes += [results[f"{key}_{note}"] for note in ("kind", "signature") if f"{key}_{note}" in results]
        label = _label(name) if name == key else f"Test {_label(name)}"
        print(f"{label}: {score:.{digits}f}  ({'; '.join(notes)})" if notes else f"{label}: {score:.{digits}f}")


def _overlap(results: dict[str, Any], key: str) -> list[str]:
    found = re.fullmatch("(.*?)(bleu|chrf|perplexity)", key)
    if not found or not (share := results.get(f"{found[1]}trained_on_share")):
        return []
    unseen = results.get(f"{found[1]}unseen_{found[2]}")
    return [
        f"{share:.1%} of the set was trained on" + ("" if unseen is None else f", and without that it is {unseen:.2f}")
    ]


def _label(name: str) -> str:
    """A set's or a direction's own score has that name before the metric's."""
    which, _, metric = name.removeprefix("eval_").rpartition("_")
    if name in _NAMES or metric not in _NAMES:
        return _NAMES.get(name, name.replace("_", " "))
    return f"{'Validation ' if name.startswith('eval_') else ''}{_NAMES[metric]}, {which}"


def print_run(results: dict[str, Any]) -> None:
    """Raises a `TrainingError` at the end, if the run has failed."""
    if is_main_process() and not results.get("dry_run"):
        _print_run(results)
    if results.get("failed"):
        raise TrainingError(results["verdict"])


def _print_run(results: dict[str, Any]) -> None:
    updates, saved = results["updates"], results.get("saved_update", results["updates"])
    if saved == 0 < updates:
        print("Training did not beat the starting model on validation data, so the folder holds the starting model.")
    optimizer = " under Muon" if results.get("optim") == "muon" else ""
    print(
        f"Trained {updates:,} updates ({results['epoch']:.3g} epochs) in {results['train_runtime']:,.0f} s, "
        f"at a peak rate of {results['learning_rate']:.3g}{optimizer}."
    )
    if mix := results.get("mix"):
        print("".join(f"  {supply}\n" for supply in mix.split("; ")), end="")
    if rewinds := results.get("rewinds"):
        print(f"Rewinds: {rewinds}. The model card says why, and what each changed.")
    if 0 < saved < updates:
        print(f"The model of update {saved:,} is the best on validation data. It is the one that is saved and scored.")
    print_scores(results)
    print(f"The model, its scores (all_results.json) and its curves (curves.png) are in {results['output_dir']}")
    for warning in filter(None, map(results.get, ("gain_warning", "guard_warning"))):
        print(warning)
    if results.get("useless") and not results.get("failed"):
        print(results["verdict"])
