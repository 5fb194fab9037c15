"""The tasks on which the range test is compared with a grid. Each trains in one triangle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from benchmarks.records import WORK, corpus, has_native_bf16
from benchmarks.translation.data import pairs, tokenised, vocabulary
from hf_clr import CLRArgumentsMixin, CLRMixin, CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments, CyclicalLRCallback
from hf_clr.models.lexical_start import initialize
from hf_clr.models.marian import build_marian
from hf_clr.models.shapes import read_overrides

ADAM = {"adam_beta2": 0.98, "label_smoothing_factor": 0.1}
MUON = ADAM | {"optim": "muon", "rise_fraction": 0.1, "weight_decay": 0.2}
PAPER_SGD = {"optim": "sgd", "max_grad_norm": 0.1}
MICRO_SHAPE = "d_model=64,encoder_layers=2,decoder_layers=2,encoder_ffn_dim=256,decoder_ffn_dim=256"
# The fine-tuning task starts from the best run of the IWSLT grid.
IWSLT_MODEL, IWSLT_PEAK = WORK / "iwslt-model", 2e-3


@dataclass(frozen=True)
class Task:
    title: str
    build: Callable  # (name, updates, peak, base, seed) -> Trainer
    updates: int
    grid_start: float
    fine_tuning: bool = False


def penn_treebank(name, updates, peak, base, seed):
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")

    def blocks(split, count, length=64):
        lines = (corpus("ptb") / f"ptb.{split}.txt").read_text().splitlines(keepends=True)[: count * 4]
        ids = [token for line in tokenizer(lines).input_ids for token in line]
        rows = [ids[start : start + length] for start in range(0, count * length, length)]
        return [{"input_ids": row, "labels": row} for row in rows]

    args = TrainingArguments(
        WORK / name,
        learning_rate=peak,
        max_steps=updates,
        per_device_train_batch_size=4,
        seed=seed,
        bf16=has_native_bf16(),
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    return Trainer(
        AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"),
        args,
        train_dataset=blocks("train", 4000),
        eval_dataset=blocks("valid", 128),
        callbacks=[CyclicalLRCallback("triangular", base_lr=base)],
    )


def cyclical_arguments(kind, name, updates, peak, base, seed, **arguments):
    return kind(
        WORK / name,
        lr_scheduler_type="triangular",
        learning_rate=peak,
        base_lr=base,
        max_steps=updates,
        seed=seed,
        bf16=has_native_bf16(),
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        **arguments,
    )


def translation_trainer(model, tokenizer, data, *run, **arguments):
    args = cyclical_arguments(CLRSeq2SeqTrainingArguments, *run, **arguments)
    return CLRSeq2SeqTrainer(model, args, train_dataset=data[0], eval_dataset=data[1], processing_class=tokenizer)


def from_scratch(corpus_name, architecture, pieces, *run, languages=("de", "en"), start="stock", shape="", **arguments):
    text = pairs(corpus_name, *languages, max_eval_samples=2000)
    tokenizer = vocabulary(text, pieces)
    data = tokenised(text, tokenizer)
    set_seed(run[-1])
    model = build_marian(architecture, len(tokenizer), overrides=read_overrides(shape))
    initialize(model, data[0], start)
    return translation_trainer(model, tokenizer, data, *run, **arguments)


def tuned_marian(*run):
    if not IWSLT_MODEL.is_dir():
        task = TASKS["iwslt"]
        trainer = task.build("iwslt", task.updates, IWSLT_PEAK, None, 42)
        trainer.train()
        trainer.save_model(IWSLT_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(IWSLT_MODEL)
    data = tokenised(pairs("multi30k", moses_tokenize=True, lowercase=True), tokenizer)
    model = AutoModelForSeq2SeqLM.from_pretrained(IWSLT_MODEL)
    return translation_trainer(model, tokenizer, data, *run, max_tokens=1024, **ADAM)


def t5_lora(name, updates, peak, base, seed):
    from peft import LoraConfig, get_peft_model

    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    data = tokenised(pairs("multi30k", "en", "de", max_eval_samples=300), tokenizer, "translate English to German: ")
    set_seed(seed)
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    model = get_peft_model(model, LoraConfig(task_type="SEQ_2_SEQ_LM", r=8, lora_alpha=16))
    return translation_trainer(model, tokenizer, data, name, updates, peak, base, seed, max_tokens=256)


def trl_captions(*run):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    @dataclass
    class Config(CLRArgumentsMixin, SFTConfig): ...

    class CyclicalSFTTrainer(CLRMixin, SFTTrainer): ...

    def captions(split, count):
        return Dataset.from_dict({"text": (corpus("multi30k") / f"{split}.en").read_text().splitlines()[:count]})

    args = cyclical_arguments(Config, *run, per_device_train_batch_size=4, gradient_checkpointing=False)
    adapters = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, fan_in_fan_out=True)
    data = {"train_dataset": captions("train", 4000), "eval_dataset": captions("valid", 200)}
    set_seed(args.seed)
    return CyclicalSFTTrainer("distilbert/distilgpt2", args, peft_config=adapters, **data)


multi30k = partial(from_scratch, "multi30k", "tiny", 5000)
iwslt = partial(from_scratch, "iwslt14-partial", "small", 8000)
to_german = partial(from_scratch, "multi30k", "tiny", languages=("en", "de"), start="lexical")

TASKS = {
    "m30k-256": Task("Multi30k, `tiny`, Adam, 256 tokens", partial(multi30k, max_tokens=256, **ADAM), 1500, 2e-3),
    "m30k-2048": Task("Multi30k, `tiny`, Adam, 2,048 tokens", partial(multi30k, max_tokens=2048, **ADAM), 1500, 4e-3),
    "m30k-sgd": Task("Multi30k, `tiny`, SGD, 512 tokens", partial(multi30k, max_tokens=512, **PAPER_SGD), 1500, 4.0),
    "iwslt": Task("Partial IWSLT14, `small`, Adam, 1,024 tokens", partial(iwslt, max_tokens=1024, **ADAM), 1500, 1e-3),
    "marian-tuning": Task("That Marian, fine-tuned on Multi30k", tuned_marian, 300, 1e-3, fine_tuning=True),
    "t5-lora": Task("Multi30k en-de, t5-small with LoRA", t5_lora, 200, 4e-3, fine_tuning=True),
    "ptb-gpt2": Task("Penn Treebank, distilgpt2, stock Trainer", penn_treebank, 200, 2e-4, fine_tuning=True),
    "flat-floor": Task(
        "Partial IWSLT14 en-de, `tiny`, Adam, 256 tokens",
        partial(from_scratch, "iwslt14-partial", "tiny", 4000, languages=("en", "de"), max_tokens=256, **ADAM),
        3000,
        2e-3,
    ),
    # These had no part in shaping the rule. A change that they guide calls for new ones.
    "m30k-short": Task(
        "Held out: Multi30k, `tiny`, Adam, 1,024 tokens", partial(multi30k, max_tokens=1024, **ADAM), 400, 4e-3
    ),
    "iwslt-short": Task(
        "Held out: partial IWSLT14, `small`, Adam, 512 tokens", partial(iwslt, max_tokens=512, **ADAM), 400, 1e-3
    ),
    "long": Task(
        "Held out: Multi30k en-de, 2 + 2 layers of width 64, Adam, 256 tokens",
        partial(to_german, 1500, shape=MICRO_SHAPE, max_tokens=256, **ADAM),
        12_000,
        4e-3,
    ),
    "muon": Task(
        "Held out: Multi30k en-de, `tiny`, Muon, 512 tokens",
        partial(to_german, 3000, max_tokens=512, **MUON),
        1000,
        4e-3,
    ),
    "trl": Task(
        "Held out: captions, distilgpt2 with LoRA, TRL's SFTTrainer", trl_captions, 200, 4e-3, fine_tuning=True
    ),
}
