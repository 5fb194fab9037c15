"""Log the warnings of many lines in a few messages."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

logger = logging.getLogger(__name__)

_MOST_MESSAGES = 10
_LINES_NAMED = 10


def log_warnings(warnings: Iterable[Sequence[str]], first_line: int = 1) -> None:
    """Log each distinct warning once, with the lines that have it. `warnings` has those of each line in turn."""
    lines = defaultdict[str, list[int]](list)
    for number, own in enumerate(warnings, first_line):
        for warning in own:
            lines[warning].append(number)
    messages = [*lines.items()]
    for warning, numbers in messages[:_MOST_MESSAGES]:
        logger.warning("%s: %s", _named(numbers), warning)
    if rest := sorted({number for _, numbers in messages[_MOST_MESSAGES:] for number in numbers}):
        logger.warning("%s: There are other warnings.", _named(rest))


def _named(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LINES_NAMED:,} more" if len(numbers) > _LINES_NAMED else ""
    return f"Line{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:_LINES_NAMED]))}{more}"
