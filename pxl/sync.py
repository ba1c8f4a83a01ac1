"""pxl without `await`: the same interface, blocking, and safe to share among threads."""

from __future__ import annotations

import atexit
import inspect
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack

import numpy as np
import trio
from numpy.typing import DTypeLike

from pxl.data.errands import PAUSE_SECONDS, do_errands, holds_store_lock
from pxl.functions.function import Function
from pxl.opencl.drivers import check_not_forked, is_forked
from pxl.runtime.device_array import DeviceArrayBase
from pxl.runtime.face import Signal, ThreadFace, to_own_thread
from pxl.runtime.imap import Pipeline
from pxl.runtime.map import FullMapBase
from pxl.runtime.map_state import make_settings
from pxl.runtime.run import RunBase
from pxl.runtime.runtime import RuntimeBase, RuntimeOptions
from pxl.runtime.settings import MapOptions, Settings
from pxl.runtime.tuning import TuneResult

__all__ = [
    "DeviceArray",
    "Map",
    "Results",
    "Run",
    "Runtime",
    "default_runtime",
    "map",
    "open_runtime",
]

T = TypeVar("T")


def _block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs pxl's own coroutine. Under this face its waits block, so it never yields."""
    if is_forked():
        coroutine.close()
        check_not_forked()
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call tried to yield")


class _Signal:
    def __init__(self) -> None:
        self._closed = threading.Lock()  # a lock alone wakes a thread sooner than an Event does
        self._closed.acquire()
        self._is_set = False

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._closed.release()

    def is_set(self) -> bool:
        return self._is_set

    async def wait(self) -> None:
        while holds_store_lock() and not self._is_set:
            do_errands()
            time.sleep(PAUSE_SECONDS)
        # Each waiter lets the next one through. Only Windows needs a timeout to let Ctrl-C in:
        # hundreds of threads that all time out can starve the one that holds the GIL.
        if sys.platform == "win32" and threading.current_thread() is threading.main_thread():
            while not self._closed.acquire(timeout=0.25):
                pass
            self._closed.release()
        else:
            with self._closed:
                pass


class _BlockingFace(ThreadFace):
    # Any exception can arrive in a wait, from a signal handler.
    interruptions = (BaseException,)
    blocks = True

    def signal(self) -> Signal:
        return _Signal()

    async def checkpoint(self) -> None:
        pass

    async def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        async def finish(awaitable: Awaitable[Any]) -> Any:
            return await awaitable

        def call_in_thread() -> Any:
            result = callback(*args)
            return trio.run(finish, result) if inspect.isawaitable(result) else result

        return await to_own_thread(call_in_thread)


class Run(RunBase):
    """`pxl.Run`, blocking."""

    def wait(self) -> Any:
        """The outputs, once the run and its callbacks have ended. Ctrl-C leaves the run going."""
        return _block(self._wait())

    def resume(self) -> Run:
        """Queues a new run of the tasks not yet done, on the same outputs and sums."""
        run: Run = _block(self._resume(self._life))
        return run


class DeviceArray(DeviceArrayBase):
    """`pxl.DeviceArray`, blocking."""

    def get(self, out: Any = None) -> Any:
        """Its contents, in `out` or in a new numpy array."""
        return _block(self._get(out))

    def set(self, array: Any) -> None:
        """Replaces its contents."""
        _block(self._set(array))


class Results:
    """The outputs of an `imap`, block by block. Enter it with `with`, then iterate."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __enter__(self) -> Self:
        _block(self._pipeline.open())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        _block(self._pipeline.close(quietly=error is not None))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return _block(self._pipeline.next())
        except StopAsyncIteration:
            raise StopIteration from None


class Map(FullMapBase):
    """`pxl.Map`, blocking. Callbacks run on threads of the runtime's."""

    _run_type = Run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function, and returns its outputs. Ctrl-C cancels the run, and drains it."""
        return _block(self._call(args, kwargs))

    def execute(self, /, *args: Any, **kwargs: Any) -> Run:
        """Queues a run on the Map's stream, waiting only while the stream is full."""
        run: Run = _block(self._execute(args, kwargs))
        return run

    def synchronize(self) -> None:
        """Waits for the Map's runs. Raises the first failure that nothing else has received."""
        _block(self._synchronize())

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs one task, on one row of each split input. Concurrent threads share batches."""
        return _block(self._gatherer.submit(args, kwargs))

    def imap(self, blocks: Iterable[Any], /, *args: Any, **kwargs: Any) -> Results:
        """Runs the function on each block, in order, with bounded read-ahead."""
        if isinstance(blocks, AsyncIterable):
            raise TypeError(
                "an async source needs an event loop: use pxl.open_runtime or pxl.aio.open_runtime"
            )
        return Results(Pipeline(self, blocks, args, kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Builds and readies all that a call with these arguments needs, without running a task."""
        _block(self._compile(args, kwargs))

    def tune(self, /, *args: Any, budget: float = 5.0, **kwargs: Any) -> list[TuneResult]:
        """Searches for about `budget` seconds for the fastest way to make this call."""
        return _block(self._tune(args, kwargs, budget))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Map of an open runtime cannot be pickled: use pxl.sync.map(function)")


class Runtime(RuntimeBase):
    """`pxl.Runtime`, blocking. Use it in a `with`, or `close` it."""

    _array_type = DeviceArray

    def map(self, function: Function, **settings: Unpack[MapOptions]) -> Map:
        """Binds `function` to this runtime. Each setting is also an attribute of the Map."""
        self._check_open()
        return Map(self._scheduler, function, settings)

    def to_device(
        self, array: Any, dtype: DTypeLike | None = None, *, cluster: int = 0
    ) -> DeviceArray:
        """A copy of `array` on that cluster's device, widened to `dtype` if one is given."""
        result: DeviceArray = _block(self._to_device(array, dtype, cluster))
        return result

    def device_empty(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, cluster: int = 0
    ) -> DeviceArray:
        """An array with undefined contents on that cluster's device."""
        result: DeviceArray = self._device_empty(shape, dtype, cluster)
        return result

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
                _block(face.run(self._close, error))
            finally:
                face.stop()


_open: dict[Runtime, _BlockingFace] = {}
_default: list[Runtime] = []
_default_lock = threading.Lock()


def open_runtime(**options: Unpack[RuntimeOptions]) -> Runtime:
    """Opens a runtime for blocking code. It takes the options of `pxl.open_runtime`.

    If it is still open when the program ends, its runs are cancelled.
    """
    check_not_forked()
    face = _BlockingFace()
    try:
        runtime = _block(face.run(Runtime._open, face, options))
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

    def __init__(self, function: Function, options: MapOptions) -> None:
        self._settings = make_settings(function, options)
        self.function, self._signature, self._preset = function, function.signature, {}

    def _configure(self, settings: Settings) -> None:
        if "_scheduler" in vars(self):
            super()._configure(settings)
        else:
            self._settings = settings

    def _options(self) -> Any:
        return {name: getattr(self._settings, name) for name in MapOptions.__annotations__} | {
            "extents": dict(self.extents)
        }

    def __getattr__(self, name: str) -> Any:
        if name not in _NEEDS_RUNTIME:
            raise AttributeError(f"a Map has no attribute {name!r}")
        bound = default_runtime().map(self.function, **self._options())
        with _default_lock:
            if "_scheduler" not in vars(self):
                vars(self).update(vars(bound), _preset=self._preset)
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return _DefaultMap, (self.function, self._options()), {"_preset": self._preset}

    def __repr__(self) -> str:
        return f"<pxl.Map of {self._signature}, on the default runtime>"


_NEEDS_RUNTIME = {
    "id",
    "_scheduler",
    "_account",
    "_own_stream",
    "_latest",
    "_cancellations",
    "_binder",
    "_chosen",
}


def map(function: Function, **settings: Unpack[MapOptions]) -> Map:
    """A Map on the `default_runtime`. It can be pickled, and works in any process."""
    return _DefaultMap(function, settings)


@atexit.register
def _close_all() -> None:
    """Drivers crash if the process ends under them. Unseen errors are still shown."""
    if not is_forked():
        for runtime, face in list(_open.items()):
            del _open[runtime]
            try:
                _block(face.run(runtime._close, None, True))
            except Exception:
                traceback.print_exc()
            face.stop()
