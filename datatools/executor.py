"""Running a pure function over shards of work on all cores, or on a cluster."""

import os
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Cluster(Protocol):
    """Other machines that see the same files. `pipelines.ray_cluster` provides one."""

    machines: int

    def map(self, function: Callable[[T], R], shards: Iterable[T]) -> Iterator[R]: ...

    def service(self, make: Callable[[], Callable[..., Awaitable[R]]]) -> Callable[..., Awaitable[R]]:
        """Make an async function on some machine, where it keeps its state between calls."""


cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def in_order(started: Iterable[T], window: int) -> Iterator[T]:
    """Stay `window` items ahead of the caller, so that workers are busy and memory stays flat."""
    pending: deque[T] = deque()
    for item in started:
        pending.append(item)
        if len(pending) > window:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def map_shards(
    function: Callable[[T], R], shards: Iterable[T], workers: int | None = None, *, anywhere: bool = False
) -> Iterator[R]:
    """Results in order. Local workers are threads: decoding, resizing, encoding and hashing all release the GIL.

    Work that can be pickled and repeated may run `anywhere`, which is on the cluster where one is in use.
    """
    if anywhere and (machines := cluster.get()):
        yield from machines.map(function, shards)
        return
    workers = workers or core_count()
    pool = ThreadPoolExecutor(workers)
    try:
        yield from map(Future.result, in_order((pool.submit(function, shard) for shard in shards), 3 * workers))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_items(
    function: Callable[[T], R], items: Iterable[T], shard_size: int = 16, *, anywhere: bool = False
) -> Iterator[R]:
    """`map_shards` for work that is too small to hand to a worker one item at a time."""
    shards = batches(items, shard_size)
    return chain.from_iterable(map_shards(lambda shard: [function(item) for item in shard], shards, anywhere=anywhere))


def run_coroutine(coroutine: Coroutine[Any, Any, R]) -> R:
    """`asyncio.run`, also from a notebook, whose thread has an event loop already."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)
