"""How a saved model is asked to translate, as flags."""

from dataclasses import dataclass

from ..config.declaring import BEAMS, Range, check_settings, setting
from ..errors import UsageError
from ..models.tokenizing.settings import Prompt

SPLIT_MODES = ("auto", "always", "never")


@dataclass
class ModelText(Prompt):
    """For a model from elsewhere. A run stores these."""

    source_lang: str | None = setting(None, "The source language.")
    target_lang: str | None = setting(None, "The target language.")


@dataclass
class TextOptions(ModelText):
    """All that a Python call may change of a model's stored profile."""

    moses_tokenize: bool | None = setting(None, "The model takes Moses tokens.")
    lowercase: bool | None = setting(None, "The model takes lower-cased text.")
    bleu_tokenize: str | None = setting(None, "A sacreBLEU tokenizer, or moses.")
    bleu_lowercase: bool | None = setting(None, "Score without case.")


@dataclass
class Device:
    """Where the model runs."""

    device: str | None = setting(None, "cpu, cuda, cuda:1 and so on. Unset, an accelerator if there is one.")


@dataclass
class SearchSettings(Device):
    """How translations are searched for. Unset, each is the model's own."""

    num_beams: int | None = setting(None, "The beam's width.", BEAMS)
    length_penalty: float | None = setting(
        None, "A score is divided by its length to this power.", Range(at_least=-10, at_most=10)
    )
    generation_max_length: int | None = setting(
        None,
        "The most tokens in a translation. If given, it replaces the limit that follows the source's length.",
        Range(at_least=3, whole=True),
    )


@dataclass
class DecodingSettings(SearchSettings):
    """How translations are made. Unset, each is the model's own."""

    do_sample: bool | None = setting(None, "Draw each token at random, with one beam unless num_beams is given.")
    temperature: float | None = setting(
        None, "With do_sample: above 1 is bolder.", within=Range(at_least=0.001, at_most=1000)
    )
    n_best: int | None = setting(None, "Give so many translations of each line, with their scores.", within=BEAMS)
    split_sentences: str = setting(
        "auto", "always, never, or auto: unless the model was trained on paragraphs as long.", SPLIT_MODES
    )
    glossary: str | dict | None = setting(
        None, "A table of terms and their translations. A term with none is left as it is.", path="data"
    )

    def __post_init__(self) -> None:
        check_settings(self)
        is_beam_search = self.num_beams and not (self.do_sample and self.num_beams == 1)
        if is_beam_search and (self.n_best or 1) > (self.num_beams or 1):
            raise UsageError(f"n_best ({self.n_best}) cannot be more than num_beams ({self.num_beams}).")
