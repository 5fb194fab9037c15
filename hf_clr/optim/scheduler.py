"""A cycle as a torch scheduler, and as a callback for a Trainer that is not ours."""

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .._upstream import set_last_rates
from ..errors import UsageError
from .cycle import Cycle, CycleSettings, count_epoch_updates, resolve_base
from .full_precision import keep_small_steps


def get_scheduler(
    name: str,
    optimizer: Optimizer,
    *,
    base_lr: float | None = None,
    step_size: float | None = None,
    shrink: float = 1.0,
    shrink_base: bool = False,
    rise_fraction: float = 0.5,
    hold_fraction: float = 0.0,
    num_warmup_steps: int = 0,
    num_cycles: int | None = None,
    num_training_steps: int | None = None,
) -> LambdaLR:
    """Build a cyclical scheduler for a plain loop, or for a Trainer's `optimizers=`.

    Step it once per optimizer update. Do not pass it through `accelerator.prepare`, which steps a scheduler once per
    process.

    Args:
        name: `triangular`, `sine` or `full_cosine`.
        optimizer: Each group's `lr` is its peak.
        base_lr: The lowest learning rate of the first parameter group. By default it is a hundredth of that group's
            peak. In every other group, the lowest rate is the same fraction of the group's own peak.
        step_size: Half a cycle, in updates.
        shrink: What the peak is multiplied by after each cycle.
        shrink_base: Shrink the base too.
        rise_fraction: The share of a cycle spent rising.
        hold_fraction: The share of a cycle that is spent at the peak. The rise and the fall are shortened to fit.
        num_warmup_steps: The linear warm-up of `full_cosine`.
        num_cycles: Whole cycles to fit to `num_training_steps`, in place of `step_size`. By default one.
        num_training_steps: The run's length in updates.

    Returns:
        A torch `LambdaLR`.

    Example:
        >>> import torch
        >>> optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        >>> scheduler = get_scheduler("triangular", optimizer, base_lr=0.5, step_size=2)
        >>> optimizer.step(), scheduler.step(), scheduler.get_last_lr()
        (None, None, [0.75])
    """
    settings = CycleSettings(name, step_size, None, num_cycles, rise_fraction, shrink, shrink_base, hold_fraction)
    return cyclical_scheduler(settings.fit(num_training_steps, None, num_warmup_steps), optimizer, base_lr)


class CyclicalLR(LambdaLR):
    """A `LambdaLR` that resumes whether it is restored before its optimizer or after it."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Building a scheduler sets the optimizer to the first rate, and torch's loading would leave it there."""
        super().load_state_dict(state_dict)
        for group, rate in zip(self.optimizer.param_groups, self.get_last_lr(), strict=True):
            group["lr"] = rate


def cyclical_scheduler(cycle: Cycle, optimizer: Optimizer, base_lr: float | None) -> LambdaLR:
    keep_small_steps(optimizer)
    return CyclicalLR(optimizer, cycle_factor(cycle, base_lr, peak_of(optimizer)))


def cycle_factor(cycle: Cycle, base_lr: float | None, peak: float) -> Callable[[int], float]:
    """The cycle as a share of its peak, for `LambdaLR`."""
    base = resolve_base(base_lr, peak)

    # LambdaLR saves the attributes of a callable object, but nothing of a plain function.
    def factor(step: int) -> float:
        return cycle.rate(step, base, peak) / peak

    factor.cycle = cycle  # type: ignore[attr-defined]
    return factor


def cycle_of(scheduler: object) -> Cycle | None:
    """The cycle that a scheduler follows, by whichever route it got one."""
    return getattr(scheduler.lr_lambdas[0], "cycle", None) if isinstance(scheduler, LambdaLR) else None


def peak_of(optimizer: Optimizer) -> float:
    """The rate, before any scheduler changed it, of the first group whose rate is not zero."""
    return next(filter(None, _peaks(optimizer)), 0.0)


def set_peak(optimizer: Optimizer, peak: float) -> None:
    """Give that group this peak, and keep the others' ratio to it."""
    old_peak = peak_of(optimizer)
    for group, rate in zip(optimizer.param_groups, _peaks(optimizer), strict=True):
        group["initial_lr"] = group["lr"] = peak * (rate / old_peak if old_peak else 1.0)


def _peaks(optimizer: Optimizer) -> list[float]:
    if any(group.get("lr") is None or group.get("relative_step") for group in optimizer.param_groups):
        raise UsageError(
            "This optimizer sets its own rate (lr=None), so a cycle or a range test has none to set. Give every group "
            "an lr and, for Adafactor, relative_step=False."
        )
    return [float(group.get("initial_lr", group["lr"])) for group in optimizer.param_groups]


def require_lambda_scheduler(scheduler: object, feature: str) -> LambdaLR:
    if not isinstance(scheduler, LambdaLR):
        raise UsageError(
            f"{feature} cannot drive a {type(scheduler).__name__}. Leave lr_scheduler_type at its default, "
            "and pass no scheduler in `optimizers`."
        )
    return scheduler


def set_schedule(scheduler: LambdaLR, factor: Callable[[int], float]) -> None:
    """Make a running scheduler follow `factor`, from the next update on, in the optimizer and in the log alike."""
    groups = scheduler.optimizer.param_groups
    scheduler.lr_lambdas = [factor] * len(groups)
    scheduler.base_lrs = [group["initial_lr"] for group in groups]
    for group in groups:
        group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)
    set_last_rates(scheduler, [group["lr"] for group in groups])


class CyclicalLRCallback(TrainerCallback):
    """Give any Trainer a cyclical schedule, in place of its own. Leave `lr_scheduler_type` at its default.

    The peak is the Trainer's `learning_rate`, and `full_cosine` warms up for its `warmup_steps`. Give at most one of
    `step_size`, `step_size_epochs` and `num_cycles`. If you give none of them, one cycle spans the run.

    Args:
        name: `triangular`, `sine` or `full_cosine`.
        base_lr: The lowest rate, by default a hundredth of the peak.
        step_size: Half a cycle, in updates.
        step_size_epochs: Half a cycle, in epochs.
        num_cycles: Whole cycles to fit to the run.
        rise_fraction: The share of a cycle spent rising.
        hold_fraction: The share of a cycle that is spent at the peak. The rise and the fall are shortened to fit.
        shrink: What the peak is multiplied by after each cycle.
        shrink_base: Shrink the base too.

    Example:
        ```python
        Trainer(model, args, train_dataset=train, callbacks=[CyclicalLRCallback("triangular", num_cycles=2)]).train()
        ```
    """

    def __init__(
        self,
        name: str = "triangular",
        *,
        base_lr: float | None = None,
        step_size: float | None = None,
        step_size_epochs: float | None = None,
        num_cycles: int | None = None,
        rise_fraction: float = 0.5,
        hold_fraction: float = 0.0,
        shrink: float = 1.0,
        shrink_base: bool = False,
    ) -> None:
        self.settings = CycleSettings(
            name, step_size, step_size_epochs, num_cycles, rise_fraction, shrink, shrink_base, hold_fraction
        )
        self.base_lr = base_lr
        self._last_learning_rate: float | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        scheduler = require_lambda_scheduler(kwargs["lr_scheduler"], "CyclicalLRCallback")
        optimizer = kwargs["optimizer"]
        require_scheduled(optimizer, scheduler)
        keep_small_steps(optimizer)
        # A Trainer keeps its optimizer from one train() to the next, and with it the old peak.
        if self._last_learning_rate not in (None, args.learning_rate):
            set_peak(optimizer, args.learning_rate)
        self._last_learning_rate = args.learning_rate
        if state.global_step == 0:
            scheduler.last_epoch = 0

        updates_per_epoch = count_epoch_updates(kwargs["train_dataloader"], args.gradient_accumulation_steps)
        cycle = self.settings.fit(state.max_steps, updates_per_epoch, args.get_warmup_steps(state.max_steps))
        set_schedule(scheduler, cycle_factor(cycle, self.base_lr, peak_of(optimizer)))


def require_scheduled(optimizer: Any, scheduler: Any) -> None:
    """Refuse a scheduler of another optimizer, whose rates would be logged and never applied."""
    driven = getattr(scheduler, "optimizer", optimizer)
    if optimizer is None or driven.param_groups[0]["params"] is not optimizer.param_groups[0]["params"]:
        raise UsageError("The scheduler in `optimizers` drives another optimizer. Pass both: (optimizer, scheduler).")
