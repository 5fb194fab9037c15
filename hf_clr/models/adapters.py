"""Add LoRA adapters to a model and merge them into it, and check that neither changes what it computes."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn
from transformers import PreTrainedModel

from .._upstream import forget_broken_ties
from ..errors import TrainingError, UsageError, require_extra
from ..runtime.devices import has_room_for_float32
from .half_weights import HALF_TYPES, half_type
from .probe import ROUNDING_TOLERANCE, TOLERANCE, Probe
from .rounding import Rows, round_unless_it_loses, round_weights, rounded_without_bias, row_losses, save_in
from .token_tables import token_modules, token_tables

if TYPE_CHECKING:
    from peft import PeftModel

logger = logging.getLogger(__name__)


def add_lora(model: PreTrainedModel, rank: int, new_tokens: Sequence[int] = ()) -> "PeftModel":
    """Wrap the model in fresh adapters on its linear layers. The embeddings of `new_tokens` are trained too."""
    if new_tokens:
        widen_tables(model)
    probe = Probe(model, tokens=new_tokens)
    adapted = wrap_in_lora(model, rank, new_tokens)
    if fault := probe.fault(adapted):
        raise UsageError(f"Adding LoRA adapters changed what this model computes: {fault}. Leave out lora_rank.")
    for name, module in token_modules(model).items() if new_tokens else ():
        if not any(weight.requires_grad for weight in module.parameters()):
            raise UsageError(f"Under LoRA, the new tokens' rows in {name} would not be trained. Leave out lora_rank.")
    return adapted


def wrap_in_lora(model: PreTrainedModel, rank: int, new_tokens: Sequence[int] = ()) -> "PeftModel":
    """Do what `add_lora` does with no check, which a model on the meta device cannot take. Adapters are in float32."""
    require_extra("peft", "lora", "lora_rank")
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        trainable_token_indices={name: list(new_tokens) for name in token_tables(model)} if new_tokens else None,
    )
    return get_peft_model(model, config)


def widen_tables(model: PreTrainedModel) -> None:
    """Put the token tables in float32. PEFT rounds the rows that it trains to the type of their table."""
    for module in token_tables(model).values():
        module.weight.data = module.weight.data.float()


def merge_in_precision(
    adapted: "PeftModel", dtype: torch.dtype | None, rows: Rows, new_tokens: Sequence[int] = ()
) -> PreTrainedModel:
    """Merge trained adapters, and leave the model to be saved in its base's half precision, if it has one.

    Where the device has room for the model in float32, it stays so if rounding would lose what it learnt of `rows`.
    """
    if dtype is None:
        return merge_adapters(adapted, new_tokens)
    if has_room_for_float32(adapted.num_parameters(), adapted.device):
        adapted.float()
        with adapted.disable_adapter():
            before = row_losses(adapted, rows)
        model = merge_adapters(adapted, new_tokens)
        if not round_unless_it_loses(model, dtype, rows, before):
            logger.info("The model is saved in float32, since its base's precision would lose some of what it learnt.")
            return model
    else:
        model = merge_adapters(adapted, new_tokens)
        round_weights(model, dtype)
    save_in(model, dtype)
    return model


def merge_adapters(adapted: "PeftModel", new_tokens: Sequence[int] = ()) -> PreTrainedModel:
    """Merge the adapters into their base model, in place, and return that model. Each matrix keeps its type."""
    probe = Probe(adapted, tokens=new_tokens)
    tolerance = ROUNDING_TOLERANCE if half_type(adapted) else TOLERANCE
    is_tied = getattr(adapted.config, "tie_word_embeddings", False)
    _untie_adapted_layers(adapted)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # They are about the ties that are handled here.
        warnings.filterwarnings("ignore", ".*already merged")
        _merge_into_half_matrices(adapted)
        model = adapted.merge_and_unload()
    if is_tied:
        # PEFT turns this off for an output layer of its own. But an encoder and a decoder then lose their shared
        # embeddings as they load, while transformers leaves apart any tables that were saved apart.
        has_tied_head = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        model.config.tie_word_embeddings = has_tied_head or model.config.is_encoder_decoder
    forget_broken_ties(model)
    if fault := probe.fault(model, tolerance):
        raise TrainingError(f"Merging the adapters changed what the model computes: {fault}.")
    return model


def _merge_into_half_matrices(adapted: "PeftModel") -> None:
    """Merge in float32, one matrix at a time. PEFT would round to the nearest number, which drops small changes."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    generator = torch.Generator(adapted.device).manual_seed(0)
    for module in adapted.modules():
        weight = getattr(module.get_base_layer(), "weight", None) if isinstance(module, BaseTunerLayer) else None
        if weight is not None and weight.dtype in HALF_TYPES:
            held = weight.data
            weight.data = held.float()
            module.merge()
            weight.data = held.copy_(rounded_without_bias(weight.data, held.dtype, generator))


def _untie_adapted_layers(adapted: "PeftModel") -> None:
    """Give each adapted layer that shares its weight a copy, so that merging into it leaves the others alone.

    Trained rows of new tokens are left tied, since PEFT applies them wherever the weight is used.
    """
    from peft.tuners.trainable_tokens import TrainableTokensLayer
    from peft.tuners.tuners_utils import BaseTunerLayer

    uses = Counter(weight for _, weight in adapted.named_parameters(remove_duplicate=False))
    for module in adapted.modules():
        if isinstance(module, BaseTunerLayer) and not isinstance(module, TrainableTokensLayer):
            layer = module.get_base_layer()
            if isinstance(layer, nn.Embedding | nn.Linear) and uses[layer.weight] > 1:
                layer.weight = nn.Parameter(layer.weight.detach().clone(), layer.weight.requires_grad)
