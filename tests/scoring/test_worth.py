"""A test score comes with its interval, its score by chance and, where it would mislead, with plain words."""

import random

import pytest
import sacrebleu
from helpers import ROOT, TINY, text_pairs, write_pairs, write_table
from hypothesis import given
from hypothesis import strategies as st

import hf_clr
from hf_clr.cli.summary import print_run
from hf_clr.data.trained_on import bare_form
from hf_clr.runs.caveats import caveats
from hf_clr.runs.folder import RunFolder
from hf_clr.runs.protocol import Scored
from hf_clr.runs.results import with_test
from hf_clr.scoring.worth import other_rows

PAIRS = text_pairs(80)
SOURCES = [source for source, _ in PAIRS]
TARGETS = [target for _, target in PAIRS]
FLAWED = [" ".join(target.split()[row % 3 :]) for row, target in enumerate(TARGETS)]
QUICK = {"max_steps": 1, "learning_rate": 1e-3, "generation_max_length": 6}


def files(folder, **texts):
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return {name: folder / name for name in texts}


@given(st.lists(st.text("abAB .", max_size=6), min_size=1))
def test_each_sentence_is_paired_with_another_that_is_next_to_it_in_length(sentences):
    forms = [bare_form(sentence) for sentence in sentences]
    rows = other_rows(sentences)
    assert len(rows) == (len(forms) if len(set(forms)) > 1 else 0)
    for own, row in zip(forms, rows, strict=False):
        shorter, longer = sorted([len(own), len(forms[row])])
        assert forms[row] != own
        assert not any(shorter < len(form) < longer for form in forms)


def test_the_interval_is_sacrebleus(tmp_path):
    scores = hf_clr.evaluate(**files(tmp_path, translations=FLAWED, references=TARGETS))
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        expected = metric.corpus_score(FLAWED, [TARGETS], n_bootstrap=1000)
        low, high = scores[f"{name}_low"], scores[f"{name}_high"]
        assert low < expected.score < high
        assert (high - low) / 2 == pytest.approx(expected._ci, abs=1e-3)


def test_the_score_by_chance_is_against_the_references_of_sources_of_like_length(tmp_path):
    sources = ["ja", "a" * 30, "nein", "b" * 31]
    scores = hf_clr.evaluate(**files(tmp_path, sources=sources, translations=FLAWED[:4], references=TARGETS[:4]))
    swapped = [TARGETS[row] for row in (2, 3, 0, 1)]
    assert scores["chance_chrf"] == pytest.approx(sacrebleu.corpus_chrf(FLAWED[:4], [swapped]).score)
    assert scores["chance_bleu"] == pytest.approx(sacrebleu.corpus_bleu(FLAWED[:4], [swapped]).score)
    assert "only a rough guide" in caveats(scores)[0]


@pytest.mark.parametrize("ignores_source", [True, False])
def test_fluent_text_that_ignores_its_source_is_called_near_chance(tmp_path, cli, ignores_source):
    translations = random.Random(0).sample(TARGETS, len(TARGETS)) if ignores_source else FLAWED
    texts = files(tmp_path, sources=SOURCES, translations=translations, references=TARGETS)
    scores = hf_clr.evaluate(**texts)
    printed = cli("evaluate", **texts)[1]
    assert scores["near_chance"] == ignores_source == ("little above chance" in printed)
    interval = f"95% interval {scores['chrf_low']:.2f} to {scores['chrf_high']:.2f}"
    assert f"chrF: {scores['chrf']:.2f}  ({interval}; by chance {scores['chance_chrf']:.2f};" in printed
    assert printed.count("Translation: ") == 3
    assert f"{SOURCES[40]}\n  Translation: {translations[40]}\n  Reference:   {TARGETS[40]}\n" in printed

    test = Scored({f"test_de-en_{name}": score for name, score in scores.items()})
    verdict = with_test({"useless": False, "verdict": "usable"}, test, None)["verdict"]
    assert ("de-en translations are little above chance" in verdict) if ignores_source else verdict == "usable"


def test_an_example_is_short_and_cannot_steer_the_terminal(tmp_path, cli):
    printed = cli("evaluate", **files(tmp_path, translations=["a\x1b[2Jb" + "c" * 999], references=["abc"]))[1]
    assert "a [2Jb" in printed
    assert "c" * 201 not in printed
    assert "chance" not in printed


@pytest.mark.parametrize("blank_first", [False, True])
def test_a_blank_line_among_references_is_no_reference(tmp_path, blank_first):
    short = [" ".join(target.split()[:4]) for target in TARGETS[:9]]
    partial = [FLAWED[0], "", " ", *FLAWED[3:6], "", "", ""]
    paths = files(tmp_path, short=short, whole=TARGETS[:9], partial=partial)
    references = [paths["partial"], paths["whole"]] if blank_first else [paths["whole"], paths["partial"]]
    variable = [TARGETS[:9], [line.strip() or None for line in partial]]
    evaluated = hf_clr.evaluate(translations=paths["short"], references=references)
    compared = hf_clr.compare(paths["short"], references=references, output_dir=tmp_path / "page")["systems"]["short"]
    for scores in (evaluated, compared):
        assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(short, variable).score)
        assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(short, variable).score)


@pytest.mark.slow
@pytest.mark.parametrize("is_cut", [True, False])
def test_a_test_set_that_was_cut_from_the_corpus_is_called_so_wherever_the_model_goes(tmp_path, cli, is_cut):
    write_pairs(tmp_path, "other", PAIRS[70:])
    corpus = {"dataset_name": write_table(tmp_path / "pairs.tsv", PAIRS[:70])}
    corpus |= {} if is_cut else {"test_file": tmp_path / "other"}
    run = tmp_path / "run"
    printed = cli("train", **TINY | QUICK | corpus, output_dir=run)[1]
    for text in (printed, (run / "README.md").read_text()):
        assert ("say nothing of other text" in text) == is_cut
    assert printed.count("Source: ") == 3
    assert "by chance" in printed
    assert not any(source in (run / "all_results.json").read_text() for source in SOURCES)

    further = hf_clr.train(continue_from=run, max_steps=1, output_dir=tmp_path / "further")
    assert further.get("test_held_out", False) == is_cut
    assert {name for name in further if name.startswith("before_test")} == {"before_test_bleu", "before_test_chrf"}
    assert hf_clr.evaluate(tmp_path / "further", **corpus).get("held_out", False) == is_cut
    assert "held_out" not in hf_clr.evaluate(run, test_file=tmp_path / "other")


@pytest.mark.parametrize("name", ["format-1/run", "format-1-682eec7/finished", "format-2/finished"])
def test_a_stored_run_without_these_results_is_still_summarised(name, capsys):
    run = ROOT / "tests/stored" / name
    print_run(RunFolder(run).results() | {"output_dir": str(run), "failed": False})
    printed = capsys.readouterr().out
    assert "Test chrF: " in printed
    assert printed.count("Reference: ") == 3
    assert "chance" not in printed
