from collections import Counter
from dataclasses import dataclass

from ..errors import TrainingError, UsageError
from ..runs import recipe as recipes
from ..settings import setting
from ..study.sweep import sweep
from .flags import parse_flags


@dataclass
class SweepSettings:
    """Runs a W&B grid file with no account. Any flag of `train` or `train-lm` applies to every trial."""

    output_dir: str | None = setting(None, "The folder in which each trial gets its own.")
    jobs: int | None = setting(None, "The trials that run at once. Unset, as many as the GPUs allow, or else one.")


def main(words: list[str]) -> None:
    grid, flags = parse_flags(words, "sweep SWEEP.yaml --output_dir RUNS [--flag value ...]", [SweepSettings])
    own = recipes.resolve(recipes.pick(flags, SweepSettings), SweepSettings)
    if grid is None or "output_dir" not in own:
        raise UsageError("Name a sweep file, and a folder for its runs with --output_dir.")
    counts = Counter(sweep(grid, **flags | own).values())
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts["unfinished"]:
        raise TrainingError(f"Trials: {summary}. The same command resumes the unfinished ones.")
    print(f"Trials: {summary}. To compare them: hf-clr report {own['output_dir']} --output_dir OUT")
