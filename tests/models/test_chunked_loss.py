"""The chunked loss is the stock loss, with the same gradients, and is not used where they would differ."""

import pytest
import torch
import transformers
from helpers import PAD, QUIET, VOCAB, collate, logged, rows, trainer, weights
from hypothesis import example, given
from hypothesis import strategies as st
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch.nn import functional

from hf_clr.models.adapters import add_lora
from hf_clr.models.output_loss import output_loss

TOKENS = {"vocab_size": VOCAB, "pad_token_id": PAD, "eos_token_id": 0, "bos_token_id": 1}
HALF = {"layers": 1, "ffn_dim": 16, "attention_heads": 2, "layerdrop": 0.0}
BART = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in HALF.items()}
BART |= {"d_model": 16, "dropout": 0.0, "attention_dropout": 0.0, "decoder_start_token_id": 0, "init_std": 0.3}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
T5 |= {"decoder_start_token_id": PAD}
LLAMA = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA |= {"num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.3}
MODELS = {
    "t5": ("t5", T5),
    "flan-t5": ("t5", T5 | {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}),
    "nllb": ("m2m_100", BART),
    "mbart": ("mbart", BART),
    "bart": ("bart", BART),
    "marian": ("marian", BART),
    "llama": ("llama", LLAMA),
    "qwen2": ("qwen2", LLAMA | {"tie_word_embeddings": True}),
    "gemma2": ("gemma2", LLAMA | {"final_logit_softcapping": 2.0}),
    "granite": ("granite", LLAMA | {"logits_scaling": 2.0}),
}
SCALE_THEIR_LOGITS = ("granite",)


def build(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(MODELS[name][0], **TOKENS, **MODELS[name][1])
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = kind.from_config(config)
    getattr(model, "final_logits_bias", torch.empty(0)).normal_()
    return model


def rows_for(model):
    if model.config.is_encoder_decoder:
        return rows()
    pairs = (row.values() for row in rows())
    return [{"input_ids": source + target, "labels": [-100] * len(source) + target} for source, target in pairs]


def gradients(model, loss):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, trained, materialize_grads=True)])


@pytest.mark.parametrize("adapters", [None, "layers", "rows"])
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_the_gradients_are_the_stock_ones(tmp_path, name, adapters):
    model = build(name)
    model = add_lora(model, 2, [3, 4] if adapters == "rows" else ()) if adapters else model
    batch, run = collate(rows_for(model)), trainer(tmp_path, model, rows_for(model), label_smoothing_factor=0.1)
    run.evaluate(rows_for(model))
    calls, layer = [], model.get_output_embeddings()
    layer.forward = lambda hidden, own=layer.forward: calls.append(len(hidden)) or own(hidden)
    loss = run.compute_loss(model.train(), dict(batch))
    assert (len(batch["labels"]) in calls) == (name in SCALE_THEIR_LOGITS)

    logits, labels = model(**batch).logits, batch["labels"]
    logits, labels = (logits, labels) if model.config.is_encoder_decoder else (logits[:, :-1], labels[:, 1:])
    expected = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected), atol=2e-5, rtol=1e-3)


@pytest.mark.slow
@given(st.just((6, 11)), st.floats(0, 0.3), st.sampled_from([0, 0.7]), st.none() | st.floats(0.5, 30))
@example((600, 4100), 0.1, 0.7, 2.0)
def test_any_cap_smoothing_and_consistency_give_autograds_gradients(sizes, smoothing, consistency, cap):
    """The large example has two chunks."""
    torch.manual_seed(0)
    tokens, size = sizes
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((tokens, 3), (size, 3), (size,))]
    labels = torch.randint(size, (tokens,))
    labels[2:4] = -100
    loss = output_loss(*inputs, labels, smoothing, consistency, cap)[0]

    logits = functional.linear(*inputs)
    logits = cap * torch.tanh(logits / cap) if cap else logits
    expected = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    first, second = logits[labels != -100].log_softmax(1).unflatten(0, (-1, 2)).unbind(1)
    expected = expected + consistency * ((first.exp() - second.exp()) * (first - second)).sum()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs))


def with_adapters_on_the_output(model):
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["lm_head", "q_proj"]))


def with_a_learned_prompt(model):
    return get_peft_model(model, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))


@pytest.mark.parametrize("wrap", [lambda model: model, with_adapters_on_the_output, with_a_learned_prompt])
@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_decoder_only_model_trains_as_under_the_stock_trainer(tmp_path, wrap, checkpoints):
    settings = {"max_steps": 3, "gradient_accumulation_steps": 2, "per_device_train_batch_size": 3, "logging_steps": 1}
    settings |= {"optim": "sgd", "learning_rate": 0.5, "activation_checkpointing": checkpoints}
    data = rows_for(build("llama"))
    args = transformers.TrainingArguments(str(tmp_path), **QUIET, **settings)
    runs = [
        transformers.Trainer(wrap(build("llama")), args, collate, data),
        trainer(tmp_path, wrap(build("llama")), data, **settings),
    ]
    for run in runs:
        run.train()
    assert logged(runs[1], "loss") == pytest.approx(logged(runs[0], "loss"), rel=1e-4)
    torch.testing.assert_close(weights(runs[1].model), weights(runs[0].model), atol=1e-5, rtol=0)
