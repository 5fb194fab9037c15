"""The pieces of a self-contained HTML page. Whatever text goes in is escaped."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1f24; background: white; max-width: 78rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 2.2rem }
p { color: #505860 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #d8dde2; text-align: left; vertical-align: top }
td:first-child { overflow-wrap: anywhere; min-width: 14rem }
tbody tr:hover { background: #f3f6f9 }
img { max-width: 100% }
"""


def document(title: str, sections: Iterable[str]) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n"
        f"<h1>{escape(title)}</h1>\n{''.join(sections)}</html>\n"
    )


def section(heading: str, note: str, *markup: str) -> str:
    return f"<h2>{escape(heading)}</h2>\n<p>{escape(note)}</p>\n{''.join(markup)}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        texts = ("" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f'<{tag} dir="auto">{escape(text)}</{tag}>' for text in texts) + "</tr>\n"

    body = "".join(row("td", cells) for cells in rows)
    return f"<div><table>\n<thead>{row('th', header)}</thead>\n<tbody>{body}</tbody></table></div>\n"


def image(path: Path, description: str) -> str:
    content = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{content}">\n'
