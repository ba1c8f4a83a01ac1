"""The data path for devices that share the host's memory: kernels use the caller's own arrays."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import HostArray
from pxl.opencl.copiers import Copy
from pxl.opencl.drivers import Device
from pxl.opencl.lanes import BYTE, Lane
from pxl.opencl.memory import aligned_bytes, map_bytes, writable


def host_argument(device: Device, memory: NDArray[Any]) -> Any:
    """A kernel argument that is the host memory itself."""
    if device.takes_pointers:
        return cl.SVM(writable(memory))
    return cl.Buffer(device.context, cl.mem_flags.USE_HOST_PTR, hostbuf=writable(memory))


class InPlaceLane(Lane):
    def send(self, slot: Hashable, host: HostArray, low: int, high: int, filled: bool) -> Any:
        if host.flat is not None:
            return self._argument(host.flat[low:high])
        items = self._items(slot, host.dtype, high - low)
        self.moved += items.nbytes
        if filled:
            self._staging(host.read, low, items)
        return self._argument(items)

    def receive(self, slot: Hashable, host: HostArray, low: int, high: int) -> None:
        if host.flat is None:
            self._afterwards.append((host, low, self._items(slot, host.dtype, high - low)))

    def scratch(self, slot: Hashable, nbytes: int, zeroed: bool = False) -> Any:
        memory = self._items(slot, BYTE, max(nbytes, 1))
        if zeroed:
            self.wait()  # for kernels that still use it
            memory.fill(0)
        return self._argument(memory)

    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        return self._items(slot, dtype, count)

    def upload(self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int) -> None:
        self._mapped(buffer, cl.map_flags.WRITE, offset, host.dtype, host.read, low, high)

    def download(
        self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int
    ) -> None:
        self._mapped(buffer, cl.map_flags.READ, offset, host.dtype, host.write, low, high)

    def _mapped(
        self,
        buffer: cl.Buffer,
        flags: Any,
        offset: int,
        dtype: np.dtype[Any],
        copy: Copy,
        low: int,
        high: int,
    ) -> None:
        size = dtype.itemsize
        memory = map_bytes(self.queue, buffer, flags, offset * size, (high - low) * size)
        try:
            self._staging(copy, low, memory.view(dtype))
        finally:
            self._note(memory.base.release(self.queue))

    def _items(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        nbytes = count * dtype.itemsize
        return self._slot(slot, nbytes, aligned_bytes)[:nbytes].view(dtype)  # type: ignore[no-any-return]

    def _argument(self, memory: NDArray[Any]) -> Any:
        if not len(memory):
            return self.scratch("nothing", 1)
        self._borrowed.append(argument := host_argument(self.device, memory))
        return argument
