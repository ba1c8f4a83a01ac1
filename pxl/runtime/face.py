"""Faces: how the user's side of a call reaches the trio scheduler, and waits for it.

Under trio the two sides are one event loop. Under asyncio and in blocking code the scheduler has
a thread of its own. Code on the user's side awaits nothing but a face, so it is written once.
"""

from __future__ import annotations

import abc
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

import trio

from pxl.data.errands import PAUSE_SECONDS, do_errands, holds_store_lock
from pxl.opencl.drivers import is_forked

T = TypeVar("T")

CLOSED = "this pxl runtime is closed"


class Signal(Protocol):
    """An event that the scheduler sets and the user's side awaits."""

    def set(self) -> None: ...
    def is_set(self) -> bool: ...
    def wait(self) -> Awaitable[object]: ...


class Face(abc.ABC):
    token: trio.lowlevel.TrioToken
    cancellation: type[BaseException] = trio.Cancelled
    """What the user's event loop raises in a task that it cancels, and then swallows."""
    blocks = False
    """Whether the user's side may wait for the device itself, rather than only poll it briefly."""

    @abc.abstractmethod
    def signal(self) -> Signal: ...

    @abc.abstractmethod
    def checkpoint(self) -> Awaitable[object]:
        """On the user's side: lets other tasks run, and raises if this one is cancelled."""

    @abc.abstractmethod
    def run(self, function: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        """On the user's side: runs a trio function in the scheduler.

        Cancellation is passed on, and comes back only once the function has ended.
        """

    @abc.abstractmethod
    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        """In the scheduler: runs the user's plain or async function, on the user's side."""

    def post(self, function: Callable[[], object]) -> None:
        """From any thread: has the scheduler call `function`, which must not raise."""
        if not is_forked():  # a child has no scheduler, and may have inherited trio's lock held
            with contextlib.suppress(trio.RunFinishedError):
                self.token.run_sync_soon(function)

    def wake(self, signal: Signal) -> None:
        """Sets a signal from any thread."""
        signal.set()

    async def outwait(self, signal: Signal) -> None:
        """On the user's side: waits, out of reach of any cancel scope that the task is in."""
        await signal.wait()


async def to_own_thread(function: Callable[..., T], *args: Any, abandon: bool = False) -> T:
    """For calls that may wait for other work, and so must not share trio's limit on threads."""
    return await trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(1)
    )


async def call_and_await(callback: Callable[..., Any], *args: Any) -> Any:
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result


async def _with_errands(waiting: Awaitable[T]) -> T:
    """Awaits under trio, in a thread that holds a lock that pxl's own threads need."""
    scope = trio.CancelScope()

    async def serve() -> None:
        with scope:
            while True:
                do_errands()
                await trio.sleep(PAUSE_SECONDS)

    trio.lowlevel.spawn_system_task(serve)
    try:
        return await waiting
    finally:
        scope.cancel()


class _TrioSignal:
    def __init__(self) -> None:
        self._event = trio.Event()
        self.set, self.is_set = self._event.set, self._event.is_set

    def wait(self) -> Awaitable[object]:
        return _with_errands(self._event.wait()) if holds_store_lock() else self._event.wait()


class TrioFace(Face):
    def __init__(self) -> None:
        self.token = trio.lowlevel.current_trio_token()

    def signal(self) -> Signal:
        return _TrioSignal()

    def wake(self, signal: Signal) -> None:
        self.post(signal.set)

    async def outwait(self, signal: Signal) -> None:
        with trio.CancelScope(shield=True):
            await signal.wait()

    def checkpoint(self) -> Awaitable[object]:
        return trio.lowlevel.checkpoint()

    def run(self, function: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        return _with_errands(function(*args)) if holds_store_lock() else function(*args)

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        return await call_and_await(callback, *args)


class ThreadFace(Face):
    """A face whose scheduler runs in a thread. `interruptions` cancel its callers."""

    interruptions: tuple[type[BaseException], ...] = (KeyboardInterrupt,)

    def __init__(self) -> None:
        started, self._stop = threading.Event(), trio.Event()

        async def serve() -> None:
            self.token = trio.lowlevel.current_trio_token()
            started.set()
            await self._stop.wait()

        # A daemon, so that a script that never closes its runtime still reaches its exit handlers.
        self._thread = threading.Thread(
            target=trio.run, args=(serve,), name="pxl scheduler", daemon=True
        )
        self._thread.start()
        started.wait()

    def stop(self) -> None:
        self.post(self._stop.set)
        self._thread.join()

    async def run(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        done, scope, context = self.signal(), trio.CancelScope(), contextvars.copy_context()
        results: list[T] = []
        errors: list[BaseException] = []
        spawned = False

        async def work() -> None:
            try:
                with scope:
                    results.append(await function(*args))
            except BaseException as error:  # any that got out would end the scheduler
                errors.append(RuntimeError(CLOSED) if isinstance(error, trio.Cancelled) else error)
            finally:
                done.set()

        def spawn() -> None:
            nonlocal spawned
            spawned = True
            try:
                trio.lowlevel.spawn_system_task(work, context=context)
            except RuntimeError:  # trio is shutting down
                done.set()

        def cancel() -> None:
            scope.cancel()
            if not spawned:  # Ctrl-C came before `spawn` was queued
                done.set()

        try:
            self.token.run_sync_soon(spawn)
            await done.wait()
        except trio.RunFinishedError:
            pass
        except self.interruptions as interruption:
            self.post(cancel)
            while not done.is_set():
                with contextlib.suppress(*self.interruptions):
                    await done.wait()
            if errors:
                interruption.add_note(f"The interrupted pxl call had failed: {errors.pop()!r}")
            raise
        if not results:
            raise errors.pop() if errors else RuntimeError(CLOSED)
        return results.pop()
