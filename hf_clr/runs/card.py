"""A run's model card."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .. import __version__
from ..storage.manifest import CARD_SIGNATURE, CURVES_FILE
from .caveats import caveats


@dataclass(frozen=True)
class Card:
    """`metadata` is for the Hub, each section is a table of facts, and `usage` is Python."""

    title: str
    metadata: Mapping[str, Any]
    sections: Mapping[str, Mapping[str, Any]]
    usage: str | None = None

    def text(self) -> str:
        header = yaml.safe_dump({"library_name": "transformers", "tags": ["hf_clr"], **self.metadata}).strip()
        lines = ["---", header, "---", "", f"# {_as_text(self.title)}", ""]
        lines.append(f"{CARD_SIGNATURE} {__version__}.")
        lines += ["", "## Use", "", "```python", self.usage, "```"] if self.usage else []
        for heading, facts in self.sections.items():
            rows = [f"| {_as_text(name)} | {_as_text(value)} |" for name, value in facts.items() if value is not None]
            lines += ["", f"## {heading}", "", "| | |", "|---|---|", *rows]
        return "\n".join([*lines, "", f"![The rate and the losses]({CURVES_FILE})", ""])


def _as_text(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", text)


def scores_in(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts of a card's table of scores, after any warnings about them."""
    first = results["verdict"] if results.get("useless") else results.get("gain_warning")
    warning = " ".join(filter(None, [first, *caveats(results)]))
    return ({"Warning": warning} if warning else {}) | {
        name: value for name, value in results.items() if "test_" in name or "eval_" in name or name == "saved_update"
    }


def public_names(*names: str | None) -> str:
    """A path would tell the Hub's readers about the user's machine."""
    paths = {name: Path(name).expanduser() for name in names if name}  # The prefix of two files is a path too.
    return ", ".join(
        path.resolve().name if path.is_absolute() or path.parent.is_dir() else name for name, path in paths.items()
    )
