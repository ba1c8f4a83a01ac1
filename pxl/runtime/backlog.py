"""The results of an `imap` that nobody has taken yet, in the order of their blocks."""

from __future__ import annotations

import collections
import threading
from typing import Any

import attrs
import trio

from pxl.runtime.face import Face, Signal
from pxl.runtime.lifecycle import Lifecycle


@attrs.define(eq=False)
class Result:
    """What comes of one block. If it has a `run`, that says all."""

    run: Lifecycle | None = None
    outputs: Any = None
    error: BaseException | None = None
    ready: bool = False

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.run.result() if self.run else self.outputs


class Backlog:
    """Any thread may add to it, and any number of consumers may wait on the user's side."""

    def __init__(self, face: Face) -> None:
        self._face, self._lock = face, threading.Lock()
        self._results: collections.deque[Result] = collections.deque()
        self._news: Signal | None = None
        self._ended = False

    def add(self, result: Result) -> None:
        with self._lock:
            self._results.append(result)
        if result.ready or result.run:
            self.announce()

    def announce(self) -> None:
        """Wakes the consumers, since a result has become ready."""
        with self._lock:
            news, self._news = self._news, None
        if news is not None:
            self._face.wake(news)

    def end(self) -> None:
        """No more will be added."""
        self._ended = True
        self.announce()

    def clear(self) -> None:
        with self._lock:
            self._results.clear()

    def runs(self) -> list[Lifecycle]:
        with self._lock:
            return [result.run for result in self._results if result.run]

    async def take(self) -> Result:
        """Raises `StopAsyncIteration` at the end. A wait that is cancelled has taken nothing."""
        await self._face.checkpoint()
        while True:
            with self._lock:
                first = self._results[0] if self._results else None
                run = first.run if first else None
                if first and (run.ended.is_set() if run else first.ready):
                    return self._results.popleft()
                if not first and self._ended:
                    raise StopAsyncIteration
                if (news := self._news) is None:
                    news = self._news = self._face.signal()
            await (self._face.run(run.wait) if run else news.wait())


class Underway:
    """Counts work that other threads have in hand, so that the scheduler can wait for it."""

    def __init__(self, face: Face) -> None:
        self._face, self._lock = face, threading.Lock()
        self._count, self._closed, self._quiet = 0, False, trio.Event()

    def enter(self) -> bool:
        """False once it is closed."""
        with self._lock:
            self._count += not self._closed
            return not self._closed

    def leave(self) -> None:
        with self._lock:
            self._count -= 1
            if self._closed and not self._count:
                self._face.post(self._quiet.set)

    async def close(self) -> None:
        with self._lock:
            self._closed, busy = True, self._count
        if busy:
            await self._quiet.wait()
