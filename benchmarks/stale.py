"""Which records are older than the code: `python -m benchmarks.stale`. It runs no benchmark."""

from functools import cache

from benchmarks.records import RESULTS, Record, git, print_table


@cache
def changes_since(commit):
    """Count the commits that have changed the package since this one. A commit that history lacks gives None."""
    counted = git("rev-list", "--count", f"{commit.removesuffix('-dirty')}..HEAD", "--", "hf_clr")
    return int(counted.stdout) if commit and counted.returncode == 0 else None


def describe(name):
    changes = [changes_since(trial.get("commit") or "") for trial in Record(name).trials()]
    known = [count for count in changes if count is not None]
    return [name, len(changes), changes.count(0), min(known, default="unknown")]


if __name__ == "__main__":
    header = ["Record", "Trials", "Of today's code", "Commits to hf_clr/ since its newest trial"]
    print_table(header, (describe(path.stem) for path in sorted(RESULTS.glob("*.jsonl"))))
