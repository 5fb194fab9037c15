"""A self-contained HTML page, from one template. Whatever text goes in is escaped."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader


class Table(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]
    title: str = ""


class Sentence(NamedTuple):
    """`pieces` are its text in turn, each with whether it is marked."""

    label: str
    pieces: list[tuple[str, bool]]
    language: str
    direction: str
    system: str = ""


class Examples(NamedTuple):
    """Each row has the source and the references above, and the translations below. A `summary` folds them away."""

    rows: list[tuple[list[Sentence], list[Sentence]]]
    summary: str = ""
    note: str = ""


@dataclass
class Section:
    heading: str
    note: str
    tables: list[Table] = field(default_factory=list)
    examples: list[Examples] = field(default_factory=list)
    picture: Path | None = None
    small_print: str = ""


def render_page(title: str, sections: Iterable[Section], kind: str) -> str:
    """`kind` is the class of the page's body, for its style."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    return templates.get_template("page.html").render(title=title, sections=sections, kind=kind)
