"""What a file is, by its name or its first bytes, so that one that we cannot read is named for what it is."""

import re
from pathlib import PurePath

# Each suffix with fsspec's name for its compression.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".lzma": "lzma", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSIONS |= {".gzip": "gzip", ".bzip2": "bz2", ".zstd": "zstd", ".zip": "zip"}
HEAD_BYTES = 4096

_EXPORT = "Export it as CSV or TSV"
_SAVE = "Save it as plain text"
_UNPACK = "Unpack it first"
_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "lzma": rb"\x5d\0\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
# What it is, what to do, its suffixes, and how it begins.
_UNREAD = [
    ("an Excel workbook (xlsx)", _EXPORT, ".xlsx .xlsm .xlsb", rb"PK\x03\x04.*xl/(work|theme|_rels|styles)"),
    ("a Word document (docx)", _SAVE, ".docx", rb"PK\x03\x04.*word/(document|_rels)"),
    ("a PowerPoint presentation (pptx)", _SAVE, ".pptx", rb"PK\x03\x04.*ppt/(presentation|slide|_rels)"),
    ("an OpenDocument file", f"{_EXPORT}, or as text", ".ods .odt", rb"PK\x03\x04.*vnd\.oasis\.opendocument"),
    ("an EPUB book", _SAVE, ".epub", rb"PK\x03\x04.*application/epub"),
    ("an Anki deck", "Export its notes as plain text", ".apkg .colpkg", rb"PK\x03\x04.*collection\.anki2"),
    ("an Excel or Word file (xls, doc)", f"{_EXPORT}, or as text", ".xls", rb"\xd0\xcf\x11\xe0"),
    ("a gettext template or a compiled catalogue", "Name its .po file", ".pot", rb"\xde\x12\x04\x95|\x95\x04\x12\xde"),
    ("a PDF document", _SAVE, ".pdf", rb"%PDF-\d"),
    ("an RTF document", _SAVE, ".rtf", rb"\{\\rtf\d"),
    ("a Python pickle", f"{_EXPORT}, since loading it could run code", ".pkl .pickle", rb"\x80[\x02-\x05]"),
    ("a NumPy array", _EXPORT, ".npy .npz", rb"\x93NUMPY"),
    ("an SQLite database", _EXPORT, ".sqlite .sdltm", rb"SQLite format 3\0"),
    ("an HDF5 file", _EXPORT, ".h5 .hdf5", rb"\x89HDF"),
    ("an Arrow file", "Name its save_to_disk folder, or use Parquet", ".feather", rb"ARROW1\0|\xff\xff\xff\xff"),
    ("a Parquet file", "End its name with .parquet", "", rb"PAR1[\x15\0]"),
    ("a 7z archive", _UNPACK, ".7z", rb"7z\xbc\xaf"),
    ("a RAR archive", _UNPACK, ".rar", rb"Rar!\x1a"),
    ("a tar archive", _UNPACK, "", rb".{257}ustar(\0| {2}\0)"),
    ("compressed with Unix compress (.Z)", _UNPACK, "", rb"\x1f\x9d"),
    ("an image", _SAVE, "", rb"\x89PNG|\xff\xd8\xff|GIF8[79]a"),
    ("a Git LFS pointer", "Fetch its content with `git lfs pull`", "", rb"version https://git-lfs"),
    ("UTF-32 text", "Save it as UTF-8", "", rb"\xff\xfe\0\0|\0\0\xfe\xff"),
    ("UTF-16 text", "Save it as UTF-8", "", rb"\xff\xfe|\xfe\xff|([^\0][\0-\6]){3}|([\0-\6][^\0]){3}"),
]


def named_compression(path: PurePath) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def uncompressed_name(path: PurePath) -> str:
    return path.stem if named_compression(path) else path.name


def extension(path: PurePath) -> str:
    """Return the suffix that gives the format, in lower case and ignoring any compression.

    >>> extension(PurePath("Train.TSV.Xz"))
    '.tsv'
    """
    return PurePath(uncompressed_name(path).lower()).suffix


def found_compression(head: bytes) -> str | None:
    """Return the compression that a file's first bytes show, if any."""
    return next((name for name, start in _COMPRESSION_SIGNATURES.items() if re.match(start, head)), None)


def unreadable_by_name(path: PurePath) -> str | None:
    """Return what the file is and what to do about it, if its suffix names a format that we do not read."""
    suffix = extension(path)
    for kind, advice, suffixes, _ in _UNREAD:
        if suffix in suffixes.split():
            return f"{kind}. {advice}"
    return None


def unreadable_as_text(head: bytes) -> str | None:
    """Return what a file is and what to do about it, if its first bytes show that it is not UTF-8 text."""
    for kind, advice, _, start in _UNREAD:
        if re.match(start, head, re.DOTALL):
            return f"{kind}. {advice}"
    if compression := found_compression(head):
        suffix = next(suffix for suffix, name in COMPRESSIONS.items() if name == compression)
        return f"compressed with {compression}. {_UNPACK}, or end its name with {suffix}"
    return None
