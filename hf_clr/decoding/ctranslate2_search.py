"""Say a generation config in CTranslate2's words, and tell whether that loses any of it."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

_STOCK_TOP_K = 50
# CTranslate2 stops once a beam's worth of hypotheses has finished, as `early_stopping` does. Without that setting,
# `generate` goes on while a better one seems possible. Half as many again nearly always finds the same one.
_PATIENCE = 1.5
# `search_options` and the engine follow these, within the limits that `can_follow` checks.
_FOLLOWED = {
    *("num_beams", "length_penalty", "early_stopping", "max_length"),
    *("no_repeat_ngram_size", "suppress_tokens", "bad_words_ids", "renormalize_logits"),
    *("do_sample", "temperature", "top_k", "top_p"),
    *("bos_token_id", "decoder_start_token_id", "forced_bos_token_id", "eos_token_id", "forced_eos_token_id"),
}
_CHANGE_NO_TRANSLATION = {"pad_token_id", "use_cache", "num_return_sequences", "transformers_version"}
# Older configs spell out these values, which switch a setting off.
_SWITCHED_OFF = {"repetition_penalty": 1, "encoder_repetition_penalty": 1, "typical_p": 1, "num_beam_groups": 1}


def search_options(generation: "GenerationConfig", unknown: int | None, vocab_size: int) -> dict[str, Any]:
    """Return the keywords of CTranslate2's `translate_batch` and `generate_batch`, but for the limits on length."""
    beams = generation.num_beams or 1
    options = {
        "beam_size": beams,
        "patience": 1 if generation.early_stopping is True or beams == 1 else _PATIENCE,
        "length_penalty": 1 if generation.length_penalty is None else generation.length_penalty,
        "repetition_penalty": generation.repetition_penalty or 1,
        "no_repeat_ngram_size": generation.no_repeat_ngram_size or 0,
        "disable_unk": unknown in (generation.suppress_tokens or ()),
    }
    if not generation.do_sample:
        return options
    top_k = _STOCK_TOP_K if generation.top_k is None else generation.top_k
    return options | {
        "sampling_topk": top_k if top_k < vocab_size - 1 else 0,
        "sampling_topp": generation.top_p or 1,
        "sampling_temperature": generation.temperature or 1,
    }


def can_follow(generation: "GenerationConfig", tokenizer: "PreTrainedTokenizerBase", dropped: Collection[int]) -> bool:
    """Return whether CTranslate2 searches as `generate` would. It does not under any setting that is unknown here.

    `dropped` are the tokens that the converted model lacks, and so can never write.
    """
    in_use = {
        name
        for name, value in vars(generation).items()
        if value and value != _SWITCHED_OFF.get(name) and not name.startswith("_")
    }
    if in_use - _FOLLOWED - _CHANGE_NO_TRANSLATION:
        return False
    end = tokenizer.eos_token_id
    if generation.eos_token_id not in (end, [end]) or generation.forced_eos_token_id not in (None, end, [end]):
        return False
    suppressed = set(generation.suppress_tokens or ()) - set(dropped)
    bad_words = [words for words in generation.bad_words_ids or () if len(words) > 1 or words[0] not in dropped]
    if bad_words or suppressed - {tokenizer.unk_token_id}:
        return False
    if (generation.num_beams or 1) == 1:
        return True
    # CTranslate2 shares a banned token's probability out among the rest, which changes how beams are ranked.
    ranks_alike = generation.renormalize_logits or not (suppressed or generation.no_repeat_ngram_size)
    return ranks_alike and not generation.do_sample and generation.early_stopping != "never"
