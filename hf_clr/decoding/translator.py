"""Translate lines of raw text with a saved model, one translation for each line."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack, overload

from ..config.values import build, resolve
from ..data.languages import moses_detokenizer, preparer, standard_language
from ..errors import UsageError
from ..keywords import TranslateKeywords
from ..models.loading import load_tokenizer
from ..models.model_files import is_export, load_profile
from ..models.profile import TextProfile
from ..models.tokenizing.encoding import Encoder
from ..models.tokenizing.language_codes import apply_languages, source_prefix
from ..models.tokenizing.prompts import PromptEncoder, apply_prompt
from .engine import USUAL_LENGTH_RATIO, Engine
from .export_files import load_export_tokenizer, open_export
from .generation import as_asked, check_asked, with_settings
from .hypotheses import WIDE_SEARCH, Hypothesis, Search, beam_scores, choose, merge, search
from .loops import without_loops
from .options import DecodingSettings, TextOptions
from .text.casing import Truecaser
from .text.glossary import Glossary
from .text.line_layout import LineTranslator
from .text.line_warnings import log_warnings
from .text.sentences import Splitter
from .text.stand_ins import Alphabet

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

# For a model that has no record of its sources' lengths. Most were trained on sentences, of which few are longer.
_LONG_SENTENCE_TOKENS = 40
# A source gets a warning when it is this many times as long as the longest that the model is used to.
_FAR_TOO_LONG = 2
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
_CUT_OFF = "The translation was cut off at the limit on length. To raise the limit, set generation_max_length."
_AVOIDS_UNKNOWN = "The model wanted a character that its vocabulary lacks, and wrote something else in its place."


class Translation(NamedTuple):
    """A line's translation, and a sentence for each thing that is wrong with it. Most have no warning."""

    text: str
    warnings: list[str]


class ScoredText(TypedDict):
    text: str
    score: float


class Alternatives(TypedDict):
    source: str
    translations: list[ScoredText]
    warnings: list[str]


class _Request(NamedTuple):
    """The options of one search. With `minds_length`, a source that is long for the model gets a warning."""

    generation: "GenerationConfig"
    hypotheses: int = 1
    with_scores: bool = False
    progress: bool = False
    minds_length: bool = False


class Translator:
    """A loaded model, which `Translator.load` makes. Call it on lines of text to get one translation for each line.

    A call changes nothing in it, so several threads may use one translator.

    Args:
        engine: What runs the model.
        tokenizer: The model's tokenizer.
        profile: The model's languages, and how its text is prepared.
        settings: Decoding settings, which override those in the model's own generation config.

    Example:
        ```python
        translator = hf_clr.Translator.load("out/demo", num_beams=4)
        translator(["Der Hund sieht die Katze."])
        ```
    """

    def __init__(
        self,
        engine: Engine,
        tokenizer: "PreTrainedTokenizerBase",
        profile: TextProfile,
        settings: DecodingSettings | None = None,
    ) -> None:
        self.engine = engine
        self.tokenizer = tokenizer
        self.settings = settings or DecodingSettings()
        check_asked(engine.generation, self.settings, engine.max_positions)
        self.profile = apply_languages(tokenizer, engine.generation, profile, engine.vocab_size)
        self._prompt_tokens = 0
        self._bare_encoder = Encoder(tokenizer)
        if engine.has_encoder:
            self.encoder = Encoder(tokenizer, source_prefix(self.profile))
        else:
            self.profile = apply_prompt(tokenizer, engine.generation, self.profile)
            end = engine.generation.eos_token_id[0]
            self.encoder = PromptEncoder(tokenizer, self.profile, end)
            self._prompt_tokens = len(self.encoder.sources([""])[0])
        if self._prompt_tokens >= engine.max_positions:
            raise UsageError(f"The prompt leaves no room for a source among the model's {engine.max_positions} tokens.")
        steps = profile.moses_tokenize, profile.lowercase, profile.compose_unicode
        self.prepare = preparer(profile.source_lang or "en", *steps)
        self.prepare_target = preparer(profile.target_lang or "en", *steps)
        self.restore: Callable[[str], str] = (
            moses_detokenizer(profile.target_lang or "en") if profile.moses_tokenize else str
        )
        language = standard_language(self.profile.source_lang or self.profile.source_lang_code or "en")
        self._language = language
        mode = self.settings.split_sentences
        if mode == "auto" and not self.profile.reads_paragraphs:  # Such a model translates one sentence, and stops.
            mode = "always"
        terms = self.settings.glossary
        alphabet = Alphabet(self._knows, bool(profile.carries_numbers))
        self._lines = LineTranslator(
            Splitter(language, mode, self._is_long),
            alphabet,
            Truecaser(self._bare_ids, alphabet.reads, language),
            Glossary.load(terms, profile.source_lang, profile.target_lang) if terms else Glossary(),
            bool(self.profile.reads_markup),
            standard_language(self.profile.target_lang or self.profile.target_lang_code or ""),
            composes=profile.compose_unicode is not False,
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
                names it. `source_lang`, `target_lang`, `source_prefix` and the two `_lang_code` settings say in which
                direction to translate. A model that hf_clr trained for one direction needs none of them.

        Returns:
            The translator.
        """
        values = resolve({**options, "n_best": n_best}, DecodingSettings, TextOptions)
        return cls.from_settings(str(model), load_profile(model).in_use(values), build(DecodingSettings, values))

    @classmethod
    def from_settings(cls, model: str, profile: TextProfile, settings: DecodingSettings) -> "Translator":
        """Load a model as `load` does, from settings that are already checked."""
        if is_export(model):
            tokenizer = load_export_tokenizer(model)
            return cls(open_export(Path(model), tokenizer, settings.device), tokenizer, profile, settings)
        from .open_engine import open_engine  # It imports torch, which an export does without.

        tokenizer = load_tokenizer(model)
        return cls(open_engine(model, tokenizer, settings.device), tokenizer, profile, settings)

    @property
    def generation(self) -> "GenerationConfig":
        """The generation config in use, which is the model's own with this translator's settings applied to it."""
        return as_asked(self.engine.generation, self.settings, self.engine.max_positions)

    def __call__(self, sentences: Iterable[str], *, first_line: int = 1, progress: bool = True) -> list[str]:
        """Translate lines of text. Layout, tags and placeholders come through unchanged, and blank lines stay blank.

        Each translation is checked against its source, and what is wrong with it is logged as a warning.

        Args:
            sentences: The lines.
            first_line: The line number that warnings give to the first line.
            progress: Whether to show a progress bar if the work takes long.

        Returns:
            One translation for each line.
        """
        translations = self.translate_with_warnings(sentences, progress=progress)
        log_warnings((each.warnings for each in translations), first_line)
        return [each.text for each in translations]

    def translate_with_warnings(self, sentences: Iterable[str], *, progress: bool = True) -> list[Translation]:
        """Translate as `translator(sentences)` does, but return each line's warnings instead of logging them.

        Args:
            sentences: The lines.
            progress: Whether to show a progress bar if the work takes long.

        Returns:
            For each line, a named tuple of its `text` and its `warnings`. The warnings are a list of messages, which is
            empty for most lines.
        """
        found = self._translate_lines(checked_lines(sentences), None, progress)
        return [Translation(best.text, _warnings(best)) for best, *_ in found]

    def alternatives(
        self, sentences: Iterable[str], *, first_line: int = 1, progress: bool = True
    ) -> list[Alternatives]:
        """Return the `n_best` translations of each line. The arguments are the same as those of `__call__`.

        Returns:
            For each line, `{"source": ..., "translations": [{"text": ..., "score": ...}], "warnings": [...]}`. The
            translations that pass the checks come first, and `warnings` describes only the first translation in the
            list. A score is the log-probability, divided by the length to the power of `length_penalty`. A line that
            was split into sentences gets the mean of their scores.
        """
        lines = checked_lines(sentences)
        found = self._translate_lines(lines, int(self.settings.n_best or 1), progress)
        log_warnings((_warnings(best) for best, *_ in found), first_line)
        return [
            {
                "source": line,
                "translations": [{"text": one.text, "score": one.score} for one in hypotheses],
                "warnings": _warnings(hypotheses[0]),
            }
            for line, hypotheses in zip(lines, found, strict=True)
        ]

    def translate_test_set(self, sources: Sequence[str], *, progress: bool = True) -> list[str]:
        """Translate each source as it is, with no splitting or handling of markup, so that scores are comparable."""
        found = [best for (best,) in self._translate(sources, _Request(self.generation, progress=progress))]
        log_warnings(map(_warnings, found))
        return [best.text for best in found]

    def try_out(self, sources: Sequence[str], settings: Mapping[str, Any] | None = None) -> list[str]:
        """Translate as `translate_test_set` does, but log nothing, and do not retry a translation that loops.

        Use it to judge a model, or to try other generation settings. Those in `settings` apply to this call only.
        """
        generation = with_settings(self.generation, **(settings or {}))
        request = _Request(generation)
        return [best.text for (best,) in self._translate_once(sources, request)]

    def encode_pairs(self, sources: Iterable[str], targets: Iterable[str]) -> tuple[list[list[int]], list[list[int]]]:
        """Return the token ids of the sources and of the targets, in the form needed to compute each pair's loss."""
        labels = self.encoder.targets([self.prepare_target(text) for text in targets])
        # The engine adds the end token. What mBART-25 has after it, the language, is its decoder's start.
        target_ids = [_before_last(ids, self.encoder.end) for ids in labels]
        source_ids = self.encoder.sources([self.prepare(text) for text in sources])
        return source_ids, target_ids

    def _translate_lines(self, lines: list[str], n_best: int | None, progress: bool) -> list[list[Hypothesis]]:
        generation = self.generation

        def translate(texts: list[str], is_retry: bool) -> list[list[Hypothesis]]:
            count = max(n_best or 1, WIDE_SEARCH if is_retry else 1)
            return self._translate(texts, _Request(generation, count, bool(n_best), progress, minds_length=True))

        return self._lines(lines, translate, bool(generation.do_sample))

    def _translate(self, texts: Sequence[str], request: _Request) -> list[list[Hypothesis]]:
        """Return each text's translations, best first."""
        found = self._translate_once(texts, request)
        if not self.profile.retry_loops or request.generation.do_sample:
            return found

        def retry(again: list[str], generation: "GenerationConfig") -> list[list[Hypothesis]]:
            return self._translate_once(again, request._replace(generation=generation, progress=False))

        return without_loops(texts, found, retry, request.generation)

    def _translate_once(self, texts: Sequence[str], request: _Request) -> list[list[Hypothesis]]:
        """Return each text's translations, with no retry for loops. A text that is too long goes in pieces."""
        prepared = [self.prepare(text) for text in texts]
        sources = self.encoder.sources(prepared)
        pieces = [self._fit(text, ids) if text else [] for text, ids in zip(prepared, sources, strict=True)]
        found = iter(self._search([ids for text_pieces in pieces for ids in text_pieces], request))
        translations = []
        for ids, text_pieces in zip(sources, pieces, strict=True):
            notes = self._notes_on_length(len(ids), len(text_pieces), request.minds_length)
            if text_pieces:
                parts = list(islice(found, len(text_pieces)))
                rows = choose(parts, request.generation.do_sample)
            else:
                rows = [[] for _ in range(request.hypotheses)]
            translations.append([self._join(row, notes) for row in rows])
        return translations

    def _join(self, pieces: list[Hypothesis], notes: list[str]) -> Hypothesis:
        text = self.restore(" ".join(piece.text for piece in pieces if piece.text))
        piece_notes = [note for piece in pieces for note in piece.notes]
        return merge(pieces, text, (), notes + piece_notes)

    def _notes_on_length(self, tokens: int, pieces: int, minds_length: bool) -> list[str]:
        usual = self.profile.long_source_tokens
        if pieces > 1:
            most = self.engine.max_positions
            return [f"A sentence has {tokens} tokens, over the model's {most}. It is translated in {pieces} pieces."]
        if minds_length and usual and tokens > _FAR_TOO_LONG * usual:
            return [f"A sentence has {tokens} tokens, and the model was trained on few over {usual}: it may omit some."]
        return []

    def _search(self, sources: list[list[int]], request: _Request) -> list[list[Hypothesis]]:
        count = request.hypotheses
        ratio = self.profile.length_ratio or USUAL_LENGTH_RATIO
        if self.settings.generation_max_length:  # The user's limit replaces the one that follows the source's length.
            ratio = math.inf
        wanted = Search(request.generation, count, ratio, request.progress)
        found = search(self.engine, sources, wanted, self.tokenizer.unk_token_id)
        targets = [target for source_targets in found for target in source_targets]
        texts = self.encoder.decode([target.ids for target in targets]) if targets else []
        scores = [0.0] * len(targets)
        if request.with_scores:
            penalties = (self.settings.length_penalty, request.generation.length_penalty, 1)
            penalty = next(each for each in penalties if each is not None)
            repeated_sources = [ids for ids in sources for _ in range(count)]
            scores = beam_scores(self.engine, repeated_sources, targets, penalty)
        hypotheses = []
        for text, score, target in zip(texts, scores, targets, strict=True):
            line = " ".join(text.replace("\0", "").splitlines())
            notes = (_AVOIDS_UNKNOWN,) if target.avoids_unknown else ()
            hypotheses.append(Hypothesis(line, score, target.is_cut, notes=notes))
        return [hypotheses[row * count : (row + 1) * count] for row in range(len(sources))]

    def _fit(self, text: str, ids: list[int]) -> list[list[int]]:
        """Halve a text, at a sentence's end or a space if there is one near the middle, until each piece fits."""
        if len(ids) <= self.engine.max_positions or len(text) < 2:
            return [ids[: self.engine.max_positions]]
        third = len(text) // 3
        cuts = (text.find(mark, third, 2 * third) + 1 for mark in (". ", "。", " "))
        cut = next((cut for cut in cuts if cut > 0), len(text) // 2)
        halves = [text[:cut].strip(), text[cut:].strip()]
        pieces = []
        for half, half_ids in zip(halves, self.encoder.sources(halves), strict=True):
            pieces += self._fit(half, half_ids)
        return pieces

    def _is_long(self, text: str) -> bool:
        (ids,) = self.encoder.sources([self.prepare(text)])
        usual = self.profile.long_source_tokens or (_LONG_SENTENCE_TOKENS + self._prompt_tokens)
        return len(ids) > usual

    def _bare_ids(self, text: str) -> list[int]:
        return self._bare_encoder.sources([self.prepare(text)])[0]

    def _knows(self, character: str) -> bool:
        """Return whether the model can read a character.

        A vocabulary that was made for this language has a piece for each character seen, and bytes for the rest.
        """
        ids = self._bare_ids(character)
        plain = unicodedata.normalize("NFKC", character)
        if plain != character and ids == self._bare_ids(plain):  # The tokenizer would make 103 of 10³.
            return False
        made_for = standard_language(getattr(self.tokenizer, "source_lang", None) or "")
        is_in_bytes = any(_BYTE_PIECE.fullmatch(piece) for piece in self.tokenizer.convert_ids_to_tokens(ids))
        return self.tokenizer.unk_token_id not in ids and not (is_in_bytes and made_for == self._language)


def _before_last(ids: list[int], token: int) -> list[int]:
    """Return the ids before the last occurrence of a token, or all of them if it is absent."""
    if token not in ids:
        return ids
    last = len(ids) - 1 - ids[::-1].index(token)
    return ids[:last]


def _warnings(translation: Hypothesis) -> list[str]:
    cut_off = [_CUT_OFF] if translation.is_cut else []
    return [*translation.faults, *cut_off, *translation.notes]


def checked_lines(lines: Iterable[str]) -> list[str]:
    """Return the lines as a list, and refuse anything that is not lines of valid text."""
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
        sentences: Lines of text. By default, each is split into its sentences, unless the model was trained on
            paragraphs. In that case, a line is split only if it is longer than nearly all of the training sources.
        n_best: Give this many translations of each line, with their scores.
        **options: As for `Translator.load`.

    Returns:
        One translation for each line or, with `n_best`, what `Translator.alternatives` returns.

    Example:
        ```python
        hf_clr.translate("out/demo", ["Der Hund sieht die Katze."], num_beams=4)
        ```
    """
    lines = checked_lines(sentences)
    translator = Translator.load(model, n_best=n_best, **options)
    return translator.alternatives(lines) if n_best else translator(lines)
