"""The real `wandb sweep` and `wandb agent`, against a stand-in for the server."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, quick_settings, run
from wandb_stand_in import wandb_server

pytestmark = pytest.mark.slow


def test_an_agent_runs_a_grid_on_two_processes_with_one_run_for_each_trial(tmp_path, corpus):
    sweep = yaml.safe_load((ROOT / "recipes/sweeps/batch-size-four-gpus.yaml").read_text())
    sweep["command"] = [
        word.replace("multi-gpu", "two-cpus").replace("iwslt14-de-en", "multi30k") for word in sweep["command"]
    ]
    settings = quick_settings(str(corpus), None, generation_max_length=4, use_cpu=True)
    sweep["parameters"] = {name: {"value": value} for name, value in settings.items()}
    sweep["parameters"]["max_tokens"] = {"values": [128, 256]}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")

    with wandb_server(tmp_path) as server:
        environment = server.environment | {"HF_DATASETS_CACHE": str(tmp_path / "cold")}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for words in (["sweep", "--entity=me", "--project=tests", "sweep.yaml"], ["agent", "me/tests/grid"]):
            done = run([sys.executable, "-m", "wandb", *words], cwd=tmp_path, env=environment)

    assert sorted(server.started) == ["trial0", "trial1"], done.stderr
    metric = sweep["metric"]["name"]
    for trial, tokens in zip(sorted(server.started), (128, 256), strict=True):
        folder = tmp_path / "out" / "batch-size-four-gpus" / trial
        results = json.loads((folder / "all_results.json").read_text())
        assert (
            results["num_processes"] == 2
            and yaml.safe_load((folder / "recipe.yaml").read_text())["max_tokens"] == tokens
        )
        assert [entry[metric] for entry in server.logged[trial] if metric in entry] == [results[metric]]
