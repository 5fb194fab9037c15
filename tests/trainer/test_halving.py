"""A run that is out of memory goes on with each batch in parts, and makes the updates of a run that had room."""

import pytest
import torch
from helpers import TINY, collate, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st
from model_families import write_family
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_hook

import hf_clr
from hf_clr.models import fast_marian
from hf_clr.models.packing import locate_tokens
from hf_clr.trainer.halving import split_batch

# Under SGD with no clipping, equal weights mean equal gradients.
SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "max_steps": 3, "gradient_accumulation_steps": 3}
# What `auto_recipe` would choose that draws random numbers.
AUTOMATIC = {"auto_recipe": True, "max_tokens": 60, "dropout": 0.0, "consistency_weight": 0.0, "two_way_share": 0.0}


class Memory:
    """From some pass on, a model's first layer cannot take more `rows`: in its forward pass, or in its backward one."""

    def __init__(self, rows, backward=False, passes_with_room=0):
        self.rows = rows
        self.backward = backward
        self.passes_with_room = passes_with_room
        self.failures = 0

    def __call__(self, module, inputs, output):
        if not (isinstance(module, torch.nn.Embedding) and module.training and inputs and output.ndim == 3):
            return
        self.passes_with_room -= 1
        if self.passes_with_room >= 0 or len(output) <= self.rows:
            return
        if self.backward:  # By then the later layers have added their gradients.
            output.register_hook(self.fail)
        else:
            self.fail()

    def fail(self, *_):
        self.failures += 1
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def scripted(folder, **changes):
    return trainer(folder, marian(), rows(60), **SGD | AUTOMATIC | {"fast_path": False, "logging_steps": 1} | changes)


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
def test_an_update_that_runs_out_halfway_through_is_that_of_a_run_with_room(tmp_path, backward, caplog):
    roomy = scripted(tmp_path)
    expected = roomy.train().training_loss
    cramped = scripted(tmp_path)
    memory = Memory(rows=2, backward=backward, passes_with_room=8)  # Two tables a pass: in the second update's middle.
    with register_module_forward_hook(memory):
        loss = cramped.train().training_loss
    assert memory.failures >= 2 and "in 4 parts" in caplog.text
    assert loss == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(weights(cramped.model), weights(roomy.model), atol=1e-6, rtol=0)


@pytest.mark.slow
def test_a_pair_that_does_not_fit_alone_is_explained(tmp_path):
    with register_module_forward_hook(Memory(rows=0)), pytest.raises(hf_clr.TrainingError, match="a single pair"):
        scripted(tmp_path).train()


@pytest.mark.slow
def test_a_loss_of_the_users_own_is_never_split(tmp_path):
    def mean_logit(outputs, labels, num_items_in_batch):
        return outputs.logits.mean()

    run = scripted(tmp_path, extras={"compute_loss_func": mean_logit})
    with register_module_forward_hook(Memory(rows=2)), pytest.raises(hf_clr.TrainingError, match="Halve max_tokens"):
        run.train()


@pytest.mark.slow
def test_the_command_goes_on_with_a_decoder_only_model(tmp_path, corpus):
    settings = {"dataset_name": corpus, "source_lang": "de", "target_lang": "en", "generation_max_length": 3}
    settings |= SGD | {"model_name_or_path": write_family("Llama", tmp_path / "base"), "max_tokens": 400}
    hf_clr.train(**settings, output_dir=tmp_path / "roomy")
    memory = Memory(rows=3, backward=True, passes_with_room=2)
    with register_module_forward_hook(memory):
        results = hf_clr.train(**settings, output_dir=tmp_path / "cramped")
    assert memory.failures and results["saved_update"] == 3
    saved, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("cramped", "roomy"))
    torch.testing.assert_close(saved, expected, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_an_automatic_run_goes_on_with_the_fast_path(tmp_path, corpus, monkeypatch):
    settings = TINY | {"dataset_name": corpus, "max_steps": 4, "dropout": 0, "generation_max_length": 3}
    settings["adam_epsilon"] = 1e-3  # Else AdamW makes a full step of a gradient that is only rounding error.
    hf_clr.train(**settings, output_dir=tmp_path / "roomy")
    stock = fast_marian.forward
    memory = Memory(rows=5)

    def forward(model, *args, **batch):
        if model.training and len(batch["labels"]) > memory.rows:
            memory.fail()
        return stock(model, *args, **batch)

    monkeypatch.setattr(fast_marian, "forward", forward)
    hf_clr.train(**settings, output_dir=tmp_path / "cramped")
    saved, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("cramped", "roomy"))
    assert memory.failures
    torch.testing.assert_close(saved, expected, atol=1e-5, rtol=0)


@given(st.integers(1, 20), st.integers(1, 32))
def test_the_parts_have_every_row_once_and_are_as_even_as_can_be(count, parts):
    batch = collate(rows(count))
    pieces = split_batch(batch | locate_tokens(batch), parts)
    sizes = [len(piece["labels"]) for piece in pieces]
    assert len(pieces) == min(count, parts) and min(sizes) >= max(max(sizes) - 1, 1)
    torch.testing.assert_close({name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}, batch)
