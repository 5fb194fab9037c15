"""Translate sentences with a transformers model or its CTranslate2 export: raw text in, plain text out."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from tqdm.auto import tqdm
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig

from ..errors import UsageError, require_extra
from ..files import read_json
from ..models.loading import load_tokenizer
from ..training.collator import PairCollator
from ..training.processes import map_across_processes, rank_and_size
from ..training.token_batches import TokenBatchSampler
from .encoding import Encoder
from .language_codes import apply_languages, source_prefix
from .loading import load_model, max_positions
from .preparation import moses_detokenizer, preparer
from .profile import EXPORT_FILE, TextProfile
from .settings import ScoringSettings

logger = logging.getLogger(__name__)

# A translation that runs this far past its source is a loop, and would hold up its whole batch.
_LENGTH_FACTOR, _LENGTH_MARGIN = 3, 10
# Source tokens times beams. A CPU is quickest while a step's scores fit its cache.
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 4096, 32768


class Engine(Protocol):
    generation: GenerationConfig
    max_positions: int
    is_on_cpu: bool

    def generate(self, sources: list[list[int]], max_length: int) -> list[list[int]]: ...


class TransformersEngine:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.pad = model, PairCollator(tokenizer)
        self.generation, self.max_positions = model.generation_config, max_positions(model.config)
        self.is_on_cpu = model.device.type == "cpu"

    @torch.inference_mode()
    def generate(self, sources: list[list[int]], max_length: int) -> list[list[int]]:
        batch = {
            name: ids.to(self.model.device) for name, ids in self.pad([{"input_ids": ids} for ids in sources]).items()
        }
        cache = _SharedSourceCache(DynamicCache(), DynamicCache())
        return self.model.eval().generate(**batch, max_length=max_length, cache=cache, use_cache=True).tolist()


class _SharedSourceCache(EncoderDecoderCache):
    """A sentence's beams all attend to one source, so reordering them leaves that half of the cache as it is."""

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)


class CTranslate2Engine:
    def __init__(self, folder: Path, tokenizer: Any) -> None:
        require_extra("ctranslate2", "export", "An exported model")
        import ctranslate2

        self.translator = ctranslate2.Translator(str(folder), device="auto", intra_threads=torch.get_num_threads())
        self.tokenizer, self.is_on_cpu = tokenizer, self.translator.device == "cpu"
        self.generation = GenerationConfig.from_pretrained(folder)
        self.max_positions = read_json(folder / EXPORT_FILE)["max_positions"]

    def generate(self, sources: list[list[int]], max_length: int) -> list[list[int]]:
        names, generation = self.tokenizer.convert_ids_to_tokens, self.generation
        forced = generation.forced_bos_token_id
        results = self.translator.translate_batch(
            [names(ids) for ids in sources],
            None if forced is None else [names([forced])] * len(sources),
            beam_size=generation.num_beams or 1,
            length_penalty=1 if generation.length_penalty is None else generation.length_penalty,
            no_repeat_ngram_size=generation.no_repeat_ngram_size or 0,
            max_input_length=0,
            # transformers counts the start token, and the end token that it forces at the limit.
            max_decoding_length=max_length - 1 - (generation.forced_eos_token_id is not None),
            min_decoding_length=0,
        )
        return [self.tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]


class Translator:
    """Call it on sentences for their translations, one for one. Blank ones stay blank."""

    def __init__(self, engine: Engine, tokenizer: Any, profile: TextProfile) -> None:
        self.engine, self.tokenizer = engine, tokenizer
        self.profile = apply_languages(tokenizer, engine.generation, profile)
        self.encoder = Encoder(tokenizer, source_prefix(self.profile))
        self.prepare = preparer(profile.source_lang or "en", profile.moses_tokenize, profile.lowercase)
        self.restore: Callable[[str], str] = (
            moses_detokenizer(profile.target_lang or "en") if profile.moses_tokenize else str
        )

    @classmethod
    def load(cls, model: str | Path, *, num_beams: int | None = None, **profile: Any) -> "Translator":
        """`model` is a run, a checkpoint, an export or a Hub id. `profile` overrides what is stored with it."""
        ScoringSettings(num_beams)
        name = str(model)
        tokenizer = load_tokenizer(name)
        engine: Engine
        if Path(name, EXPORT_FILE).is_file():
            engine = CTranslate2Engine(Path(name), tokenizer)
        else:
            device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
            engine = TransformersEngine(load_model(name).to(device), tokenizer)
        if num_beams is not None:
            engine.generation.num_beams = num_beams
            if num_beams == 1:  # transformers warns about beam settings in a greedy search.
                engine.generation.early_stopping = engine.generation.length_penalty = None
        return cls(engine, tokenizer, TextProfile.load(name).updated(profile))

    def __call__(self, sentences: Sequence[str], *, first_line: int = 1, progress: bool = True) -> list[str]:
        """`first_line` numbers the sentences in warnings."""
        if isinstance(sentences, str):
            raise UsageError("Pass a list of sentences, not one string.")
        texts = [self.prepare(sentence) for sentence in sentences]
        lines, sources = [], []
        for line, (text, ids) in enumerate(zip(texts, self.encoder.sources(texts), strict=True)):
            pieces = self._fit(text, ids) if text else []
            if len(pieces) > 1:
                message = "Line %d has %d tokens, over the model's %d. It is translated in %d pieces."
                logger.warning(message, first_line + line, len(ids), self.engine.max_positions, len(pieces))
            lines += [line] * len(pieces)
            sources += pieces
        outputs = map_across_processes(lambda share: self._generate(share, progress), sources)
        translations: list[list[str]] = [[] for _ in sentences]
        for line, output in zip(lines, outputs, strict=True):
            translations[line] += output.splitlines()
        return [self.restore(" ".join(pieces)) for pieces in translations]

    def _fit(self, text: str, ids: list[int]) -> list[list[int]]:
        """Halve a text, at a sentence's end or a space if there is one near the middle, until each piece fits."""
        if len(ids) <= self.engine.max_positions or len(text) < 2:
            return [ids[: self.engine.max_positions]]
        third = len(text) // 3
        cuts = (text.find(mark, third, 2 * third) + 1 for mark in (". ", "。", " "))
        cut = next(filter(None, cuts), len(text) // 2)
        halves = [text[:cut].strip(), text[cut:].strip()]
        return [piece for half in zip(halves, self.encoder.sources(halves), strict=True) for piece in self._fit(*half)]

    def _generate(self, sources: Sequence[list[int]], progress: bool) -> list[str]:
        generation = self.engine.generation
        budget = (_CPU_BATCH_TOKENS if self.engine.is_on_cpu else _ACCELERATOR_BATCH_TOKENS) // (
            generation.num_beams or 1
        )
        batches = TokenBatchSampler([min(len(ids), budget) for ids in sources], max(budget, 1), shuffle=False)
        outputs = [""] * len(sources)
        hidden = not progress or rank_and_size()[0] > 0
        with tqdm(desc="Translating", total=len(sources), unit=" lines", delay=2, leave=False, disable=hidden) as bar:
            for rows in batches:
                limit = min(_LENGTH_FACTOR * len(sources[rows[0]]) + _LENGTH_MARGIN, generation.max_length)
                generated = self.engine.generate([sources[row] for row in rows], limit)
                for row, text in zip(rows, self.encoder.decode(generated), strict=True):
                    outputs[row] = text
                bar.update(len(rows))
        return outputs


def translate(model: str | Path, sentences: Sequence[str], **options: Any) -> list[str]:
    """Translate with a saved model, as `hf-clr translate` does. To load it only once, keep a `Translator.load(...)`."""
    return Translator.load(model, **options)(sentences)
