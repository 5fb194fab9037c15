"""The command line. Each verb is a function that parses, calls its namesake in the package, and prints.

A verb prints with `print_result`. Whatever else is printed while it runs goes to standard error.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import __version__
from ..config.flags import wants_help
from ..errors import TrainingError, UsageError, unknown_name
from ..runtime.standard_output import print_result, reserved_for_results
from .process import configure_output, flush_subnormals, import_quickly, leave_process_group, tune_allocator

# Each verb's module, and its purpose.
_GROUPS = {
    "From a corpus to a served model": {
        "train": ("training", "train, score and save a translation model"),
        "translate": ("texts", "translate a file or standard input, line for line"),
        "evaluate": ("texts", "score a model on a corpus, or translations against references"),
        "export": ("texts", "convert a model for CTranslate2"),
        "serve": ("server.command", "serve models to translators' tools, with LibreTranslate's HTTP API"),
        "demo": ("training", "see a whole run on a synthetic corpus, offline"),
    },
    "Corpora and models": {
        "prepare": ("texts", "read, clean and split a corpus, and write it as JSON Lines"),
        "score": ("texts", "give each pair's loss under a model, for filtering a corpus"),
        "compare": ("texts", "test the gap between runs or files of translations, and show where they differ"),
        "average": ("studies", "average the weights of a run's last checkpoints"),
    },
    "The papers": {
        "range-test": ("training", "find the bounds of the learning rate"),
        "sweep": ("studies", "run a W&B grid file on this machine, with no account"),
        "report": ("studies", "compare a folder of runs, in a spreadsheet and a page"),
        "landscape": ("studies", "draw the loss around the path that training took"),
        "train-lm": ("training", "train, score and save an AWD-LSTM language model"),
    },
}
VERBS = {verb: entry for verbs in _GROUPS.values() for verb, entry in verbs.items()}
# `make generated` stores each verb's help, since the settings that it lists are declared beside torch's classes.
HELP_FOLDER = Path(__file__).parent / "help"
BAD_INPUT = 2
FAILED = 1
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> None:
    verb, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help", "--version"):
        print_result(f"hf-clr {__version__}" if verb == "--version" else _usage())
        return
    tune_allocator()
    configure_output()
    try:
        if verb not in VERBS:
            raise unknown_name("command", verb, VERBS)
        with reserved_for_results():
            if wants_help(words):
                print_result((HELP_FOLDER / f"{verb}.txt").read_text(encoding="utf-8").rstrip())
            else:
                function = load_verb(verb)
                flush_subnormals()
                function(words)
        sys.stdout.flush()
        leave_process_group()
    except BrokenPipeError:  # As after `| head`.
        sys.exit(FAILED)
    except (UsageError, TrainingError, OSError) as error:
        print(f"hf-clr: error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, UsageError) else FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def load_verb(verb: str) -> Callable[[list[str]], None]:
    return getattr(import_quickly(f"{__name__}.{VERBS[verb][0]}"), verb.replace("-", "_"))


def _usage() -> str:
    lines = ["usage: hf-clr COMMAND ...", ""]
    lines += ["  hf-clr train --dataset_name my-corpus --source_lang de --target_lang en --output_dir out/mine", ""]
    for heading, verbs in _GROUPS.items():
        lines += [f"{heading}:", *(f"  {verb:<12}{purpose}" for verb, (_, purpose) in verbs.items()), ""]
    return "\n".join([*lines, "`hf-clr COMMAND --help` lists a command's flags."])
