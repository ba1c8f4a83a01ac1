"""Faces: how the user's code waits, and how it and the scheduler's trio tasks call each other.

Under trio the two sides are one event loop. Under asyncio and in blocking code the scheduler's
tasks have a thread of their own. Code on the user's side awaits nothing but a face and its
signals, so it is written once.
"""

from __future__ import annotations

import abc
import asyncio
import contextlib
import contextvars
import inspect
import threading
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

import trio

from pxl.data.errands import holds_store_lock
from pxl.engine.signals import AsyncioSignal, Signal, ThreadSignal, TrioSignal, to_own_thread
from pxl.opencl.drivers import check_not_forked, is_forked

T = TypeVar("T")

CLOSED = "this pxl runtime is closed"
_ELSEWHERE = (
    "this pxl runtime belongs to another event loop: open one in each loop, or share a blocking "
    "one from pxl.sync"
)


class Face(abc.ABC):
    token: trio.lowlevel.TrioToken
    scheduler_thread: int
    cancellation: type[BaseException] = trio.Cancelled
    """What the user's event loop raises in a task that it cancels, and then swallows."""
    blocks = False
    """Whether the user's side may wait for the device itself, rather than only poll it briefly."""

    @abc.abstractmethod
    def signal(self) -> Signal:
        """One for the user's side to wait for."""

    def scheduler_signal(self) -> Signal:
        """One for a task of the scheduler's to wait for."""
        return TrioSignal(self.scheduler_thread, self.post)

    @abc.abstractmethod
    def checkpoint(self) -> Awaitable[object]:
        """On the user's side: lets other tasks run, and raises if this one is cancelled."""

    @abc.abstractmethod
    def check_loop(self) -> None:
        """Raises if the caller is in a forked child, or on an event loop not the runtime's."""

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

    def shield(self) -> contextlib.AbstractContextManager[object]:
        """On the user's side: keeps a wait out of reach of any cancel scope that its task is in."""
        return contextlib.nullcontext()


async def _call_and_await(callback: Callable[..., Any], *args: Any) -> Any:
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result


class TrioFace(Face):
    def __init__(self) -> None:
        self.token = trio.lowlevel.current_trio_token()
        self.scheduler_thread = threading.get_ident()

    def signal(self) -> Signal:
        return self.scheduler_signal()

    def shield(self) -> contextlib.AbstractContextManager[object]:
        return trio.CancelScope(shield=True)

    def checkpoint(self) -> Awaitable[object]:
        if threading.get_ident() != self.scheduler_thread:
            self.check_loop()
        return trio.lowlevel.checkpoint()

    def check_loop(self) -> None:
        check_not_forked()
        # A later loop on this thread finds the runtime closed.
        if threading.get_ident() != self.scheduler_thread:
            raise RuntimeError(_ELSEWHERE)

    def run(self, function: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        self.check_loop()
        return self._with_errands(function, *args) if holds_store_lock() else function(*args)

    async def _with_errands(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        """While `function` waits for a thread, a task does the reads that only this thread can."""
        done = self.signal()
        trio.lowlevel.spawn_system_task(done.wait)
        try:
            return await function(*args)
        finally:
            done.set()

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        return await _call_and_await(callback, *args)


class ThreadFace(Face):
    """A face whose scheduler runs in a thread. `interruptions` cancel its callers."""

    interruptions: tuple[type[BaseException], ...]

    def __init__(self) -> None:
        check_not_forked()
        started, self._stop = threading.Event(), trio.Event()

        async def serve() -> None:
            self.token = trio.lowlevel.current_trio_token()
            self.scheduler_thread = threading.get_ident()
            started.set()
            await self._stop.wait()

        # A daemon, so that a script that never closes its runtime still reaches its exit handlers.
        self._thread = threading.Thread(
            target=trio.run, args=(serve,), name="pxl scheduler", daemon=True
        )
        self._thread.start()
        started.wait()

    def stop(self) -> None:
        if not is_forked():
            self.post(self._stop.set)
            self._thread.join()

    async def run(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        self.check_loop()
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
            while not done.is_set:
                with contextlib.suppress(*self.interruptions):
                    await done.wait()
            if errors:
                interruption.add_note(f"The interrupted pxl call had failed: {errors.pop()!r}")
            raise
        if not results:
            raise errors.pop() if errors else RuntimeError(CLOSED)
        return results.pop()


@types.coroutine
def _next_turn() -> Generator[None, None, None]:
    """What `asyncio.sleep(0)` does, in half the time."""
    yield


class AsyncioFace(ThreadFace):
    cancellation = asyncio.CancelledError
    interruptions = (asyncio.CancelledError, KeyboardInterrupt)

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__()

    def signal(self) -> Signal:
        return AsyncioSignal(threading.get_ident(), self._post_to_loop)

    def _post_to_loop(self, function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(function)

    def checkpoint(self) -> Awaitable[object]:
        if asyncio._get_running_loop() is not self._loop:
            self.check_loop()
        return _next_turn()

    def check_loop(self) -> None:
        check_not_forked()
        if asyncio._get_running_loop() is not self._loop:
            raise RuntimeError(_ELSEWHERE)

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        tasks: list[asyncio.Task[Any]] = []
        ended = trio.Event()

        def start() -> None:
            tasks.append(self._loop.create_task(_call_and_await(callback, *args)))
            tasks[0].add_done_callback(lambda _: self.post(ended.set))

        self._loop.call_soon_threadsafe(start, context=contextvars.copy_context())
        try:
            await ended.wait()
        except trio.Cancelled:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            with trio.CancelScope(shield=True):
                await ended.wait()
            if not tasks[0].cancelled():
                tasks[0].exception()  # it lost the race, and asyncio would log it
            raise
        if tasks[0].cancelled():
            raise RuntimeError(f"the asyncio task that ran {callback!r} was cancelled")
        return tasks[0].result()


class BlockingFace(ThreadFace):
    # Any exception can arrive in a wait, from a signal handler.
    interruptions = (BaseException,)
    blocks = True

    def signal(self) -> Signal:
        return ThreadSignal()

    async def checkpoint(self) -> None:
        check_not_forked()

    def check_loop(self) -> None:
        check_not_forked()

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        async def finish(awaitable: Awaitable[Any]) -> Any:
            return await awaitable

        def call_in_thread() -> Any:
            result = callback(*args)
            return trio.run(finish, result) if inspect.isawaitable(result) else result

        return await to_own_thread(call_in_thread)
