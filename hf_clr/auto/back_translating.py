"""How a run with monolingual text divides its updates. `trainer/transforms/back_translation.py` follows this."""

from .curves import ramp

# The shares of a run's updates. The first stage learns both directions from the real pairs, the second adds
# back-translated text, and the last returns to the real pairs.
FIRST_STAGE = 0.35
LAST_STAGE = 0.15
_SECOND_STAGE = 1 - FIRST_STAGE - LAST_STAGE
# Translating a batch of lines takes about this share of the time that training on it does.
_TRANSLATING_COST = 0.5
# The second stage's share of back-translated updates, by the monolingual lines for each real pair.
_SHARE_BY_RATIO = {0.01: 0.01, 0.1: 0.1, 1: 0.4, 4: 0.6}


def back_translated_share(lines: int, pairs: int) -> float:
    """Choose the share of the second stage's updates that are on back-translated text.

    >>> [back_translated_share(lines, 2000) for lines in (200, 2000, 27_000)]
    [0.1, 0.4, 0.6]
    """
    return ramp(lines / pairs, _SHARE_BY_RATIO)


def real_share(share: float) -> float:
    """Return the share of all the run's updates that are on real pairs."""
    return 1 - _SECOND_STAGE * share


def translating_slowdown(share: float) -> float:
    """Return how many times as long the run's updates take, with the translating that they need."""
    return 1 + _TRANSLATING_COST * (1 - real_share(share))
