"""When averaging starts, and which schedule each method goes with."""

from collections.abc import Sequence

from ...errors import UsageError

METHODS = ("nt_asgd", "cycle_ends")
DEFAULT_PATIENCE = 5


def has_stalled(losses: Sequence[float], patience: int) -> bool:
    """NT-ASGD's trigger (Merity et al. 2017): the last loss is above the best one, not counting `patience` before it.

    >>> has_stalled([3.0, 2.0, 2.5], patience=1), has_stalled([3.0, 2.0, 2.5, 2.1], patience=1)
    (False, True)
    """
    settled = losses[: -patience - 1]
    return bool(settled) and losses[-1] > min(settled)


def check_schedule(method: str, is_cyclical: bool) -> None:
    if method == "nt_asgd" and is_cyclical:
        raise UsageError(
            "nt_asgd would take a cycle's rise for a stall. Use it with lr_scheduler_type=constant, or use cycle_ends."
        )
    if method == "cycle_ends" and not is_cyclical:
        raise UsageError("cycle_ends averages the weights at each trough, so it needs a cyclical schedule.")
