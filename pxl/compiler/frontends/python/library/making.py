"""Functions that make new arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import method, stands_for
from pxl.compiler.frontends.python.library.intrinsics import (
    axis_number,
    dense,
    finished,
    generated,
    same_length,
    uncleared,
)


@stands_for(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    own = np.asarray(a).dtype if dtype is None else dtype
    return np.full(np.shape(a) if shape is None else shape, fill_value, own)


@stands_for(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@stands_for(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@method("fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@stands_for(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return np.astype(generated((N, N if M is None else M), _is_on_diagonal, k), dtype)


def _is_on_diagonal(k: Any, i: Any, j: Any) -> Any:
    return np.equal(i + k, j)


@stands_for(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@stands_for(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    same_length(np.ndim(start) + np.ndim(stop), 0, "the ends of linspace must be numbers")
    real = np.result_type(start, stop, 1.0)
    first, last = real.type(start), real.type(stop)
    step = (last - first) / max(num - 1 if endpoint else num, 1)
    points = generated(num, _spaced, first, last, step, num - 1 if endpoint and num > 1 else -1)
    if dtype is None:
        return points
    return np.astype(np.floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)


def _spaced(first: Any, last: Any, step: Any, end: Any, i: Any) -> Any:
    return np.where(i == end, last, step.dtype.type(i) * step + first)


@stands_for(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if axis is None:
        return concatenate([np.ravel(a) for a in arrays], dtype=dtype)
    parts = [dense(a) for a in arrays]
    k = axis_number(axis, parts[0].ndim)
    shape, length = parts[0].shape, 0
    for part in parts:
        same_length(part.ndim, len(shape), "arrays to be joined must have as many axes")
        for other in tuple(range(len(shape))):
            if other != k:
                same_length(part.shape[other], shape[other], "these shapes cannot be joined")
        length = length + part.shape[k]
    own = np.result_type(*parts) if dtype is None else dtype
    result = uncleared((*shape[:k], length, *shape[k + 1 :]), own)
    start = 0
    for part in parts:
        end = start + part.shape[k]
        np.moveaxis(result, k, 0)[start:end] = np.moveaxis(part, k, 0)
        start = end
    return finished(result)


@stands_for(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@stands_for(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return concatenate([np.expand_dims(a, axis) for a in arrays], axis, dtype=dtype)


@stands_for(np.hstack)
def hstack(tup: Any) -> Any:
    return concatenate([np.atleast_1d(a) for a in tup], 1 if np.ndim(tup[0]) > 1 else 0)


@stands_for(np.vstack)
def vstack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(a) for a in tup])


@stands_for(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([a if np.ndim(a) > 1 else np.atleast_2d(a).T for a in tup], 1)
