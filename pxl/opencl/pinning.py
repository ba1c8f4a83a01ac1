"""Pins, where they lie, the large arrays that keep coming back.

A pinned array crosses the bus with no staging copy, at about twice the speed. Pinning costs as
much as several such trips save, so an array earns it by having been staged twice.

A pin must end before its memory is freed, or a later array at that address would show old pages.
A weak reference's callback comes too late for that, so a pinned array is kept alive until `trim`.
Only memory that numpy itself owns is pinned, since any other could be unmapped meanwhile.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import weakref
from typing import Any

import attrs
import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.opencl.drivers import Device
from pxl.opencl.memory import map_bytes, owner_of, writable

MIN_BYTES = 512 << 10
MAX_PINS = 256
KEEP_SECONDS = 10.0
_STAGED_TRIPS = 2
_PAGE = 4096
_OUR_REFERENCES = 3  # the buffer's, a variable's, and the argument of `getrefcount`


@attrs.define(eq=False)
class _Entry:
    array: weakref.ref[NDArray[Any]]
    """Also stops numpy from resizing it."""
    nbytes: int
    staged: int = 0
    used: float = 0.0
    tried: bool = False
    pin: tuple[cl.CommandQueue, cl.Buffer, Any] | None = None
    """The queue, the buffer that keeps the array alive, and the mapping."""


class Pins:
    """The pinned arrays of one device. The driver sets as much device memory aside for them."""

    def __init__(self, device: Device, max_bytes: int) -> None:
        self._device, self._max_bytes = device, max_bytes
        self._entries: dict[int, _Entry] = {}
        self._lock = threading.RLock()

    def holds(self, owner: object) -> bool:
        if (entry := self._entries.get(id(owner))) is None or not entry.pin:
            return False
        entry.used = time.monotonic()  # each batch asks, so a long run keeps its pin
        return True

    @property
    def is_watching(self) -> bool:
        return bool(self._entries)

    def note_use(self, array: NDArray[Any]) -> None:
        """Counts a trip of `array` over the bus."""
        owner = owner_of(array)
        if (entry := self._entries.get(key := id(owner))) is None:
            if not (isinstance(owner, np.ndarray) and MIN_BYTES <= owner.nbytes <= self._max_bytes):
                return
            if not (owner.flags.owndata and owner.flags.forc):
                return
            reference = weakref.ref(owner, lambda _: self._entries.pop(key, None))
            entry = self._entries[key] = _Entry(reference, owner.nbytes)
        entry.staged, entry.used = entry.staged + array.nbytes, time.monotonic()

    def is_due(self, array: NDArray[Any]) -> bool:
        """Whether it is time to `pin` it."""
        entry = self._entries.get(id(owner_of(array)))
        if entry is None or entry.tried:
            return False
        return entry.staged >= _STAGED_TRIPS * (entry.nbytes - _PAGE)

    def pin(self, array: NDArray[Any]) -> None:
        """This blocks. With no room, or if the driver refuses, the array is staged as before."""
        owner, device = owner_of(array), self._device
        with self._lock, contextlib.suppress(cl.Error):
            self.trim()
            if (entry := self._entries.get(id(owner))) is None or entry.tried:
                return
            entry.tried = True
            pinned = [other.nbytes for other in self._entries.copy().values() if other.pin]
            if sum(pinned) + entry.nbytes > self._max_bytes or len(pinned) >= MAX_PINS:
                return
            queue = cl.CommandQueue(device.context, device.slices[0])
            buffer = cl.Buffer(
                device.context, cl.mem_flags.USE_HOST_PTR, hostbuf=writable(owner.ravel("K"))
            )
            # Mapping any of it pins all of it, and this kind of mapping copies nothing over it.
            mapped = map_bytes(queue, buffer, cl.map_flags.WRITE_INVALIDATE_REGION, 0, 1)
            entry.pin = (queue, buffer, mapped.base)

    def trim(self, seconds: float = KEEP_SECONDS) -> bool:
        """Forgets the arrays that the user has dropped, or not used for `seconds`. This blocks.

        True if others are left.
        """
        with self._lock:
            for key, entry in self._entries.copy().items():
                array = entry.array()  # so that it outlives its buffer
                dropped = entry.pin is not None and sys.getrefcount(array) <= _OUR_REFERENCES
                if dropped or time.monotonic() - entry.used >= seconds:
                    self._entries.pop(key, None)
                    _unpin(entry)
            return bool(self._entries)


def _unpin(entry: _Entry) -> None:
    if entry.pin:
        (queue, _buffer, mapping), entry.pin = entry.pin, None
        with contextlib.suppress(cl.Error):
            mapping.release(queue).wait()
