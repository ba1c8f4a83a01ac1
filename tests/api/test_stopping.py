"""Failed tasks, cancellation and resuming."""

import asyncio
import gc

import numpy as np
import pytest
from faces import MODULE, Asyncio, Gate, Oops, covered, each_face, ints, under
from numpy.testing import assert_array_equal

import pxl
from pxl import Status

pytestmark = pytest.mark.short


@each_face
async def test_failed_tasks_are_named_and_the_others_finish(rt):
    m, x = rt.map(MODULE["picky"], batch_size=16), ints(100) + 1
    x[[90, 5]] = -9, -3
    with pytest.raises(pxl.TaskError, match="first task 1005") as raised:
        await m(x, first_task=1000)
    for errors in (raised.value.kernel_errors, m.kernel_errors):
        assert (errors.tasks.tolist(), errors.codes.tolist()) == ([1005, 1090], [3, 9])
    assert_array_equal(raised.value.outputs[x > 0], 2 * x[x > 0])
    assert (m.status, m.progress.done) == (Status.FAILED, 100)


@each_face
async def test_a_failure_shows_while_the_run_goes_and_fail_fast_stops_it(face, rt):
    x = ints(1000) + 1
    x[3] = -1
    gate = Gate(x, at=10)
    run = await rt.map(MODULE["picky"], batch_size=10, fail_fast=True).execute(gate)
    await face.until(lambda: len(run.kernel_errors))
    issued = run.progress.issued
    gate.open()
    with pytest.raises(pxl.TaskError):
        await run.wait()
    assert run.progress.done == issued < 1000
    with pytest.raises(pxl.TaskError, match="task 3 "):
        await (await run.resume()).wait()
    assert_array_equal(run.outputs[4:], 2 * x[4:])


@each_face
async def test_cancel_and_resume_commit_each_task_once(face, rt):
    said, x, hits = [], ints(500), np.zeros(500, np.int32)
    m = rt.map(MODULE["everything"], batch_size=10, on_message=lambda m: said.extend(m.tasks))
    run = await m.execute(gate := Gate(x, at=100), hits)
    await face.until(gate.reached)
    with pytest.raises(RuntimeError, match="still running"):
        await run.resume()
    run.cancel()
    issued = run.progress.issued
    assert run.status is Status.RUNNING  # until the batches in flight have finished
    gate.open()
    with pytest.raises(pxl.Cancelled) as raised:
        await run.wait()
    done = covered(raised.value.done_ranges, 500)
    assert 100 < done.sum() == issued < 500
    assert run.done_ranges == raised.value.done_ranges
    assert_array_equal(hits, done)
    assert raised.value.outputs == x[done].sum()
    assert sorted(said) == x[done].tolist()

    rest = await run.resume()
    assert await rest.wait() == x.sum()
    assert (hits == 1).all()
    assert sorted(said) == x.tolist()
    assert (run.status, rest.done_ranges) == (Status.CANCELLED, [range(500)])
    with pytest.raises(RuntimeError, match="already resumed"):
        await run.resume()


@each_face
async def test_an_input_that_raises_fails_the_run_which_can_be_resumed(rt):
    class Flaky(Gate):
        def __getitem__(self, box):
            if box[0].start == 50 and not self.reached.is_set():
                self.reached.set()
                raise Oops
            return self.array[box]

    hits = np.zeros(100, np.int32)
    run = await rt.map(MODULE["bump"], batch_size=10).execute(Flaky(ints(100)), hits)
    with pytest.raises(Oops):
        await run.wait()
    assert_array_equal(hits, ints(100) * covered(run.done_ranges, 100))
    await (await run.resume()).wait()
    assert_array_equal(hits, ints(100))


@each_face
async def test_cancelling_a_map_reaches_all_its_runs_and_no_others(face, rt):
    m, gate = rt.map(MODULE["add"], batch_size=1), Gate(ints(100))
    runs = [await m.execute(k, gate) for k in range(3)]
    other = await rt.map(MODULE["add"]).execute(1, gate)
    await face.until(gate.reached)
    m.cancel()
    gate.open()
    await m.synchronize()
    assert [run.status for run in runs] == [Status.CANCELLED] * 3
    assert_array_equal(await other.wait(), await m(1, ints(100)))
    other.cancel()
    assert other.status is Status.COMPLETED


@each_face
async def test_an_interrupted_call_returns_only_when_its_batches_have_finished(face, rt):
    m, gate = rt.map(MODULE["bump"], batch_size=10), Gate(np.ones(1000, np.int32), at=50)
    hits, at_return = np.zeros(1000, np.int32), []

    async def call():
        try:
            await m(gate, hits)
        finally:
            at_return.append(hits.copy())

    async def release():
        await face.until(lambda: m._binding.latest()[1].stopping)
        await rt.map(MODULE["add"])(1, ints(3))
        assert not at_return
        gate.open()

    await face.interrupt(call, gate.reached, release)
    assert m.status is Status.CANCELLED
    assert 50 < at_return[0].sum() == m.progress.done == m.progress.issued < 1000


@under([Asyncio()])
async def test_asyncio_drains_through_a_timeout_and_repeated_cancels(face, rt):
    m, gate = rt.map(MODULE["add"], batch_size=1), Gate(ints(100))

    async def call():
        async with asyncio.timeout(None) as timeout:
            timeouts.append(timeout)
            await m(1, gate)

    timeouts, task = [], asyncio.create_task(call())
    await face.until(gate.reached)
    timeouts[0].reschedule(0)
    await face.until(lambda: m._binding.latest()[1].stopping)
    for _ in range(5):
        task.cancel()
        await rt.map(MODULE["add"])(1, ints(3))
        task.uncancel()
    assert not task.done()
    gate.open()
    with pytest.raises(TimeoutError):
        await task
    assert m.status is Status.CANCELLED


@each_face
async def test_giving_up_on_a_wait_leaves_the_run_going(face, rt):
    m, gate = rt.map(MODULE["add"], batch_size=1), Gate(ints(20))
    run = await m.execute(1, gate)
    for wait in (run.wait, m.synchronize):
        await face.interrupt(wait, gate.reached)
    gate.open()
    assert_array_equal(await run.wait(), ints(20) + 1)


@each_face
async def test_dropping_every_handle_of_a_cancelled_run_is_safe(face, rt):
    m = rt.map(MODULE["churn"], batch_size=1000)
    run = await m.execute(1000, ints(4_000_000))
    await face.until(lambda run=run: run.progress.done)
    run.cancel()
    del m, run
    gc.collect()
    fresh = [np.zeros(4_000_000, np.int32) for _ in range(2)]  # would get the freed memory
    await face.until(lambda: rt.stats().cancelled)
    assert not any(array.any() for array in fresh)


@each_face
async def test_a_resume_that_is_given_up_can_be_tried_again(face, rt):
    m, gate = rt.map(MODULE["add"], stream=rt.stream(capacity=2)), Gate(ints(3))
    await m.execute(0, gate)
    run = await m.execute(1, ints(3))
    run.cancel()
    with pytest.raises(pxl.Cancelled):
        await run.wait()
    await m.execute(0, gate)
    await face.interrupt(run.resume, lambda: len(rt._scheduler.runs) == 3)
    gate.open()
    assert_array_equal(await (await run.resume()).wait(), [1, 2, 3])


def test_ctrl_c_reaches_a_waiting_call_whichever_thread_gets_it(program):
    program("""
        import signal, threading

        class Store:
            shape, dtype = (1 << 40,), np.dtype(np.int32)

            def __getitem__(self, box):
                if not box[0].start:
                    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
                return np.zeros(box[0].stop - box[0].start, np.int32)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        total = pxl.Module("task f(in int x, sum long *s) { pxl_add(s, x); }")["f"]
        try:
            pxl.sync.map(total)(Store())
        except KeyboardInterrupt:
            pass
        else:
            raise AssertionError("it ran to its end")
    """)
