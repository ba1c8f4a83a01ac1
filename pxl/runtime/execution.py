"""A run as the lanes see it: what each of its batches does, and how it ends."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.data.arrays import HostArray, Resident
from pxl.errors import Cancelled, KernelErrors, TaskError
from pxl.functions.rewriting import explain_code
from pxl.functions.stages import Recipe
from pxl.opencl.batches import OUT_OF_MEMORY, Batch, DriverError, MailboxFull
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import device_error
from pxl.opencl.lanes import Lane
from pxl.opencl.routes import Route
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger, Status, Yield
from pxl.planning.plan import Operand
from pxl.planning.sums import narrowed
from pxl.profiling.events import Kind
from pxl.profiling.recorder import Account, Recorder
from pxl.runtime.dispatch import Work
from pxl.runtime.settings import Settings
from pxl.runtime.sizing import MAX_MAILBOX, Sizer

run_ids = itertools.count(1)

_MIN_MESSAGES = 1 << 16


class Execution(Work):
    def __init__(
        self,
        job: Job,
        settings: Settings,
        clusters: Sequence[Cluster],
        recorder: Recorder,
        account: Account | None,
        ledger: Ledger | None = None,
    ) -> None:
        self.id = next(run_ids)
        self.job, self.settings, self.clusters = job, settings, clusters
        self.recorder, self.account = recorder, account
        self.ledger = ledger or Ledger(job.plan.count, job.first_task, settings.fail_fast)
        self.began = perf_counter()
        self.routes: dict[Cluster, Route] = {}
        self.placed: dict[object, dict[str, Resident]] = {}
        """For each device, the arrays that were sent there before the first batch."""
        self.sizers: dict[Cluster, Sizer] = {}
        self.streamed = False
        """Whether it is one block of an `imap`."""
        self.releases_inputs = False
        """Whether each batch lets go of the block as soon as it has been copied."""
        self.reading: Any = None
        """The latest batch's `Lane.reading`."""
        self.can_retry = not job.plan.launch
        """Whether a batch that found no memory may be tried again, in smaller parts."""
        self.spoiled = False
        """Whether a batch that did not count may have changed rows in place."""
        self.on_batch: Callable[[], None] | None = None
        self.on_inputs_read: Callable[[int], None] | None = None
        """Told how many tasks' inputs a lane has finished with. They are never read again."""
        self._message_capacities: dict[str, int] = {}

    def stream(self, lent: Collection[str]) -> None:
        """Makes this a block of an `imap`, whose source wants the `lent` inputs back soon."""
        self.streamed, self.releases_inputs = True, bool(lent)
        in_place = any(cluster.in_place for cluster in self.clusters)
        for operand in self.job.plan.operands:
            if operand.name in lent:
                array = self.job.arrays[operand.name]
                if (
                    operand.writes
                    or isinstance(array, Resident)
                    or (in_place and array.flat is not None)
                ):
                    self.releases_inputs = False
        self.can_retry &= not self.releases_inputs

    @property
    def _regrows(self) -> bool:
        """Whether a batch with too many messages can run again, whole or in parts."""
        changes_rows = any(o.reads and o.writes for o in self.job.plan.operands)
        return self.can_retry and not (changes_rows or self.job.overwritten)

    def prepare(self) -> None:
        """Once the routes and `placed` are known, and before the lanes get the run."""
        for cluster in self.clusters:
            route, placed = self.routes[cluster], self.placed[cluster.device]
            wanted, shares = self.settings.batch_size, len(self.clusters)
            self.sizers[cluster] = Sizer(
                self.job, route, placed, wanted, shares, self.streamed, self._regrows
            )

    def batch_size(self, cluster: Cluster) -> int:
        return self.sizers[cluster].batch_size

    def depth(self, cluster: Cluster) -> int:
        return self.sizers[cluster].depth

    def fit(self, cluster: Cluster, tasks: range) -> tuple[int, int]:
        return self.sizers[cluster].fit(tasks)

    def perform(self, lane: Lane, cluster: Cluster, tasks: range) -> Yield | None:
        return self.finish_batch(lane, cluster, self.start_batch(lane, cluster, tasks))

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> Batch:
        job, route = self.job, self.routes[cluster]
        capacities = self._message_capacities
        if route.mailboxes:
            usual = min(len(tasks), MAX_MAILBOX) if self._regrows else len(tasks)
            usual = max(usual, min(_MIN_MESSAGES, cluster.chunk // 16))
            least = self.settings.message_capacity or usual
            capacities = {name: max(least, capacities.get(name, 0)) for name in route.mailboxes}
        lane.begin(self.id)
        batch = Batch(lane, route, job, tasks, capacities)
        batch.send(self.placed.get(cluster.device, {}))
        self.reading = lane.reading
        if self.on_inputs_read and not lane.reading:
            self.on_inputs_read(len(tasks))
        lane.expected = route.pace.expect(len(tasks), job.scalars)
        try:
            batch.start()
        except BaseException as error:
            self._note_failure(batch, error)
            raise
        return batch

    def release_inputs(self) -> None:
        """Waits until the one batch of a streamed run has read the block."""
        if self.reading:
            with contextlib.suppress(DriverError):  # `finish_batch` reports it
                self.reading.wait()

    def finish_batch(self, lane: Lane, cluster: Cluster, batch: Batch) -> Yield | None:
        try:
            if self.on_inputs_read and lane.reading:
                lane.reading.wait()
                self.on_inputs_read(len(batch.tasks))
            given = batch.finish()
        except BaseException as error:
            self._note_failure(batch, error)
            raise
        count = len(batch.tasks)
        pace = self.routes[cluster].pace
        pace.observe(count, lane.kernel_seconds, lane.moved, self.job.scalars)
        if given and batch.capacities:
            pace.messages = sum(map(len, given.messages)) / count
        self._message_capacities = batch.capacities
        lane.note_time(Kind.BATCH, lane.began, count, lane.moved)
        self.recorder.record(self.account, lane.rows)
        return given

    def _note_failure(self, batch: Batch, error: BaseException) -> None:
        job = self.job
        changed = [job.arrays[o.name] for o in job.plan.operands if o.reads and o.writes]
        if isinstance(error, MailboxFull):  # rows on the host wait until the messages fit
            changed = [array for array in changed if isinstance(array, Resident)]
        self.spoiled |= batch.launched and bool(changed or job.overwritten)

    def settle(self, cluster: Cluster, tasks: range, result: Yield | BaseException | None) -> None:
        if not isinstance(result, OUT_OF_MEMORY):
            super().settle(cluster, tasks, result)
        elif len(tasks) > 1 and self.can_retry and not self.spoiled:
            route = self.routes[cluster]
            route.pace.ceiling = min(route.pace.ceiling, len(tasks) // 2 * route.widest_fan)
            self.ledger.give_back(tasks)
        else:
            super().settle(cluster, tasks, device_error("allocating memory", result))
        if sizer := self.sizers.get(cluster):
            sizer.update()
        if self.on_batch:
            self.on_batch()

    def total(self, operand: Operand) -> NDArray[Any]:
        """A sum so far, in its declared type."""
        wide = self.ledger.sums.get(operand.name)
        if wide is None:
            return np.zeros(operand.row, operand.dtype)
        return narrowed(str(operand.parameter), operand.dtype, wide)

    @property
    def ran_in_place(self) -> bool:
        """Before the scheduler has seen it: whether it is over, but for `end_in_place`."""
        return self.ledger.status is Status.RUNNING and self.ledger.is_quiet

    def end_in_place(self) -> None:
        """Ends a run that the scheduler never saw, and raises its error."""
        try:
            for operand in self.job.plan.sums:
                array = self.job.arrays[operand.name]
                assert isinstance(array, HostArray)
                array.write(0, self.total(operand))
        except OverflowError as overflow:
            self.ledger.stop(overflow)
        if error := self.end():
            raise error

    def end(self) -> BaseException | None:
        """Gives the run its final status. Returns what waiting for it should raise."""
        ledger, job = self.ledger, self.job
        status = ledger.end()
        row = (Kind.RUN, self.id, -1, -1, self.began, perf_counter(), ledger.done, 0)
        self.recorder.record(self.account, [row], status.value)
        if status is Status.COMPLETED or ledger.error:
            return ledger.error
        if status is Status.CANCELLED:
            message = (
                f"the run of '{job.plan.recipe.signature.name}' was cancelled with "
                f"{ledger.done:,} of {ledger.total:,} tasks done"
            )
            return Cancelled(message, ledger.done_ranges, job.outputs)
        return task_error(job.plan.recipe, ledger.kernel_errors, job.outputs)


def task_error(recipe: Recipe, errors: KernelErrors, outputs: object) -> TaskError:
    task, code = errors.tasks[0], int(errors.codes[0])
    reasons = (explain_code(stage.definition, code) for stage in recipe.stages)
    reason = next(filter(None, reasons), f"pxl_fail({code})")
    which = f"{len(errors):,} tasks of '{recipe.signature.name}' failed, first task {task}"
    if len(errors) == 1:
        which = f"task {task} of '{recipe.signature.name}' failed"
    return TaskError(f"{which}: {reason}", errors, outputs)
