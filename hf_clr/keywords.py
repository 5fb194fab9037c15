"""The keywords of the public functions, for editors. `make generated` writes this file: do not edit it."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict

PathName = str | PathLike[str]


class _Group0(TypedDict, total=False):
    dataset_name: PathName | None
    dataset_config_name: str | None
    train_file: PathName | Sequence[PathName] | None
    validation_file: PathName | Sequence[PathName] | None
    test_file: PathName | Sequence[PathName] | None
    validation_size: int | None
    test_size: int | None
    max_train_samples: int | None
    max_eval_samples: int | None
    max_predict_samples: int | None


class _Group1(TypedDict, total=False):
    source_lang: str | None
    target_lang: str | None
    moses_tokenize: bool | None
    lowercase: bool | None


class _Group2(TypedDict, total=False):
    source_column: str | int | None
    target_column: str | int | None
    standard_split: str | None
    split_seed: int | None
    train_sample_size: int | None
    max_words: int | None
    max_length_ratio: float | None
    drop_duplicates: bool | None
    drop_overlap: bool | None
    max_dropped_share: float | None
    compose_unicode: bool | None


class _Group3(TypedDict, total=False):
    train_weights: Sequence[float] | None
    synthetic_file: PathName | Sequence[PathName] | None
    extra_validation: PathName | Sequence[PathName] | None
    language_pairs: str | Sequence[str] | None
    sampling_temperature: float | None


class _Group4(TypedDict, total=False):
    source_prefix: str | None
    source_lang_code: str | None
    target_lang_code: str | None


class _Group5(TypedDict, total=False):
    model_name_or_path: PathName | None


class _Group6(TypedDict, total=False):
    continue_from: PathName | None
    architecture: str | None
    tokenizer_name: PathName | None
    config_overrides: str | None
    tie_embeddings: bool | None
    retry_loops: bool | None
    lora_rank: int | None
    related_lang: str | None
    no_repeat_ngram_size: int | None
    sortish_sampler: bool | None
    predict_with_generate: bool | None
    generation_num_beams: int | None
    generation_config: PathName | Any | None


class _Group7(TypedDict, total=False):
    vocab_size: int | None
    task: str | None
    overwrite_output_dir: bool | None
    dry_run: bool | None
    per_device_train_batch_size: int | None
    num_train_epochs: float | None
    max_steps: int | None
    learning_rate: float | None
    lr_scheduler_type: str | None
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
    logging_nan_inf_filter: bool | None
    include_num_input_tokens_seen: str | bool | None
    log_level: str | None
    log_level_replica: str | None
    disable_tqdm: bool | None
    report_to: str | Sequence[str] | None
    run_name: str | None
    project: str | None
    trackio_space_id: str | None
    trackio_bucket_id: str | None
    trackio_static_space_id: str | None
    eval_strategy: str | None
    eval_steps: float | None
    eval_delay: float | None
    per_device_eval_batch_size: int | None
    prediction_loss_only: bool | None
    eval_on_start: bool | None
    eval_do_concat_batches: bool | None
    eval_use_gather_object: bool | None
    eval_accumulation_steps: int | None
    include_for_metrics: str | Sequence[str] | None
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
    label_names: str | Sequence[str] | None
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
    auto_recipe: bool | None
    base_lr: float | None
    step_size: float | None
    step_size_epochs: float | None
    num_cycles: int | None
    rise_fraction: float | None
    hold_fraction: float | None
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
    max_epochs: float | None
    consistency_weight: float | None
    sampled_softmax: int | None
    two_way_share: float | None
    monolingual_file: PathName | Sequence[PathName] | None
    monolingual_share: float | None
    swapped_share: float | None
    joined_share: float | None
    subword_dropout: float | None
    stand_in_share: float | None
    dropout: float | None
    initialization: str | None
    position_channel: bool | None
    next_word_attention: bool | None
    new_token_ids: Sequence[int] | None
    tune_decoding: bool | None
    on_collapse: str | None


class _Group8(TypedDict, total=False):
    num_beams: int | None
    generation_max_length: int | None


class _Group9(TypedDict, total=False):
    metrics: PathName | Sequence[PathName] | None


class _Group10(TypedDict, total=False):
    bleu_tokenize: str | None
    bleu_lowercase: bool | None


class _Group11(TypedDict, total=False):
    output_dir: PathName | None


class _Group12(TypedDict, total=False):
    text_column: str | None


class _Group13(TypedDict, total=False):
    embedding_size: int | None
    hidden_size: int | None
    num_hidden_layers: int | None
    tie_word_embeddings: bool | None
    embedding_dropout: float | None
    input_dropout: float | None
    hidden_dropout: float | None
    output_dropout: float | None
    variational_dropout: bool | None
    weight_dropout: float | None
    activation_penalty: float | None
    temporal_penalty: float | None
    window_length: int | None
    random_windows: bool | None
    rescale_lr: bool | None
    finetune_epochs: float | None


class _Group14(TypedDict, total=False):
    cache_window: int | None
    cache_lambda: float | None
    cache_theta: float | None


class _Group15(TypedDict, total=False):
    recipe: PathName | None


class _Group16(TypedDict, total=False):
    start_lr: float | None
    end_lr: float | None
    num_updates: int | None
    mode: str | None
    loss: str | None
    num_epochs: int | None


class _Group17(TypedDict, total=False):
    grid_size: int | None


class _Group18(TypedDict, total=False):
    split: str | None
    translations: PathName | None
    references: PathName | Sequence[PathName] | None
    sources: PathName | None


class _Group19(TypedDict, total=False):
    device: str | None
    length_penalty: float | None


class _Group20(TypedDict, total=False):
    do_sample: bool | None
    temperature: float | None
    split_sentences: str | None
    glossary: PathName | dict[str, Any] | None


class TrainKeywords(
    _Group0, _Group1, _Group2, _Group3, _Group4, _Group5, _Group6, _Group7, _Group8, _Group9, _Group10, _Group11
): ...


class TrainLmKeywords(_Group0, _Group5, _Group7, _Group11, _Group12, _Group13, _Group14): ...


class PrepareKeywords(_Group0, _Group1, _Group2, _Group3, _Group11): ...


class SweepKeywords(
    _Group0,
    _Group1,
    _Group2,
    _Group3,
    _Group4,
    _Group5,
    _Group6,
    _Group7,
    _Group8,
    _Group9,
    _Group10,
    _Group12,
    _Group13,
    _Group14,
    _Group15,
): ...


class RangeTestKeywords(
    _Group0,
    _Group1,
    _Group2,
    _Group3,
    _Group4,
    _Group5,
    _Group6,
    _Group7,
    _Group8,
    _Group9,
    _Group10,
    _Group11,
    _Group12,
    _Group13,
    _Group14,
    _Group16,
): ...


class LandscapeKeywords(_Group0, _Group1, _Group2, _Group4, _Group11, _Group12, _Group17): ...


class EvaluateKeywords(
    _Group0, _Group1, _Group2, _Group4, _Group5, _Group8, _Group9, _Group10, _Group12, _Group14, _Group18, _Group19
): ...


class ProfileKeywords(_Group1, _Group4, _Group10): ...


class TranslateKeywords(_Group1, _Group4, _Group8, _Group10, _Group19, _Group20): ...
