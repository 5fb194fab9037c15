import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import on_two_processes, run, text_pairs
from safetensors.torch import save_file

import hf_clr
from hf_clr.analysis import landscape_plane as plane
from hf_clr.analysis.landscape_plane import Snapshot


def test_the_directions_are_those_of_a_full_svd(tmp_path, monkeypatch):
    monkeypatch.setattr(plane, "_CHUNK_VALUES", 50)
    torch.manual_seed(0)
    walk = torch.randn(7, 100).cumsum(0)
    models = [{"a": row[:60].view(12, 5), "b": row[60:].view(4, 10)} for row in walk]
    for index, weights in enumerate(models):
        (tmp_path / str(index)).mkdir()
        save_file(
            {name: weight.clone() for name, weight in weights.items()}, tmp_path / str(index) / "model.safetensors"
        )
    found = plane.fit_plane(models[-1], [Snapshot(tmp_path / str(index)) for index in range(7)])

    differences = walk - walk[-1]
    _, singular, directions = torch.linalg.svd(differences - differences.mean(0))
    ours = torch.cat([found.directions[name].flatten(1) for name in "ab"], 1)
    assert torch.allclose((ours @ directions[:2].T).abs(), torch.eye(2), atol=1e-5)
    assert found.explained_variance == pytest.approx((singular**2 / (singular**2).sum())[:2].tolist(), rel=1e-4)
    assert np.allclose(found.coordinates, differences @ ours.T, atol=1e-4)


@pytest.mark.slow
def test_the_origin_is_the_final_model_on_one_process_and_on_two(tmp_path, finished_run, cli):
    assert cli("landscape", finished_run, grid_size=3, output_dir=tmp_path / "one")[0] == 0
    run(on_two_processes("-m", "hf_clr", "landscape", finished_run, "--grid_size=3", f"--output_dir={tmp_path}/two"))
    one, two = (json.loads((tmp_path / name / "landscape.json").read_text()) for name in ("one", "two"))
    assert one["final_loss"] == pytest.approx(
        json.loads((finished_run / "all_results.json").read_text())["eval_nll"], rel=1e-5
    )
    assert np.shape(one["losses"]) == (3, 3) and np.allclose(one["losses"], two["losses"], rtol=1e-4)
    assert np.max(one["losses"]) > one["final_loss"] and one["trajectories"][0]["x"][-1] == pytest.approx(0, abs=1e-6)
    assert {path.name for path in (tmp_path / "two").glob("[!_]*")} == {"landscape.json", "contours.png", "surface.png"}


@pytest.mark.slow
def test_a_stock_trainers_weights_only_run_shares_a_plane_with_ours(tmp_path, finished_run, corpus):
    tokenizer = transformers.AutoTokenizer.from_pretrained(finished_run)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(finished_run)
    rows = [tokenizer(source, text_target=target) for source, target in text_pairs(24)]
    args = transformers.Seq2SeqTrainingArguments(
        tmp_path / "stock", save_strategy="epoch", save_only_model=True, use_cpu=True
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    transformers.Seq2SeqTrainer(model, args, collator, rows, processing_class=tokenizer).train()
    settings = {"dataset_name": corpus, "source_lang": "de", "target_lang": "en", "grid_size": 2}
    content = hf_clr.landscape(tmp_path / "stock", finished_run, output_dir=tmp_path / "out", **settings)
    assert [len(path["steps"]) for path in content["trajectories"]] == [3, 6] and content["pairs"] == 12
    assert "stock Trainer" in hf_clr.report(tmp_path, tmp_path / "report").read_text()


@pytest.mark.slow
def test_too_few_checkpoints_name_the_flags_that_keep_them(tmp_path, finished_run, refusal):
    shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint-*"))
    assert "--save_total_limit 0" in refusal("landscape", tmp_path / "run", output_dir=tmp_path / "out")
    assert "grid_size must be" in refusal("landscape", finished_run, output_dir=tmp_path / "out", grid_size=1)
