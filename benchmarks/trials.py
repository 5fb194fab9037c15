"""Runs from scratch through `hf_clr.train`, kept on record with their range test and their health checks."""

import shutil
from functools import partial

import hf_clr
from hf_clr.files import read_json
from hf_clr.runs.folder import RunFolder

from .records import WORK, Record, corpus, rounded

TRIALS = Record("from_scratch")
# Every setting that has a tuned default is named, so that a trial on record keeps its meaning.
MUON = {"optim": "muon", "initialization": "lexical", "rise_fraction": 0.1, "weight_decay": 0.2}
MUON |= {"label_smoothing_factor": 0.1, "adam_beta2": 0.98, "optim_args": "momentum=0.95"}
ADAMW = MUON | {"optim": "adamw_torch_fused", "initialization": "stock", "rise_fraction": 0.3, "weight_decay": 0.1}
ADAMW |= {"optim_args": None}
SCALED = {"initialization": "scaled", "rise_fraction": 0.15}
CAPTIONS = {"dataset_name": "multi30k", "architecture": "tiny", "vocab_size": 5000, "no_repeat_ngram_size": 4}
TALKS = {"dataset_name": "iwslt14-partial", "architecture": "tiny", "vocab_size": 4000, "max_eval_samples": 1000}
TALKS |= {"bleu_tokenize": "none"}
# A model that is small enough to train for long, and with a grid.
MICRO = {"vocab_size": 2000, "max_tokens": 512, "eval_strategy": "no"}
MICRO["config_overrides"] = "d_model=64,encoder_layers=2,decoder_layers=2,encoder_ffn_dim=256,decoder_ffn_dim=256"
TASKS = {
    "captions-micro": CAPTIONS | MICRO,
    "talks-micro": TALKS | MICRO,
    "captions-600": CAPTIONS | {"vocab_size": 2000, "max_steps": 600, "max_tokens": 512, "eval_strategy": "no"},
    "captions-400": CAPTIONS | {"max_steps": 400, "max_tokens": 1024},
    "talks-600": TALKS | {"max_steps": 600, "max_tokens": 1024},
}
_KEPT = ("updates", "learning_rate", "eval_nll", "test_bleu", "rewinds", "collapsed")


def trial(task, optimizer, **changes):
    """`task` is one of TASKS or `demo`. `optimizer` is `muon` or `adamw`, with its settings above."""
    changes = ",".join(f"{name}={value}" for name, value in sorted(changes.items())), changes
    return TRIALS.once(partial(_measure, task, optimizer, *changes), task=task, optimizer=optimizer, changes=changes[0])


def _measure(task, optimizer, name, changes):
    folder = WORK / "from-scratch" / f"{task},{optimizer},{name}"
    settings = {"output_dir": folder, "disable_tqdm": True, "save_total_limit": 1, "eval_strategy": "epoch"}
    if task == "demo":  # With AdamW, the demo has no tuned settings.
        train, settings["optim"] = hf_clr.demo, "muon" if optimizer == "muon" else "adamw_torch_fused"
        settings["initialization"] = (MUON if optimizer == "muon" else ADAMW)["initialization"]
    else:
        train = partial(hf_clr.train, source_lang="de", target_lang="en")
        settings |= TASKS[task] | {"dataset_name": corpus(TASKS[task]["dataset_name"])}
        settings |= (MUON if optimizer == "muon" else ADAMW) | {"max_predict_samples": 1, "num_beams": 1}
    try:
        results = train(**settings | changes)
    except hf_clr.DivergenceError as error:
        return {"error": str(error).partition(" Try ")[0]}
    is_tested = (settings | changes).get("max_predict_samples") != 1
    figures = {key: rounded(results[key]) for key in _KEPT if key != "test_bleu" or is_tested}
    last = RunFolder(folder).checkpoints()[-1]
    figures["checks"] = [rounded([*check.values()]) for check in read_json(last / "guard.json")["checks"]]
    figures["rewound"] = [[rewind["step"], rewind["back_to"]] for rewind in read_json(last / "plan.json")["rewinds"]]
    if (folder / "range_test.json").exists():
        curve = hf_clr.RangeTestResult.load(folder).curve.to_dict()
        figures["curve"] = curve | {name: rounded(curve[name]) for name in ("rates", "losses")}
    shutil.rmtree(last)
    return figures
