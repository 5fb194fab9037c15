"""Check and read the settings that a model decodes by. An export has them too, so this needs no torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..config.declaring import BEAMS, COUNT, COUNT_OR_ZERO, POSITIVE, Range
from .loading import damaged

if TYPE_CHECKING:
    from transformers import GenerationConfig

_GENERATION_RANGES = {
    "num_beams": BEAMS,
    "length_penalty": Range(),
    **dict.fromkeys(("max_length", "max_new_tokens"), COUNT),
    **dict.fromkeys(("repetition_penalty", "top_p"), POSITIVE),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "top_k"), COUNT_OR_ZERO),
}
_GENERATION_TOKENS = ("decoder_start_token_id", "eos_token_id", "forced_bos_token_id", "forced_eos_token_id")


def check_generation(generation: "GenerationConfig", path: Path, vocab_size: int, has_encoder: bool) -> None:
    """Refuse stored settings that cannot decode, and give the limit on length one name."""
    token = Range(at_least=0, below=vocab_size, whole=True)
    ranges = _GENERATION_RANGES | dict.fromkeys(_GENERATION_TOKENS, token)
    for name, within in ranges.items():
        value = getattr(generation, name)
        has_several = isinstance(value, list) and name.endswith("eos_token_id")
        numbers = value if has_several else [value]
        for number in numbers:
            if number is None:
                continue
            if number not in within or (within.whole and not isinstance(number, int)):
                raise damaged(path, f"{name} must be {within}, not {value!r:.40}")
    if has_encoder and (generation.eos_token_id is None or start_token(generation) is None):
        raise damaged(path, "it names no token to start or to end a translation with")
    if generation.max_new_tokens:
        generation.max_length = generation.max_new_tokens + 1
        generation.max_new_tokens = None


def start_token(generation: "GenerationConfig") -> int:
    """Return the token that the decoder starts from."""
    return generation.bos_token_id if generation.decoder_start_token_id is None else generation.decoder_start_token_id
