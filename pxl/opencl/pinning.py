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

MIN_BYTES = 8 << 20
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
    buffer: cl.Buffer | None = None
    """While it is pinned. The buffer keeps the array alive."""


class Pins:
    """The pinned arrays of one device. The driver sets as much device memory aside for them."""

    def __init__(self, device: Device, max_bytes: int) -> None:
        self._device, self._max_bytes = device, max_bytes
        self._entries: dict[int, _Entry] = {}
        self._mappings: dict[int, tuple[cl.CommandQueue, Any]] = {}
        self._lock = threading.RLock()

    def holds(self, owner: object) -> bool:
        if (entry := self._entries.get(id(owner))) is None or id(owner) not in self._mappings:
            return False
        entry.used = time.monotonic()  # each batch asks, so a long run keeps its pin
        return True

    @property
    def is_watching(self) -> bool:
        return bool(self._entries)

    def note_use(self, array: NDArray[Any]) -> bool:
        """Counts a trip of `array` over the bus. True if it is time to `pin` it."""
        owner = owner_of(array)
        if not isinstance(owner, np.ndarray) or not owner.flags.owndata:
            return False
        if not MIN_BYTES <= owner.nbytes <= self._max_bytes or not owner.flags.forc:
            return False
        if (entry := self._entries.get(key := id(owner))) is None:
            reference = weakref.ref(owner, lambda _: self._entries.pop(key, None))
            entry = self._entries[key] = _Entry(reference, owner.nbytes)
        due = not entry.tried and entry.staged >= _STAGED_TRIPS * (entry.nbytes - _PAGE)
        entry.staged, entry.used = entry.staged + array.nbytes, time.monotonic()
        return due

    def pin(self, array: NDArray[Any]) -> None:
        """This blocks. With no room, or if the driver refuses, the array is staged as before."""
        owner, device = owner_of(array), self._device
        with self._lock, contextlib.suppress(cl.Error):
            self.trim()
            if (entry := self._entries.get(id(owner))) is None or entry.tried:
                return
            entry.tried = True
            if (
                sum(self._entries[key].nbytes for key in self._mappings) + entry.nbytes
                > self._max_bytes
            ):
                return
            queue = cl.CommandQueue(device.context, device.slices[0])
            buffer = cl.Buffer(
                device.context, cl.mem_flags.USE_HOST_PTR, hostbuf=writable(owner.ravel("K"))
            )
            # Mapping any of it pins all of it, and this kind of mapping copies nothing over it.
            mapped = map_bytes(queue, buffer, cl.map_flags.WRITE_INVALIDATE_REGION, 0, 1)
            entry.buffer, self._mappings[id(owner)] = buffer, (queue, mapped.base)

    def trim(self, seconds: float = KEEP_SECONDS) -> bool:
        """Unpins the arrays that the user has dropped, or not used for `seconds`. This blocks.

        True if others are left.
        """
        with self._lock:
            for key in list(self._mappings):
                entry = self._entries[key]
                # This outlives the buffer, whatever order that frees things in.
                array = entry.array()
                if (
                    time.monotonic() - entry.used >= seconds
                    or sys.getrefcount(array) <= _OUR_REFERENCES
                ):
                    self._unpin(key)
            for key, entry in self._entries.copy().items():  # let numpy resize the others again
                if key not in self._mappings and time.monotonic() - entry.used >= seconds:
                    self._entries.pop(key, None)
            return bool(self._entries)

    def _unpin(self, key: int) -> None:
        queue, mapping = self._mappings.pop(key)
        with contextlib.suppress(cl.Error):
            mapping.release(queue).wait()
        self._entries.pop(key).buffer = None
