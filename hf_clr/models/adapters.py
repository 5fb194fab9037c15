"""Add LoRA adapters to a model and merge them into it, and check that neither changes what it computes."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import nn
from transformers import PreTrainedModel

from .._upstream import forget_broken_ties
from ..errors import TrainingError, UsageError, require_extra
from .probe import Probe
from .token_tables import token_modules, token_tables

if TYPE_CHECKING:
    from peft import PeftModel


def add_lora(model: PreTrainedModel, rank: int, new_tokens: Sequence[int] = ()) -> "PeftModel":
    """Wrap the model in fresh adapters on its linear layers. The embeddings of `new_tokens` are trained too."""
    require_extra("peft", "lora", "lora_rank")
    from peft import LoraConfig, get_peft_model

    probe = Probe(model, tokens=new_tokens)
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        trainable_token_indices={name: list(new_tokens) for name in token_tables(model)} if new_tokens else None,
    )
    adapted = get_peft_model(model, config)
    if fault := probe.fault(adapted):
        raise UsageError(f"Adding LoRA adapters changed what this model computes: {fault}. Leave out lora_rank.")
    for name, module in token_modules(model).items() if new_tokens else ():
        if not any(weight.requires_grad for weight in module.parameters()):
            raise UsageError(f"Under LoRA, the new tokens' rows in {name} would not be trained. Leave out lora_rank.")
    return adapted


def merge_adapters(adapted: "PeftModel", new_tokens: Sequence[int] = ()) -> PreTrainedModel:
    """Merge the adapters into their base model, in place, and return that model."""
    probe = Probe(adapted, tokens=new_tokens)
    is_tied = getattr(adapted.config, "tie_word_embeddings", False)
    _untie_adapted_layers(adapted)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # They are about the ties that are handled here.
        model = adapted.merge_and_unload()
    if is_tied:
        # PEFT turns this off for an output layer of its own. But an encoder and a decoder then lose their shared
        # embeddings as they load, while transformers leaves apart any tables that were saved apart.
        has_tied_head = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        model.config.tie_word_embeddings = has_tied_head or model.config.is_encoder_decoder
    forget_broken_ties(model)
    if fault := probe.fault(model):
        raise TrainingError(f"Merging the adapters changed what the model computes: {fault}.")
    return model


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
