"""Arrays that stay on the device."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from faces import MODULE, Gate, each_face, ints
from numpy.testing import assert_array_equal


@each_face
async def test_a_device_array_serves_in_every_role_and_never_crosses_the_bus(rt):
    x, y = await rt.to_device(ints(1000)), rt.device_empty(1000, np.int32)
    total, table = rt.device_empty((), np.int64), await rt.to_device(np.array([5]))
    add, bump = rt.map(MODULE["add"], batch_size=300), rt.map(MODULE["bump"], batch_size=300)
    await add(1, x, out=y)
    await add(1, y, out=y)
    await bump(x, y)
    await rt.map(MODULE["total"])(y, out=total)
    assert_array_equal(await y.get(), 2 * ints(1000) + 2)
    assert await total.get() == (2 * ints(1000) + 2).sum()
    assert_array_equal(await rt.map(MODULE["lookup"])(x, table), ints(1000) + 5)
    assert add.stats().bytes_uploaded == add.stats().bytes_downloaded == 0


@each_face
async def test_get_and_set_take_any_layout_and_check_it(rt):
    grid = ints(12).reshape(3, 4)
    array = await rt.to_device(grid.T.astype(">i2"), np.int32)
    assert (array.shape, array.dtype, array.nbytes) == ((4, 3), np.int32, 48)
    out = np.zeros((3, 4), np.int32)
    await array.get(out.T)
    assert_array_equal(out, grid)
    with pytest.raises(ValueError, match="shape"):
        await array.set(grid)
    with pytest.raises(TypeError, match="float64"):
        await array.set(np.zeros((4, 3)))
    assert (await (await rt.to_device(ints(0))).get()).shape == (0,)


@each_face
async def test_release_waits_for_the_runs_that_use_the_array(rt):
    m, table, gate = rt.map(MODULE["lookup"]), await rt.to_device(np.array([5])), Gate(ints(3))
    run = await m.execute(gate, table)
    table.release()
    with pytest.raises(ValueError, match=r"'table'.*released"):
        await m(ints(3), table)
    gate.open()
    assert_array_equal(await run.wait(), [5, 6, 7])


@each_face
async def test_pyopencl_arrays_and_raw_buffers_work_both_ways(rt):
    queue, m = cl.CommandQueue(rt.clusters[0].context), rt.map(MODULE["add"], batch_size=30)
    theirs = cl.array.to_device(queue, ints(100), async_=True)
    await m(1, theirs[:40], out=theirs[60:])
    assert_array_equal(theirs.get(), [*range(60), *range(1, 41)])
    with pytest.raises(ValueError, match="contiguous"):
        await m(1, theirs[::2])
    ours = await rt.to_device(ints(5))
    assert_array_equal(cl.array.Array(queue, 5, np.int32, data=ours.buffer).get(), ints(5))
