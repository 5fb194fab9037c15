"""SentenceTransformerTrainer, at a rate chosen for it.

It needs `pip install sentence-transformers`: python examples/sentence_embeddings.py [MODEL]
"""

import random
import sys
from dataclasses import dataclass

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from hf_clr import CLRArgumentsMixin, CLRMixin


@dataclass
class Arguments(CLRArgumentsMixin, SentenceTransformerTrainingArguments): ...


class Trainer(CLRMixin, SentenceTransformerTrainer): ...


model = SentenceTransformer(sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2")

# Put your own pairs here. These teach an English model to place a German sentence beside its translation.
animals = {"dog": "der Hund", "cat": "die Katze", "horse": "das Pferd", "bird": "der Vogel", "cow": "die Kuh"}
verbs = {"sleeps": "schläft", "eats": "frisst", "plays": "spielt", "waits": "wartet", "drinks": "trinkt"}
times = {"Today": "Heute", "Now": "Jetzt", "Sometimes": "Manchmal", "At night": "Nachts", "Here": "Hier"}
rows = [
    {"anchor": f"{time} the {animal} {verb}.", "positive": f"{times[time]} {verbs[verb]} {animals[animal]}."}
    for animal in animals
    for verb in verbs
    for time in times
]
random.Random(0).shuffle(rows)
train, valid = Dataset.from_list(rows[16:]), Dataset.from_list(rows[:16])

# These rows make a short run, so the peak is estimated. For a few hundred updates, a range test finds it.
args = Arguments("out/embeddings", lr_scheduler_type="triangular", auto_find_lr=True)
trainer = Trainer(model, args, train, valid, MultipleNegativesRankingLoss(model))
before = trainer.evaluate()["eval_loss"]
trainer.train()
trainer.save_model()
print(f"Validation loss: {before:.3f} before, and {trainer.evaluate()['eval_loss']:.3f} after.")
