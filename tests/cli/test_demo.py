import json
import sys

import pytest
from helpers import run

pytestmark = pytest.mark.slow


def test_the_demo_reaches_bleu_80_offline_on_sentences_that_it_has_not_seen(tmp_path):
    output = run([sys.executable, "-m", "hf_clr", "demo", "--output_dir", tmp_path], env={"HF_HUB_OFFLINE": "1"}).stdout
    train, test = ({*(tmp_path / "corpus" / f"{split}.de").read_text().splitlines()} for split in ("train", "test"))
    assert not train & test and any(source in output for source in test)
    assert json.loads((tmp_path / "all_results.json").read_text())["test_bleu"] >= 80
    assert json.loads((tmp_path / "range_test.json").read_text())["confident"]
