"""The scheduler: the one registry of runs, and the one way in which a run moves along.

Its state is kept under one lock, and any thread that has news calls `advance` itself. So a small
call begins and ends in its caller's thread, and a batch's end releases the runs behind it at once.
Trio tasks do whatever has to wait: builds, large copies and callbacks. They are system tasks, so no
cancel scope of the user's can stop one half-way.

`advance` looks only at a run's present state, and so is safe to call at any time. That is also what
repairs the state when Ctrl-C has cut a caller short.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, Protocol

import trio

from pxl.engine.callbacks import CALLER, Reporter, calling_run, due_callback
from pxl.engine.device_queue import DeviceQueue
from pxl.engine.faces import CLOSED, Face
from pxl.engine.loans import Loans
from pxl.engine.order import Order, follow
from pxl.engine.run import Run, Touch
from pxl.engine.settings import PLAIN
from pxl.engine.signals import Watchers, notify, until
from pxl.engine.tasks import Tasks
from pxl.engine.unseen import Unseen
from pxl.engine.workers import Workers
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import check_not_forked
from pxl.opencl.lanes import POLL_SECONDS, Lane
from pxl.planning.ledger import FAILED, QUEUED
from pxl.profiling.recorder import Account


class Feed(Protocol):
    """An `imap`: it makes runs until it is stopped."""

    account: Account

    def stop(self, closing: bool) -> None: ...
    async def close(self) -> None: ...


class Scheduler:
    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.face, self.clusters = face, clusters
        # Re-entrant, since a signal handler may cancel a run in a thread that holds it.
        self.lock = lock = threading.RLock()
        self.runs: dict[Run, None] = {}
        """Every run from its call to its end, oldest first."""
        self.note: list[Any] | None = None
        """Stands in for a brief call that has no Run yet, while there is no other: see brief.py."""
        self.feeds: set[Feed] = set()
        self.order = Order()
        self.unseen = Unseen(self.order)
        self.watchers: Watchers = ()
        self.closing = self.aborting = self.has_closed = False
        self.workers = {cluster: Workers(cluster, lock, self.advance) for cluster in clusters}
        self._queues = {cluster: DeviceQueue(cluster, lock, self.advance) for cluster in clusters}
        self.loans = Loans(lock, self.advance)
        self._reporter = Reporter(face, lock, self.unseen, self.advance)
        self._due: collections.deque[Run] = collections.deque()
        self._is_advancing = False
        self._tasks = Tasks(lock, self.unseen, functools.partial(notify, self))
        self.spawn = self._tasks.spawn

    def check_open(self) -> None:
        check_not_forked()
        # Callbacks may start more work while the runtime waits for their runs.
        if self.closing and (self.aborting or not calling_run()):
            raise RuntimeError(CLOSED)

    # What callers do.

    def register(self, run: Run) -> None:
        """Under the lock: gives `run` its place behind all that came before. `start` follows."""
        if self.closing and not run.is_part:
            self.check_open()
        if self.runs or self.note or self.order.spoiled:
            self.note_lone_run()
            self.runs[run] = None
            self.order.add(run, run.touches())
        else:  # with nothing to come after, it need not even look at its memory
            self.runs[run] = None
        if run.stream and (ahead := run.stream._join(run)):
            follow(run, ahead)

    def is_free(self, touches: Sequence[Touch]) -> bool:
        """Under the lock: whether a run that touched this memory now would wait for no other."""
        if self.runs or self.note:
            self.note_lone_run()
        return self.order.is_free(touches)

    def note_lone_run(self) -> None:
        """Has the `order` cover the one run that may so far have been left out of it."""
        if len(self.all_runs()) == 1:
            (lone,) = self.runs
            if lone.accesses is None:
                try:
                    self.order.add(lone, () if lone.ledger.is_final else lone.touches())
                except BaseException:  # so that the next caller tries again
                    self.order.withdraw(lone)
                    raise

    def adopt(self, run: Run, lane: Lane, cluster: Cluster) -> None:
        """Under the lock: puts `run` in the place of the `note`. Its caller has it on `lane`."""
        self.loans.out[run] = (lane, cluster, range(run.ledger.total))
        if lane in cluster.spare_lanes:
            cluster.spare_lanes.remove(lane)
        run.ledger.claim_all()
        self.runs[run], self.note = None, None

    def all_runs(self) -> dict[Run, None]:
        """Under the lock: `runs`, once any `note` has been made into one."""
        if note := self.note:
            note[0].run_for(note)
        return self.runs

    @trio.lowlevel.enable_ki_protection
    def start(self, run: Run, blocks: bool) -> None:
        """Takes `run` as far as this thread can. If this raises, call `recover`.

        If it is one brief batch, the caller runs that itself, and waits for it if it `blocks`.
        """
        check_not_forked()  # before the lock, which a child may have inherited held
        if len(self.runs) > (run in self.runs) and not run.is_detached:  # it may have to wait
            with self.lock:
                if run not in self.runs:
                    self.register(run)
            if run.blockers:
                self.hurry(run, lambda: not run.blockers, blocks)
        with self.lock:
            if run not in self.runs:
                self.register(run)
            cluster = not run.ledger.stopping and self._begin(run) and run.lone_batch(blocks)
            if not (cluster and self.loans.lend(run, cluster, blocks)):
                run.with_caller = False
                self.advance(run)
                return
        if self.loans.perform(run, blocks) and run.reports_to_caller:
            self._reporter.report_here(run)

    def recover(self, run: Run | None = None) -> None:
        """In the scheduler: goes on with all that an interrupted caller had in hand."""
        with self.lock:
            if run in self.loans.out:
                self.loans.hand_over(run)
            elif run:
                run.with_caller = False
                if run.reporter is CALLER:
                    run.reporter = run.report = None
            for each in list(self.runs):
                self.advance(each)

    def hurry(self, run: Run, holds: Callable[[], object], blocks: bool) -> None:
        """If `run` is in a device's queue, or behind one that is, retires runs until `holds`."""
        with self.lock:
            while run.blockers and not run.device_queue:
                run = next(iter(run.blockers))
            queue: DeviceQueue | None = run.device_queue
        deadline = perf_counter() + POLL_SECONDS
        try:
            while queue and queue.batches and not holds() and (blocks or perf_counter() < deadline):
                queue.wait_for_first(blocks)
        except BaseException:
            self.face.post(self.recover)
            raise

    def cancel(self, runs: Iterable[Run]) -> None:
        """No more of their batches start. Safe from any thread, and from a signal handler."""
        check_not_forked()
        with self.lock:
            stopped = [run for run in runs if not run.ledger.is_final]
            for run in stopped:
                run.ledger.stop()
        if stopped:
            self.face.post(functools.partial(self._look_at, stopped))

    def cancel_all(self, account: Account | None = None) -> None:
        """Cancels the runs and `imap`s of one Map, or of all."""
        check_not_forked()
        with self.lock:
            for feed in list(self.feeds):
                if account in (None, feed.account):
                    feed.stop(closing=False)
            runs = self.all_runs()
            self.cancel(r for r in runs if account in (None, r.account) and not r.is_spared)

    def _look_at(self, runs: Iterable[Run]) -> None:
        with self.lock:
            for run in runs:
                if run.task and run.ledger.stopping and not run.is_prepared:
                    run.task.cancel()
                self.advance(run)

    # How a run moves along. All of this is under the lock.

    def advance(self, run: Run) -> None:
        """Does whatever `run` is ready for, and then the same for the runs that that frees."""
        due = self._due
        if self._is_advancing:
            due.append(run)
            return
        try:
            self._is_advancing = True
            self._step(run)
            while due:
                self._step(due.popleft())
        finally:
            self._is_advancing = False

    def _step(self, run: Run) -> None:
        ledger = run.ledger
        if run.with_caller or run.task or run not in self.runs:
            return
        if ledger.status is QUEUED and not ledger.stopping:
            self._begin(run)
            if ledger.status is QUEUED and not ledger.stopping:
                return
        if run.device_queue:
            run.device_queue.watch()
            return
        if not ledger.is_final:
            if is_quiet := ledger.is_quiet:
                for cluster in run.clusters if run.is_prepared else ():
                    self.workers[cluster].offers.pop(run, None)
                if not run.is_stored:
                    self._store(run)
            else:
                self._offer(run)
            if (run.context is not None and self._report(run)) or not (is_quiet and run.is_stored):
                if run.watchers:
                    notify(run)
                return
            run.end()
        if run.accesses or run.followers or run.stream or run.blockers or ledger.status is FAILED:
            self._make_way(run)
        if run.context is None or not self._report(run):
            if ledger.status is FAILED and not run.has_receiver:
                self.unseen.keep(run)
            run.has_ended, run.handle = True, None
        if run.watchers:
            notify(run)
        if run.has_ended:
            run.watchers = ()
            del self.runs[run]
            if self.watchers:
                notify(self)

    def _begin(self, run: Run) -> bool:
        """Gives a run its turn if it has come. True if its batches are then free to be claimed."""
        if run.is_detached and (queued := run.queued_batch()):
            cluster, seconds = queued
            if self._queues[cluster].push(run, seconds):
                self._due.extend(run.followers or ())
                return False
        if run.blockers:
            return False
        try:
            run.take_turn()
        except Exception as error:
            run.ledger.stop(error)
        return not run.ledger.stopping

    def _offer(self, run: Run) -> None:
        try:
            if not run.is_prepared:
                if not run.prepare_now():
                    self._give_task(run, run.prepare)
                    return
                run.is_prepared = True
            for cluster in run.clusters:
                self.workers[cluster].offer(run)
        except Exception as error:
            run.ledger.stop(error)
            self._due.append(run)

    def _store(self, run: Run) -> None:
        try:
            run.is_stored = run.store_now()
        except Exception as error:
            run.is_stored = True
            run.ledger.stop(error)
        if not run.is_stored:
            self._give_task(run, run.store)

    def _make_way(self, run: Run) -> None:
        """Lets the runs behind one with a final status go on, without waiting for its callback."""
        if not run.has_made_way:
            self._due.extend(self.order.leave(run))
            if run.stream and (admitted := run.stream._leave(run)) and admitted.watchers:
                notify(admitted)
            run.followers, run.has_made_way = None, True

    def _report(self, run: Run) -> bool:
        """Sees that somebody calls its callbacks. False if there is nothing to tell them."""
        if not (run.report or due_callback(run)):
            return False
        if not run.reporter and self._is_here(run):
            assert run.context is not None
            scope = run.reporter = trio.CancelScope()
            self.spawn(functools.partial(self._reporter.report, run, scope), run.context.copy())
        return True

    def _give_task(self, run: Run, work: Callable[[], Awaitable[None]]) -> None:
        async def task(scope: trio.CancelScope) -> None:
            failure = None
            try:
                with scope:
                    await work()
            except Exception as error:
                failure = error
            finally:
                with self.lock:
                    if failure:
                        run.ledger.stop(failure)
                    run.task, run.is_prepared = None, True
                    run.is_stored |= stores
                    self.advance(run)

        if self._is_here(run):
            # Storing is not cancelled: it is what makes a partial result exact.
            stores = run.ledger.is_quiet
            run.task = trio.CancelScope()
            run.is_prepared |= stores
            self.spawn(functools.partial(task, run.task))

    def _is_here(self, run: Run) -> bool:
        """Whether this thread can start tasks. If not, the one that can is told of `run`."""
        if threading.get_ident() == self.face.scheduler_thread:
            return True
        self.face.post(functools.partial(self._look_at, [run]))
        return False

    # Requests, and closing. All of this is in the scheduler's thread.

    async def attend(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """Runs the user's request in their own task, and has closing wait for it."""
        self.check_open()
        with self._tasks.counting():
            await trio.lowlevel.checkpoint()
            return await function(*args)

    async def close(self, abort: bool) -> None:
        """Refuses new work, waits for the runs or cancels them if `abort`, and ends the threads."""

        def is_idle() -> bool:
            return not (self.runs or self._tasks.count)

        async def drain() -> None:
            while not is_idle():
                await until(self.lock, self, is_idle, self.face.scheduler_signal)

        with self.lock:
            self.closing = True
            self.all_runs()
            for feed in list(self.feeds):
                feed.stop(closing=True)
                self.spawn(feed.close)
        try:
            if not abort:
                await drain()
        finally:
            with self.lock:
                self.aborting = True
                for run in self.runs:
                    run.settings = PLAIN
                    if isinstance(run.reporter, trio.CancelScope):
                        run.reporter.cancel()
                self.cancel_all()
            with trio.CancelScope(shield=True):
                await drain()
            with self.lock:
                threads = [t for workers in self.workers.values() for t in workers.close()]
            for thread in (*threads, *self.loans.copiers.close()):
                thread.join()  # they have nothing left to do, so this is brief
            for cluster in self.clusters:
                self._queues[cluster].close()
                cluster.free_lanes()
            self.has_closed = True
