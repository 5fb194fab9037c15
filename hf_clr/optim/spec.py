"""What the rest of the package knows of an optimizer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch.optim import Optimizer

from ..config.declaring import Range
from ..errors import UsageError, unknown_name


@dataclass(frozen=True)
class OptimizerProfile:
    """For the range test: the rates to sweep, the stall that gives the peak, and a peak for when there is none."""

    start_lr: float
    end_lr: float
    stall: str
    cautious_lr: float
    share_of_stall: float = 1.0
    # A slower sweep stalls at a higher rate, while a longer run wants no higher peak.
    most_updates: int = 250
    most_before_a_short_run: int = 250
    # Whether a quick rise to the peak can shut off a fresh model's encoder.
    needs_slow_rise: bool = False


@dataclass(frozen=True)
class OptimizerSpec:
    """One of our own optimizers. Each takes whole weights, and those that FSDP2 has sharded.

    Attributes:
        build: Takes the model, AdamW's groups of its weights, and as keywords `lr`, `weight_decay`, `betas`, `eps`
            and any of its own settings. Within a Trainer it also takes `bf16`, which allows products in that precision,
            and `stored_sizes`, the number of weights in each group of a checkpoint that it is about to load.
        settings: Those that `optim_args` may give, with their ranges.
        profile: How the range test reads it.
    """

    build: Callable[..., Optimizer]
    settings: Mapping[str, Range]
    profile: OptimizerProfile

    def read_settings(self, optim_args: str | None) -> dict[str, float]:
        """Read and check Trainer's `optim_args`, such as `momentum=0.9,ns_steps=4`."""
        found = {}
        for name, _, value in (item.partition("=") for item in (optim_args or "").replace(" ", "").split(",") if item):
            if name not in self.settings:
                raise unknown_name("key in optim_args", name, self.settings)
            try:
                found[name] = float(value)
            except ValueError:
                raise UsageError(f"{name} in optim_args must be {self.settings[name]}, not {value!r}.") from None
            self.settings[name].check(f"{name} in optim_args", found[name])
        return found
