"""The settings of scoring."""

from dataclasses import dataclass

from ..config.declaring import BEAMS, check_settings, setting


@dataclass
class ScoringSettings:
    """How translations are made and scored."""

    num_beams: int | None = setting(None, "The beam's width. Unset, the model's own, or 4 in a new run.", BEAMS)
    metrics: list[str] | None = setting(
        None, "Further `evaluate` metrics, by Hub name or path. Their code is run.", path="data"
    )
    bleu_tokenize: str | None = setting(None, "A sacreBLEU tokenizer, or moses. Unset, it follows the target language.")
    bleu_lowercase: bool | None = setting(None, "Score without case. Unset, it follows lowercase.")

    def __post_init__(self) -> None:
        check_settings(self)
