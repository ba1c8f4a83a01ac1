"""The scheduler: starts runs, readies their programs and arrays, and closes in a safe order."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any

import attrs
import trio

from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import KEEP_SECONDS, OutputPool, device_empty
from pxl.opencl.programs import ProgramCache
from pxl.opencl.routes import Route
from pxl.planning.arrays import HostArray, Resident
from pxl.planning.plan import Operand, Plan
from pxl.planning.tuning import Tuning, recall, tuning_key
from pxl.profiling.events import Kind
from pxl.profiling.recorder import Recorder
from pxl.runtime.dispatch import Dispatcher
from pxl.runtime.execution import Execution
from pxl.runtime.face import CLOSED, Face
from pxl.runtime.lifecycle import Lifecycle, current_callback
from pxl.runtime.repeats import Repeats
from pxl.runtime.settings import Locality
from pxl.runtime.shortcut import Shortcut
from pxl.runtime.transfers import Transfer

_MAX_ROUTES = 1024
_MAX_KEPT_ERRORS = 100


class Scheduler:
    """Its tasks are trio system tasks: no cancel scope of the user's can stop one mid-batch."""

    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.face, self.clusters = face, clusters
        self.dispatcher = Dispatcher(face, clusters)
        self.recorder = Recorder([f"{cluster.name} ({cluster.driver})" for cluster in clusters])
        self.programs = ProgramCache()
        self.shortcut = Shortcut(self.dispatcher.lock, self.programs, face)
        self.pool = OutputPool(self._trim_soon)
        self.repeats = Repeats(self.recorder, self.pool, self.programs, face)
        self.runs: dict[Lifecycle, None] = {}
        """Those that have not ended, oldest first."""
        self.kept_errors: dict[object, BaseException] = {}
        """Those that nobody has seen, by their run. Closing raises them."""
        self.readers: set[trio.CancelScope] = set()
        """Around the tasks that read `imap` sources, which may be endless."""
        self.tunings: dict[str, Tuning] = {}
        self.closing = self.aborting = False
        self._errors_not_kept = 0
        self._routes: dict[tuple[str, int, int | None], Route] = {}
        self._building: dict[object, tuple[trio.Event, list[Route | Exception]]] = {}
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
            except (
                Exception
            ) as error:  # a fault of pxl's own, which must not end the user's program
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

    def known_route(self, plan: Plan, cluster: Cluster, team_size: int | None) -> Route | None:
        route = self._routes.get((plan.key, cluster.index, team_size))
        if route is None or route.generation != self.programs.generation:
            return None
        return route

    def forget_routes(self) -> None:
        self._routes.clear()
        self.repeats.clear()

    async def route(
        self, execution: Execution, cluster: Cluster, tuning: Tuning | None = None
    ) -> Route:
        """The run's programs on `cluster`. A build that nobody awaits any more still ends."""
        plan, team_size = execution.job.plan, execution.settings.team_size
        if tuning is None and (known := self.known_route(plan, cluster, team_size)):
            self.programs.hits += len(known.steps)
            return known
        key = (plan.key, cluster.index, team_size)

        def build() -> Route:
            began, name = perf_counter(), tuning_key(plan, cluster.device.identity)
            chosen = tuning or self.tunings.get(name) or recall(name)
            route = Route(
                plan,
                cluster,
                attrs.evolve(chosen, team_size=team_size or chosen.team_size),
                self.programs,
            )
            self.shortcut.equip(cluster)
            self.recorder.record(
                execution.account,
                [(Kind.COMPILE, execution.id, cluster.index, -1, began, perf_counter(), 0, 0)],
            )
            return route

        async def build_in_thread() -> None:
            try:
                results.append(route := await trio.to_thread.run_sync(build))
                if len(self._routes) >= _MAX_ROUTES:
                    self._routes.clear()
                if tuning is None:
                    self._routes[key] = route
            except Exception as error:
                results.append(error)
            finally:
                del self._building[key, tuning]
                built.set()

        if (key, tuning) not in self._building:
            self._building[key, tuning] = (trio.Event(), [])
            self.spawn(build_in_thread)
        built, results = self._building[key, tuning]
        await built.wait()
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]

    async def run_batches(self, run: Lifecycle) -> None:
        execution = run.execution
        if execution.settings.locality is Locality.COMPACT or execution.job.plan.launch:
            execution.clusters = [min(execution.clusters, key=self._load.__getitem__)]
        for cluster in execution.clusters:
            self._load[cluster] += 1
        try:
            for cluster in execution.clusters:
                if cluster not in execution.routes:
                    execution.routes[cluster] = await self.route(execution, cluster)
                if self.shortcut.lacks_lanes(cluster):
                    await trio.to_thread.run_sync(self.shortcut.equip, cluster)
            await self._pin_returning_arrays(execution)
            await self.place_arrays(execution)
            execution.prepare()
            if run.watch_inputs:
                self._watch_inputs(run)
            await self.dispatcher.run(execution)
        finally:
            for cluster in execution.clusters:
                self._load[cluster] -= 1

    async def _pin_returning_arrays(self, execution: Execution) -> None:
        for cluster in execution.clusters:
            for array in () if cluster.in_place else execution.job.arrays.values():
                if (
                    isinstance(array, HostArray)
                    and array.flat is not None
                    and cluster.pins.note_use(array.flat)
                ):
                    await trio.to_thread.run_sync(cluster.pins.pin, array.flat)
            if cluster.pins.is_watching:
                self._trim_soon()

    def _watch_inputs(self, run: Lifecycle) -> None:
        """Sets `inputs_read` before the run ends, if its kernels only see copies of them."""
        execution, unread = run.execution, run.ledger.total
        for operand in execution.job.plan.operands:
            array = execution.job.arrays[operand.name]
            if operand.reads and operand.name in run.watch_inputs:
                flat = array.flat if isinstance(array, HostArray) else None
                borrowed = flat is not None and any(c.in_place for c in execution.clusters)
                if borrowed or operand.writes or isinstance(array, Resident):
                    return

        def note(count: int) -> None:
            nonlocal unread
            with self.dispatcher.lock:
                unread -= count
                if not unread:
                    self.face.post(run.inputs_read.set)

        execution.on_inputs_read = note

    async def place_arrays(self, execution: Execution) -> None:
        """Sends each device, once, the large arrays that every batch needs."""
        job = execution.job
        execution.placed = {}
        for array in job.arrays.values():
            if isinstance(array, Resident) and array.settle:
                await trio.to_thread.run_sync(array.settle)
        for cluster in {cluster.device: cluster for cluster in execution.clusters}.values():
            placed = execution.placed[cluster.device] = {}
            for operand in job.plan.operands:
                array = job.arrays[operand.name]
                if isinstance(array, Resident):
                    if array.device is not cluster.device:
                        placed[operand.name] = await self._copy_across(array, cluster, execution)
                elif operand.once and not (cluster.in_place and array.flat is not None):
                    placed[operand.name] = device_empty(
                        cluster.device, array.shape, array.dtype, f"'{operand.name}'"
                    )
                    await self.transfer(array, placed[operand.name], True, execution)

    async def _copy_across(
        self, array: Resident, cluster: Cluster, execution: Execution
    ) -> Resident:
        copies = array.copies  # a write meanwhile replaces the dict, and so disowns this copy
        if cluster.device not in copies:
            host = HostArray.of(self.pool.empty(array.shape, array.dtype, 1), array.dtype)
            copy = device_empty(cluster.device, array.shape, array.dtype)
            await self.transfer(host, array, False, execution)
            await self.transfer(host, copy, True, execution)
            copies[cluster.device] = copy
        return copies[cluster.device]

    async def write_results(self, execution: Execution) -> None:
        """Stores what no batch did: the sums, and a plain kernel's large arrays."""
        job = execution.job
        for operand in job.plan.operands:
            array = job.arrays[operand.name]
            if operand.writes and isinstance(array, Resident):
                array.copies = {}
            elif operand.writes and isinstance(array, HostArray) and execution.ledger.done:
                for placed in execution.placed.values():
                    if operand.name in placed:
                        await self.transfer(array, placed[operand.name], False, execution)
        for operand in job.plan.sums:
            array = job.arrays[operand.name]
            if isinstance(array, Resident):
                await self.transfer(
                    HostArray.of(execution.total(operand), operand.dtype), array, True, execution
                )
            elif operand.once or not job.in_memory:
                await trio.to_thread.run_sync(
                    functools.partial(_write_total, execution, operand, array)
                )
            else:
                _write_total(execution, operand, array)

    async def transfer(
        self, host: HostArray, resident: Resident, up: bool, execution: Execution | None = None
    ) -> None:
        cluster = next(cluster for cluster in self.clusters if cluster.device is resident.device)
        owner = (execution.account, execution.id) if execution else (None, 0)
        work = Transfer(cluster, host, resident, up, self.recorder, *owner)
        try:
            await self.dispatcher.run(work)
        finally:
            if up:
                resident.copies = {}
        if work.ledger.error:
            raise work.ledger.error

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
        for scope in filter(None, [self._trimming, *self.readers]):
            scope.cancel()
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
                threads = self.dispatcher.close()
                while any(
                    thread.is_alive() for thread in threads
                ):  # no new thread can start at exit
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


def _write_total(execution: Execution, operand: Operand, array: HostArray) -> None:
    array.write(0, execution.total(operand))
