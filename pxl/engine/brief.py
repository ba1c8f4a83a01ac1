"""Puts off making a Run for a brief call, until somebody needs one.

Making a Run and moving it along takes twice as long as all the rest of a 4 KiB call. But a call
with no callbacks, which its caller does as one batch while nothing else is going on, is over before
anything looks at it. So it starts on its lane's tape with only a note in the registry.

Whoever looks at the registry, such as another call or `cancel`, first turns that note into the Run
that it stands for. So does the caller, if the batch is late or anything fails. From then on it is a
run like any other, and so nothing here decides an order, an error or a result.
"""

from __future__ import annotations

import functools
from time import perf_counter
from typing import Any

from pxl.engine.call import Call
from pxl.engine.placing import store_now
from pxl.engine.run import next_id
from pxl.engine.sizing import LOOP_SECONDS, QUEUED_FROM_SECONDS
from pxl.engine.stream import Stream
from pxl.opencl.drivers import check_not_forked
from pxl.opencl.pinning import MIN_BYTES
from pxl.opencl.tapes import load_tape
from pxl.planning.job import Job
from pxl.planning.ledger import RUNNING, Ledger, Outcome
from pxl.planning.pace import overdue_after

_MAX_PRECEDENTS = 256


class Finished:
    """What is left of a call that never needed a Run. It answers as a completed one would."""

    has_ended, error, is_resumed, is_spoiled = True, None, False, False

    def __init__(self, job: Job) -> None:
        self.id, self.job, self.outputs = next_id(), job, job.outputs

    @functools.cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger(self.job.plan.count, self.job.first_task)
        ledger.status, (tasks,) = RUNNING, ledger.waiting
        ledger.claim_all()
        ledger.commit(tasks, Outcome(dict.fromkeys(o.name for o in self.job.plan.sums)))
        ledger.end()
        return ledger


class Precedent:
    """How one call went that suited its caller. The next with the same plan goes that way too."""

    def __init__(self, run: Call) -> None:
        assert run.untimed
        ((self._cluster, self._route),) = run.routes.items()
        self._engine, self._scheduler = run.engine, run.engine.scheduler
        self._pace, self._steps = self._route.pace, len(self._route.steps)
        self._clusters, self._settings, self._account = run.clusters, run.settings, run.account
        kind, self._seconds = run.untimed
        self._runs, self._latest = run.account.untimed(kind), (run.id, run.ledger)
        self._tasks, self._scalars = range(run.ledger.total), run.job.scalars
        self._is_inline = len(self._tasks) <= self._route.inline_tasks
        self._mark = object()
        self.suits_execute = self._seconds < (
            QUEUED_FROM_SECONDS if run.job.plan.on_device else LOOP_SECONDS
        )
        self._longest = overdue_after(self._seconds)

    @classmethod
    def set_by(cls, run: Call) -> None:
        """Under the lock: notes how `run` went, if it was such a call."""
        engine, job, settings = run.engine, run.job, run.settings
        if not (run.untimed and run.has_ended) or run.error or run.is_prepared or job.is_unusual:
            return
        if settings.stream or settings.has_callbacks or engine.is_profiling(run.account):
            return
        # Larger arrays must each be counted towards their pinning.
        if run.clusters[0].in_place or job.plan.host_bytes < 2 * MIN_BYTES:
            if len(engine.precedents) >= _MAX_PRECEDENTS:
                engine.precedents.clear()
            engine.precedents[job.plan.token] = cls(run)

    def follow(self, job: Job, blocks: bool, note: list[Any], stream: Stream | None = None) -> bool:
        """True if it has done the job. If not, `note` is empty, or stands for a started run.

        A `stream` is for `execute`, whose caller will not wait for the run.
        """
        scheduler, cluster, plan = self._scheduler, self._cluster, job.plan
        check_not_forked()
        with scheduler.lock:
            if scheduler.runs or scheduler.note or scheduler.order.spoiled or scheduler.closing:
                return False
            if self._pace.untimed_left <= 0 or not cluster.spare_lanes:
                self._engine.precedents.pop(plan.token, None)
                return False
            # It can stay among the spare lanes, since nobody takes one without seeing the note.
            note += (self, job, stream, lane := cluster.spare_lanes[-1], began := perf_counter())
            scheduler.note = note
        try:
            if plan.resident:
                job.disown_copies()
            if lane.set_up_for is not self._mark:
                lane.begin(0, 0.0, False, self._is_inline)
                load_tape(lane, plan, self._route, plan.token)
                lane.set_up_for = self._mark
            tape, lane.expected = lane.tape, self._seconds if job.scalars == self._scalars else 0.0
            tape.start(job, job.arrays, self._tasks)
            if (
                (blocks or self._is_inline or lane.poll())
                and (not (outcome := tape.finish(job, job.arrays)) or _store(job, outcome))
                and (ended := perf_counter()) - began < self._longest
            ):
                with scheduler.lock:
                    if scheduler.note is note:
                        scheduler.note, lane.is_launched = None, False
                        self._account.latest = self._latest
                        self._pace.untimed_left -= 1
                        self._engine.programs.hits += self._steps
                        lane.release()
                        self._runs.add(began, ended, self._seconds)
                        return True
        except Exception as error:
            scheduler.loans.perform(self.run_for(note), blocks, error)
        else:
            scheduler.loans.perform(self.run_for(note), blocks)
        return False

    def run_for(self, note: list[Any]) -> Call:
        """The Run that a note stands for. If that has to be made, its caller has its only batch."""
        with self._scheduler.lock:
            _, job, stream, lane, began, *made = note
            if not made:
                where = (self._clusters, self._settings, self._account)
                note += [Call(self._engine, job, Ledger(job.plan.count, job.first_task), *where)]
            run: Call = note[-1]
            if self._scheduler.note is note:
                self._engine.precedents.pop(job.plan.token, None)
                run.began, run.routes = began, {self._cluster: self._route}
                self._account.latest = (run.id, run.ledger)
                if stream and not run.stream:
                    run.stream, run.is_detached, run.has_receiver = stream, True, False
                    stream._join(run)
                run.take_turn()
                self._scheduler.adopt(run, lane, self._cluster)
            return run


def _store(job: Job, outcome: Outcome) -> bool:
    """Writes the sums. False if that, or a failed task, is for the Run to deal with."""
    try:
        return not outcome.failures and store_now(job, outcome.sums)
    except OverflowError:
        return False
