"""Search and score token ids in batches, on any engine and any number of processes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import TYPE_CHECKING, NamedTuple

from ..runtime.progress import progress_bar
from .engine import USUAL_LENGTH_RATIO, Engine, length_limit, longest_target
from .generation import with_room_for, with_settings

if TYPE_CHECKING:
    from transformers import GenerationConfig

# How many hypotheses a search holds when its first has failed.
WIDE_SEARCH = 4


class Target(NamedTuple):
    """A translation as token ids.

    Attributes:
        is_cut: Whether it reached the limit on length.
        avoids_unknown: Whether it took the place of a translation that had the unknown token.
    """

    ids: list[int]
    is_cut: bool
    avoids_unknown: bool = False


class Hypothesis(NamedTuple):
    """A translation, with the checks that it failed (`faults`) and what else its reader should know (`notes`)."""

    text: str
    score: float = 0.0
    is_cut: bool = False
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Search:
    """What one search is to do.

    Attributes:
        generation: How it decodes.
        count: How many targets it gives for each source.
        length_ratio: The most target tokens for each of the source's.
        progress: Whether long work shows a bar.
    """

    generation: "GenerationConfig"
    count: int = 1
    length_ratio: float = USUAL_LENGTH_RATIO
    progress: bool = False


def search(engine: Engine, sources: list[list[int]], wanted: Search, unknown: int | None) -> list[list[Target]]:
    """Return each source's targets, none of which has the token `unknown`."""
    found = _search(engine, sources, wanted)
    # The token is not banned from the start, since the user is to be told that the model wanted it.
    rows = [row for row, targets in enumerate(found) if any(unknown in target.ids for target in targets)]
    if not rows:
        return found
    banned = [*(wanted.generation.suppress_tokens or ()), unknown]
    # With one beam, a model that is denied its word goes astray or loops.
    generation = with_room_for(with_settings(wanted.generation, suppress_tokens=banned), WIDE_SEARCH)
    again = _search(engine, [sources[row] for row in rows], replace(wanted, generation=generation, progress=False))
    for row, targets in zip(rows, again, strict=True):
        first_ids = [target.ids for target in found[row]]
        found[row] = [target._replace(avoids_unknown=target.ids not in first_ids) for target in targets]
    return found


def _search(engine: Engine, sources: list[list[int]], wanted: Search) -> list[list[Target]]:
    count = wanted.count
    generation = with_room_for(wanted.generation, count)
    beams = max(generation.num_beams or 1, count)

    def search_share(share: Sequence[list[int]], rank: int = 0) -> list[list[Target]]:
        chosen = engine.for_search(generation, beams * sum(map(len, share)))
        limits = [length_limit(ids, generation.max_length, wanted.length_ratio) for ids in share]
        costs = [chosen.batcher.search_cost(len(ids), limit, beams) for ids, limit in zip(share, limits, strict=True)]
        batches = chosen.batcher.run(
            lambda rows: chosen.generate([share[row] for row in rows], generation, count, wanted.length_ratio), costs
        )
        found: list[list[Target]] = [[] for _ in share]
        hidden = not wanted.progress or rank > 0
        with progress_bar(
            desc="Translating", total=len(share), unit=" lines", delay=2, leave=False, disable=hidden
        ) as bar:
            for rows, targets in batches:
                for index, ids in enumerate(targets):
                    row = rows[index // count]
                    is_cut = len(ids) >= longest_target(limits[row], generation)
                    found[row].append(Target(ids, is_cut))
                bar.update(len(rows))
        return found

    if "torch" not in sys.modules:  # Then there is only this process, and an export need not wait for the import.
        return search_share(sources)
    from ..runtime.processes import map_across_processes, rank_and_size

    rank, _ = rank_and_size()
    return map_across_processes(lambda share: search_share(share, rank), sources)


def log_probabilities(engine: Engine, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
    """Return the log-probability of each token of each target, and then of its end token."""

    def work(rows: list[int]) -> list[list[float]]:
        return engine.log_probabilities([sources[row] for row in rows], [targets[row] for row in rows])

    costs = []
    for source, target in zip(sources, targets, strict=True):
        lengths = (len(source), len(target) + 1)
        tokens = max(lengths) if engine.has_encoder else sum(lengths)
        costs.append(engine.batcher.scoring_cost(tokens))
    found: dict[int, list[float]] = {}
    for rows, batch in engine.batcher.run(work, costs):
        found.update(zip(rows, batch, strict=True))
    return [found[row] for row in range(len(sources))]


def beam_scores(engine: Engine, sources: list[list[int]], targets: list[Target], length_penalty: float) -> list[float]:
    """Return the scores that beam search ranks by: log-probability over length to the power of `length_penalty`.

    It takes a second pass, because `generate` gives its own scores only with every step's logits, and none for samples.
    """
    generation = engine.generation
    scores = []
    all_terms = log_probabilities(engine, sources, [target.ids for target in targets])
    for target, terms in zip(targets, all_terms, strict=True):
        if generation.forced_bos_token_id is not None:  # A forced token costs nothing.
            terms[0] = 0
        if target.is_cut:
            terms[-1:] = [] if generation.forced_eos_token_id is None else [0]
        scores.append(sum(terms) / max(len(terms), 1) ** length_penalty)
    return scores


def choose(parts: list[list[Hypothesis]], are_samples: bool) -> list[list[Hypothesis]]:
    """Return the best ways to take one translation of each part: those with the fewest faults, and then by score.

    >>> parts = [Hypothesis("a", -1), Hypothesis("b", -2)], [Hypothesis("c", -1), Hypothesis("d", -4)]
    >>> [[one.text for one in row] for row in choose([*parts], are_samples=False)]
    [['a', 'c'], ['b', 'c']]
    """
    if not parts:
        return [[]]
    count = len(parts[0])
    if are_samples or count == 1:  # Picking among samples would make them something else.
        return [list(row) for row in zip(*parts, strict=True)]
    # This is a beam search over the parts. Each entry holds its faults, its cost and its hypotheses so far.
    chosen: list[tuple[int, float, list[Hypothesis]]] = [(0, 0.0, [])]
    for part in parts:
        options = []
        for faults, cost, row in chosen:
            for hypothesis in part:
                options.append((faults + len(hypothesis.faults), cost - hypothesis.score, row, hypothesis))
        best = nsmallest(count, options, key=lambda option: option[:2])
        chosen = [(faults, cost, [*row, hypothesis]) for faults, cost, row, hypothesis in best]
    return [row for _, _, row in chosen]


def merge(parts: list[Hypothesis], text: str, faults: Sequence[str], notes: Sequence[str]) -> Hypothesis:
    """Return the translation of a whole, whose score is the mean of its parts'. Each warning is in it once."""
    score = sum(one.score for one in parts) / max(len(parts), 1)
    is_cut = any(one.is_cut for one in parts)
    return Hypothesis(text, score, is_cut, tuple(dict.fromkeys(faults)), tuple(dict.fromkeys(notes)))
