"""Signals: how a trio task, an asyncio task or a plain thread sleeps until any thread wakes it.

Nothing here reads an event loop's clock, which a test may have frozen.
"""

from __future__ import annotations

import abc
import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeAlias, TypeVar

import trio

from pxl.data.errands import PAUSE_SECONDS, do_errands, holds_store_lock

T = TypeVar("T")


class Signal(abc.ABC):
    """It is set once, and any number of tasks or threads may wait for that."""

    is_set = False

    @abc.abstractmethod
    def set(self) -> None:
        """Safe from any thread, any number of times."""

    async def wait(self) -> None:
        # No other thread can read a file whose library this one has locked, so this one does.
        while holds_store_lock() and not self.is_set:
            do_errands()
            time.sleep(PAUSE_SECONDS)
            await self.checkpoint()
        await self._sleep()

    @abc.abstractmethod
    async def checkpoint(self) -> None:
        """Lets the event loop's other tasks run, if there is a loop."""

    @abc.abstractmethod
    async def _sleep(self) -> None: ...


class ThreadSignal(Signal):
    """Waiting blocks the thread, so a coroutine that awaits only these never yields."""

    def __init__(self) -> None:
        self._gate = threading.Lock()  # a lock alone wakes a thread sooner than an Event does
        self._gate.acquire()

    def set(self) -> None:
        self.is_set = True
        with contextlib.suppress(RuntimeError):  # it was open already
            self._gate.release()

    async def checkpoint(self) -> None:
        pass

    async def _sleep(self) -> None:
        # The system may hand Ctrl-C to any thread, and the main one then hears of it only when it
        # wakes. Other threads have no timeout: hundreds of them could starve the one with the GIL.
        seconds = 0.05 if threading.current_thread() is threading.main_thread() else -1
        try:
            while not self.is_set:
                self._gate.acquire(timeout=seconds)
        finally:
            if self.is_set:
                self.set()  # each waiter lets the next one through


class _LoopSignal(Signal):
    """`post` has the loop's own `thread` call a function."""

    _event: trio.Event | asyncio.Event

    def __init__(self, thread: int, post: Callable[[Callable[[], object]], None]) -> None:
        self._thread, self._post = thread, post

    def set(self) -> None:
        if threading.get_ident() == self._thread:
            self._event.set()
        elif not self.is_set:
            self._post(self._event.set)
        self.is_set = True

    async def _sleep(self) -> None:
        await self._event.wait()


class TrioSignal(_LoopSignal):
    def __init__(self, thread: int, post: Callable[[Callable[[], object]], None]) -> None:
        super().__init__(thread, post)
        self._event = trio.Event()

    async def checkpoint(self) -> None:
        await trio.lowlevel.checkpoint()


class AsyncioSignal(_LoopSignal):
    def __init__(self, thread: int, post: Callable[[Callable[[], object]], None]) -> None:
        super().__init__(thread, post)
        self._event = asyncio.Event()

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)


Watchers: TypeAlias = tuple[tuple[Callable[[], object], Signal], ...]
"""Conditions that somebody waits for, each with the signal to set once it holds."""


class Watched(Protocol):
    watchers: Watchers


def notify(watched: Watched) -> None:
    """Under the lock: wakes those whose wait is over."""
    for holds, signal in watched.watchers:
        if holds():
            signal.set()


async def until(
    lock: threading.RLock,
    watched: Watched,
    holds: Callable[[], object],
    new_signal: Callable[[], Signal],
    seconds: float | None = None,
) -> None:
    """Waits until a condition holds, or for so many seconds. Changes to it must be notified."""
    watcher = timer = None
    try:
        with lock:
            if holds():
                return
            watcher = (holds, signal := new_signal())
            watched.watchers += (watcher,)
        if seconds is not None:
            timer = threading.Timer(seconds, signal.set)
            timer.daemon = True
            try:
                timer.start()
            except RuntimeError:  # Python is shutting down
                return
        await signal.wait()
    finally:
        if timer:
            timer.cancel()
        if watcher:
            with lock:
                watched.watchers = tuple(w for w in watched.watchers if w is not watcher)


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs one of pxl's own coroutines that waits only on `ThreadSignal`s."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call tried to yield")


def in_thread(function: Callable[[], None], or_here: bool = True) -> None:
    """Starts `function`, which must not raise, on a thread from trio's cache."""
    try:
        trio.lowlevel.start_thread_soon(function, lambda _: None)
    except RuntimeError:  # the system has no more threads, or Python is shutting down
        if or_here:
            function()


async def to_own_thread(function: Callable[..., T], *args: Any, abandon: bool = False) -> T:
    """For calls that may wait for other work, and so must not share trio's limit on threads."""
    return await trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(1)
    )
