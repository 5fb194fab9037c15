"""Raw text in, plain text out, line for line."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from ....config.values import build, resolve
from ....errors import UsageError
from ....keywords import TranslateKeywords
from ....models.loading import load_tokenizer
from ..languages import moses_detokenizer, preparer, standard_language
from ..models.encoding import Encoder
from ..models.language_codes import apply_languages, source_prefix
from ..models.model_files import load_profile
from ..models.profile import TextProfile
from ..models.prompts import PromptEncoder, apply_prompt
from .casing import Truecaser
from .engine import Engine
from .glossary import Glossary
from .hypotheses import Hypothesis, beam_scores, combine, search
from .line_layout import LineTranslator
from .loops import without_loops
from .open_engine import open_engine
from .options import DecodingSettings, TextOptions
from .sentences import Splitter
from .stand_ins import Alphabet

logger = logging.getLogger(__name__)

# For a model that has no record of its sources' lengths. Most were trained on sentences, of which few are longer.
_LONG_SENTENCE_TOKENS = 40
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
_LINES_NAMED = 10


class ScoredText(TypedDict):
    text: str
    score: float


class Alternatives(TypedDict):
    source: str
    translations: list[ScoredText]


class Translator:
    """A loaded model. Call it on lines of text for their translations, one for one. `Translator.load` makes one.

    Args:
        engine: What runs the model.
        tokenizer: The model's tokenizer.
        profile: The model's languages, and how its text is prepared.
        settings: Those that the engine was opened with.

    Example:
        ```python
        translator = hf_clr.Translator.load("out/demo", num_beams=4)
        translator(["Der Hund sieht die Katze."])
        ```
    """

    def __init__(
        self, engine: Engine, tokenizer: Any, profile: TextProfile, settings: DecodingSettings | None = None
    ) -> None:
        self.engine, self.tokenizer, self.settings = engine, tokenizer, settings or DecodingSettings()
        self.profile = apply_languages(tokenizer, engine.generation, profile, engine.vocab_size)
        self._bare_encoder = Encoder(tokenizer)
        if engine.has_encoder:
            self.encoder = Encoder(tokenizer, source_prefix(self.profile))
        else:
            self.profile = apply_prompt(tokenizer, engine.generation, self.profile)
            end = engine.generation.eos_token_id[0]
            self.encoder = PromptEncoder(tokenizer, self.profile, end)
        self._prompt_tokens = 0 if engine.has_encoder else len(self.encoder.sources([""])[0])
        if self._prompt_tokens >= engine.max_positions:
            raise UsageError(f"The prompt leaves no room for a source among the model's {engine.max_positions} tokens.")
        steps = profile.moses_tokenize, profile.lowercase, profile.compose_unicode
        self.prepare = preparer(profile.source_lang or "en", *steps)
        self.prepare_target = preparer(profile.target_lang or "en", *steps)
        self.restore: Callable[[str], str] = (
            moses_detokenizer(profile.target_lang or "en") if profile.moses_tokenize else str
        )
        language = standard_language(self.profile.source_lang or self.profile.source_lang_code or "en")
        mode = self.settings.split_sentences
        if mode == "auto" and not self.profile.reads_paragraphs:  # Such a model translates one sentence, and stops.
            mode = "always"
        self._language, terms = language, self.settings.glossary
        alphabet = Alphabet(self._knows, bool(profile.carries_numbers))
        self._lines = LineTranslator(
            Splitter(language, mode, self._is_long),
            alphabet,
            Truecaser(self._bare_ids, alphabet.reads),
            Glossary.load(terms, profile.source_lang, profile.target_lang) if terms else Glossary(),
            bool(self.profile.reads_markup),
        )

    @classmethod
    def load(
        cls, model: str | Path, *, n_best: int | None = None, **options: Unpack[TranslateKeywords]
    ) -> "Translator":
        """Load a model, once, for any number of calls.

        Args:
            model: A run's folder, a checkpoint, an export or a Hub id.
            n_best: How many translations `alternatives` gives for each line. The beam is widened to match.
            **options: The flags of `hf-clr translate`. `num_beams`, `length_penalty`, `generation_max_length`,
                `do_sample` and `temperature` override the model's own. `split_sentences` is "auto", "always" or
                "never". `glossary` is a table's path or a dict, from terms to their translations. `device` is as torch
                names it. `source_lang`, `target_lang`, `source_prefix` and the two `_lang_code`s are for other models.

        Returns:
            The translator.
        """
        values = resolve({**options, "n_best": n_best}, DecodingSettings, TextOptions)
        return cls.from_settings(str(model), load_profile(model).in_use(values), build(DecodingSettings, values))

    @classmethod
    def from_settings(cls, model: str, profile: TextProfile, settings: DecodingSettings) -> "Translator":
        """As `load`, for settings that are already checked."""
        tokenizer = load_tokenizer(model)
        return cls(open_engine(model, tokenizer, settings), tokenizer, profile, settings)

    def __call__(self, sentences: Iterable[str], *, first_line: int = 1, progress: bool = True) -> list[str]:
        """Translate lines of text. Tags, placeholders and addresses come through unchanged, and blank lines stay blank.

        Args:
            sentences: The lines.
            first_line: The number of the first, in warnings.
            progress: Whether long work shows a bar.

        Returns:
            One translation for each line.
        """
        return [best.text for best, *_ in self._translate_lines(checked_lines(sentences), first_line, None, progress)]

    def alternatives(
        self, sentences: Iterable[str], *, first_line: int = 1, progress: bool = True
    ) -> list[Alternatives]:
        """The `n_best` translations of each line. The arguments are those of a call.

        Returns:
            For each line, `{"source": ..., "translations": [{"text": ..., "score": ...}]}`, best first. A score is the
            log-probability over the length to the power of `length_penalty`, and a split line's is its sentences' mean.
        """
        lines = checked_lines(sentences)
        found = self._translate_lines(lines, first_line, int(self.settings.n_best or 1), progress)
        return [
            {"source": line, "translations": [{"text": one.text, "score": one.score} for one in hypotheses]}
            for line, hypotheses in zip(lines, found, strict=True)
        ]

    def translate_test_set(self, sources: Sequence[str], *, progress: bool = True) -> list[str]:
        """Translate each source as it is, with nothing split off or carried through, so that scores are comparable."""
        return [best.text for (best,) in self._translate(sources, range(1, len(sources) + 1), None, progress)]

    def try_out(self, sources: Sequence[str]) -> list[str]:
        """As `translate_test_set`, for judging a model: in silence, and with its loops left in."""
        return [best.text for (best,) in self._translate_once(sources, [0] * len(sources), None, False)]

    def encode_pairs(self, sources: Iterable[str], targets: Iterable[str]) -> tuple[list[list[int]], list[list[int]]]:
        """Each side's token ids, as the engine scores them."""
        end, labels = self.encoder.end, self.encoder.targets([*map(self.prepare_target, targets)])
        # The engine adds the end token. What mBART-25 has after it, the language, is its decoder's start.
        bare = [ids[: len(ids) - 1 - ids[::-1].index(end)] if end in ids else ids for ids in labels]
        return self.encoder.sources([*map(self.prepare, sources)]), bare

    def _translate_lines(
        self, lines: list[str], first_line: int, n_best: int | None, progress: bool
    ) -> list[list[Hypothesis]]:
        translate = partial(self._translate, n_best=n_best, progress=progress, minds_length=True)
        return self._lines(lines, first_line, translate, bool(self.engine.generation.do_sample))

    def _translate(
        self, texts: Sequence[str], lines: Sequence[int], n_best: int | None, progress: bool, minds_length: bool = False
    ) -> list[list[Hypothesis]]:
        """Each text's translations: one, or `n_best` with their scores. `lines` number them in warnings, unless 0."""
        found, generation = self._translate_once(texts, lines, n_best, progress, minds_length), self.engine.generation
        if self.profile.retry_loops and not generation.do_sample:
            found = without_loops(
                texts, found, lambda again: self._translate_once(again, [0] * len(again), n_best, False), generation
            )
        if cut := sorted({line for line, own in zip(lines, found, strict=True) if line and own[0].is_cut}):
            logger.warning(
                "Cut off at the limit on length (%d tokens, or 3 times the source's plus 10): line%s %s%s.",
                *(generation.max_length, "s" if len(cut) > 1 else "", ", ".join(map(str, cut[:_LINES_NAMED]))),
                f" and {len(cut) - _LINES_NAMED:,} more" if len(cut) > _LINES_NAMED else "",
            )
        return found

    def _translate_once(
        self, texts: Sequence[str], lines: Sequence[int], n_best: int | None, progress: bool, minds_length: bool = False
    ) -> list[list[Hypothesis]]:
        prepared = [*map(self.prepare, texts)]
        pieces, usual = [], self.profile.long_source_tokens
        for line, text, ids in zip(lines, prepared, self.encoder.sources(prepared), strict=True):
            pieces.append(self._fit(text, ids) if text else [])
            if line and len(pieces[-1]) > 1:
                message = "Line %d has %d tokens, over the model's %d. It is translated in %d pieces."
                logger.warning(message, line, len(ids), self.engine.max_positions, len(pieces[-1]))
            elif minds_length and usual and len(ids) > 2 * usual:
                message = (
                    "Line %d has %d tokens in one piece, and the model was trained on few over %d: it may omit some."
                )
                logger.warning(message, line, len(ids), usual)
        found = iter(self._search([ids for own in pieces for ids in own], n_best, progress))
        join, are_samples = lambda parts: self.restore(" ".join(filter(None, parts))), self.engine.generation.do_sample
        return [combine([*islice(found, len(own))], join, are_samples) for own in pieces]

    def _search(self, sources: list[list[int]], n_best: int | None, progress: bool) -> list[list[Hypothesis]]:
        count, generation = n_best or 1, self.engine.generation
        found = search(self.engine, sources, count, progress)
        targets = [target for own in found for target in own]
        texts = self.encoder.decode([target.ids for target in targets]) if targets else []
        scores = [0.0] * len(targets)
        if n_best:
            penalty = next(p for p in (self.settings.length_penalty, generation.length_penalty, 1) if p is not None)
            scores = beam_scores(self.engine, [ids for ids in sources for _ in range(count)], targets, penalty)
        lines = (" ".join(text.replace("\0", "").splitlines()) for text in texts)
        hypotheses = map(Hypothesis, lines, scores, (target.is_cut for target in targets))
        return [[*islice(hypotheses, count)] for _ in sources]

    def _fit(self, text: str, ids: list[int]) -> list[list[int]]:
        """Halve a text, at a sentence's end or a space if there is one near the middle, until each piece fits."""
        if len(ids) <= self.engine.max_positions or len(text) < 2:
            return [ids[: self.engine.max_positions]]
        third = len(text) // 3
        cuts = (text.find(mark, third, 2 * third) + 1 for mark in (". ", "。", " "))
        cut = next(filter(None, cuts), len(text) // 2)
        halves = [text[:cut].strip(), text[cut:].strip()]
        return [piece for half in zip(halves, self.encoder.sources(halves), strict=True) for piece in self._fit(*half)]

    def _is_long(self, text: str) -> bool:
        (ids,) = self.encoder.sources([self.prepare(text)])
        return len(ids) > (self.profile.long_source_tokens or _LONG_SENTENCE_TOKENS + self._prompt_tokens)

    def _bare_ids(self, text: str) -> list[int]:
        return self._bare_encoder.sources([self.prepare(text)])[0]

    def _knows(self, character: str) -> bool:
        """A vocabulary that was made for this language has a piece for each character seen, and bytes for the rest."""
        ids = self._bare_ids(character)
        made_for = standard_language(getattr(self.tokenizer, "source_lang", None) or "")
        is_in_bytes = any(_BYTE_PIECE.fullmatch(piece) for piece in self.tokenizer.convert_ids_to_tokens(ids))
        return self.tokenizer.unk_token_id not in ids and not (is_in_bytes and made_for == self._language)


def checked_lines(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise UsageError("Pass a list of sentences, not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str) or re.search("[\ud800-\udfff]", line):
            raise UsageError(f"Sentence {number} is not text: {line!r:.40}.")
    return lines


@overload
def translate(
    model: str | Path, sentences: Iterable[str], *, n_best: None = None, **options: Unpack[TranslateKeywords]
) -> list[str]: ...
@overload
def translate(
    model: str | Path, sentences: Iterable[str], *, n_best: int, **options: Unpack[TranslateKeywords]
) -> list[Alternatives]: ...
def translate(
    model: str | Path, sentences: Iterable[str], *, n_best: int | None = None, **options: Unpack[TranslateKeywords]
) -> list[str] | list[Alternatives]:
    """Translate with a saved model, as `hf-clr translate` does. To load it only once, keep a `Translator.load(...)`.

    Args:
        model: A run's folder, a checkpoint, an export or a Hub id.
        sentences: Lines of text. Each is split into its sentences.
        n_best: Give so many translations of each line, with their scores.
        **options: As for `Translator.load`.

    Returns:
        One translation for each line or, with `n_best`, what `Translator.alternatives` returns.

    Example:
        ```python
        hf_clr.translate("out/demo", ["Der Hund sieht die Katze."], num_beams=4)
        ```
    """
    lines, translator = checked_lines(sentences), Translator.load(model, n_best=n_best, **options)
    return translator.alternatives(lines) if n_best else translator(lines)
