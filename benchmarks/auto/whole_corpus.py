"""The paper's recipe or the automatic one, on all of IWSLT15 English-Vietnamese.

`python -m benchmarks.auto.whole_corpus paper|automatic [BUDGET]`, with a budget such as `num_train_epochs=9` or
`max_minutes=20`. With none, the recipe sets its own length. The paper's recipe needs a GPU.
Further settings follow the budget after commas, as in `max_minutes=5,max_tokens=576`.
A run that is stopped goes on from its checkpoint when the command is given again.
"""

import sys

import sacrebleu
import torch

import hf_clr
from benchmarks.models.peaks import peak_bytes
from benchmarks.records import ROOT, WORK, Record, corpus, hardware, print_table, rounded
from hf_clr.cli.process import configure_output, flush_subnormals, tune_allocator
from hf_clr.data.lines import read_lines
from hf_clr.runs.folder import RunFolder

RECIPES = {
    "paper": {"recipe": ROOT / "recipes/iwslt15-en-vi.yaml"},
    "automatic": {"source_lang": "en", "target_lang": "vi", "bleu_tokenize": "none"},
}
RESULTS = ("updates", "epoch", "learning_rate", "rewinds", "saved_update", "train_runtime", "eval_nll")
SCORES = ("test_bleu", "test_bleu_low", "test_bleu_high", "test_chance_bleu", "test_chrf")
SETTINGS = ("architecture", "vocab_size", "optim", "max_tokens", "sampled_softmax", "dropout", "bf16")


def measure(recipe, budget):
    folder = WORK / "whole_corpus" / f"{recipe}-{budget}"
    given = {"dataset_name": corpus("iwslt15-en-vi"), "output_dir": folder}
    if budget:
        given |= dict(setting.split("=") for setting in budget.split(","))
    results = hf_clr.train(**RECIPES[recipe], **given)
    settings = RunFolder(folder).settings()
    figures = {name: results[name] for name in RESULTS + SCORES} | {"threads": torch.get_num_threads()}
    figures["peak_gb"] = peak_bytes() / 1e9
    # tensor2tensor's script splits the tokenised text again, by the international rules of mteval.
    translations, references = ([*read_lines(folder / f"test_{kind}.txt")] for kind in ("translations", "references"))
    figures["test_bleu_intl"] = sacrebleu.corpus_bleu(translations, [references], tokenize="intl", force=True).score
    return {name: rounded(value) for name, value in figures.items()} | {name: settings.get(name) for name in SETTINGS}


def main(recipe, budget=None):
    row = Record("whole_corpus").once(
        lambda: measure(recipe, budget), recipe=recipe, budget=budget, hardware=hardware()
    )
    figures = [recipe, row["epoch"], f"{row['train_runtime'] / 60:.1f}", row["test_bleu"], row["test_chance_bleu"]]
    print_table(["Recipe", "Epochs", "Minutes of training", "Test BLEU", "By chance"], [figures])


if __name__ == "__main__":
    tune_allocator()
    configure_output()
    flush_subnormals()
    main(*sys.argv[1:])
