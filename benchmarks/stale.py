"""Which benchmarks are stale, and how to repeat each: `python -m benchmarks.stale`. It runs none of them."""

from functools import cache
from typing import NamedTuple

from benchmarks.records import Record, git, is_stale, print_table


class Benchmark(NamedTuple):
    """`records` are its files in `results/`. `arguments` are what its command needs after its name."""

    name: str
    records: tuple[str, ...]
    arguments: str = ""


BENCHMARKS = [
    Benchmark("auto.published", ("published",), "MINUTES WORK"),
    Benchmark("auto.whole_corpus", ("whole_corpus",), "automatic max_minutes=10"),
    Benchmark(
        "auto.fine_tuning",
        ("fine_tuning",),
        '"t5 chat train_sample_size=200 max_eval_samples=100 max_predict_samples=400"',
    ),
    Benchmark("auto.trials", ("auto_trials",), '"CORPUS SETTING=VALUE ..."'),
    Benchmark("optim.race", ("race",), "clock"),
    Benchmark("range_test.search", ("rate_curves", "rate_trials")),
    Benchmark("analysis.baselines", ("sweep_baselines",)),
    Benchmark("analysis.claims", ("sweep_baselines", "sweep_small")),
    Benchmark("analysis.one_cycle", ("sweep_one-cycle",)),
    Benchmark("models.speed", ("speed",)),
    Benchmark("models.memory", ("memory",), "families counts large"),
    Benchmark("models.lora", ("lora",), "cost quality"),
    Benchmark("translation.decoding", ("decoding",)),
    Benchmark("translation.serving", ("serving",), "MODEL SOURCE_FILE"),
    Benchmark("translation.starting", ("starting",), "EXPORT --peer CHECKOUT"),
    Benchmark("translation.verbs", ("verbs",), "MODEL"),
    Benchmark("language_model.perplexity", ("language_model",)),
]


@cache
def changes_since(commit: str) -> int | None:
    """Count the commits that have changed the package since this one. A commit that history lacks gives None."""
    counted = git("rev-list", "--count", f"{commit.removesuffix('-dirty')}..HEAD", "--", "hf_clr")
    return int(counted.stdout) if commit and counted.returncode == 0 else None


def describe_state(commits: list[str]) -> str:
    if not commits:
        return "Never run"
    stale = sum(map(is_stale, commits))
    return f"Stale: {stale} of {len(commits)} trials" if stale else "Current"


def describe_age(commits: list[str]) -> str:
    counts = [count for count in map(changes_since, commits) if count is not None]
    if not counts:
        return "unknown"
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def describe(benchmark: Benchmark) -> list[str]:
    records = [Record(name) for name in benchmark.records]
    commits = [trial.get("commit") or "" for record in records for trial in record.trials()]
    files = ", ".join(record.path.name for record in records)
    command = f"python -m benchmarks.{benchmark.name} {benchmark.arguments}".strip()
    return [benchmark.name, describe_state(commits), describe_age(commits), files, f"`{command}`"]


if __name__ == "__main__":
    print_table(["Benchmark", "State", "Commits to hf_clr/ since", "Records", "Command"], map(describe, BENCHMARKS))
    print("\nA trial is stale if hf_clr/ has changed since it ran.")
    print("To repeat one, delete its line from its record in benchmarks/results/, and run the command.")
