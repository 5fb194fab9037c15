"""The flags of the verbs that load a model and need no corpus."""

from argparse import Namespace
from typing import Any

from .flags import Parser

_TEXT_FLAGS = {
    "source_lang": "the source language",
    "target_lang": "the target language",
    "source_prefix": "text put before each source",
    "source_lang_code": "a multilingual model's code for the source",
    "target_lang_code": "its code for the target",
}


def add_model_flags(parser: Parser) -> None:
    parser.add_argument("model", nargs="?", help="a run's folder, a checkpoint or a Hub id")
    parser.add_argument("--model_name_or_path", metavar="MODEL", help="the same, as a flag")
    group = parser.add_argument_group("for a model from elsewhere (a run stores these)")
    for name, purpose in _TEXT_FLAGS.items():
        group.add_argument(f"--{name}", metavar="TEXT", help=purpose)


def model_and_profile(parser: Parser, flags: Namespace) -> tuple[str, dict[str, Any]]:
    if bool(flags.model) == bool(flags.model_name_or_path):
        parser.error("name one model")
    return flags.model or flags.model_name_or_path, {name: getattr(flags, name) for name in _TEXT_FLAGS}
