"""How large a run's batches are on one cluster, and how many are in flight.

Time sets the size: a batch fills the device, and beyond that takes a few milliseconds. Data that
has to move caps it, so that copies and kernels overlap. Memory has the last word.
"""

from __future__ import annotations

from typing import Any

from pxl.compiler.targets import Form
from pxl.data.arrays import HostArray, Resident
from pxl.opencl.clusters import Cluster
from pxl.opencl.lanes import POLL_SECONDS
from pxl.opencl.routes import Route
from pxl.opencl.staged import DIRECT_FROM
from pxl.planning.job import Job
from pxl.planning.pace import BATCH_SECONDS
from pxl.planning.plan import Operand

# Each batch holds the GIL for 0.1 to 0.3 ms, so smaller chunks than these would be slower.
MIN_CHUNK_BYTES = 8 << 20
PINNED_DEPTH = 3
MAX_MAILBOX = 1 << 20
"""A mailbox starts with room for a message from each task, up to so many."""

LOOP_BYTES = (2 << 20) + (64 << 10)
"""The most data, in and out together, that an event loop copies itself."""

LOOP_SECONDS = 0.7 * POLL_SECONDS
QUEUED_FROM_SECONDS = 25e-6
"""A briefer kernel is sooner waited for than left in a device's queue and kept track of."""

_CALL_BYTES = 17 << 20  # up to here, one batch is quicker than several that overlap
_STREAMED_BYTES = 64 << 20
_MIN_MAILBOX = 1 << 16
_SPARSE_BATCH = 16 * MAX_MAILBOX  # tasks, of which few emit
_LEAST_BATCHES, _LEAST_PINNED_BATCHES = 8, 64  # in a run, so that little time goes on its two ends
_LONE_STRETCH = 2.25  # how much longer a batch may take if it is the only one in flight


def moving(job: Job, arrays: list[Any], cluster: Cluster) -> list[Operand]:
    """The operands that a batch needs memory for, besides that which they are in."""

    def moves(operand: Operand, array: Any) -> bool:
        if type(array) is not Resident:
            return type(array) is HostArray or not cluster.in_place
        may_rerun = operand.writes and bool(job.plan.recipe.channels)
        return may_rerun or (operand.name in job.overwritten and arrays is job.arrays)

    return [operand for operand in job.plan.operands if moves(operand, arrays[operand.position])]


def moved_bytes(job: Job, operands: list[Operand], start: int, stop: int) -> int:
    total = 8 * (stop - start) * len(job.offsets) if operands else 0
    for operand in operands:
        low, high = job.span(operand, start, stop)
        total += (high - low) * operand.dtype.itemsize
    return total


def check_fit(job: Job, cluster: Cluster) -> None:
    """Raises `ValueError` if `cluster` cannot hold even one task's rows, or a whole array."""
    device, needs, moved = cluster.device, job.plan.task_bytes, moving(job, job.arrays, cluster)
    for operand in moved if device.takes_pointers else job.plan.operands:
        if needs[operand.name] > device.max_buffer:
            raise ValueError(
                f"one task needs {needs[operand.name]:,} bytes of '{operand.name}', but the "
                f"largest buffer on {cluster.name} is {device.max_buffer:,}"
            )
    names = [operand.name for operand in moved if operand.form is not Form.WHOLE]
    if (need := sum(needs[name] for name in names)) > cluster.limit and job.plan.count:
        raise ValueError(
            f"one task needs {need:,} bytes for {', '.join(map(repr, names))}, but the "
            f"memory_limit on {cluster.name} is {cluster.limit:,}"
        )


def mailbox_capacity(cluster: Cluster, count: int, regrows: bool) -> int:
    """How many messages a batch of so many tasks starts with room for."""
    return max(
        min(count, MAX_MAILBOX) if regrows else count, min(_MIN_MAILBOX, cluster.chunk // 16)
    )


def suits_caller(job: Job, route: Route, wanted: int | None, blocks: bool, streams: bool) -> bool:
    """Whether all of `job` is one brief batch, with so little to copy that its caller can do it.

    A caller that `blocks` can take more than an event loop can. One that `streams` overlaps each
    batch with its neighbours, and so gains nothing by cutting it up. It need not wait for a long
    batch, so even on an event loop it launches one, and the kernel starts a thread hop sooner.
    """
    plan, pace, cluster = job.plan, route.pace, route.cluster
    count, stretch = plan.count, 2 if streams else 1
    longest = stretch * BATCH_SECONDS if blocks or streams else LOOP_SECONDS
    if not 0 < pace.per_task * count < longest:
        return False
    most = wanted or stretch * pace.size
    if (count > most or count > pace.ceiling or count > route.max_tasks) and not plan.launch:
        return False
    # A mapped file may have to be read from disk, which an event loop must not wait for.
    if not plan.in_memory or (not blocks and job.is_mapped):
        return False
    if plan.host_bytes < DIRECT_FROM <= cluster.chunk and not (
        route.scratch_bytes or plan.resident
    ):
        return True
    room = min(_STREAMED_BYTES if streams else _CALL_BYTES, cluster.budget // 32)
    if route.scratch_bytes and (
        (count > route.piece and not (streams and blocks))  # going from piece to piece can block
        or route.scratch_bytes * min(count, route.piece) > max(cluster.chunk, room)
    ):
        return False
    operands, small = moving(job, job.arrays, cluster), min(LOOP_BYTES, cluster.chunk // 2)
    moved = moved_bytes(job, operands, 0, count)
    if moved <= small or moved > room or cluster.in_place:
        return moved <= small
    if blocks:
        return True
    copied = [o for o in operands if not cluster.is_pinned(job.arrays[o.position])]
    return moved_bytes(job, copied, 0, count) <= small


class Sizer:
    """`wanted` is the user's batch size, and `shares` the number of clusters that the run has.

    A run that is `streamed` overlaps with its neighbours, so it need not with itself. If it
    `regrows`, a batch with too many messages can run again, so its mailbox may start small.
    """

    def __init__(
        self,
        job: Job,
        route: Route,
        arrays: list[Any],
        wanted: int | None,
        shares: int,
        streamed: bool,
        regrows: bool,
    ) -> None:
        self._job, self._route = job, route
        cluster, plan = route.cluster, job.plan
        self._moving = moving(job, arrays, cluster)
        self._wanted = plan.count if plan.launch else wanted or route.tuning.batch_size
        self._least = max([route.fill, *(total.size for total in route.totals.values())])
        self._most = -(-plan.count // shares)
        self._regrows = regrows
        self._failure_bytes = 12 * route.widest_fan * plan.recipe.can_fail  # for each task
        self._message_bytes = sum(8 + element.size for element in route.mailboxes.values())
        # A second batch hides the host's work for the first. With little of that, on a driver that
        # keeps its cores evenly loaded, one batch at a time is better, since it can be longer.
        self._alone = (
            cluster.in_place
            and cluster.device.balances_cores
            and not (self._moving or route.mailboxes)
        )
        self.chunk, self._lanes = plan.count, 1 if self._alone else 2
        fixed = moved_bytes(job, self._moving, 0, 1)
        if (moved := moved_bytes(job, self._moving, 0, plan.count) - fixed) > 0:
            split = (arrays[o.position] for o in self._moving if o.form is not Form.WHOLE)
            pinned = all(map(cluster.is_pinned, split))
            self._lanes = PINNED_DEPTH if pinned else cluster.depth
            if streamed and shares == 1 and moved + fixed <= _STREAMED_BYTES:
                chunk = moved + fixed
            elif pinned:  # nothing is staged, so there is no cache to stay within
                even = moved + fixed if streamed else moved // _LEAST_PINNED_BATCHES
                chunk = min(max(even, cluster.chunk), 2 * cluster.chunk)
            else:
                chunk = min(max(moved // _LEAST_BATCHES, MIN_CHUNK_BYTES, 8 * fixed), cluster.chunk)
            self.chunk = max(-(-chunk * plan.count // (moved + fixed)), 1)
        self.update()

    def update(self) -> None:
        """Follows the latest pace."""
        route, pace, plan = self._route, self._route.pace, self._job.plan
        if not (size := self._wanted):
            # A round number of work-groups leaves no core with an odd one to finish.
            timed = int(pace.size * _LONE_STRETCH) if self._alone else pace.size
            timed -= timed % (1 << max(timed.bit_length() - 4, 0))
            size = min(max(timed, self._least), self._most)
            if route.mailboxes:
                sparse = pace.messages * _SPARSE_BATCH < MAX_MAILBOX / 4 and self._regrows
                size = min(size, _SPARSE_BATCH if sparse else MAX_MAILBOX)
            if not (pace.heavy and route.cluster.kind == "gpu"):
                size = min(size, self.chunk)
            size = max(size // plan.grain, 1) * plan.grain
        self.batch_size = (
            size
            if plan.launch
            else max(min(size, pace.ceiling // route.widest_fan, route.max_tasks), 1)
        )
        # More lanes move more data, but cancelling must wait for all their kernels.
        affordable = int(2 * BATCH_SECONDS / (pace.per_task * size)) if pace.per_task else 2
        self.depth = route.tuning.lanes or min(max(affordable, 2), self._lanes)

    def fit(self, tasks: range) -> tuple[int, int]:
        """How many of `tasks` fit in memory as one batch, and how much they need."""
        route, cluster = self._route, self._route.cluster
        room = min(cluster.budget // 2, cluster.device.max_buffer)
        if self._job.offsets and not self._wanted and not route.pace.heavy:
            room = min(room, 4 * cluster.chunk)  # ragged rows can be far longer than their average
        while True:
            count = len(tasks)
            need = moved_bytes(self._job, self._moving, tasks.start, tasks.stop)
            need += route.scratch_bytes * min(count, route.piece) + self._failure_bytes * count
            need += self._message_bytes * (min(count, MAX_MAILBOX) if self._regrows else count)
            if need <= room or count == 1 or self._job.plan.launch:
                return count, need
            tasks = tasks[: max(min(count * room // need, count * 7 // 8), 1)]
