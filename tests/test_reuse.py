"""What pxl keeps for calls that repeat must never change an answer, or skip a check."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyopencl import cltypes

import pxl

MODULE = pxl.Module("""
task shift(in int x, int by, whole int table[K], inout int *calls, out int *y) {
    *y = x + by + table[K - 1];
    ++*calls;
}
task square(in int x, out int *y) { *y = x * x; }
task negate(in int y, out int *z) { *z = -y; }
task picky(in int x, out int *y) { if (x < 0) pxl_fail(5); *y = x; }
task first(in float4 v, out float *y) { *y = v.x; }
""")


def until_replayed(rt, call):
    """Repeats `call` until it no longer takes the usual path."""
    before = set(rt._scheduler.repeats._ready)
    for _ in range(20_000):
        call()
        if set(rt._scheduler.repeats._ready) - before:
            return
    raise AssertionError("this call was never replayed")


@pytest.mark.parametrize("count", [5, 20_000])
def test_a_replay_sees_new_data_scalars_and_arrays(any_rt, count):
    m, table = any_rt.map(MODULE["shift"].bind(table=np.array([0, 100], np.int32))), 100
    x, calls, out = np.zeros((3, count), np.int32)
    until_replayed(any_rt, lambda: m(x, 1, calls, out=out))
    runs, made = m.stats().runs, calls.copy()
    for by in range(5):
        x, y = np.arange(2 * count, dtype=np.int32).reshape(2, count) * by
        assert m(x, by, calls, out=y) is y
        assert_array_equal(y, x + by + table)
    assert_array_equal(calls, made + 5)
    assert m.stats().runs == runs + 5
    with pytest.raises(ValueError, match="'by'"):
        m(x, 2.5, calls, out=y)
    both = np.zeros((1, count + 1), np.int32)[0]
    with pytest.raises(ValueError, match="overlaps"):
        m(both[1:], 1, calls, out=both[:-1])


def test_a_replayed_chain_gives_each_call_its_own_output(any_rt):
    m, x = any_rt.map(pxl.chain(MODULE["square"], MODULE["negate"])), np.arange(9, dtype=np.int32)
    until_replayed(any_rt, lambda: m(x))
    first, second = m(x), m(x + 1)
    assert_array_equal(first, -(x**2))
    assert_array_equal(second, -((x + 1) ** 2))


def test_a_replay_follows_device_arrays(any_rt):
    m, x = any_rt.map(MODULE["square"]), np.arange(9, dtype=np.int32)
    a, b = any_rt.to_device(x), any_rt.to_device(x + 1)
    until_replayed(any_rt, lambda: m(a))
    assert_array_equal(m(b), (x + 1) ** 2)
    b.release()
    with pytest.raises(ValueError, match="released"):
        m(b)


def test_a_task_that_fails_in_a_replay_is_reported(any_rt):
    m, x = any_rt.map(MODULE["picky"]), np.arange(9, dtype=np.int32)
    until_replayed(any_rt, lambda: m(x))
    with pytest.raises(pxl.TaskError, match=r"task 0 .* pxl_fail\(5\)"):
        m(x - 1)
    assert_array_equal(m(x), x)


def test_converted_arguments_are_checked_however_often_they_come(rt):
    square, first = rt.map(MODULE["square"]), rt.map(MODULE["first"])
    for _ in range(500):
        assert square(3) == 9
        assert_array_equal(first(np.ones(8, cltypes.float4)), 1)
    with pytest.raises(ValueError, match="'x'"):
        square(2.5)


def test_an_array_that_keeps_coming_is_pinned_and_then_let_go(driver):
    with pxl.sync.open_runtime(device=driver, staged=True) as rt:
        if not rt.clusters[0].device.pins_in_place:
            pytest.skip("this driver cannot pin memory where it lies")
        x, y = (np.zeros(1 << 22, np.int32) for _ in range(2))
        for value in range(4):
            x[...], m = value, rt.map(MODULE["square"])
            assert_array_equal(m(x, out=y), value**2)
            assert_array_equal(x, value)
            assert bool(m.stats().phases["stage"].count) == (value < 2)
        alive = weakref.ref(x)
        del x
        rt.clusters[0].pins.trim()
        assert alive() is None
    y.resize(3, refcheck=False)


def test_an_output_is_not_recycled_while_a_view_of_it_is_left(driver):
    with pxl.sync.open_runtime(device=driver) as rt:
        m, x = rt.map(MODULE["square"]), np.full(1 << 20, 3, np.int32)
        view = m(x)[5:]
        for _ in range(5):
            assert_array_equal(m(x + 1), 16)
        assert_array_equal(view, 9)
