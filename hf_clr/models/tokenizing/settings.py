"""The settings that shape a model's input."""

from dataclasses import dataclass

from ...config.declaring import setting


@dataclass
class Prompt:
    """How a model is told what to do. A run stores these."""

    source_prefix: str | None = setting(None, "Text put before each source. Unset, the model's own, as T5 has.")
    source_lang_code: str | None = setting(None, "A multilingual model's code for the source, such as deu_Latn.")
    target_lang_code: str | None = setting(
        None, "Its code for the target, such as eng_Latn or >>fra<<.", aliases=["--forced_bos_token"]
    )
