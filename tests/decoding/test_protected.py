"""Tags, placeholders, addresses and terms come through any model."""

import random
import re
from xml.etree import ElementTree

import pytest
from helpers import through
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_clr
from hf_clr.decoding.text.glossary import Glossary

WORDS = {"click": "klicken", "save": "speichern", "open": "öffnen", "file": "Datei", "new": "neue", "the": "die"}
SPANS = ["{name}", "{{ user.name }}", "${path}", "%s", "%1$d", "%(n).2f", "`ls -l. Now`", "<code>a &amp; b</code>"]
SPANS += ["https://example.org/a_(b)?lang=en&amp;x=1", "www.example.org", "jo.e+x@example.co.uk", "example.com/de"]
SPANS += ["👍🏽", "Привет", "\U000f0001", '<img src="a>b"/>']


def backwards(text):
    """It translates word for word, in the opposite order, and breaks whatever is no word."""
    words = [WORDS.get(word.lower(), word) for word in re.findall(r"\w+|&", text)]
    return " ".join(reversed(words)) + "." * text.endswith(".")


@pytest.mark.parametrize("span", SPANS)
def test_a_span_takes_its_stand_ins_place_and_alone_is_copied(span):
    expected = f"Datei öffnen. {span}" if span == "👍🏽" else f"Datei {span} öffnen."
    assert through(backwards, f"Open {span} file.", "en") == expected and through(backwards, span) == span


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("<b>Save</b>", "<b>speichern</b>"),
        ("Click <b>Save</b> now.", "now <b>speichern</b> klicken."),
        ("<i>Open</i> the <a x='1'>new <b>file</b></a>.", "<a x='1'><b>Datei</b> neue</a> die <i>öffnen</i>."),
        ("<p>Open file. Click save.</p>", "<p>Datei öffnen. speichern klicken.</p>"),
        ("<li>Open file</li><li>Click save</li>", "<li>Datei öffnen</li><li>speichern klicken</li>"),
        ("Open file<br>Click save", "Datei öffnen<br>speichern klicken"),
        ("Click <b>Save &amp; Open</b>.", "<b>öffnen &amp; speichern</b> klicken."),
        ("Click <b>{name}</b> now.", "now <b>{name}</b> klicken."),
        ("2.200.112", "2.200.112"),
        ("<b>{a}</b>: %d", "<b>{a}</b>: %d"),
    ],
)
def test_tags_go_round_the_words_that_they_marked(line, expected):
    assert through(backwards, line, "en") == expected


@pytest.mark.parametrize(
    "line",
    [
        "Die CO<sub>2</sub>-Werte auf 20 m<sup>2</sup> Platz.",
        "Klick <i class='icon'></i>hier <a><img></a> bitte.",
        "Der <b>große</b><i>Hund</i> bellt.",
        "<b>S</b>peichern <u>ohne</u> Ende",
        "Das Feld <i>OBJEKT</i>_<i>NAME</i> bleibt leer.",
    ],
)
def test_under_a_model_that_copies_tags_stay_where_they_were(line):
    assert re.sub(" *(<.*?>) *", r"\1", through(str, line)) == re.sub(" *(<.*?>) *", r"\1", line)


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("<p>It&#39;s a caf&eacute;&nbsp;bar.</p>", "It's a café bar."),
        ("Ein 20 %iger Rabatt.", "Ein 20 %iger Rabatt."),
        ('Run <code class="x">git <b>push</b></code> or <pre>ls -la</pre> now', "Run Tom or Max now"),
    ],
)
def test_the_model_reads_all_of_the_text_and_none_of_the_code(line, read):
    seen = []
    through(lambda text: seen.append(text) or text, line, "en")
    assert seen == [read]


def test_a_term_does_not_make_the_rest_of_its_line_count_as_capitals():
    assert through(lambda text: f"{text} too", "Das iPhone USB", glossary={"Das iPhone": ""}) == "Das iPhone USB too"


def test_a_count_is_shown_as_a_number_and_a_lost_stand_in_is_placed_by_position():
    assert through({"17 new messages": "17 neue Nachrichten"}.get, "{count} new messages") == "{count} neue Nachrichten"
    assert through(lambda text: "Hallo zusammen.", "Hello {name}, all.") == "Hallo {name} zusammen."


def test_a_model_that_was_trained_on_tags_is_left_to_place_them_unless_it_fails():
    line = "Click <b>Save</b> now"
    assert through(lambda text: "<b>Nur</b> so", line, reads_markup=True) == "<b>Nur</b> so"
    crossed = through(lambda text: "</b>Nur<b>" if "<" in text else backwards(text), line, reads_markup=True)
    assert crossed == "now <b>speichern</b> klicken"


def test_capitals_are_read_in_their_usual_case_and_written_in_capitals():
    seen = []
    assert through(lambda text: seen.append(text) or "a dog", "EIN HUND DER NASA AUF DER STRASSE") == "A DOG"
    assert seen == ["Ein Hund der NASA auf der Straße"]
    assert through(backwards, "OPEN {name} AT www.example.org/a") == "www.example.org/a AT {name} ÖFFNEN"


def hostile(seed):
    """A model that drops, repeats, shuffles and invents words."""

    def model(text):
        generator = random.Random(f"{seed}{text}")
        words = [word for word in text.split() for _ in range(generator.choice([0, 1, 1, 1, 1, 2]))]
        words += generator.choice([[], [], ["Tom"], ["17"], ["a", "<", "b"], ["\U000f0000"], ["&"]])
        return " ".join(generator.sample(words, len(words)))

    return model


TEXT = st.sampled_from(["Open", "the file.", "NOW", "Tom", "17", "&amp;", "term", "<br/>", "", *SPANS])
MARKED = st.recursive(
    TEXT,
    lambda inner: st.builds(
        lambda name, parts: f"<{name}>{' '.join(parts)}</{name}>" if name else " ".join(parts),
        st.sampled_from(["", "", "b", "i", "li"]),
        st.lists(inner, max_size=5),
    ),
)


@settings(max_examples=400)
@given(MARKED, st.integers(0, 9))
def test_no_span_is_ever_lost_doubled_or_changed_and_tags_stay_nested(line, seed):
    output = through(hostile(seed), f"<r>{line}</r>", "en", glossary={"term": "Begriff"})
    for span in [*SPANS, "<b>", "</b>", "<i>", "</i>", "<li>", "</li>", "<br/>"]:
        assert output.upper().count(span.upper()) == line.count(span), span
        assert output.count(span) == line.count(span) or span == "Привет"
    assert output.count("Begriff") >= line.count("term")
    ElementTree.fromstring(output)


@given(st.lists(st.sampled_from(["<b>", "</b>", "<i>", "</i>", "<p>", " ", "Word", ". ", "- ", "。"])).map("".join))
def test_tags_in_any_order_all_come_through(line):
    assert sorted(re.findall("<.*?>", through(backwards, line))) == sorted(re.findall("<.*?>", line))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Open New York Times now", "now NYT öffnen"),
        ("Open a pop-up Window", "Fenster Popup a öffnen"),
        ("Open windows and an apple", "apple an and windows öffnen"),
        ("Save Apple", "Apple Inc. speichern"),
        ("Open Save As", "Save As öffnen"),
        ("Open <b>R and D</b>", "<b>F&amp;E</b> öffnen"),
    ],
)
def test_terms_match_whole_words_and_the_longest_first(line, expected):
    terms = {"open new": "no", "New York Times": "NYT", "pop-up": "Popup", "window": "Fenster", "Apple": "Apple Inc."}
    line = line.replace("pop-up W", "pop-up , W")
    assert through(backwards, line, "en", glossary=terms | {"Save As": "", "R and D": "F&E"}) == expected


def test_terms_match_in_a_script_without_spaces_and_however_an_accent_is_stored():
    assert Glossary([("O\u0308l", "oil")]).apply("Öl", str) == "oil"
    assert Glossary([("数据库", "DB"), ("数据", "data")]).apply("打开数据库和数据", "[{}]".format) == "打开[DB]和[data]"


TABLES = [
    ("a.tsv", "Hund\tWolf\nKatze\n"),
    ("a.tsv", '"Hund"\t"Wolf"\n"Katze"\n'),
    ("a.csv", "Katze\nHund,Wolf\nMaus,mouse\n"),
    ("a.tsv", "Term\tTranslation\nHund\tWolf\nKatze\t\n"),
    ("a.csv", "Terms\n\nEN;DE\nWolf;Hund\n;Katze\n"),
    ("a.csv", "source,target\nHund,Wolf\nKatze\nHund,Wolf"),
]


@pytest.mark.parametrize(("name", "content"), TABLES)
def test_a_glossary_is_read_as_other_tables_are(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert Glossary.load(tmp_path / name, "de", "en").apply("Ein Hund, Katze", "[{}]".format) == "Ein [Wolf], [Katze]"


def test_a_glossary_of_other_languages_or_of_nothing_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("fr,es\nchien,perro\n")
    with pytest.raises(hf_clr.UsageError, match="is for fr and es"):
        Glossary.load(tmp_path / "a.csv", "de", "en")
    (tmp_path / "a.csv").write_text("de,en\n")
    with pytest.raises(hf_clr.UsageError, match="holds no term"):
        Glossary.load(tmp_path / "a.csv", "de", "en")


@pytest.mark.slow
def test_the_command_takes_a_glossary_and_refuses_what_it_would_break(finished_run, tmp_path, cli, refusal):
    (tmp_path / "in.txt").write_text(line := "Der <b>Hund</b> sieht {name}.")
    (terms := tmp_path / "terms.csv").write_text("de,en\nHund,007\n")
    output = cli("translate", finished_run, tmp_path / "in.txt", glossary=terms)[1]
    assert "<b>007</b>" in output and output.count("{name}") == 1
    assert hf_clr.translate(finished_run, [line], glossary={"Hund": "007"}) == output.splitlines()
    for each in hf_clr.translate(hf_clr.export(finished_run, tmp_path / "served"), [line], n_best=2)[0]["translations"]:
        assert [each["text"].count(span) for span in ("<b>", "</b>", "{name}")] == [1, 1, 1]

    assert "is the input" in refusal("translate", finished_run, tmp_path / "in.txt", glossary=terms, output_file=terms)
    terms.write_text("de,en\nHund,dog\nKatze,cat\nHund,hound\n")
    message = refusal("translate", finished_run, tmp_path / "in.txt", glossary=terms)
    assert "'dog' in entry 1, and 'hound' in entry 3" in message
    for name, kind in {"a.XLF": "XLIFF", "a.po": "gettext", "a.srt.gz": "subtitle", "a.json": "JSON"}.items():
        assert kind in refusal("translate", finished_run, tmp_path / name)
