import os
import resource
import signal

import pytest
import torch
from helpers import At, logged, marian, trainer, weights

from hf_clr import CLRSeq2SeqTrainer, TrainingError, UsageError

RUN = {
    "lr_scheduler_type": "triangular",
    "step_size": 3,
    "learning_rate": 1e-2,
    "max_tokens": 30,
    "num_train_epochs": 4,
}
RUN |= {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 1, "eval_strategy": "epoch"}


def build(folder, *callbacks, **changes):
    return trainer(folder, marian(0.2), extras={"callbacks": list(callbacks)}, **RUN | changes)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run = build(folder)
    run.train()
    return folder, run


@pytest.mark.slow
def test_resuming_from_any_update_is_exact(tmp_path, unbroken):
    folder, whole = unbroken
    for step in range(1, whole.state.global_step + 1):
        resumed = build(tmp_path, save_strategy="no")
        resumed.train(str(folder / f"checkpoint-{step}"))
        assert torch.equal(weights(resumed.model), weights(whole.model)), step
        assert logged(resumed, "eval_nll") == logged(whole, "eval_nll"), step


@pytest.mark.slow
def test_evaluation_does_not_change_training(tmp_path, unbroken):
    run = build(tmp_path, eval_strategy="no", save_strategy="no")
    run.train()
    assert torch.equal(weights(run.model), weights(unbroken[1].model))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_at_the_end_of_the_update(tmp_path, unbroken, number):
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        build(tmp_path, At(5, lambda _: os.kill(os.getpid(), number)), save_strategy="no").train()
    assert (
        stop.value.code == 128 + number and names(tmp_path) == ["checkpoint-5"] and signal.getsignal(number) == handler
    )
    resumed = build(tmp_path, save_strategy="no")
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(weights(resumed.model), weights(unbroken[1].model))


@pytest.mark.slow
def test_broken_checkpoints_are_skipped_by_name(tmp_path):
    whole = build(tmp_path, max_steps=5)
    whole.train()
    (tmp_path / "checkpoint-5" / "optimizer.pt").unlink()
    os.truncate(tmp_path / "checkpoint-4" / "model.safetensors", 900)
    resumed = build(tmp_path, max_steps=5)
    with pytest.raises(UsageError, match="no optimizer state"):
        resumed.train(str(tmp_path / "checkpoint-5"))
    with pytest.warns(UserWarning) as caught:
        resumed.train(True)
    assert sum("Skipping" in str(warning.message) for warning in caught) == 2
    assert torch.equal(weights(resumed.model), weights(whole.model))


def test_a_failed_write_keeps_the_last_good_checkpoint(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = At(3, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1])))
    try:
        with pytest.raises(TrainingError, match=r"disk full.*last good checkpoint is .*checkpoint-2"):
            build(tmp_path, fill, save_total_limit=1).train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == ["checkpoint-2"]


@pytest.mark.slow
def test_divergence_names_the_update_and_saves_no_spoilt_weights(tmp_path):
    spoil = At(4, lambda model: model.lm_head.weight.data.fill_(torch.nan))
    with pytest.raises(TrainingError, match=r"at update 5, at a rate of 0\.0067.*lower learning_rate.*checkpoint-3"):
        build(tmp_path, spoil, save_steps=3, eval_strategy="no", save_total_limit=1).train()
    with pytest.raises(TrainingError, match="weights stopped being finite at update 4"):
        build(tmp_path, spoil, save_total_limit=1).train()
    assert names(tmp_path) == ["checkpoint-3"]


@pytest.mark.slow
def test_out_of_memory_is_explained_or_worked_around(tmp_path):
    class Cramped(CLRSeq2SeqTrainer):
        def training_step(self, model, inputs, *rest):
            if inputs["input_ids"].numel() > 40:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().training_step(model, inputs, *rest)

    with pytest.raises(TrainingError, match=r"max_tokens.*gradient_accumulation_steps"):
        trainer(tmp_path, kind=Cramped, max_tokens=100).train()
    run = trainer(tmp_path, kind=Cramped, max_tokens=100, auto_find_batch_size=True, num_train_epochs=1)
    run.train()
    assert run.state.epoch == 1 and run.token_budget < 50


@pytest.mark.slow
def test_resuming_with_other_batches_is_refused(tmp_path, unbroken):
    with pytest.raises(UsageError, match="max_tokens was 30 and is now 60"):
        build(tmp_path, max_tokens=60).train(str(unbroken[0] / "checkpoint-2"))


def test_token_batches_and_the_search_are_refused_under_sharding(tmp_path):
    for changes in ({}, {"max_tokens": None, "learning_rate": None, "auto_find_lr": True}):
        sharded = build(tmp_path, **changes)
        sharded.is_fsdp_enabled = True
        with pytest.raises(UsageError, match="FSDP"):
            sharded.train()
