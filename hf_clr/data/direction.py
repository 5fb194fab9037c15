"""A direction of translation, as `language_pairs` names it."""

import re
from typing import NamedTuple

from ..errors import UsageError

_CODE = r"[A-Za-z][A-Za-z0-9_-]{0,29}"


class Direction(NamedTuple):
    source: str
    target: str

    @classmethod
    def read(cls, text: str) -> "Direction":
        found = re.fullmatch(f"({_CODE}):({_CODE})", text.strip())
        if not found or found[1].lower() == found[2].lower():
            raise UsageError(
                f"language_pairs takes SOURCE:TARGET, with spaces between, as in de:en en:de, not {text!r}."
            )
        return cls(found[1], found[2])

    @property
    def name(self) -> str:
        """The direction's name in the results' keys."""
        return f"{self.source}-{self.target}"

    @property
    def reverse(self) -> "Direction":
        return Direction(self.target, self.source)
