"""The settings of a language model's run, beside the training arguments."""

from dataclasses import dataclass

from ...config.declaring import NOT_NEGATIVE, SHARE, Range, Role, check_settings, setting
from ...errors import UsageError
from ...trainer.arguments import CLRTrainingArguments

_LINES = Range(at_least=1, at_most=10**12, whole=True)
_LINES_OR_ZERO = Range(at_least=0, at_most=10**12, whole=True)
_WORDS = Range(at_least=3, at_most=10**9, whole=True)  # <eos> and <unk> take two places.
_WIDTH = Range(at_least=1, at_most=2**15, whole=True)
_TOKENS = Range(at_least=1, at_most=10**7, whole=True)


@dataclass
class TextSettings:
    """A language model's text. Its words are separated by spaces, and each line ends with <eos>."""

    dataset_name: str | None = setting(
        None, "A folder, a zip or tar archive, one text file, or a Hub id.", role=Role.FREE, path="data"
    )
    dataset_config_name: str | None = setting(None, "The data set's configuration, such as wikitext-2-v1.")
    train_file: list[str] | None = setting(
        None, "Training files: text, Parquet or JSON Lines.", role=Role.FREE, path="data"
    )
    validation_file: list[str] | None = setting(None, "Validation files.", role=Role.FREE, path="data")
    test_file: list[str] | None = setting(None, "Test files.", role=Role.FREE, path="data")
    text_column: str | None = setting(None, "A table's column of text. Unset, text, sentence or the only one.")
    validation_size: int | None = setting(
        None, "With no validation set, lines held out from the end. Unset, 5%.", _LINES_OR_ZERO
    )
    test_size: int | None = setting(
        None, "With no test set, lines held out after those. Unset, 5%. 0 for none.", _LINES_OR_ZERO
    )
    max_train_samples: int | None = setting(None, "Train on only the first so many lines.", _LINES)
    max_eval_samples: int | None = setting(None, "Validate on only the first so many lines.", _LINES)
    max_predict_samples: int | None = setting(None, "Test on only the first so many lines.", _LINES)

    def __post_init__(self) -> None:
        if not (self.dataset_name or self.train_file or self.validation_file or self.test_file):
            raise UsageError("Name a text, with --dataset_name or --train_file.")
        check_settings(self)


@dataclass
class LstmSettings:
    """The model. Unset, each is the paper's for Penn Treebank, or that of model_name_or_path."""

    model_name_or_path: str | None = setting(
        None, "An AWD-LSTM to train on, with its own sizes and vocabulary.", path="model"
    )
    vocab_size: int | None = setting(None, "Keep at most this many of the commonest words. Unset, 50,000.", _WORDS)
    embedding_size: int | None = setting(
        None, "The width of the embedding and, when tied, of the last layer. At first, 400.", _WIDTH
    )
    hidden_size: int | None = setting(None, "The width of the other layers. At first, 1,150.", _WIDTH)
    num_hidden_layers: int | None = setting(
        None, "The number of LSTM layers. At first, 3.", Range(at_least=1, at_most=100, whole=True)
    )
    tie_word_embeddings: bool | None = setting(None, "The softmax shares the embedding's matrix.")
    embedding_dropout: float | None = setting(None, "Drops whole words. At first, 0.1.", SHARE)
    input_dropout: float | None = setting(None, "On the embedded words. At first, 0.4.", SHARE)
    hidden_dropout: float | None = setting(None, "Between layers. At first, 0.3.", SHARE)
    output_dropout: float | None = setting(None, "After the last layer. At first, 0.4.", SHARE)
    variational_dropout: bool | None = setting(None, "Those three keep one mask for a whole window.")
    weight_dropout: float | None = setting(None, "On the hidden-to-hidden matrices. At first, 0.5.", SHARE)
    activation_penalty: float | None = setting(
        None, "On the size of the last layer's output (the paper's alpha). At first, 2.", NOT_NEGATIVE
    )
    temporal_penalty: float | None = setting(
        None, "On its change from word to word (the paper's beta). At first, 1.", NOT_NEGATIVE
    )

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass
class CacheSettings:
    """The cache pointer. Training fits an unset lambda and theta on validation data, and saves them with the model."""

    cache_window: int | None = setting(None, "The tokens that it looks back over. At first, 2,000.", _TOKENS)
    cache_lambda: float | None = setting(None, "Its share of each probability.", SHARE)
    cache_theta: float | None = setting(None, "How sharply it prefers similar states.", NOT_NEGATIVE)

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass
class StreamArguments(CLRTrainingArguments):
    """The training arguments of a language model. A process's batch size is its columns of the stream."""

    window_length: int = setting(70, "The words that one update backpropagates through.", _TOKENS)
    random_windows: bool = setting(True, "Draw each window's length around window_length, and now and then half of it.")
    rescale_lr: bool = setting(True, "Multiply each update's rate by its window's length over window_length.")
    finetune_epochs: float = setting(
        0.0,
        "After nt_asgd, average afresh from the best model, for up to so many epochs.",
        Range(at_least=0, at_most=10**6),
        role=Role.BUDGET,
    )

    def __post_init__(self) -> None:
        check_settings(self)
        unsupported = (
            "max_tokens",
            "label_smoothing_factor",
            "gradient_checkpointing",
            "auto_find_batch_size",
            "consistency_weight",
        )
        if given := [name for name in unsupported if getattr(self, name)]:
            raise UsageError(
                f"train-lm takes no {given[0]}. A batch is per_device_train_batch_size windows of window_length words."
            )
        super().__post_init__()
        if self.finetune_epochs and self.max_minutes:
            raise UsageError("max_minutes does not cover a second stage: set finetune_epochs to 0.")
        if self.finetune_epochs and (self.weight_averaging != "nt_asgd" or not self.load_best_model_at_end):
            raise UsageError("finetune_epochs goes on from nt_asgd's best model: set it and load_best_model_at_end.")
