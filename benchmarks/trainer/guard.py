"""Runs that collapse, or nearly do, with and without a rewind: `python -m benchmarks.trainer.guard`."""

from benchmarks.records import print_table
from benchmarks.runs.trials import SCALED, trial

SHORT_DEMO = {"seed": 1, "num_train_epochs": 2}
RUNS = [
    ("demo", "adamw", SHORT_DEMO | {"on_collapse": "warn"}),
    ("demo", "adamw", SHORT_DEMO),
    ("demo", "muon", SHORT_DEMO),
    ("multi30k-adamw", "adamw", {"rise_fraction": 0.125, "max_predict_samples": None, "num_beams": 4}),
    # Four times the best peak or more.
    ("captions-400", "adamw", {"learning_rate": 1.6e-2, "on_collapse": "rewind"}),
    ("captions-400", "muon", {"learning_rate": 2.4e-2, "on_collapse": "rewind"}),
    ("captions-400", "muon", SCALED | {"learning_rate": 2e-2}),
    # Three times.
    ("captions-400", "muon", SCALED | {"learning_rate": 1.5e-2}),
    ("talks-600", "muon", SCALED | {"learning_rate": 1.7e-2}),
    # A sound run that is slow to use its source, and must raise no alarm.
    (
        "talks-600",
        "adamw",
        {"architecture": "small", "vocab_size": 8000, "max_tokens": 512, "max_steps": 400, "rise_fraction": 0.5}
        | {"weight_decay": 0, "learning_rate": 1.3e-3},
    ),
]

if __name__ == "__main__":
    trials = [trial(task, optimizer, **changes) for task, optimizer, changes in RUNS]
    keys = ("task", "optimizer", "changes", "learning_rate", "rewound", "collapsed", "eval_nll", "test_bleu")
    print_table(keys, [[figures.get(key, "") for key in keys] for figures in trials])
