"""Tasks of other kinds than writing text, and a second one for SGD. Each trains in one triangle."""

import csv
import random
from dataclasses import dataclass
from functools import partial

import transformers
from datasets import Dataset

from benchmarks.range_test.tasks import Task, cyclical_arguments, to_german
from benchmarks.records import corpus
from hf_clr import CLRArgumentsMixin, CLRMixin, CLRTrainer, CLRTrainingArguments

TOKENS_KEPT = 16
VALIDATION_ROWS = 600
DIGITS = {"num_channels": 1, "num_labels": 10}
VIT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1], "layer_type": "basic"}
BRIGHTEST_PIXEL = 16


def split(rows):
    """The same rows are held out whatever the run's seed."""
    random.Random(0).shuffle(rows)
    return {"train_dataset": rows[VALIDATION_ROWS:], "eval_dataset": rows[:VALIDATION_ROWS]}


def text_classifier(*run):
    """Tell from a turn's English whether an agent or a customer wrote it, and for which of two companies."""
    name = "distilbert/distilbert-base-uncased"
    with (corpus("chat") / "train.csv").open(newline="", encoding="utf-8") as file:
        turns = list(csv.DictReader(file))
    kinds = {}
    for turn in turns:
        english = turn["source" if turn["source_language"] == "en" else "reference"]
        kinds[english] = (turn["client_id"], turn["sender"])
    labels = sorted(set(kinds.values()))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encode = partial(tokenizer, truncation=True, padding="max_length", max_length=TOKENS_KEPT)
    rows = [{**encode(text), "labels": labels.index(kind)} for text, kind in kinds.items()]
    args = cyclical_arguments(CLRTrainingArguments, *run, per_device_eval_batch_size=48)
    transformers.set_seed(args.seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(labels))
    return CLRTrainer(model, args, **split(rows))


def digit_classifier(config, *run, **arguments):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[:, None] / BRIGHTEST_PIXEL).astype("float32")
    rows = [{"pixel_values": image, "labels": int(label)} for image, label in zip(images, digits.target, strict=True)]
    sizes = {"per_device_train_batch_size": 16, "per_device_eval_batch_size": 100}
    args = cyclical_arguments(CLRTrainingArguments, *run, **sizes, **arguments)
    transformers.set_seed(args.seed)
    return CLRTrainer(transformers.AutoModelForImageClassification.from_config(config), args, **split(rows))


def sentence_embeddings(*run):
    """Teach an English model to place a German caption beside its translation."""
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    @dataclass
    class Arguments(CLRArgumentsMixin, library.SentenceTransformerTrainingArguments): ...

    class Trainer(CLRMixin, library.SentenceTransformerTrainer): ...

    english, german = ((corpus("multi30k") / f"train.{side}").read_text().splitlines() for side in ("en", "de"))
    rows = [{"anchor": anchor, "positive": positive} for anchor, positive in zip(english, german, strict=True)]
    sets = {name: Dataset.from_list(part) for name, part in split(rows).items()}
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    model.max_seq_length = TOKENS_KEPT
    return Trainer(model, cyclical_arguments(Arguments, *run), loss=MultipleNegativesRankingLoss(model), **sets)


vit = partial(digit_classifier, transformers.ViTConfig(image_size=8, patch_size=4, **VIT, **DIGITS))
resnet = partial(digit_classifier, transformers.ResNetConfig(**RESNET, **DIGITS))
sgd = partial(to_german, 3000, start="stock", max_tokens=1024, optim="sgd", max_grad_norm=0.25)

OTHER_TASKS = {
    "classifier": Task("Chat turns, distilbert", text_classifier, 200, 1e-4, fine_tuning=True),
    "embeddings": Task("Captions in two languages, all-MiniLM-L6-v2", sentence_embeddings, 200, 4e-4, fine_tuning=True),
    "vit-short": Task("Digits, a fresh ViT", vit, 200, 4e-3),
    "vit": Task("Digits, a fresh ViT", vit, 700, 4e-3),
    "resnet-short": Task("Digits, a fresh ResNet", resnet, 200, 8e-3),
    "resnet": Task("Digits, a fresh ResNet", resnet, 700, 8e-3),
    "vit-sgd": Task("Digits, a fresh ViT, SGD", partial(vit, optim="sgd"), 700, 0.25),
    "resnet-sgd": Task("Digits, a fresh ResNet, SGD", partial(resnet, optim="sgd"), 700, 0.5),
    "sgd-epochs": Task("Multi30k en-de, `tiny`, SGD clipped at 0.25, three epochs", sgd, 1677, 4.8),
}
