"""Maps: a function bound to a runtime."""

from __future__ import annotations

import functools
import itertools
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import attrs
import trio

from pxl.api.run import Run, RunBase
from pxl.engine.binding import Binding
from pxl.engine.core import Engine
from pxl.engine.imap import Pipeline
from pxl.engine.rehearsal import compile_ahead
from pxl.engine.settings import Locality, MapOptions, Settings, make_settings
from pxl.engine.stream import Stream
from pxl.engine.submissions import Submissions
from pxl.engine.tuning import TuneResult, tune
from pxl.engine.waiting import synchronize
from pxl.errors import KernelErrors
from pxl.functions.function import Function, name_arguments
from pxl.planning.ledger import Messages, Progress, Status
from pxl.profiling.profile import Profile, Profiled
from pxl.profiling.stats import Stats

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


class MapBase(Profiled):
    """What a Map has in every face. A change of a setting holds from the next run on."""

    batch_size = _Setting[int | None]()
    """Tasks in a batch, memory permitting. None fills the device for a few milliseconds."""
    clusters = _Setting[int | None]()
    """A bitmap over `Runtime.clusters`. None is all of them."""
    locality = _Setting[Locality]()
    """Whether a run spreads over the chosen clusters, or keeps to one."""
    stream = _Setting[Stream | None]()
    """A stream for all the Map's runs. With None, only `execute` uses one, the Map's own."""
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

    _run_type: ClassVar[type[RunBase]]
    _binding: Binding

    def __init__(self, engine: Engine | None, function: Function, options: MapOptions) -> None:
        self._settings = make_settings(function, options)
        self.id: int = next(_ids)
        """Unique in this process."""
        self.function: Function = function
        """What the Map runs."""
        self._preset: dict[str, Any] = {}
        self._is_bound = engine is not None
        if engine:
            self._binding = Binding(engine, function, self._settings, self._run_type)

    def _configure(self, settings: Settings) -> None:
        if self._is_bound:
            self._binding.configure(settings)
        self._settings = settings

    def _add_preset(self, values: Mapping[str, Any]) -> None:
        self._preset = {**self._preset, **values}
        if self._is_bound:
            self._binding.preset(self._preset)

    @property
    def stream_id(self) -> int:
        """The id of the stream that `execute` queues runs on."""
        return (self._settings.stream or self._binding.own_stream).id

    @property
    def device_ids(self) -> list[int]:
        """The indices, in `Runtime.clusters`, of the clusters that the Map has chosen."""
        return [cluster.index for cluster in self._binding.clusters]

    @property
    def task_count(self) -> int:
        """How many tasks the latest run has."""
        return self.progress.total

    @property
    def status(self) -> Status | None:
        """The latest run's status, or None before the first."""
        return latest[1].status if (latest := self._binding.latest()) else None

    @property
    def progress(self) -> Progress:
        """The latest run's progress."""
        latest = self._binding.latest()
        return latest[1].progress(latest[0]) if latest else Progress(0, 0, 0)

    @property
    def kernel_errors(self) -> KernelErrors:
        """The latest run's failed tasks."""
        return latest[1].kernel_errors if (latest := self._binding.latest()) else KernelErrors()

    @property
    def profile(self) -> Profile:
        """The events since `enable_profiling`."""
        return self._binding.account.profile

    def stats(self) -> Stats:
        """Totals and times for all the Map's runs so far."""
        return self._binding.engine.stats(self._binding.account)

    def set_input(self, /, *args: Any, **kwargs: Any) -> None:
        """Sets arguments, by position or name, for calls that omit them. Each run reads them."""
        signature = self.function.signature
        if "out" in kwargs and "out" not in signature.input_names:
            raise TypeError("outputs go to set_output")
        self._add_preset(name_arguments(signature, args, kwargs))

    def set_output(self, /, *args: Any, **kwargs: Any) -> None:
        """Sets outputs, by position or name, for calls that leave them out. None means allocate."""
        signature = self.function.signature
        names = [parameter.name for parameter in signature.outputs]
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise TypeError(f"the outputs of {signature} are {names}; give each at most once")
        self._add_preset(dict(zip(names, args, strict=False)) | kwargs)

    def cancel(self) -> None:
        """Cancels all the Map's runs, `submit`s and `imap`s that have not ended."""
        self._binding.scheduler.cancel_all(self._binding.account)

    @functools.cached_property
    def _submissions(self) -> Submissions:
        return Submissions(self._binding)

    async def _synchronize(self) -> None:
        await synchronize(self._binding.scheduler, self._binding.account)

    async def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        binding = self._binding
        job = binding.bind(args, kwargs)
        await binding.face.run(binding.scheduler.attend, compile_ahead, binding, job)

    async def _tune(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], budget: float
    ) -> list[TuneResult]:
        binding = self._binding
        job = binding.bind(args, kwargs)
        results: list[TuneResult] = await binding.face.run(
            binding.scheduler.attend, tune, binding, job, budget
        )
        return results

    def __repr__(self) -> str:
        latest = f", latest run {self.status}" if self.status else ""
        return f"<pxl.Map {self.id} of {self.function.signature}{latest}>"


class Results:
    """The outputs of an `imap`, block by block. Enter it with `async with`, then iterate."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def __aenter__(self) -> Self:
        await self._pipeline.open()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._pipeline.leave(quietly=error is not None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await self._pipeline.next()


class Map(MapBase):
    """A function bound to a runtime, with settings. Make one with `Runtime.map`.

    A call takes the function's inputs, in order or by name, and these:

    - `out=`: an array for the output, or a tuple with one for each, where None means allocate.
    - `tasks=`: how many tasks there are, as an int or a shape, if no split array says.
    - `first_task=`: the `pxl_task` of the first task.
    - `local_size=`: a plain kernel's work-group size.

    A wrong argument raises `TypeError` or `ValueError` before anything is queued.
    """

    _run_type = Run

    @trio.lowlevel.enable_ki_protection
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function, and returns its output, a tuple of them, or None.

        If this is cancelled, so is the run. Control comes back once the batches in flight have
        finished, and nothing touches the arguments after that.

        Raises:
            BuildError: The code does not compile.
            TaskError: Some tasks failed.
            DeviceError: The driver failed.
        """
        await self._binding.face.checkpoint()
        return await self._binding.call(args, kwargs)

    @trio.lowlevel.enable_ki_protection
    async def execute(self, /, *args: Any, **kwargs: Any) -> Run:
        """Queues a run on the Map's stream, waiting only while the stream is full.

        If this is cancelled, so is the run.
        """
        binding = self._binding
        await binding.face.checkpoint()
        run: Run = await binding.execute(args, kwargs)
        return run

    async def synchronize(self) -> None:
        """Waits for the Map's runs, and for any that their callbacks start.

        Raises the first failure that no `wait` or `on_error` has received. If this is cancelled,
        the runs go on.
        """
        await self._synchronize()

    async def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs one task, on one row of each split input. Concurrent callers share batches.

        A bad row, a failure or a cancellation reaches only its own caller.
        """
        return await self._submissions.submit(args, kwargs)

    def imap(
        self, blocks: Iterable[Any] | AsyncIterable[Any], /, *args: Any, **kwargs: Any
    ) -> Results:
        """Runs the function on each block, which is the first argument or a tuple of the first few.

        The other arguments are the same for every block. Tasks are numbered on across blocks. At
        most `read_ahead=` blocks (4) are read and not yet taken, and pxl has finished with each
        before it asks for the next. Leaving the `async with` cancels the rest, and closes the
        source.
        """
        return Results(Pipeline(self._binding, blocks, args, kwargs))

    async def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Builds and readies all that a call with these arguments needs, without running a task."""
        await self._compile(args, kwargs)

    async def tune(self, /, *args: Any, budget: float = 5.0, **kwargs: Any) -> list[TuneResult]:
        """Searches for about `budget` seconds for the fastest way to make this call.

        It writes only to copies, calls no callbacks, and rejects settings that change the answer.
        The winner holds for this function, extents and device, in later processes too. If this is
        cancelled, nothing changes.
        """
        return await self._tune(args, kwargs, budget)
