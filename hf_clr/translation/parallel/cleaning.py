"""Decide which training pairs to drop, and count them by reason."""

import re
from collections import Counter
from collections.abc import Collection

from ...errors import UsageError
from ..settings import CorpusSettings

BLANK = "blank line"
EMPTY = "an empty side"
TOO_LONG = "too long"
RATIO = "length ratio"
DUPLICATE = "duplicate"
OVERLAP = "in validation or test"

_LIKELY_CAUSES = {
    EMPTY: "Is a column wrong, or much of the file untranslated?",
    TOO_LONG: "Are the lines paragraphs? Split them into sentences, or raise --max_words.",
    RATIO: "Are the two sides out of step? If not, raise --max_length_ratio.",
}
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]{1,5}|[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]{1,2}")
_MAY_BE_UNSPACED = re.compile("[\u0e00-\u17ff\u3040-\ufaff]")


def count_words(text: str) -> int:
    """Words between spaces. In scripts without spaces, runs of a word's usual length."""
    is_spaced = text.isascii() or not _MAY_BE_UNSPACED.search(text)  # Looking costs a fraction of replacing.
    return len((text if is_spaced else _UNSPACED.sub(" w ", text)).split())


def flaw(source: str, target: str, settings: CorpusSettings) -> str | None:
    """Why a pair is unfit in itself, if it is."""
    if not (source and target):
        return EMPTY if source or target else BLANK
    shorter, longer = sorted((count_words(source), count_words(target)))
    if longer > settings.max_words:
        return TOO_LONG
    return RATIO if longer > settings.max_length_ratio * shorter else None


class Repeats:
    """Finds pairs seen before, or in the evaluation sets."""

    def __init__(self, settings: CorpusSettings, sources: Collection[str], targets: Collection[str]) -> None:
        self.drop_duplicates = settings.drop_duplicates
        self.sources, self.targets = sources, targets
        # 64-bit hashes take a tenth of the text's memory. Two of WMT's pairs collide once in two million runs.
        self.seen: set[int] = set()

    def flaw(self, source: str, target: str) -> str | None:
        if source in self.sources or target in self.targets:
            return OVERLAP
        if self.drop_duplicates:
            known = len(self.seen)
            self.seen.add(hash((source, target)))
            if len(self.seen) == known:
                return DUPLICATE
        return None


def describe(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def require_most_kept(dropped: Counter[str], kept: int, settings: CorpusSettings, which: str = "") -> None:
    """Only signs of a misread file count. Repeats are ordinary in a translation memory."""
    lost = Counter({reason: count for reason, count in dropped.items() if reason in _LIKELY_CAUSES})
    total = kept + dropped.total() - dropped[BLANK]
    if lost.total() > settings.max_dropped_share * total or (total and lost.total() == total):
        raise UsageError(
            f"Cleaning dropped {lost.total():,} of {total:,} training pairs{which}, {lost.total() / total:.0%} "
            f"({describe(lost)}). {_LIKELY_CAUSES[lost.most_common(1)[0][0]]} To go on, raise --max_dropped_share."
        )
