"""How a saved model is asked to translate, as flags."""

from dataclasses import dataclass

from ..config.declaring import BEAMS, Range, check_settings, setting
from ..errors import UsageError
from ..models.tokenizing.settings import Prompt

SPLIT_MODES = ("auto", "always", "never")


@dataclass
class ModelText(Prompt):
    """For a model that hf-clr did not train. A run's folder already has these settings."""

    source_lang: str | None = setting(None, "The code of the source language, such as de.")
    target_lang: str | None = setting(None, "The code of the target language, such as en.")


@dataclass
class TextOptions(ModelText):
    """All that a Python call may change of a model's stored profile."""

    moses_tokenize: bool | None = setting(
        None, "Whether the model expects text that is tokenised as the Moses scripts do it."
    )
    lowercase: bool | None = setting(None, "Whether the model expects text in lower case.")
    bleu_tokenize: str | None = setting(None, "The tokenizer that BLEU uses: one of sacreBLEU's, or moses.")
    bleu_lowercase: bool | None = setting(None, "Ignore the difference between upper and lower case in BLEU.")


@dataclass
class Device:
    """Where the model runs."""

    device: str | None = setting(
        None,
        "The device to run on, such as cpu, cuda or cuda:1. By default it is a GPU or other accelerator, if there is "
        "one.",
    )


@dataclass
class SearchSettings(Device):
    """How beam search runs. A setting that you do not give is taken from the model."""

    num_beams: int | None = setting(None, "The beam size. 1 is greedy decoding.", BEAMS)
    length_penalty: float | None = setting(
        None,
        "Beam search divides each candidate's score by its length to this power, so higher values favour longer "
        "translations.",
        Range(at_least=-10, at_most=10),
    )
    generation_max_length: int | None = setting(
        None,
        "The greatest number of tokens in a translation. By default it is three times the source's tokens plus ten, "
        "or more if the model's training corpus needs it.",
        Range(at_least=3, whole=True),
    )


@dataclass
class DecodingSettings(SearchSettings):
    """How translations are made. A setting that you do not give is taken from the model."""

    do_sample: bool | None = setting(
        None, "Sample each token at random from the model's probabilities. It uses one beam, unless you give num_beams."
    )
    temperature: float | None = setting(
        None,
        "The sampling temperature, for do_sample. Values above 1 give more varied translations.",
        within=Range(at_least=0.001, at_most=1000),
    )
    n_best: int | None = setting(None, "Give this many translations of each line, with their scores.", within=BEAMS)
    split_sentences: str = setting(
        "auto",
        "Whether to split each line into sentences before translating it: always, never or auto. With auto, every line "
        "is split, unless the model was trained on paragraphs. In that case, a line is split only if it is longer than "
        "nearly all of the model's training sources.",
        SPLIT_MODES,
    )
    glossary: str | dict | None = setting(
        None,
        "A table of terms and the translations that they must get. A term that has no translation in the table is "
        "copied unchanged.",
        path="data",
    )

    def __post_init__(self) -> None:
        check_settings(self)
        is_beam_search = self.num_beams and not (self.do_sample and self.num_beams == 1)
        if is_beam_search and (self.n_best or 1) > (self.num_beams or 1):
            raise UsageError(f"n_best ({self.n_best}) cannot be more than num_beams ({self.num_beams}).")
