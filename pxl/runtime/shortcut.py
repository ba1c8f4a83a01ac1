"""Runs a small call in the caller's own thread.

Each hop between threads costs more than a small kernel does. So a call that fits one quick batch
borrows a spare lane. Blocking code waits for it. An event loop polls it for a moment, and if the
batch is not done by then, the scheduler takes it over. The thread that reads an `imap`'s source
has nobody waiting behind it, and so takes larger batches.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pxl.opencl.batches import Batch
from pxl.opencl.clusters import Cluster
from pxl.opencl.lanes import Lane
from pxl.opencl.programs import ProgramCache
from pxl.opencl.routes import Route
from pxl.planning.arrays import HostArray, Resident
from pxl.planning.ledger import Status, Yield
from pxl.planning.pace import BATCH_SECONDS
from pxl.runtime.execution import Execution
from pxl.runtime.sizing import moved_bytes, moving

POLL_SECONDS = 0.0003
"""How long an event loop may poll the device."""

_LANES = 2
_STREAMING_LANES = 5
_MAX_BYTES = (2 << 20) + (64 << 10)  # that the caller's thread may copy
_MAX_STREAMED_BYTES = 64 << 20  # on the device, if the rest need no copy


class Shortcut:
    def __init__(
        self, lock: contextlib.AbstractContextManager[Any], programs: ProgramCache, blocks: bool
    ) -> None:
        self._lock, self._programs, self._blocks = lock, programs, blocks
        self._longest = BATCH_SECONDS if blocks else 0.7 * POLL_SECONDS
        self._spare: dict[Cluster, list[Lane]] = {}
        self._out: dict[Execution, Lane] = {}
        self._open = True
        self._equipping = threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._out)

    def lacks_lanes(self, cluster: Cluster, wanted: int = _LANES) -> bool:
        out = sum(lane.cluster == cluster.index for lane in self._out.copy().values())
        return len(self._spare.setdefault(cluster, [])) + out < wanted

    def equip(self, cluster: Cluster, wanted: int = _LANES) -> None:
        """Opens the spare lanes, or replaces those lost to errors. This blocks."""
        with self._equipping:
            while self._open and self.lacks_lanes(cluster, wanted):
                self._spare[cluster].append(cluster.new_lane(2 * _MAX_BYTES))  # never full

    def close(self) -> None:
        with self._lock:
            self._open = False

    def free(self) -> None:
        self._spare.clear()

    def attempt(self, execution: Execution, route: Route) -> Callable[[], None] | None:
        """Runs the call if it suits. If its batch is still going, returns what finishes it."""
        cluster, ledger = route.cluster, execution.ledger
        if not self._suits(execution, route):
            return None
        if execution.streamed and not self._spare.get(cluster):
            self.equip(cluster, _STREAMING_LANES)
        with self._lock:
            if not (self._open and self._spare.get(cluster)):
                return None
            lane = self._out[execution] = self._spare[cluster].pop()
            self._programs.hits += len(route.steps)
        execution.routes[cluster], execution.clusters = route, [cluster]
        ledger.status = Status.RUNNING
        tasks = ledger.claim(ledger.total)
        try:
            batch = execution.start_batch(lane, cluster, tasks)
            finish = functools.partial(self._finish, execution, lane, cluster, batch)
            if execution.streamed:
                return finish
            deadline = perf_counter() + POLL_SECONDS
            while not (self._blocks or lane.is_done()):
                if perf_counter() > deadline:
                    lane.expected = None
                    return finish
        except BaseException as error:
            self._settle(execution, lane, cluster, tasks, error)
        else:
            finish()
        return None

    def reclaim(self, execution: Execution) -> None:
        """Drops the lane that a call still has, since Ctrl-C can cut it short anywhere."""
        if lane := self._out.get(execution):
            lane.end(failed=True)
            del self._out[execution]

    def _suits(self, execution: Execution, route: Route) -> bool:
        job, cluster, count = execution.job, route.cluster, execution.ledger.total
        plan, longest, room = job.plan, self._longest, 0
        if execution.streamed and len(execution.clusters) == 1:
            longest, room = 2 * BATCH_SECONDS, min(_MAX_STREAMED_BYTES, cluster.budget // 32)
        if not (job.in_memory and 0 < route.pace.per_task * count < longest):
            return False
        most = execution.settings.batch_size or route.pace.size * (2 if room else 1)
        if count > min(most, route.pace.ceiling, route.max_tasks) and not plan.launch:
            return False
        if plan.resident:
            for array in job.arrays.values():
                if isinstance(array, Resident) and (
                    array.settle or array.copies or array.device is not cluster.device
                ):
                    return False
        if plan.sums and not all(
            isinstance(job.arrays[s.name], HostArray) and not s.once for s in plan.sums
        ):
            return False
        if route.scratch_bytes and (
            (count > route.piece and not room)  # going from piece to piece can block
            or route.scratch_bytes * min(count, route.piece) > max(cluster.chunk, room)
        ):
            return False
        operands, copyable = moving(job, cluster), min(_MAX_BYTES, cluster.chunk // 2)
        if (moved := moved_bytes(job, operands, 0, count)) <= copyable:
            return True
        copied = [o for o in operands if not cluster.is_pinned(job.arrays[o.name])]
        return moved <= room and moved_bytes(job, copied, 0, count) <= copyable

    def _finish(self, execution: Execution, lane: Lane, cluster: Cluster, batch: Batch) -> None:
        result: Yield | BaseException | None
        try:
            result = execution.finish_batch(lane, cluster, batch)
        except BaseException as error:
            result = error
        self._settle(execution, lane, cluster, batch.tasks, result)

    def _settle(
        self,
        execution: Execution,
        lane: Lane,
        cluster: Cluster,
        tasks: range,
        result: Yield | BaseException | None,
    ) -> None:
        try:
            lane.end(isinstance(result, BaseException))
        finally:
            with self._lock:
                del self._out[execution]
                if not isinstance(
                    result, Exception
                ):  # after a failed command, a queue may fail all that follow
                    self._spare[cluster].append(lane)
                execution.settle(cluster, tasks, result)
