import pytest
import torch
from helpers import collate, marian, rows, trainer, weights
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_clr.models import fast_marian, halves


@pytest.fixture(autouse=True, scope="module")
def two_threads():
    torch.set_num_threads(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(halves, "_FEWEST_TOKENS", 0)
        yield
    torch.set_num_threads(1)


def figures(model, batch, consistency=0, forward=fast_marian.forward):
    model.zero_grad()
    total, *of_rows = forward(model, 0.1, consistency, **batch)
    (total / 7).backward()
    gradients = (weight.grad.flatten() for weight in model.parameters() if weight.requires_grad)
    return torch.cat([total.detach()[None], *of_rows, *gradients])


def is_halved(model, batch):
    return "Halves" in type(fast_marian.forward(model, 0, 0, **batch)[0].grad_fn).__name__


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(1, 30), st.integers(0, 99), st.sampled_from([0, 1]), st.booleans())
def test_the_halves_sum_to_the_whole(count, seed, consistency, is_located):
    model, batch = marian(), collate(rows(count, seed) * (1 + consistency))
    model.model.encoder.layers[0].fc1.requires_grad_(seed % 2 == 0)
    batch |= fast_marian.locate_tokens(batch) if is_located else {}
    halved, whole = (figures(model, batch, consistency, each) for each in (fast_marian.forward, fast_marian._forward))
    torch.testing.assert_close(halved, whole, atol=2e-4, rtol=1e-4)


def test_dropout_follows_the_seed_and_differs_between_the_halves():
    model, batch = marian(0.3), collate(rows(1) * 2)

    def draw(seed):
        torch.manual_seed(seed)
        return figures(model, batch)

    assert is_halved(model, batch) and draw(0)[1] != draw(0)[2]
    assert all(torch.equal(draw(0), draw(0)) for _ in range(5)) and not torch.equal(draw(0), draw(1))


def test_each_half_takes_the_callers_precision_and_the_caller_keeps_its_threads():
    model, batch = marian(), collate(rows())
    exact = figures(model, batch)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = figures(model, batch)
    assert 1e-3 < (rounded - exact)[50:].norm() / exact[50:].norm() < 0.03 and torch.get_num_threads() == 2


def test_a_batch_stays_whole_where_halves_would_differ():
    hooked, checkpointed, batch = marian(), marian(), collate(rows())
    hooked.lm_head.weight.register_hook(lambda gradient: gradient * 2)
    checkpointed.gradient_checkpointing_enable()
    assert is_halved(marian(), batch)
    assert not any(is_halved(model, batch) for model in (hooked, checkpointed, marian().eval()))
    with torch.autocast("cpu", torch.float16):
        assert not is_halved(marian(), batch)


@pytest.mark.slow
def test_resuming_is_exact(tmp_path):
    given = {"max_tokens": 60, "max_steps": 6, "save_strategy": "steps", "save_steps": 3, "consistency_weight": 1}
    whole, resumed = (trainer(tmp_path, marian(0.2), optim="muon", **given) for _ in range(2))
    whole.train()
    resumed.train(tmp_path / "checkpoint-3")
    assert torch.equal(weights(whole.model), weights(resumed.model))
