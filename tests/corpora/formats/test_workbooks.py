"""Excel workbooks, as corpora and as glossaries."""

import datetime
import zipfile

import pytest
from helpers import open_corpus, read_corpus, text_pairs, write_pairs
from openpyxl import Workbook

from hf_clr import UsageError
from hf_clr.decoding.text.glossary import Glossary

PAIRS = text_pairs(24)
HEADER = ("de", "en")
SHEET = "xl/worksheets/sheet1.xml"


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members[SHEET]
    members[SHEET] = members[SHEET].replace(old, new, 1)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_every_visible_sheet_that_has_the_columns_is_read(tmp_path, caplog):
    offset = [["Our sentences"], [], [None, "No.", "English", "Deutsch"]]
    offset += [[None, number, target, source] for number, (source, target) in enumerate(PAIRS[2:4])]
    book = workbook(
        about=[["Read me"]], one=[HEADER, PAIRS[0], (*PAIRS[1], "a remark")], two=offset, old=[HEADER, PAIRS[5]]
    )
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "pairs.xlsx")
    (tmp_path / "~$pairs.xlsx").write_bytes(b"lock")
    assert read_corpus(tmp_path) == read_corpus(None, train_file=[str(tmp_path / "pairs")]) == {"train": PAIRS[:4]}
    assert "'about', 'old'" in caplog.text


def test_a_cell_whose_text_is_lost_is_named_and_is_no_pair(tmp_path, caplog):
    rows = [("eins", 1), ("1-2", datetime.date(2030, 1, 2)), ("halb", 0.5), ("wahr", True), ("-ung", "=-ing")]
    book = workbook(terms=[HEADER, *rows, ("Fehler", "#NAME?"), ("Zahl", '="sum"')])
    book["terms"]["B4"].number_format = "0%"
    book.save(path := tmp_path / "terms.xlsx")
    rewrite(path, b'<c r="B8"><f>"sum"</f><v></v>', b'<c r="B8" t="str"><f>"sum"</f><v>sum</v>')
    assert read_corpus(path) == {"train": [("eins", "1"), ("Zahl", "sum")]}
    assert "passed over 5 rows" in caplog.text and "sheet 'terms', row 3" in caplog.text


def test_a_glossary_may_be_a_workbook(tmp_path, caplog):
    book = workbook(terms=[("Hund", "dog"), ("Rüde",), ("Acme",)])
    book["terms"].merge_cells("B1:B2")
    book.save(tmp_path / "terms.xlsx")
    assert Glossary.load(tmp_path / "terms.xlsx", "de", "en").apply("Acme Hund", "[{}]".format) == "[Acme] [dog]"
    assert "merged" in caplog.text
    workbook(one=PAIRS, two=PAIRS).save(tmp_path / "terms.xlsx")
    with pytest.raises(UsageError, match="has the sheets 'one', 'two'"):
        Glossary.load(tmp_path / "terms.xlsx", "de", "en")


def test_workbooks_and_termbases_beside_a_corpus_leave_it_as_it_is(tmp_path, caplog):
    write_pairs(tmp_path, "corpus", PAIRS)
    alone = open_corpus(tmp_path)
    for name in ("corpus.xlsx", "test.xlsx"):
        workbook(pairs=[HEADER, ("Ja", "Yes")]).save(tmp_path / name)
    for name in ("terms.tbx", "terms.xml"):
        (tmp_path / name).write_text("<martif/>")
    assert open_corpus(tmp_path).fingerprint == alone.fingerprint and "--test_file" in caplog.text
    assert read_corpus(tmp_path, test_file=["test.xlsx"])["test"] == [("Ja", "Yes")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<worksheet", b'<!DOCTYPE w [<!ENTITY a "aaaa">]><worksheet', "Entities"),
        (b"<sheetData>", b"<sheetData>" + b" " * 17_000_000, "200 times its size"),
        (b"</sheetData>", b"<row", "Cannot read the Excel workbook"),
    ],
    ids=["entity", "size", "damage"],
)
def test_a_hostile_or_damaged_workbook_is_refused(tmp_path, old, new, message):
    workbook(pairs=[HEADER, *PAIRS]).save(path := tmp_path / "pairs.xlsx")
    rewrite(path, old, new)
    with pytest.raises(UsageError, match=message):
        read_corpus(path)
