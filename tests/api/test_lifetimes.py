"""pxl lets go of arrays and threads once it has no use for them."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints

import pxl


@pytest.fixture
def no_collector():
    """Large arrays count for nothing towards a collection, so one may never come."""
    gc.disable()
    yield
    gc.enable()


async def by_call(rt, m, x):
    return await m(1, x)


async def by_execute(rt, m, x):
    await m.execute(1, x, out=x)
    return await (await m.execute(1, x)).wait()


async def by_imap(rt, m, x):
    async with m.imap((1, x) for _ in range(3)) as results:
        return [y async for y in results][-1]


async def by_submit(rt, m, x):
    await rt.map(MODULE["row"]).submit(x)
    return x


async def by_transfer(rt, m, x):
    array = await rt.to_device(x)
    await m.execute(1, array, out=array)
    return await array.copy().get()


@each_face
async def test_arrays_go_as_soon_as_their_user_drops_them(face, rt, no_collector):
    plain = rt.map(MODULE["add"])
    heard = rt.map(MODULE["add"], on_complete=lambda run: None, on_progress=lambda _: None)
    for m in (plain, heard):
        for use in (by_call, by_execute, by_imap, by_submit, by_transfer):
            for count in (8, 8, 8, 8, 300_000):
                y = await use(rt, m, x := ints(count))
                watched = [weakref.ref(x), weakref.ref(y)]
                del x, y
                await face.until(lambda watched=watched: all(each() is None for each in watched))


@each_face
async def test_a_line_of_runs_keeps_none_that_has_ended(face, rt, no_collector):
    m, hits, gate = rt.map(MODULE["bump"]), rt.device_zeros(8, np.int32), Gate(ints(8))
    await m.execute(first := Gate(ints(8)), hits)
    await m.execute(x := ints(8), hits)
    await m.execute(gate, hits)
    await m.execute(ints(8), hits)
    watched = weakref.ref(x)
    del x
    first.open()
    await face.until(gate.reached)
    await face.until(lambda: watched() is None)
    gate.open()


@each_face
async def test_a_failure_that_was_received_keeps_nothing(face, rt):
    x, y = -ints(8), np.zeros(8, np.int32)
    await rt.map(MODULE["picky"]).execute(x, out=y)
    await rt.map(MODULE["bump"]).execute(x, y)
    with contextlib.suppress(pxl.TaskError):
        await rt.synchronize()
    assert rt.stats().failed == 2  # until they are counted, the statistics hold on to the Maps
    watched = [weakref.ref(x), weakref.ref(y)]
    del x, y
    await face.until(lambda: gc.collect() >= 0 and all(each() is None for each in watched))


@each_face
async def test_closing_frees_device_memory_and_ends_the_threads(face, options):
    before = set(threading.enumerate())
    async with face.open(**options) as rt:
        m, x = rt.map(MODULE["add"]), rt.device_zeros(30_000, np.int32)
        view = x[5:]
        for _ in range(10):
            await m.execute(1, view, out=view)
        held = [weakref.ref(x._held), weakref.ref(view._held)]
    await face.until(lambda: all(each() is None for each in held))
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("pxl")]
    with pytest.raises(ValueError, match="closed"):
        view.fill(0)
