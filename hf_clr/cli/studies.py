"""The verbs that work on several runs or checkpoints: sweep, report, landscape and average."""

from collections import Counter
from dataclasses import dataclass

import hf_clr

from ..analysis.landscape import LandscapeSettings
from ..analysis.sweep import JOBS
from ..config.declaring import setting
from ..config.flags import Parser
from ..config.values import pick, resolve
from ..corpora.settings import CorpusSettings
from ..errors import TrainingError, UsageError
from ..runtime.standard_output import print_result
from ..tasks.translation.task import SETTINGS
from .process import is_main_process


@dataclass
class SweepSettings:
    """Runs a W&B grid file with no account. Any flag of `train` or `train-lm` applies to every trial."""

    output_dir: str | None = setting(None, "The folder for the sweep. Each trial gets a folder of its own inside it.")
    jobs: int | None = setting(
        None,
        "How many trials run at the same time. By default it is as many as the GPUs allow, or one if there is no GPU.",
        JOBS,
    )


def sweep(words: list[str]) -> None:
    parser = Parser("sweep", usage="sweep SWEEP.yaml --output_dir RUNS [--flag value ...]")
    parser.add_settings(SweepSettings)
    parser.add_settings(*SETTINGS, hidden=True)
    grid, flags = parser.parse_settings(words)
    own = resolve(pick(flags, SweepSettings), SweepSettings)
    if not grid or "output_dir" not in own:
        raise UsageError("Name a sweep file, and a folder for its runs with --output_dir.")
    counts = Counter(hf_clr.sweep(grid[0], **flags | own).values())
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts["unfinished"]:
        raise TrainingError(f"Trials: {summary}. The same command resumes the unfinished ones.")
    print_result(f"Trials: {summary}. To compare them: hf-clr report {own['output_dir']} --output_dir OUT")


def report(words: list[str]) -> None:
    parser = Parser("report", "Compare a folder of runs, in runs.csv and one self-contained page.")
    parser.add_argument("runs", metavar="RUNS", help="a folder with runs anywhere under it")
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    parser.add_argument(
        "--baseline",
        metavar="RUN",
        help="the run to test the others' BLEU against, by its name, its path or settings that only it has",
    )
    flags = parser.parse_args(words)
    page = hf_clr.report(flags.runs, flags.output_dir, baseline=flags.baseline)
    print_result(f"The report is {page}. runs.csv and the figures are beside it.")


def landscape(words: list[str]) -> None:
    parser = Parser("landscape", usage="landscape RUN [RUN ...] --output_dir OUT [--flag value ...]")
    parser.add_settings(LandscapeSettings, CorpusSettings)
    runs, settings = parser.parse_settings(words, most=len(words))
    content = hf_clr.landscape(*runs, **settings)
    if is_main_process():
        explained = sum(content["explained_variance"])
        loss = content["final_loss"]
        print_result(f"The plane explains {explained:.0%} of the variance. The final model's NLL is {loss:.3f}.")
        print_result(f"landscape.json, contours.png and surface.png are in {settings['output_dir']}")


def average(words: list[str]) -> None:
    parser = Parser("average", "Average the weights of a run's last checkpoints, into a model folder.")
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--last", type=int, required=True, metavar="N", help="how many checkpoints")
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    flags = parser.parse_args(words)
    folder = hf_clr.average(flags.run, flags.output_dir, last=flags.last)
    print_result(f"The mean of {flags.last} checkpoints is in {folder}")
