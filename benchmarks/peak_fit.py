"""How the best peak moves with a run's length and its rise: `python -m benchmarks.peak_fit`."""

import math

from .trials import trial

LEXICAL = {"initialization": "lexical"}


def grid(task, optimizer, start, **changes):
    """The NLL at peaks in steps of 2, grown until the best is not at an edge."""
    losses, missing = {}, [start]
    while missing:
        losses[missing[0]] = trial(task, optimizer, learning_rate=missing[0], **changes).get("eval_nll", math.inf)
        best = min(losses, key=losses.get)
        missing = [peak for peak in (best / 2, best * 2) if peak not in losses]
    return dict(sorted(losses.items()))
