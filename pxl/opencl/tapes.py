"""Tapes: the one way to run a batch.

A lane has a tape for each plan. It holds kernel objects with all their fixed arguments set, and a
flat list of operations. It is recorded again when a batch has another shape than the last, or the
lane's memory has moved. Otherwise only pointers, offsets and scalars change.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from pxl.compiler.codegen.statuses import FAILURES, decode
from pxl.compiler.elements import Element
from pxl.compiler.targets import Form
from pxl.data.arguments import Local
from pxl.data.arrays import Resident
from pxl.opencl.failed_rows import blank_failed_rows
from pxl.opencl.lanes import Lane
from pxl.opencl.launches import Launch, launches
from pxl.opencl.operations import (
    Operation,
    Ports,
    Recording,
    record_device_array,
    record_host_array,
    set_memory,
    set_number,
)
from pxl.opencl.outcomes import Mailbox, record_resident_totals, record_totals
from pxl.opencl.private import set_bytes
from pxl.opencl.programs import Program
from pxl.opencl.routes import Route
from pxl.planning.job import Job
from pxl.planning.ledger import Messages, Outcome
from pxl.planning.plan import Plan
from pxl.planning.sums import wide_total
from pxl.profiling.events import Kind

_STATUS = Element("long", np.dtype(np.int64))
_MAX_MESSAGES = 2**31
_MAX_TAPES = 128


def load_tape(lane: Lane, plan: Plan, route: Route, key: object) -> Tape:
    """The lane's tape for this `key`, which becomes the one that it is playing."""
    tape: Tape | None = lane.tapes.get(key)
    if tape is None or tape.route is not route:
        if len(lane.tapes) >= _MAX_TAPES:
            del lane.tapes[next(iter(lane.tapes))]
        tape = lane.tapes[key] = Tape(lane, route, plan)
    lane.tape = tape
    return tape


class Tape:
    """`start` queues a batch, and `finish` waits for it. Drain the lane if either fails.

    `arrays` are the job's, but for any that were sent to this device before the first batch.
    """

    _taken: Sequence[tuple[Program, cl.Kernel]] = ()

    def __init__(self, lane: Lane, route: Route, plan: Plan) -> None:
        self._lane, self.route = lane, route
        programs = [*(step.program for step in route.steps), *route.adders.values()]
        self._taken = [(program, program.take()) for program in programs]
        self._adders = dict(zip(route.adders, self._taken[len(route.steps) :], strict=True))
        self._ports: dict[str, list[tuple[cl.Kernel, int]]] = collections.defaultdict(list)
        self._step_ports: list[dict[str, Ports]] = []
        for step, (_, kernel) in zip(route.steps, self._taken, strict=False):
            self._step_ports.append({key: [(kernel, at)] for at, key in enumerate(step.keys)})
            for index, key in enumerate(step.keys):
                self._ports[key].append((kernel, index))
                if key in route.fixed:
                    set_bytes(kernel, index, route.fixed[key])
        self._scalars = [
            (kernel, index, position)
            for position, name in enumerate(plan.scalars)
            for kernel, index in self._ports.get(name, ())
        ]
        self._can_shift = all(o.form in (Form.ROWS, Form.WHOLE) for o in plan.operands)
        self._recorded_for: tuple[Any, ...] | None = None
        self.capacity = 0
        """How many messages each mailbox holds. Set it before `start`; `finish` may raise it."""

    def __del__(self) -> None:
        for program, kernel in self._taken:  # making a new one takes longer than a small call
            program.spare.append(kernel)

    def erase(self) -> None:
        """Drops what it has recorded, and with that its hold on the lane's memory."""
        self._recorded_for = None
        for name in (
            "recording",
            "_operations",
            "_deliveries",
            "_totals",
            "_mailboxes",
            "_failures",
        ):
            vars(self).pop(name, None)

    def start(self, job: Job, arrays: list[Any], tasks: range) -> None:
        lane = self._lane
        if (tasks, job.overwritten, job.clears_scratch, self.capacity) != self._recorded_for:
            self._adapt(job, arrays, tasks)
        for operation in self._operations:
            operation(job, arrays)
        lane.is_launched = True

    def finish(self, job: Job, arrays: list[Any]) -> Outcome | None:
        """If Ctrl-C cuts this short while the lane `is_launched`, it can be called again."""
        self._lane.wait()
        outcome = self._outcome(job, arrays) if self._has_outcome else None
        for operation in self._deliveries:
            operation(job, arrays)
        if outcome and outcome.failures:
            blank_failed_rows(self._lane, job, arrays, outcome.failures.tasks - job.first_task)
        return outcome

    def rehearse(self, job: Job, arrays: list[Any], tasks: range) -> None:
        """Launches the kernels with no tasks to do. Drivers leave work until the first launch."""
        self._recorded_for = None
        self._record(job, arrays, tasks, is_rehearsal=True)
        set_number(self._ports.get("pxl_start", ()), 0)
        for operation in (*self.recording.sends, *self.recording.launches):
            operation(job, arrays)
        self._lane.wait()

    def _outcome(self, job: Job, arrays: list[Any]) -> Outcome:
        sums, messages, failures = {}, [], None
        first = job.first_task + self.recording.tasks.start + self.recording.shift[0]
        if self._mailboxes:
            for mailbox, count in self._rerun_until_messages_fit(job, arrays):
                messages.append(Messages(mailbox.name, *mailbox.read(count, first)))
            if self._holds_back:
                self._lane.is_dirty = True
                for operation in self.recording.collects:
                    operation(job, arrays)
                self._lane.wait()
        for name, total, memory in self._totals:
            sums[name] = None if memory is None else wide_total(total, memory)
        if self._failures and (count := self._failures.count()[0]):
            tasks, statuses = self._failures.read(count, first)
            tasks, places = np.unique(tasks, return_index=True)  # several parts of a row may fail
            failures = decode(tasks, statuses[places], self.route.reasons)
        return Outcome(sums, messages, failures)

    def _rerun_until_messages_fit(self, job: Job, arrays: list[Any]) -> list[tuple[Mailbox, int]]:
        """Gives the mailboxes that have messages, and how many."""
        lane, cluster = self._lane, self.route.cluster
        while True:
            counts, wanted = [], 0
            for mailbox in self._mailboxes:
                count, overflowed = mailbox.count()
                if count:
                    counts.append((mailbox, count))
                if overflowed and (enough := max(count + count // 4, 2 * self.capacity)) > wanted:
                    wanted, fullest, most = enough, mailbox.name, count
            if not wanted:
                return counts
            lane.is_launched = False
            for operation in self.recording.rewinds:
                operation(job, arrays)
            room = cluster.budget // 2 if len(self.recording.tasks) > 1 else cluster.limit
            each = sum(8 + mailbox.element.size for mailbox in self._mailboxes)
            if wanted > _MAX_MESSAGES or most * each > room:
                lane.wait()
                lane.is_dirty = False  # all is as it was, so fewer tasks at a time can be tried
                raise MemoryError(
                    f"the {most:,} messages on '{fullest}' do not fit in memory_limit"
                )
            self.capacity, self._recorded_for = wanted, None
            for mailbox in self._mailboxes:
                mailbox.resize(wanted)
            for operation in self._operations[len(self.recording.sends) :]:
                operation(job, arrays)
            lane.wait()
            lane.is_launched = True

    def _adapt(self, job: Job, arrays: list[Any], tasks: range) -> None:
        """Plain rows need no new recording for as many tasks elsewhere, only a shift."""
        known, self._recorded_for = self._recorded_for, None  # in case this is cut short
        wanted = (tasks, job.overwritten, job.clears_scratch, self.capacity)
        if known and self._can_shift and (len(known[0]), known[1:]) == (len(tasks), wanted[1:]):
            self.recording.shift[0] = tasks.start - self.recording.tasks.start
        else:
            self._record(job, arrays, tasks)
        set_number(self._ports.get("pxl_start", ()), tasks.start)
        # The same tasks can have other parts of a ragged array in each call.
        if self.recording.is_whole or not job.offsets:
            self._recorded_for = wanted

    def _record(
        self, job: Job, arrays: list[Any], tasks: range, is_rehearsal: bool = False
    ) -> None:
        lane, route, plan = self._lane, self.route, job.plan
        recording = self.recording = Recording(lane, self._ports, job, tasks)
        for operand in plan.operands:
            array = arrays[operand.position]
            record = record_device_array if type(array) is Resident else record_host_array
            record(recording, operand, job, array)
        self._record_scalars(recording)
        fetches = self._record_outcome(recording, plan)
        self._record_launches(recording, job, is_rehearsal)
        # A batch whose messages do not fit runs again, so until then it must not change its inputs.
        self._holds_back = bool(route.mailboxes and (plan.changes_rows or job.overwritten))
        collects = [] if self._holds_back else recording.collects
        self._operations = [*recording.sends, *recording.launches, *collects, *fetches]
        self._deliveries = recording.deliveries

    def _record_scalars(self, recording: Recording) -> None:
        scalars, first, start = self._scalars, recording.ports("pxl_first"), recording.tasks.start

        def set_scalars(job: Job, arrays: list[Any]) -> None:
            for kernel, index, position in scalars:
                if type(value := job.scalars[position]) is Local:
                    kernel.set_arg(index, cl.LocalMemory(value.nbytes))  # type: ignore[arg-type]
                else:
                    set_bytes(kernel, index, value)

        def set_first(job: Job, arrays: list[Any]) -> None:
            set_number(first, job.first_task + start + shift[0])

        shift = recording.shift
        if scalars:
            recording.sends.append(set_scalars)
        if first:
            recording.sends.append(set_first)

    def _record_outcome(self, recording: Recording, plan: Plan) -> list[Operation]:
        """Gives what must follow the kernels."""
        route, fetches = self.route, []
        self._totals: list[tuple[str, Any, NDArray[np.uint8] | None]] = []
        for operand in plan.sums:
            total, memory = route.totals[operand.name], None
            if recording.is_whole and total.size and (adder := self._adders.get(operand.name)):
                fetches.append(record_resident_totals(recording, operand, total, *adder))
            else:
                memory, more = record_totals(recording, operand, total)
                fetches += more
            self._totals.append((operand.name, total, memory))
        self._mailboxes = [
            Mailbox(recording, number, name, element, self.capacity)
            for number, (name, element) in enumerate(route.mailboxes.items())
        ]
        self._failures = None
        if plan.recipe.can_fail:
            most = len(recording.tasks) * route.widest_fan
            self._failures = Mailbox(recording, -1, FAILURES, _STATUS, most)
        for mailbox in filter(None, [*self._mailboxes, self._failures]):
            fetches += mailbox.fetches
        self._has_outcome = bool(self._totals or self._mailboxes or self._failures)
        return fetches

    def _record_launches(self, recording: Recording, job: Job, is_rehearsal: bool) -> None:
        """A batch with scratch goes through all the stages piece by piece, to stay in cache."""
        route, count, add = self.route, len(recording.tasks), recording.launches.append
        piece = min(count, route.piece)
        stale = self._give_scratch(piece, job)
        for skip in range(0, piece if is_rehearsal else count, piece):
            for buffer, nbytes in stale:
                add(_zeroing(self._lane, buffer, nbytes))
            for number, step in enumerate(route.steps):
                ports, geometry = self._step_ports[number], step.program.kernel.geometry
                own = min(piece, count - skip) * step.fan
                if not own or (is_rehearsal and geometry and geometry.exact):
                    continue  # an exact kernel never looks at its count, and so would run its tasks
                counters = {"pxl_skip": skip * step.fan, "pxl_count": 0 if is_rehearsal else own}
                for key, value in counters.items():
                    if piece == count:
                        set_number(ports.get(key, ()), value)
                    elif key in ports:
                        add(_setting(ports[key], value))
                for launch in launches(route, job.plan, step, own, recording.tasks.start + skip):
                    add(_launching(self._lane, *self._taken[number], launch))

    def _give_scratch(self, piece: int, job: Job) -> list[tuple[cl.Buffer, int]]:
        """Gives the kernels their buffers for so many tasks. Returns those that start as zeros."""
        wanted: list[tuple[Any, Ports, int, bool]] = [
            (number, self._ports.get(name, ()), size, name in job.plan.recipe.partly_written)
            for number, (name, size) in enumerate(self.route.temporaries.items())
        ]
        failed = None
        for number, step in enumerate(self.route.steps):
            ports = self._step_ports[number]
            for index, (key, size) in enumerate(step.workspace):
                wanted.append(((number, index), ports.get(key, ()), size, job.clears_scratch))
            if failed:  # the tasks that failed in an earlier stage skip this one
                wanted.append((failed, ports.get("pxl_skipped", ()), 4, False))
            if step.marks_failed:
                wanted.append((failed := (number, "failed"), ports.get("pxl_failed", ()), 4, True))
        stale = []
        for slot, own, size, zeroed in wanted:
            set_memory(own, buffer := self._lane.buffer(("pxl_scratch", slot), size * piece))
            if zeroed and size:
                stale.append((buffer, size * piece))
        return stale


def _zeroing(lane: Lane, buffer: cl.Buffer, nbytes: int) -> Operation:
    return lambda job, arrays: lane.zero(buffer, nbytes)


def _setting(ports: Ports, value: int) -> Operation:
    return lambda job, arrays: set_number(ports, value)


def _launching(lane: Lane, program: Program, kernel: cl.Kernel, launch: Launch) -> Operation:
    enqueue, (size, group, offset) = program.enqueue, launch

    def start(job: Job, arrays: list[Any]) -> None:
        lane.is_dirty = True
        lane.events.append(event := enqueue(lane.queue, kernel, size, group, offset))
        if lane.is_timed:
            lane.timed.append((event, Kind.KERNEL, 0))

    return start
