import json
import os
import signal
import subprocess
import sys
import time

import pytest
import yaml
from helpers import ROOT, quick_settings
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.analysis.grid import read_grid
from hf_clr.analysis.sweep import run_all, share_machine
from hf_clr.config.flags import parse_flags
from hf_clr.config.recipes import read_recipe
from hf_clr.runs.driver import Run
from hf_clr.tasks.translation.task import SETTINGS, TranslationTask

SWEEPS = sorted(path for path in (ROOT / "recipes/sweeps").glob("*.yaml") if "train-lm" not in path.read_text())


def write_sweep(folder, parameters, **changes):
    (folder / "sweep.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": parameters, **changes}))
    return folder / "sweep.yaml"


@pytest.mark.slow
def test_a_grid_is_interrupted_resumes_goes_past_a_divergence_and_is_then_skipped(tmp_path, corpus, cli, refusal):
    command = yaml.safe_load((ROOT / "recipes/sweeps/small.yaml").read_text())["command"]
    command = [word.replace("recipes/", f"{ROOT}/recipes/") for word in command]
    grid = write_sweep(tmp_path, {"learning_rate": {"values": [0.1, 1e30]}}, program="hf_clr", command=command)
    settings = quick_settings(corpus, tmp_path / "runs", learning_rate=None, optim="sgd", max_grad_norm=0, max_steps=60)
    settings |= {"generation_max_length": 4, "save_steps": 2, "save_total_limit": 1}
    sound, wild = (tmp_path / "runs" / f"learning_rate={rate}" for rate in ("0.1", "1.0e+30"))

    flags = [f"--{name}={value}" for name, value in settings.items()]
    with subprocess.Popen([sys.executable, "-m", "hf_clr", "sweep", grid, *flags]) as process:
        while process.poll() is None and not any(sound.glob("checkpoint-*")):
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and not wild.exists()

    status, output, _ = cli("sweep", grid, **settings, jobs=2)
    assert status == 0 and "1 finished, 1 diverged" in output and "Resuming from" in (sound / "train.log").read_text()
    assert json.loads((sound / "all_results.json").read_text())["updates"] == 60
    assert "0 are still to run" in cli("sweep", grid, **settings)[2]
    assert "seed was 42 and is now 1" in refusal("sweep", grid, **settings, seed=1)


@pytest.mark.slow
def test_a_trial_is_stopped_and_awaited_when_its_launcher_does_not_pass_the_signal_on(tmp_path):
    trial = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("training", flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(0.5)
print("saved")
"""
    launcher = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    log = tmp_path / "train.log"

    def interrupt(_):
        while "training" not in log.read_text():
            time.sleep(0.01)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        next(run_all({log: [*launcher, sys.executable, "-c", trial]}, [{}], interrupt))
    assert log.read_text().split() == ["training", "saved"]


@pytest.mark.parametrize(
    ("parameters", "changes", "cause"),
    [
        ({"seed": {"values": [1]}}, {"method": "bayes"}, "wandb agent"),
        ({"seed": {"values": [1]}}, {"command": ["python", "other.py"]}, "does not run `hf_clr train`"),
        ({"seed": {"values": [1]}}, {"metrik": {}}, "Did you mean 'metric'"),
        ({"learning_rate": {"min": 0.1, "max": 0.5}}, {}, "whole number"),
        ({"seed": [1, 2]}, {}, "needs `values"),
        ({"max_token": {"values": [1]}}, {}, "Did you mean 'max_tokens'"),
        ({"shrink": {"values": [0.5, 2]}}, {}, "In the trial shrink=2: shrink"),
        ({name: {"min": 0, "max": 99} for name in "abc"}, {}, "1,000,000 trials"),
    ],
)
def test_a_bad_grid_is_refused_before_any_trial(tmp_path, corpus, refusal, parameters, changes, cause):
    grid = write_sweep(tmp_path, parameters, **changes)
    assert cause in refusal("sweep", grid, **quick_settings(corpus, tmp_path / "runs", learning_rate=None))
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is not cyclical")
@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_every_trial_of_the_shipped_sweeps_has_valid_settings(path):
    trials = read_grid(path, {})
    assert len(trials) >= 4
    for trial in trials:
        recipe, flags = parse_flags(trial.words, "train", SETTINGS)
        args = Run(TranslationTask, read_recipe(ROOT / recipe) | flags).task.args
        assert not args.warmup_steps and args.step_size is None  # In epochs, so that batch sizes compare fairly.


@pytest.mark.slow
@given(st.lists(st.text(min_size=1), min_size=1, max_size=5, unique=True))
def test_each_trial_has_a_folder_of_its_own_and_its_value_stays_one_word(tmp_path_factory, values):
    trials = read_grid(write_sweep(tmp_path_factory.getbasetemp(), {"run_name": {"values": values}}), {})
    assert [trial.words for trial in trials] == [[f"--run_name={value}"] for value in values]
    assert all(os.sep not in trial.name and len(trial.name.encode()) < 255 for trial in trials)


def test_a_trials_value_replaces_the_commands_own(tmp_path):
    command = ["hf-clr", "train", "--train-file", "a", "b", "--seed=1", "r.yaml", "--fp16", "${args}"]
    (trial,) = read_grid(write_sweep(tmp_path, {"seed": {"value": 2}}, command=command), {"train_file": "c"})
    assert trial.words == ["r.yaml", "--fp16", "--seed=2", "--train_file=c"]


def test_trials_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3,4,6,7")
    assert [share["CUDA_VISIBLE_DEVICES"] for share in share_machine(5, 2, None)] == ["1,3", "4,6"]
    with pytest.raises(UsageError, match="needs 8 GPUs"):
        share_machine(5, 8, None)


@pytest.mark.parametrize(
    "launcher",
    [
        ["accelerate", "launch", "--multi_gpu", "--num_processes=4"],
        ["accelerate", "launch", "--config-file", f"{ROOT}/recipes/accelerate/multi-gpu.yaml"],
        ["torchrun", "--nproc_per_node=4"],
        ["python", "-m", "torch.distributed.run", "--nproc-per-node", "gpu"],
    ],
)
def test_a_trials_processes_are_read_from_its_launcher(tmp_path, launcher):
    command = [*launcher, "-m", "hf_clr", "train", "${args}"]
    assert read_grid(write_sweep(tmp_path, {"seed": {"value": 1}}, command=command), {})[0].processes(gpus=4) == 4


def test_the_users_own_number_of_threads_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert share_machine(0, 1, 2) == [{}, {}]
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert all("OMP_NUM_THREADS" in share for share in share_machine(0, 1, 2))
