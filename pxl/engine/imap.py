"""Streams blocks from a source through a Map, in order, with bounded read-ahead.

One reader takes the blocks, and is the caller of each block's run. For a plain iterable, which may
block, it has a thread of its own. For an async one it is a single task on the user's side, since a
generator's context variables, cancel scopes and nurseries all belong to the task that advances it.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import trio

from pxl.data.arrays import Resident
from pxl.data.errands import SourceSteps
from pxl.engine import waiting
from pxl.engine.binding import Binding
from pxl.engine.brief import Finished
from pxl.engine.call import Call
from pxl.engine.faces import CLOSED, Face
from pxl.engine.signals import (
    Signal,
    ThreadSignal,
    Watched,
    Watchers,
    block_on,
    notify,
    to_own_thread,
    until,
)
from pxl.engine.sizing import LOOP_BYTES
from pxl.errors import Cancelled
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import DriverError
from pxl.opencl.lanes import POLL_SECONDS, Lane, is_done
from pxl.planning.ledger import Outcome

READ_AHEAD = 4

_END = object()
_STUCK_SECONDS = 1.0


class Block(Call):
    """The run of one block. Its source may want the block's memory back before the run ends."""

    __slots__ = ("is_lent", "unread", "upload")
    is_block = True

    def borrow(self, count: int) -> None:
        """The first `count` arguments are the source's, and it may reuse their memory."""
        self.is_lent = count > 0
        self.upload: Any = None
        self.unread: int | None = self.ledger.total
        """How many tasks' rows have yet to be copied. None if kernels use the block itself."""
        for operand in self.job.plan.operands:
            if operand.position < count:
                array = self.job.arrays[operand.position]
                is_shared = type(array) is np.ndarray and any(c.in_place for c in self.clusters)
                if operand.writes or is_shared or type(array) is Resident:
                    self.unread = None
                    break

    @property
    def can_retry(self) -> bool:
        return super().can_retry and not (self.is_lent and self.unread is not None)

    def has_read_block(self) -> bool:
        return not self.is_lent or (self.unread == 0 < self.ledger.total) or self.has_let_go()

    def is_left_to_run(self, lane: Lane) -> bool:
        is_brief = 0 < lane.expected < POLL_SECONDS and self.job.plan.host_bytes < LOOP_BYTES // 2
        # On a CPU, the reader's core has nothing better to do than to help with the kernel.
        overlaps = self.unread is not None if self.is_lent else not self.clusters[0].in_place
        return overlaps and not is_brief

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        if self.is_lent and self.unread == len(tasks) == self.ledger.total:
            lane.helpers = self.engine.scheduler.loans.copiers  # its source waits for this batch
        Call.start_batch(self, lane, cluster, tasks)
        if not lane.reading:
            self._note_read(len(tasks))
        elif not self.is_prepared:
            lane.queue.flush()
            self.upload = lane.reading

    def finish_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> Outcome | None:
        if lane.reading and self.is_lent and not self.upload:
            lane.reading.wait()
            self._note_read(len(tasks))
        return Call.finish_batch(self, lane, cluster, tasks)

    async def watch_upload(self, face: Face | None) -> None:
        """Waits until the reader's own batch has read the block. A thread would tell of it later.

        On an event loop it polls, and lets the `face`'s other tasks run in between.
        """
        if self.upload and self.is_lent and self.unread:
            with contextlib.suppress(DriverError):  # `finish_batch` reports it
                while face and not is_done(self.upload):
                    await face.checkpoint()
                self.upload.wait()
                self.unread = 0

    def _note_read(self, count: int) -> None:
        if self.unread and self.is_lent:
            with self.engine.scheduler.lock:
                self.unread = max(self.unread - count, 0)
                notify(self)


class Pipeline:
    """A `Feed`. Its state is kept under the scheduler's lock."""

    def __init__(
        self,
        binding: Binding,
        blocks: Iterable[Any] | AsyncIterable[Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        if not isinstance(blocks, Iterable | AsyncIterable):
            raise TypeError(
                f"imap needs an iterable or async iterable of blocks, not a {type(blocks).__name__}"
            )
        outputs = (binding.signature.positions[p.name] for p in binding.signature.outputs)
        if "out" in kwargs or any(binding.defaults[position] is not None for position in outputs):
            raise TypeError(
                "imap gives each block outputs of its own, so it takes no out= or set_output"
            )
        self._read_ahead = read_ahead = kwargs.pop("read_ahead", READ_AHEAD)
        if not isinstance(read_ahead, int) or read_ahead < 1:
            raise ValueError(f"read_ahead must be a positive int, not {read_ahead!r}")
        self._binding, self._scheduler, self._face = binding, binding.scheduler, binding.face
        self._blocks, self._args, self._kwargs = blocks, args, kwargs
        self._first_task = kwargs.pop("first_task", 0)
        self._steps = SourceSteps()
        self.account = binding.account
        self.watchers: Watchers = ()
        self._runs: collections.deque[Any] = collections.deque()
        """Those that have been read, and not yet taken."""
        self._last_words: BaseException | None = None
        """What comes after them: the source's error, or why it was not read to its end."""
        self._close_error: BaseException | None = None
        self._scope = trio.CancelScope()
        self._is_open = self._is_stopped = self._is_closed = False
        self._is_in_source = self._is_starting = False

    # The user's side.

    async def open(self) -> None:
        if self._is_open:
            raise RuntimeError("an imap can be entered only once")
        try:
            await self._face.run(self._open)
        except BaseException:
            await self.leave(quietly=True)
            raise

    async def next(self) -> Any:
        """The next block's outputs. Raises `StopAsyncIteration` at the end."""
        if not self._is_open:
            raise RuntimeError("enter the imap first, as in 'with m.imap(blocks) as results'")
        scheduler, runs = self._scheduler, self._runs
        self._face.check_loop()
        await self._face.checkpoint()
        while True:
            with scheduler.lock:
                if (run := runs[0] if runs else None) and run.has_ended:
                    runs.popleft()
                    if self.watchers:
                        notify(self)
                    break
                if run is None and self._is_drained:
                    error, self._last_words = self._last_words, None
                    raise error or StopAsyncIteration
            if run:
                await waiting.wait(scheduler, run)
            else:
                await until(scheduler.lock, self, self._has_news, self._face.signal)
        return waiting.result(scheduler, run)

    @property
    def _is_drained(self) -> bool:
        """Whether no more blocks will come. A reader that is starting one may yet add that."""
        return self._is_stopped and not self._is_starting

    def _has_news(self) -> object:
        return self._runs or self._is_drained

    async def leave(self, quietly: bool) -> None:
        if self._is_open:
            if not self._scheduler.has_closed:
                await self._face.run(self._leave)
            if self._close_error and not quietly:
                raise self._close_error

    def stop(self, closing: bool) -> None:
        name = self._binding.signature.name
        self._end(
            RuntimeError(CLOSED) if closing else Cancelled(f"the imap of '{name}' was cancelled")
        )
        self._face.post(self._interrupt_source)

    def _end(self, error: BaseException | None) -> None:
        with self._scheduler.lock:
            if not self._is_stopped:
                self._is_stopped, self._last_words = True, error
            notify(self)

    # The scheduler's side.

    async def _open(self) -> None:
        await trio.lowlevel.checkpoint()
        with self._scheduler.lock:
            self._scheduler.check_open()
            self._scheduler.feeds.add(self)
            self._is_open = True
        self._scheduler.spawn(self._serve, contextvars.copy_context())

    async def _serve(self) -> None:
        try:
            if isinstance(self._blocks, AsyncIterable):
                await self._serve_async(self._blocks)
            else:
                with self._scope:
                    await to_own_thread(self._read_plain, self._blocks, abandon=True)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._close_error = error if self._is_stopped else None
            self._end(error)
        finally:
            with self._scheduler.lock:
                self._is_closed = True
                self._scheduler.feeds.discard(self)
                self._end(None)

    async def _serve_async(self, blocks: AsyncIterable[Any]) -> None:
        unclosed = []

        async def read() -> None:
            unclosed.append(iterator := aiter(blocks))
            await self._read(functools.partial(anext, iterator, _END), self._face.signal, False)
            await close()

        async def close() -> None:
            if unclosed and hasattr(iterator := unclosed.pop(), "aclose"):
                try:
                    await iterator.aclose()
                except* GeneratorExit:  # as a nursery in the generator passes it on
                    pass

        try:
            with self._scope:
                await self._face.call(read)
        finally:
            if unclosed:
                await self._face.call(close)

    def _interrupt_source(self) -> None:
        if self._is_in_source and isinstance(self._blocks, AsyncIterable):
            self._scope.cancel()

    async def _leave(self) -> None:
        scheduler = self._scheduler
        with scheduler.lock:
            self._end(None)
            runs, self._last_words = [run for run in self._runs if isinstance(run, Call)], None
            scheduler.cancel(runs)
        with trio.CancelScope(shield=True):
            for run in runs:
                await waiting.drain(scheduler, run)
            await self.close()
        with scheduler.lock:
            while self._runs:
                if isinstance(run := self._runs.pop(), Call):
                    scheduler.unseen.dismiss(run)

    async def close(self) -> None:
        """Once it is stopped: waits for the reader to close the source."""
        wait = functools.partial(
            until, self._scheduler.lock, self, lambda: self._is_closed, self._face.scheduler_signal
        )
        self._interrupt_source()
        if self._is_in_source:
            await wait(_STUCK_SECONDS)
        if self._is_in_source:  # a thread that is stuck there closes the source when it comes out
            self._scope.cancel()
        await wait()

    # The reader.

    def _read_plain(self, blocks: Iterable[Any]) -> None:
        steps, iterator = self._steps, blocks if isinstance(blocks, Iterator) else None

        async def next_block() -> Any:
            nonlocal iterator
            if iterator is None:
                iterator = steps.take(functools.partial(iter, blocks))
            return steps.take(functools.partial(next, iterator, _END))

        block_on(self._read(next_block, ThreadSignal, True))
        if close := getattr(iterator, "close", None):
            steps.take(close)

    async def _read(
        self, next_block: Callable[[], Awaitable[Any]], signal: Callable[[], Signal], blocks: bool
    ) -> None:
        """Runs the blocks. When this returns, no run needs any block's memory."""
        scheduler, runs = self._scheduler, self._runs
        shield = contextlib.nullcontext if blocks else self._face.shield

        async def wait(watched: Watched, holds: Callable[[], object]) -> None:
            with shield():
                await until(scheduler.lock, watched, holds, signal)

        def has_room() -> bool:
            return len(runs) < self._read_ahead or self._is_stopped

        try:
            while True:
                if not has_room():
                    await wait(self, has_room)
                # In this order, either `stop` sees that it must interrupt, or this sees the stop.
                self._is_in_source = True
                try:
                    block = _END if self._is_stopped else await next_block()
                finally:
                    self._is_in_source = False
                try:
                    self._is_starting = True
                    if block is _END or (run := self._start(block, blocks)) is None:
                        break
                finally:
                    self._is_starting = False
                if self._is_stopped:
                    self._end(None)
                if isinstance(run, Block):
                    with shield():
                        await run.watch_upload(None if blocks else self._face)
                    await wait(run, run.has_read_block)
                elif isinstance(run, Call):
                    await wait(run, run.has_let_go)
                del block, run
        except self._face.cancellation:
            raise
        except BaseException as error:
            self._end(error)
        self._end(None)

    def _start(self, block: Any, blocks: bool) -> Call | Finished | None:
        binding, scheduler = self._binding, self._scheduler
        parts = block if isinstance(block, tuple) else (block,)
        if self._is_stopped:
            return None
        job = binding.bind((*parts, *self._args), self._kwargs.copy())
        job.number_from(self._first_task)
        self._first_task = job.first_task + job.plan.count
        precedent, note = binding.engine.precedents.get(job.plan.token), []  # type: ignore[var-annotated]
        run: Call | Finished
        if precedent and not job.is_unusual and precedent.follow(job, blocks, note):
            self._runs.append(run := Finished(job))
        elif note:
            self._runs.append(run := note[0].run_for(note))
        else:
            run = binding.new_run(job, Block)
            # All the blocks of a list exist already, so asking for one changes no other.
            run.borrow(0 if type(self._blocks) in (list, tuple) else len(parts))
            with scheduler.lock:
                if self._is_stopped:
                    run.ledger.stop()
                    run.ledger.end()
                    return None
                scheduler.register(run)
                self._runs.append(run)
            scheduler.start(run, blocks)
            if not precedent:
                binding.learn_from(run)
        with scheduler.lock:
            if self.watchers:  # only now, so that a brief block wakes its taker just once
                notify(self)
        return run
