"""Closing a runtime, errors that nobody saw, and an event loop that stays free."""

import threading
import time
import uuid

import numpy as np
import pytest
from faces import MODULE, Gate, Oops, each_face, each_loop, ints
from numpy.testing import assert_array_equal

import pxl
from pxl import Status


@each_face
async def test_closing_waits_for_queued_runs_and_those_that_callbacks_start(face, options):
    hits, threads = np.zeros(100, np.int32), set(threading.enumerate())
    async with face.open(**options) as rt:
        m = rt.map(MODULE["bump"], batch_size=10)
        last = rt.map(MODULE["add"], on_complete=lambda run: m.execute(ints(100), hits))
        runs = [await m.execute(ints(100), hits) for _ in range(5)]
        await last.execute(1, ints(3))
    assert_array_equal(hits, 6 * ints(100))
    assert await runs[0].wait() is None
    assert not [t for t in set(threading.enumerate()) - threads if t.name.startswith("pxl")]


@each_face
async def test_an_exception_in_the_body_cancels_the_runs_and_comes_out_as_itself(face, options):
    with pytest.raises(Oops):
        async with face.open(**options) as rt:
            m = rt.map(MODULE["churn"], batch_size=1)
            runs = [await m.execute(10_000, ints(5_000_000)) for _ in range(2)]
            await face.until(lambda: runs[0].progress.done)
            raise Oops
    assert [run.status for run in runs] == [Status.CANCELLED] * 2


@each_face
async def test_interrupting_the_closing_cancels_the_runs(face, options):
    opened = []

    async def body():
        async with face.open(**options) as rt:
            run = await rt.map(MODULE["churn"], batch_size=1).execute(10_000, ints(5_000_000))
            opened.extend([rt, run])

    await face.interrupt(body, lambda: opened and opened[0]._scheduler.closing)
    assert opened[1].status is Status.CANCELLED


@each_loop
async def test_an_exception_in_the_body_cancels_a_stuck_callback(face, options):
    stuck = threading.Event()

    async def on_message(messages):
        stuck.set()
        await face.sleep(3600)

    with pytest.raises(Oops):
        async with face.open(**options) as rt:
            await rt.map(MODULE["tell"], on_message=on_message).execute(ints(5))
            await face.until(stuck)
            raise Oops


@each_face
async def test_a_closed_runtime_refuses_work(face, options):
    async with face.open(**options) as rt:
        m, array, pinned = rt.map(MODULE["add"]), await rt.to_device(ints(3)), rt.empty(3, "i4")
        await m(1, ints(3), out=pinned)
    for call in (m, m.execute, m.submit, m.compile):
        with pytest.raises(RuntimeError, match="closed"):
            await call(1, np.int32(1))
    with pytest.raises(RuntimeError, match="closed"):
        async with m.imap([]):
            pass
    with pytest.raises(RuntimeError, match="closed"):
        rt.map(MODULE["add"])
    with pytest.raises(ValueError, match="closed"):
        await array.get()
    assert_array_equal(pinned, [1, 2, 3])


@each_face
async def test_failures_that_nobody_saw_are_raised_at_closing(face, options):
    with pytest.raises(pxl.TaskError, match=r"pxl_fail\(2\)") as raised:
        async with face.open(**options) as rt:
            m = rt.map(MODULE["picky"])
            seen, *_ = [await m.execute(np.int32(-code)) for code in (1, 2, 3)]
            with pytest.raises(pxl.TaskError):
                await seen.wait()
    notes = " ".join(raised.value.__notes__)
    assert "pxl_fail(3)" in notes and "pxl_fail(1)" not in notes


@each_face
async def test_synchronize_raises_an_unseen_failure_once(rt):
    m = rt.map(MODULE["picky"])
    await m.execute(np.int32(-1))
    with pytest.raises(pxl.TaskError):
        await m.synchronize()
    await m.synchronize()


async def fail_unseen(face, rt):
    await rt.map(MODULE["picky"]).execute(np.int32(-1))
    await face.until(lambda: rt._scheduler.unseen.kept)


@each_face
async def test_an_unseen_failure_is_noted_on_the_exception_of_the_body(face, options):
    with pytest.raises(Oops) as raised:
        async with face.open(**options) as rt:
            await fail_unseen(face, rt)
            raise Oops
    assert "pxl_fail(1)" in raised.value.__notes__[0]


@each_loop
async def test_an_unseen_failure_outlives_a_cancellation_of_the_body(face, options):
    failed = threading.Event()

    async def body():
        async with face.open(**options) as rt:
            await fail_unseen(face, rt)
            failed.set()
            await face.sleep(3600)

    with pytest.raises(pxl.TaskError):
        await face.interrupt(body, failed)


@each_face
async def test_the_runtime_works_on_after_a_broken_kernel(rt):
    broken = rt.map(pxl.Module("task f(in int x, out int *y) { *y = nonsense; }")["f"])
    with pytest.raises(pxl.BuildError, match="nonsense"):
        await broken(ints(3))
    assert broken.status is Status.FAILED
    assert_array_equal(await rt.map(MODULE["add"])(1, ints(3)), [1, 2, 3])


@each_loop
async def test_the_event_loop_ticks_through_a_cold_compile(face, rt):
    source = f"task f(in float x, out float *y) {{ *y = sin(x) + {uuid.uuid4().int % 10**9}; }}"
    m, ticks = rt.map(pxl.Module(source)["f"]), []
    m.enable_profiling()

    def tick():
        ticks.append(time.perf_counter())
        return m.status is Status.COMPLETED

    await face.gather(lambda: face.until(tick), lambda: m(np.zeros(1 << 22, np.float32)))
    # A compile on the loop, or one that held the GIL, would be nearly all one gap.
    assert np.diff(ticks).max() < 0.8 * m.stats().phases["compile"].total


@each_face
async def test_a_runtime_that_is_idle_or_waiting_uses_no_cpu(face, rt):
    m = rt.map(MODULE["add"], on_progress=id)
    await m(1, ints(100))
    await m.execute(1, gate := Gate(ints(3)))
    await face.until(gate.reached)

    def cpu_seconds():
        """Of Python's threads. A driver's own may spin for a moment after a kernel."""
        clocks = [time.pthread_getcpuclockid(thread.ident) for thread in threads]
        return sum(map(time.clock_gettime, clocks))

    threads = [t for t in threading.enumerate() if t.name.startswith(("pxl", "MainThread"))]
    before = cpu_seconds()
    await face.sleep(0.1)  # the time that is measured
    used = cpu_seconds() - before
    gate.open()
    assert used < 0.01
