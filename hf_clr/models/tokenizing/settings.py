"""The settings that shape a model's input."""

from dataclasses import dataclass

from ...config.declaring import setting


@dataclass
class Prompt:
    """How a model is told its task and languages. A run's folder already has these settings."""

    source_prefix: str | None = setting(
        None, "Text to put before each source. By default it is the model's own prefix, if it has one, as T5 does."
    )
    source_lang_code: str | None = setting(
        None, "The code by which a multilingual model knows the source language, such as deu_Latn."
    )
    target_lang_code: str | None = setting(
        None,
        "The code by which a multilingual model knows the target language, such as eng_Latn or >>fra<<.",
        aliases=["--forced_bos_token"],
    )
