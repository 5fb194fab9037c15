"""Work that one process does for all or that all share, and the random state that each must keep."""

import gc
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from ..errors import TrainingError, UsageError

Result = TypeVar("Result")


def rank_and_size() -> tuple[int, int]:
    is_launched = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_launched else (0, 1)


def largest_of_all(value: int) -> int:
    return int(value) if rank_and_size()[1] == 1 else int(_reduced([value], distributed.ReduceOp.MAX)[0])


def sum_of_all(values: list[float]) -> list[float]:
    return values if rank_and_size()[1] == 1 else _reduced(values, distributed.ReduceOp.SUM)


def _reduced(values: Sequence[float], operation: Any) -> list[float]:
    group, device = (None, "cpu") if "gloo" in distributed.get_backend() else _channel(distributed.group.WORLD)
    shared = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(shared, operation, group)
    return shared.tolist()


@cache
def _channel(world: Any) -> tuple[Any, Any]:
    """On one machine the hosts agree among themselves, so that none waits for its device.

    Between machines gloo needs a network interface of its own to be named, so the launcher's group serves.
    """
    if os.environ.get("LOCAL_WORLD_SIZE") == str(distributed.get_world_size()):
        return distributed.new_group(backend="gloo"), "cpu"
    return world, torch.accelerator.current_accelerator()


def leave_group() -> None:
    """If gloo's threads are still running when Python exits, they can abort a process that has done its work.

    They end only when nothing refers to their group, and a finished trainer does until it is collected.
    """
    _channel.cache_clear()
    gc.collect()
    distributed.destroy_process_group()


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


@contextmanager
def preserved_rng(device: torch.device) -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
