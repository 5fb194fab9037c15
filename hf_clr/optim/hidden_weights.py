"""Tell a model's hidden matrices from its embeddings and output layers, whatever it calls them."""

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

# What transformers' models, and PEFT's wrappers of them, call the layer that gives their outputs.
_OUTPUT_LAYERS = {"lm_head", "classifier", "score", "qa_outputs", "output_projection", "proj_out"}
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LAYERS = (nn.Linear, Conv1D, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention, *CONVOLUTIONS)
_PROJECTION_NAMES = ("weight", "proj", "kernel")
_PROJECTION_PLACES = ("expert", "parametrizations")


def hidden_weights(model: nn.Module, with_tables: bool = False) -> set[Tensor]:
    """Return all matrices, stacks of them and kernels, but for those at the model's two ends.

    `with_tables` adds the tables of positions, biases and the like that lie inside the repeated blocks.
    """
    ends = {weight for module in (*_embeddings(model), *_output_layers(model)) for weight in module.parameters()}
    in_blocks = {weight for each in model.modules() if isinstance(each, nn.ModuleList) for weight in each.parameters()}
    hidden: set[Tensor] = set()
    for place, module in model.named_modules():
        for name, weight in module.named_parameters(recurse=False):
            is_bare_matrix = weight in in_blocks and (with_tables or _is_projection(place, name))
            is_layer = isinstance(module, _LAYERS) or is_bare_matrix
            if is_layer and weight not in ends and len(weight.shape) > 1 and sum(size > 1 for size in weight.shape) > 1:
                hidden.add(weight)
    return hidden


def _is_projection(place: str, name: str) -> bool:
    """Return whether a bare matrix multiplies its input, as a router or a stack of experts does.

    Any other is taken for a table of positions, biases or the like, since AdamW's step suits every weight.
    """
    if "bias" in name:
        return False
    return any(word in name for word in _PROJECTION_NAMES) or any(word in place for word in _PROJECTION_PLACES)


def _embeddings(model: nn.Module) -> list[nn.Module]:
    """Find the embeddings, with any adapter round one and any layer that embeds patches or features."""
    found: list[nn.Module] = []
    for name, module in model.named_modules():
        is_table = isinstance(getattr(module, "base_layer", module), nn.Embedding | nn.EmbeddingBag)
        if is_table or "embed" in name.rpartition(".")[2].lower():
            found.append(module)
    return found


def _output_layers(model: nn.Module) -> list[nn.Module]:
    def last_linear(module: nn.Module) -> list[nn.Module]:
        return [each for each in module.modules() if isinstance(each, nn.Linear | Conv1D)][-1:]

    if not hasattr(model, "get_output_embeddings"):
        return last_linear(model)
    found = [module for name, module in model.named_modules() if name.rpartition(".")[2] in _OUTPUT_LAYERS]
    found += filter(None, [model.get_output_embeddings()])  # type: ignore[operator]
    for task_model in model.modules():
        # Whatever a transformers model has beside its base model is a head.
        if isinstance(task_model, PreTrainedModel) and task_model.base_model is not task_model:
            heads = (child for child in task_model.children() if child is not task_model.base_model)
            found += [layer for head in heads for layer in last_linear(head)]
    return found
