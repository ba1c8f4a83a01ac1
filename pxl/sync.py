"""pxl without `await`: the same interface, blocking, and safe to share among threads."""

from __future__ import annotations

import atexit
import threading
import traceback
from collections.abc import AsyncIterable, Iterable
from types import TracebackType
from typing import Any, Self, Unpack

from numpy.typing import DTypeLike

from pxl.api.device_array import DeviceArrayBase
from pxl.api.map import MapBase
from pxl.api.run import RunBase
from pxl.api.runtime import RuntimeBase, RuntimeOptions
from pxl.engine import stream
from pxl.engine.binding import Binding
from pxl.engine.faces import BlockingFace
from pxl.engine.imap import Pipeline
from pxl.engine.settings import MapOptions
from pxl.engine.signals import block_on
from pxl.engine.tuning import TuneResult
from pxl.engine.waiting import synchronize
from pxl.functions.function import Function
from pxl.opencl.drivers import check_not_forked, is_forked

__all__ = [
    "DeviceArray",
    "Map",
    "Results",
    "Run",
    "Runtime",
    "Stream",
    "default_runtime",
    "map",
    "open_runtime",
]


class Stream(stream.Stream):
    """`pxl.Stream`, blocking."""

    def synchronize(self) -> None:
        """Waits for the stream's runs. Raises the first failure that nothing else has received."""
        block_on(synchronize(self._owner, self))


class Run(RunBase):
    """`pxl.Run`, blocking."""

    def wait(self) -> Any:
        """The outputs, once the run and its callbacks have ended. Ctrl-C leaves the run going."""
        return block_on(self._wait())

    def resume(self) -> Run:
        """Queues a new run of the tasks not yet done, on the same outputs and sums."""
        run: Run = block_on(self._binding.resume(self._run))
        return run


class DeviceArray(DeviceArrayBase):
    """`pxl.DeviceArray`, blocking."""

    def get(self, out: Any = None) -> Any:
        """Its contents, in `out` or in a new numpy array."""
        return block_on(self._get(out))

    def item(self) -> Any:
        """Its one item, as a Python number."""
        return block_on(self._item())

    def set(self, array: Any) -> None:
        """Replaces its contents."""
        block_on(self._set(array))


class Results:
    """The outputs of an `imap`, block by block. Enter it with `with`, then iterate."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __enter__(self) -> Self:
        block_on(self._pipeline.open())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        block_on(self._pipeline.leave(quietly=error is not None))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return block_on(self._pipeline.next())
        except StopAsyncIteration:
            raise StopIteration from None


class Map(MapBase):
    """`pxl.Map`, blocking. Callbacks run on pxl's threads, or on the one that waits for them."""

    _run_type = Run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function, and returns its outputs. Ctrl-C cancels the run, and drains it."""
        return block_on(self._binding.call(args, kwargs))

    def execute(self, /, *args: Any, **kwargs: Any) -> Run:
        """Queues a run on the Map's stream, waiting only while the stream is full."""
        run: Run = block_on(self._binding.execute(args, kwargs))
        return run

    def synchronize(self) -> None:
        """Waits for the Map's runs. Raises the first failure that nothing else has received."""
        block_on(self._synchronize())

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs one task, on one row of each split input. Concurrent threads share batches."""
        return block_on(self._submissions.submit(args, kwargs))

    def imap(self, blocks: Iterable[Any], /, *args: Any, **kwargs: Any) -> Results:
        """Runs the function on each block, in order, with bounded read-ahead."""
        if isinstance(blocks, AsyncIterable):
            raise TypeError(
                "an async source needs an event loop: use pxl.open_runtime or pxl.aio.open_runtime"
            )
        return Results(Pipeline(self._binding, blocks, args, kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Builds and readies all that a call with these arguments needs, without running a task."""
        block_on(self._compile(args, kwargs))

    def tune(self, /, *args: Any, budget: float = 5.0, **kwargs: Any) -> list[TuneResult]:
        """Searches for about `budget` seconds for the fastest way to make this call."""
        return block_on(self._tune(args, kwargs, budget))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Map of an open runtime cannot be pickled: use pxl.sync.map(function)")


class Runtime(RuntimeBase[DeviceArray]):
    """`pxl.Runtime`, blocking. Use it in a `with`, or `close` it."""

    _array_type = DeviceArray

    def map(self, function: Function, **settings: Unpack[MapOptions]) -> Map:
        """Binds `function` to this runtime. Each setting is also an attribute of the Map."""
        self._scheduler.check_open()
        return Map(self._engine, function, settings)

    def stream(self, capacity: int = 64) -> Stream:
        """A new stream, to order runs that share no memory. It holds `capacity` runs."""
        return Stream(self._scheduler, capacity)

    def synchronize(self) -> None:
        """Waits for all runs so far. Raises the first failure that nothing else has received."""
        block_on(synchronize(self._scheduler, None))

    def to_device(
        self, array: Any, dtype: DTypeLike | None = None, *, cluster: int = 0
    ) -> DeviceArray:
        """A copy of `array` on that cluster's device, widened to `dtype` if one is given."""
        return block_on(self._to_device(array, dtype, cluster))

    def close(self) -> None:
        """Waits for queued runs, frees everything, and raises any error that went unseen."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._check_can_close()
        if (face := _open.pop(self, None)) and not is_forked():  # a child leaves it to its parent
            try:
                block_on(face.run(self._close, error))
            finally:
                face.stop()


_open: dict[Runtime, BlockingFace] = {}
_default: list[Runtime] = []
_default_lock = threading.Lock()


def open_runtime(**options: Unpack[RuntimeOptions]) -> Runtime:
    """Opens a runtime for blocking code. It takes the options of `pxl.open_runtime`.

    If it is still open when the program ends, its runs are cancelled.
    """
    check_not_forked()
    face = BlockingFace()
    try:
        runtime = block_on(face.run(Runtime._open, face, options))
    except BaseException:
        face.stop()
        raise
    _open[runtime] = face
    return runtime


def default_runtime() -> Runtime:
    """The runtime that `pxl.sync.map` uses. Each process opens it at first use."""
    check_not_forked()
    with _default_lock:
        if not _default or _default[0] not in _open:
            _default[:] = [open_runtime()]
        return _default[0]


class _DefaultMap(Map):
    """A Map that opens the default runtime only when it must, so that it can be sent away."""

    def _options(self) -> Any:
        return {name: getattr(self._settings, name) for name in MapOptions.__annotations__} | {
            "extents": dict(self.extents)
        }

    def __getattr__(self, name: str) -> Any:
        if name != "_binding":
            raise AttributeError(f"a Map has no attribute {name!r}")
        binding = Binding(default_runtime()._engine, self.function, self._settings, Run)
        binding.preset(self._preset)
        binding, self._is_bound = vars(self).setdefault(name, binding), True
        return binding

    def __reduce__(self) -> tuple[Any, ...]:
        return _DefaultMap, (None, self.function, self._options()), {"_preset": self._preset}

    def __repr__(self) -> str:
        return f"<pxl.Map of {self.function.signature}, on the default runtime>"


def map(function: Function, **settings: Unpack[MapOptions]) -> Map:
    """A Map on the `default_runtime`. It can be pickled, and works in any process."""
    return _DefaultMap(None, function, settings)


@atexit.register
def _close_all() -> None:
    """Drivers crash if the process ends under them. Unseen errors are still shown."""
    if not is_forked():
        for runtime, face in list(_open.items()):
            del _open[runtime]
            try:
                block_on(face.run(runtime._close, None, True))
            except Exception:
                traceback.print_exc()
            face.stop()
