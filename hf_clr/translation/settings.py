"""The settings of a translation run, beside the training arguments."""

import math
from dataclasses import dataclass

from ..errors import UsageError
from ..models.architectures import ARCHITECTURES
from ..models.overrides import marian_shape, read_overrides
from ..settings import BEAMS, SHARE, Range, check_settings, setting

STANDARD_SPLITS = ("iwslt14",)
_PAIRS = Range(at_least=1, at_most=10**12, whole=True)
_PAIRS_OR_ZERO = Range(at_least=0, at_most=10**12, whole=True)


@dataclass
class CorpusSettings:
    """Where the pairs are, and how they are split, cleaned and prepared."""

    dataset_name: str | None = setting(None, "A folder, a zip or tar archive, a file of pairs, or a Hub id.")
    dataset_config_name: str | None = setting(None, "The Hub data set's configuration, such as de-en.")
    train_file: list[str] | None = setting(None, "Training files. For parallel text, either side or their prefix.")
    validation_file: list[str] | None = setting(None, "Validation files, named as train_file's are.")
    test_file: list[str] | None = setting(None, "Test files, named as train_file's are.")
    source_lang: str | None = setting(None, "The corpus's code for the source language, such as de or de-DE.")
    target_lang: str | None = setting(None, "The corpus's code for the target language.")
    source_column: str | None = setting(None, "A table's source column, by name or (with no header) number from 1.")
    target_column: str | None = setting(None, "A table's target column.")
    standard_split: str | None = setting(
        None, "iwslt14: every 23rd pair validates, and five documents are the test.", STANDARD_SPLITS
    )
    validation_size: int | None = setting(
        None, "Pairs held out when there is no validation set. Unset, up to 1,000.", _PAIRS_OR_ZERO
    )
    test_size: int | None = setting(
        None, "Pairs held out when there is no test set. Unset, up to 1,000. 0 for none.", _PAIRS_OR_ZERO
    )
    split_seed: int = setting(
        0,
        "Chooses the held-out pairs and any sample. It is apart from seed, so that runs share them.",
        Range(whole=True),
    )
    max_train_samples: int | None = setting(None, "Train on only the first so many clean pairs.", _PAIRS)
    train_sample_size: int | None = setting(None, "Train on only a random sample of so many clean pairs.", _PAIRS)
    max_eval_samples: int | None = setting(None, "Validate on only the first so many pairs.", _PAIRS)
    max_predict_samples: int | None = setting(None, "Test on only the first so many pairs.", _PAIRS)
    max_words: int = setting(
        250,
        "Drop training pairs with a longer side. Two Chinese characters count as a word.",
        Range(at_least=1, at_most=10**9, whole=True),
    )
    max_length_ratio: float = setting(
        9.0,
        "Drop training pairs with one side over this many times the other's words.",
        Range(at_least=1, at_most=math.inf),
    )
    drop_duplicates: bool = setting(True, "Drop a training pair that has appeared before.")
    drop_overlap: bool = setting(True, "Drop training pairs whose source is in the validation or test set.")
    max_dropped_share: float = setting(
        0.3,
        "Stop if more than this share of the training pairs is empty, too long or lopsided.",
        Range(at_least=0, at_most=math.inf),
    )
    moses_tokenize: bool | None = setting(None, "Normalise punctuation and tokenise as Moses does.")
    lowercase: bool | None = setting(None, "Lower-case both sides.")

    def __post_init__(self) -> None:
        if not (self.dataset_name or self.train_file or self.validation_file or self.test_file):
            raise UsageError("Name a corpus, with --dataset_name or --train_file.")
        if not (self.source_lang and self.target_lang):
            raise UsageError("Name the corpus's languages, with --source_lang and --target_lang.")
        if (self.source_column or self.source_lang).lower() == (self.target_column or self.target_lang).lower():
            raise UsageError(f"The source and the target are both {self.source_column or self.source_lang!r}.")
        if self.max_train_samples and self.train_sample_size:
            raise UsageError("Give max_train_samples (the first pairs) or train_sample_size (random ones), not both.")
        check_settings(self)

    @property
    def languages(self) -> tuple[str, str]:
        assert self.source_lang and self.target_lang
        return self.source_lang, self.target_lang


@dataclass
class ModelSettings:
    """A Marian model from scratch, or any sequence-to-sequence model to fine-tune."""

    model_name_or_path: str | None = setting(None, "A model to fine-tune, local or on the Hub.")
    continue_from: str | None = setting(None, "A finished run to train further. Its settings are the defaults.")
    architecture: str | None = setting(None, "From scratch: tiny, small, iwslt or base. Unset, small.", ARCHITECTURES)
    vocab_size: int | None = setting(
        None,
        "From scratch: the pieces of the joint vocabulary. Unset, 8,000.",
        Range(at_least=1, at_most=1_000_000, whole=True),
    )
    tokenizer_name: str | None = setting(None, "From scratch: a run or a model whose vocabulary is used again.")
    config_overrides: str | None = setting(
        None, "From scratch: changes to the architecture, as in encoder_layers=6,decoder_layers=1."
    )
    tie_embeddings: bool | None = setting(None, "From scratch: share one embedding matrix. Unset, true.")
    initialization: str = setting(
        "stock",
        "From scratch: stock, scaled or lexical. A new run under Muon, or with a searched AdamW rate, takes lexical.",
        ("stock", "scaled", "lexical"),
    )
    dropout: float | None = setting(None, "Unset, 0.1 from scratch (0 in a brief Muon run), or the model's own.", SHARE)
    subword_dropout: float = setting(0.0, "The chance that a piece of a training pair is split in two.", SHARE)
    lora_rank: int | None = setting(
        None,
        "Fine-tune LoRA adapters of this rank, and merge them at the end.",
        Range(at_least=1, at_most=4096, whole=True),
    )
    no_repeat_ngram_size: int | None = setting(
        None, "Translations never repeat so many tokens, which ends loops.", Range(at_least=1, at_most=1000, whole=True)
    )
    source_prefix: str | None = setting(None, "Text put before each source, as in 'translate English to German: '.")
    source_lang_code: str | None = setting(None, "A multilingual model's code for the source, such as deu_Latn.")
    target_lang_code: str | None = setting(
        None, "Its code for the target, such as eng_Latn or >>fra<<.", aliases=["--forced_bos_token"]
    )

    def __post_init__(self) -> None:
        check_settings(self)
        names: tuple[str, ...]
        if self.model_name_or_path:
            names, reason = (
                (
                    "architecture",
                    "vocab_size",
                    "tie_embeddings",
                    "initialization",
                    "tokenizer_name",
                    "config_overrides",
                ),
                "model_name_or_path brings its own",
            )
        else:
            names, reason = ("lora_rank", "source_lang_code", "target_lang_code"), "there is no model_name_or_path"
        if unused := [name for name in names if getattr(self, name) != getattr(ModelSettings, name)]:
            raise UsageError(f"{' and '.join(unused)} cannot apply: {reason}.")
        if self.tokenizer_name and self.vocab_size:
            raise UsageError("vocab_size cannot apply: tokenizer_name brings its own. To unset it: --vocab_size None.")
        overrides = read_overrides(self.config_overrides)
        if "dropout" in overrides and self.dropout is not None:
            raise UsageError("dropout is given both by itself and in config_overrides.")
        if self.architecture:
            marian_shape(self.architecture, overrides)


@dataclass
class ScoringSettings:
    """How translations are made and scored."""

    num_beams: int | None = setting(None, "The beam's width. Unset, the model's own, or 4 in a new run.", BEAMS)
    metrics: list[str] | None = setting(None, "Further `evaluate` metrics, by Hub name or path. Their code is run.")
    bleu_tokenize: str | None = setting(None, "A sacreBLEU tokenizer, or moses. Unset, it follows the target language.")
    bleu_lowercase: bool | None = setting(None, "Score without case. Unset, it follows lowercase.")

    def __post_init__(self) -> None:
        check_settings(self)
