"""Choose a few test sentences to show beside the scores."""

from collections.abc import Sequence

_EXAMPLES = 3


def choose_examples(
    sources: Sequence[str], translations: Sequence[str], references: Sequence[str]
) -> list[dict[str, str]]:
    """Return the middle row of each third of a test set, however well it was translated.

    A side that is not at hand is given as empty, and is left out.

    >>> [row["translation"] for row in choose_examples([], "abcdefghi", "ABCDEFGHI")]
    ['b', 'e', 'h']
    """
    sides = {"source": sources, "translation": translations, "reference": references}
    count = min(len(translations), _EXAMPLES)
    rows = [int((number + 0.5) * len(translations) / count) for number in range(count)]
    return [{role: lines[row] for role, lines in sides.items() if len(lines) == len(translations)} for row in rows]
