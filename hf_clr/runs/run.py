"""The life of a run, whatever its task: settle the settings, claim the folder, train or resume, and publish."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import upload_folder

from .. import recipes
from ..errors import DivergenceError, TrainingError, UsageError, first_line, require_extra, require_positive
from ..files import publish, remove, write_json
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..schedules.cycle import resolve_base
from ..schedules.scheduler import cycle_of
from ..settings import setting
from ..training.checkpoints import newest_checkpoint
from ..training.processes import on_main_process
from .curves import draw_curves
from .folder import CURVES_FILE, FAILURE_FILE, FINETUNE_FOLDER, REFERENCES_FILE, RESULTS_FILE, STATE_FILE, RunFolder
from .tracking import sweep_trial, tracked

logger = logging.getLogger(__name__)

_LOG_ENTRIES = 100
_LARGEST_SEED = 2**31 - 1


@dataclass
class RunSettings:
    """What a run adds to the training arguments."""

    task: str | None = setting(None, "translation or language_model. range-test needs it to tell the two apart.")
    overwrite_output_dir: bool = setting(False, "Start afresh, deleting the run that output_dir holds.")


class Run:
    """`values` holds every setting that was given, and the command's own defaults."""

    def __init__(self, task: str, values: dict[str, Any], classes: tuple[type, ...]) -> None:
        if "output_dir" not in values:
            raise UsageError("Name the run's folder, with --output_dir.")
        if trial := sweep_trial():
            values = {"report_to": "wandb", **values, "output_dir": str(Path(values["output_dir"], trial))}
        self.task, self.values = task, _with_defaults(values)
        self.folder = RunFolder(Path(self.values["output_dir"]).expanduser())
        self.overwrites = self.values.pop("overwrite_output_dir", False)
        if str(self.values.get("resume_from_checkpoint")).lower() in ("true", "false"):
            del self.values["resume_from_checkpoint"]  # A run always resumes.
        self._defaults = {name: value for name, value in recipes.defaults(classes).items() if value is not MISSING}

    def arguments(self, kind: type, **changes: Any) -> Any:
        values: dict[str, Any] = recipes.pick(self.values, kind) | changes | {"output_dir": str(self.folder.path)}
        # Without this, a launcher's processes on a machine with no accelerator would each think themselves alone.
        values.setdefault("use_cpu", not torch.accelerator.is_available())
        counts = ("gradient_accumulation_steps", "num_train_epochs", "per_device_train_batch_size")
        require_positive(**{name: values.get(name) for name in counts})
        for name in ("seed", "data_seed"):
            if not 0 <= values.get(name, 0) <= _LARGEST_SEED:
                raise UsageError(f"{name} must be between 0 and {_LARGEST_SEED:,}, not {values[name]}.")
        if "wandb" in values.get("report_to", ()):
            require_extra("wandb", "wandb", "report_to=wandb")
        is_sharded = any(os.environ.get(f"ACCELERATE_USE_{name}") == "true" for name in ("FSDP", "DEEPSPEED"))
        if is_sharded or values.get("fsdp") or values.get("deepspeed"):
            raise UsageError(
                "hf-clr scores and saves a whole model, so it does not run under FSDP or DeepSpeed. Use DDP."
            )
        try:
            return kind(**values)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{' '.join(str(error).split()).rstrip('.')}.") from error

    def without_validation(self, args: Any) -> Any:
        if args.load_best_model_at_end or args.early_stopping_patience:
            raise UsageError("Choosing the best model or stopping early needs a validation set: set --validation_size.")
        return replace(args, eval_strategy="no")

    def check_folder(self, corpus: str | None = None) -> None:
        self._require_inputs_elsewhere()
        if not self.overwrites:
            self.folder.require_continuable(self.values, self._defaults, corpus)

    def starts_afresh(self, corpus: str) -> bool:
        return self.overwrites or bool(self.folder.differences(self.values, self._defaults, corpus))

    def _require_inputs_elsewhere(self) -> None:
        """The weights that a run starts from must not be among those that it replaces, or resumes in their place."""
        folder = self.folder.path.resolve()
        for name in filter(self.values.get, ("model_name_or_path", "resume_from_checkpoint")):
            path = Path(self.values[name]).resolve()
            is_own = path == folder or (path.parent == folder and path.name.startswith("checkpoint-"))
            is_next = name == "resume_from_checkpoint" and not self.overwrites and path == newest_checkpoint(folder)
            if is_own and not is_next:
                raise UsageError(
                    f"{name} is in output_dir, whose weights the run replaces. Choose another --output_dir."
                )

    @contextmanager
    def claimed(self, args: Any, corpus: str) -> Iterator[bool]:
        """Hold the folder for this run. Yields False if the run is already finished."""

        def claim() -> bool:
            stack.enter_context(self.folder.locked())
            self.check_folder(corpus)
            if self.starts_afresh(corpus):
                self.folder.begin(self.task, self.values, corpus)
            if self.folder.is_finished:
                logger.info("%s holds this run, finished. It is left as it is.", self.folder.path)
                return False
            stack.enter_context(tracked(args, self.values))
            return True

        with ExitStack() as stack:
            yield on_main_process(claim)

    def train(self, trainer: Any, worst_nll: float = math.inf) -> dict[str, Any]:
        """Train from the newest checkpoint, or from the start, and return the results that every task has.

        A run whose validation NLL ends above `worst_nll` has diverged, even if its loss stayed finite.
        """
        path = Path(trainer.args.output_dir)
        checkpoint = on_main_process(lambda: newest_checkpoint(path) or trainer.args.resume_from_checkpoint)
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
        elif trainer.args.auto_find_lr:
            stored = path / RANGE_TEST_FILE
            trainer.stored_range_test = on_main_process(
                lambda: RangeTestResult.load(stored) if stored.is_file() else None
            )
        try:
            results = _results(trainer, trainer.train(resume_from_checkpoint=checkpoint).metrics)
            if results.get("eval_nll", 0) > worst_nll:
                raise DivergenceError(
                    f"Training diverged: the validation NLL ended at {results['eval_nll']:.4g}, far worse than "
                    "guessing. Try a lower learning_rate, or a lower max_grad_norm."
                )
        except DivergenceError as error:
            if trainer.is_world_process_zero():
                (self.folder.path / FAILURE_FILE).write_text(f"{error}\n", encoding="utf-8")
            raise
        return results

    def publish(self, trainer: Any, results: Mapping[str, Any], write: Callable[[Path], None]) -> None:
        """Move in, each one whole, the files that `write` puts in a folder. The results go last, and finish the run."""

        def move_in() -> None:
            path = self.folder.path
            draft = path / "_partial-final"
            draft.mkdir()
            try:
                write(draft)
                trainer.state.save_to_json(draft / STATE_FILE)
                draw_curves(trainer.state.log_history, draft / CURVES_FILE)
                for file in sorted(draft.iterdir()):
                    publish(file, path / file.name)
            finally:
                remove(draft)
            remove(path / FAILURE_FILE)
            write_json(path / RESULTS_FILE, results)

        on_main_process(move_in)

    def push(self, trainer: Any) -> None:
        """Upload the finished run, if that is asked for. The same command repeats an upload that failed."""

        def upload() -> None:
            # A corpus's terms may not let its references be published.
            hidden = ["_*", "checkpoint-*", f"{FINETUNE_FOLDER}/*", REFERENCES_FILE]
            options = {
                "token": trainer.args.hub_token,
                "revision": trainer.args.hub_revision,
                "ignore_patterns": hidden,
            }
            try:
                upload_folder(repo_id=trainer.hub_model_id, folder_path=self.folder.path, **options)
            except Exception as error:  # The client has no common base for network and permission errors.
                raise TrainingError(f"The run is saved, but its upload failed: {first_line(error)}.") from error

        if trainer.args.push_to_hub:
            on_main_process(upload)


def _results(trainer: Any, metrics: dict[str, float]) -> dict[str, Any]:
    state = trainer.state
    results = {"epoch": state.epoch, "updates": state.global_step, "train_runtime": metrics["train_runtime"]}
    results |= {"learning_rate": trainer.args.learning_rate, "num_processes": trainer.args.world_size}
    results |= {name: entry[name] for entry in state.log_history for name in entry if name == "averaging_began"}
    if trainer.eval_dataset is not None:
        nll = {entry["step"]: entry["eval_nll"] for entry in state.log_history if "eval_nll" in entry}
        is_best_loaded = trainer.args.load_best_model_at_end and state.best_model_checkpoint
        saved_step = state.best_global_step if is_best_loaded else state.global_step
        final = nll[saved_step] if saved_step in nll else trainer.evaluate()["eval_nll"]
        results |= {"eval_nll": final, "best_eval_nll": min([final, *nll.values()])}
    return results


def _with_defaults(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("load_best_model_at_end") and (steps := values.get("save_steps") or values.get("eval_steps")):
        values = {"save_steps": steps, "eval_steps": steps} | values  # Each checkpoint then needs its evaluation.
    for kind in ("save", "eval"):
        if f"{kind}_steps" in values and (strategy := values.get(f"{kind}_strategy", "steps")) != "steps":
            logger.warning("%s_steps is not used, since %s_strategy is %s. Set it to steps.", kind, kind, strategy)
    defaults: dict[str, Any] = {
        "lr_scheduler_type": "constant_with_warmup" if values.get("weight_averaging") == "nt_asgd" else "triangular",
        "auto_find_lr": "learning_rate" not in values,
        "logging_steps": 1 / _LOG_ENTRIES,
        "eval_strategy": "steps" if "eval_steps" in values else "epoch",
        "save_strategy": "steps" if "save_steps" in values else "epoch",
    }
    if values.get("load_best_model_at_end") or values.get("early_stopping_patience"):
        defaults["metric_for_best_model"] = "nll"
    return defaults | values


def describe_schedule(trainer: Any) -> dict[str, Any]:
    """The schedule and its bounds, for a model card."""
    args, test, cycle = trainer.args, trainer.range_test, cycle_of(trainer.lr_scheduler)
    facts = {"Schedule": args.lr_scheduler_type.value, "Optimizer": args.optim.value, "Peak rate": args.learning_rate}
    if cycle:
        base = resolve_base(trainer.base_lr, args.learning_rate)
        facts |= {"Base rate": base, "Half a cycle, in updates": round(cycle.step_size), "Shrink": cycle.shrink}
    if args.weight_averaging != "none":
        facts["Weight averaging"] = args.weight_averaging
    facts["Bounds"] = f"found by a range test of {test.updates} updates" if test else "given"
    return facts | {"Updates": trainer.state.global_step, "Epochs": trainer.state.epoch}
