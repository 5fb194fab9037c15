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
        None, "A model to fine-tune, local or on the Hub.", role=Role.FIXED, path="model"
    )
    continue_from: str | None = setting(
        None, "A finished run to train further. Its settings are the defaults.", path="model"
    )
    architecture: str | None = setting(
        None,
        "From scratch: tiny, small, iwslt, base, or the layers, width and feed-forward as in 4x256x1024. "
        "Unset, auto_recipe's choice, or small.",
        role=Role.FIXED,
    )
    vocab_size: int | None = setting(
        None,
        "From scratch: the pieces of the joint vocabulary. Unset, auto_recipe's choice, or 8,000.",
        Range(at_least=1, at_most=1_000_000, whole=True),
        role=Role.FIXED,
    )
    tokenizer_name: str | None = setting(
        None, "From scratch: a run or a model whose vocabulary is used again.", role=Role.FIXED, path="model"
    )
    config_overrides: str | None = setting(
        None, "From scratch: changes to the architecture, as in encoder_layers=6,decoder_layers=1.", role=Role.FIXED
    )
    tie_embeddings: bool | None = setting(
        None, "From scratch: share one embedding matrix. Unset, true.", role=Role.FIXED
    )
    retry_loops: bool | None = setting(
        None, "Whenever the model loops on a line, translate it again with a ban on repeats."
    )
    lora_rank: int | None = setting(
        None,
        "Fine-tune LoRA adapters of this rank, and merge them at the end. Unset, only if memory is short.",
        Range(at_least=1, at_most=4096, whole=True),
        role=Role.FIXED,
    )
    related_lang: str | None = setting(
        None, "A language that the model has, from whose code a new one starts.", role=Role.FIXED
    )
    no_repeat_ngram_size: int | None = setting(
        None, "Translations never repeat so many tokens, which ends loops.", Range(at_least=1, at_most=1000, whole=True)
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
