"""Longer runs: `python -m benchmarks.runs.budgets [continuing] [regularisers] [talks] [checkpoints]`."""

import sys

import hf_clr
from benchmarks.optim import race
from benchmarks.records import WORK, Record, corpus, print_table
from benchmarks.runs.quality import RECIPES

TRIALS = Record("budgets")
RECIPE = RECIPES / "multi30k.yaml"
FEW_PAIRS = {"train_sample_size": 3000, "vocab_size": 2000, "num_train_epochs": 20, "learning_rate": 5e-3}
FEW_PAIRS |= {"optim": "muon", "eval_strategy": "no"}
# The partial IWSLT14 is already tokenised. The rest cuts the recipe down to one core, and holds for the default too.
TALKS = {"source_lang": "de", "target_lang": "en", "standard_split": None, "moses_tokenize": False}
TALKS |= {"bleu_tokenize": "none", "max_length_ratio": None, "max_eval_samples": 1000, "max_predict_samples": 1}
TALKS |= {"architecture": "tiny", "dropout": 0.1, "max_tokens": 2048}
TALKS |= {"optim": "muon", "eval_strategy": "no", "load_best_model_at_end": False}
SAMPLES = {3000: {"vocab_size": 2000, "learning_rate": 5e-3}, 10000: {"vocab_size": 4000}}
BEST = RECIPES / "iwslt14-best.yaml"
CONTENDERS = {
    "default": (None, {}),
    "best": (BEST, {}),
    "subwords": (BEST, {"consistency_weight": 0}),
    "consistency": (BEST, {"subword_dropout": 0}),
}
MINUTES = {3000: (3, 6, 12, 24), 10000: (30, 60)}
UNPAIRED = [("subwords", 3000, 12), ("consistency", 3000, 12), ("default", 10000, 15)]
TESTED = ("talks-10000-default-60-minutes", "talks-10000-best-60-minutes")


def train(name, recipe, **settings):
    """A finished run is left as it is."""
    common = {"dataset_name": corpus("multi30k"), "seed": 1, "save_total_limit": 1, "disable_tqdm": True}
    return hf_clr.train(recipe, output_dir=WORK / "budgets" / name, **common | settings)


def trial(name, recipe, before=None, data="multi30k", scoring=None, **settings):
    def measure():
        if before:
            before()
        results = train(name, recipe, dataset_name=corpus(data), **settings)
        scores = hf_clr.evaluate(results["output_dir"], dataset_name=corpus(data), split="validation", **scoring or {})
        kept = ("updates", "epoch", "train_runtime", "learning_rate", "eval_nll")
        return {key: results[key] for key in kept} | {"eval_bleu": scores["bleu"]}

    return row(TRIALS.once(measure, run=name))


def row(figures):
    return [figures["run"], f"{figures['updates']:,}", f"{figures['eval_nll']:.3f}", f"{figures['eval_bleu']:.1f}"]


def continuing():
    three, planned = {"num_train_epochs": 3, "max_predict_samples": 1}, race.trial("captions", "ours", 6)
    further = three | {"continue_from": WORK / "budgets" / "three-epochs"}
    # The first run up to its peak, and then a fall of three epochs.
    restart = three | {"num_train_epochs": 3.3, "rise_fraction": 0.3 / 3.3}
    return [
        trial("three-epochs", RECIPE, **three),
        trial("three-more", None, lambda: train("three-epochs", RECIPE, **three), **further),
        trial("three-more-from-the-peak", RECIPE, **restart),
        ["six-planned", f"{planned['updates']:,}", f"{race.final_nll(planned):.3f}", f"{planned['eval_bleu']:.1f}"],
    ]


def regularisers():
    """Many passes over few pairs."""
    variants = {"plain": {}, "subwords": {"subword_dropout": 0.1}, "consistency": {"consistency_weight": 1.0}}
    return [trial(f"few-{name}", RECIPE, max_predict_samples=1, **FEW_PAIRS | own) for name, own in variants.items()]


def checkpoints():
    """The mean of the last three epochs' checkpoints, under a schedule that ends at a high rate."""
    run, mean = WORK / "budgets" / "few-inverse-sqrt", WORK / "budgets" / "few-inverse-sqrt-mean"
    settings = FEW_PAIRS | {"num_train_epochs": 10, "lr_scheduler_type": "inverse_sqrt", "rise_fraction": None}
    settings |= {"warmup_steps": 40, "save_strategy": "epoch", "save_total_limit": 3, "max_predict_samples": 1}

    def measure():
        hf_clr.average(run, last=3, output_dir=mean)
        return {"eval_bleu": hf_clr.evaluate(mean, dataset_name=corpus("multi30k"), split="validation")["bleu"]}

    last = trial(run.name, RECIPE, **settings)
    return [last, [mean.name, "", "", f"{TRIALS.once(measure, run=mean.name)['eval_bleu']:.1f}"]]


def talks_trial(name, pairs, minutes):
    recipe, own = CONTENDERS[name]
    settings = TALKS | SAMPLES[pairs] | own | {"train_sample_size": pairs, "max_minutes": minutes}
    scoring = {"max_eval_samples": 1000, "num_beams": 4}
    return trial(f"talks-{pairs}-{name}-{minutes}-minutes", recipe, data="iwslt14-partial", scoring=scoring, **settings)


def talks():
    """`iwslt14-best.yaml` against the default at equal time. A machine's speed drifts: run each pair side by side."""
    pairs = [(name, size, minutes) for size in MINUTES for minutes in MINUTES[size] for name in ("default", "best")]
    return [talks_trial(*each) for each in pairs + UNPAIRED]


def talks_test(run):
    """BLEU on the whole test set. It needs the model, so the run must have been trained on this machine."""
    scoring = {"dataset_name": corpus("iwslt14-partial"), "max_predict_samples": 6750, "num_beams": 4}
    scored = TRIALS.once(lambda: {"test_bleu": hf_clr.evaluate(WORK / "budgets" / run, **scoring)["bleu"]}, tested=run)
    return [run, f"{scored['test_bleu']:.1f}"]


if __name__ == "__main__":
    parts = {"continuing": continuing, "regularisers": regularisers, "talks": talks, "checkpoints": checkpoints}
    for part in sys.argv[1:] or parts:
        print_table(["Run", "Updates", "Validation NLL", "Validation BLEU"], parts[part]())
        if part == "talks":
            print_table(["Run", "Test BLEU"], map(talks_test, TESTED))
