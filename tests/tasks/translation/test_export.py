import json

import ctranslate2
import pytest
from ctranslate2.specs import ModelSpec
from helpers import quick_settings, text_pairs
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_clr
from hf_clr.models.profile import TextProfile
from hf_clr.tasks.translation.evaluate import load_evaluation_set
from hf_clr.tasks.translation.lineage import trained_on

pytestmark = pytest.mark.slow


def test_an_export_translates_and_scores_as_its_run_does(finished_run, corpus, cli, tmp_path):
    sources = (corpus / "train.de").read_text().splitlines()[:100]
    expected = hf_clr.translate(finished_run, sources, num_beams=1)
    for quantization, least in (("float32", 99), ("int8", 70)):
        assert cli("export", finished_run, output_dir=tmp_path / quantization, quantization=quantization)[0] == 0
        exported = hf_clr.translate(tmp_path / quantization, sources, num_beams=1)
        assert sum(a == b for a, b in zip(exported, expected, strict=True)) >= least
    scores = json.loads(cli("evaluate", tmp_path / "float32", "--json", dataset_name=corpus)[1])
    assert scores["chrf"] == pytest.approx(hf_clr.evaluate(finished_run, dataset_name=corpus)["chrf"], abs=3)


def test_marians_int8_weights_leave_a_bit_free_and_score_as_the_run_does(finished_run, tmp_path, monkeypatch):
    largest = []
    save = ModelSpec.save

    def note_and_save(self, folder):
        weights = [each.numpy() for each in self.variables().values() if getattr(each, "dtype", None) == "int8"]
        largest.extend(abs(weight).max() for weight in weights)
        save(self, folder)

    monkeypatch.setattr(ModelSpec, "save", note_and_save)
    served = hf_clr.export(finished_run, tmp_path, quantization="int8")
    pairs = list(zip(*text_pairs(10), strict=True))
    assert max(largest) == 63
    assert hf_clr.score(served, *pairs) == pytest.approx(hf_clr.score(finished_run, *pairs), abs=0.03)


def test_an_export_never_replaces_other_files(finished_run, refusal):
    assert "not an export" in refusal("export", finished_run, output_dir=finished_run)


def test_a_drifted_pad_embedding_is_refused(finished_run, tmp_path, refusal):
    model = AutoModelForSeq2SeqLM.from_pretrained(finished_run)
    model.get_input_embeddings().weight.data[-1] = 0.1
    for part in (model, AutoTokenizer.from_pretrained(finished_run)):
        part.save_pretrained(tmp_path / "model")
    assert "<pad>" in refusal("export", tmp_path / "model", output_dir=tmp_path / "out")


def test_a_run_its_checkpoint_and_its_export_are_scored_on_the_pairs_that_it_held_out(tmp_path):
    pairs, run, served = tmp_path / "pairs.tsv", tmp_path / "run", tmp_path / "served"
    pairs.write_text("".join(f"{source}\t{target}\n" for source, target in text_pairs(100)))
    draw = {"source_column": 1, "target_column": 2, "split_seed": 1, "validation_size": 3, "test_size": 5}
    trained = hf_clr.train(**quick_settings(pairs, run, generation_max_length=4, **draw))
    hf_clr.export(run, served)
    (served / "Dockerfile").write_text("mine")
    hf_clr.export(run, served, quantization="int8")
    assert (served / "Dockerfile").exists() and not list(served.glob("_[!w]*"))
    for model in (run, run / "checkpoint-3", served):
        _, references = load_evaluation_set(
            TextProfile.load(model), {"dataset_name": str(pairs)}, "test", trained_on(model)
        )
        assert references == (run / "test_references.txt").read_text().splitlines() and len(references) == 5
    assert hf_clr.evaluate(run, dataset_name=pairs)["chrf"] == trained["test_chrf"]


def test_an_export_replaces_only_what_it_wrote(finished_run, tmp_path, refusal, monkeypatch):
    served = hf_clr.export(finished_run, tmp_path / "served")
    (served / "config.json").write_text("edited")
    hf_clr.export(finished_run, served)
    assert (served / "_kept" / "config.json").read_text() == "edited"

    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / "export.json").write_text('{"files": ["notes.txt"]}')
    (mine / "notes.txt").write_text("mine")
    monkeypatch.chdir(mine)
    assert "not an export" in refusal("export", finished_run, output_dir=mine)
    assert "empty" in refusal("export", finished_run, output_dir="")
    assert sorted(path.name for path in mine.iterdir()) == ["export.json", "notes.txt"]


def test_an_export_with_no_record_opens_and_is_not_replaced(finished_run, tmp_path):
    served, sources = hf_clr.export(finished_run, tmp_path), ["Der Hund sieht die Katze."]
    expected, facts = hf_clr.translate(served, sources), json.loads((served / "export.json").read_text())
    next(served.glob("_written-by-*")).unlink()
    del facts["cache_width"]
    (served / "export.json").write_text(json.dumps(facts))
    with pytest.raises(hf_clr.UsageError, match="another --output_dir"):
        hf_clr.export(finished_run, served, quantization="int8")
    assert hf_clr.translate(served, sources) == expected


@pytest.fixture
def gpu_without_libraries(monkeypatch):
    """CTranslate2 sees a GPU, and fails when it first needs cuBLAS."""
    real = ctranslate2.Translator

    class OnGpu:
        device = "cuda"

        def translate_batch(self, *args, **kwargs):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    def translator(path, device, **options):
        return real(path, device, **options) if device == "cpu" else OnGpu()

    def install():
        monkeypatch.setattr(ctranslate2, "Translator", translator)
        monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)

    return install


def test_an_export_falls_back_to_the_cpu_unless_the_gpu_was_asked_for(
    finished_run, corpus, tmp_path, cli, refusal, gpu_without_libraries
):
    words = ("translate", hf_clr.export(finished_run, tmp_path), corpus / "test.de")
    expected = cli(*words, device="cpu")[1]
    gpu_without_libraries()
    status, output, errors = cli(*words)
    assert (status, output) == (0, expected) and "libcublas" in errors and "on the CPU" in errors
    assert "libcublas" in refusal(*words, device="cuda")
