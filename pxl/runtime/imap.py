"""Streams blocks from a source through a Map, in order, with bounded read-ahead.

One thread reads the blocks. It starts each one that fits a single batch itself, since a hop to
another thread would leave the device idle. The others become runs in the scheduler.
"""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import trio

from pxl.functions.signature import Role
from pxl.runtime.backlog import Backlog, Result, Underway
from pxl.runtime.execution import Execution
from pxl.runtime.face import to_own_thread
from pxl.runtime.map_base import MapBase
from pxl.runtime.shortcut import Lead
from pxl.runtime.sources import END, open_source

READ_AHEAD = 4


class Pipeline:
    """The reader's thread and a scheduler task start the blocks; the user's side takes results."""

    def __init__(
        self,
        map: MapBase,
        blocks: Iterable[Any] | AsyncIterable[Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self._scheduler, self._face = map._scheduler, map._scheduler.face
        self._source = open_source(blocks, self._face)
        if "out" in kwargs or any(
            map._preset.get(p.name) is not None for p in map._signature.outputs
        ):
            raise TypeError(
                "imap gives each block outputs of its own, so it takes no out= or set_output"
            )
        read_ahead = kwargs.pop("read_ahead", READ_AHEAD)
        if not isinstance(read_ahead, int) or read_ahead < 1:
            raise ValueError(f"read_ahead must be a positive int, not {read_ahead!r}")
        self._map, self._args, self._kwargs = map, args, kwargs
        self._first_task = kwargs.pop("first_task", 0)
        self._is_listed = type(blocks) in (list, tuple) and not map._signature.having(Role.INOUT)
        """Whether all the blocks exist already, so that asking for one changes no other."""
        self._lead: Lead | None = None
        self._room = threading.Semaphore(read_ahead)
        self._backlog = Backlog(self._face)
        self._underway = Underway(self._face)
        """The blocks that the reader is starting, or has started and that have not ended."""
        self._reading, self._closed = trio.CancelScope(), trio.Event()
        self._close_error: BaseException | None = None
        self._opened = self._stopped = False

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
        self._scheduler.readers.add(self._stop)
        for task in (self._source.serve, self._conduct):
            self._scheduler.spawn(task, contextvars.copy_context())

    async def next(self) -> Any:
        """The next block's outputs. Raises `StopAsyncIteration` at the end."""
        if not self._opened:
            raise RuntimeError("enter the imap first, as in 'with m.imap(blocks) as results'")
        result = await self._backlog.take()
        self._room.release()
        return result.unwrap()

    async def close(self, quietly: bool) -> None:
        if self._opened:
            if not (self._scheduler.aborting and self._closed.is_set()):  # the runtime went first
                await self._face.run(self._close)
            if self._close_error and not quietly:
                raise self._close_error

    async def _close(self) -> None:
        self._stop()
        runs = self._backlog.runs()
        for run in runs:
            run.cancel()
        with trio.CancelScope(shield=True):
            for run in runs:
                await run.abandon()
            await self._closed.wait()
        self._backlog.clear()

    def _stop(self) -> None:
        self._stopped = True
        self._room.release()
        self._reading.cancel()

    async def _conduct(self) -> None:
        try:
            with self._reading:
                while execution := await to_own_thread(self._read, abandon=True):
                    await trio.lowlevel.checkpoint_if_cancelled()  # it may have come just too late
                    released = self._schedule(execution)
                    del execution
                    if not self._is_listed:  # the source may reuse the block's memory
                        await released.wait()
            if self._stopped and self._scheduler.closing:
                self._scheduler.check_open()
        except trio.Cancelled:
            raise
        except BaseException as error:
            await self._underway.close()
            self._backlog.add(Result(error=error, ready=True))
        finally:
            self._scheduler.readers.discard(self._stop)
            await self._close_source()

    def _schedule(self, execution: Execution) -> trio.Event:
        run = self._map._lifecycle(execution, execution.settings.stream)
        run.seen = True
        self._scheduler.start(run)
        self._backlog.add(Result(run))
        return run.inputs_read

    async def _close_source(self) -> None:
        try:
            await self._underway.close()
            self._backlog.end()
            for run in self._backlog.runs():  # the source may free the memory of its last block
                await run.inputs_read.wait()
            await self._source.close()
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._close_error = error
        finally:
            self._closed.set()

    def _read(self) -> Execution | None:
        """In a thread: runs blocks until one needs the scheduler, and returns that."""
        while True:
            self._room.acquire()
            if self._stopped or (block := self._source.next()) is END:
                return None
            if not self._underway.enter():
                return None
            started, lead, self._lead = False, self._lead, None
            try:
                if lead:
                    self._scheduler.shortcut.send_ahead(lead, next(iter(_parts(block)), None))
                execution = self._bind(block)
                started = self._start(execution, lead)
            finally:
                if lead:
                    self._scheduler.shortcut.reclaim(lead)
                if not started:
                    self._underway.leave()
            if not started:
                return execution
            del block, execution

    def _start(self, execution: Execution, lead: Lead | None) -> bool:
        """Returns once the next block may be read. False if this one is for the scheduler."""
        finish = self._map._attempt(execution, lead)
        # On a CPU, this thread has nothing better to do than to help with the kernel.
        overlaps = self._is_listed and not execution.clusters[0].in_place
        if finish and not (overlaps or execution.releases_inputs):
            finish()
            finish = None
        if not (finish or execution.ran_in_place):
            return False
        self._backlog.add(result := Result())
        if not finish:
            self._end(result, execution, None)
            return True
        execution.can_retry = False
        end = functools.partial(self._end, result, execution, finish)
        try:
            trio.lowlevel.start_thread_soon(end, lambda _: None)
        except RuntimeError:  # the system has no more threads
            end()
        if execution.releases_inputs:
            self._lead = Lead.after(execution) if execution.reading else None
            execution.release_inputs()
        return True

    def _bind(self, block: Any) -> Execution:
        map, settings = self._map, self._map._settings
        parts = _parts(block)
        job = map._bind(
            (*parts, *self._args), {**self._kwargs, "first_task": self._first_task}, settings
        )
        self._first_task += job.plan.count
        execution = map._execution(job, settings)
        execution.stream(() if self._is_listed else map._signature.input_names[: len(parts)])
        return execution

    def _end(self, result: Result, execution: Execution, finish: Callable[[], None] | None) -> None:
        try:
            if finish:
                finish()
            execution.end_in_place()
            result.outputs = execution.job.outputs
        except BaseException as error:
            result.error = error
        result.ready = True
        self._backlog.announce()
        self._underway.leave()


def _parts(block: Any) -> tuple[Any, ...]:
    return block if isinstance(block, tuple) else (block,)
