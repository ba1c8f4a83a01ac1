"""Products of vectors and matrices, norms, and small systems of equations."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, on_host, stands_for
from pxl.compiler.frontends.python.library.intrinsics import (
    dense,
    finished,
    is_constant,
    known,
    same_length,
    uncleared,
)
from pxl.compiler.frontends.python.library.shapes import axes_of
from pxl.compiler.frontends.python.library.statistics import mean_dtype, squared, working_dtype

_MAX_WRITTEN_OUT = 4  # rows, up to which an elimination has no loops and can stay in registers


def _summed_product(a: Any, b: Any, axis: Any) -> Any:
    own = np.result_type(a, b)
    working = working_dtype(own)
    return np.asarray(np.sum(np.asarray(a, working) * np.asarray(b, working), axis, working), own)


@stands_for(np.matmul)
def matmul(x1: Any, x2: Any) -> Any:
    a, b = dense(x1), dense(x2)
    if a.ndim == 0 or b.ndim == 0:
        raise Unsupported("@ takes arrays: to scale by a number, use *")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    same_length(a.shape[-1], inner, "the inner lengths of this product differ")
    if b.ndim == 1:
        return _summed_product(a, b, -1)
    if a.ndim == 1:
        return _summed_product(a[:, None], b, -2)
    return _summed_product(a[..., None], b[..., None, :, :], -2)


@stands_for(np.dot)
def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    if np.ndim(b) > 2:
        return np.inner(a, np.swapaxes(b, -1, -2))
    return matmul(a, b)


@stands_for(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = dense(a), dense(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    same_length(a.shape[-1], b.shape[-1], "the inner lengths of this product differ")
    return _summed_product(np.expand_dims(a, tuple(range(-b.ndim, -1))), b, -1)


@stands_for(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    flat = np.ravel(a)
    return matmul(np.conj(flat) if flat.dtype.kind == "c" else flat, np.ravel(b))


@stands_for(np.outer)
def outer(a: Any, b: Any) -> Any:
    return dense(np.ravel(a))[:, None] * dense(np.ravel(b))


@stands_for(np.cross, np.linalg.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = dense(a), dense(b)
    for length in (a.shape[-1], b.shape[-1]):
        same_length(length, 3, "cross takes vectors of length 3")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.array(parts), 0, -1)


@stands_for(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x, mean_dtype(np.asarray(x).dtype))
    axes, order = axes_of(axis, x.ndim), known(ord, "the order of a norm")
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return np.sqrt(np.sum(squared(x), axis, keepdims=keepdims))
    if len(axes) == 2 and order in (1, -1, np.inf, -np.inf):
        sums = np.sum(np.abs(x), axes[0 if order in (1, -1) else 1], keepdims=True)
        return (np.max if order > 0 else np.min)(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(order, str):
        raise Unsupported("a matrix's norm must be of order 'fro', 1, -1, inf or -inf")
    if order in (np.inf, -np.inf):
        return (np.max if order > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)
    if order == 0:
        return np.sum(x != 0, axis, np.finfo(x.dtype).dtype, keepdims=keepdims)
    return np.sum(np.abs(x) ** order, axis, keepdims=keepdims) ** (1 / order)


@on_host
def _solving_dtype(*dtypes: Any) -> Any:
    if np.float16 in dtypes:
        raise TypeError("numpy's linalg does not take float16")
    return np.result_type(*map(mean_dtype, dtypes))


def _steps(n: Any, *ends: Any) -> Any:
    """A range, which is written out for a system of few rows."""
    if is_constant((n, ends)) and n <= _MAX_WRITTEN_OUT:
        return tuple(range(*ends))
    return range(*ends)


def _order(a: Any) -> Any:
    same_length(a.ndim, 2, "this takes one matrix: loop over a stack of them")
    same_length(a.shape[0], a.shape[1], "the matrix must be square")
    return len(a)


def _magnitude(value: Any) -> Any:
    return abs(value.real) + abs(value.imag) if value.dtype.kind == "c" else abs(value)


def _eliminate(m: Any) -> Any:
    """Makes the matrix upper triangular, and says whether that took an odd number of swaps.

    Each row in turn is swapped with the pivot's if it is larger, so no index depends on the data.
    """
    n, width = m.shape
    is_odd = np.False_
    for k in _steps(n, n):
        for i in _steps(n, k + 1, n):
            is_larger = _magnitude(m[i, k]) > _magnitude(m[k, k])
            is_odd = is_odd ^ is_larger
            for j in _steps(n, k, width):
                upper, lower = m[k, j], m[i, j]
                m[k, j] = lower if is_larger else upper
                m[i, j] = upper if is_larger else lower
        pivot = m[k, k]
        for i in _steps(n, k + 1, n):
            factor = m[i, k] / np.where(pivot == 0, 1, pivot)
            for j in _steps(n, k + 1, width):
                m[i, j] -= factor * m[k, j]
    return is_odd


@stands_for(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = dense(a), dense(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[:, 0]
    n = _order(a)
    same_length(b.ndim, 2, "the right-hand side must have one or two axes")
    same_length(len(b), n, "the right-hand side must have as many rows as the matrix")
    width = n + b.shape[1]
    m = uncleared((n, width), _solving_dtype(a.dtype, b.dtype))
    m[:, :n] = a
    m[:, n:] = b
    _eliminate(m)
    is_singular = np.False_
    for k in _steps(n, n - 1, -1, -1):
        is_singular = is_singular | (m[k, k] == 0)
        for j in _steps(n, n, width):
            rest = m[k, j]
            for i in _steps(n, k + 1, n):
                rest = rest - m[k, i] * m[i, j]
            m[k, j] = rest / m[k, k]
    if is_singular:
        raise np.linalg.LinAlgError("the matrix is singular")
    return finished(m)[:, n:]


@stands_for(np.linalg.inv)
def inv(a: Any) -> Any:
    a = dense(a)
    return solve(a, np.eye(_order(a), dtype=a.dtype))


@stands_for(np.linalg.det)
def det(a: Any) -> Any:
    a = dense(a)
    n = _order(a)
    m = np.array(a, _solving_dtype(a.dtype))
    product = m.dtype.type(-1 if _eliminate(m) else 1)
    for k in _steps(n, n):
        product = product * m[k, k]
    return product
