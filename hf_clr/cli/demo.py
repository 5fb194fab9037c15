from pathlib import Path

from ..corpora.lines import read_lines
from ..runs.folder import SOURCES_FILE, TRANSLATIONS_FILE
from ..translation.demo import demo
from ..translation.task import SETTINGS
from .flags import parse_flags
from .process import is_main_process
from .summary import print_run

_SAMPLES = 4


def main(words: list[str]) -> None:
    recipe, overrides = parse_flags(words, "demo [--output_dir out/demo] [--flag value ...]", SETTINGS)
    results = demo(recipe, **overrides)
    folder = Path(results["output_dir"])
    if is_main_process() and (folder / SOURCES_FILE).is_file():
        print("Translations of synthetic sentences that the model has not seen:")
        pairs = zip(read_lines(folder / SOURCES_FILE), read_lines(folder / TRANSLATIONS_FILE), strict=False)
        for source, translation in list(pairs)[:_SAMPLES]:
            print(f"  {source}\n    {translation}")
    print_run(results)
