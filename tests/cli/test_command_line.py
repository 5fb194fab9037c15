import json
import sys

import pytest
import sacrebleu
import torch
import yaml
from helpers import quick_settings, run, write_pairs

import hf_clr


@pytest.mark.slow
def test_a_run_is_a_plain_model_folder_that_gives_the_scored_translations(finished_run, corpus):
    script = """
import sys
sys.modules["hf_clr"] = None
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
model, tokenizer = (kind.from_pretrained(sys.argv[1]) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
batch = tokenizer(sys.stdin.read().splitlines(), return_tensors="pt", padding=True)
print(*tokenizer.batch_decode(model.generate(**batch), skip_special_tokens=True), sep="\\n")
"""
    plain = run([sys.executable, "-c", script, finished_run], input=(corpus / "test.de").read_text()).stdout
    assert plain == (finished_run / "test_translations.txt").read_text()
    results = json.loads((finished_run / "all_results.json").read_text())
    bleu = sacrebleu.corpus_bleu(plain.splitlines(), [(corpus / "test.en").read_text().splitlines()])
    assert results["test_bleu"] == pytest.approx(bleu.score) and "tok:13a" in results["test_bleu_signature"]
    history = json.loads((finished_run / "trainer_state.json").read_text())["log_history"]
    assert results["best_eval_nll"] == min(entry["eval_nll"] for entry in history if "eval_nll" in entry)
    assert results["epoch"] == 6 and results["eval_nll"] < 3.5
    assert results["train_runtime"] > 0 and (finished_run / "curves.png").read_bytes()[:4] == b"\x89PNG"
    card = (finished_run / "README.md").read_text()
    assert all(fact in card for fact in ("triangular", "0.003", "240 train", "tok:13a")) and str(corpus) not in card


@pytest.mark.slow
def test_evaluate_repeats_the_runs_scores(finished_run, corpus, cli):
    stored = json.loads((finished_run / "all_results.json").read_text())
    files = {"translations": finished_run / "test_translations.txt", "references": corpus / "test.en"}
    for words, flags in (([finished_run], {"dataset_name": corpus}), ([], files)):
        scores = json.loads(cli("evaluate", *words, "--json", **flags)[1])
        assert (scores["bleu"], scores["chrf"]) == (stored["test_bleu"], stored["test_chrf"])


def test_any_evaluate_metric_can_be_added(tmp_path):
    (tmp_path / "same.py").write_text("""
import datasets
import evaluate
class Same(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        return evaluate.MetricInfo("", "", datasets.Features(predictions=text, references=text))
    def _compute(self, predictions, references):
        return {"score": sum(a == b for a, b in zip(predictions, references))}
""")
    write_pairs(tmp_path, "text", [("a", "a"), ("b", "c")], ("out", "ref"))
    files = {"translations": tmp_path / "text.out", "references": tmp_path / "text.ref"}
    assert hf_clr.evaluate(metrics=[tmp_path / "same.py"], **files)["same"] == 1


@pytest.mark.slow
def test_chinese_is_scored_by_characters_and_survives_the_vocabulary(tmp_path):
    targets = ["他说：“你好，世界！”（１２３）", "昨天下午我们在图书馆里读了很多书。"]
    write_pairs(
        tmp_path, "train", list(zip(["He said hello world", "We read many books"], targets, strict=True)), ("en", "zh")
    )
    write_pairs(tmp_path, "text", [(targets[1].replace("很多", "许多"), targets[1])], ("out", "ref"))
    files = {"translations": tmp_path / "text.out", "references": tmp_path / "text.ref"}
    assert hf_clr.evaluate(target_lang="zh-CN", **files)["bleu"] > 70
    assert hf_clr.evaluate(target_lang="zh-CN", bleu_tokenize="13a", **files)["bleu"] == 0

    hf_clr.train(
        **quick_settings(None, tmp_path / "run", train_file=tmp_path / "train", source_lang="en", target_lang="zh")
    )
    encoder = hf_clr.Translator.load(tmp_path / "run").encoder
    assert encoder.decode(encoder.targets(targets)) == targets


@pytest.mark.slow
def test_the_papers_preparation_is_stored_with_the_model(tmp_path, corpus):
    paper = {"moses_tokenize": True, "lowercase": True, "bleu_tokenize": "moses"}
    results = hf_clr.train(**quick_settings(corpus, tmp_path, generation_max_length=5, **paper))
    translator = hf_clr.Translator.load(tmp_path / "checkpoint-3")
    assert results["test_bleu_kind"] == "lower-cased, tokenised BLEU"
    assert translator.prepare("Hallo, Welt!") == "hallo , welt !" and translator.restore("it 's so .") == "it's so."


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"base_lr": 1}, "base_lr (1) is above the peak"),
        ({"step_size": 0}, "step_size must be a number above 0"),
        ({"step_size": 2, "num_cycles": 2}, "step_size and num_cycles each size the cycle"),
        ({"max_token": 9}, "Did you mean 'max_tokens'?"),
        ({"max_tokens": "many"}, "max_tokens must be a whole number"),
        ({"architecture": "tinny"}, "Did you mean 'tiny'?"),
        ({"architecture": "3x0x512"}, "In architecture, d_model must be"),
        ({"auto_find_lr": True}, "give one or the other"),
        ({"warmup_steps": 2}, "rise_fraction"),
        ({"dataset_name": "./nowhere"}, "no folder or archive"),
        ({"target_lang": "fr"}, "Found no de-fr pairs"),
        ({"metrics": "./missing.py"}, "Cannot load the metric"),
        ({"fsdp": "full_shard"}, "FSDP"),
        ({"lora_rank": 4}, "no model_name_or_path"),
    ],
)
def test_bad_settings_get_one_line_and_leave_nothing(tmp_path, corpus, refusal, flags, cause):
    assert cause in refusal("train", **quick_settings(corpus, tmp_path / "out", **flags))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nseed: 2", "line 2: malformed YAML (seed is set twice)"),
        ("- a", "no recipe"),
        ("output_dir: {a: b}", "output_dir takes a plain value"),
        ("extends: r.yaml", "itself"),
    ],
)
def test_bad_recipes(tmp_path, refusal, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    assert cause in refusal("train", tmp_path / "r.yaml")


@pytest.mark.slow
def test_a_stored_recipe_runs_again_to_the_same_weights(tmp_path, corpus, cli):
    hf_clr.train(**quick_settings(corpus, tmp_path / "a", test_size=0, generation_max_length=4))
    assert cli("train", tmp_path / "a" / "recipe.yaml", output_dir=tmp_path / "b")[0] == 0
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1
    assert (
        yaml.safe_load((tmp_path / "a" / "recipe.yaml").read_text())["hf_clr"]["versions"]["hf-clr"]
        == hf_clr.__version__
    )


@pytest.mark.slow
def test_range_test_saves_its_result_and_train_takes_it_up(tmp_path, corpus, cli):
    settings = quick_settings(corpus, tmp_path, learning_rate=None, max_tokens=64, generation_max_length=4)
    status, _, errors = cli("range-test", num_updates=12, **settings)
    found = json.loads((tmp_path / "range_test.json").read_text())
    assert status == 0 and "Range test" in errors and (tmp_path / "range_test.png").exists() and found["updates"] <= 12
    assert hf_clr.train(**settings)["learning_rate"] == found["max_lr"]
    assert json.loads((tmp_path / "range_test.json").read_text()) == found


@pytest.mark.slow
@pytest.mark.parametrize(("change", "is_kept"), [({"learning_rate": 1e-3}, True), ({"optim": "sgd"}, False)])
def test_a_range_test_stays_beside_a_given_rate_and_is_redone_for_another_recipe(
    tmp_path, corpus, change, is_kept, monkeypatch
):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = quick_settings(corpus, tmp_path, learning_rate=None, max_tokens=32, generation_max_length=4)
    found = hf_clr.run_range_test(num_updates=6, **settings)
    hf_clr.train(**settings | change)
    assert (hf_clr.RangeTestResult.load(tmp_path) == found) == is_kept


@pytest.mark.slow
def test_only_the_command_line_flushes_subnormal_numbers(finished_run, cli):
    def subnormal():
        return (torch.tensor(1e-30) * 1e-10).item()

    assert subnormal() > 0
    assert cli("train", "--no_such_flag")[0] == 2 and subnormal() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("split", "limit"), [("test", "max_predict_samples"), ("validation", "max_eval_samples")])
def test_evaluate_scores_a_whole_set_whatever_limit_the_run_had(cli, corpus, tmp_path, split, limit):
    cli("train", **quick_settings(corpus, tmp_path, generation_max_length=4, num_beams=1, **{limit: 2}))
    assert f"The {split} set is 12 pairs" in cli("evaluate", tmp_path, dataset_name=corpus, split=split)[2]
