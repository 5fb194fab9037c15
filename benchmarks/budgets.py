"""Training further, and for long: `python -m benchmarks.budgets [continuing] [regularisers] [talks]`."""

import sys

import hf_clr

from . import race
from .quality import RECIPES
from .records import WORK, Record, corpus, print_table

TRIALS = Record("budgets")
RECIPE = RECIPES / "multi30k.yaml"
FEW_PAIRS = {"train_sample_size": 3000, "vocab_size": 2000, "num_train_epochs": 20, "learning_rate": 5e-3}
FEW_PAIRS |= {"optim": "muon", "eval_strategy": "no"}
# The partial IWSLT14 is already tokenised. The rest cuts the recipe down to one core, and holds for the default too.
FEW_TALKS = {"source_lang": "de", "target_lang": "en", "standard_split": None, "moses_tokenize": False}
FEW_TALKS |= {"bleu_tokenize": "none", "max_length_ratio": None, "max_eval_samples": 1000, "max_predict_samples": 1}
FEW_TALKS |= {"train_sample_size": 3000, "architecture": "tiny", "vocab_size": 2000, "dropout": 0.1, "max_tokens": 2048}
FEW_TALKS |= {"optim": "muon", "learning_rate": 5e-3, "eval_strategy": "no", "load_best_model_at_end": False}
TALKS_RECIPES, MINUTES = {"default": None, "best": RECIPES / "iwslt14-best.yaml"}, (3, 6, 12)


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

    return row(TRIALS.once(measure, run=name))


def row(figures):
    return [figures["run"], f"{figures['updates']:,}", f"{figures['eval_nll']:.3f}", f"{figures['eval_bleu']:.1f}"]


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


def talks_trial(name, minutes):
    data, run = {"dataset_name": corpus("iwslt14-partial")}, f"talks-{name}-{minutes}-minutes"

    def measure():
        results = train(run, TALKS_RECIPES[name], max_minutes=minutes, **FEW_TALKS | data)
        scoring = {"split": "validation", "max_eval_samples": 1000, "num_beams": 4, **data}
        bleu = hf_clr.evaluate(results["output_dir"], **scoring)["bleu"]
        return {key: results[key] for key in ("updates", "epoch", "train_runtime", "eval_nll")} | {"eval_bleu": bleu}

    return row(TRIALS.once(measure, run=run))


def talks():
    """`iwslt14-best.yaml` against the default at equal time, on one thread."""
    return [talks_trial(name, minutes) for minutes in MINUTES for name in TALKS_RECIPES]


if __name__ == "__main__":
    parts = {"continuing": continuing, "regularisers": regularisers, "talks": talks}
    for part in sys.argv[1:] or parts:
        print_table(["Run", "Updates", "Validation NLL", "Validation BLEU"], parts[part]())
