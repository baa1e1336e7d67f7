"""Decoding on other threads, while the caller works on what came before."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], *, ahead: int
) -> Iterator[Result]:
    """`map`, with the next few calls already running, each on its own thread.

    Nothing waits for the calls that aren't wanted after all, since one may decode hours of video.
    """
    calls = (in_background(partial(function, item)) for item in items)
    running = deque(islice(calls, ahead))
    while running:
        result = running.popleft().result()
        running.extend(islice(calls, 1))
        yield result


def in_background(function: Callable[[], Result]) -> "Future[Result]":
    """Call it on a thread that doesn't keep the program from ending."""
    future: Future[Result] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, name="cabinbench", daemon=True).start()
    return future
