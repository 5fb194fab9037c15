"""Lines as people write them: paragraphs, lists, emoji and names."""

import json
import re
import shutil
from itertools import pairwise

import pytest
from helpers import TINY, line_translator, text_pairs, through, write_pairs
from hypothesis import given
from hypothesis import strategies as st

import hf_clr
from hf_clr.decoding.hypotheses import Hypothesis
from hf_clr.decoding.text.sentences import Splitter

SOURCES = [source for source, _ in text_pairs(12)]


def bracket(text):
    return f"<{text}>"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Dr. Kurz kam am 3. Mai, z. B. ca. 5 Mal. Gut!", "<Dr. Kurz kam am 3. Mai, z. B. ca. 5 Mal.> <Gut!>"),
        ("\t - Eins.  Zwei. ", "\t - <Eins.>  <Zwei.> "),
        ("  12. Tür auf", "  12. <Tür auf>"),
        ("> * [x] a) Fertig", "> * [x] a) <Fertig>"),
        ("•Punkt", "•<Punkt>"),
        ("z. B. so", "<z. B. so>"),
        ("3.5 Meter", "<3.5 Meter>"),
        ("-5 Grad", "<-5 Grad>"),
        ("---", "---"),
        (" 2.", " 2."),
        (">>en<< Eins. Zwei.", "<>>en<< Eins.> <>>en<< Zwei.>"),
        ("Im 19. Jahrhundert, um 1850. Danach.", "<Im 19. Jahrhundert, um 1850.> <Danach.>"),
        ("Eins.\u2028Zwei.\rDrei.", "<Eins.>\u2028<Zwei.>\r<Drei.>"),
        ('Er rief: "Komm heute. Es regnet."', '<Er rief: "Komm heute.> <Es regnet.">'),
        ('Er rief: "Komm sofort zu mir. Es regnet sehr."', '<Er rief: "Komm sofort zu mir.> <Es regnet sehr.">'),
        ("ein mann steht am ufer . zwei hunde rennen .", "<ein mann steht am ufer .> <zwei hunde rennen .>"),
        ("Es kommen gleich alle vom Bahnhof. 5 von uns.", "<Es kommen gleich alle vom Bahnhof.> <5 von uns.>"),
        ("😀 Gut so. 👍🏽", "😀 <Gut so.> 👍🏽"),
        ("Ein 🐕 läuft 🇩🇪.", "<Ein läuft.> 🐕🇩🇪"),
        ("Er sagt „Tu\u0308r“\u2009– gut…", '<Er sagt "Tür" - gut...>'),
        ("Heute kommt 李 明 mit Łukasz.", "<Heute kommt 李 明 mit Łukasz.>"),
    ],
)
def test_what_the_model_is_given_and_what_is_kept(line, expected):
    assert through(bracket, line) == expected


def test_auto_splits_only_long_lines_and_never_splits_none():
    short, long = "Eins. Zwei.", "Der erste Satz ist lang. Der zweite ist es auch."
    assert [through(bracket, line, mode="auto").count("<") for line in (short, long)] == [1, 2]
    assert through(bracket, f"- {long}", mode="never") == f"- <{long}>"


def test_a_closing_tag_stays_with_its_sentence():
    assert through(lambda text: f"[{text}]", "<b>Hi.</b> Two.", "en") == "<b>[Hi.]</b> [Two.]"
    assert through(lambda text: text[::-1], "<b>Hi.</b> Two.", "en", reads_markup=True) == "<b>.iH</b> .owT"


def test_spaces_between_sentences_follow_the_target():
    assert [text for _, text in Splitter("zh", "always", bool)("你好。他来了！")] == ["你好。", "他来了！"]
    assert through(lambda text: f"{text[:-1]}.", "Eins。Zwei。", "zh") == "Eins. Zwei."
    assert through(lambda text: f"{text[:-1]}。", "Eins. Zwei.") == "Eins。Zwei。"


@pytest.mark.parametrize(
    ("model", "line", "expected", "report"),
    [
        (lambda text: "tom comes ." if "Tom" in text else "?", "Da kommt Иван.", "Иван comes .", ""),
        (lambda text: "17 kom." if "17" in text else "Tomas kom.", "Da kommt Иван.", "Иван kom.", ""),
        (
            lambda text: "Tom or Tom." if "Tom" in text else text[:9],
            "Da kommt Ян.",
            "Da kommt Ян.",
            "by its position: Ян",
        ),
        (lambda text: "He lives in.", "Er wohnt in Łódź.", "He lives in Łódź.", "by its position: Łódź"),
        (lambda text: text.upper(), "Ein čevap.", "EIN CEVAP.", ""),
        (lambda text: "Five!", "Я, ω und Ł, Ж oder ☃ ‰ mit 李!", "Я ω Ł Ж Five ‰ 李! ☃", "by its position"),
        (lambda text: "For 17." if text == "Für 17." else "?", "Für 5,50 €.", "For 5,50 €.", ""),
        (lambda text: "A man.", "Ein Mann mit 5€.", "A man 5€.", "by its position: 5€"),
        (lambda text: "A man.", "Ein Mann. Привет!", "A man. Привет!", "copied"),
    ],
)
def test_what_the_model_cannot_read_takes_its_stand_ins_place_or_else_its_own(model, line, expected, report):
    ((found,),) = line_translator()([line], lambda texts, _: [[Hypothesis(model(text))] for text in texts], False)
    assert found.text == expected
    assert report in " ".join(found.notes) and bool(found.notes) == bool(report)


@given(st.lists(st.sampled_from([*' \t.!?"(-1😀。„李\n', "Hund", "z. B.", "3. ", "ab", "</b>"])).map("".join))
def test_a_model_that_copies_loses_nothing(line):
    output = through(str, line)
    plain = [sorted("".join(text.replace("„", '"').lower().split())) for text in (line, output)]
    assert plain[0] == plain[1] and re.sub(r"[^\t\n]", "", output) == re.sub(r"[^\t\n]", "", line)


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_a_paragraph_is_translated_as_its_sentences_are(finished_run, tmp_path, caplog, is_exported):
    translator = hf_clr.Translator.load(hf_clr.export(finished_run, tmp_path) if is_exported else finished_run)
    one_by_one, paragraph = translator(SOURCES), " ".join(SOURCES)
    assert translator([f"  1. {paragraph} 🎉"]) == [f"  1. {' '.join(one_by_one)} 🎉"]
    assert translator.translate_test_set([paragraph]) != [" ".join(one_by_one)]
    assert translator([" ".join(SOURCES[:2])]) == [" ".join(one_by_one[:2])]
    assert "猫" in translator(["Der Hund sieht die Kat猫ze."])[0]
    assert translator(["", "猫"]) == ["", "猫"] and "Line 2: The model's vocabulary cannot hold 猫" in caplog.text


@pytest.mark.slow
def test_a_run_records_how_long_its_sources_were(finished_run, corpus):
    translator = hf_clr.Translator.load(next(finished_run.glob("checkpoint-*")))
    lengths = sorted(map(len, translator.encoder.sources((corpus / "train.de").read_text().splitlines())))
    assert translator.profile.long_source_tokens == lengths[-3]  # Two of 240 are the longest 1%.
    assert translator.profile.reads_paragraphs is False


@pytest.mark.slow
def test_a_run_records_that_its_sources_were_paragraphs(tmp_path):
    pairs = text_pairs(40)
    write_pairs(tmp_path, "train", [(f"{a} {b}", f"{c} {d}") for (a, c), (b, d) in pairwise(pairs)])
    hf_clr.train(
        **TINY, dataset_name=tmp_path, max_steps=1, learning_rate=1e-3, test_size=0, output_dir=tmp_path / "run"
    )
    assert hf_clr.Translator.load(tmp_path / "run").profile.reads_paragraphs


@pytest.mark.slow
def test_a_model_of_paragraphs_gets_them_whole_up_to_the_length_that_its_run_recorded(finished_run, tmp_path, caplog):
    model = shutil.copytree(finished_run, tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))
    line, profile = " ".join(SOURCES[:2]), json.loads((model / "translation.json").read_text())
    for tokens, mode in ((500, "never"), (5, "always")):
        (model / "translation.json").write_text(
            json.dumps(profile | {"long_source_tokens": tokens, "reads_paragraphs": True})
        )
        assert hf_clr.translate(model, [line]) == hf_clr.translate(model, [line], split_sentences=mode)
    assert hf_clr.translate(model, [line]) != hf_clr.translate(model, [line], split_sentences="never")
    assert "trained on few over 5" in caplog.text
