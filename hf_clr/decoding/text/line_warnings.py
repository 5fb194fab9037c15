"""Log the warnings of many lines in a few messages."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

logger = logging.getLogger(__name__)

_MOST_MESSAGES = 10
_LINES_NAMED = 10


def log_warnings(warnings: Iterable[Sequence[str]], first_line: int = 1) -> None:
    """Log each distinct warning once, with the lines that have it. `warnings` has an entry for each line."""
    lines: defaultdict[str, list[int]] = defaultdict(list)
    for number, line_warnings in enumerate(warnings, first_line):
        for warning in line_warnings:
            lines[warning].append(number)
    messages = list(lines.items())
    for warning, numbers in messages[:_MOST_MESSAGES]:
        logger.warning("%s: %s", _named(numbers), warning)
    other_lines: set[int] = set()
    for _, numbers in messages[_MOST_MESSAGES:]:
        other_lines.update(numbers)
    if other_lines:
        logger.warning("%s: There are other warnings.", _named(sorted(other_lines)))


def _named(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LINES_NAMED:,} more" if len(numbers) > _LINES_NAMED else ""
    noun = "Lines" if len(numbers) > 1 else "Line"
    listed = ", ".join(str(number) for number in numbers[:_LINES_NAMED])
    return f"{noun} {listed}{more}"
