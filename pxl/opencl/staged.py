"""The data path for other devices: through pinned memory and back, on several lanes at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import HostArray
from pxl.opencl.drivers import Device
from pxl.opencl.lanes import BYTE, Lane
from pxl.opencl.memory import pinned_bytes
from pxl.opencl.private import read_buffer, write_buffer
from pxl.profiling.events import Kind


class StagedLane(Lane):
    """Its slab of pinned memory starts at `least` bytes, and grows on demand up to `most`.

    `is_direct` says which arrays the driver is given as they are.
    """

    def __init__(
        self,
        device: Device,
        cluster: int,
        raw: cl.Device,
        number: int,
        is_direct: Callable[[HostArray], bool],
        least: int,
        most: int,
    ) -> None:
        super().__init__(device, cluster, raw, number)
        self._is_direct, self._most = is_direct, most
        self._slab = pinned_bytes(device, least)
        self._used = 0
        self._downloading = False

    def send(self, slot: Hashable, host: HostArray, low: int, high: int, filled: bool) -> Any:
        buffer = self._slot(slot, (high - low) * host.dtype.itemsize, self._new_buffer)
        sent = host.flat is not None and self._ahead == (slot, id(host.array), low, high)
        if filled and not sent:
            self.upload(buffer, 0, host, low, high)
        return buffer

    def receive(self, slot: Hashable, host: HostArray, low: int, high: int) -> None:
        self.download(self._slots[slot][0], 0, host, low, high)

    def scratch(self, slot: Hashable, nbytes: int, zeroed: bool = False) -> Any:
        buffer = self._slot(slot, nbytes, self._new_buffer)
        if zeroed and nbytes:
            self._note(cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, BYTE), 0, nbytes))
        return buffer

    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        items = np.empty(count, dtype)
        self.receive(slot, HostArray(items, (count,), dtype, True), 0, count)
        return items

    def upload(self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int) -> None:
        if host.is_stored:  # in one read, or the store would decode its chunks again and again
            items = np.empty(high - low, host.dtype)
            self._staging(host.read, low, items)
            host, low, high = HostArray.of(items, host.dtype), 0, high - low
        size, origin = host.dtype.itemsize, offset - low
        if host.flat is not None and low < high and self._is_direct(host):
            self.reading = self._write(buffer, offset * size, host.flat[low:high])
            return
        while low < high:
            items = self._piece(host.dtype, high - low, False)
            self._staging(host.read, low, items)
            self._write(buffer, (origin + low) * size, items)
            low += len(items)

    def download(
        self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int
    ) -> None:
        if host.is_stored and low < high:
            items = np.empty(high - low, host.dtype)
            self.download(buffer, offset, HostArray.of(items, host.dtype), 0, high - low)
            self._afterwards.append((host, low, items))
            return
        size, origin = host.dtype.itemsize, offset - low
        while low < high:
            if host.flat is not None and self._is_direct(host):
                items = host.flat[low:high]
            else:
                items = self._piece(host.dtype, high - low, True)
                self._afterwards.append((host, low, items))
            event = read_buffer(self.queue, buffer, items, (origin + low) * size, None, False)
            self._note(event, Kind.DOWNLOAD, items.nbytes)
            low += len(items)

    def _write(self, buffer: cl.Buffer, position: int, items: NDArray[Any]) -> cl.Event:
        event: cl.Event = write_buffer(self.queue, buffer, items, position, None, False)
        self._note(event, Kind.UPLOAD, items.nbytes)
        return event

    def _piece(self, dtype: np.dtype[Any], count: int, downloading: bool) -> NDArray[Any]:
        """Part of the slab, for up to `count` items."""
        if downloading and not self._downloading:
            self._used = 0  # the queue is in order, so the uploads will have finished with it
        nbytes = min(count, max(self._most // dtype.itemsize, 1)) * dtype.itemsize
        needed = self._used + nbytes
        if needed > len(self._slab) or (self._downloading and not downloading):
            self.wait()
            grown = max(min(1 << needed.bit_length(), self._most), nbytes)
            if len(self._slab) < min(needed, grown):
                self._slab = pinned_bytes(self.device, grown)
        start, self._downloading = self._used, downloading
        self._used += nbytes + -nbytes % 128
        return self._slab[start : start + nbytes].view(dtype)

    def wait(self) -> None:
        super().wait()
        self._used, self._downloading = 0, False
