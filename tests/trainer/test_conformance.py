"""With none of our settings, each Trainer under the mixins equals its parent, whatever the order of the calls.

The models have no dropout, since our evaluation leaves the random state alone and the parents' does not.
"""

import dataclasses
from importlib import import_module

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from helpers import PAD, VOCAB, collate, marian, rows, weights
from test_other_libraries import PAIRS, WORDS, mixed, tokenizer

import hf_clr

pytestmark = pytest.mark.slow

BLOCKS = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
BLOCKS |= {"num_attention_heads": 2, "pad_token_id": 0}
BERT = BLOCKS | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TEXTS = PAIRS[:11]  # A whole batch and part of another.
# Over several batches, our validation loss of text is a mean over tokens, where the parent's is one over batches.
ONE_BATCH = 8
# Each call comes first in one order, and each follows every other in some order.
ORDERS = [
    ("evaluate", "train", "predict", "train", "evaluate"),
    ("predict", "evaluate", "predict", "train"),
    ("train", "train", "evaluate"),
]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """Saved models, which TRL and sentence-transformers load in their own ways."""
    folder = tmp_path_factory.mktemp("bases")
    torch.manual_seed(0)
    models = {
        "llama": transformers.LlamaForCausalLM(transformers.LlamaConfig(eos_token_id=1, **BLOCKS)),
        "bert": transformers.BertForSequenceClassification(transformers.BertConfig(**BERT)),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer().save_pretrained(folder / name)
    return folder


def classifier(kind, args, bases):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bases / "bert")
    data = [{**tokenizer()(source), "label": len(source) % 2} for source, _ in TEXTS]
    return kind(model, args, train_dataset=data, eval_dataset=data, processing_class=tokenizer())


def language_model(kind, args, bases):
    model = transformers.AutoModelForCausalLM.from_pretrained(bases / "llama")
    data = [tokenizer()(source) for source, _ in TEXTS]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    return kind(model, args, collator, data, data[:ONE_BATCH])


def t5(kind, args, bases):
    torch.manual_seed(0)
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
    config = transformers.T5Config(vocab_size=VOCAB, pad_token_id=PAD, decoder_start_token_id=PAD, **shape)
    return kind(transformers.T5ForConditionalGeneration(config), args, collate, rows(len(TEXTS)), rows(ONE_BATCH))


def fast_marian(kind, args, bases):
    model = marian()
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)  # Ours keeps a zero pad embedding at zero.
    return kind(model, args, collate, rows(len(TEXTS)), rows(ONE_BATCH))


def sft(kind, args, bases):
    data = Dataset.from_list([{"prompt": source, "completion": f" {target}"} for source, target in TEXTS])
    return kind(str(bases / "llama"), args, train_dataset=data, eval_dataset=data)


def dpo(kind, args, bases):
    data = Dataset.from_list([{"prompt": de, "chosen": f" {en}", "rejected": f" {de}"} for de, en in TEXTS])
    return kind(str(bases / "llama"), args=args, train_dataset=data, eval_dataset=data)


def embeddings(kind, args, bases):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    torch.manual_seed(0)
    model = SentenceTransformer(str(bases / "bert"), device="cpu")
    data = Dataset.from_list([{"anchor": source, "positive": target} for source, target in TEXTS])
    return kind(model, args, data, data, MultipleNegativesRankingLoss(model))


# How each is built, and the parent's library, Trainer and arguments.
TRAINERS = {
    "stock": (classifier, "transformers", "Trainer", "TrainingArguments"),
    "stock-text": (language_model, "transformers", "Trainer", "TrainingArguments"),
    "seq2seq": (t5, "transformers", "Seq2SeqTrainer", "Seq2SeqTrainingArguments"),
    "seq2seq-marian": (fast_marian, "transformers", "Seq2SeqTrainer", "Seq2SeqTrainingArguments"),
    "sft": (sft, "trl", "SFTTrainer", "SFTConfig"),
    "dpo": (dpo, "trl", "DPOTrainer", "DPOConfig"),
    "embeddings": (
        embeddings,
        "sentence_transformers",
        "SentenceTransformerTrainer",
        "SentenceTransformerTrainingArguments",
    ),
}


# We compute the loss of these in another order. The others equal their parents bit for bit.
OWN_LOSS = (language_model, t5, fast_marian)


def rounding(quantity, bf16):
    """The share by which another order of sums may move it. Adam magnifies the noise of the smallest gradients."""
    if quantity == "change":
        return 0.15 if bf16 else 1e-3
    return 1e-2 if bf16 else 1e-5


def parent_and_ours(name):
    """Each side's Trainer and arguments."""
    _, library, *classes = TRAINERS[name]
    parent = [getattr(import_module(library), each) for each in classes]
    if library == "transformers":
        return parent, [getattr(hf_clr, f"CLR{each}") for each in classes]
    return parent, mixed(*parent)


def outcomes(trainer, order):
    """What each call gives, by its place in the order and its name. Times are left out."""
    found, start = {}, weights(trainer.model)
    for place, call in enumerate(order):
        if call == "train":
            outcome = {**trainer.train().metrics, "change": weights(trainer.model) - start}
        elif call == "evaluate":
            outcome = trainer.evaluate()
        else:
            output = trainer.predict(trainer.eval_dataset)
            scores = output.predictions[0] if isinstance(output.predictions, tuple) else output.predictions
            outcome = {**output.metrics, "predictions": scores, "labels": output.label_ids}
        for name, value in outcome.items():
            if value is not None and not name.endswith(("time", "per_second")):
                found[place, call, name] = np.asarray(value, float)
    return found


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
@pytest.mark.parametrize("bf16", [False, True], ids=["float32", "bf16"])
@pytest.mark.parametrize("name", TRAINERS)
def test_it_equals_its_parent(tmp_path, bases, name, bf16, order):
    build = TRAINERS[name][0]
    parent, ours = (
        outcomes(build(kind, arguments(str(tmp_path / side), use_cpu=True, bf16=bf16), bases), order)
        for side, (kind, arguments) in zip(("parent", "ours"), parent_and_ours(name), strict=True)
    )
    assert all(value.any() for (_, _, what), value in parent.items() if what == "change")
    for key, expected in parent.items():
        allowed = rounding(key[-1], bf16) if build in OWN_LOSS else 0
        assert ours[key].shape == expected.shape, key
        assert np.linalg.norm(ours[key] - expected) <= allowed * np.linalg.norm(expected), key


@pytest.mark.parametrize("name", TRAINERS)
def test_the_parents_defaults_stay(tmp_path, name):
    parent, ours = (arguments(str(tmp_path), use_cpu=True) for _, arguments in parent_and_ours(name))
    changed = {
        each.name for each in dataclasses.fields(parent) if getattr(ours, each.name) != getattr(parent, each.name)
    }
    assert changed == {"logging_nan_inf_filter"}  # The stock filter hides divergence.
