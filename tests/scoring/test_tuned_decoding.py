"""The decoding settings that a run tuned go wherever its model does."""

import pytest
from helpers import TINY, write_corpus
from transformers import GenerationConfig

import hf_clr

pytestmark = pytest.mark.slow

TUNED = {"length_penalty": 1.75, "no_repeat_ngram_size": 2}


@pytest.fixture(scope="module")
def tuned_run(tmp_path_factory):
    """What tuning chooses depends on the weights, so its outcome is set here, to values that it would never choose."""
    folder = tmp_path_factory.mktemp("tuned")
    corpus = write_corpus(folder / "corpus", (("train", 60), ("valid", 100), ("test", 6)))
    settings = TINY | {"num_beams": 2, "generation_max_length": 8, "optim": "muon", "learning_rate": 1e-3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_clr.tasks.translation.generation.tune_decoding", lambda *_: TUNED)
        hf_clr.train(**settings, dataset_name=corpus, max_steps=2, save_steps=1, output_dir=folder / "run")
    return folder / "run"


def test_checkpoints_averages_and_exports_have_them(tuned_run, tmp_path):
    average = hf_clr.average(tuned_run, tmp_path / "average", last=2)
    export = hf_clr.export(tuned_run / "checkpoint-2", tmp_path / "export")
    for model in (tuned_run, tuned_run / "checkpoint-1", tuned_run / "checkpoint-2", average, export):
        assert TUNED.items() <= GenerationConfig.from_pretrained(model).to_dict().items(), model


def test_a_continuation_starts_with_them_and_tunes_afresh(tuned_run, tmp_path):
    hf_clr.train(continue_from=tuned_run, max_steps=1, output_dir=tmp_path)
    assert (tmp_path / "before_test_translations.txt").read_text() == (tuned_run / "test_translations.txt").read_text()
    own = GenerationConfig.from_pretrained(tmp_path).to_dict()
    assert not any(own[name] == value for name, value in TUNED.items())
