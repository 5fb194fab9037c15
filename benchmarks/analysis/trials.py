"""Single trials of a shipped sweep, kept on record."""

import sys

import hf_clr
from benchmarks.records import RECIPES, WORK, Record, corpus, has_native_bf16
from hf_clr.runs.folder import RunFolder
from hf_clr.storage.manifest import RANGE_TEST_FILE

SEEDS = (1, 2, 3)
KEPT = ("updates", "learning_rate", "best_eval_nll", "test_bleu")


def trial(grid, data="multi30k", **flags):
    """The figures of `hf-clr sweep recipes/sweeps/GRID.yaml FLAGS`, where the flags pin all that the grid varies."""
    name = ",".join(f"{key}={value}" for key, value in sorted(flags.items()))

    def measure():
        root = WORK / f"sweep-{grid}" / name
        settings = {"dataset_name": corpus(data), "bf16": has_native_bf16(), **flags}
        ((folder, status),) = hf_clr.sweep(RECIPES / "sweeps" / f"{grid}.yaml", root, **settings).items()
        if status == "unfinished":
            sys.exit(f"The trial in {root} failed.")
        run = RunFolder(root / folder)
        figures = {key: value for key, value in run.results().items() if key in KEPT}
        figures["eval_nlls"] = [round(entry["eval_nll"], 3) for entry in run.history() if "eval_nll" in entry]
        if (run.path / RANGE_TEST_FILE).exists():
            search = hf_clr.RangeTestResult.load(run.path)
            figures["search"] = {key: getattr(search, key) for key in ("updates", "first_stall", "second_stall")}
        return {"status": status, "bf16": settings["bf16"], **figures}

    return Record(f"sweep_{grid}").once(measure, flags=name)


def best_nll(figures):
    return figures["best_eval_nll"] if figures["status"] == "finished" else float("inf")
