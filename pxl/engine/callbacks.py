"""Calls a run's callbacks, one at a time, and knows which run a callback's own code belongs to."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import trio

from pxl.engine.faces import Face
from pxl.engine.run import Run
from pxl.engine.signals import until
from pxl.engine.unseen import Unseen
from pxl.planning.ledger import COMPLETED, FAILED
from pxl.profiling.events import Kind

CALLER = object()
"""The `reporter` of a run whose own caller calls its callbacks."""

_PROGRESS_SECONDS = 0.1


class Report:
    """One call of a callback. Tasks and runs that it starts inherit this, and may outlive it."""

    __slots__ = ("args", "callback", "run")

    def __init__(self, run: Run, callback: Callable[..., Any], *args: Any) -> None:
        self.run: Run | None = run
        self.callback, self.args = callback, args

    def __call__(self) -> Awaitable[None] | None:
        """On the user's side, so that the call is over before any task that it started begins."""
        result = self.callback(*self.args)
        self.args = ()
        if result is not None and inspect.isawaitable(result):
            return self._finish(result)
        self.run = None
        return None

    async def _finish(self, result: Awaitable[Any]) -> None:
        await result
        self.run = None


_current: contextvars.ContextVar[Report | None] = contextvars.ContextVar(
    "pxl_callback", default=None
)


def calling_run() -> Run | None:
    """The run whose callback this code is part of."""
    report = _current.get()
    return report.run if report else None


def due_callback(run: Run) -> Callable[..., Any] | None:
    """The callback that has news. Progress that outruns its callback is merged."""
    settings, ledger = run.settings, run.ledger
    if ledger.is_final:
        if run.reported is ledger.status:
            return None
        if ledger.status is COMPLETED:
            return settings.on_complete
        return settings.on_error if ledger.status is FAILED else None
    if run.is_muted:
        return None
    if ledger.unread and settings.on_message:
        return settings.on_message
    if run.reported != ledger.done and (ledger.done or not ledger.total):
        return settings.on_progress
    return None


class Reporter:
    """`advance` is told of a run before each of its reports, and after the last."""

    def __init__(
        self, face: Face, lock: threading.RLock, unseen: Unseen, advance: Callable[[Run], None]
    ) -> None:
        self._face, self._lock, self._unseen, self._advance = face, lock, unseen, advance

    def report_here(self, run: Run) -> None:
        """In the caller's thread, once it has run the only batch. That saves two hand-overs."""
        assert run.context is not None
        run.reporter = CALLER
        run.with_caller = False
        while report := self._next(run):
            try:
                awaitable = run.context.run(_call, report)
            except Exception as error:
                self._failed(run, report, error)
                continue
            if awaitable:  # the caller's cancellation must not reach it, so a task takes over
                with self._lock:
                    report.callback, run.reporter = lambda rest=awaitable: rest, None
                    self._advance(run)
                return

    async def report(self, run: Run, scope: trio.CancelScope) -> None:
        """As a task of the scheduler's, until there is nothing to tell."""
        try:
            with scope:
                while report := run.report or self._next(run):
                    await self._deliver(run, report)
        finally:
            with self._lock:
                if run.reporter is scope:
                    run.reporter = run.report = None
                    self._advance(run)

    async def _deliver(self, run: Run, report: Report) -> None:
        began, settings, ledger = perf_counter(), run.settings, run.ledger
        token = _current.set(report)
        try:
            await self._face.call(report)
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._failed(run, report, error)
        finally:
            _current.reset(token)
            report.run = run.report = None
            run.account.record([(Kind.CALLBACK, run.id, -1, -1, began, perf_counter(), 0, 0)])
        if not settings.on_message:  # a report for each batch would slow the device
            pause, signal = min(began - run.began, _PROGRESS_SECONDS), self._face.scheduler_signal
            await until(self._lock, run, lambda: ledger.is_quiet, signal, pause)

    def _next(self, run: Run) -> Report | None:
        """The next call to make, which then counts as made. With none, the reporter is done."""
        with self._lock:
            run.report, ledger = None, run.ledger
            if (
                not ledger.unread or (callback := due_callback(run)) is None
            ):  # it may be able to end
                self._advance(run)
                callback = due_callback(run)
            if callback is None:
                run.reporter = None
            elif ledger.status is COMPLETED:
                run.reported, run.report = COMPLETED, Report(run, callback, run.handle)
            elif ledger.status is FAILED:
                run.reported, run.report = FAILED, Report(run, callback, run.handle, run.error)
                self._unseen.receive(run)
            elif ledger.unread and run.settings.on_message:
                run.report = Report(run, callback, ledger.take_messages())
                if ledger.waiting:  # it may have been paused for its messages
                    self._advance(run)
            else:
                run.reported, run.report = (
                    ledger.done,
                    Report(run, callback, ledger.progress(run.id)),
                )
            return run.report  # type: ignore[no-any-return]

    def _failed(self, run: Run, report: Report, error: BaseException) -> None:
        with self._lock:
            report.run = None
            if run.ledger.is_final:
                self._unseen.keep(error)
            else:
                run.is_muted = True
                run.ledger.stop(error)


def _call(report: Report) -> Awaitable[None] | None:
    token = _current.set(report)
    try:
        return report()
    finally:
        _current.reset(token)
