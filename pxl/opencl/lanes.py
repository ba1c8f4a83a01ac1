"""Lanes: a command queue with its own memory, which runs one batch at a time."""

from __future__ import annotations

import abc
import contextlib
import math
import time
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arrays import Host, write_items
from pxl.opencl.copiers import Copiers, Copy, Part
from pxl.opencl.drivers import Device
from pxl.opencl.private import copy_buffer, fill_buffer, write_buffer
from pxl.profiling.events import Kind, Row

BYTE = np.dtype(np.uint8)
POLL_SECONDS = 0.0003
"""How long an event loop may poll the device."""

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
_TIMED = cl.command_queue_properties.PROFILING_ENABLE
_INLINE = 1 << 31  # CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL
_SPIN_SECONDS = 0.001
_ZERO = np.zeros(1, BYTE)
_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def is_done(event: cl.Event) -> bool:
    return event.get_info(_STATUS) <= 0  # type: ignore[operator]


def wait_for(device: Device, event: cl.Event, expected: float) -> None:
    """Returns once `event` is done. Where the driver's own wait spins a core, this sleeps."""
    if not device.wait_spins:
        event.wait()
        return
    since = perf_counter()
    while not is_done(event):
        waited = perf_counter() - since
        if expected > POLL_SECONDS or waited > POLL_SECONDS:  # a shorter sleep is not to be had
            pause = 0.9 * expected - waited if waited < 1.1 * expected else waited / 16
            time.sleep(min(max(pause, 5e-5), 3e-3))


class Lane(abc.ABC):
    """Commands are queued without waiting. Their effects hold once `wait` has returned.

    A `slot` names memory that the lane keeps from batch to batch.
    """

    is_staged: bool
    mirrors_below = 0
    """A smaller array is sooner copied through a `mirror` than given `as_argument`."""
    as_argument: Callable[[NDArray[Any]], Any]
    """Unless it `is_staged`: the kernel argument for a writable array's own memory."""

    def __init__(self, device: Device, cluster: int, raw: cl.Device, number: int) -> None:
        self.device, self.cluster, self.number, self._raw = device, cluster, number, raw
        self.context = device.context
        self._queues: list[list[Any]] = [[None, None], [None, None]]
        self._slots: dict[Hashable, tuple[Any, int]] = {}
        self.zeroed: set[Hashable] = set()
        """The slots that are known to hold only zeros."""
        self.held = 0
        self.tapes: dict[object, Any] = {}
        self.helpers: Copiers | None = None
        """Threads to share large copies with, if no other lane is working on the same run."""
        self._parts: list[Part] = []
        self.sample: tuple[object, int] = (None, 0)
        """The kind of its last timed batch, and how many more that may stand for."""
        self._clock = -math.inf  # what to add to the device's time to get the host's

        # Dropping an unfinished transfer's event would wait for it with the GIL held.
        self.events: list[cl.Event] = []
        self.borrowed: list[Any] = []
        """What queued commands use, and so must outlive them."""
        self._afterwards: list[tuple[Host, int, NDArray[Any]]] = []
        self.reading: cl.Event | None = None
        """The batch's last upload straight from the caller's memory."""
        self.tape: Any = None
        """That of its latest batch."""
        self.is_launched = False
        """Whether all of the batch has been queued."""
        self.is_dirty = False
        """Whether a kernel of the batch may have run."""
        self.begin(0, 0.0, True, False)

    def begin(self, run: int, expected: float, is_timed: bool, is_inline: bool) -> None:
        """Starts a batch, whose kernels are `expected` to take so long, or 0 if that is unknown.

        The device's timestamps cost more than a small batch does, so not every one `is_timed`. One
        that `is_inline` runs in this thread, with the GIL held.
        """
        self.queue = self._queues[is_timed][is_inline] or self._open_queue(is_timed, is_inline)
        self.expected, self.is_timed, self.is_inline = expected, is_timed, is_inline
        self.set_up_for: object = None
        """A mark that its user can leave, to know later that nobody else has begun a batch."""
        if is_timed:
            self.run, self.kernel_seconds, self.sample = run, 0.0, (None, 0)
            self.rows: list[Row] = []
            self.timed: list[tuple[Any, int, int]] = []
            """The commands to be timed: each one's event, kind and bytes."""
            self.began = self._empty_at = perf_counter()  # when the queue was last seen empty

    def _open_queue(self, is_timed: bool, is_inline: bool) -> cl.CommandQueue:
        properties: Any = (_TIMED if is_timed else 0) | (_INLINE if is_inline else 0)
        queue = cl.CommandQueue(self.context, self._raw, properties)
        self._queues[is_timed][is_inline] = queue
        return queue

    def release(self) -> None:
        """After a batch that has ended well: lets go of the caller's memory."""
        self.borrowed.clear()
        self.reading = None
        self.is_launched = self.is_dirty = False

    @abc.abstractmethod
    def send(self, slot: Hashable, host: Host, low: int, high: int, filled: bool) -> Any:
        """A kernel argument for these items of `host`, holding their values if `filled`."""

    @abc.abstractmethod
    def receive(self, slot: Hashable, host: Host, low: int, high: int) -> None:
        """Brings what kernels wrote to the argument from `send` into `host`."""

    @abc.abstractmethod
    def mirror(self, slot: Hashable, nbytes: int) -> tuple[NDArray[np.uint8], Any]:
        """Host memory and a kernel argument. They are one and the same, unless it `is_staged`."""

    @abc.abstractmethod
    def scratch(self, slot: Hashable, nbytes: int) -> Any:
        """A kernel argument for memory of the lane's own, of which a part can be fetched."""

    @abc.abstractmethod
    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """An array that holds the start of a `scratch`, from the next `wait` until its reuse."""

    @abc.abstractmethod
    def upload(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        """Copies these items of `host` into `buffer`, from item `offset` on."""

    @abc.abstractmethod
    def download(self, buffer: cl.Buffer, offset: int, host: Host, low: int, high: int) -> None:
        """The reverse of `upload`."""

    def buffer(self, slot: Hashable, nbytes: int) -> cl.Buffer:
        """Memory of the lane's own that only the device uses."""
        buffer: cl.Buffer = self._slot(slot, nbytes, self._new_buffer)
        return buffer

    def zero(self, buffer: cl.Buffer, nbytes: int) -> None:
        self.events.append(fill_buffer(self.queue, buffer, _ZERO, 0, nbytes, None))

    def copy(self, source: cl.Buffer, start: int, target: cl.Buffer, at: int, nbytes: int) -> None:
        """Copies bytes within the device. The two places must not overlap."""
        self.events.append(copy_buffer(self.queue, source, target, nbytes, start, at, None))

    def fill(self, item: NDArray[Any], buffer: cl.Buffer, at: int, nbytes: int) -> None:
        """Repeats the bytes of `item`. Drivers take only patterns whose size is a power of two."""
        pattern = np.frombuffer(item.tobytes(), BYTE)
        if (pattern == pattern[0]).all():
            pattern = pattern[:1]
        if len(pattern) in _PATTERN_SIZES:
            self.events.append(fill_buffer(self.queue, buffer, pattern, at, nbytes, None))
            return
        self.events.append(write_buffer(self.queue, buffer, pattern, at, None, False))
        done = len(pattern)
        while done < nbytes:
            self.copy(buffer, at, buffer, at + done, min(done, nbytes - done))
            done *= 2

    def poll(self) -> bool:
        """Whether the batch ends within the time that an event loop can spare."""
        self.queue.flush()
        if self.expected > POLL_SECONDS:
            return False
        deadline = perf_counter() + POLL_SECONDS
        while self.events and not is_done(self.events[-1]):
            if perf_counter() > deadline:
                return False
        return True

    def wait(self) -> None:
        if events := self.events:
            if self.device.wait_spins and not 0 < self.expected < _SPIN_SECONDS:
                self.queue.flush()
                wait_for(self.device, events[-1], self.expected)
            # Only a wait is a memory barrier on every driver. But each gives up the GIL, which is
            # slow to get back among busy lanes. So there is none for what has run in this thread,
            # and the last command's stands for all that are seen to have ended well.
            if not self.is_inline:
                events[-1].wait()
            for event in events:
                if event.get_info(_STATUS):
                    event.wait()
            if self.is_timed:
                self._time_events()
            events.clear()
        if self._afterwards:
            for host, start, items in self._afterwards:
                self._staging(write_items, host, start, items)
            self._afterwards.clear()

    def note_time(self, kind: int, since: float, tasks: int, nbytes: int) -> None:
        now = perf_counter()
        self.rows.append((kind, self.run, self.cluster, self.number, since, now, tasks, nbytes))
        if not self.events:
            self._empty_at = now

    def rows_again(self) -> list[Row]:
        """The events of its last timed batch, moved so that they end now."""
        late = perf_counter() - self.rows[-1][5]
        return [
            (k, r, c, n, a + late, b + late, t, size) for k, r, c, n, a, b, t, size in self.rows
        ]

    def drain(self) -> None:
        """After an error: waits for all that was queued, and lets go of the caller's memory."""
        self._drop_parts()
        with contextlib.suppress(cl.Error):  # the first error has been reported
            self.queue.finish()
        self.events.clear()
        self._afterwards.clear()
        self.borrowed.clear()
        self.reading = None
        self.trim()  # its queue may now fail all that follow, so it is of no more use

    def trim(self) -> None:
        self._slots.clear()
        self.zeroed.clear()
        self.tapes.clear()
        self.tape = self.set_up_for = None
        self.held = 0

    def _slot(self, slot: Hashable, nbytes: int, allocate: Callable[[int], Any]) -> Any:
        memory, size = self._slots.get(slot, (None, -1))
        if size < nbytes:
            self.held -= max(size, 0)
            for tape in self.tapes.values() if memory is not None else ():
                if tape is not self.tape:  # which is the one that is asking
                    tape.erase()
            self.borrowed.append(self._slots.pop(slot, None))  # a queued command may still use it
            size = min(max(nbytes + nbytes // 16, 256), max(nbytes, self.device.max_buffer))
            memory = allocate(size)
            self._slots[slot] = (memory, size)
            self.held += size
        return memory

    def _new_buffer(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def _staging(self, copy: Copy, host: Host, start: int, items: NDArray[Any]) -> None:
        began = perf_counter()
        if self.helpers:
            self._drop_parts()
            self.helpers.copy(copy, host, start, items, self._parts)
        else:
            copy(host, start, items)
        if self.is_timed:
            self.note_time(Kind.STAGE, began, 0, items.nbytes)

    def _drop_parts(self) -> None:
        """Stops the helpers of a copy that was cut short."""
        while self._parts:
            self._parts[-1].drop()
            self._parts.pop()

    def _time_events(self) -> None:
        events: list[Any] = self.events
        now = perf_counter()
        # The clocks drift, but these commands were queued after `_empty_at`, and ended before now.
        earliest = self._empty_at - events[0].get_profiling_info(_QUEUED) * 1e-9
        latest = now - events[-1].get_profiling_info(_END) * 1e-9
        clock = self._clock = min(max(self._clock, earliest), latest)
        timed, self.timed = self.timed, []
        for event, kind, nbytes in timed:
            start = event.get_profiling_info(_START) * 1e-9 + clock
            end = max(event.get_profiling_info(_END) * 1e-9 + clock, start)
            self.rows.append((kind, self.run, self.cluster, self.number, start, end, 0, nbytes))
            if kind == Kind.KERNEL:
                self.kernel_seconds += end - start
