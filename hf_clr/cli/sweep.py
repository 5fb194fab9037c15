from collections import Counter
from dataclasses import dataclass

from .. import recipes
from ..errors import TrainingError, UsageError
from ..settings import setting
from ..study.sweep import JOBS, sweep
from ..translation.task import SETTINGS
from .flags import Parser


@dataclass
class SweepSettings:
    """Runs a W&B grid file with no account. Any flag of `train` or `train-lm` applies to every trial."""

    output_dir: str | None = setting(None, "The folder in which each trial gets its own.")
    jobs: int | None = setting(
        None, "The trials that run at once. Unset, as many as the GPUs allow, or else one.", JOBS
    )


def main(words: list[str]) -> None:
    parser = Parser("sweep", usage="sweep SWEEP.yaml --output_dir RUNS [--flag value ...]")
    parser.add_settings(SweepSettings)
    parser.add_settings(*SETTINGS, hidden=True)
    grid, flags = parser.parse_settings(words)
    own = recipes.resolve(recipes.pick(flags, SweepSettings), SweepSettings)
    if not grid or "output_dir" not in own:
        raise UsageError("Name a sweep file, and a folder for its runs with --output_dir.")
    counts = Counter(sweep(grid[0], **flags | own).values())
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts["unfinished"]:
        raise TrainingError(f"Trials: {summary}. The same command resumes the unfinished ones.")
    print(f"Trials: {summary}. To compare them: hf-clr report {own['output_dir']} --output_dir OUT")
