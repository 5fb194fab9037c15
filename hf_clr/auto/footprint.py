"""The memory that a model's training takes: counted on fake tensors or, where it is plentiful, roughly estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A weight in float32, with its copy in bf16.
_WEIGHT_BYTES = 6
_GRADIENT_BYTES = 4
_MOMENTS_BYTES = 8
# What a layer keeps for the backward pass, for each token and unit of width: as usual, and with checkpointing.
_LAYER_BYTES = 100
_CHECKPOINT_BYTES = 4
# A loss that is not chunked holds three float32 tables: the logits, their softmax and its gradient.
_LOGIT_BYTES = 12


class BatchPeak(NamedTuple):
    """The most bytes that the forward and backward pass of one batch hold, with the gradients.

    Attributes:
        tokens: The batch's size.
        alone: If it is the first of its update.
        accumulating: If an earlier batch has left its gradients.
    """

    tokens: float
    alone: float
    accumulating: float


@dataclass(frozen=True)
class Footprint:
    """The bytes of a model's tensors in training.

    Attributes:
        weights: Those of all the weights, frozen ones too.
        gradients: Those of the trained weights' gradients.
        optimizer: Those of the optimizer's state.
        gathered: Those of the weights and gradients that a sharded model has whole at one time.
        plain: The peaks of batches of growing size, with no checkpointing.
        checkpointed: The same, with checkpointing.
    """

    weights: float
    gradients: float
    optimizer: float
    gathered: float
    plain: Sequence[BatchPeak]
    checkpointed: Sequence[BatchPeak]

    @classmethod
    def rough(cls, weights: int, trained: int, width: int, layers: int, held_logits: int) -> "Footprint":
        """Estimate from a model's size alone, as `Network` gives it. This may be out by a factor of two."""
        gradients = _GRADIENT_BYTES * trained

        def peaks(kept: float) -> list[BatchPeak]:
            with_a_token = gradients + width * kept + held_logits * _LOGIT_BYTES
            return [BatchPeak(0, gradients, gradients), BatchPeak(1, with_a_token, with_a_token)]

        return cls(
            weights=_WEIGHT_BYTES * weights,
            gradients=gradients,
            optimizer=_MOMENTS_BYTES * trained,
            gathered=2 * (_WEIGHT_BYTES * weights + gradients) / layers,
            plain=peaks(_LAYER_BYTES * layers),
            # The layer that is being recomputed and the one after it still keep everything.
            checkpointed=peaks(_CHECKPOINT_BYTES * layers + 2 * _LAYER_BYTES),
        )

    def peak(self, tokens: float, checkpoints: bool, accumulates: bool = True, shards: int = 1) -> float:
        """Return the most bytes that one process takes in an update, with batches of so many tokens."""
        peaks = self.checkpointed if checkpoints else self.plain
        state = self.weights + self.optimizer
        if shards == 1:
            return state + _read_off(peaks, tokens, accumulates)
        activations = _read_off(peaks, tokens, accumulates=True) - self.gradients
        return (state + self.gradients) / shards + self.gathered + activations


def _read_off(peaks: Sequence[BatchPeak], tokens: float, accumulates: bool) -> float:
    """Follow the line between the counted sizes, and on past the largest. No batch takes less than the smallest."""
    sizes = [peak.tokens for peak in peaks]
    counts = [peak.accumulating if accumulates else peak.alone for peak in peaks]
    if tokens <= sizes[0] or len(peaks) == 1:
        return counts[0]
    above = next((index for index, size in enumerate(sizes) if size >= tokens), len(sizes) - 1)
    slope = (counts[above] - counts[above - 1]) / (sizes[above] - sizes[above - 1])
    return counts[above] + slope * (tokens - sizes[above])
