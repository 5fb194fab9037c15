"""Read the peak memory of a piece of work, which needs a process of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import torch


def held_bytes():
    return torch.cuda.memory_reserved() if torch.cuda.is_available() else psutil.Process().memory_info().rss


def peak_bytes():
    """What torch has held of a GPU, or else all that the process has had resident, mapped files too. Linux only."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved()
    # `getrusage` would count the parent's peak too.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def in_own_process(module, *words):
    """Run a module, and return the JSON that it prints last."""
    quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}  # TRL reports each trainer that is built.
    done = subprocess.run([sys.executable, "-m", module, *words], capture_output=True, text=True, env=quiet)
    if done.returncode:
        sys.exit(done.stderr[-3000:] or f"{module} ended with status {done.returncode}.")
    return json.loads(done.stdout.splitlines()[-1])
