"""How a saved model is asked to translate, as flags."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import UsageError, unknown_name
from ..settings import BEAMS, Range, check_settings, setting

SPLIT_MODES = ("auto", "always", "never")


@dataclass
class ModelText:
    """For a model from elsewhere. A run stores these."""

    source_lang: str | None = setting(None, "The source language.")
    target_lang: str | None = setting(None, "The target language.")
    source_prefix: str | None = setting(None, "Text put before each source.")
    source_lang_code: str | None = setting(None, "A multilingual model's code for the source.")
    target_lang_code: str | None = setting(None, "Its code for the target.")


@dataclass
class DecodingSettings:
    """How translations are made. Unset, each is the model's own."""

    num_beams: int | None = setting(None, "The beam's width.", within=BEAMS)
    length_penalty: float | None = setting(
        None, "A score is divided by its length to this power.", within=Range(at_least=-10, at_most=10)
    )
    generation_max_length: int | None = setting(
        None, "The most tokens in a translation.", within=Range(at_least=3, whole=True)
    )
    do_sample: bool | None = setting(None, "Draw each token at random, with one beam unless num_beams is given.")
    temperature: float | None = setting(
        None, "With do_sample: above 1 is bolder.", within=Range(at_least=0.001, at_most=1000)
    )
    n_best: int | None = setting(None, "Give so many translations of each line, with their scores.", within=BEAMS)
    split_sentences: str = setting(
        "auto", "always, never, or auto: unless the model was trained on paragraphs as long.", SPLIT_MODES
    )
    device: str | None = setting(None, "cpu, cuda, cuda:1 and so on. Unset, an accelerator if there is one.")

    def __post_init__(self) -> None:
        check_settings(self)
        is_beam_search = self.num_beams and not (self.do_sample and self.num_beams == 1)
        if is_beam_search and (self.n_best or 1) > (self.num_beams or 1):
            raise UsageError(f"n_best ({self.n_best}) cannot be more than num_beams ({self.num_beams}).")


def refuse_unknown(names: Iterable[str], keywords: type) -> None:
    if unknown := [name for name in names if name not in keywords.__annotations__]:
        raise unknown_name("setting", unknown[0], keywords.__annotations__)
