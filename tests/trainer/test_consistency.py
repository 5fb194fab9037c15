import pytest
import torch
from helpers import collate, marian, rows, trainer
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from hf_clr import CLRSeq2SeqTrainer, UsageError
from hf_clr.models import fast_marian
from hf_clr.models import output_loss as chunked


def two_pass_loss(first, second, labels, smoothing, weight):
    """R-Drop as its paper writes it, per target token."""
    real = labels != -100
    first, second = (logits[real].log_softmax(1) for logits in (first, second))
    entropy = sum(functional.cross_entropy(side, labels[real], label_smoothing=smoothing) for side in (first, second))
    pairs = ((first, second), (second, first))
    divergence = sum(functional.kl_div(*pair, reduction="batchmean", log_target=True) for pair in pairs)
    return (entropy + weight * divergence) / 2


@given(st.integers(1, 70), st.sampled_from([0, 0.1]), st.floats(0.1, 5), st.integers(0, 99))
def test_the_chunked_loss_and_its_gradients_equal_the_plain_ones(tokens, smoothing, weight, seed):
    torch.manual_seed(seed)
    inputs = [torch.randn(*size, dtype=torch.float64, requires_grad=True) for size in ((2 * tokens, 5), (9, 5), (9,))]
    labels = torch.randint(9, (tokens,)).masked_fill(torch.arange(tokens) % 4 == 3, -100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked, "_MIN_CHUNK_TOKENS", 64)
        patch.setattr(chunked, "_CPU_CHUNK_LOGITS", 1)
        ours = chunked.output_loss(*inputs, labels.repeat_interleave(2), smoothing, weight)[0] / 2 / (labels >= 0).sum()
    logits = functional.linear(*inputs)
    expected = two_pass_loss(logits[::2], logits[1::2], labels, smoothing, weight)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(expected, inputs))


@pytest.mark.parametrize("path", ["fast", "fast, with located tokens", "plain"])
def test_a_trainers_loss_and_gradients_equal_two_passes(tmp_path, monkeypatch, path):
    """The noise is a shift of every second-pass token, so that both paths and the reference can have the same."""
    model, batch = marian().train(), collate(rows(6))
    noisy = batch | {"input_ids": batch["input_ids"].where(batch["input_ids"] > 9, 9)}
    expected = two_pass_loss(model(**batch).logits, model(**noisy).logits, batch["labels"], 0.1, 2)

    from hf_clr.trainer import loss

    def twice(inputs, stock=loss._twice):
        return stock(inputs) | {"input_ids": torch.cat([batch["input_ids"], noisy["input_ids"]])}

    monkeypatch.setattr(loss, "_twice", twice)
    run = trainer(tmp_path, model, consistency_weight=2, label_smoothing_factor=0.1, fast_path=path != "plain")
    run.evaluate()
    ours = run.compute_loss(model.train(), batch | (fast_marian.locate_tokens(batch) if "located" in path else {}))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, trained), torch.autograd.grad(expected, trained))


@pytest.mark.slow
def test_it_resumes_exactly_and_leaves_evaluation_alone(tmp_path):
    settings = {"consistency_weight": 1, "max_steps": 4, "max_tokens": 50, "learning_rate": 1e-2}
    whole = trainer(tmp_path, marian(0.2), save_strategy="steps", save_steps=2, **settings)
    whole.train()
    resumed = trainer(tmp_path, marian(0.2), **settings)
    resumed.train(tmp_path / "checkpoint-2")
    scores = resumed.evaluate()
    assert scores["eval_loss"] == scores["eval_nll"] == whole.evaluate()["eval_nll"]


def test_it_is_refused_beside_a_loss_of_the_users(tmp_path):
    class Own(CLRSeq2SeqTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    with pytest.raises(UsageError, match="consistency_weight"):
        trainer(tmp_path, kind=Own, consistency_weight=1).train()
