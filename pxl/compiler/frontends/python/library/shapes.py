"""Functions that give an array another shape or order, or pick from it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import (
    Unsupported,
    for_compiler,
    method,
    on_host,
    stands_for,
)
from pxl.compiler.frontends.python.library.intrinsics import (
    axis_number,
    checked,
    dense,
    detached,
    finished,
    flat,
    generated,
    is_strided,
    known,
    same_length,
    uncleared,
)


def axes_of(axis: Any, rank: Any) -> Any:
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, (tuple, list)) else (axis,)
    return tuple(axis_number(each, rank) for each in given)


@stands_for(np.shape)
def shape_of(a: Any) -> Any:
    return np.asarray(a).shape


@stands_for(np.ndim)
def ndim(a: Any) -> Any:
    return np.asarray(a).ndim


@stands_for(np.size)
def size(a: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.asarray(a).size
    count = 1
    for k in axes_of(axis, np.ndim(a)):
        count = count * np.shape(a)[k]
    return count


@stands_for(np.ravel)
def ravel(a: Any) -> Any:
    return detached(flat(a)) if is_strided(a) else np.asarray(a) if np.ndim(a) == 1 else flat(a)


@method("flatten")
def flatten(a: Any) -> Any:
    return detached(flat(a))


@method("reshape")
def reshape(a: Any, *shape: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape)


@method("transpose")
def transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes if len(axes) else None)


@method("item")
def item(a: Any) -> Any:
    same_length(a.size, 1, "only an array of one element has an item")
    value = np.ravel(a)[0]
    kind = a.dtype.kind
    if kind == "c":
        return complex(value)
    return float(value) if kind == "f" else bool(value) if kind == "b" else int(value)


@stands_for(np.atleast_1d)
def atleast_1d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) else np.reshape(a, 1)


@stands_for(np.atleast_2d)
def atleast_2d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]


@stands_for(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = dense(a)
    if axis is None:
        # Whether an axis goes depends on its length, so the lengths have to be constants.
        axis = tuple(k for k in range(a.ndim) if known(a.shape[k], "a length to squeeze") == 1)
    axes = axes_of(axis, a.ndim)
    for k in axes:
        same_length(a.shape[k], 1, "only an axis of length 1 can be squeezed out")
    return a[tuple(0 if k in axes else slice(None) for k in range(a.ndim))]


@stands_for(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    rank = np.ndim(a) + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    if not np.ndim(a):
        return np.reshape(a, (1,) * rank)
    axes = axes_of(axis, rank)
    return dense(a)[tuple(None if k in axes else slice(None) for k in range(rank))]


@on_host
def _moved(rank: int, sources: tuple[int, ...], destinations: tuple[int, ...]) -> Any:
    return np.moveaxis(np.empty(range(rank)), sources, destinations).shape


@stands_for(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = np.ndim(a)
    return np.transpose(a, _moved(rank, axes_of(source, rank), axes_of(destination, rank)))


@stands_for(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    one, other = axes_of((axis1, axis2), np.ndim(a))
    order = [other if k == one else one if k == other else k for k in range(np.ndim(a))]
    return np.transpose(a, order)


@stands_for(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, np.ndim(m))
    return dense(m)[tuple(slice(None, None, -1 if k in axes else None) for k in range(np.ndim(m)))]


@stands_for(np.flipud)
def flipud(m: Any) -> Any:
    return np.flip(m, 0)


@stands_for(np.fliplr)
def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


def _rolled(a: Any, shift: Any, i: Any, *rest: Any) -> Any:
    return a[(i - shift + len(a) * (i < shift), *rest)]


@stands_for(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = dense(a)
    if axis is None:
        return np.reshape(np.roll(np.ravel(a), shift, 0), a.shape)
    axes = axes_of(axis, a.ndim)
    shifts = shift if isinstance(shift, (tuple, list)) else (shift,) * len(axes)
    same_length(len(shifts), len(axes), "roll needs one shift for each axis")
    for k, places in zip(axes, shifts):  # noqa: B905
        first = np.moveaxis(a, k, 0)
        forward = operator.index(places) % max(len(first), 1)
        a = np.moveaxis(generated(first.shape, _rolled, first, forward), 0, k)
    return a


@stands_for(np.take)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.take(np.ravel(a), indices, 0)
    a, indices = dense(a), dense(indices)
    k = axis_number(axis, a.ndim)
    shape = (*a.shape[:k], *indices.shape, *a.shape[k + 1 :])
    return generated(shape, _taken, a, indices, k)


def _taken(a: Any, indices: Any, k: Any, *at: Any) -> Any:
    end = k + indices.ndim
    return a[(*at[:k], checked(indices[at[k:end]], a.shape[k]), *at[end:])]


@stands_for(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, indices = dense(np.ravel(arr) if axis is None else arr), dense(indices)
    k = 0 if axis is None else axis_number(axis, arr.ndim)
    same_length(arr.ndim, indices.ndim, "the indices must have as many axes as the array")
    indices = np.broadcast_to(indices, (*arr.shape[:k], indices.shape[k], *arr.shape[k + 1 :]))
    return generated(indices.shape, _taken_along, arr, indices, k)


def _taken_along(a: Any, indices: Any, k: Any, *at: Any) -> Any:
    return a[(*at[:k], checked(indices[at], a.shape[k]), *at[k + 1 :])]


@stands_for(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if np.ndim(repeats):
        raise Unsupported("repeat takes one count for all elements: use a loop")
    first = dense(np.ravel(a)) if axis is None else np.moveaxis(a, axis, 0)
    shape = (len(first) * _count(repeats), *first.shape[1:])
    result = generated(shape, _repeated, first, max(operator.index(repeats), 1))
    return result if axis is None else np.moveaxis(result, 0, axis)


def _count(repeats: Any) -> Any:
    if repeats < 0:
        raise ValueError("a count of repeats cannot be negative")
    return max(operator.index(repeats), 0)


def _repeated(a: Any, times: Any, i: Any, *rest: Any) -> Any:
    return a[(i // times, *rest)]


@stands_for(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = tuple(reps) if isinstance(reps, (tuple, list)) else (reps,)
    a = np.expand_dims(A, tuple(range(len(counts) - np.ndim(A))))
    counts = (1,) * (a.ndim - len(counts)) + counts
    return generated([a.shape[k] * _count(counts[k]) for k in range(a.ndim)], _tiled, a)


def _tiled(a: Any, *at: Any) -> Any:
    return a[tuple(at[k] % max(a.shape[k], 1) for k in range(a.ndim))]


@stands_for(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    last = np.moveaxis(a, (axis1, axis2), (-2, -1))
    part = last[..., max(-offset, 0) :, max(offset, 0) :]
    return generated((*part.shape[:-2], min(part.shape[-2:])), _on_diagonal, part)


def _on_diagonal(a: Any, *at: Any) -> Any:
    return a[(*at, at[-1])]


@stands_for(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    if np.ndim(v) == 2:
        return np.diagonal(v, k)
    same_length(np.ndim(v), 1, "diag takes an array with one or two axes")
    v, k = dense(v), operator.index(k)
    result = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    for i in range(len(v)):
        result[i + max(-k, 0), i + max(k, 0)] = v[i]
    return finished(result)


@stands_for(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@for_compiler
def packed(a: Any, mask: Any) -> Any:
    result = uncleared(len(a), a.dtype)
    count = 0
    for i in range(len(a)):
        if mask[i]:
            result[count] = a[i]
            count += 1
    return finished(result)[: max(count, 0)]


@for_compiler
def unpack(a: Any, mask: Any, values: Any) -> None:
    a, mask = flat(a), flat(mask)
    same_length(values.ndim, 1, "what is stored through a mask must have one axis")
    if len(values) != 1 and len(values) != np.sum(mask):
        raise ValueError("the mask does not pick as many elements as there are values")
    count = 0
    for i in range(len(a)):
        if mask[i]:
            a[i] = values[min(count, len(values) - 1)]
            count += 1


@stands_for(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask = np.astype(dense(np.ravel(a)), bool)
    return np.arange(len(mask))[mask]


@stands_for(np.nonzero)
def nonzero(a: Any) -> Any:
    mask = np.astype(dense(a), bool)
    return tuple(generated(mask.shape, _index, k)[mask] for k in range(mask.ndim))


def _index(k: Any, *at: Any) -> Any:
    return np.int64(at[k])
