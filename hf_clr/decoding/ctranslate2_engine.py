"""Run a model that was exported for CTranslate2."""

import json
import logging
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedTokenizerBase

from ..errors import UsageError, first_line, require_extra
from ..models.loading import damaged, explained, read_settings
from ..models.model_files import export_facts
from ..models.pretrained import check_generation, start_token
from ..storage.manifest import GENERATION_FILE
from .engine import USUAL_LENGTH_RATIO, Batcher, length_limit, longest_target

logger = logging.getLogger(__name__)

# For an export that does not say: six layers of width 512, as opus-mt has.
_USUAL_CACHE_WIDTH = 2 * 6 * 512
_STOCK_TOP_K = 50


def open_export(folder: Path, tokenizer: PreTrainedTokenizerBase, device: torch.device | None) -> "CTranslate2Engine":
    """Load an export with the engine that suits its kind of model."""
    kind = CTranslate2Engine if export_facts(folder).get("has_encoder", True) else CTranslate2Decoder
    return kind(folder, tokenizer, device)


class CTranslate2Engine:
    """The `Engine` for an exported sequence-to-sequence model."""

    has_encoder = True

    def __init__(self, folder: Path, tokenizer: PreTrainedTokenizerBase, device: torch.device | None = None) -> None:
        require_extra("ctranslate2", "export", "An exported model")
        facts = export_facts(folder)
        self.tokenizer = tokenizer
        language_ids = getattr(tokenizer, "lang_token_to_id", {}).values()
        self.vocab_size = max([len(tokenizer) - 1, *language_ids]) + 1
        with explained(str(folder)):
            self.generation = GenerationConfig.from_pretrained(folder)
        check_generation(self.generation, folder / GENERATION_FILE, self.vocab_size, self.has_encoder)
        config = read_settings(folder, "config.json") or {}
        # mBART's decoder starts from the token that it is given, which for mBART-25 is the target's language.
        self._takes_start = config.get("decoder_start_token", "") is None
        self.max_positions = facts["max_positions"]
        self.translator = self._open(folder, device)
        for path in folder.glob("*vocabulary.json"):  # CTranslate2 would find out in the middle of a search.
            if len(json.loads(path.read_bytes())) < self.vocab_size // 2:
                raise damaged(path, "it lacks most of the tokens")
        width = facts.get("cache_width", _USUAL_CACHE_WIDTH)
        self.batcher = Batcher(self.vocab_size, width, device or torch.device(self.translator.device))

    def _open(self, folder: Path, device: torch.device | None) -> Any:
        """Load the export on the device. If none is named and the GPU fails, fall back on the CPU.

        A GPU is tried with one token, since CTranslate2 looks for CUDA's libraries only when it first needs them.
        """
        import ctranslate2

        def load_on(kind: str, index: int = 0) -> Any:
            threads = torch.get_num_threads()
            runner = ctranslate2.Translator if self.has_encoder else ctranslate2.Generator
            translator = runner(str(folder), device=kind, device_index=index, intra_threads=threads)
            if translator.device != "cpu":
                self._try(translator, [self.tokenizer.eos_token])
            return translator

        failure = None
        if device is None or device.type != "cpu":
            try:
                return load_on(device.type, device.index or 0) if device else load_on("auto")
            except Exception as error:  # If the export is at fault, the CPU will fail on it too.
                failure = first_line(error)
        with explained(str(folder), "weights"):
            translator = load_on("cpu")
        if failure and device:
            raise UsageError(f"CTranslate2 cannot use the device {device}: {failure}. Try --device cpu.")
        if failure:
            logger.warning("CTranslate2 cannot use the GPU (%s), so the export runs on the CPU.", failure)
        return translator

    def _try(self, translator: Any, end: list[str]) -> None:
        translator.translate_batch([end], [end] if self._takes_start else None, max_decoding_length=2)

    def generate(
        self, sources: list[list[int]], generation: GenerationConfig, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
    ) -> list[list[int]]:
        # A call takes one limit on length. Sources come sorted by length, so that few calls are needed.
        targets = []
        for _, rows in groupby(sources, len):
            group = list(rows)
            targets += self._generate(group, generation, length_limit(group[0], generation.max_length, ratio), count)
        return targets

    def _generate(
        self, sources: list[list[int]], generation: GenerationConfig, limit: int, count: int
    ) -> list[list[int]]:
        to_tokens = self.tokenizer.convert_ids_to_tokens
        forced = generation.forced_bos_token_id
        prefix = self._start + ([] if forced is None else [forced])
        results = self.translator.translate_batch(
            [to_tokens(ids) for ids in sources],
            [to_tokens(prefix)] * len(sources) if prefix else None,
            num_hypotheses=count,
            max_input_length=0,
            max_decoding_length=max(longest_target(limit, generation), 1),
            min_decoding_length=0,
            **self._search(generation),
        )
        return [self.tokenizer.convert_tokens_to_ids(tokens) for result in results for tokens in result.hypotheses]

    def _search(self, generation: GenerationConfig) -> dict[str, Any]:
        """Return the generation config as CTranslate2's options."""
        return {
            "beam_size": generation.num_beams or 1,
            "length_penalty": 1 if generation.length_penalty is None else generation.length_penalty,
            "repetition_penalty": generation.repetition_penalty or 1,
            "no_repeat_ngram_size": generation.no_repeat_ngram_size or 0,
            "disable_unk": self.tokenizer.unk_token_id in (generation.suppress_tokens or ()),
            **self._sampling(generation),
        }

    def _sampling(self, generation: GenerationConfig) -> dict[str, Any]:
        if not generation.do_sample:
            return {}
        top_k = _STOCK_TOP_K if generation.top_k is None else generation.top_k
        return {
            "sampling_topk": top_k if top_k < self.vocab_size - 1 else 0,
            "sampling_topp": generation.top_p or 1,
            "sampling_temperature": generation.temperature or 1,
        }

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        to_tokens = self.tokenizer.convert_ids_to_tokens
        source_tokens = [to_tokens(ids) for ids in sources]
        target_tokens = [to_tokens(self._start + ids) for ids in targets]
        results = self.translator.score_batch(source_tokens, target_tokens, max_input_length=0)
        return [result.log_probs for result in results]

    @property
    def _start(self) -> list[int]:
        return [start_token(self.generation)] if self._takes_start else []


class CTranslate2Decoder(CTranslate2Engine):
    """The `Engine` for an exported decoder-only model, whose sources are whole prompts."""

    has_encoder = False

    def _try(self, translator: Any, end: list[str]) -> None:
        translator.generate_batch([end], max_length=2)

    def _generate(
        self, sources: list[list[int]], generation: GenerationConfig, limit: int, count: int
    ) -> list[list[int]]:
        results = self.translator.generate_batch(
            [self.tokenizer.convert_ids_to_tokens(ids) for ids in sources],
            num_hypotheses=count,
            max_length=limit - 1,
            end_token=generation.eos_token_id,
            include_prompt_in_result=False,
            **self._search(generation),
        )
        return [ids for result in results for ids in result.sequences_ids]

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        rows = [
            [*source, *target, self.generation.eos_token_id[0]] for source, target in zip(sources, targets, strict=True)
        ]
        tokens = [self.tokenizer.convert_ids_to_tokens(ids) for ids in rows]
        results = self.translator.score_batch(tokens, max_input_length=0)
        return [result.log_probs[len(source) - 1 :] for result, source in zip(results, sources, strict=True)]
