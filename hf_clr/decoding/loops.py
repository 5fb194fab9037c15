"""Detect a translation that loops, and search again for one that does not."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import regex

from ..data.languages import UNSPACED
from .generation import with_settings
from .hypotheses import Hypothesis

if TYPE_CHECKING:
    from transformers import GenerationConfig

WORD = regex.compile(rf"(?=\w)[{UNSPACED}]\p{{M}}*|[\w--[{UNSPACED}]]+", regex.V1)
_STUTTER = regex.compile(r"(\p{L}{1,10}?)\1{4}")
_LONGEST_LOOP = 30
# A phrase of this many words is a loop when it comes twice in a row. A shorter one must come three times.
_LONG_PHRASE = 3
# The mildest ban first. A ban spoils a name that comes twice, so a line that does not loop gets none.
_BANS = (3, 2)


def words(text: str) -> list[str]:
    """Return a text's words, without case. In a script without spaces, each character is a word."""
    return WORD.findall(text.casefold())


def repeats(text: str) -> bool:
    """Return whether a text loops: it says a phrase, or a few letters, again and again."""
    tokens = words(text)
    for period in range(1, min(len(tokens) // 2, _LONGEST_LOOP) + 1):
        run = 0
        needed = 2 * period if period < _LONG_PHRASE else period
        for token, later in zip(tokens, tokens[period:], strict=False):
            run = run + 1 if token == later else 0
            if run >= needed:
                return True
    return bool(_STUTTER.search(text))


def ban_on_repeats(size: int) -> dict[str, Any]:
    """Return the generation settings that forbid repeating any n-gram of this size.

    CTranslate2 shares a banned token's probability out among the rest, and an export agrees only if we do too.
    """
    return {"no_repeat_ngram_size": size, "renormalize_logits": True}


def without_loops(
    sources: Sequence[str],
    found: list[list[Hypothesis]],
    translate: Callable[[list[str], "GenerationConfig"], list[list[Hypothesis]]],
    generation: "GenerationConfig",
) -> list[list[Hypothesis]]:
    """Translate again where the best translation loops. `found` has the results of `generation`, best first."""
    found = list(found)
    rows = [row for row, source in enumerate(sources) if repeats(found[row][0].text) and not repeats(source)]
    for size in _BANS:
        is_stricter = not generation.no_repeat_ngram_size or size < generation.no_repeat_ngram_size
        if rows and is_stricter:
            retried = translate([sources[row] for row in rows], with_settings(generation, **ban_on_repeats(size)))
            for row, again in zip(rows, retried, strict=True):
                if again[0].text and not repeats(again[0].text):
                    found[row] = again
            rows = [row for row in rows if repeats(found[row][0].text)]
    return found
