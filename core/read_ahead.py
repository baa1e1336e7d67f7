"""Decoding on a thread of its own, while the caller works on what came before."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(
    items: Iterable[Item], *, size: int, ahead: int
) -> Generator[list[Item], None, None]:
    """Yield lists of `size` items, of which a thread keeps `ahead` more ready.

    Close the generator to stop that thread early.
    """
    source: Iterator[Item] = iter(items)
    pool = ThreadPoolExecutor(1)
    try:
        waiting = deque(pool.submit(list, islice(source, size)) for _ in range(ahead))
        while ready := waiting.popleft().result():
            waiting.append(pool.submit(list, islice(source, size)))
            yield ready
    finally:
        pool.shutdown(cancel_futures=True)
