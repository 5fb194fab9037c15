"""Search and score token ids in batches, on any engine and any number of processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from heapq import nsmallest
from typing import Any, NamedTuple

from tqdm.auto import tqdm
from transformers import GenerationConfig

from ....runtime.processes import map_across_processes, rank_and_size
from .engine import Engine, length_limit, longest_target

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


@contextmanager
def changed(generation: GenerationConfig, **settings: Any) -> Iterator[None]:
    """Decode with other settings for a while."""
    stock = {name: getattr(generation, name) for name in settings}
    vars(generation).update(settings)
    try:
        yield
    finally:
        vars(generation).update(stock)


def search(
    engine: Engine, sources: list[list[int]], count: int, ratio: float, unknown: int | None, progress: bool
) -> list[list[Target]]:
    """Return `count` targets for each source, none of which has the token `unknown`. `ratio` limits their length."""
    generation = engine.generation
    with _beams_for(generation, count):
        found = _search(engine, sources, count, ratio, progress)
    # The token is not banned from the start, since the user is to be told that the model wanted it.
    rows = [row for row, targets in enumerate(found) if any(unknown in target.ids for target in targets)]
    if rows:
        # With one beam, a model that is denied its word goes astray or loops.
        banned = [*(generation.suppress_tokens or ()), unknown]
        with _beams_for(generation, max(count, WIDE_SEARCH)), changed(generation, suppress_tokens=banned):
            again = _search(engine, [sources[row] for row in rows], count, ratio, progress=False)
        for row, targets in zip(rows, again, strict=True):
            clean = [target.ids for target in found[row]]
            found[row] = [target._replace(avoids_unknown=target.ids not in clean) for target in targets]
    return found


def _beams_for(generation: GenerationConfig, count: int) -> AbstractContextManager[None]:
    """Widen the beam to hold `count` hypotheses. Plain sampling needs none."""
    beams = generation.num_beams or 1
    is_wide_enough = beams >= count or (generation.do_sample and beams == 1)
    return changed(generation, num_beams=generation.num_beams if is_wide_enough else count)


def _search(engine: Engine, sources: list[list[int]], count: int, ratio: float, progress: bool) -> list[list[Target]]:
    generation = engine.generation
    max_length, beams = min(generation.max_length, engine.max_positions), max(generation.num_beams or 1, count)

    def search_share(share: Sequence[list[int]]) -> list[list[Target]]:
        limits = [length_limit(ids, max_length, ratio) for ids in share]
        costs = [engine.batcher.search_cost(len(ids), limit, beams) for ids, limit in zip(share, limits, strict=True)]
        batches = engine.batcher.run(
            lambda rows: engine.generate([share[row] for row in rows], max_length, count, ratio), costs
        )
        found: list[list[Target]] = [[] for _ in share]
        hidden = not progress or rank_and_size()[0] > 0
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
    generation, scores = engine.generation, []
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
