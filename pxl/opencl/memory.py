"""Memory: on the device, pinned on the host, and for the outputs that pxl allocates."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import MALLOC_ALIGNMENT, Resident, address
from pxl.functions.shapes import Shape
from pxl.opencl.drivers import Device, is_forked, reporting

_PAGE = 4096
_POOL_FROM = 512 << 10
KEEP_SECONDS = 2.0


class _Memory:
    """Shows `block` to numpy as memory of its own, so that views keep this object alive."""

    def __init__(self, block: NDArray[Any]) -> None:
        self.block = block
        self.__array_interface__ = interface = block.__array_interface__
        interface["data"] = (interface["data"][0], False)


class _Pinned(_Memory):
    def __init__(self, device: Device, nbytes: int) -> None:
        self.device = device
        self._queue = cl.CommandQueue(device.context, device.slices[0])
        buffer = cl.Buffer(
            device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes
        )
        # The buffer's own contents never matter. Mapped for reading, freeing it uploads nothing.
        super().__init__(map_bytes(self._queue, buffer, cl.map_flags.READ, 0, nbytes))

    def __del__(self) -> None:
        if hasattr(self, "block") and not is_forked():
            del self.block  # which queues the unmapping
            self._queue.flush()


class _Borrowed:
    """One loan of `memory`, which ends with the last view of it."""

    def __init__(self, memory: _Memory, give_back: Callable[[_Memory], None]) -> None:
        self.memory, self._give_back = memory, give_back
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        self._give_back(self.memory)


def map_bytes(queue: cl.CommandQueue, buffer: cl.Buffer, flags: Any, start: int, count: int) -> Any:
    """An array of these bytes of `buffer`. Its `base` is the mapping."""
    return cl.enqueue_map_buffer(queue, buffer, flags, start, (count,), np.dtype(np.uint8))[0]


def aligned_bytes(nbytes: int) -> NDArray[np.uint8]:
    raw = np.empty(nbytes + _PAGE, np.uint8)
    return raw[-address(raw) % _PAGE :][:nbytes]


def pinned_bytes(device: Device, nbytes: int) -> NDArray[np.uint8]:
    """Host memory that the device can reach without the driver copying it first."""
    return np.asarray(_Pinned(device, nbytes))


def owner_of(array: NDArray[Any]) -> Any:
    """The object whose memory `array` is a view of."""
    owner: Any = array
    while True:
        if isinstance(owner, _Borrowed):
            owner = owner.memory.block
        elif isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        else:
            return owner


def is_pinned_for(owner: object, device: Device) -> bool:
    return isinstance(owner, _Pinned) and owner.device is device


def writable(array: NDArray[Any]) -> NDArray[Any]:
    """The same bytes without the read-only flag, which `cl.SVM` refuses even for an input."""
    return array if array.flags.writeable else np.asarray(_Memory(array.view(np.uint8)))


def host_empty(device: Device | None, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array that is pinned for `device`, if there is one and its driver allows that size."""
    nbytes = math.prod(shape) * dtype.itemsize
    with reporting("allocating pinned memory"):
        block = (
            pinned_bytes(device, nbytes)
            if device and 0 < nbytes <= device.max_buffer
            else aligned_bytes(nbytes)
        )
    return block.view(dtype).reshape(shape)


def device_empty(
    device: Device, shape: Shape, dtype: np.dtype[Any], name: str = "this array"
) -> Resident:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > device.max_buffer:
        raise ValueError(
            f"{name} needs {nbytes:,} bytes, but the largest buffer on {device.name} is "
            f"{device.max_buffer:,}"
        )
    with reporting("allocating device memory"):
        return Resident(
            shape, dtype, device, cl.Buffer(device.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        )


def adopt_pyopencl_array(array: Any, devices: list[Device]) -> Resident | None:
    """The Resident for a `pyopencl.array.Array`, or None if `array` is something else."""
    module = sys.modules.get("pyopencl.array")
    if module is None or not isinstance(array, module.Array):
        return None
    device = next((device for device in devices if device.context == array.context), None)
    if device is None:
        raise ValueError(
            "this pyopencl array is on another context: make it on rt.clusters[k].context"
        )
    if not array.flags.c_contiguous or array.offset % array.dtype.itemsize:
        raise ValueError("a pyopencl array must be contiguous, in C order")

    def settle() -> None:
        with reporting("waiting for a pyopencl array"):
            array.finish()
            if array.queue:
                array.queue.finish()

    return Resident(
        array.shape,
        array.dtype,
        device,
        array.base_data,
        array.offset // array.dtype.itemsize,
        settle=settle,
    )


class OutputPool:
    """Recycles the memory of outputs that the user has dropped, for a moment.

    Faulting fresh pages in can take longer than the kernel that fills them.
    """

    def __init__(self, on_idle_memory: Callable[[], None]) -> None:
        self._on_idle_memory = on_idle_memory
        # Changed from finalizers in any thread, so only by single operations, and under no lock.
        self._free: dict[int, tuple[_Memory, float]] = {}
        self._open = True

    def maker(
        self, shape: Shape, dtype: np.dtype[Any], alignment: int = 1
    ) -> Callable[[], NDArray[Any]]:
        """A function that gives a new array of this kind, with any contents, each time."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes >= _POOL_FROM:
            return lambda: np.ndarray(
                shape, dtype, np.asarray(_Borrowed(self._take(nbytes), self._give_back))
            )
        if alignment > MALLOC_ALIGNMENT:
            return lambda: aligned_bytes(nbytes).view(dtype).reshape(shape)
        return functools.partial(np.empty, shape, dtype)

    def _take(self, nbytes: int) -> _Memory:
        for key, (memory, _) in self._free.copy().items():
            if (
                nbytes <= len(memory.block) <= nbytes * 1.25
                and self._free.pop(key, None) is not None
            ):
                return memory
        self._free.clear()  # so that the pool never adds to the peak
        return _Memory(aligned_bytes(nbytes))

    def _give_back(self, memory: _Memory) -> None:
        if self._open:
            self._free[id(memory)] = (memory, time.monotonic())
            self._on_idle_memory()

    @property
    def is_holding(self) -> bool:
        return bool(self._free)

    def trim(self) -> bool:
        """Frees what has gone unused. True if some is left."""
        for key, (_, since) in self._free.copy().items():
            if time.monotonic() - since >= KEEP_SECONDS:
                self._free.pop(key, None)
        return self.is_holding

    def close(self) -> None:
        self._open = False
        self._free.clear()
