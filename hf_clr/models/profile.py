"""What a model needs done to text on its way in and out. It is stored beside the model."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.direction import Direction
from ..data.languages import closest_codes, is_known_language, language_name, same_language, standard_language
from ..errors import UsageError
from ..storage.files import write_json
from ..storage.manifest import PROFILE_FILE
from .families.table import language_in_tag
from .loading import base_of, damaged, read_settings

logger = logging.getLogger(__name__)

_SIDES = ("source_lang", "target_lang")
# Splitting a line loses at most some context, and not splitting it may lose a sentence. So the bar is high.
_MANY_PARAGRAPHS = 0.3
_MUCH_MARKUP = 0.05
_LONG_SOURCE_PERCENTILE = 99


@dataclass(frozen=True)
class TextProfile:
    """A model's languages, how its text is prepared, and what its training sources were like."""

    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    source_lang_code: str | None = None
    target_lang_code: str | None = None
    moses_tokenize: bool | None = None
    lowercase: bool | None = None
    compose_unicode: bool | None = None
    bleu_tokenize: str | None = None
    bleu_lowercase: bool | None = None
    # 99% of the sources that the model was trained on had at most this many tokens.
    long_source_tokens: int | None = None
    # A translation may have this many tokens for each of its source's, and a few more.
    length_ratio: float | None = None
    # Whether many sources had several sentences.
    reads_paragraphs: bool | None = None
    # Whether many had tags or placeholders.
    reads_markup: bool | None = None
    # Whether it was taught to carry numbers as stand-ins.
    carries_numbers: bool | None = None
    # Whether a line that loops is translated again.
    retry_loops: bool | None = None
    # T5's own prefixes or a decoder-only model's instructions, by SOURCE:TARGET. A `source_prefix` replaces them.
    task_prefixes: dict | None = None
    # What a decoder-only model is given, with {message} for the prefix and the source.
    prompt: str | None = None
    # The spaces between a chat template's prompt and its answer. Unset, a target is tokenised on its own.
    answer_start: str | None = None
    # A model's `language_pairs`, with spaces between. Its languages are then those of the direction in use.
    directions: str | None = None

    @classmethod
    def load(cls, model: str | Path) -> "TextProfile":
        """Load a model's profile, which for a checkpoint is its run's. A model from elsewhere has at most languages."""
        folder = Path(model).resolve()
        places = [model]
        if folder.is_dir() and folder.name.startswith("checkpoint-"):
            places.append(folder.parent)
        for place in places:
            stored = read_settings(place, PROFILE_FILE)
            if stored is not None:
                return cls._checked(stored, Path(place, PROFILE_FILE))
        # Marian's tokenizer names the languages. A longer code may be a whole family's, as "roa" and "ROMANCE" are.
        base = base_of(model) or model
        named = read_settings(model, "tokenizer_config.json") or read_settings(base, "tokenizer_config.json") or {}
        languages = {side: named[side] for side in _SIDES if len(standard_language(str(named.get(side)))) == 2}
        return cls(**languages, task_prefixes=_task_prefixes(base))

    @classmethod
    def _checked(cls, stored: dict[str, Any], path: Path) -> "TextProfile":
        known = {field.name: field.type for field in fields(cls) if field.name in stored}
        if not known:
            raise damaged(path, "it holds none of its settings")
        for name, kind in known.items():
            if not isinstance(stored[name], kind):  # type: ignore[arg-type]
                raise damaged(path, f"{name} cannot be {stored[name]!r:.40}")
        return cls(**{name: stored[name] for name in known})

    def updated(self, values: Mapping[str, Any]) -> "TextProfile":
        """Return a copy with those values that are set and are its fields. Warn if the languages are not its own."""
        changes = {field.name: values[field.name] for field in fields(self) if values.get(field.name) is not None}
        if self.directions:
            return replace(self, **(changes | self._direction(changes)))
        for side in _SIDES:
            if changes.get(side, getattr(self, side)) != getattr(self, side):
                changes.setdefault(f"{side}_code", None)  # A model's language codes go with its languages.
        asked = replace(self, **changes)
        self._warn_of_other_languages(asked)
        return asked

    def in_use(self, values: Mapping[str, Any]) -> "TextProfile":
        """Return the `updated` profile for a model that is not trained further, and so cannot learn a new target."""
        wanted = values.get("target_lang")
        is_fixed = not (self.target_lang_code or self.directions or self.source_prefix or self.task_prefixes)
        # A corpus may call its sides anything, such as src and tgt.
        are_languages = all(code and is_known_language(code) for code in (wanted, self.target_lang))
        if is_fixed and are_languages and not same_language(str(wanted), str(self.target_lang)):
            raise UsageError(
                f"The model translates {self.source_lang or 'any'} to {self.target_lang}, and not to {wanted}."
            )
        return self.updated(values)

    def with_directions(self, directions: Sequence[Direction]) -> "TextProfile":
        """Return the profile of a model that is trained in these directions, with none of them chosen yet.

        No directions are given for a model that has only one.
        """
        if not directions:
            return replace(self, directions=None)
        unchosen = replace(self, source_lang_code=None, target_lang_code=None, **_shared_languages(directions))
        return replace(unchosen, directions=" ".join(":".join(direction) for direction in directions))

    @property
    def prefix(self) -> str:
        """The text that goes before each source. For languages that T5's config lacks, it has the same form."""
        if self.source_prefix is not None or not (self.task_prefixes or self.prompt):
            return self.source_prefix or ""
        source, target = self._standard_languages()
        fitting = [
            text
            for pair, text in (self.task_prefixes or {}).items()
            if pair.endswith(f":{target}") and (pair.startswith(f"{source}:") or not source)
        ]
        if len(fitting) == 1:
            return fitting[0]
        if not (source and target):
            raise UsageError(
                "This model is told its languages by a prefix. Give --source_lang and --target_lang or, if your "
                "lines have their own, --source_prefix ''."
            )
        form = "Translate from {} to {}: " if self.prompt else "translate {} to {}: "
        return form.format(language_name(source), language_name(target))

    def with_instruction(self, instruction: str | None = None) -> "TextProfile":
        """Write out the prefix for these languages, so that a model keeps the one that it was trained with."""
        if self.source_prefix is not None:
            return self
        pair = ":".join(standard_language(getattr(self, side)) for side in _SIDES)
        prefix = self.prefix if instruction is None else instruction
        return replace(self, task_prefixes={**(self.task_prefixes or {}), pair: prefix})

    def require_direction(self, needs_source: bool) -> None:
        """Refuse to go on if the model has several directions and none is chosen."""
        if self.directions and (not self.target_lang or (needs_source and not self.source_lang)):
            side = "source" if self.target_lang else "target"
            raise UsageError(f"The model's directions are {self.directions}. Choose one with --{side}_lang.")

    def _standard_languages(self) -> tuple[str, str]:
        return standard_language(self.source_lang or ""), standard_language(self.target_lang or "")

    def _described_languages(self) -> str:
        return f"{self.source_lang or 'any'} to {self.target_lang or 'any'}"

    def _direction(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the languages that follow from the given ones, among the model's directions."""
        code = given.get("target_lang_code")
        target = given.get("target_lang")
        if code and not target:
            target = language_in_tag(code) or code
        wanted = (given.get("source_lang"), target)
        if not any(wanted):
            return {}
        own = [Direction.read(text) for text in str(self.directions).split()]
        fitting = own
        for side, language in enumerate(wanted):
            if language:
                closest = closest_codes(language, {each[side] for each in own})
                fitting = [each for each in fitting if each[side] in closest]
        if fitting:
            return _shared_languages(fitting) | {"target_lang_code": code}
        asked = ":".join(language or "any" for language in wanted)
        raise UsageError(f"The model's directions are {self.directions}, and you asked for {asked}.")

    def _warn_of_other_languages(self, asked: "TextProfile") -> None:
        own = self._standard_languages()
        wanted = asked._standard_languages()
        if any(ours and ours != theirs for ours, theirs in zip(own, wanted, strict=True)):
            logger.warning(
                "The model's languages are %s, but you asked for %s.%s",
                self._described_languages(),
                asked._described_languages(),
                " Are they swapped?" if own[0] == wanted[1] or own[1] == wanted[0] else "",
            )

    def trained_on(
        self, source_lengths: ArrayLike, length_ratio: float, paragraphs: float, markup: float
    ) -> "TextProfile":
        """Return the profile with what its training sources were like.

        `paragraphs` and `markup` are the shares of the sources that have them.
        """
        longest = int(np.percentile(np.asarray(source_lengths), _LONG_SOURCE_PERCENTILE, method="higher"))
        return replace(
            self,
            long_source_tokens=longest,
            length_ratio=length_ratio,
            reads_paragraphs=paragraphs >= _MANY_PARAGRAPHS,
            reads_markup=markup >= _MUCH_MARKUP,
        )

    def save(self, folder: Path) -> None:
        # One setting is always written, since a file with none counts as damaged.
        stored = {name: value for name, value in asdict(self).items() if value is not None or name == "source_lang"}
        write_json(folder / PROFILE_FILE, stored)


def _task_prefixes(model: str | Path) -> dict[str, str] | None:
    """Return the translation prefixes in a config such as T5's, by SOURCE:TARGET."""
    tasks = (read_settings(model, "config.json") or {}).get("task_specific_params")
    if not isinstance(tasks, dict):
        return None
    prefixes = {}
    for name, task in tasks.items():
        pair = re.fullmatch(r"translation_([a-z]+)_to_([a-z]+)", name)
        if pair and isinstance(task, dict) and task.get("prefix"):
            prefixes[f"{pair[1]}:{pair[2]}"] = task["prefix"]
    return prefixes or None


def _shared_languages(directions: Sequence[Direction]) -> dict[str, Any]:
    """Return each side's language where all the directions have the same, and None where they differ."""
    sides = zip(_SIDES, zip(*directions, strict=True), strict=True)
    return {side: languages[0] if len(set(languages)) == 1 else None for side, languages in sides}
