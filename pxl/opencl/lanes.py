"""Lanes: a command queue with its own memory, used by one thread at a time."""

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

from pxl.data.arrays import HostArray
from pxl.opencl.copiers import Copiers, Copy, Part
from pxl.opencl.drivers import Device
from pxl.opencl.programs import Program
from pxl.profiling.events import Kind, Row

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
BYTE = np.dtype(np.uint8)
_SPIN_SECONDS = 0.001


def is_done(event: cl.Event) -> bool:
    return event.get_info(_STATUS) <= 0  # type: ignore[operator]


def sleep_until_done(event: cl.Event, expected: float) -> None:
    """For drivers whose own wait spins a core."""
    since = perf_counter()
    pause = 0.9 * expected
    while not is_done(event):
        time.sleep(min(max(pause, 5e-5), 3e-3))
        waited = perf_counter() - since
        pause = 0.9 * expected - waited if waited < 1.1 * expected else waited / 16


def drain(queue: cl.CommandQueue, events: list[Any], failed: bool) -> None:
    """Waits for commands that nobody has waited for, and only then drops their `events`."""
    if events or failed:  # Ctrl-C can come between a command and the note of it
        with contextlib.suppress(cl.Error):  # the first error has been reported
            queue.finish()
        events.clear()


class Lane(abc.ABC):
    """Commands are queued without waiting. Their effects hold once `wait` has returned.

    A `slot` names memory that the lane keeps from batch to batch.
    """

    def __init__(self, device: Device, cluster: int, raw: cl.Device, number: int) -> None:
        self.device, self.cluster, self.number = device, cluster, number
        self.context = device.context
        self.queue = cl.CommandQueue(
            self.context, raw, cl.command_queue_properties.PROFILING_ENABLE
        )
        self.run = 0
        self.rows: list[Row] = []
        self.kernel_seconds = 0.0
        self.moved = 0
        self.expected: float | None = None
        """How long the queued kernels should take, or None if there is no telling."""
        self.held = 0
        self.copiers: Copiers | None = None
        self._parts: list[Part] = []
        self._ahead: tuple[Hashable, int, int, int] | None = None
        self._slots: dict[Hashable, tuple[Any, int]] = {}
        # Dropping an unfinished transfer's event would wait for it with the GIL held.
        self._events: list[tuple[Any, int | None, int]] = []
        self._afterwards: list[tuple[HostArray, int, NDArray[Any]]] = []
        self._borrowed: list[Any] = []
        self.reading: cl.Event | None = None
        """The batch's last upload straight from the caller's memory."""
        self.began = self._empty_at = 0.0  # the latter is when the queue was last seen empty
        self._clock = -math.inf  # what to add to the device's time to get the host's

    def begin(self, run: int) -> None:
        self.run = run
        if not self._ahead:
            self.rows, self.kernel_seconds, self.moved, self.expected = [], 0.0, 0, 0.0
            self.began = self._empty_at = perf_counter()

    def send_ahead(self, slot: Hashable, host: HostArray) -> None:
        """Starts on all of a contiguous array, in the hope that the next batch will `send` it."""
        self.begin(0)
        self.send(slot, host, 0, host.array.size, True)
        self._ahead = (slot, id(host.array), 0, host.array.size)
        self.queue.flush()

    @abc.abstractmethod
    def send(self, slot: Hashable, host: HostArray, low: int, high: int, filled: bool) -> Any:
        """A kernel argument for these items of `host`, holding their values if `filled`."""

    @abc.abstractmethod
    def receive(self, slot: Hashable, host: HostArray, low: int, high: int) -> None:
        """Brings what kernels wrote to the argument from `send` into `host`."""

    @abc.abstractmethod
    def scratch(self, slot: Hashable, nbytes: int, zeroed: bool = False) -> Any:
        """A kernel argument for memory of the lane's own."""

    @abc.abstractmethod
    def fetch(self, slot: Hashable, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """An array that holds the start of a `scratch`, from the next `wait` until its reuse."""

    @abc.abstractmethod
    def upload(self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int) -> None:
        """Copies these items of `host` into `buffer`, from item `offset` on."""

    @abc.abstractmethod
    def download(
        self, buffer: cl.Buffer, offset: int, host: HostArray, low: int, high: int
    ) -> None:
        """The reverse of `upload`."""

    def duplicate(self, slot: Hashable, buffer: cl.Buffer, offset: int, nbytes: int) -> cl.Buffer:
        """A copy, on the device, of `nbytes` from byte `offset` on."""
        copy = self._slot((slot, "copy"), nbytes, self._new_buffer)
        self._note(cl.enqueue_copy(self.queue, copy, buffer, src_offset=offset, byte_count=nbytes))
        return copy  # type: ignore[no-any-return]

    def launch(self, program: Program, kernel: cl.Kernel, launch: tuple[Any, ...]) -> None:
        self._note(program.enqueue(self.queue, kernel, *launch), Kind.KERNEL)

    def is_done(self) -> bool:
        return not self._events or is_done(self._events[-1][0])

    def wait(self) -> None:
        if self._events:
            self.queue.flush()
            if self.device.wait_spins and (self.expected is None or self.expected > _SPIN_SECONDS):
                sleep_until_done(self._events[-1][0], self.expected or 0.0)
            # Only `wait` is a memory barrier, and reports a failed command on every driver.
            cl.wait_for_events([event for event, _, _ in self._events])
            self._time_events()
        if self._afterwards:
            for host, start, items in self._afterwards:
                self._staging(host.write, start, items)
            self._afterwards.clear()

    def note_time(self, kind: int, since: float, tasks: int, nbytes: int) -> None:
        now = perf_counter()
        self.rows.append((kind, self.run, self.cluster, self.number, since, now, tasks, nbytes))
        if not self._events:
            self._empty_at = now

    def end(self, failed: bool = False) -> None:
        """Lets go of the caller's memory. After an error, that means waiting for the queue."""
        while self._parts:
            self._parts[-1].drop()
            self._parts.pop()
        drain(self.queue, self._events, failed)
        self._afterwards.clear()
        self._borrowed.clear()
        self.reading = self._ahead = None

    def trim(self) -> None:
        self._slots.clear()
        self.held = 0

    def _slot(self, slot: Hashable, nbytes: int, allocate: Callable[[int], Any]) -> Any:
        memory, size = self._slots.get(slot, (None, -1))
        if size < nbytes:
            self.held -= max(size, 0)
            self._borrowed.append(self._slots.pop(slot, None))  # a queued command may still use it
            size = min(max(nbytes + nbytes // 16, 256), max(nbytes, self.device.max_buffer))
            memory = allocate(size)
            self._slots[slot] = (memory, size)
            self.held += size
        return memory

    def _new_buffer(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def _note(self, event: cl.Event, kind: int | None = None, nbytes: int = 0) -> None:
        self._events.append((event, kind, nbytes))
        self.moved += nbytes

    def _staging(self, copy: Copy, start: int, items: NDArray[Any]) -> None:
        began = perf_counter()
        if self.copiers:
            self.copiers.copy(copy, start, items, self._parts)
        else:
            copy(start, items)
        self.note_time(Kind.STAGE, began, 0, items.nbytes)

    def _time_events(self) -> None:
        events, now = self._events, perf_counter()
        # The clocks drift, but these commands were queued after `_empty_at`, and ended before now.
        earliest = self._empty_at - events[0][0].get_profiling_info(_QUEUED) * 1e-9
        latest = now - events[-1][0].get_profiling_info(_END) * 1e-9
        clock = self._clock = min(max(self._clock, earliest), latest)
        for event, kind, nbytes in events:
            if kind:
                start = event.get_profiling_info(_START) * 1e-9 + clock
                end = max(event.get_profiling_info(_END) * 1e-9 + clock, start)
                self.rows.append((kind, self.run, self.cluster, self.number, start, end, 0, nbytes))
                if kind == Kind.KERNEL:
                    self.kernel_seconds += end - start
        events.clear()
