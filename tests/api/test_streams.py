"""Order within a stream, and overlap between streams."""

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints
from numpy.testing import assert_array_equal

import pxl
from pxl import Status


@each_face
async def test_runs_of_two_maps_see_the_writes_before_them(rt):
    stream = rt.stream(capacity=4)
    add = rt.map(MODULE["add"], stream=stream, batch_size=300)
    bump = rt.map(MODULE["bump"], stream=stream)
    x, y = ints(1000), np.zeros(1000, np.int32)
    want_x, want_y = x.copy(), y.copy()
    for k in range(10):
        await bump.execute(x[::-1], y)
        last = await add.execute(k, y, out=x)
        want_y += want_x[::-1]
        want_x = want_y + k
    assert await last.wait() is x
    assert_array_equal(x, want_x)
    assert add.stream_id == bump.stream_id == stream.id


@each_face
async def test_a_queued_run_reads_nothing_before_its_turn(face, rt):
    m, first, second = rt.map(MODULE["add"]), Gate(ints(10)), Gate(ints(10))
    second.open()
    ahead, behind = await m.execute(1, first), await m.execute(2, second)
    await face.until(first.reached)
    assert_array_equal(await m(3, ints(10)), ints(10) + 3)  # a call takes no place in the stream
    assert (ahead.status, behind.status, second.reads) == (Status.RUNNING, Status.QUEUED, 0)
    assert behind.progress == pxl.Progress(10, 0, 0)
    second.array += 100
    first.open()
    assert_array_equal(await behind.wait(), ints(10) + 102)
    assert ahead.status is Status.COMPLETED


@each_face
async def test_a_stream_goes_on_after_a_failure_and_a_cancellation(rt):
    m, gate = rt.map(MODULE["picky"]), Gate(-ints(3))
    failed, cancelled, good = [await m.execute(x) for x in (gate, ints(3), ints(3) + 1)]
    cancelled.cancel()
    with pytest.raises(pxl.Cancelled):
        await cancelled.wait()
    assert good.status is Status.QUEUED  # it does not jump the run that is still going
    gate.open()
    assert_array_equal(await good.wait(), [2, 4, 6])
    with pytest.raises(pxl.TaskError):
        await failed.wait()


@each_face
async def test_a_run_cancelled_before_its_turn_leaves_its_sum_to_the_run_ahead(rt):
    stream, table, gate = rt.stream(), np.array([7]), Gate(ints(4))
    ahead = await rt.map(MODULE["lookup"], stream=stream).execute(gate, table)
    total = rt.map(MODULE["total"], stream=stream)
    behind = await total.execute(ints(4), out=table.reshape(()))
    behind.cancel()
    with pytest.raises(pxl.Cancelled):
        await behind.wait()
    gate.open()
    assert_array_equal(await ahead.wait(), ints(4) + 7)


@each_face
async def test_the_sum_of_a_run_that_never_began_is_zero(rt):
    m, gate = rt.map(MODULE["total"]), Gate(ints(4))
    await m.execute(gate)
    np.full((), 12345)  # leaves something behind in numpy's cache of small blocks
    run = await m.execute(ints(4))
    run.cancel()
    with pytest.raises(pxl.Cancelled) as raised:
        await run.wait()
    gate.open()
    assert raised.value.outputs == 0


@each_face
async def test_execute_waits_while_the_stream_is_full(face, rt):
    m, gate = rt.map(MODULE["add"], stream=rt.stream(capacity=2)), Gate(ints(5))
    first = await m.execute(0, gate)
    await m.execute(0, ints(6))

    async def third():
        run = await m.execute(0, ints(7))
        assert first.status is Status.COMPLETED
        return await run.wait()

    async def release():
        await face.until(lambda: m.task_count == 7)
        await rt.map(MODULE["add"])(0, ints(1))
        gate.open()

    assert_array_equal((await face.gather(third, release))[0], ints(7))


@each_face
async def test_giving_up_on_a_full_stream_queues_nothing(face, rt):
    m, gate = rt.map(MODULE["bump"], stream=rt.stream(capacity=1)), Gate(ints(5))
    await m.execute(gate, np.zeros(5, np.int32))
    hits = np.zeros(7, np.int32)
    await face.interrupt(lambda: m.execute(ints(7), hits), lambda: len(rt._scheduler.runs) == 2)
    gate.open()
    await m.synchronize()
    assert not hits.any()
    await m(ints(7), hits)
    assert_array_equal(hits, ints(7))


@each_face
async def test_streams_and_concurrent_calls_overlap(face, rt):
    m, other = rt.map(MODULE["add"]), rt.map(MODULE["add"])
    gates = [Gate(ints(4)) for _ in range(4)]
    runs = [await m.execute(0, gates[0]), await other.execute(1, gates[1])]

    async def release():
        await face.until(lambda: all(gate.reached.is_set() for gate in gates))
        for gate in gates:
            gate.open()

    calls = [lambda: m(2, gates[2]), lambda: m(3, gates[3])]
    *results, _ = await face.gather(*(run.wait for run in runs), *calls, release)
    assert_array_equal(results, [ints(4) + k for k in range(4)])


@each_face
async def test_a_short_run_passes_a_long_one(face, rt):
    long = await rt.map(MODULE["churn"], batch_size=1).execute(10_000, ints(10_000_000))
    await face.until(lambda: long.progress.done)
    assert_array_equal(await rt.map(MODULE["add"])(1, ints(3)), [1, 2, 3])
    assert long.status is Status.RUNNING
    long.cancel()


@each_face
async def test_calls_and_submits_join_a_stream_that_the_user_set(face, rt):
    m, gate = rt.map(MODULE["add"], stream=rt.stream()), Gate(ints(4))
    ahead = await m.execute(0, gate)

    async def behind(call):
        await call(1, np.int32(1))
        assert ahead.status is Status.COMPLETED

    async def release():
        await face.until(lambda: len(rt._scheduler.runs) == 3)
        gate.open()

    await face.gather(lambda: behind(m), lambda: behind(m.submit), release)


@each_face
async def test_a_run_keeps_the_settings_and_arguments_that_it_was_queued_with(rt):
    m, gate, y = rt.map(MODULE["add"], batch_size=4), Gate(ints(8)), np.zeros(8, np.int32)
    m.set_input(1, gate)
    first = await m.execute()
    m.batch_size = 1
    m.set_input(k=2)
    m.set_output(y)
    await m.execute()
    gate.open()
    await m.synchronize()
    assert_array_equal([first.outputs, y], [ints(8) + 1, ints(8) + 2])
    assert m.stats().batches == 2 + 8


@each_face
async def test_concurrent_callers_each_get_their_own_scalar(face, rt):
    m = rt.map(MODULE["add"])

    async def caller(k):
        for count in (5, 5, 5, 5, 400_000, 5):
            assert_array_equal(await m(k, ints(count)), ints(count) + k)

    await face.gather(*(lambda k=k: caller(k) for k in range(8)))


@each_face
async def test_bad_streams_are_refused(face, rt, options):
    with pytest.raises(ValueError, match="capacity"):
        rt.stream(capacity=0)
    async with face.open(**options) as other:
        with pytest.raises(ValueError, match="another runtime"):
            rt.map(MODULE["add"], stream=other.stream())
