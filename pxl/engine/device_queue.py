"""Runs that need nothing of the host go one behind another onto one command queue.

The queue is in order, so such a run can be launched while the runs that it depends on are still in
there. Nobody waits between them: whoever next needs one to have ended retires all that have.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pxl.engine.run import Run
from pxl.engine.signals import in_thread
from pxl.errors import Error
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import DriverError
from pxl.opencl.lanes import Lane, is_done, wait_for
from pxl.planning.pace import BATCH_SECONDS

_MAX_SECONDS = 2 * BATCH_SECONDS  # cancelling must wait for all that is in the queue


class DeviceQueue:
    """One cluster's. `advance` is told of each run whose batch has ended."""

    def __init__(
        self, cluster: Cluster, lock: threading.RLock, advance: Callable[[Run], None]
    ) -> None:
        self._cluster, self._lock, self._advance = cluster, lock, advance
        self.batches: collections.deque[tuple[Run, range, list[Any], float]] = collections.deque()
        """Those in the queue: the run, its tasks, its commands' events and its expected time."""
        self._lane: Lane | None = None
        self._seconds = 0.0
        self._is_watched = False

    def push(self, run: Run, seconds: float) -> bool:
        """Under the lock: launches all of `run`, unless it must wait for something else first."""
        for blocker in run.blockers or ():
            if blocker.device_queue is not self:
                return False
        if self.batches and self._seconds + seconds > _MAX_SECONDS:
            return False
        ledger, cluster, tasks = run.ledger, self._cluster, range(run.ledger.total)
        try:
            run.take_turn()
            ledger.claim_all()
            lane = self._lane = self._lane or cluster.new_lane()
            run.device_queue = self
            run.start_batch(lane, cluster, tasks)
            lane.queue.flush()
            events, lane.events = lane.events, []
            lane.release()  # the driver keeps the buffers that its commands use
            self._seconds += seconds
            self.batches += [(run, tasks, events, seconds)]
        except BaseException as error:
            self._fail_launch(run, tasks, error)
            if not isinstance(error, Exception):
                raise
        return True

    def retire(self) -> None:
        """Under the lock: ends the batches that the device has finished."""
        batches, error = self.batches, None
        try:
            done = len(batches)
            if done and not is_done(batches[-1][2][-1]):
                done = next(
                    k for k in range(done + 1) if k == done or not is_done(batches[k][2][-1])
                )
            for number in range(done):
                for event in batches[number][2]:
                    event.wait()  # which is the only way to hear of a failure on every driver
        except DriverError as raised:  # there is no telling whose command it was
            done, error = len(batches), raised
            self._drop_lane()
        # Advancing a run can add to the queue, or retire more, so these leave it first.
        runs = [self._settle(error) for _ in range(done)]
        for run in runs:
            self._advance(run)

    def wait_for_first(self, blocks: bool) -> None:
        """Without the lock: retires what has finished. If `blocks`, waits for something first."""
        with contextlib.suppress(IndexError, DriverError):  # `retire` reports the failure
            _, _, events, seconds = self.batches[0]
            if blocks:
                wait_for(self._cluster.device, events[-1], seconds)
            elif not is_done(events[-1]):
                return
        with self._lock:
            self.retire()

    def watch(self) -> None:
        """Under the lock: has a thread end these runs, in case nobody waits for them."""
        if not self._is_watched:
            in_thread(self._watch)
            self._is_watched = True

    def close(self) -> None:
        self._lane = None

    def _watch(self) -> None:
        while True:
            with self._lock:
                if not self.batches:
                    self._is_watched, self._seconds = False, 0.0
                    return
            self.wait_for_first(blocks=True)

    def _settle(self, error: BaseException | None) -> Run:
        run, tasks, _, seconds = self.batches[0]
        if not run.ledger.in_flight:  # Ctrl-C came after it was counted
            pass
        elif error:
            run.fail_batch(self._cluster, tasks, error, True)
        else:
            run.ledger.commit(tasks, run.finish_queued(perf_counter()))
        run.device_queue = None
        self._seconds -= seconds
        del self.batches[0]
        return run

    def _fail_launch(self, run: Run, tasks: range, error: BaseException) -> None:
        run.device_queue = None
        self._drop_lane()
        if not isinstance(error, Exception):
            error = Error(
                f"this run was being launched when the program was interrupted: {error!r}"
            )
        if run.ledger.in_flight:
            run.fail_batch(self._cluster, tasks, error, True)
        else:
            run.ledger.stop(error)

    def _drop_lane(self) -> None:
        if self._lane:
            self._lane.drain()
        self._lane = None
