"""Reductions, running totals, products and look-ups."""

import pytest
from rows import check, sample, some

TOTALS = """
    x.sum()
    x[:4].prod()
    x.mean()
    x.var()
    x.std(ddof=1)
    x.any()
    x.all()
    m.sum(axis=0)
    m.sum(axis=(0, 1), keepdims=True)
    m.prod(axis=0)
    m.mean(axis=-1, keepdims=True)
    m.var(axis=0, ddof=1)
    m.std()
    m.any(axis=0)
    m.all(axis=1)
    np.nansum(x)
    np.nanprod(m, axis=0)
    np.nanmean(m, axis=1)
    np.nanvar(x, ddof=1)
    np.nanstd(m, axis=0)
    np.average(m, axis=0, weights=[1, 2, 3])
    sum(x)
    sum(m)
    any(x)
    all(x)
    x.cumsum()
    m.cumsum(axis=0)
    np.cumprod(x[:4])
    np.nancumsum(m)
    np.diff(x)
    np.diff(m, 2, axis=0)
    np.diff(x, prepend=0)
"""
EXTREMES = """
    x.min()
    x.max()
    x.argmin()
    x.argmax()
    m.min(axis=0)
    m.max(axis=1, keepdims=True)
    m.argmin()
    m.argmax(axis=0)
    np.nanmin(x)
    np.nanmax(m, axis=0)
    np.nanargmin(np.append(x, x.dtype.type(1)))
    np.nanargmax(np.append(x, x.dtype.type(1)))
    min(x)
    max(x)
"""
MASKED = """
    x[x > 0].sum()
    x[x > 0].mean()
    x[x > 0].std()
    np.nanmean(x[x != 1])
    m[m > 0].size
    len(x[x > 0])
    (x[x > 0] > 1).any()
    c = x > 0; (x[c] * x[c]).sum()
    v = x[x > 0]; (v - v.mean()).sum() + len(v)
    v = x[x > 0]; np.diff(v).sum()
    x[x > 0].cumsum().sum()
    x[x != 1].argmax()
    x[x != 1].max()
    sum(x[x != 1])
    np.ptp(x)
    y = (x > 0) * 3; v = 7 // y[y != 0]; y[0] = 1; v.sum()
"""
PRODUCTS = """
    x @ x
    x.dot(x[::-1])
    m @ x[:4]
    x[:3] @ m
    m @ m.T
    m.reshape(2, 3, 2) @ m[:2]
    np.dot(m, m.reshape(1, 4, 3))
    np.inner(m, m)
    np.vdot(m, m)
    np.outer(x[:2], x)
    np.cross(x[:3], x[3:6])
    np.cross(m.T, x[:3])
    np.convolve(x, x[:3])
    np.convolve(x[:4], x, "same")
    np.convolve(x, x[:4], mode="valid")
    np.correlate(x, x[:3])
    np.correlate(x[:4], x, "same")
    np.correlate(x, x[:4], "same")
    np.correlate(x[:2], x, "full")
    np.polyval(x[:3], m)
    np.polyval([1, 2], x[0])
    np.trapezoid(x)
    np.trapezoid(m, x[:3], axis=0)
    np.linalg.norm(x)
    np.linalg.norm(m, axis=0, keepdims=True)
    np.linalg.norm(x, 1)
    np.linalg.norm(x, 3)
    np.linalg.norm(x, np.inf)
    np.linalg.norm(m, 1)
"""


def arguments(dtype, is_odd=False):
    return {"x": sample(dtype, 19, 37, is_odd=is_odd), "m": sample(dtype, 19, 3, 4, is_odd=is_odd)}


@pytest.mark.parametrize(
    ("part", "dtype"), list(enumerate(["f4", "f8", "f2", "i1", "u8", "?", "c8"]))
)
def test_totals(one_rt, part, dtype):
    check(one_rt, some(TOTALS, part), at_run_time=part == 1, **arguments(dtype, dtype != "c8"))


@pytest.mark.parametrize(("part", "dtype"), list(enumerate(["f4", "f8", "f2", "i1", "u8", "?"])))
def test_extremes(one_rt, part, dtype):
    check(one_rt, some(EXTREMES, part), at_run_time=part == 1, **arguments(dtype, True))


@pytest.mark.parametrize(("part", "dtype"), list(enumerate(["f4", "i2"])))
def test_reductions_over_a_mask(one_rt, part, dtype):
    check(one_rt, some(MASKED, part), at_run_time=part == 1, **arguments(dtype, True))


@pytest.mark.parametrize(("part", "dtype"), list(enumerate(["f4", "i1", "c16"])))
def test_products(one_rt, part, dtype):
    check(one_rt, some(PRODUCTS, part), at_run_time=part == 1, **arguments(dtype, dtype == "f4"))
