import copy

import numpy as np
import pytest
import torch
from helpers import QUIET, ROOT, collate, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
)

from hf_clr import CLRTrainer, CLRTrainingArguments, UsageError, get_optimizer
from hf_clr.config.recipes import read_recipe
from hf_clr.models.initialization import scale_initial_weights
from hf_clr.models.marian import build_marian
from hf_clr.optim.hidden_weights import hidden_weights
from hf_clr.optim.muon import Muon, _split, orthogonalize
from hf_clr.runs.driver import Run
from hf_clr.tasks.translation.task import TranslationTask

MUON = {"optim": "muon", "learning_rate": 1e-2, "weight_decay": 0.1, "max_steps": 6}


def orthogonalised_names(model, optimizer):
    hidden = {weight for group in optimizer.param_groups if group["orthogonalize"] for weight in group["params"]}
    return [name for name, weight in model.named_parameters() if weight in hidden]


@given(st.integers(2, 24), st.integers(2, 24), st.integers(1, 6), st.integers(1, 24), st.integers(0, 99))
def test_the_iteration_is_the_papers_polynomial_of_each_singular_value(rows, columns, steps, rank, seed):
    generator = torch.Generator().manual_seed(seed)
    matrices = torch.randn(2, rows, rank, generator=generator) @ torch.randn(2, rank, columns, generator=generator)
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left @ torch.diag_embed(values) @ right
    torch.testing.assert_close(orthogonalize(matrices, steps).double(), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("shape", [(16, 16), (8, 40), (40, 8), (12, 16)])
def test_steps_equal_torchs_muon_and_adamw(shape):
    torch.manual_seed(0)
    ours = [torch.randn(size, requires_grad=True) for size in (shape, shape, (5, 3), (7,))]
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    settings = {"lr": 0.02, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": ours[:2]}, {"params": ours[2:], "orthogonalize": False}], **settings),
        torch.optim.Muon(theirs[:2], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[2:], **settings),
    ]
    for _ in range(5):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[2:], theirs[2:])
    for mine, torchs, before in zip(ours[:2], theirs, start, strict=False):  # torch's rounds to bf16.
        assert (mine - torchs).norm() < 0.03 * (torchs - before).norm()


@pytest.mark.parametrize("tied", [True, False])
def test_only_hidden_matrices_are_orthogonalised_and_their_state_is_half_of_adamws(tied):
    model = marian(tie_word_embeddings=tied, share_encoder_decoder_embeddings=tied)
    optimizer = get_optimizer("muon", model, lr=1e-2)
    expected = [
        name for name, _ in model.named_parameters() if name.endswith(("proj.weight", "fc1.weight", "fc2.weight"))
    ]
    assert orthogonalised_names(model, optimizer) == expected
    model(**collate(rows())).loss.backward()
    optimizer.step()
    assert [*optimizer.state[model.get_parameter(expected[0])]] == ["momentum_buffer"]


def test_a_classifiers_head_is_left_to_adamw():
    model = BertForSequenceClassification(
        BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    )
    names = orthogonalised_names(model, get_optimizer("muon", model, lr=1e-2))
    assert len(names) == 7 and not any("classifier" in name or "embeddings" in name for name in names)


BLOCK = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 2}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1, "num_key_value_heads": 2}


@pytest.mark.parametrize(
    ("family", "shape", "bare"),
    [
        ("swin", {"image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}, set()),
        ("vitdet", {"image_size": 32, "use_relative_position_embeddings": True, **BLOCK, **HEADS}, set()),
        ("mamba", BLOCK, set()),
        ("gpt_oss", BLOCK | HEADS | EXPERTS, {"gate_up_proj", "down_proj"}),
    ],
)
def test_a_blocks_tables_of_positions_biases_or_decays_are_left_to_adamw(family, shape, bare):
    model = AutoModel.from_config(AutoConfig.for_model(family, **shape))
    matrices = {name.rpartition(".")[2] for name, weight in model.named_parameters() if weight.ndim > 1}
    names = orthogonalised_names(model, get_optimizer("muon", model, lr=1e-2))
    assert {name.rpartition(".")[2] for name in names} == {"weight", *bare} < matrices


def test_a_checkpoint_with_a_blocks_tables_among_muons_matrices_goes_on_as_it_began(tmp_path):
    """Release 0.2.0 wrote such checkpoints."""

    def make(folder, builds_optimizer):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("mamba", **BLOCK))
        settings = QUIET | MUON | {"save_strategy": "steps", "save_steps": 3, "lr_scheduler_type": "triangular"}
        data = [{"input_ids": [3, 4 + row], "labels": [3, 4 + row]} for row in range(8)]
        made = CLRTrainer(model, CLRTrainingArguments(folder, **settings), train_dataset=data)
        if builds_optimizer:
            groups = (
                Trainer(model, TrainingArguments(folder, weight_decay=0.1, **QUIET)).create_optimizer().param_groups
            )
            hidden = hidden_weights(model, with_tables=True)
            groups = [{"params": group["params"], "weight_decay": group["weight_decay"]} for group in groups]
            made.optimizer = Muon(_split(groups, model, hidden), lr=1e-2)
        return made

    (unbroken := make(tmp_path / "first", builds_optimizer=True)).train()
    (resumed := make(tmp_path / "second", builds_optimizer=False)).train(tmp_path / "first/checkpoint-3")
    assert any(name.endswith("A_log") for name in orthogonalised_names(resumed.model, resumed.optimizer))
    torch.testing.assert_close(weights(resumed.model), weights(unbroken.model), atol=0, rtol=0)


def test_the_argument_gives_the_optimizer_that_the_function_builds(tmp_path):
    named = trainer(tmp_path, optim_args="momentum=0.9, ns_steps=3", adam_beta2=0.98, **MUON)
    named.train()
    model = marian()
    optimizer = get_optimizer("muon", model, lr=1e-2, weight_decay=0.1, momentum=0.9, ns_steps=3, betas=(0.9, 0.98))
    trainer(tmp_path, model, extras={"optimizers": (optimizer, None)}, max_steps=6).train()
    torch.testing.assert_close(weights(model), weights(named.model), atol=1e-4, rtol=0)


def test_it_trains_a_stock_trainer(tmp_path):
    model = marian()
    args = TrainingArguments(str(tmp_path), max_steps=30, **QUIET)
    run = Trainer(model, args, collate, rows(), rows(), optimizers=(get_optimizer("muon", model, lr=2e-2), None))
    before = run.evaluate()["eval_loss"]
    run.train()
    assert run.evaluate()["eval_loss"] < 0.7 * before


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"gradient_accumulation_steps": 2}, {"bf16": True}, {"num_cycles": 3}],
    ids=["accumulation", "bf16", "cycles"],
)
def test_resuming_is_exact(tmp_path, changes):
    settings = MUON | {"lr_scheduler_type": "triangular", "max_tokens": 40} | changes
    whole = trainer(tmp_path, marian(0.1), save_strategy="steps", save_steps=3, **settings)
    whole.train()
    resumed = trainer(tmp_path, marian(0.1), **settings)
    resumed.train(tmp_path / "checkpoint-3")
    assert torch.equal(weights(resumed.model), weights(whole.model))


@pytest.mark.parametrize(
    ("optim_args", "cause"),
    [("momentun=0.9", "Did you mean 'momentum'"), ("momentum=1", "below 1"), ("ns_steps", "whole")],
)
def test_bad_settings_are_refused_with_the_arguments(tmp_path, optim_args, cause):
    with pytest.raises(UsageError, match=cause):
        trainer(tmp_path, optim="muon", optim_args=optim_args)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "optim", "rise"),
    [
        ({}, "muon", 0.1),
        ({"optim": "muon", "learning_rate": 1e-3, "lr_scheduler_type": "linear"}, "muon", None),
        ({"rise_fraction": 0.4}, "muon", 0.4),
        ({"learning_rate": 1e-3}, "adamw_torch_fused", None),
        ({"auto_find_lr": False}, "adamw_torch_fused", None),
        ({"optim": "sgd"}, "sgd", None),
        (read_recipe(ROOT / "recipes/iwslt14-de-en.yaml") | {"learning_rate": None}, "adamw_torch_fused", None),
        ({"model_name_or_path": str(ROOT / "tests/stored/format-1/base")}, "adamw_torch_fused", None),
    ],
)
def test_muon_is_the_default_only_from_scratch_with_no_rate_or_optimizer(tmp_path, corpus, given, optim, rise):
    data = {"dataset_name": corpus, "source_lang": "de", "target_lang": "en", "standard_split": None}
    run = Run(TranslationTask, given | data | {"output_dir": tmp_path, "moses_tokenize": None})
    run.choose(*run.load())
    args = run.task.args
    assert (args.optim, args.rise_fraction, args.weight_decay > 0) == (optim, rise, optim == "muon")
    assert (run.task.args.initialization == "lexical") == (optim == "muon")


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_scaled_weights_suit_the_width_and_the_bias_predicts_the_frequencies(tied):
    model, counts = build_marian("small", 50, tie_embeddings=tied), np.arange(50.0)
    scale_initial_weights(model, counts)
    layer = model.model.decoder.layers[0]
    spreads = [
        part.weight.std().item() for part in (layer.fc1, layer.fc2, model.lm_head, model.get_encoder().embed_tokens)
    ]
    assert spreads == pytest.approx([0.5 / 16, 0.25 / 32, 0.5 / 16, 0.5 / 16], rel=0.05)
    assert model.final_logits_bias[0].softmax(0).tolist() == pytest.approx((counts + 1) / (counts + 1).sum(), rel=1e-4)
    assert not model.model.decoder.embed_tokens.weight[49].any()


def test_a_step_in_bf16_points_as_the_exact_one_does():
    matrices = torch.randn(2, 16, 64, generator=torch.Generator().manual_seed(0))
    exact, quick = orthogonalize(matrices.clone()), orthogonalize(matrices.clone(), in_bf16=True)
    assert (
        quick.dtype == torch.bfloat16 and torch.cosine_similarity(exact.flatten(), quick.flatten().float(), 0) > 0.995
    )
