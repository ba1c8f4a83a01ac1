"""The caller as a lane: it runs a brief batch itself, since a hop to another thread costs more."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable

from pxl.engine.run import Interrupted, Run
from pxl.engine.signals import in_thread
from pxl.engine.workers import settle
from pxl.opencl.clusters import Cluster, host_cores
from pxl.opencl.copiers import Copiers
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import Outcome

_MAX_LOANS = 5  # a caller's batch is outside the workers' budget of memory
_MAX_COPIERS = 8


class Loans:
    """The lanes that callers have, each for the whole of one run."""

    def __init__(self, lock: threading.RLock, advance: Callable[[Run], None]) -> None:
        self._lock, self._advance = lock, advance
        self.out: dict[Run, tuple[Lane, Cluster, range]] = {}
        self.copiers = Copiers(min(host_cores() // 2, _MAX_COPIERS))
        self._taken_over: set[Run] = set()

    def lend(self, run: Run, cluster: Cluster, blocks: bool) -> bool:
        """Under the lock: claims all of `run` for its caller, if there is a lane to spare."""
        if not cluster.spare_lanes or len(self.out) >= _MAX_LOANS:
            return False
        lane, ledger = cluster.spare_lanes.pop(), run.ledger
        lane.helpers = self.copiers if blocks else None
        self.out[run] = (lane, cluster, ledger.waiting[0])
        ledger.claim_all()
        return True

    def perform(self, run: Run, blocks: bool, failure: Exception | None = None) -> bool:
        """Runs the batch, or what is left of it. False if that is left to a thread.

        A caller that `blocks` waits for the batch. An event loop only polls for a moment.
        """
        lane, cluster, tasks = self.out[run]
        result: Outcome | BaseException | None
        try:
            if failure:
                raise failure
            if not lane.is_launched:
                run.start_batch(lane, cluster, tasks)
            if not lane.is_inline and (run.is_left_to_run(lane) or not (blocks or lane.poll())):
                self.hand_over(run)
                return False
            result = run.finish_batch(lane, cluster, tasks)
        except Exception as error:
            lane.drain()
            result = error
        with self._lock:
            settle(run, lane, cluster, tasks, result)
            del self.out[run]
            if not run.reports_to_caller:
                run.with_caller = False
                self._advance(run)
        return True

    def hand_over(self, run: Run) -> None:
        """Has a thread finish a batch that its caller has left, or was interrupted in."""
        in_thread(functools.partial(self._take_over, run))

    def _take_over(self, run: Run) -> None:
        with self._lock:
            if run in self._taken_over or run not in self.out:
                return
            self._taken_over.add(run)
            lane, cluster, tasks = self.out[run]
            is_open = run.ledger.in_flight  # Ctrl-C may have come before its claim, or after all
        result: Outcome | BaseException | None = Interrupted()
        try:
            if is_open and lane.is_launched:
                result = run.finish_batch(lane, cluster, tasks)
        except BaseException as error:
            result = error
        if is_open and isinstance(result, BaseException):
            lane.drain()
        with self._lock:
            if is_open:
                settle(run, lane, cluster, tasks, result)
            del self.out[run]
            self._taken_over.remove(run)
            run.with_caller = False
            self._advance(run)
