"""JSON records, whose numbers stay text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UsageError, first_line
from .lines import read_lines


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    return ((number, parse_json(line, path, number)) for number, line in enumerate(read_lines(path), 1) if line.strip())


def parse_json(text: str | bytes, path: Path, line: int | None) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", first_line(error))
        raise UsageError(f"{path}, line {line or getattr(error, 'lineno', 1)}: malformed JSON ({problem}).") from None
