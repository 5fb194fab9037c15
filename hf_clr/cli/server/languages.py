"""The codes by which clients know the served languages, and the direction that a request means."""

from collections.abc import Collection, Sequence
from typing import TypedDict

from ...data.direction import Direction
from ...data.languages import closest_codes, language_name, normalise, same_script, standard_language
from .limits import Refusal

AUTO = "auto"


class Language(TypedDict):
    code: str
    name: str
    targets: list[str]


def public_code(code: str, served: Collection[str]) -> str:
    """Return a language's plain code, which clients look for, unless that would hide its region or its script.

    >>> [public_code(code, ["deu_Latn", "pt_BR", "pt-PT", "zho_Hant"]) for code in ("deu_Latn", "pt_BR", "zho_Hant")]
    ['de', 'pt-BR', 'zh-Hant']
    """
    language = standard_language(code)
    kinds = {tuple(_subtags(each)) for each in served if standard_language(each) == language}
    if len(kinds) == 1 and same_script(code, language):
        return language
    return "-".join([language, *_subtags(code)])


def list_languages(directions: Collection[Direction]) -> list[Language]:
    """Return the answer to `/languages`. It has those that are only targets too, since Weblate reads only the codes."""
    languages: list[Language] = []
    for code in sorted({code for direction in directions for code in direction}):
        kind = code.partition("-")[2]
        name = f"{language_name(code)} ({kind})" if kind else language_name(code)
        targets = sorted(each.target for each in directions if each.source == code)
        languages.append({"code": code, "name": name, "targets": targets})
    return languages


def choose_direction(source: str, target: str, directions: Sequence[Direction]) -> Direction:
    """Return the one direction that these codes can mean. No language is detected: `auto` only stands for any."""
    targets = closest_codes(target, {each.target for each in directions})
    fitting = [each for each in directions if each.target in targets]
    if source != AUTO:
        sources = closest_codes(source, {each.source for each in fitting})
        fitting = [each for each in fitting if each.source in sources]
    if not fitting:
        raise Refusal(f"{source} to {target} is not supported. This server translates {in_words(directions)}.")
    if len(fitting) > 1:
        raise Refusal(f"{source} to {target} could mean {in_words(fitting)}. Name the languages of one.")
    return fitting[0]


def in_words(directions: Collection[Direction]) -> str:
    return ", ".join(f"{each.source} to {each.target}" for each in directions)


def _subtags(code: str) -> list[str]:
    """Return a code's script and region, spelt as in `zh-Hant-TW`."""
    return [each.upper() if len(each) == len("TW") else each.title() for each in normalise(code).split("-")[1:]]
