"""Limits on length, n-best lists, sampling and the loss of given pairs, from a model and from its export."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import marian, text_pairs, write_pairs
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_clr
from hf_clr.decoding.engine import corpus_length_ratio, length_limit
from hf_clr.decoding.generation import with_settings
from hf_clr.decoding.transformers_engine import TransformersEngine

pytestmark = pytest.mark.slow

SOURCES, TARGETS = map(list, zip(*text_pairs(5), strict=True))


@pytest.fixture(scope="module", params=["run", "export"])
def model(request, finished_run, tmp_path_factory):
    return finished_run if request.param == "run" else hf_clr.export(finished_run, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def stock(finished_run):
    return [kind.from_pretrained(finished_run) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer)]


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("forced_end", [0, None])
def test_each_source_stops_where_generate_would_stop_it_alone(stock, beams, forced_end):
    network, sources = marian(init_std=0.5), [[3, 4, 5, 6, 7, 8, 0], [5, 6, 0], [9, 0]]
    network.final_logits_bias[0, 0] = -99  # It never ends a sentence.
    network.generation_config.update(num_beams=beams, forced_eos_token_id=forced_end)
    tokenizer = type("Ids", (), {"pad_token_id": 23, "eos_token_id": 0, "padding_side": "right"})
    alone = [network.eval().generate(torch.tensor([ids]), max_length=3 * len(ids) + 10)[0] for ids in sources]
    expected = [ids[1 : None if forced_end is None else -1].tolist() for ids in alone]
    assert (
        TransformersEngine(network, tokenizer).generate(
            sources, with_settings(network.generation_config, max_length=64)
        )
        == expected
    )


def test_an_exports_limit_does_not_depend_on_the_batch(finished_run, tmp_path, stock):
    network = AutoModelForSeq2SeqLM.from_pretrained(finished_run)
    network.final_logits_bias[0, 0] = -99
    for part in (network, stock[1]):
        part.save_pretrained(tmp_path / "model")
    engine = hf_clr.Translator.load(hf_clr.export(tmp_path / "model", tmp_path / "served")).engine
    assert [*map(len, engine.generate([[5, 6, 7, 0], [5, 0]], engine.generation))] == [20, 14]


@pytest.mark.parametrize(("stored", "limit"), [({"max_length": 20}, 20), ({"max_new_tokens": 6}, 7)])
def test_a_stored_limit_is_kept(finished_run, tmp_path, stored, limit):
    folder = shutil.copytree(finished_run, tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))
    settings = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(settings | stored))
    for one in (folder, hf_clr.export(folder, tmp_path / "served")):
        assert hf_clr.Translator.load(one).generation.max_length == limit


@pytest.mark.parametrize("penalty", [1.0, 0.5])
def test_n_best_has_the_scores_of_beam_search(model, stock, cli, tmp_path, penalty):
    (tmp_path / "input").write_text(f"{SOURCES[0]}\n\n")
    status, output, _ = cli("translate", model, tmp_path / "input", "--json", n_best=4, length_penalty=penalty)
    first, blank = map(json.loads, output.splitlines())
    network, tokenizer = stock
    wanted = {"num_return_sequences": 4, "output_scores": True, "return_dict_in_generate": True}
    expected = network.generate(**tokenizer(SOURCES[0], return_tensors="pt"), length_penalty=penalty, **wanted)
    texts = tokenizer.batch_decode(expected.sequences, skip_special_tokens=True)
    assert status == 0 and first["source"] == SOURCES[0] and [one["text"] for one in first["translations"]] == texts
    scores = [one["score"] for one in first["translations"]]
    assert scores == pytest.approx(expected.sequences_scores.tolist(), abs=0.02)
    assert blank == {"source": "", "translations": [{"text": "", "score": 0}], "warnings": []}


def test_a_split_line_has_n_best_too_and_the_beam_widens(model):
    translator = hf_clr.Translator.load(model, n_best=6, split_sentences="always")
    *parts, whole = (row["translations"] for row in translator.alternatives([*SOURCES[:2], " ".join(SOURCES[:2])]))
    means = sorted(((one["score"] + two["score"]) / 2 for one in parts[0] for two in parts[1]), reverse=True)
    assert [one["score"] for one in whole] == pytest.approx(means[:6], abs=1e-4)
    assert whole[0]["text"] == translator([" ".join(SOURCES[:2])])[0]


def test_samples_vary_with_the_temperature(model):
    def samples(temperature, **options):
        (row,) = hf_clr.translate(model, SOURCES[:1], do_sample=True, temperature=temperature, n_best=8, **options)
        scores = [one["score"] for one in row["translations"]]
        assert len(scores) == 8 and scores == sorted(scores, reverse=True)
        return {one["text"] for one in row["translations"]}

    assert samples(0.001) == {*hf_clr.translate(model, SOURCES[:1], num_beams=1)}
    assert len(samples(2)) > 4 and len(samples(2, num_beams=8)) > 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"n_best": 2}, "needs --json"),
        ({"temperature": 2}, "only with do_sample"),
        ({"temperature": "nan"}, "temperature must be"),
        ({"split_sentences": "allways"}, "Did you mean 'always'"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"generation_max_length": 9999}, "512 positions"),
    ],
)
def test_bad_decoding_settings(model, corpus, refusal, flags, cause):
    assert cause in refusal("translate", model, corpus / "test.de", **flags)


def test_bad_keywords(finished_run):
    for keywords, cause in [({"n_best": 3, "num_beams": 2}, "cannot be more"), ({"num_beam": 2}, "Did you mean")]:
        with pytest.raises(hf_clr.UsageError, match=cause):
            hf_clr.translate(finished_run, SOURCES, **keywords)
    with pytest.raises(hf_clr.UsageError, match="Sentence 2 is not text"):
        hf_clr.translate(finished_run, ["Hund", float("nan")])


def test_score_gives_each_pairs_loss_in_order(model, stock, cli, tmp_path):
    network, tokenizer = stock
    pairs = [*zip(SOURCES, TARGETS, strict=True), ("", "The dog"), (SOURCES[0], "")]
    batches = (tokenizer(source, text_target=target or " ", return_tensors="pt") for source, target in pairs)
    expected = [network(**batch).loss.item() for batch in batches]
    write_pairs(tmp_path, "pairs", [*pairs, ("Hund " * 600, "dog " * 600)])
    files = {"sources": tmp_path / "pairs.de", "targets": tmp_path / "pairs.en"}
    status, output, errors = cli("score", model, **files)
    losses = [*map(float, output.splitlines())]
    assert status == 0 and losses[:-1] == pytest.approx(expected, abs=0.01) and "Line 8 is longer" in errors
    assert hf_clr.score(model, **files) == pytest.approx(losses, abs=1e-5)
    assert hf_clr.score(model, SOURCES, TARGETS) == pytest.approx(losses[:5], abs=1e-4)


def test_score_refuses_files_that_are_out_of_step(finished_run, corpus, refusal):
    sides = {"sources": corpus / "train.de", "targets": corpus / "test.en"}
    assert "has 240 and" in refusal("score", finished_run, **sides)
    assert "input itself" in refusal("score", finished_run, output_file=corpus / "test.en", **sides)


def with_bias(run, folder, biases):
    """A copy of the run whose model leans so far to each of these tokens."""
    folder = shutil.copytree(run, folder, ignore=shutil.ignore_patterns("checkpoint-*"))
    network = AutoModelForSeq2SeqLM.from_pretrained(folder)
    for token, bias in biases.items():
        network.final_logits_bias[0, token] = bias
    network.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_model_never_writes_its_unknown_token_and_the_line_is_named(finished_run, stock, tmp_path, is_exported):
    folder = with_bias(finished_run, tmp_path / "model", {stock[1].unk_token_id: 50})
    folder = hf_clr.export(folder, tmp_path / "served") if is_exported else folder
    translator = hf_clr.Translator.load(folder, num_beams=1)
    (found,) = translator.translate_with_warnings(SOURCES[:1])
    assert found.text.strip() and any("vocabulary lacks" in warning for warning in found.warnings)
    assert translator.generation.num_beams == 1


def test_the_limit_on_length_follows_the_corpus_and_can_be_raised(finished_run, stock, tmp_path):
    word = stock[1](text_target="the")["input_ids"][0]
    folder = with_bias(finished_run, tmp_path / "model", {word: 200})
    profile = json.loads((folder / "translation.json").read_text())
    tokens = len(stock[1](SOURCES[0])["input_ids"])

    def words(ratio, **options):
        (folder / "translation.json").write_text(json.dumps(profile | {"length_ratio": ratio, "retry_loops": False}))
        return len(hf_clr.translate(folder, SOURCES[:1], num_beams=1, **options)[0].split())

    assert words(5.0) - words(3.0) == 2 * tokens
    assert words(3.0, generation_max_length=150) == 148  # The limit counts the start and the end.
    assert corpus_length_ratio([20] * 100, [25] * 99 + [400]) == 3
    assert length_limit([0] * 20, 512, corpus_length_ratio([20] * 100, [120] * 100)) > 120


def test_the_command_names_and_counts_the_lines_that_fail(finished_run, cli, refusal, tmp_path):
    (text := tmp_path / "input").write_text(f"{SOURCES[0]}\n\n猫\n")
    _, output, errors = cli("translate", finished_run, text, "--json")
    warnings = [json.loads(line)["warnings"] for line in output.splitlines()]
    assert warnings[:2] == [[], []] and "cannot hold 猫" in warnings[2][0]
    assert "Lines with warnings: 1 of 3." in errors
    _, _, errors = cli("translate", finished_run, text)
    assert f"Line 3: {warnings[2][0]}" in errors and "Lines with warnings: 1 of 3." in errors
    assert "Markdown" in refusal("translate", finished_run, tmp_path / "README.md")


@pytest.mark.slow
def test_threads_share_a_translator_and_its_model_stays_as_it_was(finished_run):
    translator = hf_clr.Translator.load(finished_run, num_beams=2, n_best=2, generation_max_length=12)
    own = translator.engine.generation.to_dict()
    precision = torch.backends.mkldnn.matmul.fp32_precision
    calls = [
        lambda: translator(SOURCES),
        lambda: translator.alternatives(SOURCES),
        lambda: translator.try_out(SOURCES, {"no_repeat_ngram_size": 1, "num_beams": 5}),
        lambda: translator.try_out(SOURCES, {"max_length": 3}),
    ]
    alone = [call() for call in calls]
    with ThreadPoolExecutor(len(calls)) as threads:
        together = list(threads.map(lambda call: call(), calls * 4))
    assert together == alone * 4 and alone[0] != alone[3]
    assert translator.engine.generation.to_dict() == own
    assert torch.backends.mkldnn.matmul.fp32_precision == precision
