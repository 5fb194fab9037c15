"""A second run that holds nothing out learns the first one's held-out pairs, and is never scored on them unawares."""

import json
import re

import pytest
from helpers import TINY, text_pairs, write_pairs, write_table

import hf_clr
from hf_clr.data.trained_on import TrainedOn

pytestmark = pytest.mark.slow


def test_the_command_that_a_run_prints_trains_on_every_pair(tmp_path, cli):
    table = write_table(tmp_path / "pairs.tsv", text_pairs(100))
    first = tmp_path / "first"
    whole = tmp_path / "first-all"
    _, _, told = cli("train", dataset_name=table, **TINY, max_steps=2, generation_max_length=3, output_dir=first)
    status, _, told = cli(*re.search("10 pairs were held out.*: hf-clr (.*)", told)[1].split())
    assert status == 0 and "were held out" not in told
    results = json.loads((whole / "all_results.json").read_text())

    sets = json.loads((first / "held_out_pairs.json").read_text())["de:en"]
    sources = [source for pairs in sets.values() for source, _ in pairs]
    assert len(sources) == 10 and not TrainedOn.load(first).holds(sources).any()
    assert TrainedOn.load(whole).holds(sources).all()
    assert not any(name.startswith(("test_", "eval_")) for name in results)

    assert hf_clr.evaluate(whole, dataset_name=table)["trained_on_share"] == 1
    write_pairs(tmp_path, "old", sets["test"])
    assert "100.0% of the set was trained on" in cli("evaluate", whole, test_file=tmp_path / "old")[1]
    status, printed, told = cli("evaluate", whole, train_file=table)
    assert status == 2 and not printed and "new to the model" in told
