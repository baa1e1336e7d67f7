"""Searches on several clips that take turns, so that their queries can share a batch."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar

from cabinbench.attacks.base import Ask, Query
from cabinbench.core.errors import EngineError
from cabinbench.core.protocols import Logits

Found = TypeVar("Found")
Answer = Callable[[Sequence[Query]], Logits]


class _Abandoned(BaseException):
    """Ends a search whose answers will never come."""


class _Turns(Generic[Found]):
    """A search as a coroutine. Its thread runs only while the caller waits for it."""

    found: Found

    def __init__(self, search: Callable[[Ask], Found]) -> None:
        self._answers: SimpleQueue[Logits | BaseException] = SimpleQueue()
        self._queries: SimpleQueue[Query | BaseException | None] = SimpleQueue()
        self._thread = Thread(target=self._run, args=[search], daemon=True)
        self.query: Query | None = None
        """What it is waiting on. None once it has ended."""

    def start(self) -> None:
        self._thread.start()
        self._wait()

    def resume(self, answer: Logits | EngineError) -> None:
        self._answers.put(answer)
        self._wait()

    def abandon(self) -> None:
        self._answers.put(_Abandoned())

    def _wait(self) -> None:
        if isinstance(told := self._queries.get(), BaseException):
            raise told
        self.query = told

    def _run(self, search: Callable[[Ask], Found]) -> None:
        try:
            self.found = search(self._ask)
            self._queries.put(None)
        except BaseException as error:
            self._queries.put(error)

    def _ask(self, query: Query) -> Logits:
        self._queries.put(query)
        if isinstance(answer := self._answers.get(), BaseException):
            raise answer
        return answer


def in_lockstep(searches: Sequence[Callable[[Ask], Found]], answer: Answer) -> list[Found]:
    """`answer` is called on this thread alone, as a TensorRT engine must be."""
    every = [_Turns(search) for search in searches]
    try:
        for turns in every:
            turns.start()
        while waiting := {turns: turns.query for turns in every if turns.query is not None}:
            for turns, told in zip(waiting, _answers(list(waiting.values()), answer), strict=True):
                turns.resume(told)
    finally:
        for turns in every:
            turns.abandon()
    return [turns.found for turns in every]


def _answers(queries: list[Query], answer: Answer) -> list[Logits | EngineError]:
    try:
        return list(answer(queries))
    except EngineError as error:  # it counts only against the clip that caused it
        return [_answers([query], answer)[0] for query in queries] if queries[1:] else [error]
