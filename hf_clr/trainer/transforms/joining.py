"""Join some batches' pairs two by two (Nguyen et al. 2021), so that a model learns to go on past a short sentence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..token_batches import SIDES
from .splitting import generator_for

# Longer rows would cost more in attention than they teach.
_LONGEST_ROW = 160


@dataclass(frozen=True)
class JoiningCollator:
    """A batch stays as it is if it has no common end token, or would pass `max_tokens` or the model's `positions`."""

    pad: Callable[..., Any]
    share: float
    max_tokens: int | None
    positions: int | None
    seed: int

    def __call__(self, rows: list[dict[str, Any]]) -> Any:
        generator = generator_for(rows, self.seed)
        ends = {int(row[side][-1]) for row in rows for side in SIDES}
        is_tagged = int(rows[0]["input_ids"][0]) in ends and len(rows[0]["input_ids"]) > 1  # It is back-translated.
        if len(rows) < 2 or len(ends) > 1 or is_tagged or generator.random() >= self.share:
            return self.pad(rows)
        waiting = [{side: [*row[side]] for side in SIDES} for row in generator.sample(rows, len(rows))]
        joined = [waiting.pop()] if len(rows) % 2 else []
        joined += map(_join, waiting[::2], waiting[1::2])
        if "attention_mask" in rows[0]:
            joined = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in joined]
        width = max(len(row[side]) for row in joined for side in SIDES)
        fits_batch = self.max_tokens is None or width * len(joined) <= self.max_tokens
        return self.pad(joined if fits_batch and width <= min(self.positions or width, _LONGEST_ROW) else rows)


def _join(first: dict[str, list[int]], second: dict[str, list[int]]) -> dict[str, list[int]]:
    """The first pair loses its end token and, if both sides close alike, its full stop.

    With the stop left in, a model learns to begin a new sentence halfway through a long one.

    >>> _join({"input_ids": [5, 9, 0], "labels": [6, 9, 0]}, {"input_ids": [7, 9, 0], "labels": [8, 0]})
    {'input_ids': [5, 7, 9, 0], 'labels': [6, 8, 0]}
    """
    source, target = (first[side] for side in SIDES)
    has_stop = min(len(source), len(target)) > 2 and source[-2] == target[-2]
    return {side: first[side][: -2 if has_stop else -1] + second[side] for side in SIDES}
