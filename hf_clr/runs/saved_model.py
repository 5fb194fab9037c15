"""Check that a run's folder opens as the model that was trained."""

from pathlib import Path

from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..errors import TrainingError, UsageError
from ..models.half_weights import compute_in_float32, has_half_origin
from ..models.loading import load_tokenizer, load_weights
from ..models.probe import ROUNDING_TOLERANCE, TOLERANCE, Probe


def check_saved_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Open the folder as transformers does, and raise unless it has the same logits and the same tokens.

    The model's weights make way for the saved ones, which it then keeps. So memory never holds both.
    """
    # What a model computes as it loads, such as its sinusoids, is rounded to the type that it is loaded in.
    is_widened = has_half_origin(model) and model.dtype.itemsize > 2
    probe = Probe(model)
    for weight in model.parameters():
        weight.data = weight.data.new_empty(0)
    try:
        saved = load_weights(type(model), str(folder), None, model.dtype, model.device)
        compute_in_float32(saved)
        fault = probe.fault(saved, ROUNDING_TOLERANCE if is_widened else TOLERANCE)
        if not fault and load_tokenizer(str(folder)).get_vocab() != tokenizer.get_vocab():
            fault = "its tokenizer has other tokens"
    except UsageError as error:
        fault = str(error).rstrip(".")
    if fault:
        raise TrainingError(
            f"The model that was saved in {folder} is not the one that was trained: {fault}. Do not use it. "
            "Its weights and the run's checkpoints are kept."
        )
    _take_weights(model, saved)


def _take_weights(model: nn.Module, other: nn.Module) -> None:
    for name, weight in model.named_parameters():
        weight.data = other.get_parameter(name).data
