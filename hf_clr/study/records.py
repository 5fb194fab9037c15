"""A folder of runs as rows: what differs between them, and how each did."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ..errors import UsageError, first_line
from ..manifest import WORKING_FOLDERS
from ..runs.folder import RESULTS_FILE, STATE_FILE, RunFolder
from ..runs.identity import affects_results

_SEEDS = ("seed", "data_seed")


@dataclass(frozen=True)
class RunRecord:
    name: str
    folder: Path
    status: str
    settings: dict[str, Any]
    results: dict[str, Any]
    history: list[dict[str, Any]]

    def score(self, name: str) -> float | None:
        value = self.results.get(name)
        return value if isinstance(value, int | float) and math.isfinite(value) else None


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: list[RunRecord]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    def summary(self, name: str) -> tuple[float, float | None] | None:
        """The mean of a result and, with several seeds, its standard deviation."""
        scores = [score for run in self.runs if (score := run.score(name)) is not None]
        return (fmean(scores), stdev(scores) if len(scores) > 1 else None) if scores else None


def read_runs(root: Path) -> list[RunRecord]:
    """Every run under `root`, ours or a stock Trainer's."""
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}.")
    records = []
    for place, has_checkpoints, files in _walk(root):
        if RunFolder(place).is_run or has_checkpoints or STATE_FILE in files:
            name = place.relative_to(root).as_posix()
            records.append(_read_run(root.resolve().name if name == "." else name, RunFolder(place)))
    if not records:
        raise UsageError(f"{root} holds no runs.")
    return records


def _walk(root: Path) -> Iterator[tuple[Path, bool, list[str]]]:
    """Each folder once, whether it has checkpoints, and its files. Links come last, so a run keeps its own name."""
    tops, seen = [root], set(root.resolve().parents)
    for top in tops:
        for place, folders, files in os.walk(top):
            if (real := Path(place).resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            has_checkpoints = any(name.startswith("checkpoint-") for name in folders)
            skipped = ("checkpoint-", "_partial-", *WORKING_FOLDERS)
            folders[:] = sorted(name for name in folders if not name.startswith(skipped))
            tops += filter(Path.is_symlink, (Path(place, name) for name in folders))
            yield Path(place), has_checkpoints, files


def _read_run(name: str, run: RunFolder) -> RunRecord:
    try:
        results = run.results() if (run.path / RESULTS_FILE).is_file() else {}
        history = run.history()
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"The results or the log of {run.path} are damaged: {first_line(error)}.") from error
    if not run.is_run:
        return RunRecord(name, run.path, "stock Trainer", {}, results, history)
    settings = {key: value for key, value in run.settings().items() if affects_results(key)}
    if results.get("num_processes", 1) > 1:  # It sets the size of an update, as a setting would.
        settings["num_processes"] = results["num_processes"]
    # The corpus is told apart by its content, and shown by its name.
    corpus = f"{Path(run.settings().get('dataset_name', 'files')).name}@{run.record()['corpus'][:6]}"
    status = "collapsed" if results.get("collapsed") else run.status
    return RunRecord(name, run.path, status, settings | {"corpus": corpus}, results, history)


def swept_settings(runs: list[RunRecord]) -> list[str]:
    ours = [run.settings for run in runs if run.settings]
    names = sorted({name for settings in ours for name in settings})
    return [name for name in names if len({repr(settings.get(name)) for settings in ours}) > 1]


def group_seeds(runs: list[RunRecord]) -> list[Group]:
    names = [name for name in swept_settings(runs) if name not in _SEEDS]
    groups = defaultdict(list)
    for run in runs:
        label = ", ".join(f"{name}={run.settings[name]}" for name in names if name in run.settings)
        groups[(label or "defaults") if run.settings else run.name].append(run)
    return [Group(label, members) for label, members in groups.items()]
