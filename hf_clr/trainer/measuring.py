"""Find out the facts that the automatic recipe needs, in the same way for a script and for the command."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..auto.facts import Device, Facts, Needs, Network
from ..models.chunked_forward import held_logits
from ..models.families.table import family_of
from ..models.half_weights import has_half_origin
from ..models.position_channel import has_room_for_channel
from ..models.stock_start import has_stock_dropout, is_stock_draw
from ..models.weights import is_trained, usual_weight
from ..runtime.devices import has_native_bf16, has_tf32, shares_host_memory, total_memory
from ..runtime.sharding import asks_for_fsdp
from .arguments import CLRArgumentsMixin
from .counting import Rows, with_counted_memory
from .pair_rows import has_only_pairs, without_padding
from .token_batches import SIDES
from .transforms.splitting import can_split

# For a config that does not say.
_USUAL_LAYERS = 12
_USUAL_WIDTH = 1024


def measure_facts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None,
    args: CLRArgumentsMixin,
    *,
    given: Mapping[str, Any],
    pairs: int,
    sample: Rows,
    abilities: Needs,
    counts_memory: bool = True,
) -> Facts:
    """Gather one run's facts.

    Args:
        model: The model, as it is before training.
        tokenizer: Its tokenizer, if there is one.
        args: The training arguments, before any choice is applied.
        given: The user's settings, by name.
        pairs: How many training pairs there are.
        sample: An even sample of their rows.
        abilities: What the caller knows that its trainer can do. What the model and the rows can do is added here.
        counts_memory: False leaves that to a caller that will train the model in another form.
    """
    unpadded = without_padding(list(sample), getattr(model.config, "pad_token_id", None))
    mean_length = np.mean([max(len(row[side]) for side in SIDES) for row in unpadded])
    abilities |= _abilities_of_model(model, args)
    if model.config.is_encoder_decoder and not args.token_batch_clashes():
        abilities |= abilities_of_rows(sample, model, tokenizer)
    facts = Facts(
        pairs=pairs,
        tokens=pairs * float(mean_length),
        network=measure_network(model),
        device=measure_device(args),
        given=given,
        abilities=abilities,
        schedule=args.schedule_name,
        rows_in_a_batch=None if Needs.TOKEN_BATCHES in abilities else args.per_device_train_batch_size,
    )
    return with_counted_memory(facts, lambda: model, args, sample) if counts_memory else facts


def measure_device(args: CLRArgumentsMixin) -> Device:
    device = args.device
    is_accelerator = device.type != "cpu"
    return Device(
        is_accelerator=is_accelerator,
        processes=args.world_size,
        threads=torch.get_num_threads(),
        memory=total_memory(device) / (1 if is_accelerator else args.world_size),
        has_bf16=has_native_bf16(device),
        has_tf32=has_tf32(device),
        shares_host_memory=shares_host_memory(device),
        shards=args.world_size if args.world_size > 1 and asks_for_fsdp(args) else 1,
    )


def measure_network(model: PreTrainedModel) -> Network:
    """Describe a model. One on the meta device has only its size."""
    has_encoder = model.config.is_encoder_decoder
    config = model.config if has_encoder else model.config.get_text_config()
    # A table of positions is only looked up, so it takes no time.
    weights = [weight for name, weight in model.named_parameters() if "embed_positions" not in name]
    has_values = model.device.type != "meta"
    return Network(
        weights=sum(weight.numel() for weight in weights),
        trained=sum(weight.numel() for weight in weights if weight.requires_grad),
        width=getattr(config, "hidden_size", _USUAL_WIDTH),
        layers=getattr(config, "num_hidden_layers", _USUAL_LAYERS) * (2 if has_encoder else 1),
        vocab_size=getattr(config, "vocab_size", 0),
        has_encoder=has_encoder,
        is_fresh=has_values and is_stock_draw(model),
        usual_weight=usual_weight(model.parameters()) if has_values and is_trained(model) else None,
        held_logits=held_logits(model) if has_values else 0,
    )


def _abilities_of_model(model: PreTrainedModel, args: CLRArgumentsMixin) -> Needs:
    allows_fast_path = args.fast_path and not asks_for_fsdp(args)
    found = {
        Needs.FAST_PATH: allows_fast_path and family_of(model).fast_forward(model) is not None,
        Needs.FLOAT32: (model.dtype == torch.float32 or has_half_origin(model)) and args.mixed_precision == "no",
        Needs.CHECKPOINTING: model.supports_gradient_checkpointing,
        Needs.STOCK_DROPOUT: has_stock_dropout(model),
        Needs.SINUSOIDS: has_room_for_channel(model),
    }
    return met(found)


def abilities_of_rows(sample: Rows, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None) -> Needs:
    is_padded = any(model.config.pad_token_id in row["input_ids"] for row in sample)
    if tokenizer is None or is_padded or not (has_only_pairs(sample) and can_split(tokenizer)):
        return Needs.NOTHING
    sources, targets = ({int(row[side][0]) for row in sample} for side in SIDES)
    # A start token and a language's tag have angle brackets. A prefix shows by beginning every source.
    source_has_marker, target_has_marker = (
        all("<" in piece for piece in tokenizer.convert_ids_to_tokens(list(starts))) for starts in (sources, targets)
    )
    has_prefix = len(sources) == 1 and len(sample) > 1
    is_source_marked = source_has_marker or has_prefix
    has_one_vocabulary = family_of(model).has_one_vocabulary(model)
    found = {
        Needs.PLAIN_ROWS: True,
        Needs.JOINABLE_ROWS: not (is_source_marked or target_has_marker),
        Needs.REVERSIBLE_ROWS: has_one_vocabulary and (sources == targets or not is_source_marked),
    }
    return met(found)


def met(conditions: Mapping[Needs, bool]) -> Needs:
    """Return the needs whose condition holds, as one flag."""
    found = Needs.NOTHING
    for need, holds in conditions.items():
        if holds:
            found |= need
    return found
