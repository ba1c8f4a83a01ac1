"""Operations on the same memory happen in the order of their calls, and others overlap."""

import functools

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints, waiting_runs
from numpy.testing import assert_array_equal

import pxl
from pxl import Status

pytestmark = pytest.mark.short

MORE = pxl.Module("""
task tally(in int x[n], inout long *seen, out long *before) {
    *before = *seen;
    for (int i = 0; i < n; i++) *seen += x[i];
}
task find(in int x[n], inout long *at, message long hit) {
    for (int i = 0; i < n; i++) if (x[i]) pxl_emit(hit, *at + i);
    *at += n;
}
task keyed(in int x, int4 key, out int *y) { *y = x + key.x; }
task shift(in int x, long by, out long *y) { *y = x + by; }
""")


async def held_write(rt, out, **settings):
    """Queues the writing of 1, 2, 3 and so on into `out`, and gives the gate that holds it."""
    gate = Gate(ints(out.shape[0]))
    await rt.map(MODULE["add"], **settings).execute(1, gate, out=out)
    return gate


async def held_read(rt, table):
    """Queues a run whose outputs are `table[0]`, and gives its gate and the run."""
    gate = Gate(np.zeros(3, np.int32))
    return gate, await rt.map(MODULE["lookup"]).execute(gate, table)


async def by_execute(rt, x):
    return await (await rt.map(MODULE["add"], stream=rt.stream()).execute(0, x)).wait()


async def by_call(rt, x):
    return await rt.map(MODULE["add"])(0, x)


async def by_imap(rt, x):
    async with rt.map(MODULE["add"]).imap([(0, x[:3]), (0, x[3:])]) as results:
        return np.concatenate([y async for y in results])


async def by_transfer(rt, x):
    return await (await rt.to_device(x) if isinstance(x, np.ndarray) else x.copy()).get()


READERS = [by_execute, by_call, by_imap, by_transfer]


@each_face
async def test_every_kind_of_reader_waits_for_the_write_before_it(face, rt):
    for read in READERS:
        for x in (np.zeros(8, np.int32), rt.device_zeros(8, np.int32)):
            gate = await held_write(rt, x)
            assert_array_equal(
                await face.behind(gate, rt, functools.partial(read, rt, x)), ints(8) + 1
            )


@each_face
async def test_a_call_that_has_been_made_many_times_waits_like_the_first(face, rt):
    m, x = rt.map(MODULE["add"]), np.zeros(8, np.int32)
    for _ in range(20):
        await m(0, x)
    gate = await held_write(rt, x)
    assert_array_equal(await face.behind(gate, rt, lambda: m(0, x)), ints(8) + 1)


@each_face
async def test_a_submit_waits_for_its_row_and_for_its_whole_array(face, rt):
    x, table = np.zeros(8, np.int32), rt.device_zeros(1, np.int64)
    gate = await held_write(rt, x)
    assert await face.behind(gate, rt, lambda: rt.map(MODULE["row"]).submit(x)) == 36
    await rt.map(MODULE["total"]).execute(gate := Gate(ints(5)), out=table.reshape(()))
    assert await face.behind(gate, rt, lambda: rt.map(MODULE["lookup"]).submit(1, table)) == 11


@each_face
async def test_submits_that_change_one_row_take_turns(face, rt):
    m, hits = rt.map(MODULE["bump"]), np.zeros((), np.int32)
    await face.gather(*[lambda: m.submit(1, hits)] * 30)
    assert hits == 30


@each_face
async def test_many_queued_changes_all_come_before_a_get(face, rt):
    x, ones = rt.device_zeros(8, np.int32), np.ones(8, np.int32)
    gate, maps = await held_write(rt, x), [rt.map(MODULE["bump"]) for _ in range(3)]
    for step in range(50):
        await maps[step % 3].execute(ones, x)
    assert_array_equal(await face.behind(gate, rt, x.get), ints(8) + 51)


@each_face
async def test_every_kind_of_writer_waits_for_the_read_before_it(face, rt):
    total, nine = rt.map(MODULE["total"]), await rt.to_device(np.array([9]))

    async def fill(table):
        table.fill(9)

    for write in (
        fill,
        lambda table: table.set(np.array([9])),
        lambda table: table.set(nine),
        lambda table: total(np.int32([4, 5]), out=table.reshape(())),
        lambda table: total.execute(np.int32([4, 5]), out=table.reshape(())),
    ):
        table = await rt.to_device(np.array([5]))
        gate, reading = await held_read(rt, table)
        await face.behind(gate, rt, functools.partial(write, table))
        assert (await reading.wait()).tolist() == [5, 5, 5]
        assert await table.item() == 9


@each_face
async def test_a_get_waits_for_those_that_use_its_host_array(face, rt):
    host, source = np.array([5]), await rt.to_device(np.array([9]))
    gate, reading = await held_read(rt, host)
    await face.behind(gate, rt, lambda: source.get(host))
    assert ((await reading.wait()).tolist(), host[0]) == ([5, 5, 5], 9)


@each_face
async def test_the_last_write_wins(face, rt):
    x = np.zeros(8, np.int32)
    gate = await held_write(rt, x)
    await face.behind(gate, rt, lambda: rt.map(MODULE["add"])(100, ints(8), out=x))
    await rt.synchronize()
    assert_array_equal(x, ints(8) + 100)


@each_face
async def test_only_views_that_share_an_item_wait(rt):
    host, device = np.zeros(16, np.int32), rt.device_zeros(16, np.int32)
    for written, apart, sharing, expected in [
        (host[:8], host[8:], host[7:9], [8, 0]),
        (host[::2], host[1::2], host[::-1][:2], [0, 8]),
        (device[4:12], device[12:], device.reshape(8, 2)[5], [7, 8]),
    ]:
        host[...] = 0
        gate = await held_write(rt, written)
        run = await rt.map(MODULE["add"]).execute(0, sharing)
        assert not (await by_call(rt, apart)).any()
        assert run.status is Status.QUEUED
        gate.open()
        assert (await run.wait()).tolist() == expected


@each_face
async def test_readers_and_unrelated_work_overtake_a_run_that_is_held(face, rt):
    table = await rt.to_device(np.array([5]))
    gate, reading = await held_read(rt, table)
    await face.until(gate.reached)
    lookup, other = rt.map(MODULE["lookup"]), rt.device_empty(4, np.int32)
    assert await lookup(1, table) == await lookup.submit(1, table) == 6
    assert await table.item() == await table.copy().item() == 5
    other.fill(3)
    assert (await other.get()).tolist() == [3] * 4
    assert reading.status is Status.RUNNING
    gate.open()


@each_face
async def test_a_cancelled_run_between_two_others_keeps_them_in_order(face, rt):
    x, m = np.zeros(8, np.int32), rt.map(MODULE["add"])
    gate = await held_write(rt, x)
    (between := await m.execute(50, ints(8), out=x)).cancel()
    with pytest.raises(pxl.Cancelled):
        await between.wait()
    assert_array_equal(await face.behind(gate, rt, lambda: m(0, x)), ints(8) + 1)


@each_face
async def test_so_does_a_resumed_run_that_is_cancelled_before_its_turn(face, rt):
    x, m = np.zeros(64, np.int32), rt.map(MODULE["picky"], batch_size=1, fail_fast=True)
    with pytest.raises(pxl.TaskError):
        await (stopped := await m.execute(-ints(64) - 1, out=x)).wait()
    gate = await held_write(rt, x)
    (between := await stopped.resume()).cancel()
    with pytest.raises(pxl.Cancelled):
        await between.wait()
    assert_array_equal(await face.behind(gate, rt, lambda: by_call(rt, x)), ints(64) + 1)


@each_face
async def test_the_blocks_of_an_imap_hand_their_state_on(rt):
    blocks = [np.ones((20_000, 2), np.int32).T for _ in range(12)]
    for seen in (np.zeros(2, np.int64), rt.device_zeros(2, np.int64)):
        async with rt.map(MORE["tally"]).imap(blocks, seen) as results:
            assert [y.tolist() async for y in results] == [[20_000 * k] * 2 for k in range(12)]


@each_face
async def test_a_batch_that_overflows_its_mailbox_changes_its_state_once(rt):
    for at in (np.array([7]), await rt.to_device(np.array([7]))):
        hits = []
        m = rt.map(MORE["find"], on_message=lambda said, hits=hits: hits.extend(said.values))
        await m(np.ones((1, 100_000), np.int32), at)
        assert hits == list(range(7, 100_007))
        assert await rt.map(MODULE["lookup"])(0, at) == 100_007


@each_face
async def test_an_array_given_as_a_scalar_is_read_in_its_turn(face, rt):
    total, shift = rt.map(MODULE["total"]), rt.map(MORE["shift"])
    for by in (np.zeros((), np.int64), rt.device_zeros((), np.int64)):
        await total.execute(gate := Gate(ints(5)), out=by)
        run = await shift.execute(ints(2), by)
        await total.execute(ints(100), out=by)
        assert await face.behind(gate, rt, lambda by=by: shift.submit(1, by)) == 4951
        assert (await run.wait()).tolist() == [10, 11]


@each_face
async def test_a_scalar_that_no_run_is_to_write_is_read_at_the_call(rt):
    by = np.array(10)
    run = await rt.map(MORE["shift"]).execute(gate := Gate(ints(2)), by)
    by[...] = 99
    gate.open()
    assert (await run.wait()).tolist() == [10, 11]


@each_face
async def test_a_caller_that_gives_up_a_submit_cannot_change_the_others_scalars(face, rt):
    stream, key = rt.stream(), np.ones(4, np.int32)
    gate = await held_write(rt, np.zeros(1, np.int32), stream=stream)
    m = rt.map(MORE["keyed"], stream=stream)
    await face.interrupt(lambda: m.submit(0, key), when=lambda: waiting_runs(rt))
    key[...] = 777

    async def open_once_joined():
        await face.until(lambda: m._submissions.intake.waiting_requests == 2)
        gate.open()

    assert await face.gather(lambda: m.submit(0, np.ones(4, np.int32)), open_once_joined) == [
        1,
        None,
    ]


@each_face
async def test_releasing_an_array_spares_the_submits_that_were_accepted(face, rt):
    stream, m = rt.stream(), rt.map(MODULE["lookup"])
    gate = await held_write(rt, np.zeros(1, np.int32), stream=stream)
    old, new = [await rt.to_device(np.array([value])) for value in (1, 2)]
    m.stream = stream
    m.set_input(table=old)

    async def swap():
        await face.until(lambda: m._submissions.intake.waiting_requests == 5)
        m.set_input(table=new)
        old.release()
        gate.open()

    assert await face.gather(*[lambda: m.submit(0)] * 5, swap) == [1] * 5 + [None]
    assert await m.submit(0) == 2


@each_face
async def test_compile_and_tune_wait_for_the_runs_that_write_their_inputs(face, rt):
    m, x = rt.map(MODULE["add"]), np.zeros(8, np.int32)
    for ready in (m.compile, functools.partial(m.tune, budget=0.01)):

        async def ready_and_look(ready=ready):
            await ready(0, x)
            return x.copy()

        x[...] = 0
        gate = await held_write(rt, x)
        assert_array_equal(await face.behind(gate, rt, ready_and_look), ints(8) + 1)


@each_face
async def test_a_callback_that_would_wait_for_its_own_runs_memory_raises(rt):
    hits, add, refusals = rt.device_zeros(4, np.int32), rt.map(MODULE["add"]), []

    async def execute_and_wait():
        await (await add.execute(0, hits)).wait()

    waits = [hits.get, lambda: add(0, hits), execute_and_wait, lambda: add.compile(0, hits)]

    async def on_message(messages):
        for wait in waits:
            with pytest.raises(RuntimeError, match="its own run") as refusal:
                await wait()
            refusals.append(refusal.type)

    await rt.map(MODULE["everything"], batch_size=4, on_message=on_message)(ints(4), hits)
    assert len(refusals) == len(waits)


@each_face
async def test_a_final_callback_may_use_its_runs_memory(rt):
    y, seen = rt.device_empty(4, np.int32), []

    async def on_complete(run):
        seen.extend(await y.get())

    await rt.map(MODULE["add"], on_complete=on_complete)(1, ints(4), out=y)
    assert seen == [1, 2, 3, 4]
