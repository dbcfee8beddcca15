"""Working ahead on other threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, repeat
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int, start_worker: Callable[[], None] | None = None
) -> Generator[R, None, None]:
    """`map` on `workers` threads. With none, or for a single item, it runs on the caller's."""
    items = iter(items)
    first = list(islice(items, 2 if workers else 0))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    items = chain(iter(first), items)
    del first  # or the first two would be held to the end
    pool = ThreadPoolExecutor(workers, initializer=start_worker)
    pending = deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """`items`, each made on another thread while the one before is in use. None of them may be None."""
    results = ordered_map(lambda source: next(source, None), repeat(items), 1)
    try:
        while (item := next(results)) is not None:
            yield item
    finally:
        results.close()
