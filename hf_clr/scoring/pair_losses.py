"""How unlikely a model finds each given pair, for filtering a corpus."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Unpack

from ..config.values import resolve
from ..data.lines import read_lines, side_by_side
from ..decoding.hypotheses import log_probabilities
from ..decoding.options import TextOptions
from ..decoding.translator import Translator, checked_lines
from ..keywords import ProfileKeywords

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
        **profile: The model's languages and how its text is prepared, as for `Translator.load`.

    Returns:
        For each pair in order, the NLL of its target in nats per token, with the end token and without smoothing.

    Example:
        ```python
        losses = hf_clr.score("out/demo", ["Der Hund schläft."] * 2, ["The dog sleeps.", "It is raining."])
        ```
    """
    resolve(profile, TextOptions)
    sides: list[Iterable[str]] = []
    names = []
    for side, name in ((sources, "sources"), (targets, "targets")):
        if isinstance(side, str | os.PathLike):
            sides.append(read_lines(Path(side)))
            names.append(str(side))
        else:
            sides.append(checked_lines(side))
            names.append(name)
    pairs = list(side_by_side(sides, names))
    translator = Translator.load(model, device=device, **profile)
    losses = []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        losses += pair_losses(translator, pairs[start : start + _PAIRS_AT_ONCE], first_line=start + 1)
    return losses


def pair_losses(translator: Translator, pairs: Sequence[tuple[str, ...]], first_line: int = 1) -> list[float]:
    """Return each pair's loss in nats per token. `first_line` numbers the pairs in warnings."""
    limit = translator.engine.max_positions
    sources, targets = translator.encode_pairs([source for source, _ in pairs], [target for _, target in pairs])
    for line, (source, target) in enumerate(zip(sources, targets, strict=True), first_line):
        if max(len(source), len(target) + 1) > limit:
            logger.warning("Line %d is longer than the model's %d tokens. Only its start is scored.", line, limit)
    found = log_probabilities(
        translator.engine, [ids[:limit] for ids in sources], [ids[: limit - 1] for ids in targets]
    )
    losses = []
    for ids, terms in zip(targets, found, strict=True):
        was_cut = len(ids) >= limit  # A target that was cut does not end there, so its end token is not scored.
        losses.append(-fmean(terms[:-1] if was_cut else terms))
    return losses
