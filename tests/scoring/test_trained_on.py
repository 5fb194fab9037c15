"""No score is of pairs that the model, or a model before it, was trained on."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, TINY, text_pairs, write_pairs, write_table
from hypothesis import given
from hypothesis import strategies as st

import hf_clr
from hf_clr.corpora.holding_out import hold_out
from hf_clr.data.languages import preparer
from hf_clr.data.trained_on import TrainedOn, sentence_hashes

PAIRS = text_pairs(260)
QUICK = {"max_steps": 2, "learning_rate": 1e-3, "generation_max_length": 8}


def lines(path):
    return path.read_text().splitlines()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """One table of 200 pairs, with columns that only the run's settings name."""
    folder = tmp_path_factory.mktemp("base")
    table = write_table(folder / "pairs.tsv", PAIRS[:200], ("was", "became"))
    columns = {"source_column": "was", "target_column": "became"}
    hf_clr.train(dataset_name=table, **TINY | QUICK | columns, save_steps=1, output_dir=folder / "run")
    return folder / "run"


def descendant(kind, base, folder):
    if kind == "average":
        return hf_clr.average(base, folder, last=2)
    if kind == "link":
        folder.symlink_to(base / "checkpoint-2")
        return folder
    if kind == "copy":
        return shutil.copytree(base / "checkpoint-2", folder)
    hf_clr.train(continue_from=base, max_steps=1, output_dir=folder / "further")
    return hf_clr.export(folder / "further", folder / "served")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["average", "link", "copy", "exported continuation"])
def test_whatever_is_made_from_a_run_is_scored_on_its_test_set_even_in_a_grown_corpus(base, tmp_path, kind):
    model = descendant(kind, base, tmp_path / "model")
    grown = write_table(tmp_path / "grown.tsv", [PAIRS[250], *PAIRS[:200]], ("was", "became"))
    own = hf_clr.evaluate(model, sources=base / "test_sources.txt", references=base / "test_references.txt")
    assert hf_clr.evaluate(model, dataset_name=grown) == own and "trained_on_share" not in own


@pytest.mark.slow
def test_a_run_with_a_named_validation_set_is_scored_on_its_own_test_set(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    write_pairs(corpus, "train", PAIRS[:200])
    write_pairs(tmp_path, "dev", PAIRS[200:204])
    run = hf_clr.train(
        dataset_name=corpus, validation_file=tmp_path / "dev", **TINY | QUICK, output_dir=tmp_path / "run"
    )
    assert hf_clr.evaluate(tmp_path / "run", dataset_name=corpus)["chrf"] == run["test_chrf"]


@pytest.mark.slow
def test_fine_tuning_holds_out_nothing_that_any_ancestor_learned(base, tmp_path):
    learned = {source for source, _ in PAIRS[:200]} - {*held_out(base)}
    table = write_table(tmp_path / "more.tsv", PAIRS)
    for parent, name in ((base, "child"), (tmp_path / "child", "grandchild")):
        hf_clr.train(
            model_name_or_path=parent, dataset_name=table, **QUICK, split_seed=len(name), output_dir=tmp_path / name
        )
        assert len(held_out(tmp_path / name)) == 26 and not learned & {*held_out(tmp_path / name)}
        learned |= {source for source, _ in PAIRS} - {*held_out(tmp_path / name)}


def held_out(run):
    return [
        source
        for pairs in json.loads((run / "held_out_pairs.json").read_text())["de:en"].values()
        for source, _ in pairs
    ]


@pytest.mark.slow
def test_a_named_set_gets_its_share_of_trained_on_pairs_and_the_score_without_them(base, tmp_path, cli):
    seen = [pair for pair in PAIRS[:200] if pair[0] not in held_out(base)][:3]
    write_pairs(tmp_path, "mixed", [*((source.upper(), target) for source, target in seen), *PAIRS[200:209]])
    write_pairs(tmp_path, "new", PAIRS[200:209])
    mixed, new = (hf_clr.evaluate(base, test_file=tmp_path / name) for name in ("mixed", "new"))
    assert mixed["trained_on_share"] == 0.25 and mixed["unseen_chrf"] == pytest.approx(new["chrf"])
    expected = f"25.0% of the set was trained on, and without that it is {new['chrf']:.2f}"
    assert expected in cli("evaluate", base, test_file=tmp_path / "mixed")[1]


@pytest.mark.slow
def test_no_set_is_drawn_for_a_model_that_has_lost_its_record(base, tmp_path, refusal):
    model = hf_clr.average(base, tmp_path / "mean", last=1)
    (model / "trained_on.npz").unlink()
    write_pairs(tmp_path, "train", PAIRS)
    assert "trained_on.npz" in refusal("evaluate", model, train_file=tmp_path / "train")
    (model / "trained_on.npz").write_text("PK")
    assert "trained_on.npz is damaged" in refusal("evaluate", model, train_file=tmp_path / "train")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finished", "finished/checkpoint-12", "export"])
def test_a_stored_model_with_no_record_gets_it_from_its_corpus_wherever_that_is(name):
    stored = ROOT / "tests/stored/format-1-682eec7"
    texts = {"sources": stored / "finished/test_sources.txt", "references": stored / "finished/test_references.txt"}
    expected = hf_clr.evaluate(stored / name, **texts) | {"held_out": True}  # Only the corpus can tell that.
    assert hf_clr.evaluate(stored / name, dataset_name=stored / "pairs.tsv") == expected


@pytest.mark.slow
def test_a_language_models_average_is_scored_on_the_lines_that_were_held_out(tmp_path):
    (text := tmp_path / "text.txt").write_text("".join(f"{source}\n" for source, _ in PAIRS[:100]))
    small = {
        "embedding_size": 4,
        "hidden_size": 4,
        "per_device_train_batch_size": 2,
        "max_steps": 2,
        "learning_rate": 1e-2,
    }
    results = hf_clr.train_lm(dataset_name=text, **small, output_dir=tmp_path / "run")
    mean = hf_clr.average(tmp_path / "run", tmp_path / "mean", last=1)
    text.write_text(f"{text.read_text()}One more line.\n")
    assert hf_clr.evaluate(mean, dataset_name=text)["perplexity"] == pytest.approx(results["test_perplexity"])
    assert 0.8 < hf_clr.evaluate(mean, test_file=text)["trained_on_share"] < 0.95


@pytest.mark.parametrize("text", ['Er sagt: „Geht’s?“ – "Ja" … 5,50 €', "ÉCOLE d'été (n° 3)", "他说：“你好！”"])
def test_a_sentence_is_known_again_after_any_preparation(text):
    assert sentence_hashes([text]) == sentence_hashes([preparer("de", True, True)(text)])


@given(st.sets(st.integers(0, 99)), st.integers(0, 9))
def test_a_draw_never_has_a_learned_sentence_and_is_as_large_as_the_rest_allows(known, seed):
    learned = TrainedOn(np.unique(sentence_hashes(PAIRS[row][0] for row in known)))
    sets = hold_out(
        ((pair[0], pair) for pair in PAIRS[:100]), dict.fromkeys(("validation", "test")), set(), seed, learned
    )
    drawn = [pair for pairs in sets.values() for pair in pairs]
    assert not {*drawn} & {PAIRS[row] for row in known} and len(drawn) == min(10, 100 - len(known))
