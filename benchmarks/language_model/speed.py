"""Our trainer against a plain loop: `python -m benchmarks.language_model.speed`. Run nothing else meanwhile."""

import statistics
import tempfile
import time
from functools import partial

import torch

from benchmarks.records import Record, corpus, hardware, print_table, spread
from benchmarks.runs.quality import RECIPES
from hf_clr.config.recipes import read_recipe
from hf_clr.runs.driver import Run
from hf_clr.tasks.language_model.task import LanguageModelTask

TRIALS = Record("language_model_speed")
UPDATES, ROUNDS = 40, 9


def plain_loop(trainer, output_logits=False):
    """The same model, windows, optimizer and clipping, with no Trainer."""
    model, cache = trainer.model.train(), None
    optimizer = torch.optim.AdamW(model.parameters(), trainer.args.learning_rate, weight_decay=0.1, fused=True)
    for batch in map(trainer.train_dataset.__getitem__, range(UPDATES)):
        output = model(batch["input_ids"], shift_labels=batch["shift_labels"], cache=cache, output_logits=output_logits)
        cache = [[part.detach() for part in layer] for layer in output.cache]
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
    output.loss.item()  # A device is waited for.


CONTENDERS = {
    "hf_clr": lambda trainer: trainer.train(),
    "Plain loop": plain_loop,
    "Plain loop, with whole logits": partial(plain_loop, output_logits=True),
}


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"dataset_name": corpus("ptb"), "output_dir": folder, "max_steps": UPDATES}
        settings |= {"eval_strategy": "no", "save_strategy": "no"}
        run = Run(LanguageModelTask, read_recipe(RECIPES / "ptb-small.yaml") | settings)
        _, trainer = run.build(*run.load())
        tokens = sum(trainer.train_dataset[index]["input_ids"].numel() for index in range(UPDATES))
        start = time.perf_counter()
        CONTENDERS[name](trainer)
        return {"tokens_per_second": round(tokens / (time.perf_counter() - start))}


if __name__ == "__main__":
    speeds = {name: [] for name in CONTENDERS}
    for number in range(ROUNDS):
        for name, found in speeds.items():
            trial = TRIALS.once(partial(measure, name), contender=name, round=number, hardware=hardware())
            found.append(trial["tokens_per_second"])
    rows = [[name, spread(found, ",.0f", statistics.median)] for name, found in speeds.items()]
    print_table(["", "Tokens a second"], rows)
