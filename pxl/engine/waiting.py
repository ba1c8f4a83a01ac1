"""How a caller waits for runs, and gives one up. It is the same in every face."""

from __future__ import annotations

import functools
from typing import Any

import trio

from pxl.engine.callbacks import calling_run
from pxl.engine.run import Run
from pxl.engine.scheduler import Scheduler
from pxl.engine.signals import until
from pxl.engine.stream import Stream
from pxl.profiling.recorder import Account

_GRACE_SECONDS = 0.1


async def see_through(scheduler: Scheduler, run: Run) -> Any:
    """On the user's side: starts a run, and gives its result. Giving up cancels it."""
    try:
        scheduler.start(run, scheduler.face.blocks)
        if not run.has_ended:
            await wait(scheduler, run)
    except BaseException:
        await scheduler.face.run(abandon, scheduler, run)
        raise
    return result(scheduler, run) if run.error else run.outputs


async def see_through_here(scheduler: Scheduler, run: Run) -> Any:
    """`see_through`, for a task of the scheduler's. The workers do all of it."""
    try:
        with scheduler.lock:
            scheduler.register(run)
            run.with_caller = False
            scheduler.advance(run)
        await until(scheduler.lock, run, lambda: run.has_ended, scheduler.face.scheduler_signal)
    except BaseException:
        await abandon(scheduler, run)
        raise
    return result(scheduler, run)


async def enqueue(scheduler: Scheduler, run: Run) -> None:
    """Starts a run, and waits only for room in its stream. Giving up cancels it."""
    run.is_detached, run.has_receiver, stream = True, False, run.stream
    if parent := calling_run():
        run.parent_id = parent.root_id
    try:
        scheduler.start(run, False)
        if stream and len(stream._line) > stream.capacity:
            await _wait_for_room(scheduler, run, stream)
    except BaseException:
        await scheduler.face.run(abandon, scheduler, run)
        raise


def detach(scheduler: Scheduler, run: Run) -> None:
    """Starts a run that is on no stream, and so needs no waiting at all."""
    run.is_detached, run.has_receiver = True, False
    try:
        scheduler.start(run, False)
    except BaseException:
        scheduler.face.post(functools.partial(scheduler.recover, run))
        raise


async def _wait_for_room(scheduler: Scheduler, run: Run, stream: Stream) -> None:
    def has_room() -> bool:
        with scheduler.lock:
            return stream._in_the_way(run) is None

    with scheduler.lock:
        caller, ahead = calling_run(), stream._in_the_way(run)
        if caller and ahead and not caller.ledger.is_final and _needs(ahead, caller):
            raise RuntimeError(
                "this callback would wait for room in a stream that its own run is holding up"
            )
    scheduler.hurry(run, has_room, scheduler.face.blocks)
    await until(scheduler.lock, run, has_room, scheduler.face.signal)


async def wait(scheduler: Scheduler, run: Run) -> None:
    """Waits for the end, callbacks included. Cancelling the wait leaves the run going."""
    caller, face = calling_run(), scheduler.face
    face.check_loop()
    try:
        if caller:
            begin_wait(scheduler, caller, run)
        scheduler.hurry(run, lambda: run.ledger.is_final, face.blocks)
        await until(scheduler.lock, run, lambda: run.has_ended, face.signal)
    finally:
        if caller:
            end_wait(scheduler, caller, run)


def begin_wait(scheduler: Scheduler, caller: Run, run: Run) -> None:
    """Notes that the callback of `caller` waits for `run`. Raises if that could never end."""
    with scheduler.lock:
        if _needs(run, caller):
            raise RuntimeError(
                "this callback would wait for its own run, or for one that cannot end "
                "before it. A run that uses the same memory is such a one"
            )
        caller.awaited += (run,)


def end_wait(scheduler: Scheduler, caller: Run, run: Run) -> None:
    with scheduler.lock:
        caller.awaited = tuple(other for other in caller.awaited if other is not run)


def _needs(run: Run, other: Run) -> bool:
    """Whether `run` cannot end until the callback that `other` is in has returned."""
    found, pending = {run}, [run]
    while pending:
        each = pending.pop()
        more = {*(each.blockers or ()), *each.awaited} - found
        found |= more
        pending += more
    return other in found


async def abandon(scheduler: Scheduler, run: Run) -> None:
    """In the scheduler: cancels a run whose caller has given up, and takes over from that."""
    with scheduler.lock:
        run.has_receiver = False  # if it fails while it drains, that error must not be lost
        scheduler.cancel([run])
        scheduler.recover(run)
        if run not in scheduler.runs and not run.has_ended:  # it was never accepted
            run.ledger.end()
            return
    await drain(scheduler, run)


async def drain(scheduler: Scheduler, run: Run) -> None:
    """In the scheduler: returns once a cancelled run has let go of the caller's memory."""
    lock, signal = scheduler.lock, scheduler.face.scheduler_signal
    with trio.CancelScope(shield=True):
        await until(lock, run, run.has_let_go, signal)
        # Its last messages may be stuck in a callback that waits for the code being cancelled.
        await until(lock, run, lambda: run.has_ended, signal, _GRACE_SECONDS)


def result(scheduler: Scheduler, run: Run) -> Any:
    """The outputs of a run that has ended, or its error, which then counts as received."""
    if error := run.error:
        with scheduler.lock:
            scheduler.unseen.receive(run)
        raise error.with_traceback(error.__traceback__ if run.ledger.error else None)
    return run.outputs


async def synchronize(scheduler: Scheduler, owner: Account | Stream | None) -> None:
    """Waits for the runs of a Map, a stream or all, and for any that their callbacks start.

    Then raises the first failure among them that nobody has received.
    """

    def pending(newest: float) -> list[Run]:
        with scheduler.lock:
            return [
                run
                for run in scheduler.all_runs()
                if owner in (None, run.account, run.stream) and run.root_id <= newest
                if not run.has_ended
            ]

    scheduler.face.check_loop()
    await scheduler.face.checkpoint()
    newest = max((run.id for run in pending(float("inf"))), default=0)
    while runs := pending(newest):
        for run in reversed(runs):  # the last is likely to end last, so one wait will do
            if not run.has_ended:
                await wait(scheduler, run)
    with scheduler.lock:
        failed = scheduler.unseen.take_first(owner)
    if failed:
        result(scheduler, failed)
