"""The training arguments as keywords: ours, and those of transformers."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict

PathName = str | PathLike[str]


class StockKeywords(TypedDict, total=False):
    per_device_train_batch_size: int | None
    num_train_epochs: float | None
    max_steps: int | None
    lr_scheduler_kwargs: dict[str, Any] | str | None
    warmup_steps: float | None
    optim: str | None
    optim_args: str | None
    weight_decay: float | None
    adam_beta1: float | None
    adam_beta2: float | None
    adam_epsilon: float | None
    optim_target_modules: str | Sequence[str] | None
    gradient_accumulation_steps: int | None
    average_tokens_across_devices: bool | None
    max_grad_norm: float | None
    label_smoothing_factor: float | None
    bf16: bool | None
    fp16: bool | None
    bf16_full_eval: bool | None
    fp16_full_eval: bool | None
    tf32: bool | None
    activation_checkpointing: bool | None
    activation_checkpointing_kwargs: dict[str, Any] | str | None
    gradient_checkpointing: bool | None
    gradient_checkpointing_kwargs: dict[str, Any] | str | None
    torch_compile: bool | None
    torch_compile_backend: str | None
    torch_compile_mode: str | None
    use_liger_kernel: bool | None
    liger_kernel_config: dict[str, Any] | None
    use_cache: bool | None
    neftune_noise_alpha: float | None
    torch_empty_cache_steps: int | None
    auto_find_batch_size: bool | None
    logging_strategy: str | None
    logging_steps: float | None
    logging_first_step: bool | None
    log_on_each_node: bool | None
    include_num_input_tokens_seen: str | bool | None
    log_level: str | None
    log_level_replica: str | None
    disable_tqdm: bool | None
    report_to: str | Sequence[str] | None
    run_name: str | None
    project: str | None
    trackio_space_id: str | None
    trackio_bucket_id: str | None
    trackio_static_space_id: str | bool | None
    eval_strategy: str | None
    eval_steps: float | None
    eval_delay: float | None
    per_device_eval_batch_size: int | None
    prediction_loss_only: bool | None
    eval_on_start: bool | None
    eval_do_concat_batches: bool | None
    eval_use_gather_object: bool | None
    eval_accumulation_steps: int | None
    include_for_metrics: Sequence[str] | None
    batch_eval_metrics: bool | None
    save_only_model: bool | None
    save_strategy: str | None
    save_steps: float | None
    save_on_each_node: bool | None
    save_total_limit: int | None
    enable_jit_checkpoint: bool | None
    push_to_hub: bool | None
    hub_token: str | None
    hub_private_repo: bool | None
    hub_model_id: str | None
    hub_strategy: str | None
    hub_always_push: bool | None
    hub_revision: str | None
    load_best_model_at_end: bool | None
    metric_for_best_model: str | None
    greater_is_better: bool | None
    ignore_data_skip: bool | None
    restore_callback_states_from_checkpoint: bool | None
    full_determinism: bool | None
    seed: int | None
    data_seed: int | None
    use_cpu: bool | None
    accelerator_config: dict[str, Any] | str | None
    parallelism_config: Any | None
    dataloader_drop_last: bool | None
    dataloader_num_workers: int | None
    dataloader_pin_memory: bool | None
    dataloader_persistent_workers: bool | None
    dataloader_prefetch_factor: int | None
    dataloader_multiprocessing_context: str | None
    dataloader_in_order: bool | None
    remove_unused_columns: bool | None
    label_names: Sequence[str] | None
    train_sampling_strategy: str | None
    length_column_name: str | None
    ddp_find_unused_parameters: bool | None
    ddp_bucket_cap_mb: int | None
    ddp_broadcast_buffers: bool | None
    ddp_static_graph: bool | None
    ddp_backend: str | None
    ddp_timeout: int | None
    fsdp: str | None
    fsdp_config: dict[str, Any] | str | None
    deepspeed: dict[str, Any] | str | None
    debug: str | Sequence[str] | None
    skip_memory_metrics: bool | None
    do_train: bool | None
    do_eval: bool | None
    do_predict: bool | None
    resume_from_checkpoint: PathName | bool | None
    local_rank: int | None


class TrainingKeywords(StockKeywords, total=False):
    learning_rate: float | None
    lr_scheduler_type: str | None
    logging_nan_inf_filter: bool | None
    base_lr: float | None
    step_size: float | None
    step_size_epochs: float | None
    num_cycles: int | None
    rise_fraction: float | None
    shrink: float | None
    shrink_base: bool | None
    warmup_epochs: float | None
    max_tokens: int | None
    auto_find_lr: bool | None
    early_stopping_patience: int | None
    fast_path: bool | None
    weight_averaging: str | None
    averaging_patience: int | None
    max_minutes: float | None
    consistency_weight: float
    on_collapse: str | None


class GenerationKeywords(TypedDict, total=False):
    sortish_sampler: bool | None
    predict_with_generate: bool | None
    generation_max_length: int | None
    generation_num_beams: int | None
    generation_config: PathName | None
