"""Runtimes: the devices, and everything that runs on them."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypedDict, Unpack

import numpy as np
import trio
from numpy.typing import DTypeLike, NDArray

from pxl.data.arguments import as_array
from pxl.data.wrappers import unwrap
from pxl.functions.elements import Element, device_dtype
from pxl.functions.function import Function, as_shape
from pxl.functions.signature import Parameter, Role
from pxl.opencl.clusters import Cluster, open_clusters
from pxl.opencl.drivers import check_not_forked
from pxl.opencl.memory import device_empty, host_empty
from pxl.profiling.exports import check_suffix
from pxl.profiling.profile import Profile, Profiled
from pxl.profiling.stats import Stats
from pxl.runtime.device_array import DeviceArray, DeviceArrayBase
from pxl.runtime.face import Face, TrioFace
from pxl.runtime.lifecycle import current_callback
from pxl.runtime.map import Map
from pxl.runtime.scheduler import Scheduler
from pxl.runtime.settings import MapOptions
from pxl.runtime.stream import Stream

_profiled = itertools.count(1)


class RuntimeOptions(TypedDict, total=False):
    """The keyword arguments of `open_runtime`, in every face."""

    device: str | Sequence[str] | None
    partition: int | None
    memory_limit: int | None
    staged: bool | None


class RuntimeBase(Profiled):
    """What a Runtime has in every face."""

    _array_type: ClassVar[type[DeviceArrayBase]]

    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.clusters: tuple[Cluster, ...] = tuple(clusters)
        """The devices and slices. Bit k of a cluster bitmap selects `clusters[k]`."""
        self._scheduler = Scheduler(face, self.clusters)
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
            unseen = await self._scheduler.close(abort or error is not None)
        except trio.Cancelled:
            if (unseen := self._scheduler._unseen_error()) is None:
                raise
        finally:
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
        if (run := current_callback()) and run.scheduler is self._scheduler:
            raise RuntimeError("a callback cannot close its own runtime, which waits for callbacks")

    @property
    def profile(self) -> Profile:
        """The events of all Maps and transfers since `enable_profiling`."""
        return self._scheduler.recorder.overall.profile

    def stats(self) -> Stats:
        """Totals and times for all runs so far."""
        recorder, programs = self._scheduler.recorder, self._scheduler.programs
        return recorder.stats(recorder.overall, programs.builds, programs.hits)

    def stream(self, capacity: int = 64) -> Stream:
        """A new stream, to order runs across Maps. It holds `capacity` runs."""
        return Stream(self._scheduler, capacity)

    def clear_cache(self) -> None:
        """Forgets the programs built so far. Those cached on disk stay."""
        self._scheduler.programs.clear()
        self._scheduler.forget_routes()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """A numpy array in the host memory that the device moves fastest. It outlives the runtime.

        On a GPU this pins memory, which is slow and blocks: allocate once, and reuse.
        """
        self._check_open()
        staged = (cluster.device for cluster in self.clusters if not cluster.in_place)
        return host_empty(next(staged, None), as_shape(shape, "shape") or (), np.dtype(dtype))

    def _check_open(self) -> None:
        check_not_forked()
        self._scheduler.check_open()

    def _device_empty(self, shape: int | Sequence[int], dtype: DTypeLike, cluster: int) -> Any:
        self._check_open()
        if cluster not in range(len(self.clusters)):
            raise ValueError(f"there is no cluster {cluster}: the runtime has {len(self.clusters)}")
        resident = device_empty(
            self.clusters[cluster].device,
            as_shape(shape, "shape") or (),
            device_dtype(np.dtype(dtype)),
        )
        self._arrays.add(array := self._array_type(self._scheduler, resident))
        return array

    async def _to_device(self, array: Any, dtype: DTypeLike | None, cluster: int) -> Any:
        if dtype is None:
            array = unwrap("array", array, written=False)
        else:
            array = as_array(Parameter("array", Role.IN, Element("", np.dtype(dtype))), array)
        result = self._device_empty(array.shape, array.dtype if dtype is None else dtype, cluster)
        await result._set(array)
        return result

    def __repr__(self) -> str:
        names = ", ".join(f"{cluster.name} ({cluster.driver})" for cluster in self.clusters)
        return f"<pxl.Runtime on {names}{', closed' * self._scheduler.closing}>"


class Runtime(RuntimeBase):
    """Devices, and the scheduler that drives them. Get one from `open_runtime`."""

    _array_type = DeviceArray

    def map(self, function: Function, **settings: Unpack[MapOptions]) -> Map:
        """Binds `function` to this runtime. Each setting is also an attribute of the Map."""
        self._check_open()
        return Map(self._scheduler, function, settings)

    async def to_device(
        self, array: Any, dtype: DTypeLike | None = None, *, cluster: int = 0
    ) -> DeviceArray:
        """A copy of `array` on that cluster's device, widened to `dtype` if one is given."""
        result: DeviceArray = await self._to_device(array, dtype, cluster)
        return result

    def device_empty(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, cluster: int = 0
    ) -> DeviceArray:
        """An array with undefined contents on that cluster's device."""
        result: DeviceArray = self._device_empty(shape, dtype, cluster)
        return result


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
