"""Corpora as shared tasks, translation memories and software projects have them."""

import csv
import json

import pytest
from helpers import open_corpus, read_corpus, text_pairs, write_pairs, write_table

from hf_clr import UsageError

PAIRS = text_pairs(40)
ROWS = [("en", "de", en, de) if row % 2 else ("de-DE", "English", de, en) for row, (de, en) in enumerate(PAIRS)]


def write_rows(path, header, rows=ROWS):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows([header, *rows])
    return path


HEADER = ("source_language", "target_language", "source", "reference")


@pytest.mark.parametrize("name", ["train.csv", "train.tsv", "train.jsonl"])
@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (HEADER, {}),
        (("Src Lang", "TGT_LANG", "src", "tgt"), {}),
        ((*HEADER[:2], "a", "b"), {"source_column": "a", "target_column": "b"}),
    ],
)
def test_rows_that_name_their_languages_are_each_turned_the_right_way(tmp_path, name, header, columns):
    write_rows(tmp_path / name, header, [*ROWS, ("fr", "en", "Oui", "Yes")])
    assert read_corpus(tmp_path, **columns)["train"] == PAIRS
    assert read_corpus(tmp_path, "en", "de", **columns)["train"] == [pair[::-1] for pair in PAIRS]


def test_such_a_table_is_read_by_column_numbers_too_and_names_the_languages_that_it_has(tmp_path):
    write_rows(tmp_path / "train.csv", HEADER)
    assert read_corpus(tmp_path, source_column="3", target_column="4")["train"] == PAIRS
    with pytest.raises(UsageError, match=r"no row in fi and en. Its rows are in: de-DE-English, en-de"):
        read_corpus(tmp_path, "fi")


def test_a_test_set_is_scored_in_the_direction_that_it_was_translated_in(tmp_path):
    write_rows(tmp_path / "train.csv", HEADER, ROWS[:30])
    write_rows(tmp_path / "test.csv", HEADER, ROWS[30:])
    write_rows(tmp_path / "valid.csv", HEADER, ROWS[29:30])
    corpus = read_corpus(tmp_path)
    assert corpus["test"] == PAIRS[30::2] and corpus["validation"] == PAIRS[29:30]


def test_repeats_never_stop_a_run(tmp_path):
    write_pairs(tmp_path, "train", PAIRS * 5)
    write_pairs(tmp_path, "test", PAIRS[:30])
    assert read_corpus(tmp_path)["train"] == PAIRS[30:]


@pytest.mark.parametrize("neighbour", ["train_nontok", "train.tok", "train-old"])
def test_a_prefix_takes_its_own_two_sides_only(tmp_path, neighbour):
    write_pairs(tmp_path, "train", PAIRS[:20])
    write_pairs(tmp_path, neighbour, PAIRS[20:])
    assert read_corpus(None, train_file=[str(tmp_path / "train")])["train"] == PAIRS[:20]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.de", "Ja\n"),
        ("test.tsv", "id\tde\n1\tJa\n"),
        ("test.tsv", "de\ten\nJa\t\n"),
        ("test.jsonl", '{"de": "Ja"}'),
    ],
)
def test_a_test_set_with_no_references_gives_way_to_a_drawn_one_unless_it_is_named(tmp_path, caplog, name, text):
    write_pairs(tmp_path, "train", PAIRS)
    (tmp_path / name).write_text(text)
    assert open_corpus(tmp_path).held_out == ["validation", "test"] and name in caplog.text
    with pytest.raises(UsageError, match=name):
        open_corpus(tmp_path, test_file=[name])


CATALOGUE = r"""
msgid ""
msgstr "Language: de_AT\nPlural-Forms: nplurals=2; plural=(n != 1);\n"

msgctxt "menu"
msgid "Open the "
"\"file\""
msgstr "Die Datei\nöffnen"

#, fuzzy
msgid "Close"
msgstr "Speichern"

msgid "Quit"
msgstr ""

msgid "One page"
msgid_plural "%d pages"
msgstr[0] "Eine Seite"
msgstr[1] "%d Seiten"

#~ msgid "Old"
#~ msgstr "Alt"
"""


def test_a_gettext_catalogue_gives_its_finished_translations_in_either_direction(tmp_path):
    (tmp_path / "shop.po").write_text(CATALOGUE)
    expected = [("Die Datei öffnen", 'Open the "file"'), ("Eine Seite", "One page"), ("%d Seiten", "%d pages")]
    assert read_corpus(tmp_path)["train"] == expected
    assert read_corpus(tmp_path, "en", "de")["train"] == [pair[::-1] for pair in expected]
    with pytest.raises(UsageError, match="is in de_AT, and not in fr or en"):
        read_corpus(tmp_path, "fr")
    (tmp_path / "shop.po").write_text(CATALOGUE.replace("msgctxt", "context"))
    with pytest.raises(UsageError, match="Cannot read the gettext catalogue"):
        read_corpus(tmp_path)


XLIFF_2 = """<xliff srcLang="de" trgLang="en"><file><unit>
<segment state="initial"><source>Nein</source><target>Nein</target></segment>
<segment><source>Ja</source><target>Yes</target></segment></unit></file></xliff>"""
TRADOS = """<xliff xmlns:sdl="s"><file source-language="de" target-language="en"><trans-unit><source>Nein Ja</source>
<seg-source><mrk mtype="seg" mid="1">Nein</mrk><mrk mtype="seg" mid="2">Ja</mrk></seg-source>
<target><mrk mtype="seg" mid="1">Nein</mrk><mrk mtype="seg" mid="2">Yes</mrk></target>
<sdl:seg-defs><sdl:seg id="1" origin="source"/><sdl:seg id="2" conf="Translated"/></sdl:seg-defs>
</trans-unit></file></xliff>"""


@pytest.mark.parametrize("text", [XLIFF_2, TRADOS])
def test_a_segment_that_is_marked_as_untranslated_is_no_pair(tmp_path, text):
    (tmp_path / "train.xlf").write_text(text)
    assert read_corpus(tmp_path)["train"] == [("Ja", "Yes")]


@pytest.mark.parametrize("name", ["corpus.de", "pairs_en.txt", "train.txt", "train"])
def test_a_file_that_is_given_column_numbers_is_a_table(tmp_path, name):
    table, columns = write_table(tmp_path / name, PAIRS[1:], PAIRS[0]), {"source_column": "1", "target_column": "2"}
    (tmp_path / "README.md").write_text("About\tthis")
    for where in (table, tmp_path):
        assert read_corpus(where, **columns)["train"] == PAIRS
