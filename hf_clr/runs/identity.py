"""What makes a run the one that it is (its data, model, optimizer and seed), apart from how long it trains."""

from collections.abc import Mapping
from typing import Any

_BUDGET = ("num_train_epochs", "max_steps", "max_minutes", "finetune_epochs")
# Settings that change neither the model nor its scores. The corpus is compared by content, wherever it lies.
_FREE_PREFIXES = ("log", "dataloader_", "ddp_", "hub_", "trackio_", "save_total_", "do_")
_FREE_SETTINGS = {
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "disable_tqdm", "report_to", "run_name"),
    *("project", "push_to_hub", "use_cpu", "local_rank", "dataset_name", "train_file", "validation_file", "test_file"),
    *("task", "synthetic_file", "extra_validation"),
}


def affects_results(setting: str) -> bool:
    return setting not in _FREE_SETTINGS and not setting.startswith(_FREE_PREFIXES)


def identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if affects_results(name) and name not in _BUDGET}


def budget(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in _BUDGET}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """In words. A setting that one side does not name has its default there."""
    sides = {name: [side.get(name, defaults.get(name)) for side in (old, new)] for name in sorted({*old, *new})}
    return [f"{name} was {before} and is now {now}" for name, (before, now) in sides.items() if before != now]
