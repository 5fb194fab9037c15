"""The corpora of the race, and what each contender on our fast path is given."""

from benchmarks.records import corpus

CORPORA = {
    "captions": {"dataset_name": "multi30k", "vocab_size": 5000, "no_repeat_ngram_size": 4},
    "talks": {"dataset_name": "iwslt14-partial", "vocab_size": 4000, "bleu_tokenize": "none", "max_eval_samples": 1000},
}
CORPORA["talks"]["max_predict_samples"] = 1  # Its test set takes half as long to translate as the run to train.
# The epochs that the stock Trainer and Eole get. Its final validation NLL is the score to reach.
EPOCHS = {"captions": 6, "talks": 1}
# About 100 updates, which show which precision is quicker.
BRIEF_EPOCHS = {"captions": 0.2, "talks": 0.06}
# Our deadlines are tried in turn. Each is the stock run's time, divided by one of these.
# With the time to build the model, 10.7 gives the longest run that is still ten times sooner.
DEADLINE_DIVISORS = {"captions": (12, 11, 10.7, 10, 9, 8), "talks": (22, 18, 15, 10)}
# Both are about 400 updates, which is the winner of the grid in `benchmarks.analysis.baselines`.
WARMUP_EPOCHS = {"captions": 0.75, "talks": 0.3}
# What suits AdamW, from recipes/multi30k-adamw.yaml.
ADAMW = {"optim": "adamw_torch_fused", "max_tokens": 1024, "weight_decay": 0.1, "adam_beta2": 0.98}
ADAMW |= {"label_smoothing_factor": 0.1}
# These two keep their packages' defaults, and get our initialisation and AdamW's batches and smoothing.
_UNSCHEDULED = {"lr_scheduler_type": "constant", "initialization": "lexical", "max_tokens": 1024}
_UNSCHEDULED |= {"label_smoothing_factor": 0.1}
_MUON = {"optim": "muon", "max_tokens": 2048, "weight_decay": 0.2, "optim_args": "momentum=0.95"}
FAST_PATH = {
    "ours": {},
    "ours-adamw": ADAMW | {"rise_fraction": 0.3},
    "muon-linear": _MUON | {"lr_scheduler_type": "linear", "warmup_steps": 0.1},
    "schedule-free": _UNSCHEDULED | {"optim": "schedule_free_adamw", "learning_rate": 2.5e-3},
    "prodigy": _UNSCHEDULED | {"learning_rate": 1.0},
    # The stock schedule, for the scores of several seeds.
    "linear": ADAMW | {"lr_scheduler_type": "linear"},
}


def on_fast_path(contender, name):
    warm_up = {"warmup_epochs": WARMUP_EPOCHS[name]} if contender == "linear" else {}
    return FAST_PATH[contender] | warm_up


def settings(name):
    own = CORPORA[name] | {"dataset_name": corpus(CORPORA[name]["dataset_name"])}
    return own | {"source_lang": "de", "target_lang": "en", "architecture": "tiny", "disable_tqdm": True}
