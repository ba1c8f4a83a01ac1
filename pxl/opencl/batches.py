"""Runs one batch on one lane: send the rows, launch each stage, and bring the results back."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arguments import Local
from pxl.data.arrays import HostArray, Resident
from pxl.errors import Error, KernelErrors
from pxl.functions.elements import Element
from pxl.functions.signature import Role
from pxl.functions.variants import Form
from pxl.functions.wrapper import FAILURES
from pxl.opencl.lanes import Lane
from pxl.opencl.launches import launches
from pxl.opencl.private import set_bytes
from pxl.opencl.routes import Route, Step
from pxl.planning.job import Job
from pxl.planning.ledger import Messages, Yield
from pxl.planning.plan import Operand
from pxl.planning.sums import wide_total

DriverError = cl.Error
OUT_OF_MEMORY = (cl.MemoryError, MemoryError)

_pack = struct.Struct("q").pack
_HEAD, _TASK = np.dtype(np.uint32), np.dtype(np.int64)
_CODE = Element("int", np.dtype(np.int32))
_MAX_MESSAGES = 2**31


class MailboxFull(Error):
    """A batch emitted more messages than its mailbox holds, and cannot run again."""


class Batch:
    """`start` queues the work, and `finish` waits for it. Call `lane.end()` after either fails.

    `placed` are the arrays that were sent to this device before the first batch.
    """

    def __init__(
        self, lane: Lane, route: Route, job: Job, tasks: range, capacities: dict[str, int]
    ) -> None:
        self._lane, self._route, self._job = lane, route, job
        self.tasks, self.capacities = tasks, capacities
        self._written: list[tuple[int, HostArray, int, int]] = []
        self._heads: dict[str, NDArray[Any]] = {}
        self.launched = False

    def send(self, placed: Mapping[str, Resident]) -> None:
        job, lane, start, stop = self._job, self._lane, self.tasks.start, self.tasks.stop
        values: dict[str, Any] = {
            **self._route.fixed,
            **job.scalars,
            "pxl_start": start,
            "pxl_first": job.first_task + start,
        }
        for slot, operand in enumerate(job.plan.operands):
            name = operand.name
            array = placed.get(name) or job.arrays[name]
            low, high = job.span(operand, start, stop)
            if isinstance(array, HostArray):
                values[name], offset = lane.send(slot, array, low, high, operand.reads), -low
                if operand.writes:
                    self._written.append((slot, array, low, high))
                    if job.clear and not operand.reads and not self._route.cluster.in_place:
                        lane.scratch(slot, (high - low) * operand.dtype.itemsize, zeroed=True)
                if operand.form is Form.ROWS or operand.form is Form.WHOLE:
                    continue
            else:
                values[name], offset = self._resident(slot, operand, array, low, high)
            offset //= operand.parameter.element.lanes
            values[f"{name}:offset"] = offset + operand.window.origin if operand.window else offset
            if operand.form is Form.RAGGED:
                rows = HostArray.of(job.offsets[name], _TASK)
                values[f"{name}:rows"] = lane.send((slot, "rows"), rows, start, stop + 1, True)
        self._values = values

    def _resident(
        self, slot: int, operand: Operand, array: Resident, low: int, high: int
    ) -> tuple[Any, int]:
        size = operand.dtype.itemsize
        if (
            operand.name in self._job.overwritten
            and array is self._job.arrays[operand.name]
            and high > low
        ):
            return self._lane.duplicate(
                slot, array.buffer, (array.offset + low) * size, (high - low) * size
            ), 0
        if self._job.plan.launch and array.offset:  # a plain kernel has no argument for an offset
            return array.buffer.get_sub_region(array.offset * size, max(high * size, 1)), 0
        return array.buffer, array.offset + (low if operand.form is Form.ROWS else 0)

    def start(self, dry: bool = False) -> None:
        """Queues the kernels. If `dry`, they have no tasks, which only readies the driver."""
        job, lane, route, values = self._job, self._lane, self._route, self._values
        count = len(self.tasks)
        piece = min(count, route.piece)
        if route.totals or route.mailboxes or job.plan.recipe.can_fail:
            self._open_channels()
        for skip in range(0, piece if dry else count, piece):
            for name, size in route.temporaries.items():
                if not skip or job.clear:
                    values[name] = lane.scratch(name, size * piece, job.clear)
            for number, step in enumerate(route.steps):
                for key, size, zeroed in step.workspace:
                    values[key] = lane.scratch((number, key), size * piece, zeroed or job.clear)
                if step.marks_failed:
                    values["pxl_failed"] = lane.scratch((number, "failed"), 4 * piece, True)
                geometry = step.program.kernel.geometry
                unguarded = dry and geometry is not None and geometry.exact
                if not unguarded and (own := min(piece, count - skip) * step.fan):
                    values["pxl_skip"], values["pxl_count"] = skip * step.fan, 0 if dry else own
                    self._launch(step, own, self.tasks.start + skip)
                if step.marks_failed:
                    values["pxl_skipped"] = values["pxl_failed"]
        if not route.mailboxes and not dry:
            self._collect()
        lane.queue.flush()

    def finish(self) -> Yield | None:
        lane, route = self._lane, self._route
        given = (
            Yield() if route.mailboxes or route.totals or self._job.plan.recipe.can_fail else None
        )
        if given is None:
            lane.wait()
            return None
        if route.mailboxes:
            self._retry_until_messages_fit()
            self._collect()
        lane.wait()
        for name, partials in self._partials.items():
            given.sums[name] = wide_total(route.totals[name], partials)
        for name, element in route.mailboxes.items():
            if count := int(self._heads[name][0]):
                given.messages.append(Messages(name, *self._read_mailbox(name, element, count)))
        if FAILURES in self._heads and (count := int(self._heads[FAILURES][0])):
            tasks, codes = self._read_mailbox(FAILURES, _CODE, count)
            tasks, first = np.unique(tasks, return_index=True)  # several parts of one row may fail
            return Yield(given.sums, given.messages, KernelErrors(tasks, codes[first]))
        return given

    def _open_channels(self) -> None:
        lane, route, values = self._lane, self._route, self._values
        for name, total in route.totals.items():
            values[name] = lane.scratch(name, total.nbytes, True)
        boxes = [
            (name, element, self.capacities[name]) for name, element in route.mailboxes.items()
        ]
        if self._job.plan.recipe.can_fail:
            boxes.append((FAILURES, _CODE, len(self.tasks) * route.widest_fan))
        for name, element, capacity in boxes:
            values[f"{name}:head"] = lane.scratch((name, "head"), 8, True)
            values[f"{name}:tasks"] = lane.scratch((name, "tasks"), capacity * 8)
            values[f"{name}:values"] = lane.scratch((name, "values"), capacity * element.size)
            values[f"{name}:capacity"] = capacity

    def _collect(self) -> None:
        lane, route = self._lane, self._route
        for slot, array, low, high in self._written:
            lane.receive(slot, array, low, high)
        can_fail = self._job.plan.recipe.can_fail
        if route.totals or route.mailboxes or can_fail:
            self._partials = {
                n: lane.fetch(n, np.dtype(np.uint8), t.nbytes) for n, t in route.totals.items()
            }
            if can_fail:
                self._heads[FAILURES] = lane.fetch((FAILURES, "head"), _HEAD, 2)

    def _retry_until_messages_fit(self) -> None:
        lane, route = self._lane, self._route
        while True:
            self._heads = {n: lane.fetch((n, "head"), _HEAD, 2) for n in route.mailboxes}
            lane.wait()
            full = {name: int(head[0]) for name, head in self._heads.items() if head[1]}
            if not full:
                return
            for name, count in full.items():
                if self._job.plan.recipe.signature.having(Role.INOUT):
                    raise MailboxFull(
                        f"a batch emitted {count:,} messages on '{name}', and message_capacity is "
                        f"{self.capacities[name]:,}. With an inout parameter it cannot run again: "
                        "raise message_capacity, or lower batch_size"
                    )
                wanted = max(count + count // 4, 2 * self.capacities[name])
                room = route.cluster.budget // 2 if len(self.tasks) > 1 else route.cluster.limit
                if wanted > _MAX_MESSAGES or count * (8 + route.mailboxes[name].size) > room:
                    raise MemoryError(
                        f"the {count:,} messages on '{name}' do not fit in memory_limit"
                    )
                self.capacities[name] = wanted
            self.start()

    def _read_mailbox(
        self, name: str, element: Element, count: int
    ) -> tuple[NDArray[np.int64], NDArray[Any]]:
        tasks = self._lane.fetch((name, "tasks"), _TASK, count)
        values = self._lane.fetch((name, "values"), element.dtype, count * element.lanes).reshape(
            count, *element.tail
        )
        self._lane.wait()
        # Sorting task and place as one number is stable, and several times faster than argsort.
        first = self._job.first_task + self.tasks.start
        keys = tasks - first
        keys <<= 32
        keys |= np.arange(count)
        keys.sort()
        return (keys >> 32) + first, values[keys & 0xFFFFFFFF]

    def _launch(self, step: Step, count: int, start: int) -> None:
        kernel = step.program.take()
        for index, key in enumerate(step.keys):
            set_argument(kernel, index, self._values[key])
        self.launched = True
        for launch in launches(self._route, self._job.plan, step, count, start):
            self._lane.launch(step.program, kernel, launch)
        step.program.spare.append(kernel)


def set_argument(kernel: Any, index: int, value: Any) -> None:
    if type(value) is bytes:
        set_bytes(kernel, index, value)
    elif type(value) is int:
        set_bytes(kernel, index, _pack(value))
    else:
        kernel.set_arg(index, cl.LocalMemory(value.nbytes) if type(value) is Local else value)
