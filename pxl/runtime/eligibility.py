"""Which runs may take the shortcut: those that are one short batch, with little to copy."""

from __future__ import annotations

from pxl.data.arrays import HostArray, Resident
from pxl.opencl.routes import Route
from pxl.planning.pace import BATCH_SECONDS
from pxl.runtime.execution import Execution
from pxl.runtime.sizing import moved_bytes, moving

POLL_SECONDS = 0.0003
"""How long an event loop may poll the device."""

# The most data, in and out together, in a batch that...
SMALL_BYTES = (2 << 20) + (64 << 10)  # an event loop copies itself
_CALL_BYTES = 17 << 20  # is quicker than several that overlap
_STREAMED_BYTES = 64 << 20  # overlaps with its neighbours


def is_eligible(execution: Execution, route: Route, blocks: bool) -> bool:
    """`blocks` says that the caller may wait. The reader of an `imap` always may."""
    job, blocks = execution.job, blocks or execution.streamed
    streams = execution.streamed and len(execution.clusters) == 1
    # A mapped file may have to be read from disk, which an event loop must not wait for.
    return (
        (job.plan.in_memory if blocks else job.in_memory)
        and _is_one_batch(execution, route, blocks, streams)
        and _needs_no_placing(execution, route)
        and _is_light(execution, route, blocks, streams)
    )


def _is_one_batch(execution: Execution, route: Route, blocks: bool, streams: bool) -> bool:
    count, pace, stretch = execution.ledger.total, route.pace, 2 if streams else 1
    longest = stretch * BATCH_SECONDS if blocks else 0.7 * POLL_SECONDS
    most = min(execution.settings.batch_size or stretch * pace.size, pace.ceiling, route.max_tasks)
    return 0 < pace.per_task * count < longest and (
        count <= most or bool(execution.job.plan.launch)
    )


def _needs_no_placing(execution: Execution, route: Route) -> bool:
    job, cluster = execution.job, route.cluster
    for array in job.arrays.values() if job.plan.resident else ():
        if isinstance(array, Resident) and (
            array.settle or array.copies or array.device is not cluster.device
        ):
            return False
    if not cluster.in_place and any(map(cluster.pins.is_due, job.flat_arrays())):
        return False
    return all(isinstance(job.arrays[s.name], HostArray) and not s.once for s in job.plan.sums)


def _is_light(execution: Execution, route: Route, blocks: bool, streams: bool) -> bool:
    job, cluster, count = execution.job, route.cluster, execution.ledger.total
    room = min(_STREAMED_BYTES if streams else _CALL_BYTES, cluster.budget // 32)
    if route.scratch_bytes and (
        (count > route.piece and not streams)  # going from piece to piece can block
        or route.scratch_bytes * min(count, route.piece) > max(cluster.chunk, room)
    ):
        return False
    operands, small = moving(job, cluster), min(SMALL_BYTES, cluster.chunk // 2)
    moved = moved_bytes(job, operands, 0, count)
    if moved <= small or moved > room or cluster.in_place:
        return moved <= small
    copied = (o for o in operands if not cluster.is_pinned(job.arrays[o.name]))
    return blocks or moved_bytes(job, list(copied), 0, count) <= small
