"""What a model and its ancestors were trained on, as hashes, so that no score is of text that it has learned."""

import hashlib
import json
import unicodedata
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import regex

from ..errors import UsageError
from ..storage.manifest import TRAINED_ON_FILE

_NOT_WRITING = regex.compile(r"[\p{Z}\p{P}\s`´]+")
# Among a record's held-out sets, this one has the pairs that the model or an ancestor cut from a training corpus.
CUT_FROM_CORPUS = "cut-from-corpus"


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def exact_hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(text_hash, texts), np.uint64)


def bare_form(sentence: str) -> str:
    """Return a sentence composed, and without case, spacing and punctuation, to know it again however it is written.

    >>> bare_form("Hello, world!"), bare_form("hello , world"), bare_form("?!")
    ('helloworld', 'helloworld', '?!')
    """
    return _letters(unicodedata.normalize("NFC", sentence))


def _letters(sentence: str) -> str:
    return _NOT_WRITING.sub("", sentence).casefold() or sentence


def sentence_hashes(texts: Iterable[str]) -> np.ndarray:
    return exact_hashes(map(bare_form, texts))


def pair_hashes(pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Return each pair's hash, which is the same in both directions."""
    return exact_hashes("\t".join(sorted(pair)) for pair in pairs)


@dataclass(frozen=True)
class TrainedOn:
    """A model's `trained_on.npz`. It takes 8 bytes a sentence, and is never uploaded.

    Attributes:
        sources: The sorted `sentence_hashes` of the sources or, for a language model, of the lines.
        held_out: The `exact_hashes` of each of the run's validation and test sets, to find them again in its corpus.
        reading: The settings, such as columns, without which that corpus cannot be read.
    """

    sources: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    held_out: Mapping[str, np.ndarray] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, model: str | Path) -> "TrainedOn | None":
        path = Path(model, TRAINED_ON_FILE)
        if not path.is_file():
            return None
        try:
            with np.load(path, allow_pickle=False) as stored:
                arrays = dict(stored)
            sources = arrays.pop("sources")
            reading = json.loads(str(arrays.pop("reading")))
            return cls(sources, held_out=arrays, reading=reading)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise UsageError(f"{path} is damaged. Copy it from one of the run's checkpoints, or delete it.") from None

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {"sources": self.sources, "reading": json.dumps(self.reading), **self.held_out}
        np.savez(folder / TRAINED_ON_FILE, **arrays)

    def holds(self, texts: Iterable[str]) -> np.ndarray:
        """Return whether each text was trained on."""
        texts = list(texts)
        if not len(self.sources):
            return np.zeros(len(texts), bool)
        known = self._has(sentence_hashes(texts))
        # A record may have the hash of a sentence as its corpus spelt it, and a hash cannot be composed afterwards.
        rows = [row for row, text in enumerate(texts) if not (known[row] or text.isascii())]
        as_given = [texts[row] for row in rows]
        decomposed = [unicodedata.normalize("NFD", text) for text in as_given]
        for spelt in (as_given, decomposed):
            known[rows] |= self._has(exact_hashes(map(_letters, spelt)))
        return known

    @property
    def cut_pairs(self) -> np.ndarray:
        """The hashes of the held-out pairs that were cut from a training corpus."""
        return self.held_out.get(CUT_FROM_CORPUS, pair_hashes([]))

    def has_cut(self, pairs: Iterable[tuple[str, str]]) -> bool:
        """Return whether most of these pairs were cut from a corpus that the model was trained on."""
        return bool(np.isin(pair_hashes(pairs), self.cut_pairs).mean() > 0.5)

    def _has(self, hashes: np.ndarray) -> np.ndarray:
        return self.sources.take(self.sources.searchsorted(hashes), mode="clip") == hashes

    def joined_sources(self, *hashes: np.ndarray) -> np.ndarray:
        return np.unique(np.concatenate([self.sources, *hashes]))

    def fingerprint(self) -> str:
        return hashlib.sha256(self.sources.data).hexdigest()
