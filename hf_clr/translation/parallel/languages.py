"""Match a language code against those that a corpus uses."""

import re
from collections.abc import Iterable

from babel import Locale
from babel.core import get_global

from ...errors import UsageError

# Here a region stands for a script, so a bare code says nothing about whether it goes with a regional one.
_SEVERAL_SCRIPTS = ("zh", "sr")


def normalise(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def base_language(code: str) -> str:
    return normalise(code).split("-")[0]


def standard_language(code: str) -> str:
    """The one code that CLDR uses for a language.

    >>> [standard_language(code) for code in ("de-AT", "ger", "deu_Latn", "cmn")]
    ['de', 'de', 'de', 'zh']
    """
    base = base_language(code)
    return base_language(get_global("language_aliases").get(base, base))


def same_language(first: str, second: str) -> bool:
    return standard_language(first) == standard_language(second)


def names_language(word: str, code: str) -> bool:
    """Whether a word is a code of that language, or its name in English."""
    is_code = bool(re.fullmatch(r"[a-z]{2,3}(-\w{2,4})*", normalise(word)))
    name = Locale("en").languages.get(standard_language(code), "")
    return same_language(word, code) if is_code else bool(name) and word.lower() == name.lower()


def script_of(code: str) -> str | None:
    """The script that a code names, or else its language's usual one.

    >>> script_of("khm"), script_of("ja-JP"), script_of("zh_Latn")
    ('Khmr', 'Jpan', 'Latn')
    """
    usual = get_global("likely_subtags").get(standard_language(code), "")
    subtags = [*normalise(code).split("-")[1:2], *normalise(usual).split("-")[1:2]]
    return next((subtag.title() for subtag in subtags if len(subtag) == 4 and subtag.isalpha()), None)


def is_variant(code: str, wanted: str) -> bool:
    """Whether one is the other, or the other with a region or a script, as de-DE is de."""
    shorter, longer = sorted([normalise(code), normalise(wanted)], key=len)
    return bool(re.fullmatch(rf"{re.escape(shorter)}(-([a-z]{{2}}|\d{{3}}|han[st]|latn|cyrl|arab))*", longer))


def match_language(wanted: str, found: Iterable[str], where: object) -> list[str]:
    """Those of `found` that stand for `wanted`, the closest first. Two regions of a language are never merged."""
    variants = sorted({code for code in found if is_variant(code, wanted)})
    exact = [code for code in variants if normalise(code) == normalise(wanted)]
    others = [code for code in variants if code not in exact]
    is_one = len({normalise(code) for code in others}) <= 1
    if exact:
        return exact + others if is_one and base_language(wanted) not in _SEVERAL_SCRIPTS else exact
    if not is_one:
        raise UsageError(
            f"{where} has several kinds of {wanted!r}: {', '.join(others)}. Name one in --source_lang or --target_lang."
        )
    return others
