"""The settings of a parallel corpus, and of a mix of several."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..config.declaring import Range, Role, check_settings, setting
from ..data.direction import Direction
from ..errors import UsageError

STANDARD_SPLITS = ("iwslt14",)
_PAIRS = Range(at_least=1, at_most=10**12, whole=True)
_PAIRS_OR_ZERO = Range(at_least=0, at_most=10**12, whole=True)

_SET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}")
TEMPERATURE = 1.5
# These settings belong to one corpus, and so do not carry over when another is named.
_OF_ONE_CORPUS = (
    "dataset_config_name",
    "validation_file",
    "test_file",
    "train_weights",
    "synthetic_file",
    "max_train_samples",
    "train_sample_size",
)


@dataclass
class CorpusSettings:
    """Where the pairs are, and how they are split, cleaned and prepared."""

    dataset_name: str | None = setting(
        None,
        "The corpus: a folder, a zip or tar archive, one file of pairs, or the id of a data set on the Hub.",
        role=Role.FREE,
        path="data",
        replaces=("train_file", *_OF_ONE_CORPUS),
    )
    dataset_config_name: str | None = setting(None, "Which configuration of a Hub data set to read, such as de-en.")
    train_file: list[str] | None = setting(
        None,
        "The training files, by name or pattern. If each language has its own file, name either one, or the prefix "
        "that they share.",
        role=Role.FREE,
        path="data",
        replaces=("dataset_name", *_OF_ONE_CORPUS),
    )
    validation_file: list[str] | None = setting(
        None, "The validation files, named in the same way as train_file.", role=Role.FREE, path="data"
    )
    test_file: list[str] | None = setting(
        None, "The test files, named in the same way as train_file.", role=Role.FREE, path="data"
    )
    source_lang: str | None = setting(
        None, "The code of the source language, as the corpus writes it, such as de or de-DE.", role=Role.FIXED
    )
    target_lang: str | None = setting(
        None, "The code of the target language, as the corpus writes it.", role=Role.FIXED
    )
    source_column: str | None = setting(
        None,
        "The column of a table that holds the sources. Give its name or, if the table has no header, its number, "
        "counting from 1.",
    )
    target_column: str | None = setting(
        None, "The column of a table that holds the targets, named or numbered in the same way."
    )
    standard_split: str | None = setting(
        None,
        "Split the corpus as published papers do. The only choice is iwslt14, which takes every 23rd pair for "
        "validation and five documents as the test set.",
        STANDARD_SPLITS,
    )
    validation_size: int | None = setting(
        None,
        "How many pairs to hold out for validation, if the corpus has no validation set. The default is 5% of the "
        "number of distinct sources, up to 1,000. Give 0 to hold out none.",
        _PAIRS_OR_ZERO,
        role=Role.FIXED,
    )
    test_size: int | None = setting(
        None,
        "How many pairs to hold out for testing, if the corpus has no test set. The default is 5% of the number of "
        "distinct sources, up to 1,000. Give 0 to hold out none.",
        _PAIRS_OR_ZERO,
        role=Role.FIXED,
    )
    split_seed: int = setting(
        0,
        "The random seed that picks the held-out pairs, and the training pairs that train_sample_size draws. It is "
        "separate from the setting named seed, so that runs with different seeds use the same pairs.",
        Range(whole=True),
    )
    max_train_samples: int | None = setting(
        None,
        "Train on only this many pairs, taken from the start of the cleaned corpus.",
        _PAIRS,
        replaces=("train_sample_size",),
    )
    train_sample_size: int | None = setting(
        None,
        "Train on only this many pairs, drawn at random from the cleaned corpus. Many corpora are sorted, so this "
        "gives a fairer sample than max_train_samples does.",
        _PAIRS,
        replaces=("max_train_samples",),
    )
    max_eval_samples: int | None = setting(
        None, "Validate on only this many pairs, taken from the start of the validation set.", _PAIRS
    )
    max_predict_samples: int | None = setting(
        None, "Test on only this many pairs, taken from the start of the test set.", _PAIRS
    )
    max_words: int = setting(
        250,
        "Drop a training pair if either side has more words than this. Two Chinese characters count as one word.",
        Range(at_least=1, at_most=10**9, whole=True),
    )
    max_length_ratio: float = setting(
        9.0,
        "Drop a training pair if one side has more than this many times as many words as the other. Give inf to keep "
        "such pairs.",
        Range(at_least=1, at_most=math.inf),
    )
    drop_duplicates: bool = setting(True, "Drop a training pair if the same pair has appeared before.")
    drop_overlap: bool = setting(True, "Drop a training pair if its source is also in the validation or test set.")
    max_dropped_share: float = setting(
        0.3,
        "Stop with an error if more than this share of the training pairs is dropped for being empty, too long or too "
        "unequal in length. Give inf to go on however many are dropped.",
        Range(at_least=0, at_most=math.inf),
    )
    moses_tokenize: bool | None = setting(
        None, "Normalise the punctuation and tokenise the text, as the Moses scripts do.", role=Role.FIXED
    )
    lowercase: bool | None = setting(None, "Convert the sources and the targets to lower case.", role=Role.FIXED)
    compose_unicode: bool | None = setting(
        True,
        "Normalise the text to Unicode's form NFC, so that an accented letter is the same however it was stored.",
        role=Role.FIXED,
    )

    def __post_init__(self) -> None:
        if not (self.dataset_name or self.train_file or self.validation_file or self.test_file):
            raise UsageError("Name a corpus, with --dataset_name or --train_file.")
        if not (self.source_lang and self.target_lang):
            raise UsageError("Name the corpus's languages, with --source_lang and --target_lang.")
        if (self.source_column or self.source_lang).lower() == (self.target_column or self.target_lang).lower():
            raise UsageError(f"The source and the target are both {self.source_column or self.source_lang!r}.")
        if self.max_train_samples and self.train_sample_size:
            raise UsageError("Give max_train_samples (the first pairs) or train_sample_size (random ones), not both.")
        check_settings(self)

    @property
    def languages(self) -> tuple[str, str]:
        assert self.source_lang and self.target_lang
        return self.source_lang, self.target_lang


@dataclass
class MixSettings:
    """Several corpora, validation sets and directions in one run."""

    train_weights: list[float] | None = setting(
        None,
        "One weight for each train_file, which sets its share of the training pairs. With the weights 3 1, three "
        "quarters come from the first file. One more weight for each synthetic_file may follow.",
        Range(above=0, at_most=10**12),
    )
    synthetic_file: list[str] | None = setting(
        None,
        "Files of extra pairs, such as back-translations. They are trained on, but never held out for validation or "
        "testing.",
        role=Role.FREE,
        path="data",
    )
    extra_validation: list[str] | None = setting(
        None,
        "Further validation sets, each written as NAME=PATH. The loss on each is reported separately.",
        role=Role.FREE,
        path="data",
    )
    language_pairs: list[str] | None = setting(
        None,
        "Train one model for several directions, written as in de:en en:de. Give this in place of source_lang and "
        "target_lang.",
        role=Role.FIXED,
    )
    sampling_temperature: float | None = setting(
        None,
        "With language_pairs, how evenly the directions are sampled. Each is sampled in proportion to its size to the "
        "power of 1/temperature, so 1 follows the sizes, and higher values favour the smaller directions. The default "
        "is 1.5.",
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
        names = [name.lower() for name, _ in self.extra_sets]
        names += [direction.name.lower() for direction in self.directions]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"Two validation sets are named {repeated[0]!r}. Give each extra_validation its own name.")

    @property
    def directions(self) -> list[Direction]:
        return [Direction.read(text) for text in self.language_pairs or ()]

    @property
    def temperature(self) -> float:
        return self.sampling_temperature or TEMPERATURE

    @property
    def extra_sets(self) -> list[tuple[str, str]]:
        """The name and the path of each further validation set."""
        entries = []
        for entry in self.extra_validation or ():
            name, _, path = entry.partition("=")
            if not (path and _SET_NAME.fullmatch(name)):
                raise UsageError(f"extra_validation takes NAME=PATH, with a name of letters and digits, not {entry!r}.")
            entries.append((name, path))
        return entries

    def first_languages(self, given: Mapping[str, object]) -> dict[str, str]:
        """Return the `source_lang` and `target_lang` that `language_pairs` implies. `given` is what the user set."""
        if not self.directions:
            return {}
        replaced = ("source_lang", "target_lang", "source_lang_code", "target_lang_code")
        if both := [name for name in replaced if given.get(name)]:
            raise UsageError(f"Give language_pairs or {both[0]}, not both. To unset a recipe's: --{both[0]} None.")
        first = self.directions[0]
        return {"source_lang": first.source, "target_lang": first.target}

    def check_weights(self, corpus: CorpusSettings) -> None:
        """Refuse a number of weights that does not fit the files. A data set's own training set counts as one file."""
        real = len(corpus.train_file or ()) or int(bool(corpus.dataset_name))
        synthetic = len(self.synthetic_file or ())
        if self.train_weights and len(self.train_weights) not in (real, real + synthetic):
            further = f", and may take one more for each synthetic_file ({synthetic})" if synthetic else ""
            raise UsageError(
                f"train_weights needs one weight for each train_file ({real:d}){further}. "
                f"It has {len(self.train_weights)}."
            )
