"""How unlikely a model finds each given pair, for filtering a corpus."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Unpack

from ..corpora.lines import read_lines
from ..errors import UsageError
from ..keywords import ProfileKeywords
from .decoding import Translator
from .decoding.search import log_probabilities
from .decoding.translator import checked_lines
from .decoding_settings import refuse_unknown

logger = logging.getLogger(__name__)

_PAIRS_AT_ONCE = 10_000


def score(
    model: str | Path,
    sources: str | Path | Iterable[str],
    targets: str | Path | Iterable[str],
    *,
    device: str | None = None,
    **profile: Unpack[ProfileKeywords],
) -> list[float]:
    """Give each pair's loss under a model, as `hf-clr score` does. Misaligned and noisy pairs have the highest.

    Args:
        model: A run's folder, a checkpoint, an export or a Hub id.
        sources: The source sentences, or a file with one on each line.
        targets: Their translations, likewise.
        device: As torch names it. By default, an accelerator if there is one.
        **profile: Languages and preparation, as for `Translator.load`.

    Returns:
        For each pair in order, the NLL of its target in nats per token, with the end token and without smoothing.

    Example:
        ```python
        losses = hf_clr.score("out/demo", ["Der Hund schläft."] * 2, ["The dog sleeps.", "It is raining."])
        ```
    """
    refuse_unknown(profile, ProfileKeywords)
    sides, names = [], []
    for side, name in ((sources, "sources"), (targets, "targets")):
        sides.append(read_lines(Path(side)) if isinstance(side, str | os.PathLike) else checked_lines(side))
        names.append(str(side) if isinstance(side, str | os.PathLike) else name)
    pairs = list(paired(*sides, names=names))
    translator = Translator.load(model, device=device, **profile)
    starts = range(0, len(pairs), _PAIRS_AT_ONCE)
    return [loss for at in starts for loss in pair_losses(translator, pairs[at : at + _PAIRS_AT_ONCE], at + 1)]


def paired(*sides: Iterable[str], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Line for line. One side may go on with blank lines, as an editor leaves them."""
    counts, is_uneven = [0, 0], False
    for pair in zip_longest(*sides):
        counts = [count + (line is not None) for count, line in zip(counts, pair, strict=True)]
        if None not in pair:
            yield pair[0], pair[1]
        else:
            is_uneven |= any(line and line.strip() for line in pair)
    if is_uneven:
        raise UsageError(f"Line counts differ: {names[0]} has {counts[0]:,} and {names[1]} has {counts[1]:,}.")


def pair_losses(translator: Translator, pairs: Sequence[tuple[str, str]], first_line: int = 1) -> list[float]:
    """`first_line` numbers the pairs in warnings."""
    limit = translator.engine.max_positions
    sources, targets = translator.encode_pairs([source for source, _ in pairs], [target for _, target in pairs])
    for line, (source, target) in enumerate(zip(sources, targets, strict=True), first_line):
        if max(len(source), len(target) + 1) > limit:
            logger.warning("Line %d is longer than the model's %d tokens. Only its start is scored.", line, limit)
    found = log_probabilities(
        translator.engine, [ids[:limit] for ids in sources], [ids[: limit - 1] for ids in targets]
    )
    return [-fmean(terms[:-1] if len(ids) >= limit else terms) for ids, terms in zip(targets, found, strict=True)]
