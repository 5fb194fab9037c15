"""The real W&B client, offline."""

import json
import sys

import pytest
from helpers import as_flags, quick_settings, run

pytestmark = pytest.mark.slow


def test_a_run_logs_its_search_and_scores_and_a_resume_continues_it(tmp_path, corpus):
    settings = quick_settings(corpus, tmp_path / "run", learning_rate=None, max_tokens=32, generation_max_length=4)
    script = "import os; from hf_clr.cli import main; main(); os.remove('run/all_results.json'); main()"
    script = f"from hf_clr.range_test import search; search.MOST_COST = 100; {script}"
    run([sys.executable, "-c", script, "train", *as_flags(settings), "--report_to=wandb"], cwd=tmp_path)

    sittings = sorted((tmp_path / "wandb").glob("offline-run-*"))
    run_id = json.loads((tmp_path / "run" / "wandb_run.json").read_text())["id"]
    assert sittings and all(sitting.name.endswith(run_id) for sitting in sittings)
    logged = b"".join(file.read_bytes() for file in sittings[0].glob("*.wandb"))
    for key in ("range_test/max_lr", "train/learning_rate", "train/tokens_per_second", "eval/nll", "test/bleu"):
        assert key.encode() in logged
    assert list(sittings[0].glob("files/media/images/range_test/*.png")) and list(sittings[0].rglob("samples*.html"))


def test_wandb_is_not_touched_unless_asked_for(tmp_path, corpus):
    script = "import sys; from hf_clr.cli import main; main(); assert 'wandb' not in sys.modules"
    run(
        [sys.executable, "-c", script, "train", *as_flags(quick_settings(corpus, "run", generation_max_length=4))],
        cwd=tmp_path,
    )
    assert not (tmp_path / "wandb").exists()
