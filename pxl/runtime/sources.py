"""The source of an `imap`, as the thread that reads it sees it."""

from __future__ import annotations

import abc
import functools
import math
import queue
import threading
from collections.abc import AsyncIterable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import trio

from pxl.data.errands import SourceSteps
from pxl.runtime.face import Face, to_own_thread

END = object()

_STUCK_SECONDS = 1.0


class Source(abc.ABC):
    async def serve(self) -> None:  # noqa: B027
        """In the scheduler, from before the first `next`: whatever that relies on."""

    @abc.abstractmethod
    def next(self) -> Any:
        """The next block, or `END`. This may block for ever."""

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
    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = blocks
        self._iterator: Iterator[Any] | None = None
        self._lock, self._closed = threading.Lock(), False
        self._steps = SourceSteps()

    def next(self) -> Any:
        with self._lock:
            if self._closed:
                return END
            if self._iterator is None:
                self._iterator = self._steps.take(lambda: iter(self._blocks))
            return self._steps.take(functools.partial(next, self._iterator, END))

    async def close(self) -> None:
        self._closed = True
        unread = self._iterator is None and isinstance(self._blocks, Iterator)
        source = self._blocks if unread else self._iterator
        spent = isinstance(source, GeneratorType) and source.gi_frame is None
        if spent or not (close := getattr(source, "close", None)):
            return

        def close_when_free() -> None:
            with self._lock:
                self._steps.take(close)

        # One that is stuck in `next` is closed when that returns.
        with trio.move_on_after(_STUCK_SECONDS if self._lock.locked() else math.inf):
            await to_own_thread(close_when_free, abandon=True)


class _AsyncSource(Source):
    """One task on the user's side advances and closes it, as `async for` would.

    A generator's context variables, cancel scopes and nurseries all belong to that task.
    """

    def __init__(self, blocks: AsyncIterable[Any], face: Face) -> None:
        self._blocks, self._face = blocks, face
        self._wanted = face.signal()
        self._given: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unclosed: Any = None
        self._error: BaseException | None = None
        self._scope, self._served = trio.CancelScope(), trio.Event()
        self._advancing = self._closing = False

    def next(self) -> Any:
        self._face.wake(self._wanted)
        if (block := self._given.get()) is END and self._error is not None and not self._closing:
            error, self._error = self._error, None
            raise error
        return block

    async def serve(self) -> None:
        try:
            try:
                with self._scope:
                    await self._face.call(self._drive)
            finally:
                await self._face.call(self._close_iterator)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._error = error
        finally:
            self._given.put(END)
            self._served.set()

    async def _drive(self) -> None:
        iterator = self._unclosed = aiter(self._blocks)
        while True:
            await self._face.outwait(self._wanted)
            # In this order, either `close` sees that it must cancel, or this sees that it has come.
            self._wanted, self._advancing = self._face.signal(), True
            if not self._closing:
                self._given.put(await anext(iterator, END))
            self._advancing = False
            if self._closing:
                return await self._close_iterator()

    async def _close_iterator(self) -> None:
        iterator, self._unclosed = self._unclosed, None
        if hasattr(iterator, "aclose"):
            try:
                await iterator.aclose()
            except* GeneratorExit:  # as a nursery in the generator passes it on
                pass

    async def close(self) -> None:
        self._closing = True
        if self._advancing:
            self._scope.cancel()
        self._face.wake(self._wanted)
        await self._served.wait()
        if self._error is not None:
            raise self._error
