"""No run completes on what a failed or cancelled one was to write."""

import functools

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints, waiting_runs
from numpy.testing import assert_array_equal

import pxl
from pxl import Status

BAD = np.int32([1, 2, -3, 4])
NOT_READ = functools.partial(pytest.raises, pxl.Error, match="was not read")


async def held_failure(rt, out, **settings):
    gate = Gate(BAD)
    return gate, await rt.map(MODULE["picky"], **settings).execute(gate, out=out)


async def untold_failure(face, rt, out):
    """A run that has failed, and whose error nobody has received."""
    run = await rt.map(MODULE["picky"]).execute(BAD, out=out)
    await face.until(lambda: run.status is Status.FAILED)
    return run


def arrays(rt):
    return np.zeros(4, np.int32), rt.device_zeros(4, np.int32)


async def read(rt, x):
    return await rt.map(MODULE["add"])(0, x)


@each_face
async def test_a_failure_flows_down_a_chain_of_readers_none_of_which_runs(rt):
    for x in arrays(rt):
        gate, failing = await held_failure(rt, x)
        first, second, y = rt.map(MODULE["add"]), rt.map(MODULE["add"]), np.full(4, 7, np.int32)
        runs = [await first.execute(1, x, out=y), await second.execute(1, y)]
        gate.open()
        with pytest.raises(pxl.TaskError) as cause:
            await failing.wait()
        for run in runs:
            with pytest.raises(pxl.Error, match=r"'x' was not read.*failed") as raised:
                await run.wait()
            assert raised.value.__cause__ is cause.value
            assert (run.status, run.progress.issued) == (Status.FAILED, 0)
        assert (y == 7).all()


@each_face
async def test_so_does_a_cancellation(face, rt):
    x, m = np.zeros(4, np.int32), rt.map(MODULE["add"], stream=rt.stream())
    await m.execute(0, gate := Gate(ints(4)))
    writing = await m.execute(1, ints(4), out=x)
    reading = await rt.map(MODULE["add"]).execute(1, x)
    writing.cancel()
    with pytest.raises(pxl.Error, match="earlier run that was cancelled") as raised:
        await reading.wait()
    assert isinstance(raised.value.__cause__, pxl.Cancelled)
    assert not (await read(rt, x)).any()
    gate.open()


@each_face
async def test_every_kind_of_reader_fails_whenever_the_failure_came_and_tells_of_it(face, rt):
    table, m = rt.device_zeros(4, np.int32), rt.map(MODULE["add"])
    host = np.zeros(4, np.int32)

    async def blocks():
        async with m.imap([(0, host)]) as results:
            await anext(results)

    for x, reader in [
        (host, lambda: m(0, host)),
        (host, lambda: m(host[0, ...], ints(2))),
        (host, lambda: rt.map(MODULE["row"]).submit(host)),
        (host, lambda: rt.to_device(host)),
        (host, lambda: m.compile(0, host)),
        (host, blocks),
        (table, table.get),
        (table, table[1].item),
        (table, lambda: table.copy().get()),
    ]:
        gate, _ = await held_failure(rt, x)
        with NOT_READ():
            await face.behind(gate, rt, reader)
        await rt.synchronize()  # which has nothing left to raise
        await untold_failure(face, rt, x)
        with NOT_READ():
            await reader()
        await reader()


@each_face
async def test_what_a_failed_run_left_can_be_read_once_its_error_is_received(face, rt):
    for x in arrays(rt):
        failed = await untold_failure(face, rt, x)
        with pytest.raises(pxl.TaskError):
            await failed.wait()
        assert (await read(rt, x))[[0, 1, 3]].tolist() == [2, 4, 8]


@each_face
async def test_on_error_receives_it_too(rt):
    x, seen = np.zeros(4, np.int32), []

    async def on_error(run, error):
        seen.append((await read(rt, x))[0])

    await rt.map(MODULE["picky"], on_error=on_error).execute(BAD, out=x)
    await rt.synchronize()
    assert seen == [2]


@each_face
async def test_a_failure_spares_writers_and_those_who_read_its_inputs_or_other_items(rt):
    both, source = np.zeros(8, np.int32), BAD.copy()
    ahead = await rt.map(MODULE["add"]).execute(0, gate := Gate(BAD), out=source)
    failing = await rt.map(MODULE["picky"]).execute(source, out=both[:4])
    spared = [
        await rt.map(MODULE["add"]).execute(0, source),
        await rt.map(MODULE["add"]).execute(0, both[4:]),
        await rt.map(MODULE["add"]).execute(0, ints(4), out=source),
        await rt.map(MODULE["add"]).execute(5, ints(4), out=both[:4]),
        await rt.map(MODULE["add"]).execute(0, both),
    ]
    gate.open()
    for run in (ahead, *spared):
        await run.wait()
    assert spared[-1].outputs.tolist() == [5, 6, 7, 8, 0, 0, 0, 0]
    with pytest.raises(pxl.TaskError):
        await failing.wait()


@each_face
async def test_an_array_that_was_filled_anew_is_sound_however_far_the_failure_flowed(rt):
    x = rt.device_empty(4, np.int32)
    gate, _ = await held_failure(rt, x)
    changing = await rt.map(MODULE["bump"]).execute(ints(4), x)
    x.fill(6)
    after = await rt.map(MODULE["add"]).execute(0, x)
    gate.open()
    assert_array_equal(await after.wait(), 6)
    assert_array_equal(await x.get(), 6)
    with NOT_READ():
        await changing.wait()


@each_face
async def test_a_submit_in_between_does_not_hide_a_failure(face, rt):
    x = np.zeros(4, np.int32)
    gate, _ = await held_failure(rt, x)
    double = rt.map(pxl.Module("task f(inout int x[4]) { x[0] *= 2; }")["f"])

    async def read_after_the_submit():
        await face.until(lambda: waiting_runs(rt))
        return await face.behind(gate, rt, lambda: read(rt, x))

    outcomes = await face.outcomes(lambda: double.submit(x), read_after_the_submit)
    assert ["was not read" in str(outcome) for outcome in outcomes] == [True, True]


@each_face
async def test_leaving_an_imap_does_not_swallow_the_failure_that_reached_its_blocks(face, rt):
    x, m = np.zeros(4, np.int32), rt.map(MODULE["add"])
    await untold_failure(face, rt, x)
    async with m.imap([(0, x)]):
        await face.until(lambda: m.status is Status.FAILED)
    with pytest.raises(pxl.TaskError):
        await rt.synchronize()


@each_face
async def test_a_run_that_a_failure_stopped_can_be_resumed(face, rt):
    x = np.zeros(4, np.int32)
    await untold_failure(face, rt, x)
    reading = await rt.map(MODULE["add"]).execute(1, x)
    with NOT_READ():
        await reading.wait()
    x[...] = 3
    assert_array_equal(await (await reading.resume()).wait(), 4)


@each_face
async def test_synchronize_raises_a_failure_once_however_many_maps_it_reached(rt):
    stream = rt.stream()
    for owner in (rt, stream):
        gate, failing = await held_failure(rt, None, stream=stream)
        for _ in range(3):
            await rt.map(MODULE["add"], stream=stream).execute(1, failing.outputs)
        gate.open()
        with pytest.raises(pxl.TaskError):
            await owner.synchronize()
        await owner.synchronize()


@each_face
async def test_a_map_hears_that_its_run_did_not_happen_even_if_the_cause_was_received(rt):
    gate, failing = await held_failure(rt, None)
    await (m := rt.map(MODULE["add"])).execute(1, failing.outputs)
    gate.open()
    with pytest.raises(pxl.TaskError):
        await failing.wait()
    with NOT_READ():
        await m.synchronize()
