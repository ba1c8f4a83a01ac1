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

import attrs
import numpy as np

from pxl.data.arrays import HostArray
from pxl.opencl.batches import Batch, DriverError
from pxl.opencl.clusters import Cluster, host_cores
from pxl.opencl.copiers import Copiers
from pxl.opencl.lanes import Lane
from pxl.opencl.programs import ProgramCache
from pxl.opencl.routes import Route
from pxl.planning.job import Job
from pxl.planning.ledger import Status, Yield
from pxl.runtime.eligibility import POLL_SECONDS, SMALL_BYTES, is_eligible
from pxl.runtime.execution import Execution

_LANES = 2
_STREAMING_LANES = 5
_MAX_COPIERS = 8


@attrs.frozen(eq=False)
class Lead:
    """Where a block of an `imap` went, and so where the next will probably go."""

    cluster: Cluster
    slot: int
    nbytes: int

    @classmethod
    def after(cls, execution: Execution) -> Lead | None:
        job = execution.job
        first = job.plan.recipe.signature.input_names[:1]
        for slot, operand in enumerate(job.plan.operands):
            array = job.arrays[operand.name]
            if operand.name in first and isinstance(array, HostArray) and array.flat is not None:
                return cls(execution.clusters[0], slot, array.flat.nbytes)
        return None


class Shortcut:
    """`note_uses` is told of each call that it takes, as the scheduler would tell it of a run."""

    def __init__(
        self,
        lock: contextlib.AbstractContextManager[Any],
        programs: ProgramCache,
        blocks: bool,
        note_uses: Callable[[Job, Cluster], None],
    ) -> None:
        self.copiers, self._note_uses = Copiers(min(host_cores() // 2, _MAX_COPIERS)), note_uses
        self._lock, self._programs, self._blocks = lock, programs, blocks
        self._spare: dict[Cluster, list[Lane]] = {}
        self._out: dict[Execution | Lead, Lane] = {}
        self._open = True
        self._equipping = threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._out)

    def blocks_underway(self) -> list[Execution]:
        """The blocks of `imap`s that have a lane."""
        return [user for user in self._out.copy() if isinstance(user, Execution) and user.streamed]

    def lacks_lanes(self, cluster: Cluster, wanted: int = _LANES) -> bool:
        out = sum(lane.cluster == cluster.index for lane in self._out.copy().values())
        return len(self._spare.setdefault(cluster, [])) + out < wanted

    def equip(self, cluster: Cluster, wanted: int = _LANES) -> None:
        """Opens the spare lanes, or replaces those lost to errors. This blocks."""
        with self._equipping:
            while self._open and self.lacks_lanes(cluster, wanted):
                # An event loop must never find the slab full, or be held up by the driver.
                lane = cluster.new_lane(2 * SMALL_BYTES, lone_caller=self._blocks)
                lane.copiers = self.copiers
                self._spare[cluster].append(lane)

    def close(self) -> None:
        with self._lock:
            self._open = False

    def free(self) -> None:
        self._spare.clear()

    def send_ahead(self, lead: Lead, block: object) -> None:
        """Starts to upload a block like the last, so that the bus works while it is checked.

        `attempt` must follow, and then `reclaim` in case that did not use it.
        """
        if type(block) is np.ndarray and block.nbytes == lead.nbytes and block.flags.c_contiguous:
            host = HostArray(block, block.shape, block.dtype, True)
            if lead.cluster.is_pinned(host) and (lane := self._borrow(lead, lead.cluster)):
                try:
                    lane.send_ahead(lead.slot, host)
                except DriverError:  # if it lasts, the run will meet it too
                    self.reclaim(lead)

    def _borrow(self, user: Execution | Lead, cluster: Cluster) -> Lane | None:
        with self._lock:
            if not (self._open and self._spare.get(cluster)):
                return None
            lane = self._out[user] = self._spare[cluster].pop()
            return lane

    def attempt(
        self, execution: Execution, route: Route, lead: Lead | None = None
    ) -> Callable[[], None] | None:
        """Runs the call if it suits. If its batch is still going, returns what finishes it."""
        cluster, ledger = route.cluster, execution.ledger
        if not is_eligible(execution, route, self._blocks):
            return None
        if lead and lead.cluster is cluster and (lane := self._out.get(lead)):
            with self._lock:
                self._out[execution] = self._out.pop(lead)
        else:
            if execution.streamed and not self._spare.get(cluster):
                self.equip(cluster, _STREAMING_LANES)
            if not (lane := self._borrow(execution, cluster)):
                return None
        self._programs.hits += len(route.steps)
        execution.routes[cluster], execution.clusters = route, [cluster]
        ledger.status = Status.RUNNING
        tasks = ledger.claim(ledger.total)
        try:
            batch = execution.start_batch(lane, cluster, tasks)
            if not cluster.in_place:
                self._note_uses(execution.job, cluster)
            finish = functools.partial(self._finish, execution, lane, cluster, batch)
            brief = lane.moved < SMALL_BYTES // 2 and (lane.expected or 1) < POLL_SECONDS
            if execution.streamed and not brief:
                return finish
            deadline = perf_counter() + POLL_SECONDS
            while not (self._blocks or execution.streamed or lane.is_done()):
                if perf_counter() > deadline:
                    lane.expected = None
                    return finish
        except BaseException as error:
            self._settle(execution, lane, cluster, tasks, error)
        else:
            finish()
        return None

    def reclaim(self, user: Execution | Lead) -> None:
        """Drops a lane that is still out, as when Ctrl-C has cut a call short."""
        if lane := self._out.get(user):
            lane.end(failed=True)
            del self._out[user]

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
                # After a failed command, a queue may fail all that follow.
                if not isinstance(result, Exception):
                    self._spare[cluster].append(lane)
                execution.settle(cluster, tasks, result)
