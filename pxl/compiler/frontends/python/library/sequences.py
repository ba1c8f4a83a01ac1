"""Functions that run along an axis: running totals, differences, filters and look-ups."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, on_host, stands_for
from pxl.compiler.frontends.python.library.intrinsics import (
    add_to,
    dense,
    finished,
    generated,
    is_constant,
    known,
    most,
    same_length,
    uncleared,
)
from pxl.compiler.frontends.python.library.statistics import without_nan, working_dtype

_MAX_COUNTED = 32  # elements, below which comparing with all is faster than a binary search


@on_host
def _running_dtype(given: Any, dtype: Any) -> Any:
    return np.cumsum(np.zeros(1, given), dtype=dtype).dtype


def _running(a: Any, step: Any, start: Any, dtype: Any) -> Any:
    result = uncleared(len(a), dtype)
    total = np.asarray(start, dtype)
    for i in range(len(a)):
        total = step(total, np.asarray(a[i], dtype))
        result[i] = total
    return finished(result)


def _accumulated(a: Any, axis: Any, dtype: Any, step: Any, start: Any) -> Any:
    line = dense(np.ravel(a) if axis is None else a)
    own = _running_dtype(line.dtype, dtype)
    return np.apply_along_axis(_running, 0 if axis is None else axis, line, step, start, own)


@stands_for(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulated(a, axis, dtype, np.add, 0)


@stands_for(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulated(a, axis, dtype, np.multiply, 1)


def _running_extreme(a: Any, step: Any) -> Any:
    result = uncleared(len(a), a.dtype)
    best = np.asarray(0, a.dtype)
    for i in range(len(a)):
        best = step(best, a[i]) if i > 0 else a[i]
        result[i] = best
    return finished(result)


def _accumulation(step: Any) -> Any:
    def accumulate(array: Any, axis: Any = 0) -> Any:
        return np.apply_along_axis(_running_extreme, axis, dense(array), step)

    return accumulate


for _step in (np.maximum, np.minimum, np.fmax, np.fmin):
    stands_for(_step.accumulate)(_accumulation(_step))


@stands_for(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumsum(without_nan(a, 0), axis, dtype)


@stands_for(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumprod(without_nan(a, 1), axis, dtype)


def _edge(value: Any, a: Any) -> Any:
    return np.broadcast_to(value, (*a.shape[:-1], 1))


@stands_for(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    order = known(n, "the order of a difference")
    if order < 0:
        raise Unsupported("the order of a difference cannot be negative")
    last = np.moveaxis(a, axis, -1)
    if order and not (prepend is None and append is None):
        given = [part for part in (prepend, a, append) if part is not None]
        parts = [np.moveaxis(p, axis, -1) if np.ndim(p) else _edge(p, last) for p in given]
        last = np.concatenate(parts, -1)
    for _ in tuple(range(order)):
        last = (np.not_equal if last.dtype == bool else np.subtract)(last[..., 1:], last[..., :-1])
    return np.moveaxis(last, -1, axis)


@stands_for(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    last = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return np.sum(dx * (last[..., 1:] + last[..., :-1]) / 2.0, -1)


@stands_for(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = dense(p), dense(x)
    same_length(p.ndim, 1, "the coefficients must have one axis")
    return generated(x.shape, _horner, p, x)


def _horner(p: Any, x: Any, *at: Any) -> Any:
    point = x[at]
    total = np.result_type(p, x).type(0)
    for coefficient in p:
        total = total * point + coefficient
    return total


@stands_for(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _filtered(dense(np.atleast_1d(a)), dense(np.atleast_1d(v)), mode, False)


@stands_for(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    v = dense(v)
    return _filtered(dense(a), (np.conj(v) if v.dtype.kind == "c" else v)[::-1], mode, True)


def _filtered(a: Any, v: Any, mode: Any, is_correlation: Any) -> Any:
    if mode not in ("full", "same", "valid"):
        raise Unsupported("the mode must be 'full', 'same' or 'valid'")
    same_length(a.ndim * v.ndim, 1, "both arrays must have one axis")
    short, long = min(len(a), len(v)), max(len(a), len(v))
    if short == 0:
        raise ValueError("neither array may be empty")
    if mode == "full":
        start, count = 0, max(long + short - 1, 0)
    elif mode == "same":
        # numpy correlates with the longer array first, and reverses the result.
        start, count = (short - 1 + (is_correlation and len(v) > len(a))) // 2, long
    else:
        start, count = short - 1, max(long - short + 1, 0)
    if most(len(v)) > most(len(a)):
        a, v = v, a
    own = np.result_type(a, v)
    # With zeros at both ends, every element takes the same steps. A product with one of them is
    # still left out, as it could be NaN.
    reach = 0 if mode == "valid" and is_constant(len(a) >= len(v)) else max(len(v) - 1, 0)
    if is_constant(reach) and reach == 0:
        return np.astype(generated(count, _inner_tap, a, v, start, working_dtype(own)), own)
    padded = np.concatenate((np.zeros(reach, a.dtype), a, np.zeros(reach, a.dtype)))
    taps = generated(count, _outer_tap, padded, v, start, len(a), working_dtype(own))
    return np.astype(taps, own)


def _inner_tap(a: Any, v: Any, start: Any, dtype: Any, i: Any) -> Any:
    total = dtype.type(0)
    for k in range(len(v)):
        total = total + dtype.type(a[start + i - k]) * v[k]
    return total


def _outer_tap(padded: Any, v: Any, start: Any, length: Any, dtype: Any, i: Any) -> Any:
    total = dtype.type(0)
    for k in range(len(v)):
        place = start + i - k
        product = dtype.type(padded[place + len(v) - 1]) * v[k]
        total = np.where((place >= 0) & (place < length), total + product, total)
    return total


def _comes_before(element: Any, value: Any, side: Any) -> Any:
    """In the order of a sort, which has NaN last."""
    if side == "left":
        return (element < value) | ((value != value) & (element == element))
    return (element <= value) | (value != value)


def _place(a: Any, value: Any, side: Any) -> Any:
    if most(len(a)) <= _MAX_COUNTED:
        count = np.int32(0)
        for element in a:
            count = count + _comes_before(element, value, side)
        return np.int64(count)
    # The steps depend only on the length, so the tasks of a vector take them together.
    low, rest = np.int32(0) if most(len(a)) < 2**31 else np.int64(0), len(a)
    while rest > 0:
        half = (rest + 1) // 2
        low = low + low.dtype.type(half) * _comes_before(a[low + half - 1], value, side)
        rest = rest // 2
    return np.int64(low)


@stands_for(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    if side not in ("left", "right"):
        raise Unsupported("the side must be 'left' or 'right'")
    a, v = dense(a), dense(v)
    same_length(a.ndim, 1, "the array to search must have one axis")
    return generated(v.shape, _searched, a, v, side)


def _searched(a: Any, v: Any, side: Any, *at: Any) -> Any:
    return _place(a, v[at], side)


@stands_for(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = dense(x), dense(xp), dense(fp)
    same_length(xp.ndim * fp.ndim, 1, "xp and fp must have one axis")
    same_length(len(xp), len(fp), "xp and fp must have the same length")
    if len(xp) == 0:
        raise ValueError("there are no points to interpolate between")
    own = np.result_type(fp, np.float64).type
    ends = own(fp[0] if left is None else left), own(fp[-1] if right is None else right)
    return generated(x.shape, _interpolated, x, xp, fp, *ends)


def _interpolated(x: Any, xp: Any, fp: Any, left: Any, right: Any, *at: Any) -> Any:
    passed = _place(xp, x[at], "right")
    before, after = max(passed - 1, 0), min(passed, len(xp) - 1)
    point, x0, x1 = np.float64(x[at]), np.float64(xp[before]), np.float64(xp[after])
    y0, y1 = left.dtype.type(fp[before]), left.dtype.type(fp[after])
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (point - x0) + y0
    # An infinity at one end can make a NaN that the other end does not.
    y = np.where(np.isnan(y), slope * (point - x1) + y1, y)
    y = np.where((point == x0) | (before == after) | (np.isnan(y) & (y0 == y1)), y0, y)
    y = np.where(passed == 0, left, np.where(point > x1, right, y))
    return np.where(np.isnan(point) & (len(xp) > 1), np.nan, y)


@stands_for(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = None) -> Any:
    x = dense(x)
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise Unsupported("bincount takes integers, in an array with one axis")
    if x.dtype.itemsize > 1 and minlength is None:
        raise Unsupported(
            "bincount must know how long its result can be: pass a minlength= that is above "
            "every value, or count values of one byte"
        )
    least = 0 if minlength is None else known(minlength, "minlength")
    room = max(least, 256) if x.dtype.itemsize == 1 else least
    if weights is not None:
        weights = dense(weights)
        same_length(len(weights), len(x), "bincount needs one weight for each value")
    counts, length = np.zeros(room, int if weights is None else float), least
    for i in range(len(x)):
        value = int(x[i])
        if value < 0:
            raise ValueError("bincount cannot count a negative value")
        if value >= room:
            raise ValueError(f"bincount cannot count {value}, as it is not below minlength")
        add_to(counts, value, 1 if weights is None else weights[i])
    if room > least and len(x):
        length = max(least, int(x.max()) + 1)
    return finished(counts)[:length]
