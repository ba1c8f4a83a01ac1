"""Replays: a small call that keeps coming, with all but its data set up once.

Checking arguments, cutting a batch and setting a kernel's arguments take several times as long as
a small kernel does. A replay has buffers, kernel objects and a queue of its own, so a call only
copies its arrays in, launches, and copies the results out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.data.arguments import Scalar
from pxl.data.arrays import HostArray, Resident, has_bools
from pxl.functions.signature import Role
from pxl.functions.variants import Form
from pxl.functions.wrapper import FAILURES
from pxl.opencl.batches import set_argument
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import reporting
from pxl.opencl.in_place import host_argument
from pxl.opencl.lanes import drain, is_done, sleep_until_done
from pxl.opencl.launches import Launch, launches
from pxl.opencl.memory import host_empty
from pxl.opencl.private import read_buffer, write_buffer
from pxl.opencl.routes import Route
from pxl.planning.job import Job
from pxl.planning.plan import SMALL_BYTES, Operand

_IN_PLACE_FROM = 32 << 10  # bytes; below this, a copy is quicker than a new kernel argument
_MAX_COPY = 3 << 19  # bytes; beyond this, the copying hides all that a replay saves
_INLINE: Any = 1 << 31  # CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL


def can_replay(job: Job, route: Route) -> bool:
    recipe, cluster = job.plan.recipe, route.cluster
    if job.plan.sums or route.mailboxes or job.overwritten:
        return False
    # A call in which a task fails is made again the usual way, to learn which and why.
    if recipe.can_fail and (len(route.steps) > 1 or recipe.signature.having(Role.INOUT)):
        return False
    for operand in job.plan.operands:
        array, constant = job.arrays[operand.name], recipe.constants.get(operand.name)
        if operand.form not in (Form.ROWS, Form.WHOLE) or not operand.row:
            return False
        if operand.reads and has_bools(operand.dtype) and isinstance(array, HostArray):
            return False  # only `HostArray.read` makes each true byte 1
        if constant is not None and not isinstance(constant, np.ndarray):
            return False  # it could change, or be released
        if isinstance(array, HostArray) and (
            constant is not None or not _works_in_place(cluster, operand, array)
        ):
            nbytes = math.prod(operand.shape) * operand.dtype.itemsize
            # The usual way need not copy such an array at all.
            direct = (
                array.flat is not None
                if cluster.in_place
                else constant is None and cluster.is_pinned(array)
            )
            if nbytes > (SMALL_BYTES if direct else _MAX_COPY):
                return False
    return not any(step.workspace for step in route.steps)


def _works_in_place(cluster: Cluster, operand: Operand, array: HostArray) -> bool:
    aligned = operand.alignment <= operand.dtype.alignment  # in the next call too
    large = array.flat is not None and array.flat.nbytes >= _IN_PLACE_FROM
    return cluster.in_place and aligned and large


class Replay:
    """Repeats calls like `job`, for one caller at a time.

    `places` say where each parameter is among a call's values. Outputs without one are allocated
    and appended to the values, and anything else without one is a constant of the function's.
    """

    def __init__(self, job: Job, route: Route, places: Mapping[str, int], given: int) -> None:
        self.failed = False
        """Whether a task has failed, after which this replay is of no more use."""
        self.cluster, self.count = route.cluster, job.plan.count
        self.uploaded = self.downloaded = 0
        self._events: list[cl.Event] = []
        self._borrowed: list[Any] = []
        self._copies_in: list[tuple[int, Any, Any]] = []  # the place, our array, and its buffer
        self._copies_out: list[tuple[int, Any]] = []
        self._downloads: list[tuple[cl.Buffer, Any]] = []
        self._failures: Any = None
        self._launches: list[tuple[Callable[..., cl.Event], cl.Kernel, Launch]] = []
        self._changing: list[tuple[cl.Kernel, int, int, Callable[[Any], Any]]] = []
        outputs = [parameter.name for parameter in job.plan.recipe.signature.outputs]
        self.allocated = [
            o for o in job.plan.operands if o.name in outputs and o.name not in places
        ]
        places = {**places, **{o.name: given + k for k, o in enumerate(self.allocated)}}
        self.outputs = [places[name] for name in outputs]
        with reporting("preparing for a repeated call"):
            # The driver then runs kernels in the caller's thread, with the GIL held.
            self.inline = self.cluster.device.runs_inline and self.count <= route.brief_tasks
            self._queue = cl.CommandQueue(
                self.cluster.context, self.cluster.raw, _INLINE * self.inline
            )
            self._set_up(job, route, places)

    def _set_up(self, job: Job, route: Route, places: Mapping[str, int]) -> None:
        plan = job.plan
        values: dict[str, Any] = {**route.fixed, **job.scalars, "pxl_first": job.first_task}
        values |= {
            name: self._buffer(size * plan.count) for name, size in route.temporaries.items()
        }
        values |= {"pxl_start": 0, "pxl_skip": 0}
        converters: dict[str, Callable[[Any], Any]] = {
            name: Scalar(plan.recipe.parameters[name]).pack
            for name in job.scalars
            if name in places
        }
        for operand in plan.operands:
            name, array = operand.name, job.arrays[operand.name]
            values[f"{name}:offset"] = 0
            if isinstance(array, Resident):
                converters[name] = lambda value: value._resident.buffer
            elif name in places and _works_in_place(self.cluster, operand, array):
                converters[name] = functools.partial(host_argument, self.cluster.device)
            else:
                values[name] = self._own_copy(operand, array, places.get(name))
        if plan.recipe.can_fail:  # a mailbox with no room, whose head still counts
            values |= {f"{FAILURES}:{part}": self._buffer(8) for part in ("tasks", "values")}
            values |= {f"{FAILURES}:capacity": 0, f"{FAILURES}:head": self._watch_failures()}
        self._kept = values  # a kernel object does not keep its buffers alive
        for step in route.steps:
            kernel = cl.Kernel(step.program.built, step.program.kernel.name)
            count = plan.count * step.fan
            values["pxl_count"] = count
            for index, key in enumerate(step.keys):
                if key in converters:
                    self._changing.append((kernel, index, places[key], converters[key]))
                else:
                    set_argument(kernel, index, values[key])
            if count:
                self._launches += [
                    (step.program.enqueue, kernel, each)
                    for each in launches(route, plan, step, count, 0)
                ]

    def _watch_failures(self) -> Any:
        device, staged = self.cluster.device, not self.cluster.in_place
        self._failures = host_empty(device if staged else None, (2,), np.dtype(np.uint32))
        self._failures.fill(0)
        if not staged:
            return host_argument(device, self._failures)
        write_buffer(self._queue, buffer := self._buffer(8), self._failures)
        self._downloads.append((buffer, self._failures))
        return buffer

    def _buffer(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.cluster.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def _own_copy(self, operand: Operand, array: HostArray, place: int | None) -> Any:
        device, staged = self.cluster.device, not self.cluster.in_place
        own = self._staging(operand) if staged else host_empty(None, operand.shape, operand.dtype)
        buffer = self._buffer(own.nbytes) if staged else None
        if place is None:
            array.read(0, own.reshape(-1))
            if buffer is not None:
                write_buffer(self._queue, buffer, own)
        else:
            self._copies_in += [(place, own, buffer)] * operand.reads
            self._copies_out += [(place, own)] * operand.writes
            if operand.writes and buffer is not None:
                self._downloads.append((buffer, own))
            self.uploaded += own.nbytes * (staged and operand.reads)
            self.downloaded += own.nbytes * (staged and operand.writes)
        return host_argument(device, own.reshape(-1)) if buffer is None else buffer

    def _staging(self, operand: Operand) -> NDArray[Any]:
        """Pinned memory. An output takes over an input's, so that half as much must be in cache."""
        nbytes = math.prod(operand.shape) * operand.dtype.itemsize
        for _, taken, _ in () if operand.reads else self._copies_in:
            in_use = any(np.may_share_memory(taken, own) for _, own in self._copies_out)
            if taken.nbytes >= nbytes and not in_use:
                block = taken.reshape(-1).view(np.uint8)[:nbytes]
                return block.view(operand.dtype).reshape(operand.shape)  # type: ignore[no-any-return]
        return host_empty(self.cluster.device, operand.shape, operand.dtype)

    def start(self, values: list[Any]) -> None:
        """Queues the call. Call `end` after this, whatever happens."""
        queue, events = self._queue, self._events
        for kernel, index, place, convert in self._changing:
            self._borrowed.append(argument := convert(values[place]))
            set_argument(kernel, index, argument)
        for place, own, buffer in self._copies_in:
            own[...] = values[place]
            if buffer is not None:
                events.append(write_buffer(queue, buffer, own, 0, None, False))
        for enqueue, kernel, launch in self._launches:
            events.append(enqueue(queue, kernel, *launch))
        for buffer, own in self._downloads:
            events.append(read_buffer(queue, buffer, own, 0, None, False))
        queue.flush()

    def poll(self, deadline: float) -> bool:
        """Whether the device has finished by the `deadline`."""
        last = self._events[-1]
        while not is_done(last):
            if perf_counter() > deadline:
                return False
        return True

    def finish(self, values: list[Any], late: bool = False) -> None:
        if late and self.cluster.device.wait_spins:
            sleep_until_done(self._events[-1], 0.0)
        for event in self._events:
            event.wait()
        self._events.clear()
        for place, own in self._copies_out:
            values[place][...] = own
        if self._failures is not None:
            self.failed = bool(self._failures[0])

    def end(self, failed: bool = False) -> None:
        drain(self._queue, self._events, failed)
        self._borrowed.clear()
