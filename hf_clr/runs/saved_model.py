"""Check that a run's folder opens as the model that was trained."""

from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..errors import TrainingError, UsageError
from ..models.loading import load_tokenizer, load_weights
from ..models.probe import Probe


def check_saved_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Open the folder as transformers does, and raise unless it has the same logits and the same tokens."""
    try:
        fault = Probe(model).fault(load_weights(type(model), str(folder), config=None))
        if not fault and load_tokenizer(str(folder)).get_vocab() != tokenizer.get_vocab():
            fault = "its tokenizer has other tokens"
    except UsageError as error:
        fault = str(error).rstrip(".")
    if fault:
        raise TrainingError(
            f"The model that was saved in {folder} is not the one that was trained: {fault}. Do not use it. "
            "Its weights and the run's checkpoints are kept."
        )
