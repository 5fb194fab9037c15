"""The settings of scoring."""

from dataclasses import dataclass

from ..config.declaring import BEAMS, check_settings, setting


@dataclass
class ScoringSettings:
    """How translations are made and scored."""

    num_beams: int | None = setting(
        None,
        "The beam size for the translations that are scored. By default it is the model's own, and a training run "
        "uses 4 if the model has none. A decoder-only model, such as a chat model, decodes greedily by default.",
        BEAMS,
    )
    metrics: list[str] | None = setting(
        None,
        "Further metrics of the `evaluate` library, by Hub name or path. Their code is run, so name only those that "
        "you trust.",
        path="data",
    )
    bleu_tokenize: str | None = setting(
        None,
        "The tokenizer that BLEU uses: one of sacreBLEU's, or moses. By default it is chosen to suit the target "
        "language.",
    )
    bleu_lowercase: bool | None = setting(
        None,
        "Ignore the difference between upper and lower case in BLEU. By default this is on when the lowercase setting "
        "is.",
    )

    def __post_init__(self) -> None:
        check_settings(self)
