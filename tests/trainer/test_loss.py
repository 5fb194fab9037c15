import numpy as np
import pytest
import torch
import transformers
from helpers import PAD, QUIET, VOCAB, collate, logged, marian, rows, trainer, weights
from torch.nn.functional import cross_entropy

from hf_clr import CLRSeq2SeqTrainer, CLRTrainer, CLRTrainingArguments


def true_mean(model, data, smoothing=0.0):
    batch = collate(data)
    return cross_entropy(model(**batch).logits.flatten(0, 1), batch["labels"].flatten(), label_smoothing=smoothing)


def other_model(family):
    torch.manual_seed(0)
    common = {"vocab_size": VOCAB, "d_model": 16, "pad_token_id": PAD, "decoder_start_token_id": PAD, "eos_token_id": 0}
    if family == "t5":
        sizes = {"d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    else:
        sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
        sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    return transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(family, **common, **sizes))


@pytest.mark.slow
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(("size", "accumulation"), [(21, 1), (8, 3)])
def test_loss_and_gradient_are_a_mean_over_tokens(tmp_path, smoothing, fast_path, size, accumulation):
    reference = marian()
    loss = true_mean(reference, rows(), smoothing)
    loss.backward()
    reference.model.shared.weight.grad[PAD] = 0
    torch.optim.SGD(reference.parameters(), lr=1).step()
    run = trainer(
        tmp_path,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=accumulation,
        label_smoothing_factor=smoothing,
        fast_path=fast_path,
        **{"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "max_steps": 1, "logging_steps": 1},
    )
    run.train()
    assert run.uses_fast_path == fast_path
    assert logged(run, "loss") == pytest.approx([loss.item()], rel=1e-5)
    torch.testing.assert_close(weights(run.model), weights(reference), atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize(
    "batching", [{"per_device_eval_batch_size": 2}, {"max_tokens": 30}, {"max_tokens": 70, "fast_path": False}]
)
def test_eval_nll_is_unsmoothed_and_ignores_batching(tmp_path, batching):
    metrics = trainer(tmp_path, label_smoothing_factor=0.2, **batching).evaluate()
    assert metrics["eval_nll"] == pytest.approx(true_mean(marian(), rows(seed=1)).item(), rel=1e-5)
    assert metrics["eval_loss"] == pytest.approx(true_mean(marian(), rows(seed=1), 0.2).item(), rel=1e-5)


def test_predictions_keep_the_order_of_the_rows(tmp_path):
    output = trainer(tmp_path, max_tokens=30).predict(rows())
    assert [[label for label in row if label != -100] for row in output.label_ids] == [row["labels"] for row in rows()]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["marian", "t5", "bart", "m2m_100"])
def test_other_families_train_and_generate_with_smoothing(tmp_path, family):
    model = marian() if family == "marian" else other_model(family)
    settings = {"label_smoothing_factor": 0.1, "predict_with_generate": True, "generation_max_length": 6}
    run = trainer(tmp_path, model, max_tokens=60, max_steps=12, learning_rate=1e-2, **settings)
    before = run.evaluate()["eval_nll"]
    run.train()
    output = run.predict(rows(seed=1))
    assert output.metrics["test_nll"] == pytest.approx(true_mean(model.eval(), rows(seed=1)).item(), rel=1e-4)
    assert output.metrics["test_nll"] < before and len(output.predictions) == 21 and np.min(output.predictions) >= 0


def test_with_no_new_arguments_other_tasks_train_as_stock_does(tmp_path):
    def train(kind, arguments):
        torch.manual_seed(0)
        sizes = {"vocab_size": VOCAB, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, intermediate_size=8))
        data = [{"input_ids": [index % 7, 3, 4], "labels": index % 2} for index in range(20)]
        kind(model, arguments(str(tmp_path), gradient_accumulation_steps=2, **QUIET), train_dataset=data).train()
        return weights(model)

    assert torch.equal(
        train(CLRTrainer, CLRTrainingArguments), train(transformers.Trainer, transformers.TrainingArguments)
    )


def test_a_custom_loss_is_kept(tmp_path):
    class Doubled(CLRSeq2SeqTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return 2 * model(**inputs).loss

    run = trainer(tmp_path, kind=Doubled, max_tokens=400, max_steps=1, logging_steps=1)
    run.train()
    assert logged(run, "loss") == pytest.approx([2 * true_mean(marian(), rows()).item()], rel=1e-5)


def test_troughs_are_evaluated_and_the_best_is_the_lowest_nll(tmp_path):
    run = trainer(
        tmp_path,
        **{"lr_scheduler_type": "triangular", "step_size": 2, "max_steps": 11, "learning_rate": 1e-2},
        **{"eval_strategy": "steps", "eval_steps": 5, "save_strategy": "steps", "save_steps": 5},
        **{"load_best_model_at_end": True, "metric_for_best_model": "eval_nll"},
    )
    run.train()
    assert [entry["step"] for entry in run.state.log_history if "eval_nll" in entry] == [4, 5, 8, 10, 11]
    best = min(logged(run, "eval_nll"))
    assert run.evaluate()["eval_nll"] == pytest.approx(best)


@pytest.mark.slow
def test_early_stopping_counts_troughs(tmp_path):
    extras = {"compute_metrics": lambda output: {"score": 1.0}}
    settings = {"lr_scheduler_type": "sine", "step_size": 2, "max_steps": 40, "eval_strategy": "steps", "eval_steps": 1}
    run = trainer(tmp_path, extras=extras, early_stopping_patience=2, metric_for_best_model="score", **settings)
    run.train()
    assert run.state.global_step == 12


def test_stock_early_stopping_with_a_cycle_is_warned_about(tmp_path):
    extras = {"callbacks": [transformers.EarlyStoppingCallback()]}
    settings = {"lr_scheduler_type": "sine", "max_steps": 2, "eval_strategy": "steps", "metric_for_best_model": "nll"}
    with pytest.warns(UserWarning, match="counts troughs"):
        trainer(tmp_path, extras=extras, **settings).train()
