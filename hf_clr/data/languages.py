"""Language codes and scripts, by CLDR's data, and each language's Moses tokens."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

from babel import Locale
from babel.core import get_global

from ..errors import UsageError

# Here a region stands for a script, so a bare code says nothing about whether it goes with a regional one.
_SEVERAL_SCRIPTS = ("zh", "sr")
# The scripts that put no spaces between words, by their ISO 15924 codes. In the first, a character is about a syllable.
UNSPACED_SYLLABIC_SCRIPTS = ("Hani", "Hira", "Kana", "Bopo", "Yiii")
UNSPACED_ALPHABETS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Tale", "Talu", "Tavt", "Java", "Bali", "Bugi")
UNSPACED_SCRIPTS = (*UNSPACED_SYLLABIC_SCRIPTS, *UNSPACED_ALPHABETS)
# Files and columns are often called so, and each of these words is some language's code too.
_NAMES_OF_SIDES = ("src", "tgt", "trg", "ref", "und")
# The lengths of a code's subtags, as in zh-Hant-TW.
_SCRIPT_LETTERS = 4
_REGION_LETTERS = 2


def characters_of(scripts: Iterable[str]) -> str:
    """Return the content of a character class, for the `regex` package, that matches these scripts."""
    return "".join(rf"\p{{{script}}}" for script in scripts)


UNSPACED = characters_of(UNSPACED_SCRIPTS)


def normalise(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def base_language(code: str) -> str:
    return normalise(code).split("-")[0]


def standard_language(code: str) -> str:
    """Return the one code that CLDR uses for a language.

    >>> [standard_language(code) for code in ("de-AT", "ger", "deu_Latn", "cmn")]
    ['de', 'de', 'de', 'zh']
    """
    base = base_language(code)
    return base_language(get_global("language_aliases").get(base, base))


def same_language(first: str, second: str) -> bool:
    return standard_language(first) == standard_language(second)


def names_language(word: str, code: str) -> bool:
    """Return whether a word is a code of that language, or its name in English."""
    is_code = bool(re.fullmatch(r"[a-z]{2,3}(-\w{2,4})*", normalise(word)))
    return same_language(word, code) if is_code else word.lower() == language_name(code).lower()


def language_name(code: str) -> str:
    """Return a language's name in English. A language that CLDR does not know keeps its code."""
    return Locale("en").languages.get(standard_language(code), code)


def is_known_language(code: str) -> bool:
    return standard_language(code) in Locale("en").languages


def is_real_language(code: str) -> bool:
    """Return whether CLDR has the language among its 7,000 or so, and knows any script that the code names.

    >>> [is_real_language(code) for code in ("bzd", "bzd_Latn", "bzd_Latm", "xx", "german")]
    [True, True, False, False, False]
    """
    is_listed = standard_language(code) in get_global("likely_subtags")
    return is_listed and base_language(code) not in _NAMES_OF_SIDES and script_of(code) in Locale("en").scripts


def script_of(code: str) -> str | None:
    """Return the script that a code names, or else its language's usual one.

    >>> script_of("khm"), script_of("ja-JP"), script_of("zh_Latn"), script_of("zh-TW")
    ('Khmr', 'Jpan', 'Latn', 'Hant')
    """
    likely = get_global("likely_subtags")
    language = standard_language(code)
    usual = likely.get(f"{language}_{_region(code).upper()}") or likely.get(language, "")
    subtags = _subtags(code)[:1] + _subtags(usual)[:1]
    script = next((subtag.title() for subtag in subtags if len(subtag) == _SCRIPT_LETTERS and subtag.isalpha()), None)
    return "Kore" if script == "Hang" else script


def same_script(first: str, second: str) -> bool:
    """Return whether two codes have the same script, or the script of either is unknown."""
    return len({script_of(first), script_of(second)} - {None}) < 2


def _subtags(code: str) -> list[str]:
    """Return what follows the language in a code, such as its script and its region."""
    return normalise(code).split("-")[1:]


def _region(code: str) -> str:
    """Return the region that a code names or implies, as Dari's `prs` does Afghanistan, or else an empty string."""
    alias = get_global("language_aliases").get(base_language(code), "")
    subtags = _subtags(code) + _subtags(alias)
    return next((subtag for subtag in subtags if len(subtag) == _REGION_LETTERS or subtag.isdecimal()), "")


def closest_codes(wanted: str, codes: Iterable[str]) -> list[str]:
    """Return the model's codes that are closest to `wanted`, by CLDR's data and never by their spelling.

    >>> nllb = ["fao_Latn", "pes_Arab", "prs_Arab", "zho_Hans", "zho_Hant", "srp_Cyrl"]
    >>> [closest_codes(code, nllb) for code in ("fa", "fa-AF", "zh-TW", "sr-Latn")]
    [['pes_Arab'], ['prs_Arab'], ['zho_Hant'], []]
    """
    bare = {code: code.strip("><_") for code in codes}
    if exact := [code for code in bare if normalise(bare[code]) == normalise(wanted)]:
        return exact
    related = [code for code in bare if same_language(bare[code], wanted)]
    # A code of one word asks for no script in particular, so the model's only one serves.
    takes_any_script = len(related) == 1 and base_language(wanted) == normalise(wanted)
    # The best code has the wanted region, or else no region, and then the wanted spelling of the language.
    ranks = {
        code: (
            _region(bare[code]) != _region(wanted),
            bool(_region(bare[code])),
            base_language(bare[code]) != base_language(wanted),
        )
        for code in related
        if takes_any_script or same_script(bare[code], wanted)
    }
    return [code for code, rank in ranks.items() if rank == min(ranks.values())]


def is_variant(code: str, wanted: str) -> bool:
    """Return whether one code is the other, perhaps with a region or a script, as de-DE is de."""
    shorter, longer = sorted([normalise(code), normalise(wanted)], key=len)
    return bool(re.fullmatch(rf"{re.escape(shorter)}(-([a-z]{{2}}|\d{{3}}|han[st]|latn|cyrl|arab))*", longer))


def match_language(wanted: str, found: Iterable[str], where: object) -> list[str]:
    """Return the `found` codes that stand for `wanted`, the closest first. Two regions are never merged."""
    variants = sorted({code for code in found if is_variant(code, wanted)})
    exact = [code for code in variants if normalise(code) == normalise(wanted)]
    others = [code for code in variants if code not in exact]
    is_one_variant = len({normalise(code) for code in others}) <= 1
    if exact:
        if is_one_variant and base_language(wanted) not in _SEVERAL_SCRIPTS:
            return exact + others
        return exact
    if not is_one_variant:
        raise UsageError(
            f"{where} has several kinds of {wanted!r}: {', '.join(others)}. Name one in --source_lang or --target_lang."
        )
    return others


def composed(text: str) -> str:
    """Return the text in Unicode's form NFC, in which a letter and its accent are one character, as when typed."""
    return unicodedata.normalize("NFC", text)


def preparer(
    language: str, moses: bool | None, lowercase: bool | None, compose: bool | None = None
) -> Callable[[str], str]:
    """Return the function that makes a sentence what the model is trained on."""
    tokenize = moses_tokenizer(language) if moses else str.strip

    def prepare(text: str) -> str:
        tokens = tokenize(composed(text) if compose else text)
        return tokens.lower() if lowercase else tokens

    return prepare


@cache
def moses_tokenizer(language: str) -> Callable[[str], str]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer = MosesPunctNormalizer(base_language(language))
    tokenizer = MosesTokenizer(base_language(language))
    return lambda text: tokenizer.tokenize(normalizer.normalize(text), return_str=True, escape=False)


@cache
def moses_detokenizer(language: str) -> Callable[[str], str]:
    from sacremoses import MosesDetokenizer

    detokenizer = MosesDetokenizer(base_language(language))
    return lambda text: detokenizer.detokenize(text.split(), unescape=False)
