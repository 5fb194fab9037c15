"""Convert a model for CTranslate2. `translate`, `score` and `evaluate` take the result as they take a run."""

import sys
from contextlib import redirect_stdout

from .model_flags import ModelParser


def main(words: list[str]) -> None:
    parser = ModelParser("export", __doc__, "MODEL --output_dir OUT [--flag value ...]")
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    parser.add_argument("--quantization", default="float32", choices=("float32", "int8"), help="by default float32")
    model, flags, profile = parser.parse(words)

    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        from ..translation.export import export

        folder = export(model, flags.output_dir, quantization=flags.quantization, **profile)
    print(f"The {flags.quantization} CTranslate2 model is in {folder}")
