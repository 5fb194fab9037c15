"""Sound runs of other kinds, on which the guard must stay quiet: `python -m benchmarks.trainer.false_alarms`."""

import hf_clr
from benchmarks.language_model.perplexity import SLICE
from benchmarks.records import WORK, Record, corpus, print_table
from benchmarks.runs.quality import RECIPES
from benchmarks.runs.trials import CAPTIONS, MICRO, UNTESTED, health
from hf_clr.trainer.guard.diagnosis import Check, diagnose

TRIALS = Record("false_alarms")
FOLDER = WORK / "false-alarms"
QUIET = {"disable_tqdm": True, "save_total_limit": 1}


def new_domain(**run):
    """A model of captions goes on to talks, where its source tells it far less."""
    common = {"source_lang": "de", "target_lang": "en", "max_steps": 600, **QUIET, **UNTESTED}
    captions = CAPTIONS | MICRO | {"dataset_name": corpus("multi30k"), "output_dir": FOLDER / "captions"}
    talks = {"dataset_name": corpus("iwslt14-partial"), "max_tokens": 512, "max_eval_samples": 300}
    return hf_clr.train(model_name_or_path=hf_clr.train(**common | captions)["output_dir"], **common | talks | run)


def t5(**run):
    settings = {"max_steps": 200, "max_tokens": 128, "lora_rank": 8, "learning_rate": 2e-3, "max_eval_samples": 50}
    return hf_clr.train(
        RECIPES / "finetune-t5-small.yaml", dataset_name=corpus("multi30k"), **settings | UNTESTED | run
    )


def awd_lstm(**run):
    return hf_clr.train_lm(RECIPES / "ptb.yaml", dataset_name=corpus("ptb"), **SLICE | run)


def trial(train):
    def measure():
        results = train(output_dir=(folder := FOLDER / train.__name__), **QUIET)
        return {"updates": results["updates"]} | health(folder)

    run = TRIALS.once(measure, run=train.__name__)
    checks = [Check(*check) for check in run["checks"]]
    alarms = sum(diagnose(checks[: end + 1], run["updates"]) is not None for end in range(len(checks)))
    return [train.__name__, run["updates"], len(checks), alarms + len(run["rewound"])]


if __name__ == "__main__":
    print_table(["Run", "Updates", "Checks", "Alarms"], [*map(trial, (new_domain, awd_lstm, t5))])
