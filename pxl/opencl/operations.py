"""What each kind of array does in a batch: rows, whole arrays, windows and ragged rows.

Each adds its operations to a `Recording`. All that follows from the batch's tasks is worked out
here, once, so that an operation only has to pass on the call's own memory.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from pxl.compiler.targets import Form
from pxl.data.arrays import Resident, has_bools
from pxl.opencl.lanes import Lane
from pxl.opencl.private import read_buffer, set_bytes, write_buffer
from pxl.opencl.staged import DIRECT_FROM
from pxl.planning.job import Job
from pxl.planning.plan import Operand
from pxl.profiling.events import Kind

Ports: TypeAlias = Sequence[tuple[cl.Kernel, int]]
"""The kernel arguments that one value goes to."""
Operation: TypeAlias = Callable[[Job, list[Any]], object]
"""It takes the job, and its arrays by position."""

_pack = struct.Struct("q").pack


def set_number(ports: Ports, value: int) -> None:
    for kernel, index in ports:
        set_bytes(kernel, index, _pack(value))


def set_memory(ports: Ports, argument: Any) -> None:
    for kernel, index in ports:
        kernel.set_arg(index, argument)


class Recording:
    """The operations of one batch on one lane, which hold for any job with the same plan."""

    def __init__(self, lane: Lane, ports: Mapping[str, Ports], job: Job, tasks: range) -> None:
        self.lane, self.tasks, self._ports = lane, tasks, ports
        self.shift = [0]
        """How many tasks after these the batch starts that is being played. Operations share it."""
        self.is_whole = len(tasks) == job.plan.count
        self.sends: list[Operation] = []
        self.launches: list[Operation] = []
        self.collects: list[Operation] = []
        """They queue the way back for the rows that kernels wrote."""
        self.deliveries: list[Operation] = []
        """They follow the wait."""
        self.rewinds: list[Operation] = []
        """They undo what the kernels wrote, for a batch that must run again."""
        self.uploaded = self.downloaded = self.copied = 0

    def ports(self, key: str) -> Ports:
        return self._ports.get(key, ())

    def transfer(self, up: bool, buffer: cl.Buffer, items: Any) -> Operation:
        """One that queues a copy between a `Lane.mirror`'s two sides."""
        lane, nbytes = self.lane, items.nbytes
        copy, kind = (write_buffer, Kind.UPLOAD) if up else (read_buffer, Kind.DOWNLOAD)

        def transfer(job: Job, arrays: list[Any]) -> None:
            lane.events.append(event := copy(lane.queue, buffer, items, 0, None, False))
            if lane.is_timed:
                lane.timed.append((event, kind, nbytes))

        return transfer


def record_host_array(recording: Recording, operand: Operand, job: Job, array: Any) -> None:
    lane, tasks, name = recording.lane, recording.tasks, operand.name
    low, high = job.span(operand, tasks.start, tasks.stop)
    _set_offset(recording.ports(f"{name}:offset"), operand, -low)
    nbytes, before = (high - low) * operand.dtype.itemsize, len(recording.sends)
    is_direct = type(array) is np.ndarray
    memory = array if is_direct else array.array
    is_whole = type(memory) is np.ndarray and 0 < high - low == math.prod(array.shape)
    is_pointer = is_whole and is_direct and not lane.is_staged and array.flags.writeable
    if is_pointer and nbytes >= lane.mirrors_below:
        _record_pointer(recording, operand)
    elif is_whole and nbytes < DIRECT_FROM and not has_bools(operand.dtype):
        _record_mirror(recording, operand, array)
    else:
        _record_part(recording, operand, low, high)
    if operand.reads and operand.writes:  # nothing has been collected, so the host still has it
        recording.rewinds += recording.sends[before:]
    if lane.is_staged:
        recording.uploaded += nbytes * operand.reads
        recording.downloaded += nbytes * operand.writes
    elif not is_direct:
        recording.copied += nbytes
    if operand.form is Form.RAGGED:
        _record_row_starts(recording, operand)


def _set_offset(ports: Ports, operand: Operand, items: int) -> None:
    """Says where the whole array's first item is, or would be, in the kernel's argument."""
    origin = operand.window.origin if operand.window else 0
    set_number(ports, items // operand.parameter.element.lanes + origin)


def _record_pointer(recording: Recording, operand: Operand) -> None:
    """Kernels use the caller's own array."""
    give, position = _setter(recording.ports(operand.name)), operand.position
    as_argument, keep = recording.lane.as_argument, recording.lane.borrowed.append

    def send(job: Job, arrays: list[Any]) -> None:
        keep(argument := as_argument(arrays[position]))
        give(argument)

    recording.sends.append(send)


def _setter(ports: Ports) -> Callable[[Any], None]:
    if len(ports) == 1:
        return functools.partial(ports[0][0].set_arg, ports[0][1])
    return functools.partial(set_memory, ports)


def _record_mirror(recording: Recording, operand: Operand, array: Any) -> None:
    """A small array is copied through the same memory each time, so its argument stays set."""
    lane, position, is_direct = recording.lane, operand.position, type(array) is np.ndarray
    nbytes = math.prod(array.shape) * operand.dtype.itemsize
    memory, buffer = lane.mirror(position, nbytes)
    own = np.ndarray(array.shape, operand.dtype, memory)
    set_memory(recording.ports(operand.name), buffer)

    def stage(job: Job, arrays: list[Any]) -> None:
        began = lane.is_timed and perf_counter()
        own[...] = arrays[position] if is_direct else arrays[position].array
        if began:
            lane.note_time(Kind.STAGE, began, 0, nbytes)

    def deliver(job: Job, arrays: list[Any]) -> None:
        began = lane.is_timed and perf_counter()
        (arrays[position] if is_direct else arrays[position].array)[...] = own
        if began:
            lane.note_time(Kind.STAGE, began, 0, nbytes)

    if operand.reads:
        recording.sends.append(stage)
        recording.sends += [recording.transfer(True, buffer, memory)] if lane.is_staged else []
    if operand.writes:
        recording.collects += [recording.transfer(False, buffer, memory)] if lane.is_staged else []
        recording.deliveries.append(deliver)


def _record_part(recording: Recording, operand: Operand, low: int, high: int) -> None:
    """Any items of any array. The lane finds the way for each one that comes."""
    lane, ports = recording.lane, recording.ports(operand.name)
    position, reads, shift, row = operand.position, operand.reads, recording.shift, _step(operand)

    def send(job: Job, arrays: list[Any]) -> None:
        skip = shift[0] * row
        argument = lane.send(position, arrays[position], low + skip, high + skip, reads)
        for kernel, index in ports:
            kernel.set_arg(index, argument)

    def collect(job: Job, arrays: list[Any]) -> None:
        skip = shift[0] * row
        lane.receive(position, arrays[position], low + skip, high + skip)

    recording.sends.append(send)
    if operand.writes:
        recording.collects.append(collect)


def _step(operand: Operand) -> int:
    """How many items further on the next task's part is, for a recording that can be shifted."""
    return operand.row if operand.form is Form.ROWS else 0


def _record_row_starts(recording: Recording, operand: Operand) -> None:
    lane, name, tasks = recording.lane, operand.name, recording.tasks
    ports, low, high = recording.ports(f"{name}:rows"), tasks.start, tasks.stop + 1
    slot = (operand.position, "rows")
    if not ports:
        return
    if (nbytes := 8 * (high - low)) >= DIRECT_FROM:
        recording.sends.append(
            lambda job, _: set_memory(ports, lane.send(slot, job.offsets[name], low, high, True))
        )
    else:
        memory, argument = lane.mirror(slot, nbytes)
        set_memory(ports, argument)
        own = memory.view(np.int64)
        recording.sends.append(lambda job, _: own.__setitem__(..., job.offsets[name][low:high]))
        if lane.is_staged:
            recording.sends.append(recording.transfer(True, argument, memory))
    recording.uploaded += nbytes * lane.is_staged


def record_device_array(recording: Recording, operand: Operand, job: Job, array: Resident) -> None:
    lane, tasks, position = recording.lane, recording.tasks, operand.position
    ports, offset_ports = recording.ports(operand.name), recording.ports(f"{operand.name}:offset")
    low, high = job.span(operand, tasks.start, tasks.stop)
    size, first = operand.dtype.itemsize, low if operand.form is Form.ROWS else 0
    nbytes, known_offset, give = (high - low) * size, -1, _setter(ports)

    shift, row = recording.shift, _step(operand)

    def place(arrays: list[Any]) -> tuple[cl.Buffer, int]:
        return arrays[position].buffer, (arrays[position].offset + low + shift[0] * row) * size

    def duplicate(job: Job, arrays: list[Any]) -> None:
        lane.copy(*place(arrays), lane.buffer(("copy", position), nbytes), 0, nbytes)

    def restore(job: Job, arrays: list[Any]) -> None:
        lane.copy(lane.buffer(("copy", position), nbytes), 0, *place(arrays), nbytes)

    def send(job: Job, arrays: list[Any]) -> None:
        nonlocal known_offset
        give((resident := arrays[position]).buffer)
        if (offset := resident.offset + shift[0] * row) != known_offset:
            known_offset = -1
            _set_offset(offset_ports, operand, offset + first)
            known_offset = offset

    def send_copy(job: Job, arrays: list[Any]) -> None:
        duplicate(job, arrays)
        set_memory(ports, lane.buffer(("copy", position), nbytes))
        _set_offset(offset_ports, operand, 0)

    def send_as_pointer(job: Job, arrays: list[Any]) -> None:
        """A plain kernel takes no offset. A buffer can only be cut at an aligned place."""
        buffer, start = place(arrays)
        if start % lane.device.buffer_alignment:
            send_copy(job, arrays)
        else:
            lane.borrowed.append(part := buffer.get_sub_region(start, nbytes) if start else buffer)
            set_memory(ports, part)

    def collect_copy(job: Job, arrays: list[Any]) -> None:
        if place(arrays)[1] % lane.device.buffer_alignment:
            restore(job, arrays)

    if not nbytes:
        recording.sends.append(send)
    elif operand.name in job.overwritten and array is job.arrays[position]:
        recording.sends.append(send_copy)
    elif job.plan.launch:
        recording.sends.append(send_as_pointer)
        recording.collects += [collect_copy] if operand.writes else []
    elif operand.writes and job.plan.recipe.channels and (operand.reads or job.overwritten):
        recording.sends += [duplicate, send]
        recording.rewinds.append(restore)
    else:
        recording.sends.append(send)
