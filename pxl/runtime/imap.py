"""Streams blocks from a source through a Map, in order, with bounded read-ahead."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

import trio

from pxl.functions.signature import Role
from pxl.runtime.lifecycle import Lifecycle
from pxl.runtime.map_base import MapBase

READ_AHEAD = 4

_END = object()
_STUCK_SECONDS = 1.0


class Pipeline:
    """A scheduler task reads blocks and starts their runs; the user's side takes the results."""

    def __init__(
        self,
        map: MapBase,
        blocks: Iterable[Any] | AsyncIterable[Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        if not isinstance(blocks, Iterable | AsyncIterable):
            raise TypeError(
                f"imap needs an iterable or async iterable of blocks, not a {type(blocks).__name__}"
            )
        if "out" in kwargs or any(
            map._preset.get(p.name) is not None for p in map._signature.outputs
        ):
            raise TypeError(
                "imap gives each block outputs of its own, so it takes no out= or set_output"
            )
        read_ahead = kwargs.pop("read_ahead", READ_AHEAD)
        if not isinstance(read_ahead, int) or read_ahead < 1:
            raise ValueError(f"read_ahead must be a positive int, not {read_ahead!r}")
        self._map, self._blocks, self._args, self._kwargs = map, blocks, args, kwargs
        self._scheduler, self._face = map._scheduler, map._scheduler.face
        self._first_task = kwargs.pop("first_task", 0)
        self._room = trio.Semaphore(read_ahead)
        self._results: list[Lifecycle | BaseException | None] = []
        """In order: each block's run, or why there is none. None ends them."""
        self._arrived, self._closed = trio.Event(), trio.Event()
        self._reading = trio.CancelScope()
        self._is_listed = type(blocks) in (list, tuple) and not map._signature.having(Role.INOUT)
        """Whether all the blocks exist already, so that asking for one changes no other."""
        self._source: Any = None
        self._source_lock, self._taking = threading.Lock(), threading.Lock()
        self._close_error: BaseException | None = None
        self._opened = self._finished = False

    async def open(self) -> None:
        if self._opened:
            raise RuntimeError("an imap can be entered only once")
        try:
            await self._face.run(self._open)
        except BaseException:
            await self.close(quietly=True)
            raise

    async def _open(self) -> None:
        self._scheduler.check_open()
        await trio.lowlevel.checkpoint()
        self._opened = True
        self._scheduler.readers.add(self._reading)
        self._scheduler.spawn(self._read, contextvars.copy_context())

    async def next(self) -> Any:
        """The next block's outputs. Raises `StopAsyncIteration` at the end."""
        if not self._opened:
            raise RuntimeError("enter the imap first, as in 'with m.imap(blocks) as results'")
        await self._face.checkpoint()
        # Taken here rather than in the scheduler, so that a cancelled wait has taken nothing.
        while (result := self._take()) is None:
            await self._face.run(self._wait_for_next)
        self._face.post(self._room.release)
        if isinstance(result, BaseException):
            raise result
        return result.result()

    def _take(self) -> Lifecycle | BaseException | None:
        """The next result, if it is ready. Several consumers may be after it."""
        with self._taking:
            if not self._results:
                return None
            if (first := self._results[0]) is None:
                raise StopAsyncIteration
            if isinstance(first, Lifecycle) and not first.ended.is_set():
                return None
            return self._results.pop(0)

    async def _wait_for_next(self) -> None:
        if not (first := self._results[:1]):
            await self._arrived.wait()
        elif isinstance(first[0], Lifecycle):
            await first[0].wait()

    async def close(self, quietly: bool) -> None:
        if self._opened:
            if not (self._scheduler.aborting and self._closed.is_set()):  # the runtime went first
                await self._face.run(self._close)
            if self._close_error and not quietly:
                raise self._close_error

    async def _close(self) -> None:
        self._reading.cancel()
        runs = [result for result in self._results.copy() if isinstance(result, Lifecycle)]
        for run in runs:
            run.cancel()
        with trio.CancelScope(shield=True):
            for run in runs:
                await run.abandon()
            await self._closed.wait()
        with self._taking:
            self._results[:] = [None]

    def _give(self, result: Lifecycle | BaseException | None) -> None:
        self._results.append(result)
        self._arrived.set()
        self._arrived = trio.Event()

    async def _read(self) -> None:
        try:
            with self._reading:
                while True:
                    await self._room.acquire()
                    if (block := await self._next_block()) is _END:
                        break
                    await trio.lowlevel.checkpoint_if_cancelled()  # it may have come just too late
                    run = self._start(block)
                    del block
                    if not self._is_listed:  # the source may reuse the block's memory
                        await run.inputs_read.wait()
                    del run
            if self._reading.cancelled_caught and self._scheduler.closing:
                self._scheduler.check_open()
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._give(error)
        finally:
            self._finished = True
            self._scheduler.readers.discard(self._reading)
            self._give(None)
            await self._close_source()

    def _start(self, block: Any) -> Lifecycle:
        map, settings = self._map, self._map._settings
        parts = block if isinstance(block, tuple) else (block,)
        job = map._bind(
            (*parts, *self._args), {**self._kwargs, "first_task": self._first_task}, settings
        )
        self._first_task += job.plan.count
        run = map._lifecycle(map._execution(job, settings), settings.stream)
        run.seen = run.execution.streamed = True
        run.watch_inputs = () if self._is_listed else map._signature.input_names[: len(parts)]
        self._scheduler.start(run)
        self._give(run)
        return run

    async def _next_block(self) -> Any:
        blocks = self._blocks
        if isinstance(blocks, AsyncIterable):

            async def advance() -> list[Any]:
                self._source = aiter(blocks) if self._source is None else self._source
                return [await anext(self._source, _END)]

            return (await self._face.call(advance))[0]

        def advance_plainly() -> Any:
            with self._source_lock:
                if self._finished:
                    return _END
                self._source = iter(blocks) if self._source is None else self._source
                return next(self._source, _END)

        if self._is_listed:
            return advance_plainly()
        # A source may block for ever, so each has a thread of its own, which can be left behind.
        return await trio.to_thread.run_sync(
            advance_plainly, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )

    async def _close_source(self) -> None:
        source: Any = (
            self._blocks
            if self._source is None and isinstance(self._blocks, Iterator | AsyncIterator)
            else self._source
        )

        def close_plainly() -> None:
            with self._source_lock:
                source.close()

        try:
            for run in self._results.copy():  # the source may free the memory of its last block
                if isinstance(run, Lifecycle):
                    await run.inputs_read.wait()
            if hasattr(source, "aclose"):
                await self._face.call(source.aclose)
            elif hasattr(source, "close"):
                # One that is stuck in `next` is closed when that returns.
                with (
                    trio.move_on_after(_STUCK_SECONDS)
                    if self._source_lock.locked()
                    else contextlib.nullcontext()
                ):
                    await trio.to_thread.run_sync(
                        close_plainly, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                    )
        except Exception as error:
            self._close_error = error
        finally:
            self._closed.set()
