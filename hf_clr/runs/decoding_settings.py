"""A model's decoding settings go wherever it does, though a run tunes them only after its last checkpoint."""

from pathlib import Path

from transformers import GenerationConfig, PreTrainedModel

from ..models.loading import explained
from ..storage.files import staged
from ..storage.manifest import GENERATION_FILE, list_checkpoints


def decode_as(run: Path, model: PreTrainedModel) -> None:
    """Give the model the decoding settings of a run. One that is unfinished has none yet, and changes nothing."""
    if (run / GENERATION_FILE).is_file():
        with explained(str(run)):
            model.generation_config = GenerationConfig.from_pretrained(run)


def store_in_checkpoints(run: Path, model: PreTrainedModel) -> None:
    """Write the model's decoding settings into the run's checkpoints, so that each translates as the run does."""
    for checkpoint in list_checkpoints(run):
        with staged(checkpoint / GENERATION_FILE) as draft:
            model.generation_config.to_json_file(draft)
