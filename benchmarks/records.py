"""Where benchmarks find their corpora and keep their figures."""

import json
import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import mean

ROOT = Path(__file__).parents[1]
RECIPES = ROOT / "recipes"
RESULTS = Path(os.environ.get("HF_CLR_RESULTS", ROOT / "benchmarks/results"))
WORK = Path(os.environ.get("HF_CLR_WORK", Path.home() / ".cache" / "hf_clr_benchmarks"))


def corpus(name):
    folder = Path(os.environ.get("HF_CLR_DATA", "")) / name
    if not folder.is_dir():
        sys.exit(f"Set HF_CLR_DATA to a folder that holds {name}/ (see benchmarks/README.md).")
    return folder.resolve()


def hardware():
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\t*: (.*)", info.read_text())) if info.exists() else {}
    if "model name" not in fields:
        return platform.processor()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']}), {os.cpu_count()} vCPUs"


def has_native_bf16():
    """Elsewhere bf16 is emulated, and slower than float32."""
    import torch

    from hf_clr.runtime import devices

    return devices.has_native_bf16(torch.device("cuda" if torch.cuda.is_available() else "cpu"))


def git(*words):
    return subprocess.run(["git", "-C", ROOT, *words], capture_output=True, text=True)


def commit():
    """With `-dirty` where there are changes beyond it. A copy of the code has no history, and names it by variable."""
    return os.environ.get("HF_CLR_COMMIT") or git("describe", "--always", "--dirty", "--exclude=*").stdout.strip()


@cache
def is_stale(made_at: str) -> bool:
    """Return whether the package differs from what it was at this commit. An unknown commit counts as stale."""
    return not made_at or git("diff", "--quiet", made_at.removesuffix("-dirty"), "--", "hf_clr").returncode != 0


@cache
def note_if_stale(name, made_at):
    if is_stale(made_at):
        print(f"{name} has trials of commit {made_at or 'unknown'}, and hf_clr/ has changed since.", file=sys.stderr)


class Record:
    """Trials on record, one JSON line each, so that a long benchmark can stop and go on elsewhere."""

    def __init__(self, name):
        self.path = RESULTS / f"{name}.jsonl"

    def trials(self, **key):
        rows = map(json.loads, self.path.read_text().splitlines()) if self.path.exists() else []
        return [row for row in rows if key.items() <= row.items()]

    def once(self, measure, **key):
        """The recorded trial with this key, after running `measure` if there is none."""
        if not self.trials(**key):
            row = {**key, **measure(), "hardware": hardware(), "commit": commit()}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write(json.dumps(row) + "\n")
        row = self.trials(**key)[0]
        note_if_stale(self.path.name, row["commit"])
        return row


def rounded(value):
    """To four digits, which keeps a record small."""
    if isinstance(value, list):
        return [*map(rounded, value)]
    return float(f"{value:.4g}") if isinstance(value, float) else value


def spread(values, style, centre=mean):
    """The centre, with the range if there are several values."""
    values = list(values)
    span = f" ({min(values):{style}} to {max(values):{style}})" if len(values) > 1 else ""
    return f"{centre(values):{style}}{span}"


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
