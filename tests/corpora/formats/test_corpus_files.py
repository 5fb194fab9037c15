"""Compressed files, downloads and bilingual XML are read. Other files are named, and none can exhaust memory."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import tarfile
import tracemalloc
import zipfile
from functools import partial

import lz4.frame
import pyarrow as pa
import pytest
from helpers import read_corpus
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from hf_clr import UsageError
from hf_clr.data import lines
from hf_clr.tasks.language_model.settings import TextSettings
from hf_clr.tasks.language_model.text import load_text

PAIRS = [("Salz, bitte.", "Salt, please."), ("Der Zug ist spät.", "The train is late.")]
SWAPPED = [pair[::-1] for pair in PAIRS]
GERMAN, ENGLISH = ("".join(f"{line}\n" for line in side).encode() for side in zip(*PAIRS, strict=True))
RECORDS = [{"de": source, "en": target} for source, target in PAIRS]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as bundle:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            bundle.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def as_parquet(rows, **options):
    parquet.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def rows(template):
    return "".join(template.format(de=de, en=en, id=number) for number, (de, en) in enumerate(PAIRS, 1))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def training_text(name=None, **settings):
    return load_text(TextSettings(name and str(name), validation_size=0, test_size=0, **settings)).lines["train"]


COMPRESSORS = {"GZ": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "lz4": lz4.frame.compress}
COMPRESSORS |= {"lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE), "zip": lambda data: zipped({"a": data})}
COMPRESSORS |= dict.fromkeys(("zst", "Zstd"), partial(pa.compress, codec="zstd", asbytes=True))
TMX = rows('<tu><tuv xml:lang="de"><seg>{de}</seg></tuv><tuv xml:lang="en"><seg>{en}</seg></tuv></tu>')
TABLES = {"tsv": "de\ten\n" + rows("{de}\t{en}\n"), "json": json.dumps(RECORDS), "tmx": f"<tmx>{TMX}</tmx>"}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_compression_in_every_place(tmp_path, suffix):
    pack = COMPRESSORS[suffix]
    side = write(tmp_path / "sides", {f"train.de.{suffix}": pack(GERMAN), f"train.en.{suffix}": pack(ENGLISH)})
    assert read_corpus(side.parent) == read_corpus(None, train_file=[str(side)]) == {"train": PAIRS}
    for kind, content in (
        {kind: text.encode() for kind, text in TABLES.items()} | {"parquet": as_parquet(RECORDS)}
    ).items():
        assert read_corpus(write(tmp_path / kind, {f"train.{kind}.{suffix}": pack(content)}).parent)["train"] == PAIRS
    text = write(tmp_path / "text", {f"book.txt.{suffix}": pack(GERMAN)})
    assert training_text(text.parent) == training_text(train_file=[str(text)]) == GERMAN.decode().splitlines()
    if suffix != "zip":
        archive = write(tmp_path, {f"all.tar.{suffix}": pack(tarred({"train.de": GERMAN, "train.en": ENGLISH}))})
        assert read_corpus(archive) == read_corpus(None, train_file=[str(archive)]) == {"train": PAIRS}


def test_a_download_beside_its_content_is_passed_over(tmp_path, caplog):
    write(tmp_path, {"train.de": GERMAN, "train.en": ENGLISH, "train.de.xz": lzma.compress(b"a\nb\n")})
    assert read_corpus(tmp_path) == {"train": PAIRS} and "train.de.xz" in caplog.text
    assert read_corpus(None, train_file=[str(tmp_path / "train.de.xz")])["train"][0] == ("a", PAIRS[0][1])


def test_downloads_of_other_pairs_are_no_sides(tmp_path):
    write(tmp_path, {f"{pair}.txt.zip": zipped(OPUS) for pair in ("de-en", "de-fr", "en-fr")})
    write(tmp_path, {"train.de": GERMAN, "train.en": ENGLISH})
    assert read_corpus(tmp_path) == read_corpus(None, train_file=[f"{tmp_path}/de-en.txt.zip"]) == {"train": PAIRS}


WMT = """<?xml version="1.0"?><dataset id="wmttest"><collection>
<doc id="1"><src lang="de"><p><seg id="1">Salz, bitte.</seg><seg id="2">Der Zug ist spät.</seg></p></src>
<ref lang="en" translator="B"><p><seg id="2">The train is late.</seg><seg id="1">Pass the salt.</seg></p></ref>
<ref lang="en" translator="A"><p><seg id="1">Salt, please.</seg></p></ref>
<hyp lang="en" system="x"><p><seg id="1">Salt ask.</seg></p></hyp></doc>
<doc id="2" testsuite="x"><src lang="de"><p><seg id="1">Ohne Referenz.</seg></p></src></doc></collection></dataset>"""
XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="de-DE" target-language="en-GB"><body><group>
<trans-unit id="1"><source><bpt id="1">&lt;b&gt;</bpt>Salz<ept id="1">&lt;/b&gt;</ept>, bitte.</source>
<target><g id="1">Salt</g>, please.<x id="2"/></target><alt-trans><target>No.</target></alt-trans></trans-unit>
<trans-unit id="2"><source>Neu</source><target state="new">Neu</target></trans-unit>
<trans-unit id="3"><source>Ohne</source><alt-trans><target>Without</target></alt-trans></trans-unit>
<trans-unit id="4"><source>Der Zug ist spät.</source><target>The train is late.</target></trans-unit>
</group></body></file></xliff>"""
MARKED = ' <mrk mtype="seg" mid="{id}">{de}</mrk>'
SDLXLIFF = f"""\ufeff<xliff><file source-language="de" target-language="en"><trans-unit><source>All of it</source>
<seg-source>{rows(MARKED)}</seg-source>
<target>{rows(MARKED.replace("{de}", "{en}"))}</target></trans-unit></file></xliff>"""
SEGMENTS = rows('<segment><source>{en}</source><target><pc id="1">{de}</pc></target></segment><ignorable/>')
XLIFF_2 = f'<xliff version="2.0" srcLang="en" trgLang="de"><file><unit>{SEGMENTS}</unit></file></xliff>'
ANKI = rows("{en}\t{de}\tCC-BY 2.0 (France) Attribution: tatoeba.org #{id}\n")
OPUS = {"Tatoeba.de-en.de": GERMAN, "Tatoeba.de-en.en": ENGLISH, "Tatoeba.de-en.xml": "<cesAlign/>", "README": "Hi"}
DOWNLOADS = {
    "news.de-en.all.xml": WMT,
    "news.de-en.xml.gz": gzip.compress(WMT.encode()),
    "job.xlf": XLIFF_1,
    "job.docx.sdlxliff": SDLXLIFF,
    "job.XLIFF": XLIFF_2.encode("utf-16"),
    "deu.txt": rows("{en}\t{de}\n"),
    "deu-eng.zip": zipped({"deu.txt": ANKI, "_about.txt": "About"}),
    "de-en.txt.zip": zipped(OPUS),
    "Sentence pairs in English-German - 2030-01-31.tsv": "\ufeff" + rows("{id}\t{en}\t7{id}\t{de}\r\n"),
    "DEU.TXT": rows('"{en}"\t"{de}"\t"CC-BY 2.0"\t""\n'),
    "deu-eng.csv": rows("{id};{de};7{id};{en};\n"),
    "sheet.csv": "No.,ENGLISH, German\n" + rows('{id},"{en}","{de}"\n'),
    "tatoeba.tsv": rows("deu\teng\t{de}\t{en}\n"),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_is_read_as_it_comes_in_either_direction(tmp_path, name):
    path = write(tmp_path, {name: DOWNLOADS[name]})
    assert read_corpus(path) == read_corpus(None, train_file=[str(path)]) == {"train": PAIRS}
    assert read_corpus(path, "en", "de") == {"train": SWAPPED}
    if not name.endswith(".zip"):
        assert read_corpus(tmp_path) == {"train": PAIRS}


def test_a_folder_of_wmt_test_sets_gives_the_one_for_the_direction(tmp_path, caplog):
    write(tmp_path, {"train.de": "Ja\n", "train.en": "Yes\n", "wmttest2030.de-en.all.xml": WMT})
    write(tmp_path, {"wmttest2030.en-de.all.xml": WMT.replace("Salz", "Zucker")})
    assert read_corpus(tmp_path)["test"] == PAIRS
    assert "passed over 1 units" in caplog.text and "several references" in caplog.text


WORKBOOK = zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""})
UNREADABLE = [
    ("train.xlsx", WORKBOOK, "Excel workbook"),
    ("train.csv", WORKBOOK, "Excel workbook"),
    ("train.docx", zipped({"word/document.xml": ""}), "Word document"),
    ("train.pdf", b"%PDF-1.7\n%\xe2\xe3\n", "PDF"),
    ("train.jsonl", pickle.dumps(RECORDS), "pickle"),
    ("train.7z", b"7z\xbc\xaf\x27\x1c", "7z archive"),
    ("train.tsv", gzip.compress(GERMAN), r"compressed with gzip.*\.gz"),
    ("train.tmx", lzma.compress(GERMAN), "compressed with xz"),
    ("train.tsv.gz", bz2.compress(GERMAN), "named as gzip, but is compressed with bz2"),
    ("train.tsv.xz", GERMAN, "is not compressed"),
    ("train.tsv.zst", COMPRESSORS["zst"](os.urandom(999))[:-9], "Cannot read"),
    ("train.csv", as_parquet(RECORDS), "Parquet file"),
    ("train.tsv", TABLES["tsv"].encode("utf-16"), "is UTF-16"),
    ("train.json", TABLES["json"].encode("utf-16-be"), "is UTF-16"),
    ("train.tsv", TABLES["tsv"].replace("Zug", "Z\0g"), "line 3: holds a NUL"),
    ("train.tmx", TABLES["tmx"].replace("Zug", "Z\0g"), "line 1: malformed XML.*0x0"),
]


@pytest.mark.parametrize(("name", "content", "kind"), UNREADABLE, ids=[kind for *_, kind in UNREADABLE])
def test_an_unreadable_file_is_named_for_what_it_is(tmp_path, name, content, kind):
    path = write(tmp_path, {name: content})
    for where in (path, tmp_path):
        with pytest.raises(UsageError, match=kind) as error:
            read_corpus(where)
        assert ("UTF" in str(error.value)) == ("UTF" in kind)


BOMBS = {
    "blank lines": ("tsv", b"de\ten\n", b"\n"),
    "returns": ("tsv", b"de\ten\r", b"\r"),
    "one line": ("tsv", b"de\ten\ra", b"a"),
    "quoted cells": ("csv", b"de,en\n", b'"aaaaaaaaaaaaaaaaaaaaaaa\n",'),
    "json string": ("json", b'[{"de": "', b"a"),
    "json record": ("json", b"[[", b"[],"),
    "json space": ("json", b"[", b" "),
    "xml comment": ("tmx", b"<tmx><!--", b"a"),
    "xml attribute": ("xlf", b'<xliff a="', b"a"),
    "xml depth": ("tmx", b"<tmx>", b"<a>"),
    "xml unit": ("tmx", b"<tmx><tu>", b"<a b='' c='' d='' e='' f='' g=''/>"),
    "xml space": ("tmx", b"<tmx>", b" "),
}


@pytest.mark.slow
@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(tmp_path, bomb, monkeypatch):
    monkeypatch.setattr(lines, "MAX_BLANK_LINES", 50_000)  # Tracing makes each line slow.
    suffix, start, filler = BOMBS[bomb]
    content = gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * 2000
    path = write(tmp_path, {f"train.{suffix}.gz": content})
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="the limit"):
            read_corpus(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["corpus.zip", "corpus.tar.gz", "train.parquet"])
def test_archives_and_parquet_have_the_limit_too(tmp_path, name):
    files = {"train.de": b"a\n" * 10**7}
    makers = {"corpus.zip": lambda: zipped(files), "corpus.tar.gz": lambda: gzip.compress(tarred(files), 6)}
    content = makers[name]() if name in makers else as_parquet([{"de": "a" * 10**5, "en": "b"}] * 200)
    with pytest.raises(UsageError, match="200 times its size"):
        read_corpus(write(tmp_path, {name: content}))


@given(st.lists(st.text("ab ", max_size=7), min_size=2, max_size=20))
def test_lines_that_end_in_returns_are_the_same_across_reads(texts):
    content = "".join(f"{text}\r" for text in texts).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "MAX_LINE_BYTES", 8)
        assert list(lines.split_lines(io.BytesIO(content), "file")) == texts


@pytest.mark.parametrize("start", ["BM", "MZ", "ID3", "GIF", "FLV", "PK", "BZh"])
def test_text_that_begins_as_a_binary_format_does_is_still_text(tmp_path, start):
    write(tmp_path, {"train.de": f"{start}W baut Autos.\n", "train.en": f"{start}W builds cars.\n"})
    assert read_corpus(tmp_path) == {"train": [(f"{start}W baut Autos.", f"{start}W builds cars.")]}


def test_a_line_is_given_as_soon_as_it_arrives():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        arriving = lines.split_lines(source, "pipe")
        for text in ("a", "b"):
            sink.write(f"{text}\n".encode())
            assert next(arriving) == text


@pytest.mark.parametrize("mark", ["_lock", "recipe.yaml"])
@pytest.mark.parametrize("run", [".", "out"])
def test_a_runs_files_are_not_data(tmp_path, run, mark):
    names = [mark, "test_references.txt", "diverged.txt", "range_test.png", "checkpoint-2/training_args.bin"]
    write(tmp_path / run, dict.fromkeys(names, "seed: 1\nhf_clr:\n"))
    write(tmp_path, {"book.txt": GERMAN})
    assert list(load_text(TextSettings(str(tmp_path), validation_size=0, test_size=0)).lines) == ["train"]
    assert training_text(tmp_path) == training_text(train_file=[f"{tmp_path}/**/*.txt"]) == GERMAN.decode().splitlines()
    write(
        tmp_path, {"pairs.tsv": TABLES["tsv"], f"{run}/checkpoint-2/train.json": TABLES["json"].replace("Zug", "Bus")}
    )
    assert read_corpus(tmp_path) == {"train": PAIRS}


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.tmx", TABLES["tmx"]), ("a.HTM.xz", lzma.compress(b"<p>a")), ("a.txt", WMT), ("a.txt", json.dumps(RECORDS[0]))],
)
def test_markup_is_not_a_language_models_text(tmp_path, name, content):
    for where in (write(tmp_path, {name: content}), tmp_path):
        with pytest.raises(UsageError, match="markup"):
            training_text(where)


def test_text_with_a_few_tags_is_read_with_a_warning(tmp_path, caplog):
    assert training_text(write(tmp_path, {"a.txt": "the <unk> ends </s>\n"})) and not caplog.text
    assert training_text(write(tmp_path, {"b.txt": '<doc id="1">\nA tale\n</doc>\n'})) and "markup" in caplog.text
