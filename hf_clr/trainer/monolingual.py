"""`monolingual_file` in a trainer: refuse rows that cannot be aligned, and read a script's text."""

from typing import Any

from ..auto.facts import Needs
from ..corpora.monolingual import MonolingualText, load_monolingual
from ..errors import UsageError
from ..models.kinds import generates_text
from .host import Host
from .measuring import abilities_of_rows
from .pair_rows import has_pairs, sample_rows, without_padding
from .token_batches import SIDES

_PAIRS_SAMPLED = 2000


def require_alignable(trainer: Host) -> None:
    """Back-translating and swapping both take phrases from the training pairs, which must hold nothing but text."""
    name = next((name for name in ("monolingual_file", "swapped_share") if getattr(trainer.args, name)), None)
    if name is None:
        return
    if not generates_text(trainer.model):
        raise UsageError(f"{name} is for a sequence-to-sequence model.")
    rows = sample_rows(trainer.train_dataset) if has_pairs(trainer.train_dataset) else []
    if not rows or Needs.JOINABLE_ROWS not in abilities_of_rows(rows, trainer.model, trainer.processing_class):
        raise UsageError(
            f"{name} needs unpadded pairs of input_ids and labels, with no prefix or tag, and one "
            "SentencePiece tokenizer for both sides as processing_class."
        )


def read_monolingual(trainer: Host) -> MonolingualText:
    """Read a script's files, and leave out the targets of its `eval_dataset`."""
    sets = trainer.eval_dataset.values() if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]
    held_out = [target for rows in sets if has_pairs(rows) for _, target in _texts(trainer, [*rows])]
    examples = _texts(trainer, sample_rows(trainer.train_dataset, _PAIRS_SAMPLED))
    return load_monolingual(trainer.args.monolingual_file, examples, held_out)


def _texts(trainer: Host, rows: list[Any]) -> list[tuple[str, str]]:
    pairs = without_padding(rows, trainer.model.config.pad_token_id)
    decode = trainer.processing_class.batch_decode
    sources, targets = (decode([pair[side].tolist() for pair in pairs], skip_special_tokens=True) for side in SIDES)
    return list(zip(sources, targets, strict=True))
