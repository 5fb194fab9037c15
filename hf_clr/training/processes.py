"""Work that one process does for all, or that all share."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
from torch import distributed

from ..errors import TrainingError, UsageError

Result = TypeVar("Result")


def rank_and_size() -> tuple[int, int]:
    is_launched = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_launched else (0, 1)


def largest_of_all(value: int) -> int:
    """Agreed between the hosts, so that no process waits for its device."""
    if rank_and_size()[1] == 1:
        return int(value)
    shared = torch.tensor(int(value), device="cpu")
    distributed.all_reduce(shared, distributed.ReduceOp.MAX, _host_group(distributed.group.WORLD))
    return int(shared)


def sum_of_all(values: list[float]) -> list[float]:
    if rank_and_size()[1] == 1:
        return values
    shared = torch.tensor(values, dtype=torch.float64, device="cpu")
    distributed.all_reduce(shared, group=_host_group(distributed.group.WORLD))
    return shared.tolist()


@cache
def _host_group(world: Any) -> Any:
    return world if "gloo" in distributed.get_backend() else distributed.new_group(backend="gloo")


def on_main_process(work: Callable[[], Result]) -> Result:
    """Run `work` once. Every process gets its result, or its error."""
    rank, size = rank_and_size()
    if size == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank == 0:
        try:
            outcome[0] = work()
        except (UsageError, TrainingError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def map_across_processes(work: Callable[[Sequence[Any]], list[Result]], items: Sequence[Any]) -> list[Result]:
    """Deal the items out, and give every process all the results, in order."""
    rank, size = rank_and_size()
    if size == 1:
        return work(items)
    shares: list[Any] = [None] * size
    distributed.all_gather_object(shares, work(items[rank::size]))
    return [shares[index % size][index // size] for index in range(len(items))]
