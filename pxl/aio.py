"""pxl under asyncio: the same Runtime, Map and Run, with asyncio's cancellation and callbacks."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Unpack

import trio

from pxl.data.errands import PAUSE_SECONDS, do_errands, holds_store_lock
from pxl.runtime.device_array import DeviceArray
from pxl.runtime.face import Signal, ThreadFace, call_and_await
from pxl.runtime.map import Map, Results
from pxl.runtime.run import Run
from pxl.runtime.runtime import Runtime, RuntimeOptions

__all__ = ["DeviceArray", "Map", "Results", "Run", "Runtime", "open_runtime"]


class _Signal:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._event = loop, asyncio.Event()
        self.is_set = self._event.is_set

    async def wait(self) -> None:
        while holds_store_lock() and not self.is_set():
            do_errands()
            await asyncio.sleep(PAUSE_SECONDS)
        await self._event.wait()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(self._event.set)


class _AsyncioFace(ThreadFace):
    cancellation = asyncio.CancelledError
    interruptions = (asyncio.CancelledError, KeyboardInterrupt)

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__()

    def signal(self) -> Signal:
        return _Signal(self._loop)

    def checkpoint(self) -> Awaitable[object]:
        return asyncio.sleep(0)

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        tasks: list[asyncio.Task[Any]] = []
        ended = trio.Event()

        def start() -> None:
            tasks.append(self._loop.create_task(call_and_await(callback, *args)))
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


@contextlib.asynccontextmanager
async def open_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """Opens a runtime under asyncio. It takes the options of `pxl.open_runtime`, and closes alike.

    Callbacks run as tasks on this event loop.
    """
    face = _AsyncioFace()
    try:
        runtime: Runtime = await face.run(Runtime._open, face, options)
        try:
            yield runtime
        except BaseException as error:
            await face.run(runtime._close, error)
            raise
        await face.run(runtime._close, None)
    finally:
        face.stop()
