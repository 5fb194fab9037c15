"""A fresh Marian's shape: the sizes that `--architecture` names, and `--config_overrides`."""

from contextlib import suppress
from typing import Any, NamedTuple

from ..config.declaring import SHARE, Range
from ..errors import UsageError, unknown_name

_FEWEST_HEADS = 4
_HEAD_WIDTH = 64
_HALVES = ("encoder", "decoder")
_NUMBERS = {
    "d_model": Range(at_least=2, at_most=16_384, whole=True),
    **{f"{half}_layers": Range(at_least=1, at_most=200, whole=True) for half in _HALVES},
    **{f"{half}_ffn_dim": Range(at_least=1, at_most=131_072, whole=True) for half in _HALVES},
    **{f"{half}_attention_heads": Range(at_least=1, at_most=1024, whole=True) for half in _HALVES},
    "max_position_embeddings": Range(at_least=8, at_most=100_000, whole=True),
    **dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), SHARE),
}
_WORDS: dict[str, dict[str, Any]] = {
    "activation_function": {name: name for name in ("relu", "gelu", "gelu_new", "silu", "swish")},
    "scale_embedding": {"true": True, "false": False},
}


class Architecture(NamedTuple):
    layers: int
    width: int
    feed_forward: int
    heads: int


ARCHITECTURES = {
    "tiny": Architecture(layers=3, width=128, feed_forward=512, heads=4),
    "small": Architecture(layers=3, width=256, feed_forward=1024, heads=4),
    "iwslt": Architecture(layers=6, width=512, feed_forward=1024, heads=4),
    "base": Architecture(layers=6, width=512, feed_forward=2048, heads=8),
}


def read_architecture(name: str) -> Architecture:
    """Return the sizes of a named architecture, or of one that is written as LAYERSxWIDTHxFEED_FORWARD.

    >>> read_architecture("4x320x1024")
    Architecture(layers=4, width=320, feed_forward=1024, heads=5)
    """
    if name.lower() in ARCHITECTURES:
        return ARCHITECTURES[name.lower()]
    sizes = name.lower().split("x")
    if len(sizes) != 3:
        raise unknown_name("architecture", name, ARCHITECTURES)
    layers = _typed("encoder_layers", sizes[0], "architecture")
    width = _typed("d_model", sizes[1], "architecture")
    feed_forward = _typed("encoder_ffn_dim", sizes[2], "architecture")
    return Architecture(layers, width, feed_forward, heads=max(_FEWEST_HEADS, width // _HEAD_WIDTH))


def read_overrides(text: str | None) -> dict[str, Any]:
    """Return the entries of `MarianConfig` that the text sets. It cannot set any that the vocabulary decides.

    >>> read_overrides("encoder_layers=6, activation_function=GELU")
    {'encoder_layers': 6, 'activation_function': 'gelu'}
    """
    overrides = {}
    for entry in filter(str.strip, (text or "").split(",")):
        name, has_value, value = (part.strip().lower() for part in entry.partition("="))
        if not has_value or name in overrides:
            raise UsageError(f"config_overrides takes each name once, as in d_model=64,decoder_layers=1, not {text!r}.")
        overrides[name] = _typed(name, value)
    return overrides


def marian_shape(architecture: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the architecture as entries of `MarianConfig`, with the overrides in their place."""
    sizes = read_architecture(architecture)
    of_a_half = {"layers": sizes.layers, "ffn_dim": sizes.feed_forward, "attention_heads": sizes.heads}
    shape = {f"{half}_{name}": size for half in _HALVES for name, size in of_a_half.items()}
    shape |= {"d_model": sizes.width, **overrides}
    for heads in (f"{half}_attention_heads" for half in _HALVES):
        if shape["d_model"] % shape[heads]:
            raise UsageError(f"d_model ({shape['d_model']}) must be a multiple of {heads} ({shape[heads]}).")
    return shape


def count_weights(architecture: str, vocab_size: int, overrides: dict[str, Any] | None = None) -> int:
    """Count the weights of the matrices, with one table of embeddings.

    >>> round(count_weights("base", 32_000) / 1e6)
    60
    """
    shape = marian_shape(architecture, overrides or {})
    width = shape["d_model"]
    return vocab_size * width + sum(
        shape[f"{half}_layers"] * width * (4 * attentions * width + 2 * shape[f"{half}_ffn_dim"])
        for attentions, half in enumerate(_HALVES, 1)
    )


def _typed(name: str, text: str, setting: str = "config_overrides") -> Any:
    if name in _WORDS:
        if text not in _WORDS[name]:
            raise unknown_name(name, text, _WORDS[name])
        return _WORDS[name][text]
    if name not in _NUMBERS:
        raise unknown_name("name in config_overrides", name, [*_NUMBERS, *_WORDS])
    with suppress(ValueError):
        if (number := float(text)) in _NUMBERS[name]:
            return int(number) if _NUMBERS[name].whole else number
    raise UsageError(f"In {setting}, {name} must be {_NUMBERS[name]}, not {text!r}.")
