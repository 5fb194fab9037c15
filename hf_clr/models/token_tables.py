"""The tables that have a row for each token: the embeddings and the output layer, which may share one weight."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .._upstream import forget_broken_ties

Table = nn.Embedding | nn.Linear


def vocab_size(model: PreTrainedModel) -> int:
    """Return how many tokens the model can write."""
    return len(model.get_output_embeddings().weight)


def token_modules(model: PreTrainedModel) -> dict[str, Table]:
    """Return the embeddings and the output layer by name. The model's own input embeddings come first."""
    halves = (model.get_encoder(), model.get_decoder()) if model.config.is_encoder_decoder else ()
    modules = [owner.get_input_embeddings() for owner in (model, *halves)] + [model.get_output_embeddings()]
    names = {module: name for name, module in model.named_modules()}
    return {names[module]: module for module in modules}


def token_tables(model: PreTrainedModel) -> dict[str, Table]:
    """Return the `token_modules`, but of those that share a weight only the first."""
    first_by_weight: dict[Tensor, tuple[str, Table]] = {}
    for name, module in token_modules(model).items():
        first_by_weight.setdefault(module.weight, (name, module))
    return dict(first_by_weight.values())


@torch.no_grad()
def resize_tables(model: PreTrainedModel, size: int) -> None:
    """Give every table `size` rows. New rows are zeros, and the tables share exactly the weights that they shared.

    transformers ties the tables again as it resizes them, even where the checkpoint had them apart. So the weights
    are resized here, and transformers is left to update the config and anything else that it knows of.
    """
    tables = {module.weight for module in token_modules(model).values()}
    modules = {name: module for name, module in model.named_modules() if getattr(module, "weight", None) in tables}
    weights = {name: module.weight for name, module in modules.items()}
    for weight in tables:
        weight.data = _resized(weight.data, size)
    for module in modules.values():
        setattr(module, "out_features" if isinstance(module, nn.Linear) else "num_embeddings", size)
        if (bias := getattr(module, "bias", None)) is not None:
            bias.data = _resized(bias.data, size)

    model.resize_token_embeddings(size, mean_resizing=False)

    for name, module in modules.items():
        module.weight = weights[name]
        model.set_submodule(name, module)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = _resized(model.final_logits_bias[0], size)[None]
    forget_broken_ties(model)


def _resized(table: Tensor, size: int) -> Tensor:
    added = table.new_zeros(max(size - len(table), 0), *table.shape[1:])
    return torch.cat([table[:size], added])
