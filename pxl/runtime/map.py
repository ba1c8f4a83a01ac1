"""Maps: a function bound to a runtime."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterable, Iterable
from types import TracebackType
from typing import Any, Self

import attrs

from pxl.planning.job import Job
from pxl.runtime.gather import Gatherer
from pxl.runtime.imap import Pipeline
from pxl.runtime.map_base import MapBase
from pxl.runtime.run import Run
from pxl.runtime.tuning import TuneResult, compile_ahead, tune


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
        await self._pipeline.close(quietly=error is not None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await self._pipeline.next()


class FullMapBase(MapBase):
    """Adds to `MapBase` what is built on top of it."""

    @functools.cached_property
    def _gatherer(self) -> Gatherer:
        return Gatherer(self)

    def _bind_quietly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job:
        """For calls that deliver no messages, and so need no `on_message`."""
        return self._bind(args, kwargs, attrs.evolve(self._settings, on_message=print))

    async def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        scheduler = self._scheduler
        await scheduler.face.run(
            scheduler.attend, compile_ahead, self, self._bind_quietly(args, kwargs)
        )

    async def _tune(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], budget: float
    ) -> list[TuneResult]:
        scheduler = self._scheduler
        results: list[TuneResult] = await scheduler.face.run(
            scheduler.attend, tune, self, self._bind_quietly(args, kwargs), budget
        )
        return results


class Map(FullMapBase):
    """A function bound to a runtime, with settings. Make one with `Runtime.map`.

    A call takes the function's inputs, in order or by name, and these:

    - `out=`: an array for the output, or a tuple with one for each, where None means allocate.
    - `tasks=`: how many tasks there are, as an int or a shape, if no split array says.
    - `first_task=`: the `pxl_task` of the first task.
    - `local_size=`: a plain kernel's work-group size.

    A wrong argument raises `TypeError` or `ValueError` before anything is queued.
    """

    _run_type = Run

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function, and returns its output, a tuple of them, or None.

        If this is cancelled, so is the run. Control comes back once the batches in flight have
        finished, and nothing touches the arguments after that.

        Raises:
            BuildError: The code does not compile.
            TaskError: Some tasks failed.
            DeviceError: The driver failed.
        """
        return await self._call(args, kwargs)

    async def execute(self, /, *args: Any, **kwargs: Any) -> Run:
        """Queues a run on the Map's stream, waiting only while the stream is full.

        If this is cancelled, so is the run.
        """
        run: Run = await self._execute(args, kwargs)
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
        return await self._gatherer.submit(args, kwargs)

    def imap(
        self, blocks: Iterable[Any] | AsyncIterable[Any], /, *args: Any, **kwargs: Any
    ) -> Results:
        """Runs the function on each block, which is the first argument or a tuple of the first few.

        The other arguments are the same for every block. Tasks are numbered on across blocks. At
        most `read_ahead=` blocks (4) are read and not yet taken, and pxl has finished with each
        before it asks for the next. Leaving the `async with` cancels the rest, and closes the
        source.
        """
        return Results(Pipeline(self, blocks, args, kwargs))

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
