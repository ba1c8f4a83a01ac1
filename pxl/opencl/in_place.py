"""The data path for devices that share the host's memory: kernels use the caller's own arrays."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import Host, read_items, write_items
from pxl.opencl.copiers import Copy
from pxl.opencl.drivers import Device
from pxl.opencl.lanes import Lane
from pxl.opencl.memory import aligned_bytes, map_bytes, writable


class InPlaceLane(Lane):
    """Each of its slots is host memory, together with the kernel argument for that."""

    is_staged = False

    def __init__(self, device: Device, cluster: int, raw: cl.Device, number: int) -> None:
        super().__init__(device, cluster, raw, number)
        self.mirrors_below = (8 if device.takes_pointers else 32) << 10
        self.as_argument = (
            cl.SVM
            if device.takes_pointers
            else functools.partial(cl.Buffer, self.context, cl.mem_flags.USE_HOST_PTR, 0)
        )

    def send(self, slot: Hashable, host: Host, low: int, high: int, filled: bool) -> Any:
        if type(host) is np.ndarray and low < high:
            memory = host if high - low == host.size else host.ravel()[low:high]
            argument = self.as_argument(memory if memory.flags.writeable else writable(memory))
            self.borrowed.append(argument)
            return argument
        nbytes = (high - low) * host.dtype.itemsize
        memory, argument = self._slot(slot, nbytes, self._new_memory)
        if filled and nbytes:
            self._staging(read_items, host, low, memory[:nbytes].view(host.dtype))
        return argument

    def receive(self, slot: Hashable, host: Host, low: int, high: int) -> None:
        if type(host) is not np.ndarray:
            self._afterwards.append((host, low, self.fetch(slot, host.dtype, high - low)))

    def mirror(self, slot: Hashable, nbytes: int) -> tuple[NDArray[np.uint8], Any]:
        memory, argument = self._slot(slot, nbytes, self._new_memory)
        return memory[:nbytes], argument

    def scratch(self, slot: Hashable, nbytes: int) -> Any:
        return self.mirror(slot, nbytes)[1]

    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        (memory, _), _ = self._slots[slot]
        return np.ndarray(count, dtype, memory)

    def upload(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        self._mapped(buffer, cl.map_flags.WRITE, offset, read_items, host, low, high)

    def download(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        self._mapped(buffer, cl.map_flags.READ, offset, write_items, host, low, high)

    def _mapped(
        self,
        buffer: cl.Buffer,
        flags: Any,
        offset: int,
        copy: Copy,
        host: Host,
        low: int,
        high: int,
    ) -> None:
        size = host.dtype.itemsize
        memory = map_bytes(self.queue, buffer, flags, offset * size, (high - low) * size)
        try:
            self._staging(copy, host, low, memory.view(host.dtype))
        finally:
            self.events.append(memory.base.release(self.queue))

    def _new_memory(self, nbytes: int) -> tuple[NDArray[np.uint8], Any]:
        return (memory := aligned_bytes(nbytes)), self.as_argument(memory)
