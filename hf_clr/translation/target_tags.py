"""Tags such as `>>de<<`, with which a source begins to choose the language or the style of its translation."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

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
