"""A whole run, offline and in about a minute, on a synthetic corpus."""

from pathlib import Path
from typing import Any, Unpack

from ...config.recipes import read_recipe
from ...keywords import TrainKeywords
from ...runs.driver import Run
from ...runtime.processes import on_main_process
from ...storage.ownership import OwnedFiles, output_folder
from .synthetic import corpus_texts
from .task import TranslationTask

CORPUS_FOLDER = "corpus"
_EPOCHS = 2
_RECIPE: dict[str, Any] = {
    "output_dir": "out/demo",
    "source_lang": "de",
    "target_lang": "en",
    "architecture": "tiny",
    "vocab_size": 400,
    "dropout": 0.0,
    "max_tokens": 512,
    "adam_beta2": 0.98,
}


def demo(recipe: str | Path | None = None, **settings: Unpack[TrainKeywords]) -> dict[str, Any]:
    """Generate a German-English corpus in `output_dir/corpus`, then train on it, as `hf-clr demo` does.

    Args:
        recipe: A YAML file of settings, which override the demo's own.
        **settings: As for `train`. `output_dir` is `out/demo` by default.

    Returns:
        What `train` returns.

    Example:
        ```python
        results = hf_clr.demo()
        print(hf_clr.translate(results["output_dir"], ["Der Hund sieht die Katze."]))
        ```
    """
    file = read_recipe(recipe)
    if {"num_train_epochs", "max_steps", "max_minutes"}.isdisjoint(file):
        file["num_train_epochs"] = _EPOCHS
    corpus = output_folder({**_RECIPE, **file, **settings}["output_dir"]) / CORPUS_FOLDER
    run = Run(TranslationTask, settings, {"dataset_name": corpus, **_RECIPE, **file})
    if run.recipe.values.get("dataset_name") == str(corpus):
        on_main_process(run.check)
        on_main_process(lambda: _write_corpus(corpus))
    return run.train()


def _write_corpus(folder: Path) -> None:
    contents = {name: text.encode() for name, text in corpus_texts().items()}
    files = OwnedFiles(output_folder(folder), "demo")
    files.check(contents)
    if not all(map(files.owns, contents)):
        with files.writing() as draft:
            for name, content in contents.items():
                (draft / name).write_bytes(content)
