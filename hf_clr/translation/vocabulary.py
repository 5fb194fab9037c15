"""A joint SentencePiece BPE vocabulary, learned from the training set, as a stock `MarianTokenizer`."""

import io
import json
import logging
from collections.abc import Iterator
from pathlib import Path

import sentencepiece
from transformers import MarianTokenizer

from ..corpora.cache import cached_folder
from ..corpora.tables import scan_table
from ..models.marian import MAX_POSITIONS

logger = logging.getLogger(__name__)

# Merges settle long before this many pairs, and learning them takes memory in proportion.
_SAMPLE_PAIRS = 500_000
_SPECIAL_PIECES = 3  # </s>, <unk> and <pad>
_BYTE_PIECES = 256
_MIN_MERGES_BESIDE_BYTES = 750


def learn_vocabulary(train: Path, rows: int, size: int, source_lang: str, target_lang: str) -> MarianTokenizer:
    """`train` is a prepared table of `rows` pairs, whose path stands for its content."""

    def sample() -> Iterator[str]:
        stride = -(-rows // _SAMPLE_PAIRS)
        for sources, targets in scan_table(train):
            yield from sources[::stride]
            yield from targets[::stride]

    def learn(folder: Path) -> None:
        logger.info("Learning a vocabulary of %s pieces.", f"{size:,}")
        characters = {" "}
        for sentence in sample():
            characters.update(sentence)
        floor = len(characters) + _SPECIAL_PIECES
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sample(),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, floor) - 1,
            hard_vocab_limit=False,
            character_coverage=1.0,
            # With bytes to fall back on, no character is ever unknown. A small vocabulary has no room for them.
            byte_fallback=size >= floor + _BYTE_PIECES + _MIN_MERGES_BESIDE_BYTES,
            # The default rewrites full-width punctuation and more, which translations could then never contain.
            normalization_rule_name="identity",
            max_sentence_length=2**20,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
            minloglevel=2,
        )
        (folder / "joint.spm").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        names = [*map(pieces.id_to_piece, range(len(pieces))), "<pad>"]
        (folder / "vocab.json").write_text(json.dumps({name: index for index, name in enumerate(names)}))

    folder = cached_folder("vocabulary", [train, size], learn)
    files = [str(folder / name) for name in ("joint.spm", "joint.spm", "vocab.json")]
    tokenizer = MarianTokenizer(
        *files, source_lang=source_lang, target_lang=target_lang, model_max_length=MAX_POSITIONS
    )
    if len(tokenizer) != size:
        reason = "has text for only" if len(tokenizer) < size else "has so many characters that it needs"
        logger.warning("vocab_size is %d, but this corpus %s %d pieces: using that.", size, reason, len(tokenizer))
    return tokenizer
