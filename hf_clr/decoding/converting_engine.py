"""Run a model of transformers, and hand its large searches to a copy that is converted for CTranslate2.

The copy is in float32, so it finds the same translations. Whatever it cannot do stays with transformers.
"""

import copy
import logging
import os
import sys
import threading
import zlib
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel, PreTrainedTokenizerBase

from .._upstream import without_autocast
from ..errors import first_line
from ..models.families.table import family_of
from ..models.generation_settings import start_token
from ..runtime.devices import total_memory
from ..runtime.heap import release_freed_memory
from ..runtime.processes import preserved_rng
from .conversion import ConversionProbe, convert, facts_of
from .ctranslate2_engine import CTranslate2Engine
from .ctranslate2_search import can_follow
from .engine import USUAL_LENGTH_RATIO, Engine
from .transformers_engine import TransformersEngine

logger = logging.getLogger(__name__)

# Source tokens times beams. Converting takes about as long as CTranslate2 saves on so many, whatever the model's size.
WORTH_CONVERTING = 3000
# Converting holds the model three times over, and the rest of the program needs room too.
_MOST_SHARE_OF_MEMORY = 1 / 8
# In nats a token. Rounding moves the scores by a hundredth of this.
_TOLERANCE = 1e-3
# With this for a seed, CTranslate2 draws one from the system.
_NO_SEED = 2**32 - 1
_CONVERTING = threading.Lock()


def is_convertible(model: PreTrainedModel) -> bool:
    """Return whether a sequence-to-sequence model may gain from a converted copy."""
    weights = list(model.parameters())
    return (
        # Elsewhere torch and CTranslate2 may each bring an OpenMP runtime, and the second ends the process.
        sys.platform == "linux"
        and find_spec("ctranslate2") is not None
        # The probe would not see what another `generate` does, such as that of a subclass or of adapters.
        and getattr(model.generate, "__func__", None) is GenerationMixin.generate
        and all(weight.is_cpu and weight.dtype == torch.float32 for weight in weights)
        and sum(weight.nbytes for weight in weights) <= _MOST_SHARE_OF_MEMORY * total_memory(model.device)
    )


class _SeededEngine(CTranslate2Engine):
    """Its samples follow torch's seed. It has one worker, since CTranslate2's seed is the whole process's."""

    _has_one_worker = True

    def generate(
        self, sources: list[list[int]], generation: GenerationConfig, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
    ) -> list[list[int]]:
        import ctranslate2

        ctranslate2.set_random_seed(int(torch.randint(_NO_SEED, ())))
        try:
            return super().generate(sources, generation, count, ratio)
        finally:
            ctranslate2.set_random_seed(_NO_SEED)


class ConvertingEngine(TransformersEngine):
    """A `TransformersEngine` that converts its model once it has had enough work to repay that.

    Args:
        model: One that `is_convertible`.
        tokenizer: Its tokenizer.
        may_change: Whether others hold the model. Its weights are then compared before each search.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, may_change: bool) -> None:
        super().__init__(model, tokenizer)
        self._tokenizer = tokenizer
        self._may_change = may_change
        self._process = os.getpid()
        self._work = 0
        self._converted: Engine | None = None
        # The state of the model when converting it was last tried.
        self._tried_on: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, object]:
        """CTranslate2's objects cannot be pickled or copied."""
        return vars(self) | {"_converted": None, "_tried_on": None}

    def for_search(self, generation: GenerationConfig, work: int) -> Engine:
        dropped = family_of(self.model).tokens_dropped_in_export(self.model)
        is_followed = can_follow(generation, self._tokenizer, dropped)
        if not is_followed or start_token(generation) != start_token(self.generation):
            return self
        if os.getpid() != self._process:  # A forked process lacks the copy's threads, and would wait for ever.
            return self
        with _CONVERTING:
            converted = self._sampling_copy(work) if generation.do_sample else self._kept_copy(work)
        return converted or self

    def _kept_copy(self, work: int) -> Engine | None:
        if self._tried_on and self._tried_on != self._state():
            self._tried_on = None
            self._converted = None
            self._work = 0
        self._work += work
        if not self._tried_on and self._work >= WORTH_CONVERTING:
            self._tried_on = self._state()
            self._converted = self._convert(CTranslate2Engine)
        return self._converted

    def _sampling_copy(self, work: int) -> Engine | None:
        """Each search has a new copy, since a worker may keep the first seed that it is given."""
        return self._convert(_SeededEngine) if work >= WORTH_CONVERTING else None

    def _state(self) -> tuple[int, int]:
        """Return what a copy depends on: the token that the decoder starts from, and a checksum of the weights."""
        checksum = 0
        for tensor in chain(self.model.parameters(), self.model.buffers()) if self._may_change else ():
            checksum = zlib.crc32(tensor.detach().contiguous().numpy(), checksum)
        return start_token(self.generation), checksum

    def _convert(self, kind: type[CTranslate2Engine]) -> Engine | None:
        # CTranslate2's threads have heaps of their own, so they cannot reuse the memory that training has freed.
        release_freed_memory()
        try:
            with preserved_rng(self.model.device):
                converted, change = self._converted_copy(kind)
        except Exception as error:  # The model may be any class, and it translates just as well without.
            logger.debug("CTranslate2 cannot run this model: %s.", first_line(error))
            return None
        if not change <= _TOLERANCE:  # Written so that NaN fails too.
            logger.debug("CTranslate2 is not used, since it moves this model's scores by %.2g nats a token.", change)
            return None
        return converted

    def _converted_copy(self, kind: type[CTranslate2Engine]) -> tuple[Engine, float]:
        """Return the engine for a copy of the model, and how far that copy's scores are from the model's."""
        with without_autocast(self.model):
            model = copy.deepcopy(self.model)
        model.generation_config = self.generation
        whole_tokenizer = family_of(model).prepare_export(model, self._tokenizer)
        probe = ConversionProbe(model, self._tokenizer, TransformersEngine(model, self._tokenizer))
        facts = facts_of(model)
        with TemporaryDirectory(prefix="hf-clr-") as name:
            convert(model, whole_tokenizer, Path(name), "float32")
            converted = kind(Path(name), self._tokenizer, self.generation, facts, "cpu")
        return converted, probe.change(converted)
