"""The keywords of the public functions, for editors and type checkers. None unsets a recipe's key.

The settings' dataclasses hold their defaults, ranges and help. `tests/test_keywords.py` keeps the two in step.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

from .training import GenerationKeywords, PathName, TrainingKeywords

PathNames = PathName | Sequence[PathName]


class _Output(TypedDict, total=False):
    output_dir: PathName | None


class _Splits(TypedDict, total=False):
    dataset_name: PathName | None
    dataset_config_name: str | None
    train_file: PathNames | None
    validation_file: PathNames | None
    test_file: PathNames | None
    validation_size: int | None
    test_size: int | None
    max_train_samples: int | None
    max_eval_samples: int | None
    max_predict_samples: int | None


class _Corpus(_Splits, total=False):
    source_lang: str | None
    target_lang: str | None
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
    moses_tokenize: bool | None
    lowercase: bool | None


class _Mix(_Corpus, total=False):
    train_weights: Sequence[float] | None
    synthetic_file: PathNames | None
    extra_validation: str | Sequence[str] | None
    language_pairs: str | Sequence[str] | None
    sampling_temperature: float | None


class _Text(_Splits, total=False):
    text_column: str | None


class _Run(TrainingKeywords, total=False):
    task: str | None
    overwrite_output_dir: bool | None


class _Translation(_Mix, _Run, GenerationKeywords, total=False):
    model_name_or_path: PathName | None
    continue_from: PathName | None
    architecture: str | None
    vocab_size: int | None
    tokenizer_name: PathName | None
    config_overrides: str | None
    tie_embeddings: bool | None
    initialization: str | None
    dropout: float | None
    subword_dropout: float | None
    lora_rank: int | None
    no_repeat_ngram_size: int | None
    source_prefix: str | None
    source_lang_code: str | None
    target_lang_code: str | None
    num_beams: int | None
    metrics: PathNames | None
    bleu_tokenize: str | None
    bleu_lowercase: bool | None


class _LanguageModel(_Text, _Run, total=False):
    model_name_or_path: PathName | None
    vocab_size: int | None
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
    cache_window: int | None
    cache_lambda: float | None
    cache_theta: float | None
    window_length: int | None
    random_windows: bool | None
    rescale_lr: bool | None
    finetune_epochs: float | None


class TrainKeywords(_Translation, _Output):
    """Of `train` and `demo`."""


class TrainLmKeywords(_LanguageModel, _Output):
    """Of `train_lm`."""


class PrepareKeywords(_Mix, _Output):
    """Of `prepare`."""


class SweepKeywords(_Translation, _LanguageModel, total=False):
    """Of `sweep`."""

    recipe: PathName | None


class RangeTestKeywords(_Translation, _LanguageModel, _Output, total=False):
    """Of `run_range_test`."""

    start_lr: float | None
    end_lr: float | None
    num_updates: int | None
    mode: str | None
    loss: str | None
    num_epochs: int | None


class LandscapeKeywords(_Corpus, _Text, _Output, total=False):
    """Of `landscape`."""

    grid_size: int | None
    source_prefix: str | None
    source_lang_code: str | None
    target_lang_code: str | None


class EvaluateKeywords(_Corpus, _Text, total=False):
    """Of `evaluate`."""

    model_name_or_path: PathName | None
    split: str | None
    translations: PathName | None
    references: PathNames | None
    sources: PathName | None
    source_prefix: str | None
    source_lang_code: str | None
    target_lang_code: str | None
    num_beams: int | None
    length_penalty: float | None
    generation_max_length: int | None
    device: str | None
    metrics: PathNames | None
    bleu_tokenize: str | None
    bleu_lowercase: bool | None
    cache_window: int | None
    cache_lambda: float | None
    cache_theta: float | None


class ProfileKeywords(TypedDict, total=False):
    """Of `score` and `export`: what overrides a model's stored languages and preparation."""

    source_lang: str | None
    target_lang: str | None
    source_prefix: str | None
    source_lang_code: str | None
    target_lang_code: str | None
    moses_tokenize: bool | None
    lowercase: bool | None
    bleu_tokenize: str | None
    bleu_lowercase: bool | None


class TranslateKeywords(ProfileKeywords, total=False):
    """Of `translate` and `Translator.load`."""

    num_beams: int | None
    length_penalty: float | None
    generation_max_length: int | None
    do_sample: bool | None
    temperature: float | None
    split_sentences: Literal["auto", "always", "never"] | None
    device: str | None
