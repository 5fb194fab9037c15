"""TRL's SFTTrainer, at a rate chosen for it. It needs `pip install trl`: python examples/trl_sft.py [MODEL]"""

import random
import sys
from dataclasses import dataclass

import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from hf_clr import CLRArgumentsMixin, CLRMixin


@dataclass
class Config(CLRArgumentsMixin, SFTConfig): ...


class Trainer(CLRMixin, SFTTrainer): ...


name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"

# Put your own prompts and completions here.
cities = ["Berlin", "Hamburg", "Bremen", "Dresden", "Leipzig", "Bonn"]
rows = [
    {"prompt": f"Book {seats} seats to {city} at {hour}.", "completion": f" book({city}, {hour}, {seats})"}
    for city in cities
    for hour in range(6, 16)
    for seats in range(2, 6)
]
random.Random(0).shuffle(rows)
train, valid = Dataset.from_list(rows[16:]), Dataset.from_list(rows[:16])

# These rows make a short run, so the peak is estimated. For a few hundred updates, a range test finds it.
args = Config(
    "out/sft",
    lr_scheduler_type="triangular",
    auto_find_lr=True,
    max_tokens=96,
    num_train_epochs=1,
    use_cpu=not torch.accelerator.is_available(),  # TRL trains in bf16, which a CPU does only when it is asked for.
)
trainer = Trainer(name, args, train_dataset=train, eval_dataset=valid)
before = trainer.evaluate()["eval_loss"]
trainer.train()
trainer.save_model()
print(f"Validation loss: {before:.3f} before, and {trainer.evaluate()['eval_loss']:.3f} after.")
