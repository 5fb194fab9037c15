"""Fine-tune a translation model in token batches, at a rate chosen for it: python examples/seq2seq.py [MODEL]"""

import random
import sys

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_clr import CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments

name = sys.argv[1] if len(sys.argv) > 1 else "google-t5/t5-small"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSeq2SeqLM.from_pretrained(name)

# Put your own pairs here. These teach a house style: "Gleis" for platform, and "um ... Uhr".
cities = ["Berlin", "Hamburg", "Bremen", "Dresden", "Leipzig", "Bonn"]
pairs = [
    (f"The {hour}:00 to {city} leaves from platform {track}.", f"Nach {city} geht es um {hour} Uhr ab Gleis {track}.")
    for city in cities
    for hour in range(6, 20)
    for track in range(1, 5)
]
random.Random(0).shuffle(pairs)
# T5 wants its task named. A Marian model needs no prefix.
rows = [tokenizer(f"translate English to German: {source}", text_target=target) for source, target in pairs]

# These rows make a short run, so the peak is estimated. For a few hundred updates, a range test finds it.
args = CLRSeq2SeqTrainingArguments(
    "out/seq2seq", lr_scheduler_type="triangular", auto_find_lr=True, max_tokens=128, num_train_epochs=1
)
trainer = CLRSeq2SeqTrainer(model, args, train_dataset=rows[16:], eval_dataset=rows[:16], processing_class=tokenizer)
before = trainer.evaluate()["eval_loss"]
trainer.train()
trainer.save_model()
print(f"Validation loss: {before:.3f} before, and {trainer.evaluate()['eval_loss']:.3f} after.")
