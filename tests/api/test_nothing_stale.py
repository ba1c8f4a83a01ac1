"""What a task leaves unwritten, and the rows of tasks that fail."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

MODULE = pxl.Module(
    """
    task keep(in float x, out float *y) { if (x > 0) *y = x; }
    task twice(in float y, out float *z) { *z = 2 * y; }
    task root(in float x, out float *y, out int *whole_part) {
        *whole_part = 7;
        if (x < 0) pxl_fail(1);
        *whole_part = *y = sqrt(x);
    }
    task wide(in float x, out float4 *v, out float2 *c, out Pair *p) {
        *v = 1; *c = 1; p->a = p->b = 1;
        if (x < 0) pxl_fail(1);
    }
    task lines(in int x[n], out float y[n]) {
        for (int i = 0; i < n; i++) { y[i] = 1; if (x[i] < 0) pxl_fail(1); }
    }
    team task patch(in float x[N], out float y[N]) {
        pxl_each(i, N) if (x[i] > 0) y[i] = x[i];
        pxl_each(i, N) if (x[i] > 0) y[i] *= 2;
    }
    task adds(in int x, out int *y, message int m) {
        pxl_add(y, x); pxl_emit(m, 1); pxl_emit(m, 2);
    }
    """,
    types={"Pair": np.dtype([("a", np.float32), ("b", np.int32)])},
)


def full(count, value):
    return np.full(count, value, np.float32)


@pytest.mark.parametrize("count", [2, 40_000, 1 << 21])
def test_an_unwritten_element_is_zero_or_the_callers_own(any_rt, count):
    keep, x = any_rt.map(MODULE["keep"]), np.resize(np.float32([0, 5]), count)
    for _ in range(5):
        keep(full(count, 42))
        assert_array_equal(keep(x), x)
        for out in (full(count, 99), full(2 * count, 99)[::-2], np.full(count, 99.0)):
            assert_array_equal(keep(x, out=out), np.where(x, x, 99))
        on_device = any_rt.to_device(full(count, 99))
        assert_array_equal(keep(x, out=on_device).get(), np.where(x, x, 99))


def test_so_is_one_in_a_teams_row(any_rt):
    patch, x = any_rt.map(MODULE["patch"]), np.resize(np.float32([0, 0, 5]), (50, 1024))
    patch(x + 1)
    assert_array_equal(patch(x), 2 * x)
    assert_array_equal(patch(x, out=full(x.shape, 99)), np.where(x, 2 * x, 99))


@pytest.mark.parametrize("count", [2, 1 << 21])
def test_a_later_stage_reads_zero_where_an_earlier_one_wrote_nothing(any_rt, count):
    m = any_rt.map(pxl.chain(MODULE["keep"], MODULE["twice"]))
    assert_array_equal(m(full(count, 42)), 84)
    assert_array_equal(m(full(count, 0)), 0)


@pytest.mark.parametrize("count", [4, 1 << 21])
@pytest.mark.parametrize("place", ["allocated", "strided", "device"])
def test_a_failed_tasks_rows_are_nan_or_zero(any_rt, count, place):
    root, x = any_rt.map(MODULE["root"]), np.resize(np.float32([9, -1, 9, 9]), count)
    out = {
        "allocated": None,
        "strided": (full(2 * count, 1)[::2], None),
        "device": (any_rt.device_zeros(count), None),
    }[place]
    for _ in range(4):
        root(full(count, 49), out=out, first_task=5)
    with pytest.raises(pxl.TaskError) as caught:
        root(x, out=out, first_task=5)
    y, whole_part = caught.value.outputs
    assert_array_equal(y.get() if place == "device" else y, np.where(x < 0, np.nan, 3))
    assert_array_equal(whole_part, np.where(x < 0, 0, 3))


def test_so_are_vectors_records_and_ragged_rows(any_rt):
    with pytest.raises(pxl.TaskError) as caught:
        any_rt.map(MODULE["wide"])(np.float32([-1, 1]))
    v, c, p = caught.value.outputs
    assert_array_equal(v, [[np.nan] * 4, [1] * 4])
    assert_array_equal([c.real, c.imag, p["a"]], [[np.nan, 1]] * 3)
    assert p["b"].tolist() == [0, 1]
    with pytest.raises(pxl.TaskError) as caught:
        any_rt.map(MODULE["lines"])(pxl.ragged(np.int32([1, 1, -1, 1, -1, 1]), [0, 1, 3, 4, 6]))
    assert_array_equal(caught.value.outputs.values, [1, np.nan, np.nan, 1, np.nan, np.nan])


def test_a_batch_that_runs_again_adds_to_its_output_once(any_rt):
    m, ones = any_rt.map(MODULE["adds"], on_message=[].append), np.ones(100_000, np.int32)
    assert_array_equal(m(ones), 1)
    assert_array_equal(m(ones, out=ones * 5), 6)
    assert_array_equal(m(ones, out=any_rt.to_device(ones * 5)).get(), 6)


def test_submit_refuses_a_function_that_would_see_its_batch(rt):
    sees = pxl.define("def f(float(B,N) x) -> (y) { y(b,n) = x(b,n) / B }")["f"]
    with pytest.raises(TypeError, match="leading axis"):
        rt.map(sees).submit(full(4, 8))
    blind = pxl.define("def f(float(B,N) x) -> (y) { y(b,n) = x(b,n) / N }")["f"]
    assert_array_equal(rt.map(blind).submit(full(4, 8)), 2)


@pytest.mark.parametrize("count", [3000, 1 << 21])
def test_the_rows_that_a_stopped_run_never_came_to_are_zero(any_rt, count):
    m, x = any_rt.map(MODULE["root"], batch_size=count // 100, fail_fast=True), full(count, 49)
    m(x)  # whose memory the next run may get
    x[0] = -1
    run = m.execute(x)
    with pytest.raises(pxl.TaskError) as caught:
        run.wait()
    expected = np.zeros(count)
    for done in run.done_ranges:
        expected[done.start : done.stop] = 7
    assert not expected.all()
    assert_array_equal(pickle.loads(pickle.dumps(caught.value)).outputs[0][1:], expected[1:])
    with pytest.raises(pxl.TaskError):
        run.resume().wait()
    assert_array_equal(run.outputs[0][1:], 7)
