"""What a command prints when it has scores."""

from pathlib import Path
from typing import Any

from .process import is_main_process

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "eval_nll": "Validation NLL", "nll": "NLL"}
_NAMES |= {"eval_perplexity": "Validation perplexity", "cache_perplexity": "perplexity with the cache"}
_NOT_SCORES = (
    "epoch",
    "updates",
    "train_runtime",
    "learning_rate",
    "num_processes",
    "best_eval_nll",
    "averaging_began",
    "rewinds",
    "collapsed",
)


def print_scores(results: dict[str, Any]) -> None:
    for key, score in results.items():
        if isinstance(score, str) or key.startswith("before_") or key in _NOT_SCORES:
            continue
        name = key.removeprefix("test_")
        digits = 0 if isinstance(score, int) else 3 if name.endswith("nll") or abs(score) < 1 else 2
        notes = [f"before fine-tuning: {results[f'before_{key}']:.{digits}f}"] if f"before_{key}" in results else []
        notes += [results[f"{key}_{note}"] for note in ("kind", "signature") if f"{key}_{note}" in results]
        label = "Test " * (name != key) + _label(name)
        print(f"{label}: {score:.{digits}f}" + f"  ({'; '.join(notes)})" * bool(notes))


def _label(name: str) -> str:
    """A set's or a direction's own score has that name before the metric's."""
    which, _, metric = name.removeprefix("eval_").rpartition("_")
    if name in _NAMES or metric not in _NAMES:
        return _NAMES.get(name, name.replace("_", " "))
    return f"{'Validation ' * name.startswith('eval_')}{_NAMES[metric]}, {which}"


def print_run(results: dict[str, Any]) -> None:
    if not is_main_process():
        return
    print(
        f"Trained {results['updates']:,} updates ({results['epoch']:.3g} epochs) in {results['train_runtime']:,.0f} s, "
        f"at a peak rate of {results['learning_rate']:.3g}{' under Muon' * (results.get('optim') == 'muon')}."
    )
    if mix := results.get("mix"):
        print("".join(f"  {supply}\n" for supply in mix.split("; ")), end="")
    if rewinds := results.get("rewinds"):
        print(f"Rewinds: {rewinds}. The model card says why, and what each changed.")
    print_scores(results)
    if results.get("collapsed"):
        print("The model has collapsed, diverged or not yet learned to use its source. Its card says which.")
    if better := results.get("better_checkpoint"):
        print(f"An earlier model is clearly better on validation data. Use {Path(results['output_dir'], better)}")
    print(f"The model, its scores (all_results.json) and its curves (curves.png) are in {results['output_dir']}")
