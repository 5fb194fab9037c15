"""All that the automatic recipe may know: the corpus's size, the model, the device, the trainer and the settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from ..models.shapes import count_weights, marian_shape
from ..optim.table import has_adamw_scale
from .curves import ramp
from .footprint import Footprint

# Nominal speeds, in operations a second, so that a plan is the same on a busy machine. The GPU's is an estimate.
_CORE_SPEED = 4e10
_GPU_SPEED = 1e13
# A processor's speed grows with its threads to this power.
_THREAD_SCALING = 0.8
# How many times as fast bf16 is on a processor, by the model's width. It speeds up only the products of matrices.
_CPU_BF16_SPEEDUP: Mapping[float, float] = {128: 2, 256: 4}
_GPU_BF16_SPEEDUP = 2

# The rest is for the libraries, the corpus and other programs.
_USABLE_SHARE_OF_MEMORY = 0.85
# The copies of a trained weight that the search and the choice of the best model keep on the host.
_COPIES_BYTES = 8

_SCHEDULES_WITH_A_RISE = ("triangular", "sine")


class Needs(Flag):
    """What a technique may need of a run."""

    NOTHING = 0

    # `Facts` reads these from the model and the user's settings.
    FRESH_MODEL = auto()  # A Marian or a BART that has only just been drawn.
    PRETRAINED_MODEL = auto()
    ADAPTIVE_OPTIMIZER = auto()  # The trainer builds the optimizer, whose rate is the size of a step, as AdamW's is.
    RISING_CYCLE = auto()  # The schedule is a cycle whose rise may be shortened.

    # These are measured: of the trainer by whoever asks for the plan, and the rest by `trainer/measuring.py`.
    TOKEN_BATCHES = auto()  # The trainer may batch by tokens.
    BUILDS_OPTIMIZER = auto()  # The trainer builds the optimizer, on whole weights.
    AUTOCAST = auto()  # The trainer may switch mixed precision on.
    FLOAT32 = auto()  # The model computes in float32, and the arguments set no mixed precision.
    CHECKPOINTING = auto()  # The model can recompute its activations.
    STOCK_LOSS = auto()  # The user has no loss of their own.
    STOCK_DROPOUT = auto()  # The user has left the model's dropout at its default.
    SINUSOIDS = auto()  # The model adds fixed sinusoids to its embeddings, and has room to keep some apart.
    FAST_PATH = auto()  # The model is a stock Marian, which may train through our own forward pass.
    PLAIN_ROWS = auto()  # Rows are unpadded pairs of SentencePiece ids, which our own loader may batch.
    STORED_ROWS = auto()  # The data set holds its rows, and does not make them as they are read.
    REVERSIBLE_ROWS = auto()  # A source would also do as a target: it has no tag and no prefix.
    JOINABLE_ROWS = auto()  # Neither side begins with a marker that would end up in the middle of a row.
    VALIDATION_ROWS = auto()  # There are pairs to translate, and the user has set no generation config.
    RUN_FOLDER = auto()  # It is a run of `hf-clr train`, which evaluates, saves and translates by our own code.


_READ_BY_FACTS = Needs.FRESH_MODEL | Needs.PRETRAINED_MODEL | Needs.ADAPTIVE_OPTIMIZER | Needs.RISING_CYCLE
ALL_ABILITIES = ~_READ_BY_FACTS


@dataclass(frozen=True)
class Device:
    """What a run trains on.

    Attributes:
        is_accelerator: False for a CPU.
        processes: How many train together.
        threads: Those of each process, on a CPU.
        memory: That of each process, in bytes.
        has_bf16: Whether bf16 is native.
        has_tf32: Whether float32 products may use TF32.
        shares_host_memory: Whether an accelerator has no memory of its own, as Apple's has not.
        shards: How many of the processes share one copy of the weights and the optimizer's state.
    """

    is_accelerator: bool
    processes: int = 1
    threads: int = 1
    memory: float = math.inf
    has_bf16: bool = False
    has_tf32: bool = False
    shares_host_memory: bool = False
    shards: int = 1

    def speed(self, width: int) -> float:
        """Return the nominal operations a second, of all processes together, for a model of this width."""
        each = _GPU_SPEED if self.is_accelerator else _CORE_SPEED * self.threads**_THREAD_SCALING
        if self.has_bf16:
            each *= _GPU_BF16_SPEEDUP if self.is_accelerator else ramp(width, _CPU_BF16_SPEEDUP)
        return self.processes * each


@dataclass(frozen=True)
class Network:
    """A model's size and state.

    Attributes:
        weights: How many it has.
        trained: How many of them training changes.
        width: That of its hidden states.
        layers: Those of the encoder and the decoder together.
        vocab_size: The rows of its output layer.
        has_encoder: False for a decoder-only model.
        is_fresh: Whether it is a Marian or a BART that has only just been drawn.
        usual_weight: The size of a usual weight, if the model is pretrained.
        held_logits: The logits that its loss holds for each token. None are held where the loss can be chunked.
        footprint: Its memory in training, if that has been counted.
    """

    weights: int
    trained: int
    width: int
    layers: int
    vocab_size: int = 0
    has_encoder: bool = True
    is_fresh: bool = False
    usual_weight: float | None = None
    held_logits: int = 0
    footprint: Footprint | None = None

    @classmethod
    def of_shape(cls, architecture: str, vocab_size: int) -> "Network":
        """Describe a fresh Marian without building it."""
        shape = marian_shape(architecture, {})
        weights = count_weights(architecture, vocab_size)
        layers = shape["encoder_layers"] + shape["decoder_layers"]
        return cls(weights, weights, shape["d_model"], layers, vocab_size, is_fresh=True)

    @property
    def tensors(self) -> Footprint:
        """The footprint that was counted, or else a rough one."""
        return self.footprint or Footprint.rough(self.weights, self.trained, self.width, self.layers, self.held_logits)

    def memory(self, device: Device, tokens: float, checkpoints: bool) -> float:
        """Return the bytes that a device should have for a whole run, with batches of so many tokens."""
        needed = self.tensors.peak(tokens, checkpoints, shards=device.shards)
        if device.processes > device.shards:  # DDP sends a copy of the gradients.
            needed += self.tensors.gradients
        if device.shares_host_memory or not device.is_accelerator:
            needed += _COPIES_BYTES * self.trained / device.shards
        return needed / _USABLE_SHARE_OF_MEMORY

    def fits(self, device: Device, tokens: float, checkpoints: bool) -> bool:
        return self.memory(device, tokens, checkpoints) <= device.memory


@dataclass(frozen=True)
class Facts:
    """One run's facts.

    Attributes:
        pairs: The training pairs.
        tokens: Those of one epoch. A pair counts its longer side or, for a decoder-only model, both.
        network: The model.
        device: What it trains on.
        given: The user's settings, by name.
        abilities: What the model, its rows and its trainer can do.
        schedule: The name of the learning-rate schedule.
        rows_in_a_batch: Those on one device, where batches must be counted in rows and not in tokens.
        has_new_language: Whether a pretrained model lacks the code or the script of one of the corpus's languages.
        monolingual_lines: Those that the run may back-translate. They do not count among the pairs.
    """

    pairs: int
    tokens: float
    network: Network
    device: Device
    given: Mapping[str, Any]
    abilities: Needs = ALL_ABILITIES
    schedule: str = "triangular"
    rows_in_a_batch: int | None = None
    has_new_language: bool = False
    monolingual_lines: int = 0

    def meet(self, needs: Needs) -> bool:
        """Return whether the run has all that a technique needs."""
        met = self.abilities
        if self.network.is_fresh:
            met |= Needs.FRESH_MODEL
        elif self.network.usual_weight:
            met |= Needs.PRETRAINED_MODEL
        if Needs.BUILDS_OPTIMIZER in self.abilities and has_adamw_scale(self.given.get("optim", "adamw")):
            met |= Needs.ADAPTIVE_OPTIMIZER
        has_given_rise = "rise_fraction" in str(self.given.get("lr_scheduler_kwargs"))
        if self.schedule in _SCHEDULES_WITH_A_RISE and not has_given_rise:
            met |= Needs.RISING_CYCLE
        return needs in met
