"""Print each pair's NLL per target token, one number a line. The highest are the likeliest to be bad pairs."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass

from ..errors import UsageError
from ..settings import setting
from .model_flags import ModelParser
from .streams import STANDARD, Output, Windows, input_lines, may_pause


@dataclass
class _Device:
    """Where the model runs."""

    device: str | None = setting(None, "cpu, cuda, cuda:1 and so on. Unset, an accelerator if there is one.")


def main(words: list[str]) -> None:
    parser = ModelParser("score", __doc__, "MODEL --sources FILE --targets FILE [--flag value ...]", _Device)
    parser.add_argument("--sources", required=True, action="append", metavar="FILE", help="one sentence a line")
    parser.add_argument("--targets", required=True, action="append", metavar="FILE", help="line for line")
    parser.add_argument("--output_file", metavar="FILE", help="by default, or as -, standard output")
    model, flags, settings = parser.parse(words)
    names = [*flags.sources, *flags.targets]
    if len(names) > 2 or names == [STANDARD, STANDARD]:
        raise UsageError("Name one file of sources and one of targets. Only one can be standard input.")
    sides, output = [*map(input_lines, names)], Output(flags.output_file, names, model)
    is_streamed = any(map(may_pause, names))

    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        from ..translation.decoding import Translator
        from ..translation.score import pair_losses, paired

        if not is_streamed and STANDARD not in names:  # Files that are out of step are refused before any work.
            sum(1 for _ in paired(*map(input_lines, names), names=names))
        windows = Windows(paired(*sides, names=names), is_streamed, lambda pair: len(pair[0]) + len(pair[1]))
        translator = Translator.load(model, **settings)
        losses = (pair_losses(translator, pairs, first) for first, pairs in windows.with_progress("Scoring"))
        output.write((f"{loss:.6f}" for loss in window) for window in losses)
