"""Find the numbers of a sentence that its translation has lost, however each language writes them."""

from collections import Counter

import regex

_DIGIT = regex.compile(r"\d")
_THOUSANDS = r"\d{{1,3}}(?:(?P<mark>[{}])(?:\d\d(?P=mark))*\d{{3}}(?:(?P=mark)\d{{3}})*+(?!\d))"
_MARKS = ",.'’٬"
_SPACES = " \xa0\u202f\u2009"
# A number has its fraction, and an hour its minutes. The parts of a date or a version are numbers of their own.
_NUMBER = r"(?P<is_part>(?<=\d[.,]))?+(?P<whole>{}|\d++)(?(is_part)|(?:[.,:٫](?P<fraction>\d++)(?![.,]\d))?)"
# Digits with spaces between them are one number or several, so a text is read in both ways.
_READINGS = [regex.compile(_NUMBER.format(_THOUSANDS.format(marks))) for marks in (_MARKS + _SPACES, _MARKS)]
_AFTERNOON = regex.compile(r" ?p\.? ?m\b", regex.IGNORECASE)
_NOON = 12
# Chinese, Japanese and Korean count in ten thousands, so that 3 million is 300万.
_MYRIADS = regex.compile(r"\d ?[万萬亿億兆만억조]")


def lost_numbers(source: str, translation: str) -> list[str]:
    """Return the source's numbers, as it writes them, that the translation lacks.

    >>> lost_numbers("1,234.50 for 7, at 5 pm", "1 234,50 für 7, um 17:00 Uhr")
    []
    >>> lost_numbers("1,234,567.89 for 7 or 7", "1 234.67.89 für 7")
    ['1,234,567.89', '7']
    """
    if not _DIGIT.search(source):
        return []
    ignores_scale = bool(_MYRIADS.search(source) or _MYRIADS.search(translation))
    losses = []
    for source_reading in _READINGS:
        wanted = list(source_reading.finditer(source))
        for translation_reading in _READINGS:
            found = list(translation_reading.finditer(translation))
            losses.append(_lost(wanted, found, ignores_scale))
    return min(losses, key=len)


def _lost(wanted: list[regex.Match], found: list[regex.Match], ignores_scale: bool) -> list[str]:
    available = Counter(value for number in found for value in _values(number, ignores_scale))
    lost = []
    for number in wanted:
        for value in _values(number, ignores_scale):
            if available[value]:
                available[value] -= 1
                break
        else:
            lost.append(number[0])
    return lost


def _values(number: regex.Match, ignores_scale: bool) -> list[str]:
    """Return what a number may mean, in ASCII digits: an hour of the afternoon is also that of the 24-hour clock."""
    whole = _ascii(number["whole"])
    fraction = _ascii(number["fraction"] or "").rstrip("0")
    if ignores_scale:
        return [(whole + fraction).strip("0") + "."]
    if len(whole) == 2:  # A day or an hour may have a zero before it.
        whole = whole.removeprefix("0")
    wholes = [whole]
    if len(whole) <= 2 and _AFTERNOON.match(number.string, number.end()):
        wholes.insert(0, str(int(whole) + _NOON))
    return [f"{each}.{fraction}" for each in wholes]


def _ascii(digits: str) -> str:
    return "".join(str(int(digit)) for digit in digits if digit.isdecimal())
