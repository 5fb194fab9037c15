"""The settings of a translation run's model."""

from dataclasses import dataclass

from ...config.declaring import Range, Role, check_settings, setting
from ...errors import UsageError
from ...models.shapes import marian_shape, read_overrides
from ...models.tokenizing.settings import Prompt

NUM_BEAMS = 4


@dataclass
class ModelSettings(Prompt):
    """A Marian model from scratch, or any sequence-to-sequence or decoder-only model to fine-tune."""

    model_name_or_path: str | None = setting(
        None,
        "A pretrained model to fine-tune, as a local folder or a Hub id. Without it, a model is trained from scratch.",
        role=Role.FIXED,
        path="model",
    )
    continue_from: str | None = setting(
        None,
        "The folder of a finished run to train further. Any setting that you do not give is taken from that run. "
        "If that run had the automatic recipe, its regularisation is raised to suit a longer budget.",
        path="model",
    )
    architecture: str | None = setting(
        None,
        "The size of a model trained from scratch: tiny, small, iwslt or base. You can also give the layers, the "
        "width and the feed-forward width, as in 4x256x1024. By default auto_recipe chooses it. Without that, it is "
        "small.",
        role=Role.FIXED,
    )
    vocab_size: int | None = setting(
        None,
        "For a model trained from scratch, the number of subword tokens in the vocabulary, which both languages "
        "share. By default auto_recipe chooses it. Without that, it is 8,000.",
        Range(at_least=1, at_most=1_000_000, whole=True),
        role=Role.FIXED,
    )
    tokenizer_name: str | None = setting(
        None,
        "For a model trained from scratch, reuse the vocabulary of this run or model, and do not learn a new one.",
        role=Role.FIXED,
        path="model",
    )
    config_overrides: str | None = setting(
        None,
        "For a model trained from scratch, changes to its config, as in encoder_layers=6,decoder_layers=1.",
        role=Role.FIXED,
    )
    tie_embeddings: bool | None = setting(
        None,
        "For a model trained from scratch, use one embedding matrix for the encoder, the decoder and the output "
        "layer. It is on by default.",
        role=Role.FIXED,
    )
    retry_loops: bool | None = setting(
        None, "If the translation of a line repeats itself in a loop, translate that line again with repeats banned."
    )
    lora_rank: int | None = setting(
        None,
        "Fine-tune LoRA adapters of this rank, and merge them into the model at the end. By default the whole model "
        "is trained, but auto_recipe chooses LoRA if that would not fit in memory.",
        Range(at_least=1, at_most=4096, whole=True),
        role=Role.FIXED,
    )
    related_lang: str | None = setting(
        None,
        "If you fine-tune on a language that the model lacks, name a similar language that it has. The embedding of "
        "the new language's code is initialised from that of the similar language's code.",
        role=Role.FIXED,
    )
    no_repeat_ngram_size: int | None = setting(
        None,
        "Never let a translation repeat a sequence of this many tokens. This prevents loops.",
        Range(at_least=1, at_most=1000, whole=True),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.model_name_or_path:
            names = ["architecture", "vocab_size", "tie_embeddings", "tokenizer_name", "config_overrides"]
            reason = "model_name_or_path brings its own"
        else:
            names = ["lora_rank", "related_lang", "source_lang_code", "target_lang_code"]
            reason = "there is no model_name_or_path"
        if unused := [name for name in names if getattr(self, name) != getattr(ModelSettings, name)]:
            raise UsageError(f"{' and '.join(unused)} cannot apply: {reason}.")
        if self.tokenizer_name and self.vocab_size:
            raise UsageError("vocab_size cannot apply: tokenizer_name brings its own. To unset it: --vocab_size None.")
        overrides = read_overrides(self.config_overrides)
        if self.architecture:
            marian_shape(self.architecture, overrides)
