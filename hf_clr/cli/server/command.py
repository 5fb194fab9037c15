"""The verb `serve`."""

import hf_clr

from ...config.flags import Parser
from ...config.values import pick
from ...decoding.options import DecodingSettings, ModelText
from ...runtime.standard_output import print_result, results_stream
from .access import Address

_SETTINGS = (Address, DecodingSettings, ModelText)


def serve(words: list[str]) -> None:
    parser = Parser(
        "serve",
        "Answer LibreTranslate's HTTP API, which Weblate and other tools for translators can call.",
        "serve MODEL [MODEL ...] [--port N] [--host H] [--flag value ...]",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a run's folder, an export or a Hub id")
    parser.add_argument(
        "--model_name_or_path", action="append", default=[], metavar="MODEL", help="another way to give MODEL"
    )
    parser.add_settings(*_SETTINGS)
    flags = parser.parse_intermixed_args(words)
    given = {name: value for kind in _SETTINGS for name, value in pick(vars(flags), kind).items()}
    hf_clr.serve([*flags.model_name_or_path, *flags.models], on_ready=_announce, **given)


def _announce(url: str) -> None:
    print_result(f"Serving at {url}")
    results_stream().flush()  # A script may be waiting for this line.
