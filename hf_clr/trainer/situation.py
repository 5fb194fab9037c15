"""All that the choice of a recipe may know: the corpus's size, the model's, the device and the user's settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..models.chunked_forward import held_logits
from ..models.shapes import count_weights, marian_shape
from ..models.stock_start import is_stock_draw
from ..models.weights import is_trained, usual_weight
from ..runtime.devices import has_native_bf16, has_tf32, shares_host_memory, total_memory

# Nominal speeds, in operations a second, so that the choice is the same on a busy machine. The GPU's is an estimate.
_CORE_SPEED, _CORE_SCALING, _GPU_SPEED, _BF16_GAIN = 4e10, 0.8, 1e13, 2
_BATCH_FILL = 0.8  # The rest is padding, and room for subword dropout.
_TOKENS_FOR_A_FULL_BATCH, _LARGE_CORPUS_TOKENS = 2e5, 2e7
# Consistency training takes so many times as long, and at equal time it wins from so many plain passes on.
_CONSISTENCY_COST, _PASSES_FOR_CONSISTENCY = 1.8, 25
_USABLE_MEMORY = 0.85
# In bytes. A weight has its copy in bf16. A trained one adds a gradient and two moments, and on the host the copies
# that the search and the choice of the best model keep.
_WEIGHT_BYTES, _TRAINING_BYTES, _COPIES_BYTES = 6, 12, 8
# For each token and unit of width: what a layer keeps for the backward pass, and what it keeps with checkpointing.
_LAYER_BYTES, _CHECKPOINT_BYTES = 100, 4
# A loss that is not chunked holds three float32 tables: the logits, their softmax and its gradient.
_LOGIT_BYTES = 12


@dataclass(frozen=True)
class Device:
    """`threads` are those of each process on a CPU, and `memory` is each process's, in bytes."""

    is_accelerator: bool
    processes: int = 1
    threads: int = 1
    memory: float = math.inf
    has_bf16: bool = False
    has_tf32: bool = False
    shares_host_memory: bool = False

    @classmethod
    def of(cls, args: Any) -> "Device":
        device, is_accelerator = args.device, args.device.type != "cpu"
        memory = total_memory(device) / (1 if is_accelerator else args.world_size)
        abilities = has_native_bf16(device), has_tf32(device), shares_host_memory(device)
        return cls(is_accelerator, args.world_size, torch.get_num_threads(), memory, *abilities)

    @property
    def speed(self) -> float:
        each = _GPU_SPEED if self.is_accelerator else _CORE_SPEED * self.threads**_CORE_SCALING
        return self.processes * each * (_BF16_GAIN if self.has_bf16 else 1)


@dataclass(frozen=True)
class Network:
    """A model's size and state.

    Attributes:
        weights: All of them.
        trained: Those that training changes.
        width: That of its hidden states.
        layers: Those of the encoder and the decoder together.
        has_encoder: False for a decoder-only model.
        is_fresh: Whether it is a Marian or a BART that has only just been drawn.
        usual_weight: The size of a usual weight, if the model is pretrained.
        held_logits: The logits that its loss holds for each token. None are held where the loss can be chunked.
    """

    weights: int
    trained: int
    width: int
    layers: int
    has_encoder: bool = True
    is_fresh: bool = False
    usual_weight: float | None = None
    held_logits: int = 0

    @classmethod
    def of_shape(cls, architecture: str, vocab_size: int, overrides: dict[str, Any] | None = None) -> "Network":
        shape, weights = marian_shape(architecture, overrides or {}), count_weights(architecture, vocab_size, overrides)
        return cls(weights, weights, shape["d_model"], shape["encoder_layers"] + shape["decoder_layers"], is_fresh=True)

    @classmethod
    def of(cls, model: Any) -> "Network":
        """A model on the meta device has only its size."""
        config = model.config.get_text_config() if not model.config.is_encoder_decoder else model.config
        layers = getattr(config, "num_hidden_layers", 12) * (2 if config.is_encoder_decoder else 1)
        counts = model.num_parameters(), model.num_parameters(only_trainable=True)
        size = (*counts, getattr(config, "hidden_size", 1024), layers, config.is_encoder_decoder)
        if model.device.type == "meta":
            return cls(*size)
        weight = usual_weight(model.parameters()) if is_trained(model) else None
        return cls(*size, is_stock_draw(model), weight, held_logits(model))

    def memory(self, device: Device, tokens: float, checkpoints: bool) -> float:
        """About how many bytes training takes, with batches of so many tokens."""
        state = _WEIGHT_BYTES * self.weights
        holds_copies = device.shares_host_memory or not device.is_accelerator
        state += self.trained * (_TRAINING_BYTES + (_COPIES_BYTES if holds_copies else 0))
        kept = _CHECKPOINT_BYTES * self.layers + 2 * _LAYER_BYTES if checkpoints else _LAYER_BYTES * self.layers
        return (state + tokens * (self.width * kept + self.held_logits * _LOGIT_BYTES)) / _USABLE_MEMORY

    def fits(self, device: Device, tokens: float, checkpoints: bool) -> bool:
        return self.memory(device, tokens, checkpoints) <= device.memory


@dataclass(frozen=True)
class Situation:
    """One run's facts.

    Attributes:
        pairs: The training pairs.
        tokens: Those of one pass, counting each pair's longer side or, for a decoder-only model, both.
        given: The user's settings, by name.
        has_new_language: Whether a pretrained model lacks the code or the script of one of the corpus's.
    """

    pairs: int
    tokens: float
    network: Network
    device: Device
    given: Mapping[str, Any]
    has_new_language: bool = False

    @property
    def is_large(self) -> bool:
        return self.tokens >= _LARGE_CORPUS_TOKENS

    @property
    def given_batch(self) -> float | None:
        """The tokens of one update."""
        rows = self.given.get("per_device_train_batch_size")
        each = self.given.get("max_tokens") or (rows and rows * self.tokens / self.pairs)
        return each and each * self.device.processes * self.given.get("gradient_accumulation_steps", 1)

    @property
    def given_passes(self) -> float | None:
        """What the user's budget buys."""
        if self.given.get("max_minutes"):
            bought = self._timed_passes
            return min(bought, self.given.get("max_epochs", bought if self.network.is_fresh else self.repaid_passes))
        if updates := self.given.get("max_steps"):  # A chosen batch has about as many tokens as the run has updates.
            return updates * _BATCH_FILL * (self.given_batch or self._batch_for(updates**2)) / self.tokens
        return self.given.get("num_train_epochs")

    @property
    def repaid_passes(self) -> float:
        """A small corpus repays more of them than a large one."""
        if self.network.is_fresh:
            return float(np.clip(30 * (self.tokens / 1e5) ** -0.3, 20, 80))
        passes = 4 * (self.tokens / 1e5) ** -0.15 * (1 if self.network.has_encoder else 0.5)
        return float(np.clip(round(passes), 1, 6)) * (3 if self.has_new_language else 1)

    @property
    def plain_passes(self) -> float:
        """Those that the run would make with no consistency training."""
        return self.given_passes or self.repaid_passes

    @property
    def repays_consistency(self) -> bool:
        is_open = self.network.is_fresh and not self.is_large and self.given.get("dropout") != 0
        return is_open and self.plain_passes > _PASSES_FOR_CONSISTENCY

    @property
    def has_consistency(self) -> bool:
        return bool(self.given.get("consistency_weight", self.repays_consistency))

    @property
    def passes(self) -> float:
        if self.has_consistency and self.given.get("max_minutes"):
            return min(self.plain_passes, self._timed_passes / _CONSISTENCY_COST)
        return self.plain_passes

    @property
    def operations(self) -> float:
        return 6 * self.network.weights * self.passes * self.tokens

    @property
    def batch(self) -> float:
        return self.given_batch or self._batch_for(self.passes * self.tokens)

    @property
    def updates(self) -> float:
        return self.passes * self.tokens / (_BATCH_FILL * self.batch)

    @property
    def _timed_passes(self) -> float:
        return 60 * self.given["max_minutes"] * self.device.speed / (6 * self.network.weights * self.tokens)

    def _batch_for(self, run_tokens: float) -> int:
        """The root of the run's tokens, as a power of two, unless too much of its time would go on the optimizer."""
        least = 512 if self.network.usual_weight else 1024 if run_tokens >= _TOKENS_FOR_A_FULL_BATCH else 256
        return max(2 ** min(round(math.log2(run_tokens) / 2), 15), least)
