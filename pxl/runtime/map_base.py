"""The way from a call to a run, in every face."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs
import trio

from pxl.data.arrays import Resident
from pxl.functions.function import name_arguments
from pxl.functions.signature import Role
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import check_not_forked
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger, Status
from pxl.planning.plan import check_launch
from pxl.runtime.execution import Execution
from pxl.runtime.face import to_own_thread
from pxl.runtime.lifecycle import Lifecycle
from pxl.runtime.map_state import MapState
from pxl.runtime.repeats import Repeat, call_key
from pxl.runtime.run import RunBase
from pxl.runtime.settings import Settings
from pxl.runtime.shortcut import Lead
from pxl.runtime.sizing import check_fit
from pxl.runtime.stream import Stream


class MapBase(MapState):
    _run_type: ClassVar[type[RunBase]]

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any], settings: Settings) -> Job:
        check_not_forked()
        self.function.recipe.check_listener(settings.on_message)
        tasks, local_size = kwargs.pop("tasks", None), kwargs.pop("local_size", None)
        first_task = kwargs.pop("first_task", 0)
        values = self._preset | name_arguments(self._signature, args, kwargs)
        return self._binder.bind(values, settings.sizes, tasks, local_size, first_task)

    def _clusters_for(self, job: Job) -> Sequence[Cluster]:
        return _near_residents(job, self._chosen) if job.plan.resident else self._chosen

    def _execution(self, job: Job, settings: Settings, ledger: Ledger | None = None) -> Execution:
        execution = Execution(
            job, settings, self._clusters_for(job), self._scheduler.recorder, self._account, ledger
        )
        if job.plan.large_rows:
            for cluster in execution.clusters:
                check_fit(job, cluster)
        for cluster in execution.clusters if job.plan.launch else ():
            check_launch(
                job.plan, job.scalars, cluster.device.max_group, cluster.device.local_bytes
            )
        return execution

    def _lifecycle(self, execution: Execution, stream: Stream | None) -> Lifecycle:
        if execution.account:  # which the tuner's trials have not
            self._latest = (execution.id, execution.ledger)
        return Lifecycle(
            self._scheduler, execution, stream, lambda life: self._run_type(life, self._resume)
        )

    @trio.lowlevel.enable_ki_protection
    async def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        scheduler, settings = self._scheduler, self._settings
        await scheduler.face.checkpoint()
        key, names = None, tuple(kwargs)
        profiled = self._account.profile.enabled or scheduler.recorder.overall.profile.enabled
        if settings.unwatched and not (self._preset or profiled):
            key = call_key(self._edition, values := [*args, *kwargs.values()], names)
            if repeat := scheduler.repeats.take(key, values):
                if await self._repeat(repeat, values):
                    if len(places := repeat.replay.outputs) == 1:
                        return values[places[0]]
                    return tuple(values[place] for place in places) or None
                del values[len(args) + len(names) :]
        job = self._bind(args, kwargs, settings)
        execution = self._execution(job, settings)
        try:
            if run := self._try_shortcut(execution):
                await scheduler.face.run(scheduler.enqueue, run, True)
                return run.result()
        except BaseException:
            scheduler.shortcut.reclaim(execution)
            raise
        if key and (make := scheduler.repeats.note(key, execution, values, names)):
            scheduler.spawn_soon(make)
        return job.outputs

    @trio.lowlevel.enable_ki_protection
    async def _repeat(self, repeat: Repeat, values: list[Any]) -> bool:
        """False if a task failed, and the call must be made the usual way."""
        scheduler, repeats, worked = self._scheduler, self._scheduler.repeats, False
        try:
            repeats.in_use.add(repeat)
            check_not_forked()
            scheduler.check_open()
            if not repeats.start(repeat, values):
                await scheduler.face.run(_to_thread_shielded, repeats.finish, repeat, values, True)
            worked = not repeat.replay.failed
        finally:
            try:
                repeats.give_back(repeat, worked)
            finally:  # here, because Ctrl-C can come as any Python function starts
                repeats.in_use.discard(repeat)
        self._latest = (repeat.run, repeat.ledger)
        return worked

    def _attempt(self, execution: Execution, lead: Lead | None = None) -> Callable[[], None] | None:
        """Starts the run in this thread, if it suits. If it goes on, returns what ends it."""
        scheduler, settings = self._scheduler, execution.settings
        route = scheduler.router.known(
            execution.job.plan, execution.clusters[0], settings.team_size
        )
        finish = None
        if route and settings.unwatched:
            finish = scheduler.shortcut.attempt(execution, route, lead)
        if execution.ledger.status is not Status.QUEUED:
            self._latest = (execution.id, execution.ledger)
        return finish

    def _try_shortcut(self, execution: Execution) -> Lifecycle | None:
        """Runs a small call here and now. Any other is returned, to be started."""
        underway = self._attempt(execution)
        if execution.ran_in_place:
            execution.end_in_place()
            return None
        run = self._lifecycle(execution, execution.settings.stream)
        run.underway = underway
        return run

    @trio.lowlevel.enable_ki_protection
    async def _execute(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        settings = self._settings
        await self._scheduler.face.checkpoint()
        return await self._queue(self._execution(self._bind(args, kwargs, settings), settings))

    async def _queue(self, execution: Execution) -> Any:
        run = self._lifecycle(execution, execution.settings.stream or self._own_stream)
        handle = run.handle
        try:
            await self._scheduler.face.run(self._scheduler.enqueue, run, False)
        except BaseException:
            if run.place:  # cancelled just as it was queued, and the caller gets no Run to wait for
                await self._scheduler.face.run(run.abandon)
            raise
        return handle

    async def _resume(self, earlier: Lifecycle) -> Any:
        await self._scheduler.face.checkpoint()
        settings = self._settings
        with self._scheduler.dispatcher.lock:
            if earlier.resumed:
                raise RuntimeError("this run was already resumed: resume the run that that gave")
            if earlier.execution.spoiled:
                raise RuntimeError(
                    "this run cannot be resumed: a batch failed while it was changing rows in place"
                )
            ledger = earlier.ledger.continued(settings.fail_fast)
            earlier.resumed = True
        earlier.mark_seen()
        if earlier.execution.job.plan.recipe.channels and not settings.on_message:
            settings = attrs.evolve(settings, on_message=earlier.execution.settings.on_message)
        try:
            return await self._queue(self._execution(earlier.execution.job, settings, ledger))
        except BaseException:  # the caller has no new Run, so may try again if nothing happened
            before = earlier.ledger
            earlier.resumed = (ledger.done, len(ledger.unread)) != (before.done, len(before.unread))
            raise

    async def _synchronize(self) -> None:
        async def wait_for_all() -> None:
            await trio.lowlevel.checkpoint()
            blocks = [
                b for b in self._scheduler.shortcut.blocks_underway() if b.account is self._account
            ]
            # Other threads end these, so they can only be polled for.
            while any(block.ledger.in_flight or block.ran_in_place for block in blocks):
                await trio.sleep(0.001)
            newest = max((run.execution.id for run in self._runs()), default=0)
            while runs := [
                run for run in self._runs() if run.origin <= newest and not run.ended.is_set()
            ]:
                for run in runs:
                    await run.wait()
            for source in list(self._scheduler.kept_errors):
                if isinstance(source, Lifecycle) and source.execution.account is self._account:
                    source.result()

        await self._scheduler.face.run(wait_for_all)


def _near_residents(job: Job, chosen: Sequence[Cluster]) -> Sequence[Cluster]:
    """A run goes to the device that has its DeviceArrays. Only `whole` ones can be copied."""
    for name, array in job.arrays.items():
        can_travel = job.plan.recipe.parameters[name].role is Role.WHOLE and not job.plan.launch
        if isinstance(array, Resident) and not can_travel:
            chosen = [cluster for cluster in chosen if cluster.device is array.device]
            if not chosen:
                raise ValueError(
                    f"'{name}' is on {array.device}, but the Map's clusters or other arguments "
                    "are elsewhere"
                )
    return chosen


async def _to_thread_shielded(function: Callable[..., None], *args: Any) -> None:
    with trio.CancelScope(shield=True):
        await to_own_thread(function, *args)
