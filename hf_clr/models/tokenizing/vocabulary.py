"""A joint SentencePiece BPE vocabulary, learned from the training set, as a stock `MarianTokenizer`."""

import io
import json
import logging
import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

import sentencepiece
from transformers import MarianTokenizer, PreTrainedTokenizerBase

from ...data.cache import cached_folder, scan_table
from ...errors import UsageError
from ..families.marian import TAGS_IN_SOURCES
from ..loading import load_tokenizer
from ..marian import MAX_POSITIONS
from .language_codes import find_tags, split_tag

logger = logging.getLogger(__name__)

# Merges settle long before this many pairs, and learning them takes memory in proportion.
_SAMPLE_PAIRS = 500_000
_SPECIAL_PIECES = 3  # </s>, <unk> and <pad>
_BYTE_PIECES = 256
_MIN_MERGES_BESIDE_BYTES = 750
_LONGEST_SENTENCE_BYTES = 2**20
_LOG_ERRORS_ONLY = 2
# SentencePiece passes over these in its training text, and would not learn their characters.
_UNSEEN = re.compile("</s>|<unk>")


def learn_vocabulary(
    train: Path | list[Path], rows: int, size: int, source_lang: str, target_lang: str, targets: Sequence[str] = ()
) -> MarianTokenizer:
    """Learn one vocabulary for both sides of a corpus, or load it from the cache.

    `train` is prepared tables of `rows` pairs, whose paths stand for their content. Each of `targets` gets a tag.
    """

    def batches() -> Iterator[list[list[str]]]:
        tables = train if isinstance(train, list) else [train]
        return chain(*[scan_table(table) for table in tables])

    def sample(tags: Collection[str]) -> Iterator[str]:
        stride = math.ceil(rows / _SAMPLE_PAIRS)
        for sources, translations in batches():
            for source in sources[::stride]:
                tag, rest = split_tag(source)
                yield rest if tag in tags else source
            yield from translations[::stride]

    def learn(folder: Path) -> None:
        logger.info("Learning a vocabulary of %s pieces.", f"{size:,}")
        # As in opus-mt, a tag is in the vocabulary and is not one of SentencePiece's pieces.
        found = find_tags(source for sources, _ in batches() for source in sources)
        tags = dict.fromkeys([*found, *(f">>{language}<<" for language in targets)])
        characters = {" "}
        room = size - len(tags)
        literal: set[str] = set()
        for sentence in sample(tags):
            if "<" in sentence:
                literal.update(*_UNSEEN.findall(sentence))
                sentence = _UNSEEN.sub("", sentence)
            characters.update(sentence)
        floor = len(characters | literal) + _SPECIAL_PIECES
        # With bytes to fall back on, no character is ever unknown. A small vocabulary has no room for them.
        has_bytes = room >= floor + _BYTE_PIECES + _MIN_MERGES_BESIDE_BYTES
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=chain(sample(tags), () if has_bytes else sorted(literal - characters)),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(room, floor) - 1,  # <pad> is added afterwards.
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=has_bytes,
            # The default rewrites full-width punctuation and more, which translations could then never contain.
            normalization_rule_name="identity",
            max_sentence_length=_LONGEST_SENTENCE_BYTES,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
            minloglevel=_LOG_ERRORS_ONLY,
        )
        (folder / "joint.spm").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        names = [pieces.id_to_piece(index) for index in range(len(pieces))]
        names += [*tags, "<pad>"]
        (folder / "vocab.json").write_text(json.dumps({name: index for index, name in enumerate(names)}))

    folder = cached_folder("vocabulary", [train, size, targets], learn)
    files = [str(folder / name) for name in ("joint.spm", "joint.spm", "vocab.json")]
    tokenizer = MarianTokenizer(
        *files, source_lang=source_lang, target_lang=target_lang, model_max_length=MAX_POSITIONS
    )
    if tokenizer.supported_language_codes and not targets:
        tokenizer.init_kwargs[TAGS_IN_SOURCES] = True
    return tokenizer


def log_vocabulary(tokenizer: PreTrainedTokenizerBase, size: int | None) -> None:
    """Log a new vocabulary's tags, and warn if it lacks the `size` asked for. Another model's has no `size`."""
    if not size:
        return
    tags = tokenizer.supported_language_codes
    if tags:
        logger.info("These tags are whole tokens: %s.", " ".join(tags))
    if len(tokenizer) != size:
        reason = "has text for only" if len(tokenizer) < size else "has so many characters that it needs"
        logger.warning(
            "vocab_size is %d, but this corpus %s %d pieces, so the vocabulary has that many.",
            size,
            reason,
            len(tokenizer),
        )


def reuse_vocabulary(name: str, source_lang: str, target_lang: str) -> PreTrainedTokenizerBase:
    """Load another model's tokenizer, for a fresh model of these languages."""
    tokenizer = load_tokenizer(name)
    ends = tokenizer.eos_token_id is not None and tokenizer.eos_token_id in tokenizer(text_target="a")["input_ids"]
    pads = tokenizer.pad_token_id not in (None, tokenizer.eos_token_id)
    if not (ends and pads) or getattr(tokenizer, "separate_vocabs", False):
        raise UsageError(
            f"The tokenizer of {name} does not suit a translation model, which needs one vocabulary for both sides, "
            "a token that ends each sentence, and another that pads."
        )
    if isinstance(tokenizer, MarianTokenizer):
        tokenizer.source_lang = source_lang
        tokenizer.target_lang = target_lang
        tokenizer.init_kwargs.update(source_lang=source_lang, target_lang=target_lang)
    return tokenizer
