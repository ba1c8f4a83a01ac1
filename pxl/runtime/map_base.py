"""What a Map is in every face: its settings, and the way from a call to a run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, overload

import attrs
import trio

from pxl.errors import KernelErrors
from pxl.functions.function import Function, name_arguments
from pxl.functions.signature import Parameter, Role
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import check_not_forked
from pxl.opencl.memory import adopt_pyopencl_array
from pxl.planning.arrays import HostArray, Resident
from pxl.planning.job import Binder, Job
from pxl.planning.ledger import Ledger, Messages, Progress, Status
from pxl.planning.plan import check_launch
from pxl.profiling.profile import Profile
from pxl.profiling.recorder import Account
from pxl.profiling.stats import Stats
from pxl.runtime.device_array import DeviceArrayBase
from pxl.runtime.execution import Execution
from pxl.runtime.lifecycle import Lifecycle
from pxl.runtime.repeats import Repeat, call_key
from pxl.runtime.run import RunBase
from pxl.runtime.scheduler import Scheduler
from pxl.runtime.settings import Locality, MapOptions, Settings
from pxl.runtime.sizing import check_fit
from pxl.runtime.stream import Stream

T = TypeVar("T")

_ids = itertools.count(1)


class _Setting(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, map: None, owner: type) -> Self: ...
    @overload
    def __get__(self, map: MapBase, owner: type) -> T: ...
    def __get__(self, map: MapBase | None, owner: type) -> Any:
        return self if map is None else getattr(map._settings, self._name)

    def __set__(self, map: MapBase, value: T) -> None:
        map._configure(attrs.evolve(map._settings, **{self._name: value}))  # type: ignore[arg-type]


class MapBase:
    """What a Map has in every face. A change of a setting holds from the next run on."""

    _run_type: ClassVar[type[RunBase]]

    batch_size = _Setting[int | None]()
    """Tasks in a batch, memory permitting. None fills the device for a few milliseconds."""
    clusters = _Setting[int | None]()
    """A bitmap over `Runtime.clusters`. None is all of them."""
    locality = _Setting[Locality]()
    """Whether a run spreads over the chosen clusters, or keeps to one."""
    stream = _Setting[Stream | None]()
    """A stream for all the Map's runs. With None, only those from `execute` wait for each other."""
    on_complete = _Setting[Callable[[Any], object] | None]()
    """Called with the Run when it has completed."""
    on_error = _Setting[Callable[[Any, BaseException], object] | None]()
    """Called with the Run and the error when it has failed."""
    on_message = _Setting[Callable[[Messages], object] | None]()
    """Called with each batch's `Messages` on each channel. While it is slow, the run pauses."""
    on_progress = _Setting[Callable[[Progress], object] | None]()
    """Called with the latest `Progress` when more tasks are done."""
    fail_fast = _Setting[bool]()
    """Whether to start no more batches after a task has failed."""
    extents = _Setting[Mapping[str, int]]()
    """The extents that no argument gives."""
    team_size = _Setting[int | None]()
    """Members in a team: a power of two, up to what the device allows. None leaves it to pxl."""
    message_capacity = _Setting[int | None]()
    """How many messages a batch's mailbox holds at first."""

    def __init__(self, scheduler: Scheduler, function: Function, options: MapOptions) -> None:
        self.id: int = next(_ids)
        """Unique in this process."""
        self.function: Function = function
        """What the Map runs."""
        self._scheduler, self._signature = scheduler, function.signature
        self._account = Account(scheduler.recorder, function.name)
        self._own_stream = Stream(scheduler)
        self._preset: dict[str, Any] = {}
        self._latest: tuple[int, Ledger] | None = None
        self._cancellations = 0
        budget = min(cluster.budget for cluster in scheduler.clusters)
        self._binder = Binder(function.recipe, budget, _adopter(scheduler), scheduler.pool.empty)
        self._configure(make_settings(function, options))

    def _configure(self, settings: Settings) -> None:
        known = self._scheduler.clusters
        if settings.clusters and settings.clusters >> len(known):
            raise ValueError(
                f"clusters={settings.clusters:#b} selects a cluster that does not exist: "
                f"there are {len(known)}"
            )
        if settings.stream and settings.stream._owner is not self._scheduler:
            raise ValueError("this stream belongs to another runtime")
        self._chosen = [c for c in known if settings.clusters is None or settings.clusters & c.bit]
        self._settings = settings
        self._edition = object()  # stands for these settings in the keys of repeated calls

    @property
    def stream_id(self) -> int:
        """The id of the stream that `execute` queues runs on."""
        return (self._settings.stream or self._own_stream).id

    @property
    def device_ids(self) -> list[int]:
        """The indices, in `Runtime.clusters`, of the clusters that the Map has chosen."""
        return [cluster.index for cluster in self._chosen]

    @property
    def task_count(self) -> int:
        """How many tasks the latest run has."""
        return self.progress.total

    @property
    def status(self) -> Status | None:
        """The latest run's status, or None before the first."""
        return self._latest[1].status if self._latest else None

    @property
    def progress(self) -> Progress:
        """The latest run's progress."""
        return self._latest[1].progress(self._latest[0]) if self._latest else Progress(0, 0, 0)

    @property
    def kernel_errors(self) -> KernelErrors:
        """The latest run's failed tasks."""
        return self._latest[1].kernel_errors if self._latest else KernelErrors()

    @property
    def profile(self) -> Profile:
        """The events since `enable_profiling`."""
        return self._account.profile

    def enable_profiling(
        self, events: Literal["host", "device", "both"] = "both", *, capacity: int = 100_000
    ) -> None:
        """Keeps the latest `capacity` events of the host, the device or both, in `profile`."""
        self.profile.enable(events, capacity)

    def disable_profiling(self) -> None:
        """Stops adding to `profile`."""
        self.profile.disable()

    def stats(self) -> Stats:
        """Totals and times for all the Map's runs so far."""
        programs = self._scheduler.programs
        return self._scheduler.recorder.stats(self._account, programs.builds, programs.hits)

    def set_input(self, /, *args: Any, **kwargs: Any) -> None:
        """Sets arguments, by position or name, for calls that omit them. Each run reads them."""
        if "out" in kwargs and "out" not in self._signature.input_names:
            raise TypeError("outputs go to set_output")
        self._preset = self._preset | name_arguments(self._signature, args, kwargs)

    def set_output(self, /, *args: Any, **kwargs: Any) -> None:
        """Sets outputs, by position or name, for calls that leave them out. None means allocate."""
        names = [parameter.name for parameter in self._signature.outputs]
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise TypeError(f"the outputs of {self._signature} are {names}; give each at most once")
        self._preset = self._preset | dict(zip(names, args, strict=False)) | kwargs

    def cancel(self) -> None:
        """Cancels all the Map's runs that have not ended, and the `submit`s that have not begun."""
        self._cancellations += 1
        for run in self._runs():
            run.cancel()

    def _runs(self) -> list[Lifecycle]:
        return [
            run for run in self._scheduler.runs.copy() if run.execution.account is self._account
        ]

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any], settings: Settings) -> Job:
        check_not_forked()
        if self.function.recipe.channels and not settings.on_message:
            raise ValueError(
                f"'{self.function.recipe.channels[0].name}' is a message channel, "
                "so the Map needs an on_message"
            )
        if not kwargs:
            return self._binder.bind(
                self._preset | name_arguments(self._signature, args, kwargs), settings.sizes
            )
        options = (
            kwargs.pop("tasks", None),
            kwargs.pop("local_size", None),
            kwargs.pop("first_task", 0),
        )
        return self._binder.bind(
            self._preset | name_arguments(self._signature, args, kwargs), settings.sizes, *options
        )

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
        self._latest = (execution.id, execution.ledger)
        return execution

    def _lifecycle(self, execution: Execution, stream: Stream | None) -> Lifecycle:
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
                return await self._repeat(repeat, values)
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
    async def _repeat(self, repeat: Repeat, values: list[Any]) -> Any:
        scheduler, repeats, worked = self._scheduler, self._scheduler.repeats, False
        try:
            repeats.in_use.add(repeat)
            check_not_forked()
            scheduler.check_open()
            if not repeats.start(repeat, values):
                await scheduler.face.run(_to_thread_shielded, repeats.finish, repeat, values, True)
            worked = True
        finally:
            try:
                repeats.give_back(repeat, worked)
            finally:  # here, because Ctrl-C can come as any Python function starts
                repeats.in_use.discard(repeat)
        self._latest = (repeat.run, repeat.ledger)
        if len(places := repeat.replay.outputs) == 1:
            return values[places[0]]
        return tuple(values[place] for place in places) or None

    def _try_shortcut(self, execution: Execution) -> Lifecycle | None:
        """Runs a small call here and now. Any other is returned, to be started."""
        scheduler, settings, underway = self._scheduler, execution.settings, None
        if settings.unwatched and (
            route := scheduler.known_route(
                execution.job.plan, execution.clusters[0], settings.team_size
            )
        ):
            underway = scheduler.shortcut.attempt(execution, route)
            if execution.ledger.status is Status.RUNNING and execution.ledger.is_quiet:
                _end_in_place(execution)
                return None
        run = self._lifecycle(execution, settings.stream)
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

    def __repr__(self) -> str:
        latest = f", latest run {self.status}" if self.status else ""
        return f"<pxl.Map {self.id} of {self._signature}{latest}>"


def make_settings(function: Function, options: MapOptions) -> Settings:
    if not isinstance(function, Function):
        raise TypeError(
            f"a Map needs a Function, such as module['name'], not a {type(function).__name__}"
        )
    if unknown := sorted(options.keys() - MapOptions.__optional_keys__):
        raise TypeError(
            f"there is no setting '{unknown[0]}'; there are {', '.join(MapOptions.__annotations__)}"
        )
    return Settings(**options)


def _adopter(scheduler: Scheduler) -> Callable[[Parameter, Any], Resident | None]:
    devices = [cluster.device for cluster in scheduler.clusters]

    def adopt(parameter: Parameter, value: Any) -> Resident | None:
        try:
            if not isinstance(value, DeviceArrayBase):
                return adopt_pyopencl_array(value, devices)
            if value._resident.device not in devices:
                raise ValueError("this DeviceArray is on a device that this runtime does not have")
            return value._resident
        except ValueError as error:
            raise ValueError(f"'{parameter.name}': {error}") from None

    return adopt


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
        await trio.to_thread.run_sync(function, *args, limiter=trio.CapacityLimiter(1))


def _end_in_place(execution: Execution) -> None:
    """Ends a run that never left the caller's thread."""
    job = execution.job
    try:
        for operand in job.plan.sums:
            array = job.arrays[operand.name]
            assert isinstance(array, HostArray)
            array.write(0, execution.total(operand))
    except OverflowError as overflow:
        execution.ledger.stop(overflow)
    if error := execution.end():
        raise error
