"""Say in plain words what a reader must know before trusting a test score.

The results are those of a run or of `evaluate`. Older ones lack these keys, and so get no caveat.
"""

from collections.abc import Iterator, Mapping
from typing import Any

# On fewer sentences, a bootstrap is too sure of itself.
FEWEST_TO_TELL = 50


def caveats(results: Mapping[str, Any]) -> list[str]:
    """Return all that limit what the scores mean, with the gravest last."""
    found = []
    for prefix, which in _sets_with(results, "held_out"):
        if results[f"{prefix}held_out"]:
            found.append(
                f"The {which}sentences were cut from the model's own training corpus, so their scores say nothing of "
                "other text. To learn how it does on that, evaluate it on text from elsewhere."
            )
    for prefix, which in _sets_with(results, "sentences"):
        if results[f"{prefix}sentences"] < FEWEST_TO_TELL:
            found.append(f"With fewer than {FEWEST_TO_TELL} {which}sentences, the intervals are only a rough guide.")
    return found + chance_warnings(results)


def chance_warnings(results: Mapping[str, Any]) -> list[str]:
    """Return a warning for each test set whose translations are little above chance."""
    return [
        f"The {which}translations are little above chance, and so of no real use. Their chrF is "
        f"{results[f'{prefix}chrf']:.1f}, and it is {results[f'{prefix}chance_chrf']:.1f} when each is set against "
        "the reference of another sentence."
        for prefix, which in _sets_with(results, "near_chance")
        if results[f"{prefix}near_chance"]
    ]


def _sets_with(results: Mapping[str, Any], fact: str) -> Iterator[tuple[str, str]]:
    """Yield the prefix of each scored set that has this fact, such as `test_de-en_`, and that prefix as words."""
    for key in results:
        prefix = key.removesuffix(fact)
        if key.endswith(fact) and f"{prefix}chrf" in results:
            yield prefix, prefix.replace("_", " ")
