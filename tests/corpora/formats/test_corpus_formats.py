"""Every way of storing a corpus gives the same pairs, and every broken one an error that names the place."""

import csv
import gzip
import io
import json
import os
import shutil
import tarfile
import zipfile
from xml.sax.saxutils import escape

import pytest
from datasets import Dataset, DatasetDict
from helpers import open_corpus, read_corpus
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.data.archives import extract
from hf_clr.data.opening import MAX_LINE_BYTES

PAIRS = [
    ('"Halt", sagte er; dann ging er.', '"Stop," he said; then he left.'),
    ("NA", "null"),
    ('Ein 3" Rohr & <mehr>', 'A 3" pipe & <more>'),
    ("eins\u2028zwei\x85drei", "None"),
    ("007", "1.50"),
]
RECORDS = [{"de": source, "en": target} for source, target in PAIRS]
NESTED = [{"translation": record} for record in RECORDS]


def sides(folder, pattern, encode=str.encode, end="\n"):
    for code, lines in zip(("de", "en"), zip(*PAIRS, strict=True), strict=True):
        path = folder / pattern.format(code)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode(end.join(lines) + end))


def delimited(path, above="", header=("de", "en"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *PAIRS[:2], ("", ""), *PAIRS[2:]])
    path.write_bytes((above + text.getvalue()).encode())


def tmx(units, encoding="UTF-8"):
    variants = ("".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit) for unit in units)
    body = "".join(f"<tu>{unit}</tu>\n" for unit in variants)
    head = f'<?xml version="1.0" encoding="{encoding}"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n'
    return f"{head}<tmx><body>{body}</body></tmx>".encode(encoding)


LAYOUTS = {
    "plain": lambda at: sides(at, "train.{}"),
    "fairseq": lambda at: sides(at, "train.de-en.{}"),
    "gzip": lambda at: sides(at, "data/train.{}.gz", lambda text: gzip.compress(text.encode())),
    "windows": lambda at: sides(at, "Train.{}.txt", lambda text: text.encode("utf-8-sig"), "\r\n"),
    "no split in the name": lambda at: sides(at, "europarl-v7.de-en.{}"),
    "tsv": lambda at: (at / "train.tsv").write_text("de\ten\n" + "".join(f"{a}\t{b}\n" for a, b in PAIRS)),
    "csv": lambda at: delimited(at / "train.csv"),
    "spreadsheet": lambda at: delimited(at / "train.csv", "My corpus;\n\n", (" DE", "en-GB"), delimiter=";"),
    "mac spreadsheet": lambda at: delimited(at / "train.csv", lineterminator="\r"),
    "array in jsonl": lambda at: (at / "train.jsonl").write_text(json.dumps(RECORDS, indent=1)),
    "spreadsheet tsv": lambda at: delimited(at / "train.tsv", dialect="excel-tab"),
    "jsonl": lambda at: (at / "train.jsonl").write_text("\n\n".join(map(json.dumps, NESTED))),
    "json": lambda at: (at / "train.json").write_text(json.dumps(RECORDS, indent=1)),
    "parquet": lambda at: Dataset.from_list(NESTED).to_parquet(at / "train-00000-of-00001.parquet"),
    "saved": lambda at: DatasetDict(train=Dataset.from_list(RECORDS)).save_to_disk(at),
    "tmx": lambda at: (at / "memory.tmx").write_bytes(
        tmx([[("en-US", escape(target)), ("de-DE", escape(source))] for source, target in PAIRS], "UTF-16")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pairs(tmp_path, layout):
    LAYOUTS[layout](tmp_path)
    assert read_corpus(tmp_path) == {"train": PAIRS}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(tmp_path, kind):
    (tmp_path / "in").mkdir()
    sides(tmp_path / "in", "de-en/train.{}")
    assert read_corpus(shutil.make_archive(tmp_path / "corpus", kind, tmp_path / "in")) == {"train": PAIRS}


@pytest.mark.slow
@given(st.lists(st.text(st.sampled_from('ab \t"\r\x0b\x0c\x1c\x85\u2028\u2029'), max_size=6), min_size=2, max_size=8))
def test_only_a_line_feed_ends_a_line(tmp_path_factory, middles):
    folder = tmp_path_factory.mktemp("lines")
    pairs = [(f"{number}{middle}x", f"{number}") for number, middle in enumerate(middles)]
    for code, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
        (folder / f"train.{code}").write_bytes("\n".join(lines).encode())
    assert read_corpus(folder) == {"train": pairs}


def test_tmx_drops_inline_codes_and_keeps_chinese_scripts_apart(tmp_path):
    coded = 'Click <bpt i="1">&lt;b&gt;</bpt>here<ept i="1">&lt;/b&gt;</ept> <hi>now</hi><ph>{0}</ph>.'
    (tmp_path / "train.tmx").write_bytes(tmx([[("en", coded), ("zh-CN", "点击这里"), ("zh-TW", "點擊這裡")]]))
    assert read_corpus(tmp_path, "en", "zh-TW") == {"train": [("Click here now.", "點擊這裡")]}
    with pytest.raises(UsageError, match="zh-CN, zh-TW"):
        read_corpus(tmp_path, "en", "zh")


@pytest.mark.slow
def test_the_standard_iwslt14_split(real_data):
    corpus = open_corpus(real_data / "iwslt-raw", standard_split="iwslt14")
    assert (corpus.rows["test"], corpus.read) == (6750, 192)
    assert corpus.rows["validation"] == (192 - sum(corpus.dropped.values())) // 23


@pytest.mark.slow
def test_wmt_sgm_equals_its_plain_text(real_data):
    def words(name):
        pairs = read_corpus(None, train_file=[str(real_data / "wmt14" / name)], drop_duplicates=False)["train"]
        return [(source.split(), target.split()) for source, target in pairs]

    plain = words("newstest2014.de")
    assert len(plain) == 3003 and words("newstest2014-deen-src.de.sgm") == plain


BOMB = b'<!DOCTYPE tmx [\n<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><tmx><tu><tuv><seg>&b;</seg></tuv></tu></tmx>'
BROKEN = [
    ({"train.de": b"a\nb\nc\n", "train.en": b"a\nb\n"}, r"train.de has 3 and .*train.en has 2"),
    ({"train.de": b"a\n"}, "train.en is missing"),
    ({"train.de": b"a\n", "train.en": b""}, "train.en is empty"),
    ({"train.de": b"a\nb\xe4r\n", "train.en": b"a\nb\n"}, "train.de, line 2: not UTF-8"),
    ({"train.de": b"a" * (MAX_LINE_BYTES + 1), "train.en": b"a"}, "line 1: longer than the limit"),
    ({"train.de.gz": gzip.compress(b"a\n" * 99)[:-9], "train.en": b"a\n" * 99}, "Cannot read .*train.de.gz"),
    ({"train.jsonl": b'{"de": "a", "en": "b"}\n{"de": '}, "train.jsonl, line 2: malformed JSON"),
    ({"train.jsonl": b'{"de": "a", "en": "b"}\n{"de": "a"}'}, "line 2 has no columns for 'de' and 'en'"),
    ({"train.csv": b"id,text,translated\n1,a,b"}, "Found: 'id', 'text', 'translated'.*--source_column"),
    ({"train.csv": b'de,en\na,b\n"c,d\ne,f\n'}, "line 3: malformed CSV"),
    ({"train.tsv": b"de\ten\na\tb\tc\n"}, "line 2: 3 cells"),
    ({"train.parquet": b"PAR1"}, "Cannot read .*train.parquet"),
    ({"train.tmx": b"<tmx>\n<tu>\n</tmx>"}, "train.tmx, line 3: malformed XML"),
    ({"train.tmx": BOMB}, "line 2: the custom entity 'b' is not expanded"),
    ({"train.tmx": tmx([[("de", "a"), ("fr", "b")]])}, "has no 'en'. Its languages are: de, fr"),
    ({"train.csv": b"de,en\na,b", "train.tsv": b"de\ten\na\tb"}, "train.csv, train.tsv.*--train_file"),
]


@pytest.mark.parametrize(("files", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_file_is_named_with_its_line(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_corpus(tmp_path)


def test_columns_can_be_named_or_numbered(tmp_path):
    (tmp_path / "named.csv").write_text("id,text,translated\n1,a,b\n")
    (tmp_path / "bare.tsv").write_text("1\ta\tb\n")
    assert read_corpus(tmp_path / "named.csv", source_column="text", target_column="translated")["train"] == [
        ("a", "b")
    ]
    assert read_corpus(tmp_path / "bare.tsv", source_column="2", target_column="3")["train"] == [("a", "b")]


def test_archives_stay_inside_the_cache(tmp_path):
    outside = tmp_path / "outside.de"
    climbing = "../" * 20 + str(outside).lstrip("/")
    with tarfile.open(tmp_path / "corpus.tar", "w") as bundle:
        bundle.addfile(tarfile.TarInfo(climbing))
    with zipfile.ZipFile(tmp_path / "corpus.zip", "w") as members:
        members.writestr(climbing, "a")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "corpus.zip").read_bytes()[:30])
    with tarfile.open(tmp_path / "link.tar", "w") as bundle:
        link = tarfile.TarInfo("train.de")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        bundle.addfile(link)
        bundle.addfile(tarfile.TarInfo("train.de"))
    for name in ("corpus.tar", "link.tar", "corpus.zip", "cut.zip"):
        with pytest.raises(UsageError):
            read_corpus(tmp_path / name)
    assert not outside.exists()


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path):
    path = tmp_path / "train.csv"
    for word in ("alt", "neu"):
        path.write_text(f"de,en\n{word},word\n")
        os.utime(path, (0, 0))
        assert read_corpus(tmp_path) == {"train": [(word, "word")]}


def test_a_run_inside_the_corpus_is_no_part_of_it(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "_lock").touch()
    for name in ("train.csv", "out/test.csv"):
        (tmp_path / name).write_text("de,en\nWort,word\n")
    assert read_corpus(tmp_path) == {"train": [("Wort", "word")]}


def test_an_archive_needs_room_for_its_files_and_none_for_its_links(tmp_path, monkeypatch):
    (tmp_path / "big").write_bytes(bytes(100_000))
    with tarfile.open(tmp_path / "links.tar", "w") as bundle:
        bundle.add(tmp_path / "big", "big")
        for number in range(20):
            link = tarfile.TarInfo(str(number))
            link.type, link.linkname = tarfile.LNKTYPE, "big"
            bundle.addfile(link)
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=99_999))
    with pytest.raises(UsageError, match="has no room"):
        extract(tmp_path / "links.tar")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=100_000))
    inodes = [path.stat().st_ino for path in extract(tmp_path / "links.tar").iterdir()]
    assert (len(inodes), len({*inodes})) == (21, 1)
