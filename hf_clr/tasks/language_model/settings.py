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
        None,
        "The text: a folder, a zip or tar archive, one text file, or the id of a data set on the Hub.",
        role=Role.FREE,
        path="data",
    )
    dataset_config_name: str | None = setting(
        None, "Which configuration of the data set to read, such as wikitext-2-v1."
    )
    train_file: list[str] | None = setting(
        None, "The training files, as plain text, Parquet or JSON Lines.", role=Role.FREE, path="data"
    )
    validation_file: list[str] | None = setting(
        None, "The validation files, in the same formats.", role=Role.FREE, path="data"
    )
    test_file: list[str] | None = setting(None, "The test files, in the same formats.", role=Role.FREE, path="data")
    text_column: str | None = setting(
        None,
        "The column of a table that holds the text. By default it is the column named text or sentence, or else the "
        "table's only column.",
    )
    validation_size: int | None = setting(
        None,
        "How many lines to hold out from the end of the text, if there is no validation set. The default is 5% of the "
        "lines.",
        _LINES_OR_ZERO,
    )
    test_size: int | None = setting(
        None,
        "How many lines to hold out after the validation lines, if there is no test set. The default is 5% of the "
        "lines. Give 0 to hold out none.",
        _LINES_OR_ZERO,
    )
    max_train_samples: int | None = setting(
        None, "Train on only this many lines, taken from the start of the text.", _LINES
    )
    max_eval_samples: int | None = setting(
        None, "Validate on only this many lines, taken from the start of the validation set.", _LINES
    )
    max_predict_samples: int | None = setting(
        None, "Test on only this many lines, taken from the start of the test set.", _LINES
    )

    def __post_init__(self) -> None:
        if not (self.dataset_name or self.train_file or self.validation_file or self.test_file):
            raise UsageError("Name a text, with --dataset_name or --train_file.")
        check_settings(self)


@dataclass
class LstmSettings:
    """The model. The defaults are those of model_name_or_path, or else the paper's for Penn Treebank."""

    model_name_or_path: str | None = setting(
        None, "A trained AWD-LSTM to start from. It keeps its own sizes and vocabulary.", path="model"
    )
    vocab_size: int | None = setting(
        None, "Keep at most this many of the commonest words in the vocabulary. The default is 50,000.", _WORDS
    )
    embedding_size: int | None = setting(
        None,
        "The width of the word embeddings. With tied embeddings, it is also the width of the last LSTM layer. A new "
        "model has 400.",
        _WIDTH,
    )
    hidden_size: int | None = setting(None, "The width of the other LSTM layers. A new model has 1,150.", _WIDTH)
    num_hidden_layers: int | None = setting(
        None, "The number of LSTM layers. A new model has 3.", Range(at_least=1, at_most=100, whole=True)
    )
    tie_word_embeddings: bool | None = setting(None, "Use the embedding matrix as the output layer too.")
    embedding_dropout: float | None = setting(
        None, "The probability of dropping a whole word from the embedding matrix. A new model has 0.1.", SHARE
    )
    input_dropout: float | None = setting(
        None, "The dropout on the embedded words, before the first layer. A new model has 0.4.", SHARE
    )
    hidden_dropout: float | None = setting(None, "The dropout between the LSTM layers. A new model has 0.3.", SHARE)
    output_dropout: float | None = setting(None, "The dropout after the last LSTM layer. A new model has 0.4.", SHARE)
    variational_dropout: bool | None = setting(
        None,
        "Make input_dropout, hidden_dropout and output_dropout each use one mask for a whole window, which is the "
        "stretch of text that one update trains on.",
    )
    weight_dropout: float | None = setting(
        None, "The dropout on the LSTM's hidden-to-hidden weight matrices. A new model has 0.5.", SHARE
    )
    activation_penalty: float | None = setting(
        None,
        "The weight of the penalty on large outputs of the last layer (alpha in Merity et al.). A new model has 2.",
        NOT_NEGATIVE,
    )
    temporal_penalty: float | None = setting(
        None,
        "The weight of the penalty on changes in the last layer's output from one word to the next (beta in "
        "Merity et al.). A new model has 1.",
        NOT_NEGATIVE,
    )

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass
class CacheSettings:
    """The cache pointer. Training fits an unset lambda and theta on validation data, and saves them with the model."""

    cache_window: int | None = setting(
        None,
        "How many recent tokens the cache holds. The cache raises the predicted probability of words that have "
        "appeared among them. A new model has 2,000.",
        _TOKENS,
    )
    cache_lambda: float | None = setting(
        None, "The cache's share of each predicted probability. By default, training fits it on validation data.", SHARE
    )
    cache_theta: float | None = setting(
        None,
        "How strongly the cache prefers tokens whose hidden state was like the current one. By default, training fits "
        "it on validation data.",
        NOT_NEGATIVE,
    )

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass
class StreamArguments(CLRTrainingArguments):
    """The training arguments of a language model. A process's batch size is its columns of the stream."""

    window_length: int = setting(70, "The number of words that each update backpropagates through.", _TOKENS)
    random_windows: bool = setting(
        True, "Vary each window's length at random around window_length, and occasionally around half of it."
    )
    rescale_lr: bool = setting(
        True, "Scale each update's learning rate by its window's length divided by window_length."
    )
    finetune_epochs: float = setting(
        0.0,
        "After training with nt_asgd, go back to the best model and train it for up to this many more epochs, with a "
        "new average of the weights.",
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
            raise UsageError(
                "finetune_epochs trains nt_asgd's best model further, so it needs weight_averaging=nt_asgd and "
                "load_best_model_at_end."
            )
