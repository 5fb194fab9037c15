"""A run that release 0.1 began must resume on the very pairs and tokens that it began with."""

from ..settings import CorpusSettings


class FirstReleaseSettings(CorpusSettings):
    """Reads a corpus as release 0.1 did, with the faults that a new run is spared.

    NaN, booleans and repeated headers are text, and a `</s>` is the token. A table with no header is cut at its
    commonest separator. Two sides that are both named are read twice, and a pattern gives only its first `.txt` table.
    A standard split may lack documents.
    """


def is_first_release(settings: CorpusSettings) -> bool:
    return isinstance(settings, FirstReleaseSettings)
