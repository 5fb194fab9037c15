"""`compare`, its rules for faults and its page, and several references."""

import json
import shutil
import tracemalloc
from html.parser import HTMLParser

import pytest
import sacrebleu
from helpers import text_pairs
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.significance import PairedTest

import hf_clr
from hf_clr.scoring.faults import FAULTS
from hf_clr.scoring.metrics import Counts

SOURCES, TARGETS = map(list, zip(*text_pairs(40), strict=True))
OTHERS = [target.replace("the", "one") for target in TARGETS]
WORSE = [" ".join(target.split()[row % 3 :]) for row, target in enumerate(OTHERS)]
BETTER = [target.replace("dog", "hound") for target in TARGETS]


def write(folder, **texts):
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return [folder / name for name in texts]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_scores_and_p_values_are_sacrebleus(tmp_path, cli):
    *systems, one, two = write(tmp_path, a=WORSE, b=BETTER, c=[*WORSE, ""], one=TARGETS, two=OTHERS)
    status, output, _ = cli("compare", *systems, "--json", "--references", one, two, output_dir=tmp_path / "out")
    found = json.loads(output)["systems"]
    for key, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        test = PairedTest([("a", WORSE), ("b", BETTER)], {key: metric}, [TARGETS, OTHERS], test_type="bs")
        expected = [*test()[1].values()][1]
        assert [(found[name][key], found[name][f"{key}_p_value"]) for name in "ab"] == [
            (result.score, result.p_value) for result in expected
        ]
        assert found["c"][f"{key}_p_value"] == 1
    assert status == 0 and found["a"]["copied_sources"] is None
    printed = cli("compare", *systems, references=one, output_dir=tmp_path / "out")[1]
    assert f"{sacrebleu.corpus_bleu(BETTER, [TARGETS]).score:.2f} ±" in printed and "nrefs:1" in printed


@pytest.mark.slow
def test_runs_bring_their_own_test_set(finished_run, corpus, tmp_path, refusal):
    other = shutil.copytree(finished_run, tmp_path / "other", ignore=shutil.ignore_patterns("checkpoint-*"))
    results = hf_clr.compare(finished_run, other, corpus / "test.de", output_dir=tmp_path / "out")
    stored, systems = json.loads((finished_run / "all_results.json").read_text()), results["systems"]
    assert (systems["other"]["bleu"], systems["other"]["chrf"]) == (stored["test_bleu"], stored["test_chrf"])
    assert systems["test.de"]["copied_sources"] == 12 and systems["other"]["copied_sources"] == 0
    assert (corpus / "test.de").read_text().splitlines()[0] in Page(tmp_path / "out" / "index.html").text
    (other / "test_sources.txt").write_text("Anders\n" * 12)
    assert "different sentences" in refusal("compare", finished_run, other, output_dir=tmp_path / "out")


def test_the_page_keeps_markup_as_text_and_needs_no_other_file(tmp_path):
    nasty = '<script>alert("x")</script> <img src=x onerror=alert(1)> &amp;'
    texts = {"<i>a": [nasty, "א"], "b": ["x y", "ב"], "references": [f"x y {nasty}"[:9], "ב"], "sources": [nasty, "中"]}
    *systems, references, sources = write(tmp_path, **texts)
    hf_clr.compare(systems, references=references, sources=sources, output_dir=tmp_path, target_lang='"><u>')
    page = Page(tmp_path / "index.html")
    assert nasty in page.text and "<i>a" in page.text and not page.tags & {"script", "img", "i", "u", "link"}
    assert page.attributes <= {"lang", "dir", "charset", "name", "content", "class"}


def test_the_page_leads_with_the_widest_gap_and_groups_by_length(tmp_path):
    long = " ".join(f"word{number}" for number in range(25))
    a, b, references = write(tmp_path, a=["a b c d", long], b=["a b c e", "no"], references=["a b c d", long])
    hf_clr.compare(a, b, references=references, output_dir=tmp_path)
    text = Page(tmp_path / "index.html").text
    differing = text[text.index("differ most") :]
    assert differing.index("Line 2") < differing.index("Line 1") and "Words1–1021–30" in text and "a100.0100.0" in text


def test_compare_refuses_what_it_cannot_compare_or_must_not_replace(tmp_path, refusal):
    a, short, page = write(tmp_path, a=TARGETS, short=TARGETS[1:], **{"index.html": ["mine"]})
    out = tmp_path / "out"
    assert "--references" in refusal("compare", a, a, output_dir=out)
    assert "has 40 and" in refusal("compare", a, short, references=a, output_dir=out)
    assert "no test_translations.txt" in refusal("compare", tmp_path, references=a, output_dir=out)
    assert "Cannot read" in refusal("compare", a, tmp_path / "missing", references=a, output_dir=out)
    assert "empty" in refusal("compare", a, references=a, output_dir="")
    assert "did not write" in refusal("compare", a, references=a, output_dir=tmp_path)
    assert page.read_text() == "mine\n" and not out.exists()


@pytest.mark.parametrize(
    ("source", "reference", "translation", "expected"),
    [
        ("Ein Hund rennt.", "A dog runs.", "A dog dog dog runs.", ["loops"]),
        ("Ein Hund rennt.", "A dog runs.", "A dog in a hat in a hat.", ["loops"]),
        ("Ein Hund rennt.", "A dog runs.", "A dog runsnsnsnsnsns.", ["loops"]),
        ("Nein, nein, nein!", "No, no, no!", "No no no.", []),
        ("He runs.", "他在跑步。", "他在跑步跑步跑步。", ["loops"]),
        ("Ein Hund rennt im Park.", "A brown dog runs in the park.", "A brown dog.", ["omissions"]),
        ("Ja.", "Yes.", "", ["omissions"]),
        ("Ein Hund rennt.", "A dog runs.", "ein Hund rennt", ["copied_sources"]),
        ("Angela Merkel", "Angela Merkel", "Angela Merkel", []),
        ("Es sind 3 Hunde.", "There are 3 dogs.", "There are 4 dogs.", ["changed_numbers"]),
        ("Es sind 3 Hunde.", "There are 3 dogs.", "There are three dogs.", []),
        ("Im Jahr 1999.", "In the year 1999.", "In the year.", ["changed_numbers"]),
        ("Nur 1.200,50 Euro", "Only 1,200.50 euros", "Only 1200.5 euros", []),
        ("Nur 3,5 Meter", "Only 3.5 metres", "Only 35 metres", ["changed_numbers"]),
        ("Um 15 Uhr", "At 3 pm", "At 15 hours", []),
    ],
)
def test_faults(source, reference, translation, expected):
    assert [name for name, fault in FAULTS.items() if fault.is_in(translation, [reference], source)] == expected


@given(st.text("ab 12.,中"), st.text("ab 12.,中"))
def test_a_reference_has_no_fault(reference, source):
    assert not reference.strip() or not any(fault.is_in(reference, [reference], source) for fault in FAULTS.values())


@pytest.mark.slow
def test_evaluate_takes_several_references(finished_run, tmp_path, cli, refusal):
    translations, sources, *references = write(tmp_path, a=WORSE, de=SOURCES, one=TARGETS, two=OTHERS)
    scores = json.loads(cli("evaluate", "--json", "--references", *references, translations=translations)[1])
    assert (
        scores["bleu"] == sacrebleu.corpus_bleu(WORSE, [TARGETS, OTHERS]).score
        and "nrefs:2" in scores["bleu_signature"]
    )
    assert scores["chrf"] == sacrebleu.corpus_chrf(WORSE, [TARGETS, OTHERS]).score
    own = hf_clr.Translator.load(finished_run, num_beams=1).translate_test_set(SOURCES)
    scores = hf_clr.evaluate(finished_run, sources=sources, references=references, num_beams=1, device="cpu")
    assert scores["chrf"] == sacrebleu.corpus_chrf(own, [TARGETS, OTHERS]).score
    assert "--sources" in refusal("evaluate", finished_run, references=references[0])


@pytest.mark.slow
def test_the_bootstrap_holds_one_resample_at_a_time():
    lines = [f"a {number % 7}" for number in range(3000)]
    tracemalloc.start()
    metric = sacrebleu.CHRF(references=[lines])
    for system in (lines, lines[::-1]):
        Counts(metric, system).resampled()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20
