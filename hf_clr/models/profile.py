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


@dataclass(frozen=True)
class TextProfile:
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
        """A model's profile, which for a checkpoint is its run's. One from elsewhere has at most its languages."""
        folder = Path(model).resolve()
        for place in [model, folder.parent] if folder.is_dir() and folder.name.startswith("checkpoint-") else [model]:
            if (stored := read_settings(place, PROFILE_FILE)) is not None:
                return cls._checked(stored, Path(place, PROFILE_FILE))
        # Marian's tokenizer names them. A longer code may be a whole family's, as "roa" and "ROMANCE" are.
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
        """With those of the values that are set and belong here. Other languages than the model's get a warning."""
        changes = {field.name: values[field.name] for field in fields(self) if values.get(field.name) is not None}
        if self.directions:
            return replace(self, **changes | self._direction(changes))
        for side in _SIDES:
            if changes.get(side, getattr(self, side)) != getattr(self, side):
                changes.setdefault(f"{side}_code", None)  # A model's language codes go with its languages.
        asked = replace(self, **changes)
        self._warn_of_other_languages(asked)
        return asked

    def in_use(self, values: Mapping[str, Any]) -> "TextProfile":
        """As `updated`, for a model that is not trained further, and so cannot write another language than its own."""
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
        """For a model that is trained in these directions, with none chosen. With none, for a model of one."""
        if not directions:
            return replace(self, directions=None)
        unchosen = replace(self, source_lang_code=None, target_lang_code=None, **_shared_languages(directions))
        return replace(unchosen, directions=" ".join(map(":".join, directions)))

    @property
    def prefix(self) -> str:
        """The text that goes before each source. For languages that T5's config lacks, it has the same form."""
        if self.source_prefix is not None or not (self.task_prefixes or self.prompt):
            return self.source_prefix or ""
        source, target = (standard_language(getattr(self, side) or "") for side in _SIDES)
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
        if self.directions and (not self.target_lang or (needs_source and not self.source_lang)):
            side = "source" if self.target_lang else "target"
            raise UsageError(f"The model's directions are {self.directions}. Choose one with --{side}_lang.")

    def _direction(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The languages that follow from those that are given."""
        code = given.get("target_lang_code")
        wanted = given.get("source_lang"), given.get("target_lang") or (code and (language_in_tag(code) or code))
        if not any(wanted):
            return {}
        own = [*map(Direction.read, str(self.directions).split())]
        fitting = own
        for side, language in enumerate(wanted):
            closest = closest_codes(language, {each[side] for each in own}) if language else None
            fitting = [each for each in fitting if closest is None or each[side] in closest]
        if fitting:
            return _shared_languages(fitting) | {"target_lang_code": code}
        asked = ":".join(language or "any" for language in wanted)
        raise UsageError(f"The model's directions are {self.directions}, and you asked for {asked}.")

    def _warn_of_other_languages(self, asked: "TextProfile") -> None:
        own, wanted = ([standard_language(getattr(one, side) or "") for side in _SIDES] for one in (self, asked))
        if any(ours and ours != theirs for ours, theirs in zip(own, wanted, strict=True)):
            logger.warning(
                "The model's languages are %s, but you asked for %s.%s",
                *(" to ".join(getattr(one, side) or "any" for side in _SIDES) for one in (self, asked)),
                " Are they swapped?" if own[0] == wanted[1] or own[1] == wanted[0] else "",
            )

    def trained_on(
        self, source_lengths: ArrayLike, length_ratio: float, paragraphs: float, markup: float
    ) -> "TextProfile":
        """`paragraphs` and `markup` are the shares of the sources that have them."""
        longest = int(np.percentile(np.asarray(source_lengths), 99, method="higher"))
        return replace(
            self,
            long_source_tokens=longest,
            length_ratio=length_ratio,
            reads_paragraphs=paragraphs >= _MANY_PARAGRAPHS,
            reads_markup=markup >= _MUCH_MARKUP,
        )

    def save(self, folder: Path) -> None:
        write_json(
            folder / PROFILE_FILE,
            {name: value for name, value in asdict(self).items() if value is not None or name == "source_lang"},
        )


def _task_prefixes(model: str | Path) -> dict[str, str] | None:
    tasks = (read_settings(model, "config.json") or {}).get("task_specific_params")
    prefixes = {
        f"{pair[1]}:{pair[2]}": task["prefix"]
        for name, task in (tasks.items() if isinstance(tasks, dict) else ())
        if (pair := re.fullmatch(r"translation_([a-z]+)_to_([a-z]+)", name))
        and isinstance(task, dict)
        and task.get("prefix")
    }
    return prefixes or None


def _shared_languages(directions: Sequence[Direction]) -> dict[str, Any]:
    """Each side's language, where all the directions have the same."""
    sides = zip(_SIDES, zip(*directions, strict=True), strict=True)
    return {side: languages[0] if len({*languages}) == 1 else None for side, languages in sides}
