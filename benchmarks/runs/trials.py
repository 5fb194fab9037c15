"""Runs from scratch through `hf_clr.train`, kept on record with their range test and their health checks."""

import shutil

import hf_clr
from benchmarks.records import WORK, Record, corpus, rounded
from benchmarks.runs.quality import RECIPES
from hf_clr.range_test.rule import Curve
from hf_clr.runs.folder import RunFolder
from hf_clr.storage.files import read_json

TRIALS, SEARCHES = Record("from_scratch"), Record("from_scratch_curves")
# Every setting that has a tuned default is named, so that a trial on record keeps its meaning.
MUON = {"optim": "muon", "initialization": "lexical", "rise_fraction": 0.1, "weight_decay": 0.2}
MUON |= {"label_smoothing_factor": 0.1, "adam_beta2": 0.98, "optim_args": "momentum=0.95", "auto_recipe": False}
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
    "multi30k-adamw": {"recipe": RECIPES / "multi30k-adamw.yaml", "dataset_name": "multi30k"},
    "captions-micro": CAPTIONS | MICRO,
    "talks-micro": TALKS | MICRO,
    "captions-600": CAPTIONS | {"vocab_size": 2000, "max_steps": 600, "max_tokens": 512, "eval_strategy": "no"},
    "captions-400": CAPTIONS | {"max_steps": 400, "max_tokens": 1024},
    "talks-600": TALKS | {"max_steps": 600, "max_tokens": 1024},
}
UNTESTED = {"max_predict_samples": 1, "num_beams": 1}
_KEPT = ("updates", "learning_rate", "eval_nll", "test_bleu", "rewinds", "collapsed")


def trial(task, optimizer, **changes):
    """`task` is one of TASKS or `demo`. `optimizer` is `muon` or `adamw`, with its settings above."""
    return _once(TRIALS, _train, task, optimizer, changes)


def search(task, optimizer, **changes):
    """The curve of the range test that such a trial would begin with."""
    return Curve.from_dict(_once(SEARCHES, _search, task, optimizer, changes)["curve"])


def _once(record, measure, task, optimizer, changes):
    name = ",".join(f"{name}={value}" for name, value in sorted(changes.items()))
    folder = WORK / record.path.stem / f"{task},{optimizer},{name}"
    settings = {"output_dir": folder, "disable_tqdm": True, "save_total_limit": 1, "eval_strategy": "epoch"}
    settings["overwrite_output_dir"] = True  # A trial whose line was deleted starts afresh.
    tuned = MUON if optimizer == "muon" else ADAMW

    def run():
        if task == "demo":  # With AdamW, the demo has no tuned settings.
            return measure(
                settings
                | {
                    key: tuned[key]
                    for key in (tuned if optimizer == "muon" else ("optim", "initialization", "auto_recipe"))
                }
                | changes
            )
        data = {"dataset_name": corpus(TASKS[task]["dataset_name"]), "source_lang": "de", "target_lang": "en"}
        return measure(settings | TASKS[task] | data | tuned | UNTESTED | changes)

    return record.once(run, task=task, optimizer=optimizer, changes=name)


def _search(settings):
    return {"curve": _stored(hf_clr.run_range_test(**settings).curve)}


def _train(settings):
    try:
        results = (hf_clr.train if "dataset_name" in settings else hf_clr.demo)(**settings)
    except hf_clr.DivergenceError as error:
        return {"error": str(error).partition(" Try ")[0]}
    is_tested, folder = settings.get("max_predict_samples") != 1, settings["output_dir"]
    figures = {key: rounded(results[key]) for key in _KEPT if key != "test_bleu" or is_tested} | health(folder)
    if (folder / "range_test.json").exists():
        found = hf_clr.RangeTestResult.load(folder)
        figures |= {"found": found.max_lr, "curve": _stored(found.curve)}
    shutil.rmtree(RunFolder(folder).checkpoints()[-1])
    return figures


def health(folder):
    """A finished run's checks, and the updates that each rewind went from and to."""
    last = RunFolder(folder).checkpoints()[-1]
    checks, rewinds = read_json(last / "guard.json")["checks"], read_json(last / "plan.json")["rewinds"]
    return {
        "checks": [rounded([*check.values()]) for check in checks],
        "rewound": [[rewind["step"], rewind["back_to"]] for rewind in rewinds],
    }


def _stored(curve):
    content = curve.to_dict()
    return content | {name: rounded(content[name]) for name in ("rates", "losses")}
