"""Tables, memories and catalogues that are easy to misread give the right pairs, or a message that names the cause."""

import json

import pytest
from helpers import read_corpus
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.corpora.formats.control_characters import ControlFilter

INDONESIAN = [("I buy rice.", "Saya membeli beras."), ("We sell fish.", "Kami menjual ikan.")]


def read(path, content, *languages, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_corpus(path, *languages, **settings)["train"]


def table(suffix, header, rows):
    if suffix == "jsonl":
        return "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    return "\n".join("\t".join(map(str, row)) for row in [header, *rows])


@pytest.mark.parametrize("suffix", ["tsv", "jsonl"])
@pytest.mark.parametrize("keys", [(1, 2), ("s-01", "s-02"), ("menu.buy", "menu_sell")])
def test_keys_under_id_are_not_indonesian(tmp_path, suffix, keys):
    path = tmp_path / f"phrases.{suffix}"
    rows = [(key, *pair) for key, pair in zip(keys, INDONESIAN, strict=True)]
    assert read(path, table(suffix, ("id", "english", "indonesian"), rows), "en", "id") == INDONESIAN
    assert read(path, table(suffix, ("key", "en", "id"), rows), "en", "id") == INDONESIAN
    with pytest.raises(UsageError, match=r"'id' holds numbers or keys.*--target_column"):
        read(path, table(suffix, ("id", "en", "bahasa"), rows), "en", "id")


def test_a_row_that_names_its_languages_is_not_taken_for_the_header(tmp_path):
    text = "unit,from,into,wording,rendering\n1,en,de_DE,Yes,Ja\n2,en,de_DE,No,Nein\n"
    with pytest.raises(UsageError, match=r"Found: 'unit'.*'rendering'"):
        read(tmp_path / "a.csv", text)
    pairs = read(tmp_path / "a.csv", text, source_column="rendering", target_column="wording")
    assert pairs == [("Ja", "Yes"), ("Nein", "No")]


def test_rows_that_are_no_pairs_are_named(tmp_path, caplog):
    assert read(tmp_path / "a.csv", "Nein,No\nde,en\nJa,Yes\n- so,#NAME?\n") == [("Ja", "Yes")]
    assert "above its header" in caplog.text and "line 4" in caplog.text


def memory(source):
    return f'<tmx><tu><tuv xml:lang="de"><seg>{source}</seg></tuv><tuv xml:lang="en"><seg>a b</seg></tuv></tu></tmx>'


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ('eins<ph type="lb"/>zwei', "eins zwei"),
        ("eins.<ph>&lt;br/&gt;</ph> zwei", "eins. zwei"),
        ("eins<ph>\\line</ph>zwei", "eins zwei"),
        ("eins<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>zwei", "eins zwei"),
        ('eins<x id="1" ctype="lb"/>"zwei"', 'eins "zwei"'),
        ('eins<ph id="1" type="fmt" subType="xlf:lb"/>zwei', "eins zwei"),
        ('eins,<x id="1"/><x id="2"/>zwei<x id="3"/>.', "eins, zwei."),
        ("<bpt>&lt;b&gt;</bpt>E<ept>&lt;/b&gt;</ept>in<ph>&amp;shy;</ph>gang", "Eingang"),
        ("H<ph>&lt;sub&gt;</ph>2<ph>&lt;/sub&gt;</ph>O", "H2O"),
        ('点击<x id="1"/>这里', "点击这里"),
    ],
)
def test_a_code_parts_two_words_unless_it_is_formatting(tmp_path, segment, expected):
    assert read(tmp_path / "a.tmx", memory(segment)) == [(expected, "a b")]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "UTF-16BE", "windows-1252"])
def test_words_control_characters_cost_nothing_but_themselves(tmp_path, caplog, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + memory("E&#x1E;Mail\x0bfü&#31;r&#10;€")
    assert read(tmp_path / "a.tmx", text.encode(encoding)) == [("E-Mail für €", "a b")]
    assert "3 control characters" in caplog.text


@given(st.lists(st.sampled_from(["&#x1E;", "&#30;", "\x1e", "&amp;", "&#38;", "ü", "😀"])), st.integers(4, 20))
def test_control_characters_are_found_across_chunks(parts, size):
    expected = "<a>" + "".join("-" if part in ("&#x1E;", "&#30;", "\x1e") else part for part in parts)
    for encoding in ("utf-8", "utf-16"):
        content = ("<a>" + "".join(parts)).encode(encoding)
        chunks = (content[start : start + size] for start in range(0, len(content), size))
        assert b"".join(ControlFilter().filtered(chunks)).decode(encoding) == expected


def catalogue(language, pairs, *fields):
    header = "".join(f'"{field}\\n"\n' for field in (f"Language: {language}", *fields))
    return f'msgid ""\nmsgstr ""\n{header}' + "".join(f'\nmsgid "{one}"\nmsgstr "{other}"\n' for one, other in pairs)


@pytest.mark.parametrize(
    ("language", "rule", "forms"),
    [
        ("ar", "6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n<=10 ? 3 : n<100 ? 4 : 5", "none one two many a b"),
        ("pl", "3; plural=n==1 ? 0 : n>=2 && n<=4 ? 1 : 2", "one few many"),
        ("sl", "4; plural=n%100==1 ? 1 : n%100==2 ? 2 : n%100<5 ? 3 : 0", "many one two few"),
    ],
)
def test_each_plural_form_goes_by_the_catalogues_own_rule(tmp_path, language, rule, forms):
    text = catalogue(language, [], f"Plural-Forms: nplurals={rule};") + '\nmsgid "A page"\nmsgid_plural "Pages"\n'
    text += "".join(f'msgstr[{number}] "{form}"\n' for number, form in enumerate(forms.split()))
    assert read(tmp_path / "a.po", text, "en", language) == [("A page", "one"), ("Pages", "many")]


def test_a_catalogue_keeps_its_no_break_spaces_and_its_own_encoding(tmp_path):
    for encoding, charset in (("utf-8-sig", "UTF-8"), ("latin-1", "ISO-8859-1")):
        text = catalogue(
            "de", [("5 km", "5\xa0km")], "Last-Translator: Jörg", f"Content-Type: text/plain; charset={charset}"
        )
        assert read(tmp_path / "a.po", text.encode(encoding)) == [("5\xa0km", "5 km")]


OPEN = [("Open the file", "Datei öffnen")]
REFUSED = [
    ("a.po", catalogue("de", OPEN, "X-Source-Language: nl"), "en", "translated from nl"),
    ("a.po", catalogue("de", OPEN), "fr", "seems to be translated from English"),
    ("fr.po", 'msgid "Open"\nmsgstr "Ouvrir"', "en", "is named for fr"),
    ("a.po", catalogue("de", OPEN).rstrip('"\n'), "en", "line 6 is not in quotation marks"),
    ("a.po", catalogue("de", [("a", "a" * 1_000_001)]), "en", "line 6: longer than the limit"),
    ("a.po", catalogue("de", [("a", '"\n"'.join(["ä" * 1000] * 501))]), "en", "entry at line 5: longer than the limit"),
]


@pytest.mark.parametrize(("name", "text", "source", "message"), REFUSED, ids=[each[-1] for each in REFUSED])
def test_a_catalogue_that_would_be_misread_is_refused(tmp_path, name, text, source, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name, text, source, "de")


def test_a_catalogue_may_be_translated_from_another_language(tmp_path):
    pairs = [("Ouvrir le fichier", "Datei öffnen")]
    for fields in ([], ["X-Source-Language: fr_FR"]):
        assert read(tmp_path / "a.po", catalogue("de", pairs, *fields), "fr", "de") == pairs


def test_a_folder_gives_all_of_its_catalogues_in_the_language(tmp_path, caplog):
    files = {
        "de/LC_MESSAGES/a.po": catalogue("de", [*OPEN, ("Quit", "")]),
        "de/LC_MESSAGES/dev-tools.po": 'msgid "Yes"\nmsgstr "Ja"\n\nmsgid "No"\nmsgstr ""',
        "en_GB/LC_MESSAGES/a.po": catalogue("en_GB", [("Color", "Colour")]),
        "fr/LC_MESSAGES/a.po": catalogue("fr", [("Yes", "Oui")]),
        "a.pot": 'msgid "Yes"\nmsgstr ""',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_corpus(tmp_path, "en", "de") == {"train": [*OPEN, ("Yes", "Ja")]}
    assert "passed over 2 entries" in caplog.text
    assert read_corpus(tmp_path, "fr", "en") == {"train": [("Oui", "Yes")]}
    with pytest.raises(UsageError, match="Its catalogues are in: de, en_GB, fr"):
        read_corpus(tmp_path, "fi", "en")
