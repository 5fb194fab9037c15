"""The sampled softmax, against the stock model's exact loss."""

import pytest
import torch
from helpers import VOCAB, collate, logged, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from hf_clr.models import fast_marian
from hf_clr.models.sampled_softmax import draw_pieces

LARGE_VOCABULARY = 1500


def large_marian(**changes):
    """The rows use only its first pieces. The rest are as unequal in their frequencies as a real vocabulary's."""
    model = marian(**changes)
    model.resize_token_embeddings(LARGE_VOCABULARY, mean_resizing=False)
    model.final_logits_bias[0] = -torch.arange(1, LARGE_VOCABULARY + 1).log()
    return model


def exact_loss(model, batch, smoothing):
    logits = model(**batch).logits.flatten(0, 1)
    return functional.cross_entropy(logits, batch["labels"].flatten(), label_smoothing=smoothing, reduction="sum")


def gradient(model, loss):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, trained)])


@given(st.integers(0, 999), st.sets(st.integers(0, 199), max_size=30), st.integers(1, 150))
def test_a_draw_holds_the_certain_pieces_which_stand_only_for_themselves(seed, certain, others):
    torch.manual_seed(seed)
    size = len(certain) + others
    pieces, stands_for = draw_pieces(torch.rand(200) ** 4 + 1e-6, torch.tensor([*certain], dtype=torch.long), size)
    counts = dict(zip(pieces.tolist(), stands_for.tolist(), strict=True))
    assert pieces.tolist() == sorted(counts) and len(counts) == size
    assert all(counts[piece] == 1 for piece in certain) and stands_for.isfinite().all()


def test_each_piece_is_counted_once_on_average():
    torch.manual_seed(0)
    likelihoods, counts, draws = torch.arange(1, 41) ** -0.6, torch.zeros(40), 3000
    for _ in range(draws):
        counts.index_add_(0, *draw_pieces(likelihoods, torch.tensor([3, 30]), 16))
    torch.testing.assert_close(counts / draws, torch.ones(40), atol=0.12, rtol=0)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_mean_loss_and_gradient_are_those_of_the_stock_model(smoothing):
    model, batch, draws = large_marian(), collate(rows()), 40
    losses = [fast_marian.forward(model, smoothing, 0, 200, **batch)[0] for _ in range(draws)]
    sampled, exact = sum(losses) / draws, exact_loss(model, batch, smoothing)
    assert losses[0] != losses[1] and sampled.item() == pytest.approx(exact.item(), rel=0.003)
    expected = gradient(model, exact)
    assert (gradient(model, sampled) - expected).norm() < 0.02 * expected.norm()


def test_r_drop_is_estimated_too():
    model, batch = large_marian(dropout=0.3, init_std=0.3).train(), collate(rows() * 2)

    def divergence(seed, samples):
        losses = []
        for consistency in (1, 0):
            torch.manual_seed(seed)
            losses.append(fast_marian.forward(model, 0.1, consistency, samples, **batch)[0].item())
        return losses[0] - losses[1]

    sampled, exact = (sum(divergence(seed, samples) for seed in range(5)) for samples in (200, 0))
    assert sampled != exact and sampled == pytest.approx(exact, rel=0.1)


def test_it_is_close_under_autocast():
    model, batch = large_marian(), collate(rows())
    with torch.autocast("cpu", torch.bfloat16):
        loss = fast_marian.forward(model, 0.1, 0, 500, **batch)[0]
    exact = exact_loss(model, batch, 0.1)
    expected = gradient(model, exact)
    assert loss.item() == pytest.approx(exact.item(), rel=0.02)
    assert (gradient(model, loss) - expected).norm() < 0.1 * expected.norm()


def test_a_vocabulary_no_larger_than_the_sample_is_scored_whole():
    model, batch = marian(), collate(rows())
    torch.testing.assert_close(fast_marian.forward(model, 0.1, 0, VOCAB, **batch)[0], exact_loss(model, batch, 0.1))


def test_a_run_trains_on_samples_but_evaluates_exactly_and_resumes_exactly(tmp_path):
    settings = {"max_steps": 6, "learning_rate": 1e-2, "max_tokens": 80, "logging_steps": 1}
    settings |= {"save_strategy": "steps", "save_steps": 3}
    plain = trainer(tmp_path / "plain", large_marian(), **settings)
    whole, resumed = (trainer(tmp_path / name, large_marian(), sampled_softmax=800, **settings) for name in "ab")
    plain.train()
    whole.train()
    resumed.train(tmp_path / "a/checkpoint-3")
    assert torch.equal(weights(resumed.model), weights(whole.model))
    assert logged(whole, "loss") != logged(plain, "loss")
    assert logged(whole, "loss") == pytest.approx(logged(plain, "loss"), rel=0.03)
    assert whole.evaluate()["eval_nll"] == pytest.approx(whole.model(**collate(rows(seed=1))).loss.item(), rel=1e-5)


def test_a_run_off_the_fast_path_says_that_it_samples_nothing(tmp_path):
    with pytest.warns(UserWarning, match="sampled_softmax has no effect"):
        trainer(tmp_path, large_marian(), sampled_softmax=200, fast_path=False, max_steps=1).train()
