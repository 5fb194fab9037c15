"""Translate a file or standard input, line for line. Blank lines stay blank."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

from ..errors import UsageError
from ..translation.decoding_settings import DecodingSettings
from .model_flags import ModelParser
from .streams import STANDARD, Output, Windows, input_lines, may_pause

# JSON lets these stand as they are, but some readers end a line at them.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def main(words: list[str]) -> None:
    parser = ModelParser("translate", __doc__, "MODEL [FILE] [--flag value ...]", DecodingSettings)
    parser.add_argument("--input_file", action="append", default=[], metavar="FILE", help="FILE, as a flag")
    parser.add_argument("--output_file", metavar="FILE", help="by default, or as -, standard output")
    parser.add_argument("--json", action="store_true", help="a JSON object a line, with the source and scores")
    model, flags, settings = parser.parse(words, takes_files=True)
    source, *others = [*flags.files, *flags.input_file] or [STANDARD]
    if others:
        raise UsageError(
            f"translate takes one input, not {source} and {others[0]}. To write a file, use --output_file."
        )
    if settings.get("n_best", 1) > 1 and not flags.json:
        raise UsageError("--n_best needs --json, since plain output has one line for each line of input.")
    lines, output = input_lines(source), Output(flags.output_file, [source], model)

    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        windows = Windows(lines, may_pause(source), len)
        from ..translation.decoding import Translator

        translator = Translator.load(model, **settings)

        def answers(first_line: int, window: list[str]) -> Iterator[str]:
            if not flags.json:
                return iter(translator(window, first_line=first_line, progress=False))
            rows = translator.alternatives(window, first_line=first_line, progress=False)
            return (json.dumps(row, ensure_ascii=False).translate(_LINE_ENDS) for row in rows)

        output.write(answers(*window) for window in windows.with_progress("Translating"))
