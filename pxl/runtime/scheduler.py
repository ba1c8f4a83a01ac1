"""The scheduler: starts runs, offers their batches to the lanes, and closes in a safe order."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import KEEP_SECONDS, OutputPool
from pxl.opencl.programs import ProgramCache
from pxl.planning.job import Job
from pxl.profiling.recorder import Recorder
from pxl.runtime.dispatch import Dispatcher
from pxl.runtime.execution import Execution
from pxl.runtime.face import CLOSED, Face
from pxl.runtime.lifecycle import Lifecycle, current_callback
from pxl.runtime.placing import Placer
from pxl.runtime.repeats import Repeats
from pxl.runtime.routing import Router
from pxl.runtime.settings import Locality
from pxl.runtime.shortcut import Shortcut

_MAX_KEPT_ERRORS = 100


class Scheduler:
    """Its tasks are trio system tasks: no cancel scope of the user's can stop one mid-batch."""

    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.face, self.clusters = face, clusters
        self.dispatcher = Dispatcher(face, clusters)
        self.recorder = Recorder([f"{cluster.name} ({cluster.driver})" for cluster in clusters])
        self.programs = ProgramCache()
        self.shortcut = Shortcut(self.dispatcher.lock, self.programs, face.blocks, self._note_uses)
        self.pool = OutputPool(self._trim_soon)
        self.repeats = Repeats(self.recorder, self.pool, self.programs, face.blocks)
        self.router = Router(self.programs, self.spawn)
        self.placer = Placer(clusters, self.dispatcher, self.recorder, self.pool)
        self.runs: dict[Lifecycle, None] = {}
        """Those that have not ended, oldest first."""
        self.kept_errors: dict[object, BaseException] = {}
        """Those that nobody has seen, by their run. Closing raises them."""
        self.readers: set[Callable[[], None]] = set()
        """For each `imap`, what stops it from reading its source, which may be endless."""
        self.closing = self.aborting = False
        self._errors_not_kept = 0
        self._load = dict.fromkeys(clusters, 0)
        self._tasks = 0
        self._posted: set[object] = set()
        self._idle = trio.Event()
        self._trimming: trio.CancelScope | None = None

    def check_open(self) -> None:
        # Callbacks may start more work while the runtime waits for their runs.
        if self.closing and (self.aborting or not current_callback()):
            raise RuntimeError(CLOSED)

    def spawn(
        self, function: Callable[[], Awaitable[None]], context: contextvars.Context | None = None
    ) -> None:
        """Starts a task that closing waits for."""

        async def task() -> None:
            try:
                await function()
            except Exception as error:  # pxl's own fault must not end the user's program
                self.keep_error(object(), error)
            finally:
                self._tasks -= 1
                if not self._tasks:
                    self._idle.set()

        trio.lowlevel.spawn_system_task(task, context=context, name="pxl")
        self._tasks += 1

    def spawn_soon(self, function: Callable[[], Awaitable[None]]) -> None:
        """`spawn`, from any thread."""

        def spawn() -> None:
            self.spawn(function)
            self._posted.discard(spawn)

        try:
            self._posted.add(spawn)
            self.face.post(spawn)
        except BaseException:  # Ctrl-C
            self._posted.discard(spawn)
            raise

    def start(self, run: Lifecycle) -> None:
        async def conduct() -> None:
            try:
                await run.conduct()
            finally:
                del self.runs[run]

        if run.stream:
            run.place = run.stream._join()
        self.runs[run] = None
        self.spawn(conduct, run.context)

    async def enqueue(self, run: Lifecycle, until_ended: bool) -> None:
        """Starts a run, and waits until it is in its stream or has ended. Giving up cancels it."""
        if not run.underway:
            self.check_open()
        self.start(run)
        try:
            run.seen = until_ended
            await run.admitted()
            if until_ended:
                await run.wait()
        except BaseException:
            run.seen = False  # if it fails while it drains, that error must not be lost
            await run.abandon()
            raise

    def keep_error(self, source: object, error: BaseException) -> None:
        if len(self.kept_errors) < _MAX_KEPT_ERRORS:
            self.kept_errors[source] = error
        else:  # each holds its run's arrays, so the rest are only counted
            self._errors_not_kept += 1

    def forget_error(self, run: Lifecycle) -> None:
        """Somebody has seen the error that was kept for `run`."""
        if self.kept_errors.pop(run, None) is None and self._errors_not_kept:
            self._errors_not_kept -= 1

    def forget_routes(self) -> None:
        self.router.forget()
        self.repeats.clear()

    async def run_batches(self, run: Lifecycle) -> None:
        execution = run.execution
        if execution.settings.locality is Locality.COMPACT or execution.job.plan.launch:
            execution.clusters = [min(execution.clusters, key=self._load.__getitem__)]
        for cluster in execution.clusters:
            self._load[cluster] += 1
        try:
            for cluster in execution.clusters:
                if cluster not in execution.routes:
                    execution.routes[cluster] = await self.router.route(execution, cluster)
                if self.shortcut.lacks_lanes(cluster):
                    await trio.to_thread.run_sync(self.shortcut.equip, cluster)
            await self._pin_returning_arrays(execution)
            await self.placer.place_arrays(execution)
            execution.prepare()
            if execution.releases_inputs:
                self._watch_inputs(run)
            await self.dispatcher.run(execution)
        finally:
            for cluster in execution.clusters:
                self._load[cluster] -= 1

    async def _pin_returning_arrays(self, execution: Execution) -> None:
        for cluster in execution.clusters:
            for array in execution.job.flat_arrays():
                if cluster.pins.is_due(array):
                    await trio.to_thread.run_sync(cluster.pins.pin, array)
            self._note_uses(execution.job, cluster)

    def _note_uses(self, job: Job, cluster: Cluster) -> None:
        """Counts a run towards the pinning of its arrays. Safe from any thread."""
        for array in job.flat_arrays():
            cluster.pins.note_use(array)
        if cluster.pins.is_watching:
            self._trim_soon()

    def _watch_inputs(self, run: Lifecycle) -> None:
        """Sets `inputs_read` before the run ends, once every batch has copied its part."""
        unread = run.ledger.total

        def note(count: int) -> None:
            nonlocal unread
            with self.dispatcher.lock:
                unread -= count
                if not unread:
                    self.face.post(run.inputs_read.set)

        run.execution.on_inputs_read = note

    async def attend(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """Runs the user's request in their own task, and has closing wait for it."""
        self.check_open()
        self._tasks += 1
        try:
            await trio.lowlevel.checkpoint()
            return await function(*args)
        finally:
            self._tasks -= 1
            if not self._tasks:
                self._idle.set()

    def _trim_soon(self) -> None:
        """Has memory that is kept in case of reuse freed, once it has lain idle."""

        def trim_once() -> bool:
            return any([self.pool.trim(), *(cluster.pins.trim() for cluster in self.clusters)])

        async def trim(scope: trio.CancelScope) -> None:
            with scope:
                await trio.sleep(KEEP_SECONDS)
                while await trio.to_thread.run_sync(trim_once):
                    await trio.sleep(KEEP_SECONDS)
            self._trimming = None
            if self.pool.is_holding:
                start()

        def start() -> None:
            if not self._trimming and not self.closing:
                self._trimming = trio.CancelScope()
                self.spawn(functools.partial(trim, self._trimming))

        if not self._trimming:
            self.face.post(start)

    async def close(self, abort: bool) -> BaseException | None:
        """Waits for the runs, or cancels them if `abort`. Returns an error that nobody has seen."""
        self.closing = True
        self.shortcut.close()
        for stop in self.readers:
            stop()
        if self._trimming:
            self._trimming.cancel()
        try:
            if not abort:
                await self._drain()
        finally:
            self.aborting = True
            for run in self.runs:
                run.cancel()
                run.callbacks.cancel()
            with trio.CancelScope(shield=True):
                await self._drain()
                threads = self.dispatcher.close() + self.shortcut.copiers.close()
                # Polled, since no new thread can start at exit.
                while any(thread.is_alive() for thread in threads):
                    await trio.sleep(0.0005)
            self.shortcut.free()
            self.pool.close()
            for cluster in self.clusters:
                cluster.pins.trim(0)
            self.programs.clear()
            self.forget_routes()
        return self._unseen_error()

    async def _drain(self) -> None:
        # What other threads hold can only be polled for.
        while (
            elsewhere := self._posted or self.shortcut.busy or self.repeats.in_use
        ) or self._tasks:
            self._idle = trio.Event()
            with trio.move_on_after(0.001 if elsewhere else float("inf")):
                await self._idle.wait()

    def _unseen_error(self) -> BaseException | None:
        if not self.kept_errors and not self._errors_not_kept:
            return None
        first, *others = self.kept_errors.values() or [RuntimeError("some pxl runs failed")]
        self.kept_errors = {}
        first.add_note("Raised as the pxl runtime closed, because nothing else had received it.")
        for error in others:
            first.add_note(f"So was {error!r}")
        if self._errors_not_kept:
            first.add_note(f"So were {self._errors_not_kept:,} more errors.")
        return first
