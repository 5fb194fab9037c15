"""Average the weights of a run's last checkpoints, into a model folder."""

from .flags import Parser


def main(words: list[str]) -> None:
    parser = Parser("average", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--last", type=int, required=True, metavar="N", help="how many checkpoints")
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    flags = parser.parse_args(words)

    from ..study.average import average

    print(f"The mean of {flags.last} checkpoints is in {average(flags.run, flags.output_dir, last=flags.last)}")
