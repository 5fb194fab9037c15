from ..translation.prepare import SETTINGS, prepare
from .flags import parse_flags


def main(words: list[str]) -> None:
    recipe, overrides = parse_flags(words, "prepare [RECIPE.yaml] --output_dir OUT [--flag value ...]", SETTINGS)
    summary = prepare(recipe, **overrides)
    files = ", ".join(f"{split}.jsonl ({rows:,} pairs)" for split, rows in summary["rows"].items())
    print(f"Wrote {files} to {summary['output_dir']}")
