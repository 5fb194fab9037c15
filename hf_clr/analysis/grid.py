"""A W&B sweep file, read as a list of trials."""

import hashlib
import math
import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ..config.flags import as_flags
from ..config.recipes import TRAINING_VERBS, read_yaml
from ..errors import UsageError, unknown_name

MAX_TRIALS = 10_000

_KEYS = ("method", "parameters", "command", "program", "run_cap", "metric", "name", "description", "project", "entity")
_AGENT_KEYS = ("early_terminate", "controller", "scheduler", "job")
_OWN_COMMAND = ["${interpreter}", "-m", "hf_clr", "train", "${args}"]
_USE_AGENT = "Run this file with `wandb sweep` and `wandb agent`."
_NAME_LENGTH = 180
_FLAG = re.compile(r"--([\w-]+)[=\n](?!-)(.*)")


@dataclass(frozen=True)
class Trial:
    """`launcher` is the command up to and including `train` or `train-lm`, and `words` is the rest."""

    name: str
    launcher: list[str]
    words: list[str]

    @property
    def task(self) -> str:
        return next(task for task, verb in TRAINING_VERBS.items() if verb == self.launcher[-1])

    def processes(self, gpus: int) -> int:
        """On this machine, as accelerate's or torchrun's flags ask."""
        flags = {name.replace("-", "_"): value for name, value in _FLAG.findall("\n".join(self.launcher))}
        config = read_yaml(Path(flags["config_file"])) if "config_file" in flags else {}
        count = flags.get("nproc_per_node") or flags.get("num_processes") or config.get("num_processes", 1)
        if count in ("auto", "gpu", "cpu"):
            return gpus if gpus and count != "cpu" else os.cpu_count() or 1
        return _whole_number("The launcher's number of processes", count)


def read_grid(path: Path, overrides: dict[str, Any]) -> list[Trial]:
    """An override applies to every trial. If it names a swept parameter, that parameter takes only this value."""
    sweep = read_yaml(path)
    for key in sweep:
        if key in _AGENT_KEYS:
            raise UsageError(f"{path} has {key}, which needs W&B's server. {_USE_AGENT}")
        if key not in _KEYS:
            raise unknown_name(f"key in {path}:", key, _KEYS)
    if str(sweep.get("method")).lower() != "grid":
        raise UsageError(f"hf-clr sweep runs only grids, and {path} has the method {sweep.get('method')}. {_USE_AGENT}")
    if not isinstance(parameters := sweep.get("parameters"), dict) or not parameters:
        raise UsageError(f"{path} has no parameters.")
    axes = {name: _values(name, spec) for name, spec in parameters.items()}
    axes |= {name: [value] for name, value in overrides.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise UsageError(f"{path} has {count:,} trials, over the limit of {MAX_TRIALS:,}.")
    launcher, fixed = _split_command(sweep)
    fixed = _without_flags(fixed, axes)
    swept = [name for name, spec in parameters.items() if "value" not in spec]
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    trials = [Trial(_name({key: point[key] for key in swept}), launcher, fixed + as_flags(point)) for point in points]
    distinct = list({trial.name: trial for trial in trials}.values())
    return distinct[: _whole_number("run_cap", sweep.get("run_cap", count))]


def _values(name: str, spec: Any) -> list[Any]:
    if not isinstance(spec, dict) or "parameters" in spec:
        raise UsageError(f"The parameter {name} needs `values: [...]` or `value:`. Keys are flat, as flags are.")
    if "value" in spec:
        return [spec["value"]]
    if isinstance(spec.get("values"), list) and spec["values"]:
        return spec["values"]
    if spec.get("distribution", "int_uniform") == "int_uniform" and {"min", "max"} <= spec.keys():
        low, high = (_whole_number(f"{name}'s {end}", spec[end], least=0) for end in ("min", "max"))
        if 0 <= high - low < MAX_TRIALS:
            return [*range(low, high + 1)]
    raise UsageError(f"The parameter {name} needs a list of values: a grid cannot draw from a distribution.")


def _whole_number(name: str, value: Any, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value}.")
    return int(value)


def _split_command(sweep: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Fill in W&B's macros. The parameters always go last, so `${args}` stands for nothing here."""
    macros = {"${env}": None, "${args}": None, "${interpreter}": sys.executable, "${program}": sweep.get("program")}
    command = sweep.get("command") or _OWN_COMMAND
    if not isinstance(command, list):
        raise UsageError("The sweep's command must be a list, with a word on each line.")
    words: list[str] = []
    for word in map(str, command):
        word = re.sub(r"\$\{envvar:(\w+)\}", lambda macro: os.environ.get(macro[1], macro[1]), word)
        if word.startswith("${") and word not in macros:
            raise UsageError(f"hf-clr sweep cannot fill in {word}. Use ${{args}}.")
        words += map(str, filter(None, [macros.get(word, word)]))
    for end in range(2, len(words) + 1):
        if Path(words[end - 2]).name in ("hf_clr", "hf-clr") and words[end - 1] in TRAINING_VERBS.values():
            return words[:end], words[end:]
    raise UsageError(f"The sweep's command does not run `hf_clr train` or `train-lm`. {_USE_AGENT}")


def _without_flags(words: list[str], names: Collection[str]) -> list[str]:
    """A trial's value takes the place of the command's own, to which a repeated flag would add."""
    kept = []
    is_dropped = False
    for word in words:
        if word.startswith("--"):
            is_dropped = word[2:].partition("=")[0].replace("-", "_") in names
        if not is_dropped or (word.endswith((".yaml", ".yml")) and not word.startswith("--") and "recipe" not in names):
            kept.append(word)
    return kept


def _name(point: dict[str, Any]) -> str:
    """A folder's name that shows the trial's values. A hash keeps it distinct where they do not fit in one."""
    exact = ",".join(f"{key}={value}" for key, value in sorted(point.items())) or "trial"
    safe = re.sub(r"[^\w.,=+-]", "_", exact, flags=re.ASCII)[:_NAME_LENGTH]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"
