"""The data path for other devices: through pinned memory and back, on several lanes at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import Host, is_stored, read_items
from pxl.opencl.drivers import Device
from pxl.opencl.lanes import BYTE, Lane
from pxl.opencl.memory import pinned_bytes
from pxl.opencl.private import read_buffer, write_buffer
from pxl.profiling.events import Kind

DIRECT_FROM = 64 << 10
"""Bytes. A smaller array is copied sooner than it is found to be pinned."""

_FIRST_SLAB_BYTES = 256 << 10
_DRIVER_STAGES = range(3 << 19, 7 << 20)
_LEAST_PINNED = DIRECT_FROM  # pinning takes a millisecond, so a small slot must not keep growing


class StagedLane(Lane):
    """Its slab of pinned memory grows on demand, up to `most` bytes."""

    is_staged = True

    def __init__(
        self,
        device: Device,
        cluster: int,
        raw: cl.Device,
        number: int,
        is_pinned: Callable[[Host], bool],
        most: int,
    ) -> None:
        super().__init__(device, cluster, raw, number)
        self._is_pinned, self._most = is_pinned, most
        self._slab: NDArray[np.uint8] = np.empty(0, BYTE)
        self._used = 0
        self._is_downloading = False

    def send(self, slot: Hashable, host: Host, low: int, high: int, filled: bool) -> Any:
        buffer = self.buffer(slot, (high - low) * host.dtype.itemsize)
        if filled:
            self.upload(buffer, 0, host, low, high)
        return buffer

    def receive(self, slot: Hashable, host: Host, low: int, high: int) -> None:
        self.download(self._slots[slot][0], 0, host, low, high)

    def mirror(self, slot: Hashable, nbytes: int) -> tuple[NDArray[np.uint8], Any]:
        memory = self._slot((slot, "pinned"), max(nbytes, _LEAST_PINNED), self._new_pinned)
        return memory[:nbytes], self.buffer(slot, nbytes)

    def scratch(self, slot: Hashable, nbytes: int) -> Any:
        return self.buffer(slot, nbytes)

    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        self.receive(slot, items := np.empty(count, dtype), 0, count)
        return items

    def upload(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        if is_stored(host):  # in one read, or the store would decode its chunks again and again
            items = np.empty(high - low, host.dtype)
            self._staging(read_items, host, low, items)
            host, low, high = items, 0, high - low
        dtype = host.dtype
        size, origin = dtype.itemsize, offset - low
        is_direct = (high - low) * size >= DIRECT_FROM and self._is_direct(host)
        while low < high:
            if is_direct:
                items = host.ravel()[low:high]  # type: ignore[union-attr]
            else:
                self._staging(read_items, host, low, items := self._piece(dtype, high - low, False))
            event = write_buffer(self.queue, buffer, items, (origin + low) * size, None, False)
            self.events.append(event)
            if self.is_timed:
                self.timed.append((event, Kind.UPLOAD, items.nbytes))
            if is_direct:
                self.reading = event
            low += len(items)

    def download(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        dtype = host.dtype
        if is_stored(host) and low < high:
            self.download(buffer, offset, items := np.empty(high - low, dtype), 0, high - low)
            self._afterwards.append((host, low, items))
            return
        size, origin = dtype.itemsize, offset - low
        is_direct = (high - low) * size >= DIRECT_FROM and self._is_direct(host)
        while low < high:
            if is_direct:
                items = host.ravel()[low:high]  # type: ignore[union-attr]
            else:
                items = self._piece(dtype, high - low, True)
                self._afterwards.append((host, low, items))
            event = read_buffer(self.queue, buffer, items, (origin + low) * size, None, False)
            self.events.append(event)
            if self.is_timed:
                self.timed.append((event, Kind.DOWNLOAD, items.nbytes))
            low += len(items)

    def trim(self) -> None:
        super().trim()
        self._slab, self._used = np.empty(0, BYTE), 0

    def _new_pinned(self, nbytes: int) -> NDArray[np.uint8]:
        return pinned_bytes(self.device, nbytes)

    def _is_direct(self, host: Host) -> bool:
        """Whether the driver is given the array as it is."""
        # For one thread, NVIDIA's own staging is quicker than ours: it overlaps copy and bus.
        if self.helpers and self.device.stages_well and type(host) is np.ndarray:
            return host.nbytes in _DRIVER_STAGES or self._is_pinned(host)
        return self._is_pinned(host)

    def _piece(self, dtype: np.dtype[Any], count: int, downloading: bool) -> NDArray[Any]:
        """Part of the slab, for up to `count` items."""
        # The queue is in order, so the uploads will have finished with it before a download starts.
        if not self.events or (downloading and not self._is_downloading):
            self._used = 0
        size = dtype.itemsize
        if count * size > self._most:
            count = max(self._most // size, 1)
        nbytes = count * size
        needed = self._used + nbytes
        if needed > len(self._slab) or (self._is_downloading and self._used and not downloading):
            self.wait()
            self._used = 0
            grown = max(min(max(1 << needed.bit_length(), _FIRST_SLAB_BYTES), self._most), nbytes)
            if len(self._slab) < min(needed, grown):
                self._slab = pinned_bytes(self.device, grown)
        start, self._is_downloading = self._used, downloading
        self._used += nbytes + -nbytes % 128
        return np.ndarray(count, dtype, self._slab, start)
