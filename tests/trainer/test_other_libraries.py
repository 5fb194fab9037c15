"""The mixins over TRL's and sentence-transformers' real trainers: search, train, get interrupted, resume."""

import os
import signal
from dataclasses import dataclass

import pytest
import torch
from datasets import Dataset
from helpers import QUIET, At, text_pairs, weights
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from hf_clr import CLRArgumentsMixin, CLRMixin

PAIRS = text_pairs(24)
WORDS = ["<pad>", "<eos>", "<unk>", *sorted({word for pair in PAIRS for side in pair for word in side.split()})]
RUN = QUIET | {"lr_scheduler_type": "triangular", "auto_find_lr": True, "max_steps": 8}
ROWS = {"per_device_train_batch_size": 4}


def tokenizer():
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")


def gpt2():
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=1, eos_token_id=1, pad_token_id=0))


def mixed(trainer_class, arguments_class):
    return type("Trainer", (CLRMixin, trainer_class), {}), mixed_arguments(arguments_class)


def mixed_arguments(arguments_class):
    name = f"CLR{arguments_class.__name__}"  # A checkpoint pickles its arguments, so their class needs a global name.
    if name not in globals():
        globals()[name] = dataclass(type(name, (CLRArgumentsMixin, arguments_class), {"__module__": __name__}))
    return globals()[name]


def sft(folder, **changes):
    from trl import SFTConfig, SFTTrainer

    kind, arguments = mixed(SFTTrainer, SFTConfig)
    data = Dataset.from_list([{"text": " ".join(pair)} for pair in PAIRS])
    args = arguments(str(folder), max_tokens=90, **RUN | changes)
    return kind(gpt2(), args, train_dataset=data, eval_dataset=data, processing_class=tokenizer())


def dpo(folder, **changes):
    from trl import DPOConfig, DPOTrainer

    kind, arguments = mixed(DPOTrainer, DPOConfig)
    data = Dataset.from_list([{"prompt": de, "chosen": f" {en}", "rejected": f" {de}"} for de, en in PAIRS])
    args = arguments(str(folder), **RUN | ROWS | changes)
    return kind(gpt2(), gpt2(), args=args, train_dataset=data, eval_dataset=data, processing_class=tokenizer())


def sentence_transformer(folder, **changes):
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer.losses import SoftmaxLoss

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    for part in (BertModel(BertConfig(vocab_size=len(WORDS), **sizes)), tokenizer()):
        part.save_pretrained(folder / "base")
    model = library.SentenceTransformer(str(folder / "base"), device="cpu")
    kind, arguments = mixed(library.SentenceTransformerTrainer, library.SentenceTransformerTrainingArguments)
    data = Dataset.from_list([{"de": de, "en": en, "label": len(de) % 2} for de, en in PAIRS])
    # This loss has weights of its own.
    return kind(model, arguments(str(folder), **RUN | ROWS | changes), data, data, SoftmaxLoss(model, 8, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "optim"),
    [(sft, "adamw_torch"), (dpo, "adamw_torch"), (sentence_transformer, "adamw_torch"), (sentence_transformer, "muon")],
)
def test_an_automatic_run_is_interrupted_and_resumes_exactly(tmp_path, monkeypatch, build, optim):
    monkeypatch.setattr("hf_clr.range_test.ramp.MIN_UPDATES", 10)
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)

    def trained(run):
        return torch.cat(
            [weight.detach().flatten() for group in run.optimizer.param_groups for weight in group["params"]]
        )

    whole = build(tmp_path / "whole", optim=optim)
    before = weights(whole.model)
    whole.train()
    assert not torch.equal(weights(whole.model), before) and whole.range_test.curve.loss == "validation"

    bounds = {"auto_find_lr": False, "learning_rate": whole.plan.max_lr, "base_lr": whole.plan.base_lr}
    given = build(tmp_path / "given", optim=optim, **bounds)
    given.train()
    assert torch.equal(trained(given), trained(whole))
    if build is not sentence_transformer:
        assert given._total_train_tokens == whole._total_train_tokens > 0

    stopped = build(tmp_path / "stopped", optim=optim)
    stopped.add_callback(At(5, lambda _: os.kill(os.getpid(), signal.SIGTERM)))
    with pytest.raises(SystemExit):
        stopped.train()
    resumed = build(tmp_path / "stopped", optim=optim)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(trained(resumed), trained(whole))


def test_the_other_librarys_defaults_stay():
    from trl import SFTConfig

    assert mixed_arguments(SFTConfig)("unused", use_cpu=True).learning_rate == SFTConfig.learning_rate


def test_a_short_run_of_dpo_keeps_its_own_low_default(tmp_path):
    from trl import DPOConfig

    run = dpo(tmp_path, max_steps=2)
    run.train()
    assert run.range_test is None and run.plan.max_lr == DPOConfig.learning_rate
