"""Run a model that was converted for CTranslate2. That needs no torch."""

import math
from collections.abc import Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..models.generation_settings import start_token
from ..models.loading import read_settings
from .batches import Batcher
from .ctranslate2_runner import Runner, open_runner
from .ctranslate2_search import search_options
from .engine import USUAL_LENGTH_RATIO, Engine, length_limit, longest_target

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

# For an export that does not say: six layers of width 512, as opus-mt has.
_USUAL_CACHE_WIDTH = 2 * 6 * 512


def token_count(tokenizer: "PreTrainedTokenizerBase") -> int:
    """Return the size of a vocabulary, with the language codes that M2M100 keeps outside it."""
    language_ids = getattr(tokenizer, "lang_token_to_id", {}).values()
    return max([len(tokenizer) - 1, *language_ids]) + 1


def _longest_target(source: list[int], generation: "GenerationConfig", ratio: float) -> int:
    return max(longest_target(length_limit(source, generation.max_length, ratio), generation), 1)


class CTranslate2Engine(Engine):
    """The `Engine` for a converted sequence-to-sequence model.

    Args:
        folder: CTranslate2's files, which are not needed again.
        tokenizer: The model's tokenizer.
        generation: The model's own config.
        facts: Those of `conversion.facts_of`.
        device: As torch names it.
    """

    has_encoder = True
    _has_one_worker = False

    def __init__(
        self,
        folder: Path,
        tokenizer: "PreTrainedTokenizerBase",
        generation: "GenerationConfig",
        facts: Mapping[str, Any],
        device: str | None,
    ) -> None:
        import ctranslate2

        self.tokenizer = tokenizer
        self.generation = generation
        self.vocab_size = token_count(tokenizer)
        self.max_positions = facts["max_positions"]
        # CTranslate2 takes tokens as text, and some tokenizers are slow to look one up.
        self._token_of = cache(tokenizer.convert_ids_to_tokens)
        self._id_of = cache(tokenizer.convert_tokens_to_ids)
        config = read_settings(folder, "config.json") or {}
        # mBART's decoder starts from the token that it is given, which for mBART-25 is the target's language.
        self._takes_start = config.get("decoder_start_token", "") is None
        kind = ctranslate2.Translator if self.has_encoder else ctranslate2.Generator
        self._runner = open_runner(kind, folder, device, self._try_out, self._has_one_worker)
        workers = self._runner.num_translators if self.has_encoder else self._runner.num_generators
        width = facts.get("cache_width", _USUAL_CACHE_WIDTH)
        self.batcher = Batcher(facts.get("logits", self.vocab_size), width, device or self._runner.device, workers)

    def generate(
        self,
        sources: list[list[int]],
        generation: "GenerationConfig",
        count: int = 1,
        ratio: float = USUAL_LENGTH_RATIO,
    ) -> list[list[int]]:
        # A call takes one limit on length, and small calls are slow. So all the sources go under the largest.
        limits = [_longest_target(ids, generation, ratio) for ids in sources]
        options = self._options(generation)
        if options["beam_size"] == 1 or generation.do_sample:
            found = self._search(sources, generation, max(limits), count)
            return [ids[:limit] for targets, limit in zip(found, limits, strict=True) for ids in targets]

        # A beam search that got as far as its own limit is run again under that, so that its batch has no effect on
        # it. The longest of all its finished hypotheses tells how far it got.
        finished = max(math.floor(options["beam_size"] * options["patience"] + 0.5), count)
        found = self._search(sources, generation, max(limits), finished)
        overran = [row for row, targets in enumerate(found) if max(map(len, targets)) + 1 >= limits[row]]
        for limit in {limits[row] for row in overran} - {max(limits)}:
            rows = [row for row in overran if limits[row] == limit]
            again = self._search([sources[row] for row in rows], generation, limit, count)
            for row, targets in zip(rows, again, strict=True):
                found[row] = targets
        return [ids for targets in found for ids in targets[:count]]

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        target_tokens = self._tokens([self._start + ids for ids in targets])
        results = self._runner.score_batch(self._tokens(sources), target_tokens, max_input_length=0)
        return [result.log_probs for result in results]

    def _search(
        self, sources: list[list[int]], generation: "GenerationConfig", longest: int, count: int
    ) -> list[list[list[int]]]:
        """Return `count` targets for each source, of at most `longest` tokens."""
        forced = generation.forced_bos_token_id
        prefix = self._start + ([] if forced is None else [forced])
        results = self._runner.translate_batch(
            self._tokens(sources),
            self._tokens([prefix]) * len(sources) if prefix else None,
            num_hypotheses=count,
            max_input_length=0,
            max_decoding_length=longest,
            min_decoding_length=0,
            **self._options(generation),
        )
        return [[list(map(self._id_of, tokens)) for tokens in result.hypotheses] for result in results]

    def _try_out(self, runner: Runner) -> None:
        end = [self.tokenizer.eos_token]
        prefix = [end] if self._takes_start else None
        runner.translate_batch([end], prefix, max_decoding_length=2)

    def _options(self, generation: "GenerationConfig") -> dict[str, Any]:
        return search_options(generation, self.tokenizer.unk_token_id, self.vocab_size)

    def _tokens(self, rows: list[list[int]]) -> list[list[str]]:
        return [list(map(self._token_of, ids)) for ids in rows]

    @property
    def _start(self) -> list[int]:
        return [start_token(self.generation)] if self._takes_start else []


class CTranslate2Decoder(CTranslate2Engine):
    """The `Engine` for an exported decoder-only model, whose sources are whole prompts."""

    has_encoder = False

    def generate(
        self,
        sources: list[list[int]],
        generation: "GenerationConfig",
        count: int = 1,
        ratio: float = USUAL_LENGTH_RATIO,
    ) -> list[list[int]]:
        # CTranslate2 reads a batch's prompts in one pass only as far as the shortest. Sources come sorted by length.
        targets = []
        for _, rows in groupby(sources, len):
            group = list(rows)
            results = self._runner.generate_batch(
                self._tokens(group),
                num_hypotheses=count,
                max_length=length_limit(group[0], generation.max_length, ratio) - 1,
                end_token=generation.eos_token_id,
                include_prompt_in_result=False,
                **self._options(generation),
            )
            targets += [ids for result in results for ids in result.sequences_ids]
        return targets

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        end = self.generation.eos_token_id[0]
        rows = [[*source, *target, end] for source, target in zip(sources, targets, strict=True)]
        results = self._runner.score_batch(self._tokens(rows), max_input_length=0)
        return [result.log_probs[len(source) - 1 :] for result, source in zip(results, sources, strict=True)]

    def _try_out(self, runner: Runner) -> None:
        runner.generate_batch([[self.tokenizer.eos_token]], max_length=2)
