"""Tell a multilingual model its languages. Its codes (`eng_Latn`, `>>fra<<`) are apart from a corpus's (`en-US`)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import UsageError, unknown_name
from .mix_settings import Direction
from .parallel.languages import base_language, normalise, standard_language
from .profile import TextProfile
from .target_tags import TAGS_IN_SOURCES


def apply_languages(tokenizer: Any, generation_config: Any, profile: TextProfile) -> TextProfile:
    """Set the tokenizer's and the decoder's languages, and return the profile with the codes that were used."""
    known = known_codes(tokenizer)
    profile.require_direction(needs_source=bool(profile.moses_tokenize))
    if profile.directions and not profile.target_lang_code:
        return replace(profile, target_lang_code=_tag(str(profile.target_lang), known))
    if tokenizer.init_kwargs.get(TAGS_IN_SOURCES) and not (profile.source_lang_code or profile.target_lang_code):
        return profile
    if not known:
        if code := profile.source_lang_code or profile.target_lang_code:
            raise UsageError(f"This model takes no language codes, such as {code!r}. Does it need --source_prefix?")
        return profile
    target = _choose("target", profile.target_lang_code, profile.target_lang, known)
    if is_prefix_code(target):
        if profile.source_lang_code:
            raise UsageError("This model takes a code for the target only. Leave out --source_lang_code.")
        return replace(profile, target_lang_code=target)
    source = _choose("source", profile.source_lang_code, profile.source_lang, known)
    tokenizer.src_lang, tokenizer.tgt_lang = source, target
    tokenizer.init_kwargs.update(src_lang=source, tgt_lang=target)
    token = (
        tokenizer.get_lang_id(target) if hasattr(tokenizer, "get_lang_id") else tokenizer.convert_tokens_to_ids(target)
    )
    # Most models' targets begin with the code. mBART's end with it, and its decoder starts from it.
    begins_with_code = tokenizer(text_target="a")["input_ids"][0] == token
    setattr(generation_config, "forced_bos_token_id" if begins_with_code else "decoder_start_token_id", token)
    return replace(profile, source_lang_code=source, target_lang_code=target)


def require_tags(tokenizer: Any, directions: Sequence[Direction]) -> None:
    """One batch holds several directions, so each source must say its target, unless there is only one."""
    known, targets = known_codes(tokenizer), dict.fromkeys(direction.target for direction in directions)
    tags = [_tag(target, known) for target in targets]
    if (known or tags[1:]) and (None in tags or len({*tags}) < len(tags)):
        has = ", ".join([*filter(is_prefix_code, known)][:12]) or "none"
        raise UsageError(
            f"language_pairs needs a tag such as >>de<< for each target ({', '.join(targets)}), and this vocabulary "
            f"has {has}. Start from a multilingual Marian model, or from scratch."
        )


def known_codes(tokenizer: Any) -> list[str]:
    if codes := getattr(tokenizer, "supported_language_codes", None) or getattr(tokenizer, "lang_code_to_id", None):
        return list(codes)
    tokens = tokenizer.get_added_vocab() if hasattr(tokenizer, "src_lang") else ()
    return [token for token in tokens if re.fullmatch(r"[a-z]{2,3}_[A-Z]\w{1,3}", token)]


def is_prefix_code(code: str | None) -> bool:
    """Multilingual Marian reads the target's code at the start of the source."""
    return bool(code and code.startswith(">>"))


def source_prefix(profile: TextProfile) -> str:
    code = f"{profile.target_lang_code} " if is_prefix_code(profile.target_lang_code) else ""
    return code + (profile.source_prefix or "")


def _tag(language: str, known: list[str]) -> str | None:
    for form in (normalise, standard_language):
        matches = [code for code in known if is_prefix_code(code) and form(code.strip("><")) == form(language)]
        if len(matches) == 1:
            return matches[0]
    return None


def _choose(side: str, given: str | None, language: str | None, known: list[str]) -> str:
    if given:
        if matches := [code for code in known if given in (code, code.strip("><"))]:
            return matches[0]
        raise unknown_name(f"{side}_lang_code", given, known)
    for form in (normalise, base_language):
        matches = [code for code in known if language and form(code.strip("><")) == form(language)]
        if len(matches) == 1:
            return matches[0]
    likely = [code for code in known if code.strip("><").startswith(base_language(language or ""))] or known
    raise UsageError(
        f"This model is multilingual, and has no one code for {language or f'the {side} language'}. "
        f"Give --{side}_lang_code, such as {', '.join(likely[:5])}."
    )
