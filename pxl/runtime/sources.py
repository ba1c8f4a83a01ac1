"""The source of an `imap`, as the thread that reads it sees it."""

from __future__ import annotations

import abc
import math
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

import trio

from pxl.runtime.face import Face, to_own_thread

END = object()

_STUCK_SECONDS = 1.0


class Source(abc.ABC):
    can_stick: bool
    """Whether `next` may never return, so that its thread must be left behind."""

    @abc.abstractmethod
    def next(self) -> Any:
        """The next block, or `END`. This blocks, in a thread that the scheduler started."""

    @abc.abstractmethod
    async def close(self) -> None:
        """In the scheduler."""


def open_source(blocks: Iterable[Any] | AsyncIterable[Any], face: Face) -> Source:
    if isinstance(blocks, AsyncIterable):
        return _AsyncSource(blocks, face)
    if isinstance(blocks, Iterable):
        return _PlainSource(blocks)
    raise TypeError(
        f"imap needs an iterable or async iterable of blocks, not a {type(blocks).__name__}"
    )


class _PlainSource(Source):
    can_stick = True

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = blocks
        self._iterator: Iterator[Any] | None = None
        self._lock, self._closed = threading.Lock(), False

    def next(self) -> Any:
        with self._lock:
            if self._closed:
                return END
            if self._iterator is None:
                self._iterator = iter(self._blocks)
            return next(self._iterator, END)

    async def close(self) -> None:
        self._closed = True
        unread = self._iterator is None and isinstance(self._blocks, Iterator)
        if not (close := getattr(self._blocks if unread else self._iterator, "close", None)):
            return

        def close_when_free() -> None:
            with self._lock:
                close()

        # One that is stuck in `next` is closed when that returns.
        with trio.move_on_after(_STUCK_SECONDS if self._lock.locked() else math.inf):
            await to_own_thread(close_when_free, abandon=True)


class _AsyncSource(Source):
    can_stick = False

    def __init__(self, blocks: AsyncIterable[Any], face: Face) -> None:
        self._blocks, self._face = blocks, face
        self._iterator: AsyncIterator[Any] | None = None

    def next(self) -> Any:
        # This runs in the task that started the thread, and is cancelled with it.
        return trio.from_thread.run(self._face.call, self._advance)[0]

    async def _advance(self) -> list[Any]:
        if self._iterator is None:
            self._iterator = aiter(self._blocks)
        return [await anext(self._iterator, END)]  # wrapped, in case a block is awaitable

    async def close(self) -> None:
        unread = self._iterator is None and isinstance(self._blocks, AsyncIterator)
        if close := getattr(self._blocks if unread else self._iterator, "aclose", None):
            await self._face.call(close)
