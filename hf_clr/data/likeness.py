"""Tell whether a text is in the same language as a sample, by the pairs of letters that both use."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")
# Among 16 corpora in six languages, two of one language overlapped by at least 0.70, and two of others by at most 0.63.
_SAME_LANGUAGE = 0.65
# A short text, or one in a script with thousands of letters, overlaps little even with itself. Only its script tells.
_WELL_MEASURED = 0.85
_SAME_SCRIPT = 0.02


def overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """Return the share of their pairs of letters that two texts have in common, from 0 to 1.

    >>> overlap(["abc"], ["ABC!"]), overlap(["abc"], ["xyz"])
    (1.0, 0.0)
    """
    shares = _letter_pairs(first)
    others = _letter_pairs(second)
    return float(sum(min(share, others.get(pair, 0)) for pair, share in shares.items()))


def may_be_one_language(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return False if two texts are clearly in different languages. Close relatives pass as one."""
    is_well_measured = all(overlap(lines[::2], lines[1::2]) >= _WELL_MEASURED for lines in (first, second))
    return overlap(first, second) >= (_SAME_LANGUAGE if is_well_measured else _SAME_SCRIPT)


def _letter_pairs(lines: Sequence[str]) -> dict[tuple[str, str], float]:
    text = _NOT_LETTERS.sub(" ", f" {' '.join(lines)} ".casefold())
    counts = Counter(pairwise(text))
    total = counts.total()
    return {pair: count / total for pair, count in counts.items()}
