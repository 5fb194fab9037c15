"""Pairs in a gettext catalogue."""

from collections.abc import Iterator
from pathlib import Path

from babel.messages import Catalog, pofile

from ....data.opening import open_bytes
from ....errors import UsageError, first_line
from ..languages import closest_codes, same_language
from .columns import Columns, Pair


def read_gettext(path: Path, wanted: Columns) -> Iterator[Pair]:
    """A plural gives two pairs. Fuzzy, obsolete and empty entries are not translations."""
    try:
        with open_bytes(path) as file:
            catalogue = pofile.read_po(file, abort_invalid=True)
    except UsageError:
        raise
    except (pofile.PoFileError, ValueError, LookupError) as error:
        raise UsageError(f"Cannot read the gettext catalogue {path}: {first_line(error)}.") from error
    step, lacking = 1 if _translated_side(catalogue, path, wanted.languages) else -1, 0
    for message in filter(lambda message: message.id, catalogue):
        ids, texts = ([part] if isinstance(part, str) else [*(part or ())] for part in (message.id, message.string))
        if message.fuzzy or not any(texts):
            lacking += 1
            continue
        # With one form, it stands for any number. With more than two, only the first is sure to be the singular.
        forms = zip(ids[-1:] if len(texts) == 1 else ids, texts if len(texts) <= 2 else texts[:1], strict=False)
        for pair in filter(all, forms):
            source, target = (" ".join(side.split()) for side in pair[::step])
            yield source, target
    if lacking:
        wanted.note(path, f"passed over {lacking:,} entries that are fuzzy or untranslated")


def _translated_side(catalogue: Catalog, path: Path, languages: Pair) -> int:
    """Which of the two languages `msgstr` is in. With no header to say, `msgid` is English, as gettext advises."""
    if own := catalogue.locale_identifier:
        if len(codes := closest_codes(own, languages)) != 1:
            raise UsageError(f"The gettext catalogue {path} is in {own}, and not in {' or '.join(languages)}.")
        return languages.index(codes[0])
    if not any(is_english := [same_language(code, "en") for code in languages]):
        raise UsageError(f"The gettext catalogue {path} does not say which language it is in. Add a Language header.")
    return int(is_english[0])
