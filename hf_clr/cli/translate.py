"""Translate a file or standard input, line for line. Blank lines stay blank."""

import sys
from contextlib import ExitStack
from pathlib import Path

from ..errors import UsageError
from ..files import staged
from .flags import Parser
from .model_flags import add_model_flags, model_and_profile


def main(words: list[str]) -> None:
    parser = Parser("translate", __doc__)
    add_model_flags(parser)
    parser.add_argument("file", nargs="?", help="UTF-8 text, gzipped or not; by default standard input")
    parser.add_argument("--input_file", metavar="FILE", help="the same, as a flag")
    parser.add_argument("--output_file", type=Path, metavar="FILE", help="by default standard output")
    parser.add_argument("--num_beams", type=int, metavar="N", help="by default the model's own")
    flags = parser.parse_intermixed_args(words)
    if flags.model_name_or_path and not flags.file:
        flags.model, flags.file = None, flags.model
    model, profile = model_and_profile(parser, flags)
    source, target = flags.file or flags.input_file or "-", flags.output_file
    if target and (target.is_dir() or target.resolve() == Path(source).resolve()):
        raise UsageError(f"--output_file {target} is a folder, or the input itself.")

    from ..corpora.lines import read_lines, split_lines
    from ..translation.decoding import Translator

    is_typed = source == "-" and sys.stdin.isatty()
    lines = split_lines(sys.stdin.buffer, "standard input") if source == "-" else read_lines(Path(source))
    # A bad line is found before any work. A person at a terminal gets each line as it is typed.
    batches = ([line] for line in lines) if is_typed else iter([list(lines)])
    translator = Translator.load(model, num_beams=flags.num_beams, **profile)
    with ExitStack() as stack:
        output = stack.enter_context(stack.enter_context(staged(target)).open("wb")) if target else sys.stdout.buffer
        for number, batch in enumerate(batches, 1):
            output.writelines(f"{translation}\n".encode() for translation in translator(batch, first_line=number))
            output.flush()
