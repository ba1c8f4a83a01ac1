"""What a Map holds: its settings, its preset arguments, and what is known of its runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar, overload

import attrs

from pxl.data.arrays import Resident
from pxl.errors import KernelErrors
from pxl.functions.function import Function, name_arguments
from pxl.functions.signature import Parameter
from pxl.opencl.memory import adopt_pyopencl_array
from pxl.planning.job import Binder
from pxl.planning.ledger import Ledger, Messages, Progress, Status
from pxl.profiling.profile import Profile, Profiled
from pxl.profiling.recorder import Account
from pxl.profiling.stats import Stats
from pxl.runtime.device_array import DeviceArrayBase
from pxl.runtime.lifecycle import Lifecycle
from pxl.runtime.scheduler import Scheduler
from pxl.runtime.settings import Locality, MapOptions, Settings
from pxl.runtime.stream import Stream

T = TypeVar("T")

_ids = itertools.count(1)


class _Setting(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, map: None, owner: type) -> Self: ...
    @overload
    def __get__(self, map: MapState, owner: type) -> T: ...
    def __get__(self, map: MapState | None, owner: type) -> Any:
        return self if map is None else getattr(map._settings, self._name)

    def __set__(self, map: MapState, value: T) -> None:
        map._configure(attrs.evolve(map._settings, **{self._name: value}))  # type: ignore[arg-type]


class MapState(Profiled):
    """What a Map has in every face. A change of a setting holds from the next run on."""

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
