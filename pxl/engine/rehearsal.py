"""Readies a Map ahead of its first call."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Sequence

import trio

from pxl.engine.binding import Binding
from pxl.engine.call import Call
from pxl.engine.callbacks import calling_run
from pxl.engine.run import Run, Touch
from pxl.engine.signals import until
from pxl.engine.sizing import mailbox_capacity
from pxl.engine.waiting import begin_wait, end_wait
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import reporting
from pxl.opencl.tapes import load_tape
from pxl.planning.job import Job
from pxl.planning.ledger import RUNNING, Ledger


class _Turn(Call):
    """A place in the order, from which its holder can read a job's inputs. It has no batches."""

    passes_failure_on = False

    def touches(self) -> Sequence[Touch]:
        return [(name, array, True, False) for name, array, reads, _ in super().touches() if reads]

    def take_turn(self) -> None:
        self.job.read_scalars()
        self.ledger.status = RUNNING

    def end(self) -> None:
        Run.end(self)


@contextlib.asynccontextmanager
async def holding_turn(binding: Binding, job: Job) -> AsyncIterator[Call]:
    """In the scheduler: waits for the runs that write the inputs, and holds up later ones."""
    scheduler, where = binding.scheduler, (binding.settings, binding.account)
    turn = _Turn(binding.engine, job, Ledger(0), binding.clusters_for(job), *where)
    turn.stream, caller = None, calling_run()
    try:
        with scheduler.lock:
            scheduler.register(turn)
        if caller:
            begin_wait(scheduler, caller, turn)
        while blocker := next(iter(list(turn.blockers or ())), None):
            await _until_gone(binding, turn, blocker)
        if turn.ledger.error:
            with scheduler.lock:
                scheduler.unseen.receive(turn)
            raise turn.ledger.error
        turn.take_turn()
        yield turn
    finally:
        if caller:
            end_wait(scheduler, caller, turn)
        with scheduler.lock:
            turn.with_caller = False
            scheduler.cancel([turn])
            scheduler.advance(turn)


async def _until_gone(binding: Binding, turn: Run, blocker: Run) -> None:
    lock, signal = binding.scheduler.lock, binding.face.scheduler_signal
    await until(lock, blocker, lambda: blocker not in (turn.blockers or ()), signal)


async def compile_ahead(binding: Binding, job: Job) -> None:
    """Builds the programs, and launches them with no tasks: drivers leave work until then."""
    engine, plan = binding.engine, job.plan
    async with holding_turn(binding, job) as turn:
        turn.routes = {c: await engine.router.route(turn, plan, c) for c in turn.clusters}
        if plan.launch or not plan.count:
            return
        await turn.prepare()
        for cluster, sizer in (turn.sizers or {}).items():
            await trio.to_thread.run_sync(_rehearse, turn, cluster, min(plan.count, sizer.chunk))
            with engine.scheduler.lock:
                threads = cluster.depth if sizer.chunk < plan.count else 2
                engine.scheduler.workers[cluster].hire(threads)


def _rehearse(turn: Call, cluster: Cluster, count: int) -> None:
    job, route, arrays = turn.job, turn.routes[cluster], turn.arrays_on(cluster)
    most, _ = turn.fit(cluster, range(min(count, 1 << 20)))
    lane = cluster.new_lane()
    try:
        with reporting("readying a kernel"):
            tape = load_tape(lane, job.plan, route, turn.tape_key(cluster))
            tape.capacity = mailbox_capacity(cluster, 1, True)
            # PoCL compiles apart for small and large launches.
            for size in {min(route.fill, most), most}:
                lane.begin(turn.id, 0.0, True, False)
                tape.rehearse(job, arrays, range(size))
    except BaseException:
        lane.drain()
        raise
    with turn.engine.scheduler.lock:
        if len(cluster.spare_lanes) < cluster.max_lanes:
            cluster.give_back(lane)
