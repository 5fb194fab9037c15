"""The settings that make a mix of one corpus: weights, synthetic pairs, further validation sets and directions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import UsageError
from ..settings import Range, check_settings, setting
from .settings import CorpusSettings

_CODE = r"[A-Za-z][A-Za-z0-9_-]{0,29}"
_SET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}")
_TEMPERATURE = 1.5


class Direction(NamedTuple):
    source: str
    target: str

    @classmethod
    def read(cls, text: str) -> "Direction":
        found = re.fullmatch(f"({_CODE}):({_CODE})", text.strip())
        if not found or found[1].lower() == found[2].lower():
            raise UsageError(
                f"language_pairs takes SOURCE:TARGET, with spaces between, as in de:en en:de, not {text!r}."
            )
        return cls(found[1], found[2])

    @property
    def name(self) -> str:
        """As in the results' keys."""
        return f"{self.source}-{self.target}"

    @property
    def reverse(self) -> "Direction":
        return Direction(self.target, self.source)


@dataclass
class MixSettings:
    """Several corpora, validation sets and directions in one run."""

    train_weights: list[float] | None = setting(
        None,
        "Each train_file's share of the training pairs, as in 3 1. One for each synthetic_file may follow.",
        Range(above=0, at_most=10**12),
    )
    synthetic_file: list[str] | None = setting(None, "Pairs that are trained on and never held out.")
    extra_validation: list[str] | None = setting(None, "NAME=PATH: a further validation set, with a loss of its own.")
    language_pairs: list[str] | None = setting(
        None, "One model for several directions, as in de:en en:de, in place of source_lang and target_lang."
    )
    sampling_temperature: float | None = setting(
        None,
        "A direction's share is its size to the power of one over this. 1 follows the sizes. Unset, 1.5.",
        Range(at_least=0.1, at_most=10**6),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if len({each.name.lower() for each in self.directions}) < len(self.directions):
            raise UsageError("language_pairs names a direction twice.")
        codes = {code for each in self.directions for code in each}
        if len({code.lower() for code in codes}) < len(codes):
            raise UsageError(f"Spell each language of language_pairs in one way: {', '.join(sorted(codes))}.")
        if self.sampling_temperature and len(self.directions) < 2:
            raise UsageError("sampling_temperature cannot apply: it needs two or more language_pairs.")
        names = [name.lower() for name in (*(name for name, _ in self.extra_sets), *(d.name for d in self.directions))]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"Two validation sets are named {repeated[0]!r}. Give each extra_validation its own name.")

    @property
    def directions(self) -> list[Direction]:
        return [*map(Direction.read, self.language_pairs or ())]

    @property
    def temperature(self) -> float:
        return self.sampling_temperature or _TEMPERATURE

    @property
    def extra_sets(self) -> list[tuple[str, str]]:
        """Each one's name and path."""
        entries = [entry.partition("=")[::2] for entry in self.extra_validation or ()]
        for (name, path), entry in zip(entries, self.extra_validation or (), strict=True):
            if not (path and _SET_NAME.fullmatch(name)):
                raise UsageError(f"extra_validation takes NAME=PATH, with a name of letters and digits, not {entry!r}.")
        return entries

    def first_languages(self, given: Mapping[str, object]) -> dict[str, str]:
        """What `language_pairs` puts in the place of `source_lang` and `target_lang`. `given` is what the user set."""
        if not self.directions:
            return {}
        replaced = ("source_lang", "target_lang", "source_lang_code", "target_lang_code")
        if both := [name for name in replaced if given.get(name)]:
            raise UsageError(f"Give language_pairs or {both[0]}, not both. To unset a recipe's: --{both[0]} None.")
        return dict(zip(replaced, self.directions[0], strict=False))

    def check_weights(self, corpus: CorpusSettings) -> None:
        """A data set's own training set counts as one file."""
        real, synthetic = len(corpus.train_file or ()) or bool(corpus.dataset_name), len(self.synthetic_file or ())
        if self.train_weights and len(self.train_weights) not in (real, real + synthetic):
            further = f", and may take one more for each synthetic_file ({synthetic})" * bool(synthetic)
            raise UsageError(
                f"train_weights needs one weight for each train_file ({real:d}){further}. "
                f"It has {len(self.train_weights)}."
            )
