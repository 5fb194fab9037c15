"""The site that `make docs` builds. Its source is the repository's root, so the pages keep their relative links."""

import re
import shutil

from sphinx.application import Sphinx

import hf_clr

project = html_title = "hf_clr"
release = hf_clr.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "benchmarks/*.md"]
extensions = ["myst_parser"]

myst_heading_anchors = 3
highlight_language = "text"
smartquotes = False  # They would turn a flag's two hyphens into a dash.

html_theme = "furo"
html_static_path, html_css_files = ["site.css"], ["site.css"]
html_show_copyright = html_copy_source = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """The sidebar is the README's list of pages, and the evidence for the defaults."""
    if name == root_doc:
        for kind, links in re.findall(r"(?m)^\| (.+?) \| (\[.+)", source[0].partition("## Documentation")[2]):
            pages = [f"{title} <{path}>" for title, path in re.findall(r"\[(.+?)\]\((\S+)\.md\)", links)]
            source[0] += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {kind}", *pages, "```"])
    elif name == "benchmarks/README":
        source[0] += "\n```{toctree}\n:hidden:\ndefaults\n```"


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
