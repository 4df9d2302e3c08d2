"""A threaded `map` with bounded prefetching, and other helpers for sequences."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threaded_map(
    job: Callable[[Item], Result], items: Iterable[Item], workers: int = 8, depth: int = 0
) -> Iterator[Result]:
    """`map` on threads, in order. It works ahead by `depth` items, or two per worker. No workers means no threads."""
    workers = min(workers, cores())
    if workers == 0:
        yield from map(job, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(job, item))
            if len(pending) > max(depth, 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def evenly_spaced(items: list[Item], most: int) -> list[Item]:
    """At most `most` of the items, evenly spaced."""
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]


def threads_for(count: int, workers: int) -> int:
    """How many threads to spread this many items over."""
    return max(1, min(count, workers, cores()))
