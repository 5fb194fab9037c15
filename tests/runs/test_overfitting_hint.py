import re

import pytest
from helpers import quick_settings

# One batch holds the sample, so an update is a pass. On the clock it takes a second.
ONE_BATCH = {
    "train_sample_size": 8,
    "max_tokens": 4096,
    "max_steps": None,
    "eval_strategy": "no",
    "save_strategy": "no",
}


@pytest.mark.parametrize(
    ("budget", "passes"),
    [
        ({"num_train_epochs": 20}, ["20"]),
        ({"max_steps": 22}, ["22"]),
        ({"max_minutes": 0.4}, ["23"]),
        ({"num_train_epochs": 19}, []),
        ({"max_minutes": 0.1}, []),
        ({"num_train_epochs": 20, "subword_dropout": 0.1}, []),
        ({"num_train_epochs": 20, "consistency_weight": 1}, []),
    ],
)
def test_any_budget_of_many_passes_gets_one_hint_on_its_own_line(cli, clock, corpus, tmp_path, budget, passes):
    settings = quick_settings(corpus, tmp_path, max_predict_samples=1, disable_tqdm=False, **ONE_BATCH | budget)
    status, _, errors = cli("train", **settings)
    assert status == 0, errors
    assert re.findall(r"[\r\n]About (\d+) passes may overfit", errors) == passes
    assert errors.count("may overfit") == len(passes)
