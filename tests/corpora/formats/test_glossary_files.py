"""A glossary's file is understood or refused, and its terms match whole words."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.decoding.text.glossary import Glossary

LINE = "Acme sent the invoice 2 days after the order"
EXPECTED = "Acme sent the [Rechnung] 2 days after the [Auftrag]"


def applied(path, content, line=LINE, languages=("en", "de")):
    path.write_bytes(content.encode())
    return Glossary.load(path, *languages).apply(line, "[{}]".format)


@pytest.mark.parametrize(
    "table",
    [
        "No.,English term,German term\n1,invoice,Rechnung\n2,order,Auftrag",
        "Term,Part of speech,German\ninvoice,noun,Rechnung\norder,noun,Auftrag",
        "Term,Source,Reference,Translation\ninvoice,ISO,p. 4,Rechnung\norder,ISO,p. 5,Auftrag",
        "German (Germany),Comment,English (US)\nRechnung,finance,invoice\nAuftrag,,order",
        "Deutsch;Englisch\nRechnung;invoice\nAuftrag;order",
        "deu_Latn|eng_Latn\nRechnung|invoice\nAuftrag|order",
        "invoice,Rechnung,EN,DE\ninvoice,facture,EN,FR\nAuftrag,order,DE,EN",
        "source_lang,target_lang,term,translation\nen,de,invoice,Rechnung\nen,fr,days,jours\nen,de,order,Auftrag",
    ],
)
def test_a_header_is_understood(tmp_path, table):
    assert applied(tmp_path / "terms.csv", table) == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("Nr,Benennung,Entsprechung\n1,invoice,Rechnung\n2,order,Auftrag", "Found: 'Nr', 'Benennung'.*en and de"),
        ("invoice,noun,Rechnung\norder,noun,Auftrag", "Name its columns en and de"),
        ("1,invoice\n2,order", "numbers or keys"),
        ("English,French\ninvoice,facture", "is for English and French"),
        ("Terms\nen-US,fr-FR\ninvoice,facture", "is for en-US and fr-FR"),
        ("Term,French\ninvoice,facture", "Found: 'Term', 'French'"),
        ("English,Comment\ninvoice,finance", "Found: 'English', 'Comment'"),
        ("en,German (comment)\ninvoice,Finanzen", "has no columns"),
        ("term,translation,into\ninvoice,Rechnung,de\norder,commande,fr", "several languages"),
        ("invoice,facture,EN,FR\norder,commande,EN,FR", "no row in en and de"),
        ("invoice,EN,DE\norder,EN,DE\nday,EN,DE", "has no columns"),
        ("en,de\ninvoice,Rechnung\norder;Auftrag", "line 3"),
        ('<?xml version="1.0"?>\n<mtf>\n<term>invoice</term>\n</mtf>', "is XML, but neither"),
    ],
)
def test_what_cannot_be_checked_is_refused(tmp_path, table, message):
    with pytest.raises(UsageError, match=message):
        applied(tmp_path / "terms.csv", table)


def test_with_no_header_the_reading_is_shown_and_checked_by_script(tmp_path, caplog):
    assert applied(tmp_path / "terms.tsv", "My terms\ninvoice\tRechnung\norder\tAuftrag") == EXPECTED
    assert "'invoice' becomes 'Rechnung', and 'My terms' is left as it is" in caplog.text
    assert applied(tmp_path / "a.csv", "cat,Bär\nman,Mann", "a cat") == "a [Bär]"
    with pytest.raises(UsageError, match="Russian terms first"):
        applied(tmp_path / "terms.csv", "счёт,invoice\nзаказ,order", languages=("en", "ru"))


@given(
    st.permutations(["No.", "English", "de-DE", "Comment"]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", "Our terms\n\n"]),
    st.text('ab,;|"\t\n', max_size=5),
)
def test_any_dialect_and_any_comment_give_the_same_terms(tmp_path_factory, header, mark, quoting, end, above, comment):
    rows = [
        {"No.": number, "English": term, "de-DE": translation, "Comment": comment.replace("\n", end)}
        for number, (term, translation) in enumerate([("invoice", "Rechnung"), ("order", "Auftrag")], 1)
    ]
    writer = csv.DictWriter(text := io.StringIO(), header, delimiter=mark, quoting=quoting, lineterminator=end)
    writer.writeheader()
    writer.writerows(rows)
    path = tmp_path_factory.mktemp("dialect") / "terms.csv"
    assert applied(path, above.replace("\n", end) + text.getvalue()) == EXPECTED


TBX = """<martif><text><body>
<termEntry><langSet xml:lang="en"><tig><term>invoice</term></tig>
<tig><term>bill</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig></langSet>
<langSet xml:lang="de-DE">
<tig><term>Faktura</term><termNote type="administrativeStatus">admittedTerm-admn-sts</termNote></tig>
<ntig><termGrp><term>Rechnung</term><termNote type="administrativeStatus">preferredTerm-admn-sts</termNote></termGrp>
</ntig></langSet></termEntry>
<termEntry><langSet xml:lang="en"><tig><term>order</term></tig></langSet><langSet xml:lang="de-DE">
<tig><term>Order</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
</langSet></termEntry></body></text></martif>"""
TBX_3 = TBX.replace("<martif>", '<tbx xmlns="urn:iso:std:iso:30042:ed-2">').replace("martif", "tbx")
TBX_3 = TBX_3.replace("termEntry", "conceptEntry").replace("langSet", "langSec").replace("<tig>", "<termSec>")


@pytest.mark.parametrize(
    ("name", "content"), [("a.tbx", TBX), ("a.txt", TBX), ("a.xml", TBX_3.replace("</tig>", "</termSec>"))]
)
def test_a_termbase_gives_each_synonym_the_preferred_term_and_never_a_deprecated_one(tmp_path, caplog, name, content):
    assert applied(tmp_path / name, content, "invoice, bill, order") == "[Rechnung], [Rechnung], order"
    assert "passed over 1 units" in caplog.text
    assert applied(tmp_path / name, content, "Faktura, Order", ("de", "en")) == "[invoice], [order]"


@pytest.mark.parametrize(
    ("language", "line", "expected"),
    [
        ("en", "I can't, but you can.", "I can't, but you [Dose]."),
        ("en", "can.pdf, trash-can, can_1, o’can, can@home", "can.pdf, trash-can, can_1, o’can, can@home"),
        ("en", "'can' - can/can", "'[Dose]' - [Dose]/[Dose]"),
        ("en", "Acme's", "[Acme]'s"),
        ("fr", "l'écran", "l'[5\xa0Zoll]"),
        ("zh", "打开-can-文件", "打开-[Dose]-文件"),
    ],
)
def test_a_term_is_a_whole_word(language, line, expected):
    glossary = Glossary.load({"can": "Dose", "Acme": "", "écran": "5\xa0Zoll"}, language, "de")
    assert glossary.apply(line, "[{}]".format) == expected
