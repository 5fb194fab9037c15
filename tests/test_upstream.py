"""The private names in `hf_clr/_upstream.py` are still where it expects them."""

import inspect
from types import MethodType

import pytest
import torch
from helpers import marian, trainer
from transformers import Trainer

from hf_clr import _upstream

# Each method, and the leading parameters that we pass to it or read from it.
METHODS = {
    "_finalize_training": ["trial", "num_train_samples", "start_time"],
    "_get_collator_with_removed_columns": ["data_collator"],
    "_get_output_dir": ["trial"],
    "_inner_training_loop": ["batch_size", "args", "resume_from_checkpoint"],
    "_issue_warnings_after_load": ["load_result"],
    "_load_best_model": [],
    "_load_from_checkpoint": ["resume_from_checkpoint"],
    "_load_optimizer_and_scheduler": ["checkpoint"],
    "_maybe_log_save_evaluate": ["tr_loss", "grad_norm", "model", "trial"],
    "_prepare_inputs": ["inputs"],
    "_push_from_checkpoint": ["checkpoint_folder"],
    "_remove_unused_columns": ["dataset"],
    "_run_epoch": ["model", "epoch"],
    "_save_checkpoint": ["model", "trial"],
    "_validate_args": [],
}


@pytest.mark.parametrize("name", METHODS)
def test_trainers_private_methods_keep_their_parameters(name):
    assert [*inspect.signature(getattr(Trainer, name)).parameters][1 : len(METHODS[name]) + 1] == METHODS[name]


def test_every_private_override_is_listed():
    overrides = [
        name
        for name, value in vars(_upstream.TrainerHooks).items()
        if name[0] == "_" and hasattr(Trainer, name) and inspect.isfunction(value)
    ]
    assert overrides and {*overrides} <= {*METHODS}


def test_private_attributes(tmp_path):
    run = trainer(tmp_path, marian(), max_steps=1, bf16=True, gradient_checkpointing=True)
    run.train()
    assert {"_trial", "_tr_loss", "_train_batch_size", "_created_lr_scheduler", "_memory_tracker"} <= {*vars(run)}
    assert {"_is_accelerate_prepared", "_original_forward"} <= {*vars(run.model)} and run.accelerator._models
    assert run.lr_scheduler._last_lr == run.lr_scheduler.get_last_lr()
    assert _upstream.activation_checkpointer(run.model.train().model.encoder.layers[0])
    assert "_eval_dataloaders" in inspect.getsource(Trainer)
    run.args._n_gpu = 4
    assert run.args.n_gpu == 4
    with _upstream.replaced_arguments(run, _setup_devices=torch.device("meta")):
        assert run.args.device.type == "meta"


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_linear():
    inputs, layer = torch.randn(5, 8), torch.nn.Linear(8, 3).requires_grad_(False)
    torch.testing.assert_close(_upstream.onednn_linear(inputs, layer.weight, layer.bias), layer(inputs))


def test_a_watcher_sees_the_operations_on_fake_tensors():
    seen = []

    class Watcher(_upstream.OperationWatcher):
        def run(self, operator, operation):
            seen.append(operator)
            return 7 if operator is self.READ_VALUE else operation()

    with _upstream.fake_tensors(), Watcher():
        assert torch.ones(10**6, 10**6).sum().item() == 7
    assert torch.ops.aten.sum.default in seen


@pytest.mark.parametrize("is_replaced", [False, True])
def test_mixed_precision_comes_off_and_leaves_the_forward_that_was_there(tmp_path, is_replaced):
    model = marian()
    if is_replaced:
        model.forward = MethodType(torch.no_grad()(type(model).forward), model)
    before = model.forward
    run = trainer(tmp_path, model, bf16=True)
    run.accelerator.prepare(model)
    assert _upstream.has_autocast(model)
    _upstream.unprepare(run)
    assert model.forward == before and ("forward" in vars(model)) == is_replaced
