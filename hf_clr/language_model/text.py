"""A text's splits, as lines."""

import logging
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

from ..corpora.cache import fingerprint
from ..corpora.splits import LIMITS, SPLITS
from ..corpora.trained_on import TrainedOn
from ..errors import UsageError
from .settings import TextSettings
from .sources import Source, find_sources, read_source

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.05


@dataclass(frozen=True)
class Text:
    """`fingerprint` stands for all that was read, before any of it was held out or cut."""

    lines: dict[str, list[str]]
    held_out: dict[str, list[str]]  # As they were drawn.
    fingerprint: str


def load_text(settings: TextSettings, learned: TrainedOn | None = None) -> Text:
    """A missing set is held out from the end of the training text, in one piece: context matters to the model.

    It loses the lines that the model has `learned` already.
    """
    lines = {split: _read(sources, settings) for split, sources in find_sources(settings).items()}
    content = fingerprint({split: fingerprint(*part) for split, part in lines.items()})
    train, held_out = lines["train"], {}
    default = max(round(_HELD_OUT_SHARE * len(train)), 1)
    for split in ("test", "validation"):
        size = default if (given := getattr(settings, f"{split}_size")) is None else given
        if split in lines and given is not None:
            logger.warning("%s_size is not used, since the text has a %s set.", split, split)
        elif split not in lines and size:
            held_out[split] = train[-size:]
            del train[-size:]
            if not (_has_words(train) and _has_words(held_out[split])):
                raise UsageError(
                    f"The text has too few lines to hold out {size} for {split}. "
                    f"Break it into more, as `fold -s` does, name a --{split}_file, or set --{split}_size (0 for none)."
                )
            if _has_words(new := [*compress(held_out[split], ~(learned or TrainedOn()).holds(held_out[split]))]):
                lines[split] = new
            else:
                logger.warning(
                    "There is no %s set: the model was trained on those lines. Name a --%s_file.", split, split
                )
    return Text({split: _cut(lines[split], split, settings) for split in SPLITS if split in lines}, held_out, content)


def load_split(settings: TextSettings, split: str) -> list[str]:
    """One split of a text that need have no other."""
    return _cut(_read(find_sources(settings, (split,))[split], settings), split, settings)


def _read(sources: list[Source], settings: TextSettings) -> list[str]:
    lines = list(chain.from_iterable(read_source(source, settings) for source in sources))
    if not _has_words(lines):
        name = sources[0] if isinstance(sources[0], Path) else f"A split of {settings.dataset_name}"
        raise UsageError(f"{name} has no words.")
    return lines


def _has_words(lines: list[str]) -> bool:
    return any(line.strip() for line in lines)


def _cut(lines: list[str], split: str, settings: TextSettings) -> list[str]:
    return lines[: getattr(settings, LIMITS[split])]
