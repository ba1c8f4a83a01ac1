"""Streams blocks from a source through a Map, in order, with bounded read-ahead.

One thread reads the blocks. It starts each one that fits a single batch itself, since a hop to
another thread would leave the device idle. The others become runs in the scheduler.
"""

from __future__ import annotations

import collections
import contextvars
import functools
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import attrs
import trio

from pxl.functions.signature import Role
from pxl.runtime.execution import Execution
from pxl.runtime.face import Signal, to_own_thread
from pxl.runtime.lifecycle import Lifecycle
from pxl.runtime.map_base import MapBase
from pxl.runtime.shortcut import Lead
from pxl.runtime.sources import END, open_source

READ_AHEAD = 4


@attrs.define(eq=False)
class _Result:
    """What comes of one block. If it has a `run`, that says all."""

    run: Lifecycle | None = None
    outputs: Any = None
    error: BaseException | None = None
    ready: bool = False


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
        self._lock = threading.Lock()
        self._results: collections.deque[_Result] = collections.deque()
        self._news: Signal | None = None
        self._underway = 0
        """How many blocks the reader is starting, or has started and that have not ended."""
        self._settled: trio.Event | None = None
        self._reading, self._closed = trio.CancelScope(), trio.Event()
        self._close_error: BaseException | None = None
        self._opened = self._stopped = self._exhausted = False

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
        await self._face.checkpoint()
        while True:  # several consumers may be after the same result
            with self._lock:
                first = self._results[0] if self._results else None
                run = first.run if first else None
                if first and (run.ended.is_set() if run else first.ready):
                    self._results.popleft()
                    break
                if not first and self._exhausted:
                    raise StopAsyncIteration
                if (news := self._news) is None:
                    news = self._news = self._face.signal()
            await (self._face.run(run.wait) if run else news.wait())
        self._room.release()
        if first.error is not None:
            raise first.error
        return run.result() if run else first.outputs

    async def close(self, quietly: bool) -> None:
        if self._opened:
            if not (self._scheduler.aborting and self._closed.is_set()):  # the runtime went first
                await self._face.run(self._close)
            if self._close_error and not quietly:
                raise self._close_error

    async def _close(self) -> None:
        self._stop()
        runs = self._runs()
        for run in runs:
            run.cancel()
        with trio.CancelScope(shield=True):
            for run in runs:
                await run.abandon()
            await self._closed.wait()
        with self._lock:
            self._results.clear()

    def _stop(self) -> None:
        with self._lock:
            self._stopped = True
        self._room.release()
        self._reading.cancel()

    def _runs(self) -> list[Lifecycle]:
        with self._lock:
            return [result.run for result in self._results if result.run]

    def _announce(self, result: _Result | None = None) -> None:
        """Wakes the consumers, from any thread, after adding `result` if there is one."""
        with self._lock:
            self._results.extend([result] if result else [])
            news, self._news = self._news, None
        if news is not None:
            self._face.wake(news)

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
            await self._settle()
            self._announce(_Result(error=error, ready=True))
        finally:
            self._scheduler.readers.discard(self._stop)
            await self._close_source()

    def _schedule(self, execution: Execution) -> trio.Event:
        run = self._map._lifecycle(execution, execution.settings.stream)
        run.seen = True
        self._scheduler.start(run)
        self._announce(_Result(run))
        return run.inputs_read

    async def _settle(self) -> None:
        with self._lock:
            if not self._underway:
                return
            settled = self._settled = trio.Event()
        await settled.wait()

    def _let_go(self) -> None:
        with self._lock:
            self._underway -= 1
            settled = None if self._underway else self._settled
        if settled is not None:
            self._face.post(settled.set)

    async def _close_source(self) -> None:
        try:
            await self._settle()
            self._exhausted = True
            self._announce()
            for run in self._runs():  # the source may free the memory of its last block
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
            with self._lock:
                if self._stopped:
                    return None
                self._underway += 1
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
                    self._let_go()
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
        with self._lock:
            self._results.append(result := _Result())
        if not finish:
            self._end(result, execution, None)
            return True
        execution.can_retry = False
        end = functools.partial(self._end, result, execution, finish)
        try:
            trio.lowlevel.start_thread_soon(end, lambda outcome: None)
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

    def _end(
        self, result: _Result, execution: Execution, finish: Callable[[], None] | None
    ) -> None:
        try:
            if finish:
                finish()
            execution.end_in_place()
            result.outputs = execution.job.outputs
        except BaseException as error:
            result.error = error
        result.ready = True
        self._announce()
        self._let_go()


def _parts(block: Any) -> tuple[Any, ...]:
    return block if isinstance(block, tuple) else (block,)
