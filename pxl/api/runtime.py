"""Runtimes: the devices, and everything that runs on them."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

import numpy as np
import trio
from numpy.typing import DTypeLike, NDArray

from pxl.api.device_array import DeviceArray, DeviceArrayBase
from pxl.api.map import Map
from pxl.api.stream import Stream
from pxl.compiler.elements import Element, device_dtype
from pxl.compiler.signature import Parameter, Role
from pxl.data.arguments import as_array
from pxl.data.wrappers import unwrap
from pxl.engine.callbacks import calling_run
from pxl.engine.core import Engine
from pxl.engine.faces import Face, TrioFace
from pxl.engine.settings import MapOptions
from pxl.engine.waiting import synchronize
from pxl.functions.function import Function, as_shape
from pxl.opencl.clusters import Cluster, open_clusters
from pxl.opencl.memory import device_empty, host_empty
from pxl.profiling.exports import check_suffix
from pxl.profiling.profile import Profile, Profiled
from pxl.profiling.stats import Stats

A = TypeVar("A", bound=DeviceArrayBase)

_profiled = itertools.count(1)


class RuntimeOptions(TypedDict, total=False):
    """The keyword arguments of `open_runtime`, in every face."""

    device: str | Sequence[str] | None
    partition: int | None
    memory_limit: int | None
    staged: bool | None


class RuntimeBase(Profiled, Generic[A]):
    """What a Runtime has in every face."""

    _array_type: type[A]

    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.clusters: tuple[Cluster, ...] = tuple(clusters)
        """The devices and slices. Bit k of a cluster bitmap selects `clusters[k]`."""
        self._engine = Engine(face, self.clusters)
        self._scheduler = self._engine.scheduler
        self._arrays: weakref.WeakSet[DeviceArrayBase] = weakref.WeakSet()
        self._profile_path = None
        if name := os.environ.get("PXL_PROFILE"):
            check_suffix(path := Path(name).absolute())
            number = next(_profiled)  # later runtimes must not replace the first one's file
            self._profile_path = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
            self.enable_profiling()

    @classmethod
    async def _open(cls, face: Face, options: RuntimeOptions) -> Self:
        return cls(face, await trio.to_thread.run_sync(lambda: open_clusters(**options)))

    async def _close(self, error: BaseException | None, abort: bool = False) -> None:
        """Runs in the scheduler. `error` is what the body of the `with` raised."""
        try:
            await self._engine.close(abort or error is not None)
            unseen = self._scheduler.unseen.take_all()
        except trio.Cancelled:
            if (unseen := self._scheduler.unseen.take_all()) is None:
                raise
        finally:
            with self._scheduler.lock:
                for array in list(self._arrays):
                    array.release()
            if self._profile_path:
                self.profile.export(self._profile_path)
        # A cancellation is swallowed further up, and a note on it would be too.
        if unseen and error and not isinstance(error, self._scheduler.face.cancellation):
            error.add_note(f"A pxl run had also failed: {unseen!r}")
        elif unseen:
            raise unseen

    def _check_can_close(self) -> None:
        if calling_run() in self._scheduler.runs:
            raise RuntimeError("a callback cannot close its own runtime, which waits for callbacks")

    @property
    def profile(self) -> Profile:
        """The events of all Maps and transfers since `enable_profiling`."""
        return self._engine.recorder.overall.profile

    def stats(self) -> Stats:
        """Totals and times for all runs so far."""
        return self._engine.stats(self._engine.recorder.overall)

    def cancel(self) -> None:
        """Cancels all the runs, `submit`s, `imap`s and transfers that have not ended."""
        self._scheduler.cancel_all()

    def clear_cache(self) -> None:
        """Forgets the programs built so far. Those cached on disk stay."""
        self._engine.clear_cache()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """A numpy array in the host memory that the device moves fastest. It outlives the runtime.

        On a GPU this pins memory, which is slow and blocks: allocate once, and reuse.
        """
        self._scheduler.check_open()
        staged = (cluster.device for cluster in self.clusters if not cluster.in_place)
        return host_empty(next(staged, None), as_shape(shape, "shape") or (), np.dtype(dtype))

    def device_empty(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, cluster: int = 0
    ) -> A:
        """An array with undefined contents on that cluster's device."""
        self._scheduler.check_open()
        if cluster not in range(len(self.clusters)):
            raise ValueError(f"there is no cluster {cluster}: the runtime has {len(self.clusters)}")
        resident = device_empty(
            self.clusters[cluster].device,
            as_shape(shape, "shape") or (),
            device_dtype(np.dtype(dtype)),
        )
        return self._array_type(self._engine, self._arrays, resident)

    def device_zeros(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, cluster: int = 0
    ) -> A:
        """An array of zeros on that cluster's device."""
        array = self.device_empty(shape, dtype, cluster=cluster)
        array.fill(np.zeros((), array.dtype))
        return array

    async def _to_device(self, array: Any, dtype: DTypeLike | None, cluster: int) -> A:
        if dtype is None:
            array = unwrap("array", array, written=False)
        else:
            array = as_array(Parameter("array", Role.IN, Element("", np.dtype(dtype))), array)
        result = self.device_empty(
            array.shape, array.dtype if dtype is None else dtype, cluster=cluster
        )
        await result._set(array)
        return result

    def __repr__(self) -> str:
        names = ", ".join(f"{cluster.name} ({cluster.driver})" for cluster in self.clusters)
        return f"<pxl.Runtime on {names}{', closed' if self._scheduler.closing else ''}>"


class Runtime(RuntimeBase[DeviceArray]):
    """Devices, and the scheduler that drives them. Get one from `open_runtime`."""

    _array_type = DeviceArray

    def map(self, function: Function, **settings: Unpack[MapOptions]) -> Map:
        """Binds `function` to this runtime. Each setting is also an attribute of the Map."""
        self._scheduler.check_open()
        return Map(self._engine, function, settings)

    def stream(self, capacity: int = 64) -> Stream:
        """A new stream, to order runs that share no memory. It holds `capacity` runs."""
        return Stream(self._scheduler, capacity)

    async def synchronize(self) -> None:
        """Waits for all runs so far, as `Map.synchronize` does for a Map's."""
        await synchronize(self._scheduler, None)

    async def to_device(
        self, array: Any, dtype: DTypeLike | None = None, *, cluster: int = 0
    ) -> DeviceArray:
        """A copy of `array` on that cluster's device, widened to `dtype` if one is given."""
        return await self._to_device(array, dtype, cluster)


@contextlib.asynccontextmanager
async def open_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """Opens a runtime under trio.

    Leaving the block waits for queued runs, or cancels them on an exception, and frees everything.
    It then raises any error that nothing else has received.

    Keyword Args:
        device: `"gpu"`, `"cpu"`, `"all"`, part of a device's or driver's name, or several of these
            with commas; `"gpu:1"` is the second GPU. By default `$PXL_DEVICE`, else all GPUs, else
            the best CPU driver.
        partition: Cuts the CPU into this many clusters.
        memory_limit: The most bytes that batches in flight may take on each device.
        staged: Copies data through pinned memory even where kernels could work in place. By
            default `$PXL_STAGED`.

    Raises:
        DeviceError: No device matches, or no driver works. The message says how to get one.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "pxl.open_runtime needs trio: under asyncio or in a notebook, use pxl.aio.open_runtime"
        )
    runtime: Runtime = await Runtime._open(face := TrioFace(), options)
    try:
        yield runtime
    except BaseException as error:
        await face.run(runtime._close, error)
        raise
    await face.run(runtime._close, None)
