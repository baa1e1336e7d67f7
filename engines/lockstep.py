"""Searches on several clips that take turns, so that their queries can share a batch."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any, TypeVar

from cabinbench.attacks.base import Query
from cabinbench.core.errors import EngineError
from cabinbench.core.protocols import Logits

Found = TypeVar("Found")


class _Abandoned(BaseException):
    """Ends a search whose answers will never come."""


class _Turns(Thread):
    """A search as a coroutine. Its thread runs only while the caller waits for it."""

    def __init__(self, search: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self._search = search
        self.answers: SimpleQueue[Logits | BaseException] = SimpleQueue()
        self.queries: SimpleQueue[Query | BaseException | None] = SimpleQueue()

    def run(self) -> None:
        try:
            self.found = self._search()
            self.queries.put(None)
        except BaseException as error:
            self.queries.put(error)

    def next_query(self) -> Query | None:
        """Wait until it asks something. None once it has ended."""
        if isinstance(told := self.queries.get(), BaseException):
            raise told
        return told


class Lockstep:
    """`answer` is called on the thread that calls `run` alone, as a TensorRT engine must be."""

    def __init__(self, answer: Callable[[Sequence[Query]], Logits]) -> None:
        self._answer = answer

    def ask(self, query: Query) -> Logits:
        """Inside `run`, it waits until every other search has asked too."""
        turns = current_thread()
        if not isinstance(turns, _Turns):
            alone: Logits = self._answer([query])[0]
            return alone
        turns.queries.put(query)
        if isinstance(answer := turns.answers.get(), BaseException):
            raise answer
        return answer

    def run(self, searches: Sequence[Callable[[], Found]]) -> list[Found]:
        every, asked = [_Turns(search) for search in searches], {}
        try:
            for turns in every:
                turns.start()
                asked[turns] = turns.next_query()
            while waiting := {turns: query for turns, query in asked.items() if query is not None}:
                for turns, answer in zip(waiting, self._answers([*waiting.values()]), strict=True):
                    turns.answers.put(answer)
                    asked[turns] = turns.next_query()
        finally:
            for turns in every:
                turns.answers.put(_Abandoned())
        return [turns.found for turns in every]

    def _answers(self, queries: list[Query]) -> list[Logits | EngineError]:
        try:
            return list(self._answer(queries))
        except EngineError as error:  # it counts only against the clip that caused it
            return [self._answers([query])[0] for query in queries] if queries[1:] else [error]
