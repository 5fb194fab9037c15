"""A script trains what it means to: with its own loss, half-precision weights, several sets and unusual models."""

import copy
import pickle

import pytest
import torch
import transformers
from helpers import PAD, QUIET, VOCAB, collate, logged, marian, rows, trainer, weights
from torch import nn

import hf_clr
from hf_clr import CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments
from hf_clr.models.weights import is_trained

SIZES = {"layers": 1, "ffn_dim": 16, "attention_heads": 2, "layerdrop": 0.0}
SHAPE = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in SIZES.items()}
SHAPE |= {"vocab_size": VOCAB, "d_model": 16, "dropout": 0.0, "attention_dropout": 0.0, "pad_token_id": PAD}


def build(name):
    torch.manual_seed(0)
    kind = getattr(transformers, f"{name}ForConditionalGeneration")
    return kind(kind.config_class(**SHAPE))


def cross_entropy(outputs, labels, num_items_in_batch=None):
    return nn.functional.cross_entropy(outputs["logits"].flatten(0, 1), labels.flatten())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Bart", "MBart", "M2M100", "Marian"])
def test_a_loss_of_your_own_gets_the_logits_that_the_labels_would_give(tmp_path, name):
    def trained(**extras):
        model = marian() if name == "Marian" else build(name)
        trainer(tmp_path, model, extras=extras, max_steps=3, optim="sgd", learning_rate=0.1).train()
        return weights(model)

    torch.testing.assert_close(trained(compute_loss_func=cross_entropy), trained())


def trained_in(dtype, route, folder, **arguments):
    model = marian().bfloat16().to(dtype)
    settings = {"max_steps": 60, "learning_rate": 5e-5, **arguments}
    if route == "callback":
        args = transformers.TrainingArguments(folder, **QUIET | settings)
        transformers.Trainer(model, args, collate, rows(), callbacks=[hf_clr.CyclicalLRCallback()]).train()
    else:
        trainer(folder, model, optim=route, **settings).train()
    return model


@pytest.mark.slow
@pytest.mark.parametrize("route", ["adamw_torch_fused", "muon", "callback"])
def test_bf16_weights_go_as_far_as_float32_ones_at_a_small_rate(tmp_path, route):
    start = weights(marian().bfloat16()).float()
    exact, rounded = (weights(trained_in(dtype, route, tmp_path)) for dtype in (torch.float32, torch.bfloat16))
    assert rounded.dtype == torch.bfloat16
    exact, rounded = exact - start, rounded.float() - start
    assert rounded @ exact / (exact @ exact) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_bf16_weights_resume_exactly_and_a_search_leaves_them_alone(tmp_path):
    settings = {"max_steps": 8, "learning_rate": 1e-4, "save_strategy": "steps", "save_steps": 4}
    whole, resumed, searched = (trainer(tmp_path / name, marian().bfloat16(), **settings) for name in "abc")
    whole.train()
    resumed.train(tmp_path / "a" / "checkpoint-4")
    hf_clr.find_learning_rate(searched, num_updates=6)
    searched.train()
    assert torch.equal(weights(whole.model), weights(resumed.model))
    assert torch.equal(weights(whole.model), weights(searched.model))


def test_a_half_precision_evaluation_leaves_the_weights_as_they_were(tmp_path):
    ours = trainer(tmp_path, bf16_full_eval=True)
    exact = trainer(tmp_path).evaluate()["eval_nll"]
    assert exact != ours.evaluate()["eval_nll"] == pytest.approx(exact, rel=0.01)
    assert torch.equal(weights(ours.model), weights(marian()))


@pytest.mark.slow
def test_a_model_counts_as_trained_by_its_weights_and_not_by_its_name(tmp_path):
    marian().config.save_pretrained(tmp_path)
    named = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.from_pretrained(tmp_path))
    assert named.name_or_path and not is_trained(named)
    assert not hf_clr.find_learning_rate(trainer(tmp_path, named), num_updates=6).curve.pretrained
    trainer(tmp_path, nameless := marian(), max_steps=1).train()
    assert is_trained(nameless)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "followed"), [(None, "eval_news_loss"), ("talks_nll", "eval_talks_nll")])
def test_of_several_validation_sets_the_first_counts_unless_another_is_named(tmp_path, metric, followed):
    sets = {"news": rows(4, seed=1), "talks": rows(4, seed=2)}
    settings = {"eval_strategy": "steps", "eval_steps": 1, "early_stopping_patience": 2, "learning_rate": 0.0}
    ours = trainer(tmp_path, extras={"eval_dataset": sets}, max_steps=9, metric_for_best_model=metric, **settings)
    assert ours.train().global_step == 3 and ours.state.best_metric == logged(ours, followed)[0]


@pytest.mark.parametrize("has_labels", [False, True])
def test_predictions_begin_with_the_decoders_prompt(tmp_path, has_labels):
    labels = {"labels": [5, 6, 7, 8, 0]} if has_labels else {}
    prompted = [{"input_ids": [first, 4, 0], "decoder_input_ids": [PAD, first, 9], **labels} for first in (2, 3)]
    args = CLRSeq2SeqTrainingArguments(str(tmp_path), predict_with_generate=True, generation_max_length=6, **QUIET)
    found = CLRSeq2SeqTrainer(marian(), args, processing_class=transformers.ByT5Tokenizer()).predict(prompted)
    assert found.predictions[:, :3].tolist() == [row["decoder_input_ids"] for row in prompted]


@pytest.mark.slow
def test_data_parallel_has_the_loss_of_one_device(tmp_path):
    losses = []
    for gpus in (1, 3):
        ours = trainer(tmp_path, max_steps=1, per_device_train_batch_size=21, average_tokens_across_devices=False)
        ours.args._n_gpu = gpus
        losses.append(ours.train().training_loss)
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
def test_the_guard_measures_in_float32_under_bf16(tmp_path, fast_path):
    gains = []
    for bf16 in (False, True):
        (ours := trainer(tmp_path, max_steps=12, learning_rate=0.0, bf16=bf16, fast_path=fast_path)).train()
        gains.append(ours.guard.checks[0].source_gain)
    assert gains[0] == gains[1]


def test_a_search_over_your_own_groups_does_not_warn_of_its_stand_in_rate(tmp_path, recwarn):
    optimizer = torch.optim.AdamW((model := marian()).parameters(), lr=2e-4)
    hf_clr.find_learning_rate(trainer(tmp_path, model, extras={"optimizers": (optimizer, None)}), num_updates=6)
    assert not [warning for warning in recwarn if "own rate" in str(warning.message)]


def under_muon(model):
    groups = hf_clr.get_optimizer("muon", model, lr=1e-3).param_groups
    chosen = {weight for group in groups if group["orthogonalize"] for weight in group["params"]}
    return {name for name, weight in model.named_parameters() if weight in chosen}


def test_muon_takes_experts_and_kernels_but_no_embedding_or_head_under_any_name():
    import peft

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    experts = transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=20, num_key_value_heads=2, **sizes))
    assert {name for name, _ in experts.named_parameters() if ".experts." in name} <= under_muon(experts)
    vision = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=8, patch_size=4, **sizes))
    bert = transformers.BertForPreTraining(transformers.BertConfig(vocab_size=20, **sizes))
    adapted = peft.get_peft_model(marian(), peft.LoraConfig(r=4, target_modules=["q_proj", "shared"]))
    for model, ends in [(vision, ("embed", "classifier")), (bert, ("embed", "seq_rel")), (adapted, ("shared",))]:
        assert under_muon(model) and not [name for name in under_muon(model) if any(end in name for end in ends)]


@pytest.mark.parametrize(
    ("shape", "flatten", "matrices"), [((3, 4, 6), False, (3, 4, 6)), ((4, 2, 3), True, (1, 4, 6))]
)
def test_a_stack_or_a_kernel_takes_the_steps_of_its_matrices(shape, flatten, matrices):
    from hf_clr.optim.muon import Muon

    whole, gradient = nn.Parameter(torch.zeros(shape)), torch.randn(shape)
    apart = [nn.Parameter(torch.zeros(matrices[1:])) for _ in range(matrices[0])]
    for weight, own in [(whole, gradient), *zip(apart, gradient.view(matrices), strict=True)]:
        weight.grad = own.clone()
    Muon([{"params": [whole], "flatten": flatten}, {"params": apart}], lr=0.1).step()
    torch.testing.assert_close(whole.view(matrices), torch.stack(apart))


def test_the_token_is_in_no_saved_file_and_stays_in_a_copy(tmp_path):
    ours = trainer(tmp_path, max_steps=1, hub_token="hf_secret", save_strategy="steps", save_steps=1)
    ours.train()
    ours.save_model()
    assert not [path for path in tmp_path.rglob("*.*") if b"hf_secret" in path.read_bytes()]
    assert copy.copy(ours.args).hub_token == copy.deepcopy(ours.args).hub_token == "hf_secret"
    assert pickle.loads(pickle.dumps(ours.args)).hub_token is None
