"""The site that `make docs` builds. Its source is the repository's root, so the pages keep their relative links."""

import re
import shutil
import sys
from pathlib import Path

from sphinx.application import Sphinx

import hf_clr

sys.path.insert(0, str(Path(__file__).parent))

project = html_title = "hf_clr"
release = hf_clr.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "benchmarks/README.md", "benchmarks/notes/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference"]

myst_heading_anchors = 3
default_role = "literal"
highlight_language = "text"
smartquotes = False  # They would turn a flag's two hyphens into a dash.

add_module_names = False
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True
maximum_signature_line_length = 100

html_theme = "furo"
html_show_copyright = html_copy_source = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """The sidebar is the README's table of pages, and the benchmarks' notes."""
    if name == root_doc:
        pages = [f"{title} <{path}>" for title, path in re.findall(r"^\| \[(.+?)\]\((\S+)\.md\)", source[0], re.M)]
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```"])
    elif name == "benchmarks/README":
        source[0] += "\n```{toctree}\n:hidden:\n:glob:\nnotes/*\n```"


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
