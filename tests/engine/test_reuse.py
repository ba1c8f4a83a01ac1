"""What pxl keeps for calls that repeat must never change an answer, or skip a check."""

import threading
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
task swap(in int a, in short b, out int *c, out int *d, out long *e) { *c = b; *d = a; *e = a + b; }
task first(in float4 v, out float *y) { *y = v.x; }
""")


def warm_up(call):
    """Repeats a call until its caller runs it, untimed, on a tape that is already set up."""
    for _ in range(5):
        call()


@pytest.mark.parametrize("count", [5, 20_000])
def test_a_repeated_call_sees_new_data_scalars_and_arrays(any_rt, count):
    m, table = any_rt.map(MODULE["shift"].bind(table=np.array([0, 100], np.int32))), 100
    x, calls, out = np.zeros((3, count), np.int32)
    warm_up(lambda: m(x, 1, calls, out=out))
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


def test_a_repeated_call_keeps_its_arrays_apart_and_is_counted(any_rt):
    m, a, b = any_rt.map(MODULE["swap"]), np.arange(9, dtype=np.int32), np.ones(9, np.int16)
    warm_up(lambda: m(a, b))
    before = m.stats()
    for _ in range(3000):
        results = m(a, b)
    assert_array_equal(results, [b, a, a + b])
    after = m.stats()
    assert (after.completed - before.completed, after.tasks - before.tasks) == (3000, 27_000)
    moved = after.bytes_downloaded - before.bytes_downloaded
    assert moved == (0 if any_rt.clusters[0].in_place else 3000 * 9 * 16)
    assert after.seconds > before.seconds


def test_calls_that_take_turns_all_count_towards_the_time(driver):
    with pxl.sync.open_runtime(device=driver) as rt:
        m, arrays = rt.map(MODULE["square"]), [np.ones(n, np.int32) for n in (3, 4)]
        for x in arrays:
            warm_up(lambda x=x: m(x))
        for x in arrays * 500:
            m(x)
        assert m.stats().seconds == pytest.approx(rt.stats().seconds)


@pytest.mark.parametrize(
    ("source", "bounded"),
    [
        ("task f(in int x, out int *y) { *y = abs(x); } task g(int n) { while (n--); }", True),
        ("team task f(out int y[N]) { pxl_each(i, N) y[i] = i; }", True),
        ("task f(in int x, out int *y) { while (x > 9) x /= 2; *y = x; }", False),
        (
            "int g(int x) { for (; x > 9;) x--; return x; } task f(out int *y) { *y = g(*y); }",
            False,
        ),
        ("#define SPIN(x) while (x--)\ntask f(in int x, out int *y) { SPIN(x); *y = x; }", False),
    ],
)
def test_only_a_task_with_no_loop_of_its_own_may_hold_the_callers_thread(source, bounded):
    assert pxl.Module(source)["f"].recipe.stages[0].definition.has_loops != bounded


def test_a_repeated_chain_gives_each_call_its_own_output(any_rt):
    m, x = any_rt.map(pxl.chain(MODULE["square"], MODULE["negate"])), np.arange(9, dtype=np.int32)
    warm_up(lambda: m(x))
    first, second = m(x), m(x + 1)
    assert_array_equal(first, -(x**2))
    assert_array_equal(second, -((x + 1) ** 2))


def test_a_repeated_call_follows_device_arrays(any_rt):
    m, x = any_rt.map(MODULE["square"]), np.arange(9, dtype=np.int32)
    a, b = any_rt.to_device(x), any_rt.to_device(x + 1)
    warm_up(lambda: m(a))
    assert_array_equal(m(b), (x + 1) ** 2)
    b.release()
    with pytest.raises(ValueError, match="released"):
        m(b)


def test_a_task_that_fails_in_a_repeated_call_is_reported(any_rt):
    m, x = any_rt.map(MODULE["picky"]), np.arange(9, dtype=np.int32)
    warm_up(lambda: m(x))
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


def test_neighbours_on_the_heap_are_pinned_and_let_go_apart(driver):
    rng = np.random.default_rng(0)
    np.empty(30 << 20, np.uint8)  # once this is freed, malloc packs smaller arrays together
    with pxl.sync.open_runtime(device=driver, staged=True) as rt:
        m, arrays = rt.map(MODULE["negate"]), [np.zeros(1, np.int32) for _ in range(12)]
        for step in range(600):
            first, second = rng.choice(len(arrays), 2, replace=False)
            if step % 4 == 0:
                arrays[first] = np.empty(rng.integers(100_000, 600_000), np.int32)
            count = min(len(arrays[first]), len(arrays[second]))
            arrays[first][...] = step
            assert (m(arrays[first][-count:], out=arrays[second][:count]) == -step).all()


@pytest.mark.parametrize("step", [1, -2])
def test_several_threads_share_a_lone_callers_copies(driver, monkeypatch, step):
    monkeypatch.setattr("pxl.engine.loans.host_cores", lambda: 8)
    with pxl.sync.open_runtime(device=driver, staged=True) as rt:
        m, count = rt.map(MODULE["negate"]), 2_000_003
        for number in range(20):
            x = np.arange(number, number + count * abs(step), dtype=np.int32)[::step]
            out = np.zeros(count * abs(step), np.int32)[::step]
            assert_array_equal(m(x, out=out), -x)
        assert "pxl copier" in [thread.name for thread in threading.enumerate()]
    assert "pxl copier" not in [thread.name for thread in threading.enumerate()]


def test_an_output_is_not_recycled_while_a_view_of_it_is_left(driver):
    with pxl.sync.open_runtime(device=driver) as rt:
        m, x = rt.map(MODULE["square"]), np.full(1 << 20, 3, np.int32)
        view = m(x)[5:]
        for _ in range(5):
            assert_array_equal(m(x + 1), 16)
        assert_array_equal(view, 9)
