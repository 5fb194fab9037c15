from pathlib import Path

from ..corpora.lines import read_lines
from ..runs.folder import TRANSLATIONS_FILE
from ..translation.assembly import SETTINGS
from ..translation.demo import CORPUS_FOLDER, demo
from .flags import parse_flags
from .process import is_main_process
from .summary import print_run

_SAMPLES = 4


def main(words: list[str]) -> None:
    recipe, overrides = parse_flags(words, "demo [--output_dir out/demo] [--flag value ...]", SETTINGS)
    results = demo(recipe, **overrides)
    folder = Path(results["output_dir"])
    if is_main_process():
        print("Translations of synthetic sentences that the model has not seen:")
        pairs = zip(
            read_lines(folder / CORPUS_FOLDER / "test.de"), read_lines(folder / TRANSLATIONS_FILE), strict=False
        )
        for source, translation in list(pairs)[:_SAMPLES]:
            print(f"  {source}\n    {translation}")
    print_run(results)
