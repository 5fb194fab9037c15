"""Choose the weights that a run's folder holds: the last, an earlier evaluation's, or those that it started from."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..runtime.sharding import local, reshard
from ..storage.files import discard, staged
from ..storage.manifest import BEST_FOLDER, list_checkpoints
from ..trainer.loaded_weights import save_samples
from .run_trainer import RunTrainer, measure

logger = logging.getLogger(__name__)

# A loss can rise while translations still improve, so they overrule it if they are better in this share of the
# resamples. A smaller lead may be luck.
_CLEAR_LEAD = 0.9
_FAR_AHEAD = 0.8


class Assessment(NamedTuple):
    """A model's score on each resample of the validation data, and what makes it useless, if anything."""

    samples: np.ndarray | None = None
    fault: str | None = None


@dataclass(frozen=True)
class Candidate:
    """The weights after `step` updates, and their scores on validation data. Each process keeps its own shards."""

    step: int
    scores: Mapping[str, float]
    weights: Mapping[str, Tensor]

    @classmethod
    def of(cls, trainer: RunTrainer, step: int) -> "Candidate":
        """The trainer's model as it is now."""
        scores = measure(trainer)
        reshard(trainer.model)
        trained = ((name, weight) for name, weight in trainer.model.named_parameters() if weight.requires_grad)
        return cls(step, scores, {name: local(weight).detach().to("cpu", copy=True) for name, weight in trained})

    def put_in(self, model: nn.Module) -> None:
        reshard(model)
        for name, weight in self.weights.items():
            local(model.get_parameter(name)).data.copy_(weight)


class Selection(TrainerCallback):
    """Keeps the best weights while the trainer trains, where no checkpoint will, and chooses at the end.

    With `load_best_model_at_end`, the trainer has chosen among its own weights. Set to false, it asks for the last.
    """

    def __init__(self, trainer: RunTrainer, load_best_model_at_end: bool | None) -> None:
        self._trainer = trainer
        self._folder = Path(trainer.args.output_dir, BEST_FOLDER)
        self._metric = "eval_" + (trainer.args.metric_for_best_model or "nll").removeprefix("eval_")
        self._sign = -1 if trainer.args.greater_is_better else 1
        self._looks_back = load_best_model_at_end is None
        self._wants_last = load_best_model_at_end is False
        self._start: Candidate | None = None

    def note_start(self) -> Mapping[str, float]:
        """Let the weights that the model has now compete with the trained ones. Returns their scores."""
        self._start = Candidate.of(self._trainer, 0)
        return self._start.scores

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_kept_anyway = state.global_step >= state.max_steps or (control.should_save and not args.save_total_limit)
        if self._looks_back and not is_kept_anyway and self._ranked_steps()[:1] == [state.global_step]:
            with self._trainer.whole_model(torch.device("cpu")) as model:
                if args.should_save:
                    self._keep(model, self._folder / f"checkpoint-{state.global_step}")

    def _keep(self, model: PreTrainedModel, folder: Path) -> None:
        earlier = set(list_checkpoints(self._folder)) - {folder}
        with staged(folder) as draft:
            model.save_pretrained(draft)
            save_samples(model, draft)
        for path in earlier:
            discard(path)

    def choose(self, step: int, assess: Callable[[bool], Assessment]) -> tuple[Candidate | None, Assessment]:
        """Leave the best weights in the model, which has those of `step`. None where no others came into question."""
        trainer = self._trainer
        earlier = self._best_earlier(step)
        candidates = [self._start] if self._start and not self._wants_last else []
        if not (candidates or earlier):
            return None, assess(False)
        logger.info("Choosing the best model on validation data.")
        candidates.append(Candidate.of(trainer, step))
        if earlier:
            trainer.load_weights(earlier[1])
            candidates.append(Candidate.of(trainer, earlier[0]))
        candidates.sort(key=lambda each: (self._sign * each.scores[self._metric], -each.step))
        best = assessment = None
        for candidate in candidates if self._metric.endswith(("nll", "loss")) else candidates[:1]:
            if candidate.step == 0 and best and assessment and not assessment.fault and self._is_far_ahead(best):
                continue
            candidate.put_in(trainer.model)
            own = assess(True)
            if assessment is None or _is_clearly_better(own, assessment):
                best = candidate
                assessment = own
        assert best and assessment
        best.put_in(trainer.model)
        return best, assessment

    def _is_far_ahead(self, best: Candidate) -> bool:
        """Return whether the model is so far ahead of its start that the start's translations need not be made."""
        return self._start is not None and best.scores[self._metric] < _FAR_AHEAD * self._start.scores[self._metric]

    def _ranked_steps(self) -> list[int]:
        scores = {
            entry["step"]: entry[self._metric] for entry in self._trainer.state.log_history if self._metric in entry
        }
        return sorted(
            (step for step in scores if np.isfinite(scores[step])), key=lambda step: (self._sign * scores[step], -step)
        )

    def _best_earlier(self, last: int) -> tuple[int, Path] | None:
        self._trainer.accelerator.wait_for_everyone()
        for step in self._ranked_steps() if self._looks_back else ():
            if step == last:
                break
            for folder in (self._folder.parent, self._folder):
                if (path := folder / f"checkpoint-{step}").is_dir():
                    return step, path
        return None


def _is_clearly_better(one: Assessment, other: Assessment) -> bool:
    return one.samples is not None and other.samples is not None and (one.samples > other.samples).mean() >= _CLEAR_LEAD
