"""Files that go line for line: a test set's sources, references and translations."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from .parallel.parts import read_side


def read_aligned(paths: Sequence[str | Path]) -> list[list[str]]:
    """Each file's sentences. Blank lines at the end do not count, unless another file has text beside them."""
    texts = [[*read_side(Path(path))] for path in paths]
    filled = [max((number for number, line in enumerate(text, 1) if line.strip()), default=0) for text in texts]
    count = max(filled)
    for path, text in zip(paths, texts, strict=True):
        if not text or not count:
            raise UsageError(f"{path} is empty.")
        if len(text) < count:
            raise UsageError(
                f"Line counts differ: {paths[filled.index(count)]} has {count} and {path} has {len(text)}."
            )
    return [text[:count] for text in texts]
