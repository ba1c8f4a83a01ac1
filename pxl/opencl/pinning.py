"""Pins, where they lie, the large arrays that keep coming back.

A pinned array crosses the bus with no staging copy, at about twice the speed. Pinning costs as
much as several such trips save, so an array earns it by having been staged twice.

A pin must end before its memory is freed, or a later array at that address would show old pages.
A weak reference's callback comes too late for that, so a pinned array is kept alive until `trim`.
Only memory that numpy itself owns is pinned, since any other could be unmapped meanwhile.

numpy refuses to resize an array that has even a weak reference. So until it is pinned, an array is
known only by its id, address and size. A fresh array can inherit all three from a dead one, and be
pinned in vain. Each time that happens, arrays of its size must make more trips to earn a pin.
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

from pxl.data.arrays import address
from pxl.opencl.drivers import Device
from pxl.opencl.memory import map_bytes, owner_of, writable

MIN_BYTES = 512 << 10
MAX_PINS = 256
KEEP_SECONDS = 10.0
_STAGED_TRIPS = 2
_MOST_STAGED_TRIPS = 32
_PAGE = 4096


@attrs.define(eq=False)
class _Pin:
    array: weakref.ref[NDArray[Any]]
    """Also stops numpy from resizing it, even with `refcheck=False`."""
    queue: cl.CommandQueue
    buffer: cl.Buffer
    """It keeps the array alive, through one view."""
    mapping: Any
    uses: int = 0


@attrs.define(eq=False)
class _Entry:
    address: int
    nbytes: int
    staged: int = 0
    used: float = 0.0
    tried: bool = False
    pin: _Pin | None = None


def _references(array: weakref.ref[NDArray[Any]]) -> int:
    return sys.getrefcount(array())


def _is_dropped(pin: _Pin) -> bool:
    """Pythons differ in how they count, so this compares with an array that only a view holds."""
    view: Any = np.empty(1)[:]
    unused = weakref.ref(view.base)
    return _references(pin.array) <= _references(unused)


class Pins:
    """The pinned arrays of one device. The driver sets as much device memory aside for them."""

    def __init__(self, device: Device, max_bytes: int) -> None:
        self._device, self._max_bytes = device, max_bytes
        self._entries: dict[int, _Entry] = {}
        self._trips: dict[int, int] = {}  # by size, where the last pin was in vain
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
        if not (isinstance(owner, np.ndarray) and MIN_BYTES <= owner.nbytes <= self._max_bytes):
            return
        if (entry := self._entry(owner)) is None:
            if not _can_pin(owner):
                return
            entry = self._entries[id(owner)] = _Entry(address(owner), owner.nbytes)
        entry.staged, entry.used = entry.staged + array.nbytes, time.monotonic()
        if pin := entry.pin:
            pin.uses += 1

    def _entry(self, owner: Any) -> _Entry | None:
        """None also if the entry under its id was made for other memory."""
        entry = self._entries.get(id(owner))
        if entry is None or entry.pin:
            return entry
        same = _can_pin(owner) and (address(owner), owner.nbytes) == (entry.address, entry.nbytes)
        return entry if same else None

    def is_due(self, array: NDArray[Any]) -> bool:
        """Whether it is time to `pin` it."""
        if (entry := self._entry(owner_of(array))) is None or entry.tried:
            return False
        return entry.staged >= self._trips.get(entry.nbytes, _STAGED_TRIPS) * (entry.nbytes - _PAGE)

    def pin(self, array: NDArray[Any]) -> None:
        """This blocks. With no room, or if the driver refuses, the array is staged as before."""
        owner, device = owner_of(array), self._device
        with self._lock, contextlib.suppress(cl.Error):
            self.trim()
            if (entry := self._entry(owner)) is None or entry.tried:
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
            entry.pin = _Pin(weakref.ref(owner), queue, buffer, mapped.base)

    def trim(self, seconds: float = KEEP_SECONDS) -> bool:
        """Forgets the arrays that the user has dropped, or not used for `seconds`. This blocks.

        True if others are left.
        """
        with self._lock:
            for key, entry in self._entries.copy().items():
                dropped = entry.pin is not None and _is_dropped(entry.pin)
                if dropped or time.monotonic() - entry.used >= seconds:
                    self._entries.pop(key, None)
                    self._unpin(entry)
            if not self._entries:
                self._trips.clear()
            return bool(self._entries)

    def _unpin(self, entry: _Entry) -> None:
        pin, entry.pin = entry.pin, None
        if pin is None:
            return
        trips = self._trips.pop(entry.nbytes, _STAGED_TRIPS)
        if pin.uses <= 1:  # no call came after the one that pinned it
            if len(self._trips) >= MAX_PINS:
                self._trips.clear()
            self._trips[entry.nbytes] = min(4 * trips, _MOST_STAGED_TRIPS)
        array = pin.array()
        with contextlib.suppress(cl.Error):
            pin.mapping.release(pin.queue).wait()
        del pin.mapping, pin.buffer
        del array  # only now, so that it outlives its buffer


def _can_pin(owner: object) -> bool:
    return isinstance(owner, np.ndarray) and owner.flags.owndata and owner.flags.forc
