"""The life of one run in the scheduler: its turn, its batches, its callbacks and its one ending."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

import trio

from pxl.opencl.drivers import check_not_forked
from pxl.planning.ledger import Progress, Status
from pxl.profiling.events import Kind
from pxl.runtime.execution import Execution
from pxl.runtime.face import to_own_thread
from pxl.runtime.stream import Place, Stream

if TYPE_CHECKING:
    from pxl.runtime.scheduler import Scheduler

_GRACE_SECONDS = 0.1
_REPORT_SECONDS = 0.1


class _Callback:
    """One call of a callback. Tasks and runs that it starts inherit this, and may outlive it."""

    def __init__(self, run: Lifecycle) -> None:
        self.run: Lifecycle | None = run

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        """On the user's side, so that the call is over before any task that it started begins."""
        result = function(*args)
        if inspect.isawaitable(result):
            return self._finish(result)
        self.run = None
        return None

    async def _finish(self, result: Awaitable[Any]) -> None:
        await result
        self.run = None


_calling_back: contextvars.ContextVar[_Callback | None] = contextvars.ContextVar(
    "pxl_callback", default=None
)


def current_callback() -> Lifecycle | None:
    """The run whose callback this code is part of."""
    callback = _calling_back.get()
    return callback.run if callback else None


class Lifecycle:
    """Made on the user's side. All but `cancel` then run in the scheduler."""

    def __init__(
        self,
        scheduler: Scheduler,
        execution: Execution,
        stream: Stream | None,
        handle: Callable[[Lifecycle], Any],
    ) -> None:
        self.scheduler, self.execution, self.ledger = scheduler, execution, execution.ledger
        self.context = contextvars.copy_context()
        self.stream = stream
        self.place: Place | None = None
        self.handle = handle(self)
        """The user's Run. Dropped at the end, so that no cycle keeps the outputs alive."""
        self.error: BaseException | None = None
        self.seen = False
        """Whether somebody has been told of the error, or is waiting to be."""
        self.resumed = self._error_kept = False
        parent = current_callback()
        self.origin: int = parent.origin if parent else execution.id
        """The id of the run whose callbacks led to this one."""
        self.underway: Callable[[], None] | None = None
        """Finishes a batch that the user's side started."""
        self.inputs_read, self.released, self.ended = trio.Event(), trio.Event(), trio.Event()
        self.callbacks = trio.CancelScope()
        self._work = trio.CancelScope()
        self._news = trio.Event()
        self._awaited: list[Lifecycle] = []  # by this run's callback

    def cancel(self) -> None:
        check_not_forked()
        with self.scheduler.dispatcher.lock:
            self.ledger.stop()
        self.scheduler.face.post(self._work.cancel)

    def progress(self) -> Progress:
        return self.ledger.progress(self.execution.id)

    async def conduct(self) -> None:
        execution, settings = self.execution, self.execution.settings
        try:
            if settings.on_message or settings.on_progress:
                execution.on_batch = self._tell_news
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._report)
                    await self._perform()
            else:
                await self._perform()
            with self.scheduler.dispatcher.lock:
                self.error = execution.end()
            if self.place:
                self.place.stream._leave(self.place)
            await self._announce()
        finally:
            self.handle = execution.on_batch = execution.on_inputs_read = None
            execution.placed = {}
            self.ended.set()

    async def _perform(self) -> None:
        scheduler, execution = self.scheduler, self.execution
        try:
            with self._work:
                if self.underway:
                    with trio.CancelScope(shield=True):
                        await to_own_thread(self.underway)
                else:
                    if self.place:
                        await self.place.turn.wait()
                    if not self.ledger.stopping:
                        self._record(Kind.QUEUED, execution.began)
                        self.ledger.status, execution.began = Status.RUNNING, perf_counter()
                if not self.ledger.is_quiet:
                    await scheduler.run_batches(self)
            # Before its turn, the runs ahead may still be using the arrays that its sums go to.
            if not self.place or self.place.turn.is_set():
                await scheduler.placer.write_results(execution)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._fail(error)
        finally:
            self.underway = None
            for event in (self.inputs_read, self.released, self._news):
                event.set()

    def _tell_news(self) -> None:
        if not (news := self._news).is_set():  # a lane's thread calls this, under the lock
            self.scheduler.face.post(news.set)

    def _fail(self, error: BaseException) -> None:
        with self.scheduler.dispatcher.lock:
            self.ledger.stop(error)
        self._work.cancel()

    async def _report(self) -> None:
        """Delivers messages and progress. Progress that outruns its callback is merged."""
        settings, ledger = self.execution.settings, self.ledger
        dispatcher, reported, began = self.scheduler.dispatcher, None, perf_counter()
        try:
            with self.callbacks:
                while True:
                    with dispatcher.lock:
                        self._news, last = trio.Event(), self.released.is_set()
                    for _ in range(len(ledger.unread) if settings.on_message else 0):
                        with dispatcher.lock:
                            messages = ledger.unread.popleft()
                            dispatcher.wake(self.execution)
                        await self._call(settings.on_message, messages)
                    now = self.progress()
                    if (
                        settings.on_progress
                        and now.done != reported
                        and (now.done or (last and not now.total))
                    ):
                        reported = now.done
                        await self._call(settings.on_progress, now)
                    if last:
                        return
                    if not settings.on_message:  # a report for each batch would slow the device
                        with trio.move_on_after(min(perf_counter() - began, _REPORT_SECONDS)):
                            await self.released.wait()
                    await self._news.wait()
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._fail(error)

    async def _announce(self) -> None:
        settings, failed = self.execution.settings, self.ledger.status is Status.FAILED
        try:
            with trio.CancelScope() as self.callbacks:
                if self.scheduler.aborting:
                    pass
                elif self.ledger.status is Status.COMPLETED and settings.on_complete:
                    await self._call(settings.on_complete, self.handle)
                elif failed and settings.on_error:
                    self.seen = True
                    await self._call(settings.on_error, self.handle, self.error)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self.scheduler.keep_error(object(), error)
        if failed and self.error and not self.seen:
            self._error_kept = True
            self.scheduler.keep_error(self, self.error)

    async def _call(self, callback: Any, *args: Any) -> None:
        began, call = perf_counter(), _Callback(self)
        token = _calling_back.set(call)
        try:
            await self.scheduler.face.call(call, callback, *args)
        finally:
            _calling_back.reset(token)
            call.run = None
            self._record(Kind.CALLBACK, began)

    def _record(self, kind: Kind, began: float) -> None:
        execution = self.execution
        execution.recorder.record(
            execution.account, [(kind, execution.id, -1, -1, began, perf_counter(), 0, 0)]
        )

    def holds_up(self, stream: Stream | None) -> bool:
        """Whether a run that joined `stream` now would have to wait for this one."""
        return self.place is not None and self.place.stream is stream and not self.ledger.is_final

    async def admitted(self) -> None:
        """Waits for room in the stream."""
        if self.place and not self.place.admitted.is_set():
            caller, stream = current_callback(), self.place.stream
            if (
                caller
                and stream._distance(caller.place, self.place) >= stream.capacity
                and caller.place
                and caller.place.turn.is_set()
            ):
                raise RuntimeError(
                    "this callback would wait for room in a stream that its own run is holding up"
                )
            await self.place.admitted.wait()

    async def wait(self) -> None:
        """Waits for the end, callbacks included. Cancelling the wait leaves the run going."""
        if (caller := current_callback()) is None:
            await self.ended.wait()
            return
        if self._needs(caller):
            raise RuntimeError(
                "this callback would wait for its own run, or for one that cannot end before it"
            )
        caller._awaited.append(self)
        try:
            await self.ended.wait()
        finally:
            caller._awaited.remove(self)

    def _needs(self, other: Lifecycle) -> bool:
        behind = self.place is not None and self.place.stream._distance(other.place, self.place) > 0
        return self is other or behind or any(run._needs(other) for run in self._awaited)

    async def abandon(self) -> None:
        """Cancels the run, and returns once it has let go of the caller's memory."""
        self.cancel()
        with trio.CancelScope(shield=True):
            await self.released.wait()
            # Its last messages may be stuck in a callback that waits for the code being cancelled.
            with trio.move_on_after(_GRACE_SECONDS):
                await self.ended.wait()

    def mark_seen(self) -> None:
        self.seen = True
        if self._error_kept:
            self._error_kept = False
            self.scheduler.forget_error(self)

    def result(self) -> Any:
        self.mark_seen()
        if self.error:
            raise self.error.with_traceback(self.error.__traceback__ if self.ledger.error else None)
        return self.execution.job.outputs
