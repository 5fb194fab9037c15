"""Tell a multilingual model its languages. Its codes (`eng_Latn`, `>>fra<<`) differ from a corpus's (`en-US`)."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ...data.direction import Direction
from ...data.languages import base_language, closest_codes, is_real_language, same_language, script_of
from ...errors import UsageError
from ..families.family import Family
from ..families.marian import TAGS_IN_SOURCES
from ..families.table import family_of_tokenizer, language_in_tag
from ..profile import TextProfile

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

_TAG = re.compile(r">>[\w-]{1,30}<<|> > [\w-]{1,30}( _ [\w-]{1,10})* < <")  # The second is as Moses splits it.
_LANGUAGE_TAG = re.compile(r">>[a-z]{2,3}([_-]\w{2,8})*<<")
# Any other tag must begin this share of the sources, since some texts quote >>like<< this.
_COMMON_SHARE = 0.01
_COMMON_COUNT = 5
# An error names at most this many codes of each kind.
_TAGS_NAMED = 12
_RELATED_CODES_NAMED = 8
_EXAMPLE_CODES = 3


def split_tag(source: str) -> tuple[str | None, str]:
    """Return the tag, if the source begins with one, and the rest.

    >>> split_tag(">>pt_BR<< Hello"), split_tag("> > de < < Hello"), split_tag("Hello")
    (('>>pt_BR<<', 'Hello'), ('>>de<<', 'Hello'), (None, 'Hello'))
    """
    tag = _TAG.match(source)
    return (tag[0].replace(" ", ""), source[tag.end() :].lstrip(" ")) if tag else (None, source)


def find_tags(sources: Iterable[str]) -> list[str]:
    """Return the target tags, such as `>>de<<`, that begin these sources."""
    counts = Counter(split_tag(source)[0] for source in sources)
    common = max(_COMMON_SHARE * counts.total(), _COMMON_COUNT)
    return sorted(tag for tag, count in counts.items() if tag and (_LANGUAGE_TAG.fullmatch(tag) or count >= common))


def split_known_tag(source: str, tags: Collection[str]) -> tuple[str | None, str]:
    """Return the tag, if the source begins with one of these, and the rest."""
    tag, rest = split_tag(source)
    if tag is None:
        tag, _, rest = source.partition(" ")
    return (tag, rest) if tag in tags else (None, source)


def known_codes(tokenizer: "PreTrainedTokenizerBase") -> list[str]:
    return family_of_tokenizer(tokenizer).language_codes(tokenizer)


def known_tags(tokenizer: "PreTrainedTokenizerBase") -> set[str]:
    return set(filter(is_tag, known_codes(tokenizer)))


def is_tag(code: str | None) -> bool:
    """Return whether a code goes before the source, and names the target's language."""
    return code is not None and language_in_tag(code) is not None


def language_in(code: str) -> str:
    return language_in_tag(code) or code


def _needs_no_code(tokenizer: "PreTrainedTokenizerBase", profile: TextProfile) -> bool:
    """Return whether the sources or the user's prefix bring the tag, and the user names no code."""
    if profile.source_lang_code or profile.target_lang_code:
        return False
    prefix = profile.source_prefix
    if family_of_tokenizer(tokenizer).tags_are_pieces and prefix is not None:
        return not prefix or is_tag(prefix.partition(" ")[0])
    return bool(tokenizer.init_kwargs.get(TAGS_IN_SOURCES))


def apply_languages(
    tokenizer: "PreTrainedTokenizerBase", generation_config: "GenerationConfig", profile: TextProfile, vocab_size: int
) -> TextProfile:
    """Set the tokenizer's and the decoder's languages, and return the profile with the codes that were used."""
    known = known_codes(tokenizer)
    profile.require_direction(needs_source=bool(profile.moses_tokenize))
    if profile.directions and not profile.target_lang_code:
        return replace(profile, target_lang_code=_tag(str(profile.target_lang), known))
    if _needs_no_code(tokenizer, profile):
        return profile
    if not known:
        code = profile.source_lang_code or profile.target_lang_code
        if code:
            raise UsageError(f"This model takes no language codes, such as {code!r}. Does it need --source_prefix?")
        return profile
    target = _choose("target", profile.target_lang_code, profile.target_lang, known)
    if is_tag(target):
        if profile.source_lang_code:
            raise UsageError("This model takes a code for the target only. Leave out --source_lang_code.")
        return replace(profile, target_lang_code=target)
    source = _choose("source", profile.source_lang_code, profile.source_lang, known)
    tokenizer.src_lang = source
    tokenizer.tgt_lang = target
    tokenizer.init_kwargs.update(src_lang=source, tgt_lang=target)
    to_id = getattr(tokenizer, "get_lang_id", tokenizer.convert_tokens_to_ids)
    for code in (source, target):
        if to_id(code) >= vocab_size:
            raise UsageError(f"The tokenizer has the code {code}, but the model has no embedding for it.")
    # Most models' targets begin with the code. mBART's end with it, and its decoder starts from it. NLLB's older
    # tokenizer ends them with it too, though its decoder does not.
    token = to_id(target)
    begins_with_code = tokenizer(text_target="a")["input_ids"][0] == token or hasattr(tokenizer, "legacy_behaviour")
    if begins_with_code:
        generation_config.forced_bos_token_id = token
    else:
        generation_config.decoder_start_token_id = token
    return replace(profile, source_lang_code=source, target_lang_code=target)


def missing_codes(tokenizer: "PreTrainedTokenizerBase", profile: TextProfile) -> list[str]:
    """Return the codes that the model must gain for these languages, if its family takes new ones."""
    family = family_of_tokenizer(tokenizer)
    known = family.language_codes(tokenizer)
    if not (known and family.takes_new_codes(tokenizer)) or profile.directions or _needs_no_code(tokenizer, profile):
        return []
    codes = []
    if not family.tag_form:  # A tag names only the target.
        codes.append(_choose("source", profile.source_lang_code, profile.source_lang, known, family))
    codes.append(_choose("target", profile.target_lang_code, profile.target_lang, known, family))
    return [code for code in dict.fromkeys(codes) if code not in known]


def related_code(tokenizer: "PreTrainedTokenizerBase", language: str) -> str:
    """Return the model's code for the language that `related_lang` names."""
    known = known_codes(tokenizer)
    matches = _closest(language, known)
    if len(matches) != 1:
        raise UsageError(f"related_lang must be one of the model's languages, such as {known[0]}, not {language!r}.")
    return matches[0]


def require_tags(tokenizer: "PreTrainedTokenizerBase", directions: Sequence[Direction]) -> None:
    """Refuse a vocabulary that lacks a distinct tag for each target language.

    One batch holds several directions, so each source must say its target, unless there is only one.
    """
    known = known_codes(tokenizer)
    targets = dict.fromkeys(direction.target for direction in directions)
    tags = [_tag(target, known) for target in targets]
    needs_tags = bool(known) or len(tags) > 1
    has_distinct_tags = None not in tags and len(set(tags)) == len(tags)
    if needs_tags and not has_distinct_tags:
        available = [code for code in known if is_tag(code)]
        has = ", ".join(available[:_TAGS_NAMED]) or "none"
        raise UsageError(
            f"language_pairs needs a tag such as >>de<< for each target ({', '.join(targets)}), and this vocabulary "
            f"has {has}. Start from a multilingual Marian model or MADLAD, or from scratch."
        )


def source_prefix(profile: TextProfile) -> str:
    """Return all that goes before each source: the target's tag, if there is one, and then the prefix."""
    code = f"{profile.target_lang_code} " if is_tag(profile.target_lang_code) else ""
    return code + profile.prefix


def _closest(language: str, codes: Iterable[str]) -> list[str]:
    by_language = {language_in(code): code for code in codes}
    return [by_language[match] for match in closest_codes(language, by_language)]


def _tag(language: str, known: list[str]) -> str | None:
    matches = _closest(language, filter(is_tag, known))
    return matches[0] if len(matches) == 1 else None


def _choose(side: str, given: str | None, language: str | None, known: list[str], growing: Family | None = None) -> str:
    """Return one side's code. If a `growing` family is named, it may be a new one in that family's form."""
    wanted = language_in(given or language or "")
    if not wanted:
        raise UsageError(f"This model is multilingual. Name the {side} language, with --{side}_lang.")
    matches = _closest(wanted, known)
    if len(matches) == 1:
        return matches[0]
    related = matches or [code for code in known if same_language(language_in(code), wanted)]
    if growing and not matches and is_real_language(wanted):
        new = _new_code(wanted, growing.tag_form)
        if not related or language_in(new) == wanted:  # Another script of a language is added if it is spelt out.
            return new
    if related:
        choices = ", ".join(related[:_RELATED_CODES_NAMED])
        raise UsageError(f"This model has no one code for {wanted}. Give --{side}_lang_code, from: {choices}.")
    examples = ", ".join(known[:_EXAMPLE_CODES])
    raise UsageError(
        f"This model has no code for the {side} language, {wanted!r}. Its codes are like {examples}. "
        f"--{side}_lang_code can name a related language's."
    )


def _new_code(wanted: str, tag_form: str | None) -> str:
    """Return a new code for a language, written as NLLB's are. A tag leaves out the language's usual script."""
    language = base_language(wanted)
    with_script = f"{language}_{script_of(wanted)}"
    if tag_form is None:
        return with_script
    return tag_form.format(language if script_of(wanted) == script_of(language) else with_script)
