"""What an update asks of an accelerator, counted with none: `python -m benchmarks.models.operations`.

A small model's speed on a GPU is set by the kernels that it launches and by the times that the host waits for it.
Tensors here deny being on a CPU, so that our code takes its accelerator's branches.
"""

from collections import Counter
from functools import partial
from unittest.mock import patch

import torch
import transformers
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import hf_clr
from benchmarks.records import WORK, Record, print_table
from hf_clr.models.marian import build_marian

TRIALS = Record("operations")
UPDATES, PIECES = 12, 500
_WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "equal")
_FREE = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "scalar_tensor")


class Counting(TorchDispatchMode, transformers.TrainerCallback):
    """From the start of each update to its end, once the first has built the optimizer's state."""

    def __init__(self):
        super().__init__()
        self.kernels, self.waits, self.updates, self.is_counting = Counter(), 0, 0, False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if self.is_counting and operation.namespace == "aten" and not (operation.is_view or name.startswith(_FREE)):
            self.kernels[name] += 1
            self.waits += name in _WAITS
        return operation(*args, **kwargs or {})

    def on_step_begin(self, args, state, control, **_):
        self.is_counting = state.global_step > 0
        self.updates += self.is_counting

    def on_step_end(self, *args, **kwargs):
        self.is_counting = False


def count(contender):
    torch.manual_seed(0)
    ends = torch.randint(5, 30, (400, 2)).tolist()
    rows = [{"input_ids": [*range(1, source), 0], "labels": [*range(1, target), 0]} for source, target in ends]
    model, counting = build_marian("tiny", PIECES), Counting()
    common = {"max_steps": UPDATES, "label_smoothing_factor": 0.1, "use_cpu": True, "save_strategy": "no"}
    common |= {"output_dir": WORK / "operations", "disable_tqdm": True, "per_device_train_batch_size": 8}
    if contender == "stock":
        kind, args = transformers.Seq2SeqTrainer, transformers.Seq2SeqTrainingArguments(**common)
    else:
        optim = {"optim": "muon"} if contender == "ours-muon" else {}
        kind, args = hf_clr.CLRSeq2SeqTrainer, hf_clr.CLRSeq2SeqTrainingArguments(max_tokens=256, **common, **optim)
    trainer = kind(model, args, partial(_collate, model, contender == "stock"), rows, callbacks=[counting])
    trainer.remove_callback(transformers.PrinterCallback)
    # On a GPU, dropout is one kernel.
    fused = lambda inputs, p=0.5, training=True: torch.native_dropout(inputs, p, True)[0] if p and training else inputs  # noqa: E731
    with patch.object(torch.Tensor, "is_cpu", False), patch.object(functional, "dropout", fused), counting:
        trainer.train()
    return counting


def _collate(model, is_stock, rows):
    def padded(side, filler):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row[side]) for row in rows], True, filler)

    batch = {"input_ids": padded("input_ids", PIECES - 1), "labels": padded("labels", -100)}
    batch["attention_mask"] = (batch["input_ids"] != PIECES - 1).long()
    starts = {"decoder_input_ids": model.prepare_decoder_input_ids_from_labels(batch["labels"])} if is_stock else {}
    return batch | starts


def measure(contender):
    counted = count(contender)
    return {"kernels": round(counted.kernels.total() / counted.updates), "waits": counted.waits / counted.updates}


if __name__ == "__main__":
    table = []
    for name in ("stock", "ours", "ours-muon"):
        figures = TRIALS.once(partial(measure, name), contender=name)
        table.append([name, figures["kernels"], f"{figures['waits']:.2g}"])
    print_table(["Contender", "Kernels an update", "Waits an update"], table)
