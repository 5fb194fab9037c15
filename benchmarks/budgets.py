"""Training further, and for long: `python -m benchmarks.budgets [continuing] [regularisers]`."""

import sys

import hf_clr

from . import race
from .quality import RECIPES
from .records import WORK, Record, corpus, print_table

TRIALS = Record("budgets")
RECIPE = RECIPES / "multi30k.yaml"
FEW_PAIRS = {"train_sample_size": 3000, "vocab_size": 2000, "num_train_epochs": 20, "learning_rate": 5e-3}
FEW_PAIRS |= {"optim": "muon", "eval_strategy": "no"}


def train(name, recipe, **settings):
    """A finished run is left as it is."""
    common = {"dataset_name": corpus("multi30k"), "seed": 1, "save_total_limit": 1, "disable_tqdm": True}
    return hf_clr.train(recipe, output_dir=WORK / "budgets" / name, **common | settings)


def trial(name, recipe, before=None, **settings):
    def measure():
        if before:
            before()
        results = train(name, recipe, **settings)
        scores = hf_clr.evaluate(results["output_dir"], dataset_name=corpus("multi30k"), split="validation")
        return {key: results[key] for key in ("updates", "learning_rate", "eval_nll")} | {"eval_bleu": scores["bleu"]}

    figures = TRIALS.once(measure, run=name)
    return [name, f"{figures['updates']:,}", f"{figures['eval_nll']:.3f}", f"{figures['eval_bleu']:.1f}"]


def continuing():
    three, planned = {"num_train_epochs": 3, "max_predict_samples": 1}, race.trial("captions", "ours", 6)
    further = three | {"continue_from": WORK / "budgets" / "three-epochs"}
    return [
        trial("three-epochs", RECIPE, **three),
        trial("three-more", None, lambda: train("three-epochs", RECIPE, **three), **further),
        ["six-planned", f"{planned['updates']:,}", f"{race.final_nll(planned):.3f}", f"{planned['eval_bleu']:.1f}"],
    ]


def regularisers():
    """Many passes over few pairs."""
    variants = {"plain": {}, "subwords": {"subword_dropout": 0.1}, "consistency": {"consistency_weight": 1.0}}
    return [trial(f"few-{name}", RECIPE, max_predict_samples=1, **FEW_PAIRS | own) for name, own in variants.items()]


if __name__ == "__main__":
    parts = {"continuing": continuing, "regularisers": regularisers}
    for part in sys.argv[1:] or parts:
        print_table(["Run", "Updates", "Validation NLL", "Validation BLEU"], parts[part]())
