"""Running a pure function over shards of work on all cores."""

import os
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_shards(function: Callable[[T], R], shards: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Results in order, with only a few shards in flight, so that memory stays flat.

    The workers are threads: decoding, resizing, encoding and hashing all release the GIL.
    """
    workers = workers or core_count()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for shard in shards:
            pending.append(pool.submit(function, shard))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_items(function: Callable[[T], R], items: Iterable[T], shard_size: int = 16) -> Iterator[R]:
    """`map_shards` for work that is too small to hand to a thread one item at a time."""
    shards = batches(items, shard_size)
    return chain.from_iterable(map_shards(lambda shard: [function(item) for item in shard], shards))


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
