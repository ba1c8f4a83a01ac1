"""A run as the lanes see it: how large its batches are, and what each one does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.errors import Cancelled, KernelErrors, TaskError
from pxl.functions.rewriting import explain_code
from pxl.functions.stages import Recipe
from pxl.functions.variants import Form
from pxl.opencl.batches import OUT_OF_MEMORY, Batch, MailboxFull
from pxl.opencl.clusters import SMALL_CHUNK_BYTES, Cluster
from pxl.opencl.drivers import device_error
from pxl.opencl.lanes import Lane
from pxl.opencl.routes import Route
from pxl.planning.arrays import HostArray, Resident
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger, Status, Yield
from pxl.planning.pace import BATCH_SECONDS
from pxl.planning.plan import Operand
from pxl.profiling.events import Kind
from pxl.profiling.recorder import Account, Recorder
from pxl.runtime.dispatch import Work
from pxl.runtime.settings import Settings

_ids = itertools.count(1)
_BATCH, _RUN = int(Kind.BATCH), int(Kind.RUN)
_MIN_MESSAGES = 1 << 16
_MAX_MESSAGE_BATCH = 1 << 20  # tasks; a mailbox starts with room for one message each


class Execution(Work):
    # Defaults live on the class, since a small call has only microseconds for all this.
    placed: dict[object, dict[str, Resident]] = {}  # noqa: RUF012
    """For each device, the arrays that were sent there before the first batch."""
    spoiled = False
    """Whether a batch that did not count may have changed rows in place."""
    on_batch: Callable[[], None] | None = None
    on_inputs_read: Callable[[int], None] | None = None
    """Told how many tasks' inputs a lane has copied. They are then never read again."""
    _message_capacities: dict[str, int] = {}  # noqa: RUF012

    def __init__(
        self,
        job: Job,
        settings: Settings,
        clusters: Sequence[Cluster],
        recorder: Recorder,
        account: Account | None,
        ledger: Ledger | None = None,
    ) -> None:
        self.id = next(_ids)
        self.job, self.settings, self.clusters = job, settings, clusters
        self.recorder, self.account = recorder, account
        self.ledger = ledger or Ledger(job.plan.count, job.first_task, settings.fail_fast)
        self.routes: dict[Cluster, Route] = {}
        self.began = perf_counter()

    def moved_bytes(self, cluster: Cluster, start: int, stop: int) -> int:
        """How much these tasks' arrays need besides the memory that they are in."""
        job, total = self.job, 0
        placed = self.placed.get(cluster.device, ())
        for operand in job.plan.operands:
            array = job.arrays[operand.name]
            if isinstance(array, HostArray):
                moves = (array.flat is None or not cluster.in_place) and operand.name not in placed
            else:
                moves = operand.name in job.overwritten
            if moves:
                low, high = job.span(operand, start, stop)
                total += (high - low) * operand.dtype.itemsize + 8 * (stop - start) * (
                    operand.form is Form.RAGGED
                )
        return total

    def footprint(self, cluster: Cluster, tasks: range) -> int:
        route, count = self.routes[cluster], len(tasks)
        failures = 12 * count * route.widest_fan * self.job.plan.recipe.can_fail
        messages = sum((8 + element.size) * count for element in route.mailboxes.values())
        return (
            self.moved_bytes(cluster, tasks.start, tasks.stop)
            + route.scratch_bytes * min(count, route.piece)
            + failures
            + messages
        )

    def check_fit(self) -> None:
        """Raises `ValueError` if a cluster cannot hold even one task's rows, or a whole array."""
        job = self.job
        for cluster in self.clusters:
            sizes = {}
            for operand in job.plan.operands:
                array, nbytes = job.arrays[operand.name], job.plan.task_bytes[operand.name]
                if isinstance(array, HostArray):
                    in_place = cluster.in_place and array.flat is not None
                    if nbytes > cluster.device.max_buffer and not (
                        in_place and cluster.device.takes_pointers
                    ):
                        raise ValueError(
                            f"one task needs {nbytes:,} bytes of '{operand.name}', but the largest "
                            f"buffer on {cluster.name} is {cluster.device.max_buffer:,}"
                        )
                    if not in_place and operand.form is not Form.WHOLE:
                        sizes[operand.name] = nbytes
            if sum(sizes.values()) > cluster.limit and job.plan.count:
                raise ValueError(
                    f"one task needs {sum(sizes.values()):,} bytes for {', '.join(map(repr, sizes))}, "
                    f"but the memory_limit on {cluster.name} is {cluster.limit:,}"
                )

    def prepare(self) -> None:
        """Once the routes and `placed` are known: finds how many tasks' data make a chunk."""
        total = self.ledger.total
        self._chunks: dict[Cluster, int] = {}
        for cluster in self.clusters:
            if (
                total
                and (
                    moved := self.moved_bytes(cluster, 0, total)
                    - (fixed := self.moved_bytes(cluster, 0, 1))
                )
                > 0
            ):
                # A short run is still cut in enough pieces for its copies and kernels to overlap.
                chunk = min(max(moved // (2 * cluster.depth), SMALL_CHUNK_BYTES), cluster.chunk)
                self._chunks[cluster] = max(
                    max(chunk, min(8 * fixed, cluster.chunk)) * (total - 1) // moved, 1
                )

    def chunk(self, cluster: Cluster) -> int:
        """How many tasks' data is best moved at a time."""
        return self._chunks.get(cluster, self.ledger.total)

    def batch_size(self, cluster: Cluster) -> int:
        plan, route = self.job.plan, self.routes[cluster]
        pace = route.pace
        if plan.launch:
            return plan.count
        if not (size := self.settings.batch_size or route.tuning.batch_size):
            size = max(pace.size, route.fill, *(total.size for total in route.totals.values()))
            if not (pace.heavy and cluster.kind == "gpu"):
                size = min(size, self.chunk(cluster))
            size = min(
                size,
                -(-plan.count // len(self.clusters)),
                _MAX_MESSAGE_BATCH if route.mailboxes else size,
            )
            size = max(size // plan.grain, 1) * plan.grain
        return max(min(size, pace.ceiling // route.widest_fan), 1)

    def depth(self, cluster: Cluster) -> int:
        route = self.routes[cluster]
        if route.tuning.lanes:
            return route.tuning.lanes
        if cluster not in self._chunks or not route.pace.per_task:
            return 2  # one batch runs while the next is made ready
        # More lanes move more data, but cancelling must wait for all their kernels.
        seconds = route.pace.per_task * self.batch_size(cluster)
        return min(max(int(2.5 * BATCH_SECONDS / seconds), 2), cluster.depth)

    def fit(self, cluster: Cluster, tasks: range) -> tuple[int, int]:
        most = min(cluster.budget // 2, cluster.device.max_buffer)
        if (
            self.job.offsets
            and not self.settings.batch_size
            and cluster in self._chunks
            and not self.routes[cluster].pace.heavy
        ):
            most = min(
                most, 4 * cluster.chunk
            )  # ragged rows can be far longer here than on average
        while (
            (need := self.footprint(cluster, tasks)) > most
            and len(tasks) > 1
            and not self.job.plan.launch
        ):
            tasks = tasks[: max(min(len(tasks) * most // need, len(tasks) * 7 // 8), 1)]
        return len(tasks), need

    def perform(self, lane: Lane, cluster: Cluster, tasks: range) -> Yield | None:
        batch = self.start_batch(lane, cluster, tasks)
        return self.finish_batch(lane, cluster, batch)

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> Batch:
        job, route = self.job, self.routes[cluster]
        pace = route.pace
        lane.begin(self.id)
        lane.brief = 0 < pace.per_task * len(tasks) < 0.001 and pace.scalars == job.scalars
        capacities = self._message_capacities
        if route.mailboxes:
            least = self.settings.message_capacity or max(
                len(tasks), min(_MIN_MESSAGES, cluster.chunk // 16)
            )
            capacities = {name: max(least, capacities.get(name, 0)) for name in route.mailboxes}
        batch = Batch(lane, route, job, tasks, capacities)
        batch.send(self.placed.get(cluster.device, {}))
        if self.on_inputs_read:
            self.on_inputs_read(len(tasks))
        try:
            batch.start()
        except BaseException:
            self._note_failure(batch)
            raise
        return batch

    def finish_batch(self, lane: Lane, cluster: Cluster, batch: Batch) -> Yield | None:
        try:
            given = batch.finish()
        except BaseException as error:
            self._note_failure(batch, error)
            raise
        count, pace = len(batch.tasks), self.routes[cluster].pace
        pace.observe(count, lane.kernel_seconds, lane.moved)
        pace.scalars = self.job.scalars
        self._message_capacities = batch.capacities
        lane.rows.append(
            (
                _BATCH,
                self.id,
                cluster.index,
                lane.number,
                lane.began,
                perf_counter(),
                count,
                lane.moved,
            )
        )
        self.recorder.record(self.account, lane.rows)
        return given

    def _note_failure(self, batch: Batch, error: BaseException | None = None) -> None:
        job = self.job
        changed = [job.arrays[o.name] for o in job.plan.operands if o.reads and o.writes]
        if isinstance(
            error, MailboxFull
        ):  # rows on the host are written back only if the messages fit
            changed = [array for array in changed if isinstance(array, Resident)]
        self.spoiled |= batch.launched and bool(changed or job.overwritten)

    def settle(self, cluster: Cluster, tasks: range, result: Yield | BaseException | None) -> None:
        can_retry = len(tasks) > 1 and not (
            self.spoiled or self.job.plan.launch or self.on_inputs_read
        )
        if isinstance(result, OUT_OF_MEMORY) and can_retry:
            pace = self.routes[cluster].pace
            pace.ceiling = min(pace.ceiling, len(tasks) // 2 * self.routes[cluster].widest_fan)
            self.ledger.give_back(tasks)
            return
        if isinstance(result, MemoryError):
            result = device_error("allocating memory", result)
        super().settle(cluster, tasks, result)
        if self.on_batch:
            self.on_batch()

    def total(self, operand: Operand) -> NDArray[Any]:
        """A sum so far, in its declared type."""
        wide = self.ledger.sums.get(operand.name)
        if wide is None:
            return np.zeros(operand.row, operand.dtype)
        with np.errstate(over="ignore"):
            narrow = wide.astype(operand.dtype)
        if operand.dtype.kind != "f" and (lost := narrow != wide).any():
            raise OverflowError(
                f"a total in '{operand.parameter}' is {wide[lost][0]}: declare it as long or ulong"
            )
        return narrow

    def end(self) -> BaseException | None:
        """Gives the run its final status. Returns what waiting for it should raise."""
        ledger, job = self.ledger, self.job
        status = ledger.end()
        self.recorder.record(
            self.account,
            [(_RUN, self.id, -1, -1, self.began, perf_counter(), ledger.done, 0)],
            status.value,
        )
        if status is Status.COMPLETED or ledger.error:
            return ledger.error
        name = job.plan.recipe.signature.name
        if status is Status.CANCELLED:
            message = f"the run of '{name}' was cancelled with {ledger.done:,} of {ledger.total:,} tasks done"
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
