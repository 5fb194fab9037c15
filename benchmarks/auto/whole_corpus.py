"""The paper's recipe or the automatic one, on all of IWSLT15 English-Vietnamese. It is meant for a GPU.

`python -m benchmarks.auto.whole_corpus paper|automatic [EPOCHS]`. With no `EPOCHS`, the recipe sets its own length.
A run that is stopped goes on from its checkpoint when the command is given again.
"""

import sys

import hf_clr
from benchmarks.records import ROOT, WORK, Record, corpus, hardware, print_table, rounded
from hf_clr.cli.process import configure_output
from hf_clr.runs.folder import RunFolder

RECIPES = {
    "paper": {"recipe": ROOT / "recipes/iwslt15-en-vi.yaml"},
    "automatic": {"source_lang": "en", "target_lang": "vi", "bleu_tokenize": "none"},
}
RESULTS = ("updates", "epoch", "learning_rate", "rewinds", "saved_update", "train_runtime", "eval_nll")
SCORES = ("test_bleu", "test_bleu_low", "test_bleu_high", "test_chance_bleu", "test_chrf")
SETTINGS = ("architecture", "vocab_size", "optim", "max_tokens", "dropout", "bf16")


def measure(recipe, epochs):
    folder = WORK / "whole_corpus" / f"{recipe}-{epochs}"
    places = {"dataset_name": corpus("iwslt15-en-vi"), "output_dir": folder}
    results = hf_clr.train(**RECIPES[recipe], **places, **{"num_train_epochs": epochs} if epochs else {})
    settings = RunFolder(folder).settings()
    return {name: rounded(results[name]) for name in RESULTS + SCORES} | {name: settings.get(name) for name in SETTINGS}


def main(recipe, epochs=None):
    epochs = epochs and float(epochs)
    row = Record("whole_corpus").once(
        lambda: measure(recipe, epochs), recipe=recipe, epochs=epochs, hardware=hardware()
    )
    figures = [recipe, row["epoch"], f"{row['train_runtime'] / 60:.1f}", row["test_bleu"], row["test_chance_bleu"]]
    print_table(["Recipe", "Epochs", "Minutes of training", "Test BLEU", "By chance"], [figures])


if __name__ == "__main__":
    configure_output()
    main(*sys.argv[1:])
