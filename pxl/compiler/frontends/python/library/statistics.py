"""Reductions that are made of sums and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, for_compiler, on_host, stands_for
from pxl.compiler.frontends.python.library.intrinsics import dense, same_length


@on_host
def mean_dtype(given: Any, dtype: Any = None) -> Any:
    return (
        np.dtype(dtype) if dtype is not None else np.dtype(float) if given.kind in "biu" else given
    )


@on_host
def working_dtype(dtype: Any) -> Any:
    """A total of float16 would soon overflow."""
    return np.dtype("f4") if dtype == np.float16 else dtype


@stands_for(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a, bool), axis, keepdims=keepdims)


@stands_for(np.any)
def any_along(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@stands_for(np.all)
def all_along(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return count_nonzero(~np.asarray(a, bool), axis, keepdims=keepdims) == 0


@stands_for(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    if np.shape(a1) != np.shape(a2):
        return False
    return bool(np.all(np.equal(a1, a2)))


def _divided(total: Any, count: Any, dtype: Any) -> Any:
    # An int64 count would make a float32 total into a float64.
    return np.asarray(
        total / (np.asarray(count, total.dtype) if total.dtype.kind in "fc" else count), dtype
    )


@stands_for(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    own = mean_dtype(np.asarray(a).dtype, dtype)
    return _divided(np.sum(a, axis, working_dtype(own), keepdims=keepdims), np.size(a, axis), own)


def squared(a: Any) -> Any:
    """The square of each absolute value."""
    return np.square(a.real) + np.square(a.imag) if a.dtype.kind == "c" else np.square(a)


@stands_for(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    own = mean_dtype(np.asarray(a).dtype, dtype)
    centre = mean(a, axis, working_dtype(own), keepdims=axis is not None)
    total = np.sum(squared(np.asarray(a) - centre), axis, keepdims=keepdims)
    return _divided(total, max(np.size(a, axis) - ddof, 0), np.finfo(own).dtype)


@stands_for(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _variables(x: Any, y: Any) -> Any:
    """One to a row, less its mean."""
    rows = dense(x if y is None else np.stack((x, y)))
    if rows.ndim != 2:
        raise Unsupported("this takes two rows, or one array with two axes")
    rows = rows.astype(np.result_type(rows.dtype, np.float64))
    return rows - np.mean(rows, axis=1, keepdims=True)


@stands_for(np.cov)
def covariance(m: Any, y: Any = None, *, ddof: Any = 1) -> Any:
    rows = _variables(m, y)
    return rows @ np.conj(rows.T) / max(rows.shape[1] - ddof, 0)


@stands_for(np.corrcoef)
def correlation(x: Any, y: Any = None) -> Any:
    rows = _variables(x, y)
    sizes = np.sqrt(np.sum(squared(rows), axis=1))
    ratios = rows @ np.conj(rows.T) / sizes[:, None] / sizes
    return np.clip(ratios, -1, 1) if ratios.dtype.kind == "f" else ratios


@stands_for(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@stands_for(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = dense(a), dense(weights)
    own = np.result_type(mean_dtype(a.dtype), weights)
    problem = "the weights must have the array's shape, or that of the given axis"
    if weights.ndim == 1 and a.ndim > 1 and axis is not None:
        same_length(len(weights), a.shape[axis], problem)
        weights = np.moveaxis(np.broadcast_to(weights, np.moveaxis(a, axis, -1).shape), -1, axis)
    same_length(weights.ndim, a.ndim, problem)
    for k in tuple(range(a.ndim)):
        same_length(weights.shape[k], a.shape[k], problem)
    scale = np.sum(weights, axis, own, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return np.sum(np.asarray(a, own) * weights, axis, keepdims=keepdims) / scale


# The forms that leave out NaN.


def without_nan(a: Any, instead: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), instead, a) if a.dtype.kind in "fc" else a


def _count_numbers(a: Any, axis: Any, keepdims: Any) -> Any:
    return np.sum(np.equal(a, a), axis, keepdims=keepdims)


@stands_for(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(without_nan(a, 0), axis, dtype, keepdims=keepdims)


@stands_for(np.nanprod)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.prod(without_nan(a, 1), axis, dtype, keepdims=keepdims)


@stands_for(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    own = mean_dtype(np.asarray(a).dtype, dtype)
    total = nansum(a, axis, working_dtype(own), keepdims=keepdims)
    return _divided(total, _count_numbers(a, axis, keepdims), own)


@stands_for(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if a.dtype.kind not in "fc":
        return var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    own = mean_dtype(a.dtype, dtype)
    centre = nanmean(a, axis, working_dtype(own), keepdims=axis is not None)
    total = np.sum(np.where(np.isnan(a), 0, squared(a - centre)), axis, keepdims=keepdims)
    freedom = _count_numbers(a, axis, keepdims) - ddof
    return np.where(freedom > 0, _divided(total, freedom, np.finfo(own).dtype), np.nan)


@stands_for(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _nan_extreme(extreme: Any, worst: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    best = extreme(without_nan(a, worst), axis, keepdims=keepdims)
    if best.dtype.kind != "f":
        return best
    return np.where(_count_numbers(a, axis, keepdims) > 0, best, np.nan)


@stands_for(np.nanmin)
def nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _nan_extreme(np.min, np.inf, a, axis, keepdims)


@stands_for(np.nanmax)
def nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _nan_extreme(np.max, -np.inf, a, axis, keepdims)


def _nan_place(place: Any, worst: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if np.asarray(a).dtype.kind == "f" and np.any(_count_numbers(a, axis, False) == 0):
        raise ValueError("all the values are NaN")
    return place(without_nan(a, worst), axis, keepdims=keepdims)


@stands_for(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _nan_place(np.argmin, np.inf, a, axis, keepdims)


@stands_for(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _nan_place(np.argmax, -np.inf, a, axis, keepdims)


# Python's own, which take anything that a loop can go over.


@stands_for(sum)
def sum_of(items: Any, start: Any = 0) -> Any:
    if isinstance(items, np.ndarray):
        # Unlike numpy's sum, this one keeps a narrow integer's dtype.
        own = np.result_type(start, items)
        return start + np.sum(items, None if items.ndim == 1 else 0, own)
    total = start
    for item in items:
        total = total + item
    return total


@stands_for(all)
def all_of(items: Any) -> Any:
    if isinstance(items, np.ndarray) and items.ndim == 1:
        return bool(np.all(items))
    found = True
    for item in items:
        found = found & bool(item)
    return found


@stands_for(any)
def any_of(items: Any) -> Any:
    if isinstance(items, np.ndarray) and items.ndim == 1:
        return bool(np.any(items))
    found = False
    for item in items:
        found = found | bool(item)
    return found


@for_compiler
def best_of(items: Any, is_least: Any) -> Any:
    """Python's min or max, in which a NaN only wins if it comes first."""
    a = np.asarray(items)
    same_length(a.ndim, 1, "min and max take an array with one axis: use np.min or np.max")
    best = np.min(without_nan(a, np.inf)) if is_least else np.max(without_nan(a, -np.inf))
    if a.dtype.kind != "f":
        return best
    first = dense(a)[0]
    return np.where(np.isnan(first), first, best)
