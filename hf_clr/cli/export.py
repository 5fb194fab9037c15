"""Convert a model for CTranslate2. `translate` and `evaluate` take the result as they take a run."""

from .flags import Parser
from .model_flags import add_model_flags, model_and_profile


def main(words: list[str]) -> None:
    parser = Parser("export", __doc__)
    add_model_flags(parser)
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    parser.add_argument("--quantization", default="float32", choices=("float32", "int8"), help="by default float32")
    flags = parser.parse_args(words)
    model, profile = model_and_profile(parser, flags)

    from ..translation.export import export

    folder = export(model, flags.output_dir, quantization=flags.quantization, **profile)
    print(f"The {flags.quantization} CTranslate2 model is in {folder}")
