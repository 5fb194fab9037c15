"""Compare a folder of runs, in runs.csv and one self-contained page."""

import sys
from contextlib import redirect_stdout

from .flags import Parser


def main(words: list[str]) -> None:
    parser = Parser("report", __doc__)
    parser.add_argument("runs", metavar="RUNS", help="a folder with runs anywhere under it")
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    parser.add_argument("--baseline", metavar="RUN", help="the run, by name or path, to test the others' BLEU against")
    flags = parser.parse_args(words)

    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        from ..study.report import report

        page = report(flags.runs, flags.output_dir, baseline=flags.baseline)
    print(f"The report is {page}. runs.csv and the figures are beside it.")
