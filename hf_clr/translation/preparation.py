"""From raw text to what a model was trained on, and back to plain text."""

from collections.abc import Callable
from functools import cache

from .parallel.languages import base_language


def preparer(language: str, moses: bool | None, lowercase: bool | None) -> Callable[[str], str]:
    tokenize = moses_tokenizer(language) if moses else str.strip
    return (lambda text: tokenize(text).lower()) if lowercase else tokenize


@cache
def moses_tokenizer(language: str) -> Callable[[str], str]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer, tokenizer = MosesPunctNormalizer(base_language(language)), MosesTokenizer(base_language(language))
    return lambda text: tokenizer.tokenize(normalizer.normalize(text), return_str=True, escape=False)


@cache
def moses_detokenizer(language: str) -> Callable[[str], str]:
    from sacremoses import MosesDetokenizer

    detokenizer = MosesDetokenizer(base_language(language))
    return lambda text: detokenizer.detokenize(text.split(), unescape=False)
