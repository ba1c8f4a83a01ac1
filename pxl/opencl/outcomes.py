"""What a batch gives besides its rows: partial totals, and the messages in its mailboxes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.codegen.geometry import Total
from pxl.compiler.elements import Element
from pxl.opencl.operations import Operation, Recording, set_memory, set_number
from pxl.opencl.programs import Program
from pxl.planning.job import Job
from pxl.planning.plan import Operand

_HEAD, _TASK = np.dtype(np.uint32), np.dtype(np.int64)
_FEW_MESSAGES = 256
_PARTS = ("head", "tasks", "values", "capacity")


def record_totals(
    recording: Recording, operand: Operand, total: Total
) -> tuple[NDArray[np.uint8], list[Operation]]:
    """The memory that holds a sum's partial totals after the wait, and what brings them there."""
    lane = recording.lane
    memory, argument = lane.mirror((operand.position, "totals"), total.nbytes)
    set_memory(recording.ports(operand.name), argument)
    if not lane.is_staged:
        recording.launches.append(lambda job, arrays: memory.fill(0))
    elif total.nbytes:
        recording.launches.append(lambda job, arrays: lane.zero(argument, total.nbytes))
        recording.downloaded += total.nbytes
        return memory, [recording.transfer(False, argument, memory)]
    return memory, []


def record_resident_totals(
    recording: Recording, operand: Operand, total: Total, adder: Program, kernel: Any
) -> Operation:
    """For a batch that has all the tasks. Gives what finishes the sum on the device."""
    lane, position = recording.lane, operand.position
    buffer = lane.buffer((position, "parts"), total.nbytes)
    set_memory([*recording.ports(operand.name), (kernel, 0)], buffer)
    set_number([(kernel, 1)], total.copies)
    recording.launches.append(lambda job, arrays: lane.zero(buffer, total.nbytes))

    def add_up(job: Job, arrays: list[Any]) -> None:
        kernel.set_arg(2, arrays[position].buffer)
        set_number([(kernel, 3)], arrays[position].offset)
        lane.events.append(adder.enqueue(lane.queue, kernel, (total.size,), None, None))

    return add_up


class Mailbox:
    """Where tasks post values. Its head counts them, and then flags any that did not fit."""

    def __init__(
        self, recording: Recording, number: int, name: str, element: Element, capacity: int
    ) -> None:
        self.name, self.element, self._lane = name, element, recording.lane
        self._slot, self._tasks, self._values = ((number, part) for part in _PARTS[:3])
        self._ports = [recording.ports(f"{name}:{part}") for part in _PARTS]
        memory, self._argument = self._lane.mirror(self._slot, 8)
        self._head = memory.view(_HEAD)
        set_memory(self._ports[0], self._argument)
        self.resize(capacity)
        recording.launches.append(self._empty)
        self.fetches = []
        if self._lane.is_staged:
            self.fetches.append(recording.transfer(False, self._argument, memory))
            recording.downloaded += 8

    def resize(self, capacity: int) -> None:
        _, tasks, values, room = self._ports
        set_memory(tasks, self._lane.scratch(self._tasks, capacity * 8))
        set_memory(values, self._lane.scratch(self._values, capacity * self.element.size))
        set_number(room, capacity)

    def _empty(self, job: Job, arrays: list[Any]) -> None:
        lane = self._lane
        if not lane.is_staged:
            self._head.fill(0)
        elif self._slot in lane.zeroed:  # as it is after most batches that can fail
            lane.zeroed.remove(self._slot)
        else:
            lane.zero(self._argument, 8)

    def count(self) -> tuple[int, int]:
        """After the wait: how many were posted, and whether any were lost."""
        count, overflowed = self._head.tolist()
        if not (count or overflowed):
            self._lane.zeroed.add(self._slot)
        return count, overflowed

    def read(self, count: int, first: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Copies of the tasks and their values, sorted by task. No task is before `first`."""
        lane, element = self._lane, self.element
        tasks = lane.fetch(self._tasks, _TASK, count)
        values = lane.fetch(self._values, element.dtype, count * element.lanes)
        if lane.is_staged:
            lane.wait()
        if element.lanes > 1:
            values = values.reshape(count, *element.tail)
        if count <= _FEW_MESSAGES:
            places = tasks.argsort(kind="stable")
            return tasks[places], values[places]
        # Sorting task and place as one number is stable, and several times faster for many.
        keys = tasks - first
        keys <<= 32
        keys |= np.arange(count)
        keys.sort()
        return (keys >> 32) + first, values[keys & 0xFFFFFFFF]
