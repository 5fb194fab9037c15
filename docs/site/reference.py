"""A Sphinx extension that writes the two references, from the docstrings and from the settings' dataclasses."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from enum import Enum
from pkgutil import resolve_name
from typing import Any

from docutils import nodes
from docutils.parsers.rst import Directive
from docutils.statemachine import StringList
from sphinx.application import Sphinx

import hf_clr

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class _Generated(Directive):
    """Stands for the reStructuredText that `describe` gives for each of its words."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        lines = [line for word in " ".join(self.content).split() for line in self.describe(word)]
        holder = nodes.container()
        self.state.nested_parse(StringList(lines, source=self.name), 0, holder)
        return holder.children

    def describe(self, word: str) -> Iterator[str]:
        raise NotImplementedError


class PublicNames(_Generated):
    """Each public name that lives in one of these packages of hf_clr."""

    def describe(self, word: str) -> Iterator[str]:
        for name in hf_clr.__all__:
            value = getattr(hf_clr, name)
            if f"{value.__module__}.".startswith(f"hf_clr.{word}."):
                if not inspect.isclass(value):
                    yield from (f".. autofunction:: hf_clr.{name}", "")
                    continue
                # Otherwise the stock Trainer's hundred arguments would be printed as ours.
                is_stock = hasattr(value, "stock_learning_rate") or value is hf_clr.CLRMixin
                yield f".. autoclass:: hf_clr.{name}{'(...)' * is_stock}"
                yield from ("   :members:", "   :special-members: __call__", "   :exclude-members: arguments_class", "")


class Settings(_Generated):
    """A table of the settings that each of these dataclasses declares."""

    def describe(self, word: str) -> Iterator[str]:
        return settings_table(resolve_name(f"hf_clr.{word}"))


def declared_settings(kind: type) -> list[Field]:
    own = inspect.get_annotations(kind)
    return [field for field in fields(kind) if field.name in own and "help" in field.metadata]


def settings_table(kind: type) -> Iterator[str]:
    yield from (".. list-table::", "   :header-rows: 1", "", "   * - Setting", "     - Default", "     - Meaning")
    for field in declared_settings(kind):
        default = field.default.value if isinstance(field.default, Enum) else field.default
        meaning = re.sub(r"([*_|\\])", r"\\\1", field.metadata["help"])
        yield from (f"   * - ``{field.name}``", f"     - ``{default!r}``", f"     - {meaning}")
    yield ""


def prepare_docstring(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """The docstrings' examples are Markdown, which editors display, and a result's type is in its annotation."""

    def block(fence: re.Match) -> str:
        return f"{fence[1]}.. code-block:: {fence[2]}\n\n{textwrap.indent(fence[3], '   ')}"

    text = _FENCE.sub(block, "\n".join(lines))
    text = re.sub(r"(`[^`]+`)(\w?)", lambda code: f"{code[1]}\\ {code[2]}" if code[2] else code[1], text)
    # Napoleon takes whatever precedes a colon for the type, so give it an empty one.
    lines[:] = re.sub(r"^Returns:\n +", r"\g<0>: ", text, flags=re.MULTILINE).split("\n")


def add_settings(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    if what == "class" and is_dataclass(value) and declared_settings(value):
        lines += ["", *settings_table(value)]


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("public-names", PublicNames)
    app.add_directive("settings", Settings)
    app.connect("autodoc-process-docstring", prepare_docstring, priority=100)  # Before napoleon reads the sections.
    app.connect("autodoc-process-docstring", add_settings, priority=900)
    return {"parallel_read_safe": True}
