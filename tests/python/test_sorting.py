"""Sorts, medians, quantiles and searches."""

import textwrap

import numpy as np
import pytest
from rows import check, function_of, run, sample

import pxl

ORDERS = """
    np.sort(x)
    np.argsort(x, kind="stable")
    y = x.copy(); y[1:].sort(); y
    np.median(x)
    np.nanmedian(x)
    np.median(x[x > 0])
"""
QUANTILES = """
    np.quantile(x, 0.3)
    np.quantile(x, [0.0, 0.25, 1.0])
    np.percentile(x, 90)
    np.nanpercentile(x, (10, 50))
    np.nanquantile(x, q)
    np.quantile(x, np.array([0.1, 0.7]))
    np.quantile(x, 0.3, method="lower")
    np.quantile(x, 0.3, method="higher")
    np.quantile(x, 0.25, method="nearest")
    np.quantile(x, 0.3, method="midpoint")
"""
ALONG_AXES = """
    np.sort(m)
    np.sort(m, axis=0)
    np.sort(m, axis=None)
    m.argsort(axis=0, kind="stable")
    np.median(m)
    np.median(m, axis=0)
    np.nanmedian(m, axis=1, keepdims=True)
    np.median(m.reshape(2, 3, 2), axis=(0, 2))
    np.quantile(m, [0.2, 0.5], axis=1, keepdims=True)
"""
SEARCHES = """
    np.searchsorted(s, x)
    s.searchsorted(x[0], side="right")
    np.searchsorted(s[:9], x, "right")
    np.interp(x, np.arange(len(s)) / 8 - 2, s)
    np.interp(x[0], [-1, 0, 2], x[:3], left=7, right=8)
"""


@pytest.mark.parametrize(
    ("dtype", "n"),
    [
        ("f4", 9),
        ("u8", 1),
        ("f4", 100),
        ("i1", 33),
        ("?", 7),
        ("f2", 5),
        ("f4", 601),
        ("f4", 8201),
    ],
)
def test_rows_are_put_in_order(one_rt, dtype, n):
    check(one_rt, ORDERS, x=sample(dtype, 19, n, is_odd=True))


@pytest.mark.parametrize(("dtype", "n"), [("f4", 5), ("i4", 50)])
def test_quantiles(one_rt, dtype, n):
    check(one_rt, QUANTILES, x=sample(dtype, 19, n, is_odd=True), q=np.linspace(0, 1, 19))


def test_along_an_axis(one_rt):
    check(one_rt, ALONG_AXES, m=sample("f4", 19, 3, 4, is_odd=True))


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_searches(one_rt, dtype):
    ordered = np.sort(sample(dtype, 19, 41, is_odd=True))
    check(one_rt, SEARCHES, s=ordered, x=sample(dtype, 19, 11, is_odd=True))


def test_times_sort_with_nat_last(one_rt):
    x = sample("i8", 19, 5).astype("m8[s]")
    x[::2, 1] = "NaT"
    lines = "np.sort(x)\nnp.argsort(x, kind='stable')\nx.min()\nx.max()\nx.argmax()\nx.mean()"
    check(one_rt, lines, x=x)


def test_counts_of_values(one_rt):
    lines = """
        np.bincount(x, minlength=256)
        np.bincount(x % 5, w, minlength=5)
        np.bincount(x.astype(int) // 50, minlength=6)
        np.bincount(x).argmax() + len(np.bincount(x))
        len(np.bincount(x[:0]))
    """
    check(one_rt, lines, x=sample("u1", 19, 21), w=sample("f4", 19, 21))
    with pytest.raises(pxl.TaskError, match="cannot count 3") as caught:
        run(one_rt, "(n)->(3)", "return np.bincount(x, minlength=3)", np.array([[2], [3], [-1]]))
    assert caught.value.kernel_errors.tasks.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("signature", "body", "shapes"),
    [
        ("(n)->()", "return np.median(x)", [(100,)]),
        ("(n,n)->()", "return np.median(x)", [(5, 5)]),
        ("(n,n),(n)->(n)", "return np.linalg.solve(x, y)", [(3, 3), (3,)]),
    ],
)
def test_a_cpu_gives_each_lane_a_task(rt, signature, body, shapes):
    if rt.clusters[0].device.kind != "cpu":
        pytest.skip("only a CPU has explicit vectors")
    task = pxl.task(signature)(function_of(", ".join("xy"[: len(shapes)]), [body]))
    source = task.source(*(np.ones((64, *s), "f4") for s in shapes), target=rt.clusters[0].target)
    assert "PXL_LANE_NUMBERS < pxl_live" in source


def test_a_median_filter(rt):
    lines = """
        out = np.zeros(x.shape, x.dtype)
        for i in range(1, len(x) - 1):
            for j in range(1, x.shape[1] - 1):
                window = x[i - 1 : i + 2, j - 1 : j + 2].ravel()
                window.sort()
                out[i, j] = window[1] + np.median(x[i - 1 : i + 2, j - 1 : j + 2])
        return out
    """
    work, x = function_of("x", textwrap.dedent(lines).splitlines()), sample("f4", 3, 6, 41)
    found = rt.map(pxl.task("(h,w)->(h,w)")(work))(x)
    np.testing.assert_array_equal(found, [work(image) for image in x])


@pytest.mark.parametrize("length", [40, 3001])
def test_a_long_bincount_is_shared_by_a_team(any_rt, length):
    @pxl.task("(n),(n)->(9),(9),()")
    def count(x, w):
        return np.bincount(x, minlength=9), np.bincount(x, w, 9), len(np.bincount(np.uint8(x)))

    rng = np.random.default_rng(0)
    x, w = rng.integers(9, size=(19, length)), rng.random((19, length), np.float32)
    for ours, *rows in zip(any_rt.map(count)(x, w), *map(count.py_func, x, w), strict=True):
        np.testing.assert_allclose(ours, rows, rtol=1e-12)
    assert (count.for_call((x, w), {})[0].signature.kind == "team task") == (length > 40)
    x[3, -1] = 9
    with pytest.raises(pxl.TaskError) as caught:
        any_rt.map(count)(x, w)
    assert caught.value.kernel_errors.tasks.tolist() == [3]
