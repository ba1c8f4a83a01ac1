"""Arrays that stay on the device."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from faces import MODULE, Gate, each_face, ints
from numpy.testing import assert_array_equal

import pxl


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


@each_face
async def test_zeros_and_fill_take_any_dtype_and_touch_only_their_view(rt):
    odd = np.dtype([("a", np.uint8), ("b", np.uint8), ("c", np.uint8)])
    wide = np.dtype([("at", np.float32, 5), ("id", np.int32)])
    for dtype, value in [
        (np.bool_, True),
        (np.int8, -3),
        (np.float32, 1.5),
        (np.uint64, 2**64 - 1),
        (np.complex64, 1 - 2j),
        (np.complex128, 1 - 2j),
        (odd, np.array((1, 2, 3), odd)),
        (wide, np.array((range(5), 7), wide)),
    ]:
        array, expected = rt.device_zeros((11, 3), dtype), np.zeros((11, 3), dtype)
        assert_array_equal(await array.get(), expected, strict=True)
        array[1:8].fill(value)
        array[4:4].fill(value)
        expected[1:8] = value
        assert_array_equal(await array.get(), expected, strict=True)
    with pytest.raises(ValueError, match="'value'"):
        rt.device_zeros(3, np.int32).fill(2.5)


@each_face
async def test_a_copy_is_of_the_array_as_it_is_at_that_point(rt):
    x = await rt.to_device(ints(6).reshape(3, 2))
    whole, part, none = x.copy(), x[1:].copy(), x[:0].copy()
    x.fill(0)
    x.release()
    assert_array_equal(await whole.get(), ints(6).reshape(3, 2), strict=True)
    assert (await part.get()).tolist() == [[2, 3], [4, 5]]
    assert (await none.get()).shape == (0, 2)


@each_face
async def test_views_are_numpys_and_outlive_the_array(rt):
    model = ints(24).reshape(6, 4)
    x = await rt.to_device(model)
    ways = [
        *(lambda a, i=i: a[i] for i in (0, -1, np.int8(2), slice(2, None), slice(-2, 99))),
        lambda a: a[5:2],
        lambda a: a[1:5][1:][2][3],
        lambda a: a[2:].reshape(-1)[3:9].reshape(2, 3),
        lambda a: a.reshape((2, 3, 4))[1],
    ]
    views = [way(x) for way in ways]
    assert (len(x), len(x[4:]), len(x[0]), await x[2][1:2].item()) == (6, 2, 4, 9)
    x.release()
    for way, view in zip(ways, views, strict=True):
        assert_array_equal(await view.get(), way(model), strict=True)
    assert type(await views[6].item()) is int


@each_face
async def test_what_a_device_array_cannot_do_is_refused(rt):
    x = rt.device_zeros((4, 2), np.int32)
    for error, text, misuse in [
        (IndexError, "out of range", lambda: x[4]),
        (IndexError, "out of range", lambda: x[-5]),
        (IndexError, "no axes", lambda: x[0][0][0]),
        (ValueError, "step of 1", lambda: x[::2]),
        (TypeError, "first axis", lambda: x[0, 1]),
        (TypeError, "first axis", lambda: x[True]),
        (TypeError, "len", lambda: len(x[0][0])),
        (TypeError, "item", lambda: bool(x[0][0])),
        (ValueError, "reshape", lambda: x.reshape(3, -1)),
        (ValueError, "part of a buffer", lambda: x[1:].buffer),
    ]:
        with pytest.raises(error, match=text):
            misuse()
    with pytest.raises(ValueError, match="one item"):
        await x.item()
    with pytest.raises(ValueError, match="shape"):
        await x.set(x[1:])
    with pytest.raises(TypeError, match="float32"):
        await x.set(rt.device_zeros((4, 2), np.float32))
    with pytest.raises(TypeError, match="host memory"):
        await x.get(x.copy())


@each_face
async def test_set_takes_another_device_array_wherever_that_lies(face, rt, options):
    x, model = await rt.to_device(ints(1000)), ints(1000)
    for to, source in [np.s_[:500, 500:], np.s_[1:, :-1], np.s_[:-3, 3:], np.s_[:, :]]:
        await x[to].set(x[source])
        model[to] = model[source].copy()
    assert rt.stats().bytes_downloaded == 0
    assert_array_equal(await x.get(), model)
    await x.set(await rt.to_device(np.full(1000, -2, np.int8)))
    assert_array_equal(await x.get(), -2)
    async with face.open(**options) as other:
        await x.set(await other.to_device(ints(1000)))
    assert_array_equal(await x.get(), ints(1000))


def test_a_run_on_another_runtime_waits_for_what_the_owner_has_queued(driver):
    with pxl.sync.open_runtime(device=driver) as one, pxl.sync.open_runtime(device=driver) as two:
        x, gate = one.device_zeros(3, np.int32), Gate(ints(3))
        one.map(MODULE["add"]).execute(5, gate, out=x)
        reading = two.map(MODULE["add"]).execute(1, x)
        assert two.map(MODULE["add"])(1, ints(3)).tolist() == [1, 2, 3]
        gate.open()
        assert reading.wait().tolist() == [6, 7, 8]


@each_face
async def test_cancelling_everything_leaves_new_zeros_whole(rt):
    rt.device_empty(1 << 25).fill(7)
    await rt.synchronize()
    zeros = rt.device_zeros(1 << 25)
    rt.cancel()
    assert not (await zeros.get()).any()
