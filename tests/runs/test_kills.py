"""Runs killed at random moments end with an unbroken run's weights. HF_CLR_KILLS sets the kills in each test."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle

import psutil
import pytest
from helpers import as_flags, on_two_processes, quick_settings, run

from hf_clr.storage.manifest import list_checkpoints
from hf_clr.trainer.checkpoints import find_defect

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("HF_CLR_KILLS", 3))
MOMENTS = [(signal.SIGKILL, "save"), (signal.SIGTERM, "update"), (signal.SIGKILL, "update"), (signal.SIGTERM, "save")]
SETTINGS = {
    "max_steps": 40,
    "max_tokens": 160,
    "gradient_accumulation_steps": 2,
    "step_size": 4,
    "shrink": 0.8,
    "save_steps": 3,
    "save_total_limit": 2,
    "generation_max_length": 4,
}


def kill(command, folder, number, moment, generator):
    """Start the command and signal it. Returns False if it finished first."""
    log = folder.with_suffix(".log")
    with log.open("w") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    def wait_until(condition):
        deadline = time.monotonic() + 300
        while process.poll() is None and not condition():
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.002)

    wait_until(lambda: b"Training:" in log.read_bytes())
    workers = process.children(recursive=True) if process.poll() is None else []
    time.sleep(generator.uniform(0, 0.4))
    if moment == "save":
        wait_until((folder / "_partial-checkpoint").exists)
        time.sleep(generator.uniform(0, 0.02))
    # A launcher passes SIGTERM on. A machine that dies takes every process with it.
    for victim in [process] if number == signal.SIGTERM else [*workers, process]:
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(number)
    status = process.wait(300)
    psutil.wait_procs(workers, 60)
    if (folder / "all_results.json").exists():
        return False
    checkpoints = list_checkpoints(folder)
    assert status != 0 and not any(map(find_defect, checkpoints)), log.read_text()
    if number == signal.SIGTERM and not (folder / f"checkpoint-{SETTINGS['max_steps']}").exists():
        assert f"Stopped by SIGTERM. The last good checkpoint is {checkpoints[-1]}." in log.read_text()
    return True


@pytest.mark.parametrize("processes", [1, 2])
def test_killed_runs_end_with_an_unbroken_runs_weights(tmp_path, corpus, processes):
    def command(folder):
        words = ["-m", "hf_clr", "train", *as_flags(quick_settings(corpus, folder, **SETTINGS))]
        return [sys.executable, *words] if processes == 1 else on_two_processes(*words)

    def require_unbroken_weights():
        assert (folder / "model.safetensors").read_bytes() == (tmp_path / "unbroken/model.safetensors").read_bytes()
        shutil.rmtree(folder)

    run(command(tmp_path / "unbroken"))
    folder, generator, moments, kills = tmp_path / "killed", random.Random(processes), cycle(MOMENTS), Counter()
    while kills.total() < KILLS:
        number, moment = next(moments)
        if kill(command(folder), folder, number, moment, generator):
            kills[f"{number.name} during {moment}"] += 1
        else:
            require_unbroken_weights()
    run(command(folder))
    require_unbroken_weights()
    print(dict(kills))
