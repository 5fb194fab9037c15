"""Search and score token ids in batches, on any engine and any number of processes."""

from collections.abc import Callable, Sequence
from heapq import nlargest
from typing import NamedTuple

from tqdm.auto import tqdm

from ....runtime.processes import map_across_processes, rank_and_size
from .engine import Engine, length_limit, longest_target


class Target(NamedTuple):
    ids: list[int]
    is_cut: bool


class Hypothesis(NamedTuple):
    text: str
    score: float = 0.0
    is_cut: bool = False


def search(engine: Engine, sources: list[list[int]], count: int, progress: bool) -> list[list[Target]]:
    """`count` targets for each source."""
    generation = engine.generation
    max_length, beams = min(generation.max_length, engine.max_positions), max(generation.num_beams or 1, count)

    def search_share(share: Sequence[list[int]]) -> list[list[Target]]:
        limits = [length_limit(ids, max_length) for ids in share]
        costs = [engine.batcher.search_cost(len(ids), limit, beams) for ids, limit in zip(share, limits, strict=True)]
        batches = engine.batcher.run(
            lambda rows: engine.generate([share[row] for row in rows], max_length, count), costs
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
    for target, terms in zip(targets, log_probabilities(engine, sources, [ids for ids, _ in targets]), strict=True):
        if generation.forced_bos_token_id is not None:  # A forced token costs nothing.
            terms[0] = 0
        if target.is_cut:
            terms[-1:] = [] if generation.forced_eos_token_id is None else [0]
        scores.append(sum(terms) / max(len(terms), 1) ** length_penalty)
    return scores


def combine(parts: list[list[Hypothesis]], join: Callable[[list[str]], str], are_samples: bool) -> list[Hypothesis]:
    """Translations of a whole from those of its parts, best first, each with the mean of its parts' scores.

    >>> parts = [Hypothesis("a", -1), Hypothesis("b", -2)], [Hypothesis("c", -1), Hypothesis("d", -4)]
    >>> [(one.text, one.score) for one in combine([*parts], " ".join, are_samples=False)]
    [('a c', -1.0), ('b c', -1.5)]
    """
    if not parts:
        return [Hypothesis(join([]))]
    count = len(parts[0])
    if are_samples or count == 1:  # Picking among samples would make them something else.
        chosen = [(sum(one.score for one in row), [*row]) for row in zip(*parts, strict=True)]
    else:
        chosen = [(0.0, [])]
        for part in parts:
            options = ((total + one.score, row, one) for total, row in chosen for one in part)
            chosen = [(total, [*row, one]) for total, row, one in nlargest(count, options, lambda option: option[0])]
    return [
        Hypothesis(join([one.text for one in row]), total / len(parts), any(one.is_cut for one in row))
        for total, row in chosen
    ]
