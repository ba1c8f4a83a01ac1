"""A Map as the engine sees it: it turns each call's arguments into a run."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from pxl.compiler.signature import Role
from pxl.engine import waiting
from pxl.engine.brief import Finished, Precedent
from pxl.engine.call import Call
from pxl.engine.callbacks import calling_run
from pxl.engine.core import Engine
from pxl.engine.settings import Settings
from pxl.engine.sizing import check_fit
from pxl.engine.stream import Stream
from pxl.functions.function import Function, as_shape, place_arguments
from pxl.functions.generic import Generic
from pxl.opencl.clusters import Cluster
from pxl.planning.binder import Binder
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger
from pxl.planning.plan import check_launch
from pxl.planning.specialiser import Specialiser
from pxl.profiling.recorder import Account

C = TypeVar("C", bound=Call)

_OPTIONS = frozenset({"tasks", "local_size", "first_task"})


class Binding:
    """`new_handle` makes the user's Run for one of its runs."""

    def __init__(
        self,
        engine: Engine,
        function: Function,
        settings: Settings,
        new_handle: Callable[[Any, Binding], Any],
    ) -> None:
        self.engine, self.scheduler, self.face = engine, engine.scheduler, engine.face
        self.signature = function.signature
        self.has_channels = bool(self.signature.having(Role.MESSAGE))
        self.binder = (
            Specialiser(function, engine)
            if isinstance(function, Generic)
            else Binder(function.recipe, engine)
        )
        self.account = Account(engine.recorder, function.name)
        self.own_stream = Stream(self.scheduler)
        self._new_handle = new_handle
        self.configure(settings)
        self.preset({})

    def latest(self) -> tuple[int, Ledger] | None:
        with self.scheduler.lock:
            self.scheduler.all_runs()
            return self.account.latest

    def configure(self, settings: Settings) -> None:
        known = self.engine.clusters
        if settings.clusters and settings.clusters >> len(known):
            raise ValueError(
                f"clusters={settings.clusters:#b} selects a cluster that does not exist: "
                f"there are {len(known)}"
            )
        if settings.stream and settings.stream._owner is not self.scheduler:
            raise ValueError("this stream belongs to another runtime")
        self.clusters = [c for c in known if settings.clusters is None or settings.clusters & c.bit]
        with self.scheduler.lock:
            self.settings = settings
            self.engine.precedents.clear()

    def preset(self, values: Mapping[str, Any]) -> None:
        self.defaults = self.binder.defaults(values)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Job:
        if not kwargs or _OPTIONS.isdisjoint(kwargs):
            values = place_arguments(self.signature, args, kwargs, self.defaults)
            return self.binder.bind(values, self.settings.sizes)
        tasks = as_shape(kwargs.pop("tasks", None), "tasks")
        local_size = as_shape(kwargs.pop("local_size", None), "local_size")
        first_task = kwargs.pop("first_task", 0)
        values = place_arguments(self.signature, args, kwargs, self.defaults)
        job = self.binder.bind(values, self.settings.sizes, tasks, local_size)
        job.number_from(first_task)
        return job

    def new_run(self, job: Job, kind: type[C]) -> C:
        """The run for `job`. It has yet to be started."""
        settings, plan = self.settings, job.plan
        if settings.on_message is None and self.has_channels:
            self.signature.check_listener(None)
        clusters = self.clusters_for(job) if plan.needs_checks else self.clusters
        ledger = Ledger(plan.count, job.first_task, settings.fail_fast)
        run = kind(self.engine, job, ledger, clusters, settings, self.account)
        if settings.has_callbacks:
            self.listen_to(run)
        self.account.latest = (run.id, ledger)
        return run

    async def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A direct call: it gives the outputs, and giving up cancels it."""
        job, scheduler, blocks = self.bind(args, kwargs), self.scheduler, self.face.blocks
        note: list[Any] = []
        run = None
        try:
            precedent = self.engine.precedents.get(job.plan.token)
            if precedent and not job.is_unusual and precedent.follow(job, blocks, note):
                return job.outputs
            if note:
                run = precedent.run_for(note)  # type: ignore[union-attr]
            else:
                run = self.new_run(job, Call)
                run.reports_to_caller = run.context is not None
                scheduler.start(run, blocks)
            if not run.has_ended:
                await waiting.wait(scheduler, run)
        except BaseException:
            if run := note[0].run_for(note) if note else run:
                await self.face.run(waiting.abandon, scheduler, run)
            raise
        if not (precedent or run.context is not None):
            self.learn_from(run)
        return waiting.result(scheduler, run)

    def learn_from(self, run: Call) -> None:
        with self.scheduler.lock:
            if run.settings is self.settings:
                Precedent.set_by(run)

    def clusters_for(self, job: Job) -> Sequence[Cluster]:
        """Those that can run `job`. Raises `ValueError` if it is too much for one."""
        plan, clusters = job.plan, self.clusters
        # A run goes to the device that has its DeviceArrays. Only shared ones can be copied.
        for operand in plan.residents if len(self.engine.clusters) > 1 else ():
            if plan.launch or operand.parameter.role not in (Role.WHOLE, Role.SCALAR):
                device = job.arrays[operand.position].device
                if not (clusters := [c for c in clusters if c.device is device]):
                    raise ValueError(
                        f"'{operand.name}' is on {device}, but the Map's clusters or other "
                        "arguments are elsewhere"
                    )
        for cluster in clusters:
            if plan.large_rows:
                check_fit(job, cluster)
            if plan.launch:
                device = cluster.device
                check_launch(plan, job.scalars, device.max_group, device.local_bytes)
        return clusters

    def listen_to(self, run: Call) -> None:
        """Readies a run that has callbacks."""
        run.context = contextvars.copy_context()
        if run.settings.on_complete or run.settings.on_error:
            run.handle = self._new_handle(run, self)
        if parent := calling_run():
            run.parent_id = parent.root_id

    async def execute(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        job, note = self.bind(args, kwargs), []  # type: ignore[var-annotated]
        precedent = self.engine.precedents.get(job.plan.token)
        try:
            if precedent and precedent.suits_execute and not (job.is_unusual or calling_run()):
                if precedent.follow(job, False, note, self.own_stream):
                    return self._new_handle(Finished(job), self)
                if note:
                    return self._new_handle(precedent.run_for(note), self)
        except BaseException:
            if note:
                await self.face.run(waiting.abandon, self.scheduler, note[0].run_for(note))
            raise
        handle = await self._queue(run := self.new_run(job, Call))
        if run.has_ended and not precedent:
            self.learn_from(run)
        return handle

    async def _queue(self, run: Call) -> Any:
        """Queues `run` on the Map's stream, and gives the user's Run for it."""
        run.stream = run.stream or self.own_stream
        handle = run.handle or self._new_handle(run, self)
        await waiting.enqueue(self.scheduler, run)
        return handle

    async def resume(self, earlier: Call) -> Any:
        """Queues a run of the tasks that `earlier` left."""
        await self.face.checkpoint()
        _ = earlier.outputs  # so that its rows are zeroed now, and not once they have been written
        settings, job, before = self.settings, earlier.job, earlier.ledger
        if self.has_channels and not settings.on_message:
            settings = attrs.evolve(settings, on_message=earlier.settings.on_message)
        with self.scheduler.lock:
            if earlier.is_resumed:
                raise RuntimeError("this run was already resumed: resume the run that that gave")
            if earlier.is_spoiled:
                raise RuntimeError(
                    "this run cannot be resumed: a batch failed while it was changing rows in place"
                )
            ledger = before.continued(settings.fail_fast)
            earlier.is_resumed = True
            if earlier.error:
                self.scheduler.unseen.receive(earlier)
        try:
            run = Call(self.engine, job, ledger, self.clusters_for(job), settings, self.account)
            if settings.has_callbacks:
                self.listen_to(run)
            self.account.latest = (run.id, ledger)
            return await self._queue(run)
        except BaseException:  # the caller has no new Run, so may try again if nothing happened
            earlier.is_resumed = (ledger.done, len(ledger.unread)) != (
                before.done,
                len(before.unread),
            )
            raise
