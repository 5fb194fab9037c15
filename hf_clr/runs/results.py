"""Train one stage, and read from its trainer what every task reports."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._upstream import remove_autocast
from ..optim.scheduler import cycle_of
from ..trainer.guard.diagnosis import first_trouble
from .caveats import FEWEST_TO_TELL, chance_warnings
from .curves import further_losses
from .protocol import Scored
from .run_trainer import RunTrainer, measure
from .selection import Assessment

logger = logging.getLogger(__name__)

# Of the starting model, only the scores themselves are kept.
_ABOUT_A_SCORE = re.compile(r"trained_on|chance_(bleu|chrf)$|(bleu|chrf)_(low|high)$")
# On so many sentences, a gain that cannot be told from noise is too small to matter.
_LARGE_TEST_SET = 1000


def fit(trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
    if checkpoint:
        logger.info("Resuming from %s.", checkpoint)
    runtime = trainer.train(resume_from_checkpoint=checkpoint).metrics["train_runtime"]
    state = trainer.state
    plan = trainer.plan
    assert plan is not None
    results = {"epoch": state.epoch, "updates": state.global_step, "train_runtime": runtime}
    results |= {
        "learning_rate": plan.max_lr,
        "optim": trainer.args.optimizer_name,
        "num_processes": trainer.args.world_size,
    }
    results |= {"rewinds": len(plan.rewinds), "collapsed": trainer.guard.trouble is not None}
    results |= {name: entry[name] for entry in state.log_history for name in entry if name == "averaging_began"}
    if trouble := first_trouble(trainer.guard.checks, state.max_steps) or trainer.guard.trouble:
        results["guard_warning"] = f"At update {trouble.step:,} the model {trouble.cause}."
    is_best_loaded = trainer.args.load_best_model_at_end and state.best_model_checkpoint
    results["saved_update"] = state.best_global_step if is_best_loaded else state.global_step
    if trainer.eval_dataset is not None:
        evaluations = {entry["step"]: entry for entry in state.log_history if "eval_nll" in entry}
        logged = evaluations.get(results["saved_update"]) or trainer.evaluate()
        results |= validation_losses(logged if trainer.accelerator.mixed_precision == "no" else measure(trainer))
        results["best_eval_nll"] = min([results["eval_nll"], *(entry["eval_nll"] for entry in evaluations.values())])
    return results


def verdict(assessment: Assessment, is_validated: bool, found_rate: bool, chose_all: bool) -> dict[str, Any]:
    """A run has `failed` only if we chose both its rate and its length. A short trial has done as it was asked."""
    if assessment.fault is None:
        return {"useless": False, "verdict": "usable" if is_validated else "not judged, for lack of a validation set"}
    remedies = ["a longer run (--num_train_epochs or --max_minutes)", "more data"]
    remedies += [] if found_rate else ["no --learning_rate, so that one is found"]
    text = f"The model is useless: {assessment.fault}. Try {', or '.join(remedies)}."
    return {"useless": True, "verdict": text, "failed": chose_all}


def with_test(results: Mapping[str, Any], test: Scored, start: Scored | None) -> dict[str, Any]:
    """Add the test scores, and any gains over the `start`. A model that is little above chance is not called usable."""
    whole = {**results, **test.scores, **(gains(start, test) if start else {})}
    if not whole["useless"] and (warnings := chance_warnings(whole)):
        whole["verdict"] = " ".join(warnings)
    return whole


def validation_losses(evaluation: Mapping[str, Any]) -> dict[str, float]:
    return {"eval_nll": evaluation["eval_nll"]} | {f"eval_{name}_nll": nll for name, nll in further_losses(evaluation)}


def scores_before(scores: Mapping[str, Any]) -> dict[str, float]:
    """The starting model's."""
    kept = {
        name: score for name, score in scores.items() if isinstance(score, float) and not _ABOUT_A_SCORE.search(name)
    }
    if kept:
        logger.info("Before training: %s.", ", ".join(f"{name} {score:.4g}" for name, score in kept.items()))
    return {f"before_{name}": score for name, score in kept.items()}


def first_entry(results: Mapping[str, Any]) -> list[dict[str, float]]:
    """The starting model's validation losses, as an entry of the log."""
    losses = {name.removeprefix("before_"): results[name] for name in results if name.startswith("before_eval_")}
    return [{"step": 0, **losses}] if losses else []


def gains(start: Scored, end: Scored) -> dict[str, Any]:
    """Return each score's gain with its 95% interval, by a paired bootstrap, and whether the test set can tell."""
    found: dict[str, Any] = {}
    is_told = False
    for name, samples in end.samples.items():
        low, high = np.percentile(samples - start.samples[name], [2.5, 97.5]).tolist()
        found |= {
            f"gain_{name}": end.scores[name] - start.scores[name],
            f"gain_{name}_low": low,
            f"gain_{name}_high": high,
        }
        is_told |= low > 0 or high < 0
    if found and end.rows != start.rows and (len(end.rows) < FEWEST_TO_TELL or not is_told):
        found["gain_warning"] = (
            f"The test set's {len(end.rows):,} sentences are too few to tell whether training helped. "
            "A larger test_size or test_file would tell more."
            if len(end.rows) < _LARGE_TEST_SET
            else f"On the test set's {len(end.rows):,} sentences, the scores tie with those from before training."
        )
    return found


def describe_schedule(trainer: RunTrainer) -> dict[str, Any]:
    """The schedule and its bounds, for a model card."""
    args = trainer.args
    plan = trainer.plan
    test = trainer.range_test
    cycle = cycle_of(trainer.lr_scheduler)
    assert plan is not None
    facts = {"Schedule": args.schedule_name, "Optimizer": args.optimizer_name, "Peak rate": plan.max_lr}
    if cycle:
        facts |= {"Base rate": plan.base_lr, "Peak's factor after each cycle": cycle.shrink}
        if not cycle.pace:  # Under a deadline the step size is on no scale of updates.
            facts["Half a cycle, in updates"] = round(cycle.step_size)
        facts |= {"Share spent rising": cycle.rise_fraction, "Share held at the peak": cycle.hold_fraction}
    if args.weight_averaging != "none":
        facts["Weight averaging"] = args.weight_averaging
    facts["Bounds"] = f"found by a range test of {test.updates} updates" if test else "set with no range test"
    for number, rewind in enumerate(plan.rewinds, 1):
        remedy = f"Back to update {rewind.back_to}, with {rewind.remedy}."
        facts[f"Rewind {number}"] = f"At update {rewind.step} the model {rewind.cause}. {remedy}"
    if trouble := trainer.guard.trouble:
        facts["Warning"] = f"The model {trouble.cause}."
    return facts | {"Updates": trainer.state.global_step, "Epochs": trainer.state.epoch}


def in_float32(trainer: RunTrainer) -> None:
    """Take mixed precision off the trainer's model, so that it is scored as the saved model will be run."""
    remove_autocast(trainer.accelerator.unwrap_model(trainer.model))
