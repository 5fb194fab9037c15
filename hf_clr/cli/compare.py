"""Score runs, or files of translations, on one test set, and write a page that shows where they differ."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass

from .. import recipes
from ..settings import setting
from ..study.comparison.compare import compare
from ..study.comparison.view import score_table
from .flags import Parser


@dataclass
class _Settings:
    """Unset, each is the runs' own."""

    references: list[str] | None = setting(None, "One or more files of references, line for line.")
    sources: str | None = setting(None, "The file that was translated.")
    target_lang: str | None = setting(None, "The target language, which chooses BLEU's tokenizer.")
    bleu_tokenize: str | None = setting(None, "A sacreBLEU tokenizer, or moses.")
    bleu_lowercase: bool | None = setting(None, "Score without case.")


def main(words: list[str]) -> None:
    parser = Parser("compare", __doc__, "compare A B ... --output_dir OUT [--references FILE ...] [--flag value ...]")
    parser.add_argument("systems", nargs="*", metavar="A B", help="runs or files; the first is the baseline")
    parser.add_argument("--output_dir", required=True, metavar="OUT", help="where to write index.html")
    parser.add_argument("--json", action="store_true", help="print the scores and the counts of faults as JSON")
    parser.add_settings(_Settings)
    flags = parser.parse_intermixed_args(words)
    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        settings = recipes.resolve(recipes.pick(vars(flags), _Settings), _Settings)
        results = compare(flags.systems, output_dir=flags.output_dir, **settings)
    if flags.json:
        print(json.dumps(results, indent=2))
        return
    rows = score_table(results["systems"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"± is the 95% interval, and p is against {rows[1][0]}, by paired bootstrap.")
    print(f"BLEU: {results['bleu_kind']}; {results['bleu_signature']}\nchrF: {results['chrf_signature']}")
    print(f"The page is {results['page']}")
