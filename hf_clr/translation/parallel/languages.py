"""Match a language code against those that a corpus uses."""

import re
from collections.abc import Iterable

from ...errors import UsageError

# Here a region stands for a script, so a bare code says nothing about whether it goes with a regional one.
_SEVERAL_SCRIPTS = ("zh", "sr")


def normalise(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def base_language(code: str) -> str:
    return normalise(code).split("-")[0]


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
