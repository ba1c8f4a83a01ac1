"""Work on device arrays, as a solver does it: one run after another, with no trip to the host."""

import numpy as np
import pytest
from faces import Blocking
from numpy.testing import assert_allclose, assert_array_equal

import pxl

MODULE = pxl.Module("""
task step(uint by, inout uint *x) { *x = *x * 3 + by; }
task mix(in uint x, inout uint *y) { *y = *y * 5 + x; }
task scale(float by, in float x, out float *y) { *y = by * x; }
task lift(in float y, float offset, out float *z) { *z = y + offset; }
task dot(in float a, in float b, sum float *total) { pxl_add(total, a * b); }
task share(float total, inout float *x) { *x /= total; }
kernel void plain(global const int *x, global int *y, int by) {
    y[get_global_id(0)] = x[get_global_id(0)] + by;
}
""")


def moved(rt):
    stats = rt.stats()
    return stats.bytes_uploaded + stats.bytes_downloaded


@pytest.mark.parametrize("count", [3, 30_000])
def test_a_long_line_of_dependent_runs(any_rt, count):
    step, mix = any_rt.map(MODULE["step"]), any_rt.map(MODULE["mix"])
    a, b = np.arange(count, dtype=np.uint32), np.zeros(count, np.uint32)
    x, y = any_rt.to_device(a), any_rt.to_device(b)
    for number in range(700):  # past the point at which a batch is timed again
        step.execute(number, x)
        mix.execute(x, y)
        a = a * 3 + number
        b = b * 5 + a
        if number % 100 == 50:
            x[1:].set(y[:-1])
            y[:2].fill(number)
            a[1:], b[:2] = b[:-1], number
    assert_array_equal([x.get(), y.get()], [a, b])


def test_runs_that_nobody_waits_for_end_all_the_same(any_rt):
    step, x = any_rt.map(MODULE["step"]), any_rt.device_zeros(30_000, np.uint32)
    for _ in range(3):
        step(0, x)
    runs = [step.execute(1, x) for _ in range(20)]
    face = Blocking()
    face.run(lambda: face.until(lambda: runs[-1].status is pxl.Status.COMPLETED))


def test_a_cancelled_line_has_done_exactly_the_runs_that_say_so(any_rt):
    step, x = any_rt.map(MODULE["step"]), any_rt.device_zeros(300_000, np.uint32)
    for _ in range(3):
        step(0, x)
    runs, model = [step.execute(1, x) for _ in range(60)], np.zeros(300_000, np.uint32)
    step.cancel()
    step.synchronize()
    for tasks in (tasks for run in runs for tasks in run.done_ranges):
        model[tasks.start : tasks.stop] = model[tasks.start : tasks.stop] * 3 + 1
    assert_array_equal(x.get(), model)


def test_a_scalar_on_the_device_is_read_there_by_tasks_and_chains(any_rt):
    numbers, x = any_rt.to_device(np.float32([2, 3, 5])), any_rt.to_device(np.ones(999, "f4"))
    y, z = x.copy(), x.copy()
    scale = any_rt.map(MODULE["scale"])
    both = any_rt.map(pxl.chain(MODULE["scale"], MODULE["lift"]))
    for index in (0, 1, 2, 0, 1):
        before = moved(any_rt)
        scale.execute(numbers[index], x, out=y)
        both.execute(by=numbers[index], x=y, offset=numbers[2], out=z).wait()
        assert moved(any_rt) == before
        assert_array_equal(z.get(), [2, 3, 5][index] ** 2 + 5)
    assert scale(4, np.float32(1)) == 4
    with pytest.raises((TypeError, ValueError), match="'by'"):
        scale(numbers, x)
    with pytest.raises((TypeError, ValueError), match="'by'"):
        scale(any_rt.device_zeros((), np.complex64), x)


@pytest.mark.parametrize("count", [5, 50_000])
def test_a_real_sum_goes_from_run_to_run_on_the_device(any_rt, count):
    dot, share = any_rt.map(MODULE["dot"]), any_rt.map(MODULE["share"])
    model = np.linspace(1, 2, count, dtype=np.float32)
    x, ones = any_rt.to_device(model), any_rt.to_device(np.ones(count, np.float32))
    totals = any_rt.device_zeros(3)
    for _ in range(8):  # the first runs are cut into batches, whose totals meet on the host
        dot(x, ones, out=totals[1])
    trips = []
    for _ in range(9):
        x.set(model)
        before = moved(any_rt)
        dot.execute(x, ones, out=totals[1])
        share.execute(totals[1], x).wait()
        trips.append(moved(any_rt) - before)
        assert_allclose(x.get(), model / model.sum(), rtol=1e-5)
    assert min(trips) == 0
    assert_allclose(totals.get(), [0, model.sum(), 0], rtol=1e-5)


def test_a_plain_kernel_takes_slices_at_any_offset_and_a_scalar_in_its_turn(any_rt):
    plain, by = any_rt.map(MODULE["plain"]), any_rt.device_zeros(2, np.int32)
    model, expected = np.arange(200, dtype=np.int32), np.zeros(200, np.int32)
    x, y = any_rt.to_device(model), any_rt.device_zeros(200, np.int32)
    for number, (source, to) in enumerate([(0, 0), (1, 33), (64, 7), (3, 3), (1, 33), (32, 128)]):
        by.fill(number)
        plain.execute(x[source : source + 9], y[to : to + 9], by[1], tasks=9)
        plain.execute(x[source : source + 9], y[to + 50 : to + 59], 7, tasks=9)
        expected[to : to + 9] = model[source : source + 9] + number
        expected[to + 50 : to + 59] = model[source : source + 9] + 7
    assert_array_equal(y.get(), expected)


def test_fills_and_copies_that_take_several_batches(any_rt):
    x = any_rt.device_empty(9_000_001, np.float32)
    x.fill(2)
    x[5:-5].fill(3)
    result = x[1:].copy().get()
    assert (result[:4] == 2).all() and (result[4:-5] == 3).all() and (result[-5:] == 2).all()
