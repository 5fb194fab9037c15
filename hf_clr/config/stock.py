"""The rules of transformers' own training arguments, which we cannot declare where they are defined."""

import math

from .declaring import BEAMS, COUNT, COUNT_OR_ZERO, NOT_NEGATIVE, SHARE, Range, Role, Rules

_SEED = Range(at_least=0, at_most=2**31 - 1, whole=True)
_ROWS = Range(at_least=1, at_most=10**7, whole=True)
_INTERVAL = Range(at_least=0, at_most=10**12)
_DEADLINE = ("max_minutes", "max_epochs")
_RULES = {
    "output_dir": Rules(role=Role.LOCAL, path="output"),
    "resume_from_checkpoint": Rules(role=Role.LOCAL, path="model"),
    "generation_config": Rules(path="model"),
    "hub_token": Rules(role=Role.CALL),
    **dict.fromkeys(("run_name", "report_to", "push_to_hub", "use_cpu"), Rules(role=Role.LOCAL)),
    **dict.fromkeys(("disable_tqdm", "project"), Rules(role=Role.FREE)),
    "max_steps": Rules(Range(at_least=1, at_most=10**12, whole=True), Role.BUDGET, ("num_train_epochs", *_DEADLINE)),
    "num_train_epochs": Rules(Range(above=0, at_most=10**6), Role.BUDGET, ("max_steps", *_DEADLINE)),
    "per_device_train_batch_size": Rules(_ROWS, replaces=("max_tokens",)),
    **dict.fromkeys(("adam_beta1", "adam_beta2", "adam_epsilon", "label_smoothing_factor"), Rules(SHARE)),
    **dict.fromkeys(("seed", "data_seed"), Rules(_SEED)),
    **dict.fromkeys(("gradient_accumulation_steps", "per_device_eval_batch_size"), Rules(_ROWS)),
    **dict.fromkeys(("eval_steps", "save_steps", "warmup_steps"), Rules(_INTERVAL)),
    **dict.fromkeys(("eval_delay", "neftune_noise_alpha", "weight_decay"), Rules(NOT_NEGATIVE)),
    **dict.fromkeys(("eval_accumulation_steps", "torch_empty_cache_steps"), Rules(COUNT)),
    "generation_max_length": Rules(Range(at_least=2, at_most=100_000, whole=True)),
    "generation_num_beams": Rules(BEAMS, replaces=("num_beams",)),
    "fp16": Rules(replaces=("bf16",)),
    "max_grad_norm": Rules(Range(at_least=0, at_most=math.inf)),
    "dataloader_num_workers": Rules(Range(at_least=0, at_most=1024, whole=True), Role.FREE),
    "dataloader_prefetch_factor": Rules(Range(at_least=1, at_most=10_000, whole=True), Role.FREE),
    "dataloader_drop_last": Rules(),
    "ddp_bucket_cap_mb": Rules(COUNT, Role.FREE),
    "ddp_timeout": Rules(Range(at_least=1, at_most=10**9, whole=True), Role.FREE),
    "logging_steps": Rules(_INTERVAL, Role.FREE),
    **dict.fromkeys(("local_rank", "save_total_limit"), Rules(COUNT_OR_ZERO, Role.FREE)),
}
_FREE_PREFIXES = ("log", "dataloader_", "ddp_", "trackio_", "do_")


def stock_rules(name: str) -> Rules:
    if name in _RULES:
        return _RULES[name]
    if name.startswith("hub_"):
        return Rules(role=Role.LOCAL)
    return Rules(role=Role.FREE if name.startswith(_FREE_PREFIXES) else Role.IDENTITY)
