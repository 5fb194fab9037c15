"""The found peak against a grid, on small corpora: `python -m benchmarks.auto.peaks`. Each run has 300 updates."""

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.auto.trials import QUIET
from benchmarks.records import WORK, Record, print_table, rounded
from hf_clr.cli.process import flush_subnormals, tune_allocator

SAMPLES = {"multi30k": 1000, "iwslt": 2000, "ashaninka": 2000}
RUN = {"optim": "muon", "max_steps": 300, "max_tokens": 512, "num_beams": 1, "generation_max_length": 8}
RUN |= {"max_eval_samples": 300, "max_predict_samples": 1, "output_dir": WORK / "peaks"}


def trial(name, peak):
    def measure():
        results = hf_clr.train(**CORPORA[name](), **RUN, **QUIET, train_sample_size=SAMPLES[name], learning_rate=peak)
        return {key: rounded(results[key]) for key in ("learning_rate", "eval_nll")}

    return Record("auto_peaks").once(measure, corpus=name, peak=peak)


def row(name):
    """The grid has the found peak's neighbours, and grows until its best is not at an edge."""
    found = trial(name, None)
    losses = {0: found["eval_nll"]}
    while missing := [step for step in (min(losses, key=losses.get) + each for each in (-1, 1)) if step not in losses]:
        losses |= {step: trial(name, found["learning_rate"] * 2**step)["eval_nll"] for step in missing}
    best = min(losses, key=losses.get)
    return [name, found["learning_rate"], found["learning_rate"] * 2**best, f"{losses[0] / losses[best] - 1:.1%}"]


if __name__ == "__main__":
    tune_allocator()
    flush_subnormals()
    print_table(["Corpus", "Found", "The grid's best", "Cost in NLL"], [*map(row, SAMPLES)])
