"""See that a translation loops, and search again for one that does not."""

from collections.abc import Callable, Sequence
from typing import Any

import regex
from transformers import GenerationConfig

from ..data.languages import UNSPACED
from .generation import with_settings
from .hypotheses import Hypothesis

WORD = regex.compile(rf"(?=\w)[{UNSPACED}]\p{{M}}*|[\w--[{UNSPACED}]]+", regex.V1)
_STUTTER = regex.compile(r"(\p{L}{1,10}?)\1{4}")
_LONGEST_LOOP = 30
# The mildest ban first. A ban spoils a name that comes twice, so a line that does not loop gets none.
_BANS = (3, 2)


def words(text: str) -> list[str]:
    """In a script without spaces, each character is one."""
    return WORD.findall(text.casefold())


def repeats(text: str) -> bool:
    tokens = words(text)
    for period in range(1, min(len(tokens) // 2, _LONGEST_LOOP) + 1):
        run = 0
        needed = period * (2 if period < 3 else 1)
        for token, later in zip(tokens, tokens[period:], strict=False):
            run = run + 1 if token == later else 0
            if run >= needed:
                return True
    return bool(_STUTTER.search(text))


def ban_on_repeats(size: int) -> dict[str, Any]:
    """CTranslate2 shares a banned token's probability out among the rest, and an export agrees only if we do too."""
    return {"no_repeat_ngram_size": size, "renormalize_logits": True}


def without_loops(
    sources: Sequence[str],
    found: list[list[Hypothesis]],
    translate: Callable[[list[str], GenerationConfig], list[list[Hypothesis]]],
    generation: GenerationConfig,
) -> list[list[Hypothesis]]:
    """Translate again where the best translation loops. `found` has those that `generation` gave, best first."""
    found = [*found]
    rows = [row for row, source in enumerate(sources) if repeats(found[row][0].text) and not repeats(source)]
    for size in _BANS:
        if rows and size < (generation.no_repeat_ngram_size or size + 1):
            retried = translate([sources[row] for row in rows], with_settings(generation, **ban_on_repeats(size)))
            for row, again in zip(rows, retried, strict=True):
                found[row] = again if again[0].text and not repeats(again[0].text) else found[row]
            rows = [row for row in rows if repeats(found[row][0].text)]
    return found
