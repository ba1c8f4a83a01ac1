"""Hands batches to the lanes' threads.

The scheduler offers work; a free lane takes the next batch of it, under one lock. Going back to
the event loop for each batch would cost two thread hops, and a busy loop would stall the device.
"""

from __future__ import annotations

import abc
import threading
from collections.abc import Sequence

import attrs
import trio

from pxl.opencl.batches import DriverError
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import device_error
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import Ledger, Yield
from pxl.runtime.face import Face


class Work(abc.ABC):
    """Something that lanes do in batches. All but `perform` are called under the lock."""

    ledger: Ledger
    clusters: Sequence[Cluster]

    @abc.abstractmethod
    def batch_size(self, cluster: Cluster) -> int: ...

    def depth(self, cluster: Cluster) -> int:
        """How many of its batches `cluster` should have in flight."""
        return cluster.depth

    def fit(self, cluster: Cluster, tasks: range) -> tuple[int, int]:
        """How many of `tasks` to take as one batch, and the memory that they need."""
        return len(tasks), 0

    @abc.abstractmethod
    def perform(self, lane: Lane, cluster: Cluster, tasks: range) -> Yield | None:
        """Does one batch, in the lane's thread."""

    def settle(self, cluster: Cluster, tasks: range, result: Yield | BaseException | None) -> None:
        if isinstance(result, BaseException):
            self.ledger.give_back(tasks)
            self.ledger.stop(
                device_error("running a batch", result)
                if isinstance(result, DriverError)
                else result
            )
        else:
            self.ledger.commit(tasks, result)


@attrs.define(eq=False)
class _Offer:
    work: Work
    quiet: trio.Event
    running: dict[Cluster, int]


@attrs.define(eq=False)
class _Crew:
    """One cluster's threads."""

    cluster: Cluster
    offers: list[_Offer] = attrs.field(factory=list)
    threads: list[threading.Thread] = attrs.field(factory=list)
    asleep: list[threading.Lock] = attrs.field(factory=list)
    """Each one's alarm. The last to sleep wakes first, since its memory is still in cache."""
    waking: int = 0
    reserved: int = 0


class Dispatcher:
    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        # Re-entrant, since a signal handler may cancel a run in a thread that holds it.
        self.lock = threading.RLock()
        self._face = face
        self._crews = {cluster: _Crew(cluster) for cluster in clusters}
        self._closed = False

    async def run(self, work: Work) -> None:
        """Returns once no batch of `work` is running or ever will. So does cancellation."""
        offer = _Offer(work, trio.Event(), dict.fromkeys(work.clusters, 0))
        try:
            with self.lock:
                if work.ledger.is_quiet:
                    return
                for cluster in work.clusters:
                    self._crews[cluster].offers.append(offer)
                self.wake(work)
            await offer.quiet.wait()
        finally:
            with self.lock:
                if not work.ledger.is_quiet:
                    work.ledger.stop()
                for crew in map(self._crews.__getitem__, work.clusters):
                    if offer in crew.offers:
                        crew.offers.remove(offer)
                draining = work.ledger.in_flight
            if draining:
                with trio.CancelScope(shield=True):
                    await offer.quiet.wait()

    def wake(self, work: Work) -> None:
        """Under the lock: has threads look at `work`, which may have batches to give."""
        for cluster in work.clusters:
            self._wake(self._crews[cluster])

    def close(self) -> list[threading.Thread]:
        """Tells the threads to end, and returns them."""
        with self.lock:
            self._closed = True
            for crew in self._crews.values():
                while crew.asleep:
                    crew.asleep.pop().release()
            return [thread for crew in self._crews.values() for thread in crew.threads]

    def _wake(self, crew: _Crew) -> None:
        cluster, wanted = crew.cluster, -crew.waking
        for offer in crew.offers:
            if wanted >= cluster.max_lanes or not (
                crew.asleep or len(crew.threads) < cluster.max_lanes
            ):
                break
            work = offer.work
            if work.ledger.can_claim:
                batches = -((work.ledger.issued - work.ledger.total) // work.batch_size(cluster))
                wanted += max(min(work.depth(cluster) - offer.running[cluster], batches), 0)
        for _ in range(wanted):
            if crew.asleep:
                crew.asleep.pop().release()
            elif len(crew.threads) < cluster.max_lanes:
                thread = threading.Thread(
                    target=self._serve, args=(crew,), name="pxl lane", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError:  # the system has no more threads, so make do
                    if not crew.threads:
                        raise
                    return
                crew.threads.append(thread)
            else:
                return
            crew.waking += 1

    def _claim(self, crew: _Crew) -> tuple[_Offer, range, int] | None:
        cluster, best = crew.cluster, None
        # The run with the fewest batches out goes first, so a short run never waits for a long one.
        for offer in crew.offers:
            running = offer.running[cluster]
            if offer.work.ledger.can_claim and running < offer.work.depth(cluster):
                if best is None or running < best.running[cluster]:
                    best = offer
                if not running:
                    break
        if best is None:
            return None
        work = best.work
        count, nbytes = work.fit(cluster, work.ledger.waiting[0][: work.batch_size(cluster)])
        if crew.reserved and crew.reserved + nbytes > cluster.budget:
            return None  # the thread that frees the memory looks again
        crew.reserved += nbytes
        best.running[cluster] += 1
        tasks = work.ledger.claim(count)
        if work.ledger.waiting and crew.offers[-1] is not best:
            crew.offers.remove(best)
            crew.offers.append(best)
        return best, tasks, nbytes

    def _serve(self, crew: _Crew) -> None:
        cluster, lane, alarm = crew.cluster, None, threading.Lock()
        alarm.acquire()
        while True:
            with self.lock:
                if self._closed:
                    return
                crew.waking -= 1
                claimed = self._claim_or_sleep(crew, alarm)
            while claimed:
                offer, tasks, nbytes = claimed
                result, lane = _attempt(offer.work, lane, cluster, tasks)
                with self.lock:
                    crew.reserved -= nbytes
                    offer.running[cluster] -= 1
                    offer.work.settle(cluster, tasks, result)
                    quiet = offer.quiet if offer.work.ledger.is_quiet else None
                    claimed = self._claim_or_sleep(crew, alarm)
                del offer, result  # a sleeping thread must not keep the caller's arrays alive
                if quiet is not None:
                    self._face.post(quiet.set)
            alarm.acquire()

    def _claim_or_sleep(
        self, crew: _Crew, alarm: threading.Lock
    ) -> tuple[_Offer, range, int] | None:
        if claimed := self._claim(crew):
            self._wake(crew)
        else:
            crew.asleep.append(alarm)
        return claimed


def _attempt(
    work: Work, lane: Lane | None, cluster: Cluster, tasks: range
) -> tuple[Yield | BaseException | None, Lane | None]:
    """What came of a batch, and the lane to use for the next."""
    try:
        lane = lane or cluster.new_lane()
        try:
            result = work.perform(lane, cluster, tasks)
        finally:
            lane.end()
    except BaseException as error:
        return error, None  # after a failed command, a queue may fail all that follow
    if lane.held > cluster.budget // cluster.max_lanes and cluster.held_bytes() > cluster.budget:
        lane.trim()
    return result, lane
