"""Give a model the start that the training arguments ask for, whether the user or the automatic recipe set them."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from transformers import PreTrainedModel

from ..errors import UsageError
from ..models.lexical_start import initialize
from ..models.position_channel import has_open_channel, has_room_for_channel, keeping_channel_clear, open_channel
from ..models.stock_start import (
    draw_again,
    dropout_name,
    is_marian_or_bart,
    is_stock_draw,
    scale_embeddings,
    set_dropout,
)
from ..runtime.processes import preserved_rng
from ..runtime.sharding import is_whole_or_sharded_by_us
from .arguments import CLRArgumentsMixin
from .host import Host
from .pair_rows import has_pairs, pairs_to_learn_from
from .transforms.chain import PairTransforms

Arguments = TypeVar("Arguments", bound=CLRArgumentsMixin)


def start_model(model: PreTrainedModel, trainer: Host, transforms: PairTransforms) -> None:
    """Set the model's dropout and, if its weights are as transformers draws them, its initial weights."""
    args = trainer.args
    apply_dropout(model, args.dropout)
    if args.position_channel and not is_whole_or_sharded_by_us(trainer):
        raise UsageError("position_channel cannot apply under FSDP1, DeepSpeed or distributed_config.")
    if args.position_channel and not has_room_for_channel(model):
        raise UsageError("position_channel is for a Marian that is at least 128 wide.")
    if args.next_word_attention and not (args.position_channel and args.initialization == "lexical"):
        raise UsageError("next_word_attention needs position_channel and initialization=lexical.")
    if args.initialization == "stock" and not args.position_channel:
        return

    if not is_stock_draw(model):
        # Trained weights are never drawn again. A script that resumes may well bring its checkpoint's.
        if args.position_channel and not has_open_channel(model):
            raise UsageError("position_channel is for a fresh model, or for one that was trained with it.")
        if args.initialization != "stock" and "initialization" in args.named_by_user:
            warnings.warn("initialization is not applied, since the model is no fresh Marian or BART.", stacklevel=2)
        return

    if args.initialization != "stock":
        if not has_pairs(trainer.train_dataset):
            raise UsageError(
                f"initialization={args.initialization} is computed from the training pairs. "
                "Give a train_dataset whose rows have input_ids and labels."
            )
        if not trainer.has_final_config:
            scale_embeddings(model)
        rows = pairs_to_learn_from(transforms.on_rows(trainer), model.config.pad_token_id)
        with preserved_rng(args.device):
            draw_again(model, args.seed)
            initialize(model, rows, args.initialization, args.position_channel, args.next_word_attention)
    elif args.position_channel:
        open_channel(model)


def for_trained_weights(args: Arguments) -> Arguments:
    """Return a copy of the arguments that computes no initial weights, since trained ones will be loaded over them."""
    return args.with_values(initialization="stock", next_word_attention=False)


def apply_dropout(model: PreTrainedModel, share: float | None) -> None:
    if share is None:
        return
    config = getattr(model, "config", None)
    if getattr(config, dropout_name(config) or "dropout", None) == share:
        return
    if not is_marian_or_bart(model):
        raise UsageError("dropout is for a Marian or a BART. Set another model's in its config, as you load it.")
    set_dropout(model, share)


def keeping_start(trainer: Host) -> AbstractContextManager[None]:
    """Keep, while the model trains, what its start has set apart."""
    return keeping_channel_clear(trainer.model) if trainer.args.position_channel else nullcontext()
