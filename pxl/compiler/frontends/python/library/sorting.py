"""Sorts, medians and quantiles. Each deals with NaN itself, and leaves the rest to a network."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, method, on_host, stands_for
from pxl.compiler.frontends.python.library.intrinsics import (
    dense,
    generated,
    is_constant,
    is_python,
    most,
    unpacked,
)
from pxl.compiler.frontends.python.library.networks import greatest, in_order, places
from pxl.compiler.frontends.python.library.shapes import axes_of
from pxl.compiler.frontends.python.library.statistics import mean_dtype, without_nan, working_dtype

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _keys(a: Any) -> Any:
    if a.dtype.kind == "c":
        raise Unsupported("complex numbers have no order here: take abs or .real first")
    if a.dtype.kind in "mM":  # NaT is the least integer, and wraps around to come last
        return np.astype(a, np.int64) - 1
    return np.astype(a, np.uint8) if a.dtype == bool else without_nan(a, np.inf)


def _count(flags: Any) -> Any:
    count = np.int32(0)
    for i in places(flags):
        count = count + flags[i]
    return min(max(int(count), 0), most(len(flags)))


def _sorted(a: Any) -> Any:
    keys = in_order(_keys(a))[0]
    if a.dtype.kind == "f":
        return np.where(np.arange(len(a)) < _count(a == a), keys, np.nan)
    return np.astype(keys + 1 if a.dtype.kind in "mM" else keys, a.dtype)


def _order(a: Any) -> Any:
    n, labels = len(a), np.arange(len(a), dtype=np.int32)
    if a.dtype.kind == "f":  # a NaN has the key of an infinity, so its label puts it later
        labels = np.where(np.isnan(a), labels + n, labels)
    moved = in_order(_keys(a), labels)[1]
    return np.astype(np.where(moved < n, moved, moved - n), np.int64)


def _along(function: Any, a: Any, axis: Any) -> Any:
    if axis is None:
        return function(dense(np.ravel(a)))
    return np.apply_along_axis(function, axis, a)


@stands_for(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _along(_sorted, a, axis)


@method("sort")
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    dense(a)[...] = sort(a, axis)


@stands_for(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return _along(_order, a, axis)


@stands_for(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """A sorted array is partitioned at every place."""
    return sort(a, axis)


@stands_for(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return argsort(a, axis)


def _sample(a: Any, skips_nan: Any) -> Any:
    """The keys, how many of the least are the sample, and whether a NaN spoils it.

    What a mask leaves out is sorted to the end, which is faster than packing the rest.
    """
    whole, mask = unpacked(a)
    if whole.dtype.kind in "mM":
        raise Unsupported("times have no median or quantile here: divide by a unit first")
    values, is_real = np.ravel(whole), whole.dtype.kind == "f"
    keys, is_kept = _keys(values), None if mask is None else np.ravel(mask)
    is_spoilt = False
    if is_real and skips_nan:
        is_kept = values == values if mask is None else is_kept & (values == values)
    elif is_real:
        is_spoilt = _count(np.isnan(values) if mask is None else is_kept & np.isnan(values)) > 0
    if is_kept is None:
        return keys, len(keys), is_spoilt
    return np.where(is_kept, keys, greatest(keys.dtype)), _count(is_kept), is_spoilt


def _pick(keys: Any, place: Any) -> Any:
    """An empty sample has no element to read."""
    return keys[max(min(place, len(keys) - 1), 0)] if len(keys) > 0 else keys.dtype.type(0)


def _median(a: Any, skips_nan: Any) -> Any:
    keys, n, is_spoilt = _sample(a, skips_nan)
    middle = ((n - 1) // 2, n // 2)
    keys = in_order(keys, wanted=middle if is_constant(n) else None)[0]
    own = mean_dtype(a.dtype)
    low, high = [working_dtype(own).type(_pick(keys, place)) for place in middle]
    result = own.type(low if n % 2 else (low + high) / 2)
    return np.where(is_spoilt | (n == 0), np.nan, result)


def _reduced(function: Any, a: Any, axis: Any, keepdims: Any, *args: Any) -> Any:
    """Any axes that `function` gives come first."""
    a = np.asarray(a)
    axes = axes_of(axis, a.ndim)
    if len(axes) == a.ndim:
        result = function(a, *args)
    else:
        first = np.moveaxis(a, axes, tuple(range(len(axes))))
        lines = np.reshape(first, (np.size(a, axes), *first.shape[len(axes) :]))
        result = np.apply_along_axis(function, 0, lines, *args)
    return np.expand_dims(result, tuple(k - a.ndim for k in axes)) if keepdims else result


@stands_for(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduced(_median, a, axis, keepdims, False)


@stands_for(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduced(_median, a, axis, keepdims, True)


@on_host
def _near(n: int, q: Any, scale: int) -> tuple[int, ...]:
    """The places that these quantiles can need, however they are rounded."""
    positions = (n - 1) * np.ravel(q) / scale
    return tuple({int(p + offset) for p in positions for offset in (-0.01, 0, 1, 1.01)})


def _quantiles(a: Any, q: Any, scale: Any, how: Any, skips_nan: Any) -> Any:
    if how not in _METHODS:
        raise Unsupported("the method must be linear, lower, higher, nearest or midpoint")
    keys, n, is_spoilt = _sample(a, skips_nan)
    own = mean_dtype(a.dtype)
    if how not in ("linear", "midpoint"):
        own = a.dtype
    elif not is_python(q):
        own = np.result_type(own, mean_dtype(np.asarray(q).dtype))
    if own.kind != "f" and n == 0:
        raise IndexError("an empty array has no quantile")
    keys = in_order(keys, wanted=_near(n, q, scale) if is_constant((n, q)) else None)[0]
    if is_constant(q) and np.ndim(q) == 1:
        return np.array([_quantile(keys, n, is_spoilt, each / scale, how, own) for each in q])
    shares = dense(q) / scale
    return np.asarray(generated(np.shape(q), _quantile, keys, n, is_spoilt, shares, how, own))


def _quantile(keys: Any, n: Any, is_spoilt: Any, q: Any, how: Any, dtype: Any, *at: Any) -> Any:
    share = q[at]
    if not 0 <= share <= 1:
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    position = (n - 1) * np.float64(share)
    below = np.floor(position)
    if how in ("linear", "midpoint"):
        real = working_dtype(dtype).type
        weight = real(position - below if how == "linear" else 0.5 * (position > below))
        low, high = real(_pick(keys, int(below))), real(_pick(keys, min(int(below) + 1, n - 1)))
        gap = high - low
        result = low + gap * weight if weight < 0.5 else high - gap * (1 - weight)
    else:
        rounded = np.floor if how == "lower" else np.ceil if how == "higher" else np.rint
        result = _pick(keys, int(rounded(position)))
    if dtype.kind != "f":
        return dtype.type(result)
    return np.where(is_spoilt | (n == 0), np.nan, dtype.type(result))


def _quantile_function(scale: int, skips_nan: bool) -> Any:
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Any:
        return _reduced(_quantiles, a, axis, keepdims, q, scale, method, skips_nan)

    return quantile


stands_for(np.quantile)(_quantile_function(1, False))
stands_for(np.nanquantile)(_quantile_function(1, True))
stands_for(np.percentile)(_quantile_function(100, False))
stands_for(np.nanpercentile)(_quantile_function(100, True))
