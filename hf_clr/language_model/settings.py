"""The settings of a language model's run, beside the training arguments."""

from dataclasses import dataclass

from ..errors import UsageError, require_positive
from ..settings import setting
from ..training.arguments import CLRTrainingArguments


@dataclass
class TextSettings:
    """A language model's text. Its words are separated by spaces, and each line ends with <eos>."""

    dataset_name: str | None = setting(None, "A folder, a zip or tar archive, one text file, or a Hub id.")
    dataset_config_name: str | None = setting(None, "The data set's configuration, such as wikitext-2-v1.")
    train_file: list[str] | None = setting(None, "Training files: text, Parquet or JSON Lines.")
    validation_file: list[str] | None = setting(None, "Validation files.")
    test_file: list[str] | None = setting(None, "Test files.")
    text_column: str | None = setting(None, "A table's column of text. Unset, text, sentence or the only one.")
    validation_size: int | None = setting(None, "With no validation set, lines held out from the end. Unset, 5%.")
    test_size: int | None = setting(None, "With no test set, lines held out after those. Unset, 5%. 0 for none.")
    max_train_samples: int | None = setting(None, "Train on only the first so many lines.")
    max_eval_samples: int | None = setting(None, "Validate on only the first so many lines.")
    max_predict_samples: int | None = setting(None, "Test on only the first so many lines.")

    def __post_init__(self) -> None:
        if not (self.dataset_name or self.train_file or self.validation_file or self.test_file):
            raise UsageError("Name a text, with --dataset_name or --train_file.")
        require_positive(**{name: getattr(self, name) for name in vars(self) if name.startswith("max_")})
        if min(self.validation_size or 0, self.test_size or 0) < 0:
            raise UsageError("validation_size and test_size count lines, and cannot be negative.")


@dataclass
class LstmSettings:
    """The model. Unset, each is the paper's for Penn Treebank, or that of model_name_or_path."""

    model_name_or_path: str | None = setting(None, "An AWD-LSTM to train on, with its own sizes and vocabulary.")
    vocab_size: int | None = setting(None, "Keep at most this many of the commonest words. Unset, 50,000.")
    embedding_size: int | None = setting(None, "The width of the embedding and, when tied, of the last layer.")
    hidden_size: int | None = setting(None, "The width of the other layers.")
    num_hidden_layers: int | None = setting(None, "The number of LSTM layers.")
    tie_word_embeddings: bool | None = setting(
        None, "The softmax shares the embedding's matrix.", aliases=["--tie_embeddings"]
    )
    embedding_dropout: float | None = setting(None, "Drops whole words.")
    input_dropout: float | None = setting(None, "On the embedded words.")
    hidden_dropout: float | None = setting(None, "Between layers.")
    output_dropout: float | None = setting(None, "After the last layer.")
    variational_dropout: bool | None = setting(None, "Those three keep one mask for a whole window.")
    weight_dropout: float | None = setting(None, "On the hidden-to-hidden matrices.")
    activation_penalty: float | None = setting(None, "On the size of the last layer's output (the paper's alpha).")
    temporal_penalty: float | None = setting(None, "On its change from word to word (the paper's beta).")


@dataclass
class CacheSettings:
    """The cache pointer. Training fits an unset lambda and theta on validation data, and saves them with the model."""

    cache_window: int | None = setting(None, "The tokens that it looks back over. At first, 2,000.")
    cache_lambda: float | None = setting(None, "Its share of each probability.")
    cache_theta: float | None = setting(None, "How sharply it prefers similar states.")


@dataclass
class StreamArguments(CLRTrainingArguments):
    """The training arguments of a language model. A process's batch size is its columns of the stream."""

    window_length: int = setting(70, "The words that one update backpropagates through.")
    random_windows: bool = setting(True, "Draw each window's length around window_length, and now and then half of it.")
    rescale_lr: bool = setting(True, "Multiply each update's rate by its window's length over window_length.")
    finetune_epochs: float = setting(
        0.0, "After nt_asgd, average afresh from the best model, for up to so many epochs."
    )

    def __post_init__(self) -> None:
        require_positive(window_length=self.window_length, finetune_epochs=self.finetune_epochs or None)
        unsupported = ("max_tokens", "label_smoothing_factor", "gradient_checkpointing", "auto_find_batch_size")
        if given := [name for name in unsupported if getattr(self, name)]:
            raise UsageError(
                f"train-lm takes no {given[0]}. A batch is per_device_train_batch_size windows of window_length words."
            )
        super().__post_init__()
        if self.finetune_epochs and (self.weight_averaging != "nt_asgd" or not self.load_best_model_at_end):
            raise UsageError("finetune_epochs goes on from nt_asgd's best model: set it and load_best_model_at_end.")
