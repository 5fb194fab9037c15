"""A run's model card."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..files import staged
from .folder import CURVES_FILE, RECIPE_FILE

_SIGNATURE = "Trained with hf_clr"


def write_card(
    folder: Path, title: str, metadata: Mapping[str, Any], sections: Mapping[str, Mapping[str, Any]]
) -> None:
    """Each section is a table of facts. A README that is the user's own stays, and the card goes beside it."""
    lines = ["---", yaml.safe_dump({"library_name": "transformers", "tags": ["hf_clr"], **metadata}).strip(), "---"]
    lines += [
        "",
        f"# {_as_text(title)}",
        "",
        f"{_SIGNATURE}. `{RECIPE_FILE}` has every setting and the libraries' versions.",
    ]
    for heading, facts in sections.items():
        rows = [f"| {_as_text(name)} | {_as_text(value)} |" for name, value in facts.items() if value is not None]
        lines += ["", f"## {heading}", "", "| | |", "|---|---|", *rows]
    lines += ["", f"![The rate and the losses]({CURVES_FILE})", ""]
    path = folder / "README.md"
    if path.exists() and _SIGNATURE.encode() not in path.read_bytes():
        path = folder / "MODEL_CARD.md"
    with staged(path) as draft:
        draft.write_text("\n".join(lines), encoding="utf-8")


def _as_text(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", text)


def public_name(name: str) -> str:
    """A path would tell the Hub's readers about the user's machine."""
    return Path(name).resolve().name if Path(name).exists() else name
