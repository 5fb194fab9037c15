"""Give a pretrained model the language codes and the characters that a corpus has and its tokenizer lacks."""

import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...data.cache import cached_folder
from ...data.languages import base_language, language_name
from ...errors import UsageError
from ..families.family import Additions
from ..families.table import family_of, family_of_tokenizer
from ..loading import load_tokenizer
from ..probe import Probe
from ..token_tables import token_tables
from .language_codes import language_in

logger = logging.getLogger(__name__)

# A rarer character would not be learned, and `translate` carries an unknown one better than an unlearned one.
_FEWEST_USES = 5
# With more of a side's characters unknown than this, the model cannot learn that language.
_MOST_UNKNOWN_SHARE = 0.01
_CHARACTERS_NAMED = 120
# A new row differs from the mean row by this share of the rows' spread.
_NOISE = 0.1
# SentencePiece turns these into spaces, though Persian and the Indic scripts spell with them.
_JOINERS = "\u200c\u200d"
_SPACE_MARK = "\u2581"


def with_codes(tokenizer: PreTrainedTokenizerBase, codes: Sequence[str]) -> PreTrainedTokenizerBase:
    """Return a tokenizer that has these language codes too."""
    if not codes:
        return tokenizer
    grown = _grown(tokenizer, Additions(codes=codes))
    if grown is None:
        raise UsageError(f"This model's vocabulary cannot gain the code {codes[0]}. Name a related language's code.")
    for code in codes:
        language = language_name(base_language(language_in(code)))
        logger.info("The model has no code for %s, so %s is added.", language, code)
    return grown


def with_characters(
    tokenizer: PreTrainedTokenizerBase, batches: Iterable[Sequence[Sequence[str]]]
) -> PreTrainedTokenizerBase:
    """Return a tokenizer that can read the sources and write the targets.

    Each batch is a list of sources and a list of targets. Where the vocabulary cannot grow, the characters that it
    lacks are named, and a corpus with many of them is refused.
    """
    source_counts = Counter[str]()
    target_counts = Counter[str]()
    for sources, targets in batches:
        source_counts.update("".join(sources))
        target_counts.update("".join(targets))
    uses = source_counts + target_counts
    common = sorted(each for each, count in uses.items() if count >= _FEWEST_USES and _is_spelling(each))

    def missing_from(candidate: PreTrainedTokenizerBase) -> list[str]:
        return [
            each
            for each in common
            if (each in source_counts and not _reads(candidate, each))
            or (each in target_counts and not _writes(candidate, each))
        ]

    missing = missing_from(tokenizer)
    if not missing:
        return tokenizer
    verbatim = [each for each in missing if each not in family_of_tokenizer(tokenizer).normalized(tokenizer, each)]
    grown = _grown(tokenizer, Additions(characters=missing, verbatim=verbatim)) or tokenizer
    left = missing_from(grown)
    if left == missing:
        grown = tokenizer
    else:
        added = [each for each in missing if each not in left]
        logger.info("Added %d characters to the vocabulary: %s", len(added), _named(added))
    for counts, is_target in ((source_counts, False), (target_counts, True)):
        _refuse_many_unknown(grown, [each for each in left if each in counts], counts, is_target)
    if left:
        logger.warning("This vocabulary cannot gain these characters, so they are lost or changed: %s", _named(left))
    return grown


def _is_spelling(character: str) -> bool:
    return character in _JOINERS or (character.isprintable() and character not in (" ", _SPACE_MARK))


def _ids(tokenizer: PreTrainedTokenizerBase, character: str, is_target: bool) -> list[int]:
    """Return the ids of a character that is written twice.

    SentencePiece joins characters that it lacks into one piece, which no vocabulary has.
    """
    side = "text_target" if is_target else "text"
    return tokenizer(**{side: character * 2}, add_special_tokens=False)["input_ids"]


def _reads(tokenizer: PreTrainedTokenizerBase, character: str) -> bool:
    """Return whether a source can hold this character. It may be normalised, as in pretraining, but not wiped out."""
    ids = _ids(tokenizer, character, is_target=False)
    return _shows(tokenizer, ids, character) if character in _JOINERS else tokenizer.unk_token_id not in ids


def _writes(tokenizer: PreTrainedTokenizerBase, character: str) -> bool:
    return _shows(tokenizer, _ids(tokenizer, character, is_target=True), character)


def _shows(tokenizer: PreTrainedTokenizerBase, ids: list[int], character: str) -> bool:
    return character in tokenizer.decode(ids, skip_special_tokens=True)


def _named(characters: Sequence[str]) -> str:
    return " ".join(each if each.isprintable() else ascii(each) for each in characters[:_CHARACTERS_NAMED])


def _refuse_many_unknown(
    tokenizer: PreTrainedTokenizerBase, characters: Sequence[str], counts: Counter[str], is_target: bool
) -> None:
    unknown = [each for each in characters if tokenizer.unk_token_id in _ids(tokenizer, each, is_target)]
    share = sum(counts[each] for each in unknown) / counts.total()
    if share > _MOST_UNKNOWN_SHARE:
        raise UsageError(
            f"This model's vocabulary cannot grow, and it lacks {share:.0%} of the characters in the "
            f"{'targets' if is_target else 'sources'}: {_named(unknown)}. Start from another model, such as NLLB."
        )


def _grown(tokenizer: PreTrainedTokenizerBase, additions: Additions) -> PreTrainedTokenizerBase | None:
    """Return the tokenizer with its additions, as transformers loads it. None if it cannot keep its earlier ids."""
    family = family_of_tokenizer(tokenizer)
    if not family.can_grow(tokenizer):
        return None
    with TemporaryDirectory() as scratch:
        family.write_grown_tokenizer(tokenizer, additions, Path(scratch))
        content = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in Path(scratch).iterdir()}
        # Some tokenizers read their files again when they are copied or saved.
        folder = cached_folder("vocabulary", content, partial(shutil.copytree, scratch, dirs_exist_ok=True))
    grown = load_tokenizer(str(folder))
    earlier = tokenizer.get_vocab()
    now = grown.get_vocab()
    expected = earlier.keys() | {*additions.codes, *additions.characters}
    keeps_ids = all(now.get(token) == index for token, index in earlier.items() if token != tokenizer.pad_token)
    return grown if keeps_ids and now.keys() == expected else None


@torch.no_grad()
def add_embeddings(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_tokens: list[int], copies: Mapping[int, int]
) -> None:
    """Give the model rows for `new_tokens`, and check that it computes what it did for all earlier tokens.

    A new row starts near the mean of the others, or as the row that `copies` names for it. That holds too for T5's
    spare rows, which were never trained.
    """
    known_tokens = min(new_tokens)
    probe = Probe(model, known_tokens)
    family_of(model).make_room(model, tokenizer)
    for module in token_tables(model).values():
        table = module.weight
        known = table[:known_tokens]
        table[new_tokens] = known.mean(0) + _NOISE * known.std(0) * torch.randn_like(table[new_tokens])
        table[list(copies)] = table[list(copies.values())]
    fault = probe.fault(model)
    if fault:
        raise UsageError(
            f"Adding {len(new_tokens)} tokens for this corpus changed what the model computes: {fault}. "
            "It cannot be fine-tuned on text that its vocabulary lacks. Nothing was trained."
        )
