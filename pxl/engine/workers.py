"""The threads that run batches.

The scheduler offers a run, and a free worker claims the next batch of it, under the one lock.
Going back to an event loop for each batch would cost two thread hops, and a busy loop would stall
the device.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from pxl.engine.run import Run
from pxl.opencl.clusters import Cluster
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import Outcome


class Workers:
    """One cluster's threads. All methods are called under `lock`.

    `advance` is told of each run one of whose batches has ended.
    """

    def __init__(
        self, cluster: Cluster, lock: threading.RLock, advance: Callable[[Run], None]
    ) -> None:
        self._cluster, self._lock, self._advance = cluster, lock, advance
        self.offers: dict[Run, int] = {}
        """The runs that have batches to give, and how many each has in flight here."""
        self._threads: list[threading.Thread] = []
        self._alarms: list[threading.Lock] = []  # of those that sleep
        self._awake = self._reserved = 0  # those looking for work, and the bytes that batches hold
        self._busy = self._reading_stores = 0  # batches in flight, and those that may wait
        self._is_closed = False

    def offer(self, run: Run) -> None:
        self.offers.setdefault(run, 0)
        self.wake()

    def wake(self) -> None:
        """Wakes or starts as many threads as there are batches to claim."""
        cluster, wanted = self._cluster, -self._awake
        spare = cluster.max_lanes + cluster.is_stalled - self._busy - self._awake
        for run, running in self.offers.items():
            if wanted >= spare:
                break
            if run.ledger.can_claim:
                batches = -((run.ledger.issued - run.ledger.total) // run.batch_size(cluster))
                wanted += max(min(run.depth(cluster) - running, batches), 0)
        for _ in range(min(wanted, spare)):
            if self._alarms:
                # Ctrl-C cannot come between these lines, so no thread is ever lost.
                alarm = self._alarms[-1]
                del self._alarms[-1]
                self._awake += 1
                alarm.release()
            elif not self._hire():
                return

    def hire(self, count: int) -> None:
        """Starts threads ahead of need, until there are so many."""
        while len(self._threads) < count and self._hire():
            pass

    def close(self) -> list[threading.Thread]:
        """Tells the threads to end, and returns them."""
        self._is_closed = True
        while self._alarms:
            self._alarms.pop().release()
        return self._threads

    def _hire(self) -> bool:
        thread = threading.Thread(target=self._serve, name="pxl worker", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system has no more threads, so make do with those that there are
            if not self._threads:
                raise
            return False
        self._awake += 1
        self._threads += [thread]
        return True

    def _claim(self, is_full: bool = False) -> tuple[Run, range, int] | None:
        cluster, best, fewest = self._cluster, None, 0
        is_extra = self._busy >= cluster.max_lanes
        # The run with the fewest batches out goes first, so a short run never waits for a long one.
        for run, running in self.offers.items():
            if run.ledger.can_claim and running < run.depth(cluster):
                if (is_extra or is_full) and run.has_stores:
                    continue
                if is_extra and not all(each.is_stalled for each in run.clusters):
                    continue
                if best is None or running < fewest:
                    best, fewest = run, running
                if not running:
                    break
        if best is None:
            return None
        count, nbytes = best.fit(cluster, best.ledger.waiting[0][: best.batch_size(cluster)])
        if self._reserved and self._reserved + nbytes > cluster.budget:
            if best.has_stores:
                return self._claim(is_full=True)
            if self._busy > self._reading_stores:
                return None  # the thread that frees the memory looks again
        self._reserved += nbytes
        self._busy += 1
        self._count_readers(best.has_stores)
        self.offers[best] = self.offers.pop(best) + 1  # which also sends it to the back
        return best, best.ledger.claim(count), nbytes

    def _count_readers(self, change: int) -> None:
        """Reading a store can take a run on this very cluster, as with a lazy Dask array. So
        batches that read stores never leave other runs without a thread, or without memory.
        """
        self._reading_stores += change
        self._cluster.is_stalled = self._reading_stores >= self._cluster.max_lanes

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            with self._lock:
                if self._is_closed:
                    return
                self._work(alarm)
            alarm.acquire()

    def _work(self, alarm: threading.Lock) -> None:
        """Runs batches until there are none. The lock is let go while each one runs."""
        cluster = self._cluster
        while claimed := self._claim():
            run, tasks, nbytes = claimed
            lane = cluster.spare_lanes.pop() if cluster.spare_lanes else None
            self._awake -= 1
            self.wake()
            self._lock.release()
            try:
                lane, result = _perform(run, lane, cluster, tasks)
            finally:
                self._lock.acquire()
            self._awake += 1
            self._reserved -= nbytes
            self._busy -= 1
            self._count_readers(-run.has_stores)
            self.offers[run] -= 1
            settle(run, lane, cluster, tasks, result)
            self._advance(run)
        self._awake -= 1
        self._alarms.append(alarm)


def _perform(
    run: Run, lane: Lane | None, cluster: Cluster, tasks: range
) -> tuple[Lane | None, Outcome | BaseException | None]:
    try:
        lane = lane or cluster.new_lane()
        lane.helpers = None
        run.start_batch(lane, cluster, tasks)
        return lane, run.finish_batch(lane, cluster, tasks)
    except BaseException as error:
        if lane:
            lane.drain()
        return lane, error


def settle(
    run: Run,
    lane: Lane | None,
    cluster: Cluster,
    tasks: range,
    result: Outcome | BaseException | None,
) -> None:
    """Under the lock: counts a batch or gives it back, and frees its lane."""
    if isinstance(result, BaseException):
        run.fail_batch(cluster, tasks, result, bool(lane and lane.is_dirty))
    else:
        run.ledger.commit(tasks, result)
        if lane:
            cluster.give_back(lane)
