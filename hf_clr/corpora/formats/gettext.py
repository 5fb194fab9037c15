"""Pairs in gettext catalogues."""

import gettext
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from babel.messages import Catalog, Message, pofile

from ...data.file_kinds import uncompressed_name
from ...data.languages import (
    closest_codes,
    is_known_language,
    is_real_language,
    match_language,
    normalise,
    same_language,
    standard_language,
)
from ...data.lines import one_line, read_raw_lines, too_long
from ...data.opening import MAX_LINE_BYTES
from ...errors import UsageError, first_line
from .columns import Columns, Pair

_WHOLE_LINE = re.compile(rb'|#.*|([\w\[\]]+\s+)?".*"')
_LANGUAGE = "Language:"
_SOURCE_LANGUAGE = "X-Source-Language:"
_CHARSET = "Content-Type: *text/plain; *charset="
_HEADER_LINES = 2000  # A long list of translators may come first.
_NAMED_FOR_LANGUAGE = re.compile(r"[a-z]{2}([_-][A-Za-z]{2,4})?")
# A count whose form stands for the plural, in a language that has several.
_MANY = 5
# Words that few other languages have, and the share of messages with one that shows a catalogue to be in English.
_ENGLISH = re.compile(r"\b(the|and|with|you|this|from|cannot)\b", re.IGNORECASE)
_ENGLISH_SHARE = 0.05


def read_gettext(path: Path, wanted: Columns) -> Iterator[Pair]:
    return read_catalogues([path], path, wanted)


def read_catalogues(paths: Sequence[Path], where: Path, wanted: Columns) -> Iterator[Pair]:
    """Yield the finished translations. A plural gives two pairs, and fuzzy, obsolete and empty entries give none."""
    lacking = 0
    for path in paths:
        catalogue = _parsed(path, wanted)
        messages = [message for message in catalogue if message.id]
        side = _translated_side(path, messages, wanted)
        forms = _plural_forms(catalogue)
        for message in messages:
            pairs = [] if message.fuzzy else [pair for pair in _pairs(message, forms) if all(pair)]
            if not pairs:
                lacking += 1
            for original, translation in pairs:
                if max(len(original.encode()), len(translation.encode())) > MAX_LINE_BYTES:
                    raise too_long(f"{path}, the entry at line {message.lineno}")
                original = one_line(original)
                translation = one_line(translation)
                yield (original, translation) if side == 1 else (translation, original)
    if lacking:
        wanted.note(where, f"passed over {lacking:,} entries that are fuzzy or untranslated")


def _parsed(path: Path, wanted: Columns) -> Catalog:
    def checked_lines() -> Iterator[bytes]:
        """Yield the lines, and doubt an unquoted one: Babel takes off its last character, whatever it is."""
        for number, line in enumerate(read_raw_lines(path), 1):
            if not _WHOLE_LINE.fullmatch(line.strip()):
                wanted.doubt(f"Cannot read the gettext catalogue {path}: line {number} is not in quotation marks.")
            yield line

    try:
        # Babel would decode the header itself, with its translator's name, as UTF-8.
        return pofile.read_po(checked_lines(), charset=_header(path, _CHARSET), abort_invalid=True)
    except UsageError:
        raise
    except (pofile.PoFileError, ValueError, LookupError) as error:
        raise UsageError(f"Cannot read the gettext catalogue {path}: {first_line(error)}.") from error


def _plural_forms(catalogue: Catalog) -> tuple[int, int] | None:
    """Return the indexes of the forms for one and for many. Arabic's first form is for none."""
    with suppress(ValueError, ArithmeticError):
        form_for = gettext.c2py(catalogue.plural_expr)
        return form_for(1), form_for(_MANY)
    return None


def _pairs(message: Message, forms: tuple[int, int] | None) -> list[Pair]:
    if isinstance(message.id, str):
        return [(message.id, str(message.string or ""))]
    if not forms:
        return []
    texts = dict(enumerate(message.string or ()))
    one, many = (0, 0) if len(texts) == 1 else forms
    plural = message.id[-1], texts.get(many, "")
    if one == many:
        return [plural]
    singular = message.id[0], texts.get(one, "")
    return [singular, plural]


def _header(path: Path, field: str) -> str | None:
    """Return the word that follows a field's pattern in the header, which is ASCII in any encoding."""
    head = b"".join(islice(read_raw_lines(path), _HEADER_LINES)).decode("ascii", errors="replace")
    header = re.search(r'(?m)^msgid ""\s+msgstr((\s*".*")+)', head)
    fields = re.sub(r'"\s*"', "", header[1]) if header else ""
    found = re.search(rf'(?i)("|\\n){field} *([\w@-]+)', fields)
    return found[2] if found else None


def _stated_source(path: Path) -> str | None:
    """Return the source language that the header states, if it is a real one. Qt's tools write C for none."""
    stated = _header(path, _SOURCE_LANGUAGE)
    return stated if stated and is_real_language(stated) else None


def _language_by_name(path: Path) -> str | None:
    """Return the language that a catalogue's path gives, as de.po and de/LC_MESSAGES/shop.po do."""
    name = path.parents[1].name if path.parent.name == "LC_MESSAGES" else Path(uncompressed_name(path)).stem
    return name if _NAMED_FOR_LANGUAGE.fullmatch(name) and is_known_language(name) else None


def _translated_side(path: Path, messages: list[Message], wanted: Columns) -> int:
    """Return the side that `msgstr` is on: 0 for the source, and 1 for the target.

    With no header to say, `msgid` is English, as gettext advises.
    """
    languages = wanted.languages
    if own := _header(path, _LANGUAGE):
        codes = closest_codes(own, languages)
        if len(codes) != 1:
            raise UsageError(f"The gettext catalogue {path} is in {own}, and not in {' or '.join(languages)}.")
        side = languages.index(codes[0])
    elif any(same_language(code, "en") for code in languages):
        side = 1 if same_language(languages[0], "en") else 0
        named = _language_by_name(path)
        if named and not same_language(named, languages[side]):
            wanted.doubt(
                f"The gettext catalogue {path} is named for {named}. If it is in {languages[side]}, "
                "add a Language header that says so."
            )
    else:
        raise UsageError(f"The gettext catalogue {path} does not say which language it is in. Add a Language header.")
    _check_originals(path, messages, languages[1 - side], wanted)
    return side


def _check_originals(path: Path, messages: list[Message], language: str, wanted: Columns) -> None:
    if stated := _stated_source(path):
        if not same_language(stated, language):
            wanted.doubt(f"The gettext catalogue {path} is translated from {stated}, and not from {language}.")
    elif not same_language(language, "en"):
        english = sum(bool(_ENGLISH.search(str(message.id))) for message in messages)
        if english > _ENGLISH_SHARE * len(messages):
            wanted.doubt(
                f"The gettext catalogue {path} seems to be translated from English. "
                f"If it is from {language}, add the header X-Source-Language: {language}."
            )


def catalogues_in(languages: Pair, paths: Sequence[Path], where: Path) -> list[Path]:
    """Of a project's catalogues, return those that translate between these two languages."""
    found = {path: _header(path, _LANGUAGE) or _language_by_name(path) for path in paths}
    codes = {code for code in found.values() if code}
    if not codes:
        return list(paths)
    source, target = languages
    # Beside the others, an English catalogue has English on both sides, unless it says otherwise.
    is_one_language = len({standard_language(code) for code in codes}) == 1
    for language in (target, source):
        closest = [normalise(code) for code in match_language(language, codes, where)[:1]]
        own = [path for path, code in found.items() if code and normalise(code) in closest]
        if same_language(language, "en") and not is_one_language:
            own = [path for path in own if not same_language(_stated_source(path) or "en", "en")]
        if own:
            return own
    listed = ", ".join(sorted(codes))
    raise UsageError(f"{where} has no gettext catalogue for {source} and {target}. Its catalogues are in: {listed}.")
