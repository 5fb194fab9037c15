"""`auto_recipe` in a script."""

import pytest
import torch
from helpers import PAD, QUIET, VOCAB, logged, marian, rows, trainer, weights
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    MarianMTModel,
)

from hf_clr import CLRSeq2SeqTrainingArguments, CLRTrainer, CLRTrainingArguments
from hf_clr.models.stock_start import is_stock_draw
from hf_clr.runtime import devices


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.ramp.MIN_UPDATES", 12)
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)


def automatic(folder, model=None, **arguments):
    return trainer(folder, model or marian(0.1), rows(200), auto_recipe=True, **arguments)


def bart():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    return BartForConditionalGeneration(BartConfig(vocab_size=VOCAB, pad_token_id=PAD, **sizes))


@pytest.mark.slow
@pytest.mark.parametrize("build", [bart, lambda: marian(0.1, scale_embedding=False)])
def test_a_fresh_model_gets_the_whole_recipe_and_is_saved_as_it_was_trained(tmp_path, build, capsys):
    run = automatic(tmp_path, model := build(), max_steps=30)
    assert (run.args.optim, run.args.lr_scheduler_type, run.args.max_tokens) == ("muon", "triangular", 256)
    assert model.final_logits_bias.any() and "initialization lexical" in capsys.readouterr().err
    before = run.evaluate()["eval_nll"]
    run.train()
    assert run.plan.max_lr == run.range_test.max_lr and "Training will take" in capsys.readouterr().err
    run.save_model()
    saved = trainer(tmp_path, type(model).from_pretrained(tmp_path)).evaluate()["eval_nll"]
    assert saved == pytest.approx(run.evaluate()["eval_nll"], rel=1e-4) and saved < before


def test_what_the_user_gave_wins_even_at_its_default_and_their_arguments_stay(tmp_path):
    given = {"weight_decay": 0.0, "per_device_train_batch_size": 8, "num_train_epochs": 3, "learning_rate": 1e-3}
    args = CLRSeq2SeqTrainingArguments(str(tmp_path), auto_recipe=True, **QUIET, **given)
    before, model = args.to_dict(), marian(0.25)
    chosen = CLRTrainer(model, args, train_dataset=rows(200)).args
    assert {name: getattr(chosen, name) for name in given} == given and args.to_dict() == before
    assert (chosen.max_tokens, chosen.max_steps, chosen.auto_find_lr, model.config.dropout) == (None, -1, False, 0.25)
    assert chosen.label_smoothing_factor == 0.1


def test_a_parser_that_names_every_argument_leaves_all_but_its_flags_open(tmp_path, monkeypatch):
    words = [f"--output_dir={tmp_path}", "--use_cpu", "--auto_recipe", "--weight_decay=0", "--max_steps", "-1"]
    monkeypatch.setattr("sys.argv", ["script.py", *words])
    (args,) = HfArgumentParser(CLRSeq2SeqTrainingArguments).parse_args_into_dataclasses()
    chosen = CLRTrainer(marian(0.1), args, train_dataset=rows(200)).args
    assert (chosen.weight_decay, chosen.optim, chosen.auto_find_lr) == (0, "muon", True) and chosen.max_steps > 0
    assert chosen.is_cyclical and chosen.max_tokens and chosen.label_smoothing_factor


def trained_with_frozen_norms(model):
    with torch.no_grad():
        model.model.decoder.layers[0].fc1.bias += 1e-3


@pytest.mark.parametrize(
    "touch",
    [
        trained_with_frozen_norms,
        lambda model: torch.nn.init.normal_(model.model.shared.weight, std=0.3),
        lambda model: torch.nn.init.xavier_uniform_(model.model.encoder.layers[0].fc2.weight),
        lambda model: model.model.shared.requires_grad_(False),
        lambda model: torch.nn.init.normal_(model.model.encoder.layers[0].final_layer_norm.weight),
    ],
)
def test_weights_that_may_not_be_fresh_are_left_alone(tmp_path, touch):
    model = marian(0.1)
    assert is_stock_draw(model)
    touch(model)
    before, run = weights(model), automatic(tmp_path, model)
    assert torch.equal(weights(model), before) and run.args.optim != "muon" and run.args.weight_decay == 0


@pytest.mark.slow
def test_a_model_that_is_no_translator_gets_only_a_schedule_and_a_rate(tmp_path):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=VOCAB, n_embd=8, n_layer=1, n_head=1))
    args = CLRTrainingArguments(str(tmp_path), auto_recipe=True, max_steps=2, **QUIET)
    run = CLRTrainer(model, args, train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8)
    assert run.args.to_dict() == args.to_dict()
    run.train()
    assert run.plan.cycle and run.plan.max_lr == run.range_test.max_lr


def test_a_loss_and_an_optimizer_of_the_users_own_are_kept(tmp_path):
    model = marian(0.1)
    own = {"optimizers": (torch.optim.SGD(model.parameters(), 0.1), None), "compute_loss_func": lambda *_, **__: 0}
    args = automatic(tmp_path, model, extras=own).args
    assert (args.weight_decay, args.label_smoothing_factor, args.consistency_weight) == (0, 0, 0)


def test_each_model_of_a_model_init_gets_the_same_start(tmp_path):
    run = automatic(tmp_path, extras={"model_init": lambda: marian(0.1)}, max_steps=1, learning_rate=1e-9)
    bias = run.model.final_logits_bias.clone()
    run.train()
    assert bias.any() and torch.equal(run.model.final_logits_bias, bias) and run.model.config.dropout == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_run_resumes_exactly_even_from_the_checkpoints_own_model(tmp_path, is_reloaded):
    settings = {"num_train_epochs": 4, "save_strategy": "steps", "save_steps": 9, "logging_steps": 1}
    whole = automatic(tmp_path / "whole", **settings)
    whole.train()
    checkpoint = tmp_path / "whole" / "checkpoint-9"
    resumed = automatic(tmp_path / "resumed", is_reloaded and MarianMTModel.from_pretrained(checkpoint), **settings)
    resumed.train(str(checkpoint))
    assert logged(resumed, "loss") == logged(whole, "loss") and resumed.args.optim == "muon"


@pytest.mark.parametrize("fast_path", [False, True])
def test_every_other_update_of_the_first_share_is_on_swapped_pairs(tmp_path, fast_path):
    data = [{"input_ids": [2, 3, 4, 0], "labels": [5, 0]}, {"input_ids": [6, 0], "labels": [7, 8, 9, 0]}]
    swapped = [{"input_ids": row["labels"], "labels": row["input_ids"]} for row in data]
    settings = {"max_steps": 6, "learning_rate": 0.0, "logging_steps": 1, "max_tokens": 512, "fast_path": fast_path}
    (run := trainer(tmp_path, data=data, two_way_share=0.7, **settings)).train()
    forth, back = (run.evaluate(each)["eval_nll"] for each in (data, swapped))
    assert logged(run, "loss") == pytest.approx([forth, back, forth, back, forth, forth], abs=1e-4)
    assert abs(forth - back) > 1e-3


@pytest.mark.parametrize("batching", [{"max_tokens": 512}, {"per_device_train_batch_size": 2}])
def test_joined_pairs_are_trained_on_but_never_evaluated(tmp_path, batching):
    pair, joined = {"input_ids": [2, 3, 0], "labels": [5, 0]}, {"input_ids": [2, 3, 2, 3, 0], "labels": [5, 5, 0]}
    settings = {"max_steps": 1, "learning_rate": 0.0, "logging_steps": 1, "joined_share": 0.999}
    (run := trainer(tmp_path, data=[pair] * 2, **settings, **batching)).train()
    apart, together = (run.evaluate(each)["eval_nll"] for each in ([pair] * 2, [joined]))
    assert logged(run, "loss") == pytest.approx([together], abs=1e-4) and abs(apart - together) > 1e-3


def trained_marian():
    model = marian(0.1)
    torch.nn.init.normal_(model.model.encoder.layers[0].final_layer_norm.weight, 1, 0.1)
    return model


def test_a_short_fine_tune_takes_no_search_and_ends_before_its_deadline(tmp_path):
    (run := trainer(tmp_path, trained_marian(), auto_recipe=True, max_minutes=600)).train()
    assert run.range_test is None and run.state.epoch == run.args.max_epochs == 6
    assert run.plan.max_lr == pytest.approx(0.25 * 0.1 / 16, rel=0.2)
    assert run.lr_scheduler.get_last_lr()[0] == pytest.approx(run.plan.base_lr)


def test_a_chosen_bf16_is_used_for_training_alone_and_leaves_other_trainers_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "cpu_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr("hf_clr.auto.techniques.precision.FEWEST_OPERATIONS_FOR_BF16", 0)
    model, seen = trained_marian(), set()
    layer = model.model.encoder.layers[0].fc1
    layer.register_forward_hook(lambda layer, _, output: seen.add((layer.training, output.dtype)))
    (run := trainer(tmp_path, model, auto_recipe=True, max_steps=2)).train()
    run.evaluate()
    assert seen == {(True, torch.bfloat16), (False, torch.float32)} and run.accelerator.mixed_precision == "no"
