"""Search and score token ids in batches, on any engine and any number of processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import NamedTuple

from tqdm.auto import tqdm
from transformers import GenerationConfig

from ..runtime.processes import map_across_processes, rank_and_size
from .engine import USUAL_LENGTH_RATIO, Engine, length_limit, longest_target
from .generation import with_room_for, with_settings

# How many hypotheses a search holds when its first has failed.
WIDE_SEARCH = 4


class Target(NamedTuple):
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

    generation: GenerationConfig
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
        clean = [target.ids for target in found[row]]
        found[row] = [target._replace(avoids_unknown=target.ids not in clean) for target in targets]
    return found


def _search(engine: Engine, sources: list[list[int]], wanted: Search) -> list[list[Target]]:
    count = wanted.count
    generation = with_room_for(wanted.generation, count)
    beams = max(generation.num_beams or 1, count)

    def search_share(share: Sequence[list[int]]) -> list[list[Target]]:
        limits = [length_limit(ids, generation.max_length, wanted.length_ratio) for ids in share]
        costs = [engine.batcher.search_cost(len(ids), limit, beams) for ids, limit in zip(share, limits, strict=True)]
        batches = engine.batcher.run(
            lambda rows: engine.generate([share[row] for row in rows], generation, count, wanted.length_ratio), costs
        )
        found: list[list[Target]] = [[] for _ in share]
        hidden = not wanted.progress or rank_and_size()[0] > 0
        with tqdm(desc="Translating", total=len(share), unit=" lines", delay=2, leave=False, disable=hidden) as bar:
            for rows, targets in batches:
                for index, ids in enumerate(targets):
                    row = rows[index // count]
                    found[row].append(Target(ids, len(ids) >= longest_target(limits[row], generation)))
                bar.update(len(rows))
        return found

    return map_across_processes(search_share, sources)


def log_probabilities(engine: Engine, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
    """Of each token of each target, and then of the end token."""

    def work(rows: list[int]) -> list[list[float]]:
        return engine.log_probabilities([sources[row] for row in rows], [targets[row] for row in rows])

    pairs = zip(sources, targets, strict=True)
    length: Callable[[list[int]], int] = max if engine.has_encoder else sum
    costs = [engine.batcher.scoring_cost(length([len(source), len(target) + 1])) for source, target in pairs]
    found = {row: one for rows, batch in engine.batcher.run(work, costs) for row, one in zip(rows, batch, strict=True)}
    return [found[row] for row in range(len(sources))]


def beam_scores(engine: Engine, sources: list[list[int]], targets: list[Target], length_penalty: float) -> list[float]:
    """What beam search ranks by: a target's log-probability over its length to the power of `length_penalty`.

    It takes a second pass, because `generate` gives its own scores only with every step's logits, and none for samples.
    """
    generation = engine.generation
    scores = []
    for target, terms in zip(targets, log_probabilities(engine, sources, [each.ids for each in targets]), strict=True):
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
        return [[*row] for row in zip(*parts, strict=True)]
    chosen: list[tuple[int, float, list[Hypothesis]]] = [(0, 0.0, [])]
    for part in parts:
        options = (
            (faults + len(one.faults), cost - one.score, row, one) for faults, cost, row in chosen for one in part
        )
        best = nsmallest(count, options, key=lambda option: option[:2])
        chosen = [(faults, cost, [*row, one]) for faults, cost, row, one in best]
    return [row for _, _, row in chosen]


def merge(parts: list[Hypothesis], text: str, faults: Sequence[str], notes: Sequence[str]) -> Hypothesis:
    """Return the translation of a whole, whose score is the mean of its parts'. Each warning is in it once."""
    score = sum(one.score for one in parts) / max(len(parts), 1)
    is_cut = any(one.is_cut for one in parts)
    return Hypothesis(text, score, is_cut, tuple(dict.fromkeys(faults)), tuple(dict.fromkeys(notes)))
