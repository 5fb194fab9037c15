"""Tell a multilingual model its languages. Its codes (`eng_Latn`, `>>fra<<`) are apart from a corpus's (`en-US`)."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from transformers import MarianTokenizer, NllbTokenizer

from ....errors import UsageError
from ..languages import base_language, closest_codes, is_real_language, same_language, script_of
from ..settings import Direction
from .profile import TextProfile

# Set in the configuration of a tokenizer whose corpus brought its own tags, so that no other is put before them.
TAGS_IN_SOURCES = "tags_in_sources"

_TAG = re.compile(r">>[\w-]{1,30}<<|> > [\w-]{1,30}( _ [\w-]{1,10})* < <")  # The second is as Moses splits it.
_LANGUAGE_TAG = re.compile(r">>[a-z]{2,3}([_-]\w{2,8})*<<")
# Any other tag must begin this share of the sources, since some texts quote >>like<< this.
_COMMON_SHARE, _COMMON_COUNT = 0.01, 5


def split_tag(source: str) -> tuple[str | None, str]:
    """The tag, if the source begins with one, and the rest.

    >>> split_tag(">>pt_BR<< Hello"), split_tag("> > de < < Hello"), split_tag("Hello")
    (('>>pt_BR<<', 'Hello'), ('>>de<<', 'Hello'), (None, 'Hello'))
    """
    tag = _TAG.match(source)
    return (tag[0].replace(" ", ""), source[tag.end() :].lstrip(" ")) if tag else (None, source)


def find_tags(sources: Iterable[str]) -> list[str]:
    counts = Counter(split_tag(source)[0] for source in sources)
    common = max(_COMMON_SHARE * counts.total(), _COMMON_COUNT)
    return sorted(tag for tag, count in counts.items() if tag and (_LANGUAGE_TAG.fullmatch(tag) or count >= common))


def known_tags(tokenizer: Any) -> set[str]:
    return set(getattr(tokenizer, "supported_language_codes", ()))


def apply_languages(tokenizer: Any, generation_config: Any, profile: TextProfile, vocab_size: int) -> TextProfile:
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
    to_id = getattr(tokenizer, "get_lang_id", tokenizer.convert_tokens_to_ids)
    for code in (code for code in (source, target) if to_id(code) >= vocab_size):
        raise UsageError(f"The tokenizer has the code {code}, but the model has no embedding for it.")
    # Most models' targets begin with the code. mBART's end with it, and its decoder starts from it. NLLB's older
    # tokenizer ends them with it too, though its decoder does not.
    token = to_id(target)
    begins_with_code = tokenizer(text_target="a")["input_ids"][0] == token or hasattr(tokenizer, "legacy_behaviour")
    setattr(generation_config, "forced_bos_token_id" if begins_with_code else "decoder_start_token_id", token)
    return replace(profile, source_lang_code=source, target_lang_code=target)


def missing_codes(tokenizer: Any, profile: TextProfile) -> list[str]:
    """Those of real languages that the model lacks. The tokenizers of mBART and M2M100 have fixed lists of them."""
    known = known_codes(tokenizer)
    takes_tags = is_plain_marian(tokenizer) and not tokenizer.init_kwargs.get(TAGS_IN_SOURCES)
    if not (takes_tags or isinstance(tokenizer, NllbTokenizer)) or not known or profile.directions:
        return []
    sides = ("target",) if takes_tags else ("source", "target")
    named = ((side, getattr(profile, f"{side}_lang_code"), getattr(profile, f"{side}_lang")) for side in sides)
    codes = dict.fromkeys(_choose(*each, known, may_be_new=True) for each in named)
    return [code for code in codes if code not in known]


def is_plain_marian(tokenizer: Any) -> bool:
    """Whether it has one vocabulary that ends with `<pad>`, as opus-mt's and ours have."""
    is_joint = isinstance(tokenizer, MarianTokenizer) and not tokenizer.separate_vocabs
    return is_joint and tokenizer.pad_token_id == len(tokenizer) - 1


def related_code(tokenizer: Any, language: str) -> str:
    known = known_codes(tokenizer)
    if len(matches := closest_codes(language, known)) != 1:
        raise UsageError(f"related_lang must be one of the model's languages, such as {known[0]}, not {language!r}.")
    return matches[0]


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
    return code + profile.prefix


def _tag(language: str, known: list[str]) -> str | None:
    matches = closest_codes(language, filter(is_prefix_code, known))
    return matches[0] if len(matches) == 1 else None


def _choose(side: str, given: str | None, language: str | None, known: list[str], may_be_new: bool = False) -> str:
    wanted = (given or language or "").strip("><")
    if not wanted:
        raise UsageError(f"This model is multilingual. Name the {side} language, with --{side}_lang.")
    if len(matches := closest_codes(wanted, known)) == 1:
        return matches[0]
    is_new = may_be_new and not matches and is_real_language(wanted)
    new = _new_code(wanted, is_prefix_code(known[0])) if is_new else None
    related = matches or [code for code in known if same_language(code.strip("><"), wanted)]
    if new and (new.strip("><") == wanted or not related):  # Another script of a language is added if it is spelt out.
        return new
    if related:
        raise UsageError(
            f"This model has no one code for {wanted}. Give --{side}_lang_code, from: {', '.join(related[:8])}."
        )
    raise UsageError(
        f"This model has no code for the {side} language, {wanted!r}. Its codes are like {', '.join(known[:3])}. "
        f"--{side}_lang_code can name a related language's."
    )


def _new_code(wanted: str, is_tag: bool) -> str:
    """As NLLB writes it or, as a tag, opus-mt, which leaves out a language's usual script."""
    language, script = base_language(wanted), script_of(wanted)
    if not is_tag:
        return f"{language}_{script}"
    return f">>{language}<<" if script == script_of(language) else f">>{language}_{script}<<"
