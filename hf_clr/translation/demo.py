"""A whole run, offline and in a few minutes, on a synthetic corpus."""

from pathlib import Path
from typing import Any

from .. import recipes
from .assembly import SETTINGS
from .synthetic import write_corpus
from .train import train

CORPUS_FOLDER = "corpus"
_RECIPE = {
    "output_dir": "out/demo",
    "source_lang": "de",
    "target_lang": "en",
    "architecture": "tiny",
    "vocab_size": 400,
    "dropout": 0.0,
    "max_tokens": 512,
    "num_train_epochs": 4,
    "adam_beta2": 0.98,
}


def demo(recipe: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Generate the corpus under `output_dir`, then do what `train` does."""
    values = recipes.resolve(_RECIPE | recipes.read_recipe(recipe) | overrides, *SETTINGS)
    corpus = Path(values["output_dir"], CORPUS_FOLDER).expanduser()
    write_corpus(corpus)
    return train(**{"dataset_name": corpus, **values})
