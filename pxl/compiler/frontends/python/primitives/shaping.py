"""The primitives that deal in lengths and axes: views, and reductions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pxl.compiler.frontends.python import (
    arrays,
    reductions,
    views,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.library import intrinsics
from pxl.compiler.frontends.python.primitives.table import TABLE, as_shape, stands_for
from pxl.compiler.frontends.python.values import (
    Array,
    Indices,
    Size,
    bounds,
    is_known,
)


@stands_for(intrinsics.most)
def _most(b: Builder, length: Any) -> int:
    return bounds(length)[1]


@stands_for(intrinsics.same_length)
def _same_length(b: Builder, one: Any, other: Any, problem: str) -> None:
    arrays.require_same(b, one, other, problem)


@stands_for(intrinsics.axis_number)
def _axis_number(b: Builder, axis: Any, rank: int) -> int:
    return views.axis_number(b, axis, rank)


@stands_for(operator.index)
def _index(b: Builder, value: Any) -> Size:
    return views.as_index(b, value, "this")


@stands_for(np.reshape)
def _reshape(b: Builder, a: Any, shape: Any) -> Any:
    sizes = tuple(
        views.as_index(b, n, "a length")
        for n in (shape if isinstance(shape, tuple | list) else (shape,))
    )
    return views.reshaped(b, arrays.as_array(b, a), sizes)


@stands_for(np.transpose)
def _transpose(b: Builder, a: Any, axes: Any = None) -> Any:
    rank = len((array := arrays.as_array(b, a)).shape)
    order = range(rank)[::-1] if axes is None else [views.axis_number(b, k, rank) for k in axes]
    return arrays.result_of(views.transposed(array, order))


@stands_for(np.broadcast_to)
def _broadcast_to(b: Builder, array: Any, shape: Any) -> Any:
    own = arrays.as_array(b, array)
    return arrays.broadcast(b, own, arrays.broadcast_shapes(b, [as_shape(b, shape), own.shape]))


@stands_for(np.apply_along_axis)
def _apply_along_axis(b: Builder, func1d: Any, axis: Any, arr: Any, *args: Any) -> Any:
    array = arrays.as_array(b, arr)
    at = views.axis_number(b, axis, len(array.shape))
    others = (*array.shape[:at], *array.shape[at + 1 :])
    if not others:
        return b.call(func1d, array, *args)

    def work(place: Indices) -> Array:
        line = views.view(
            array, array.shape[at : at + 1], lambda own: [*place[:at], *own, *place[at:]]
        )
        return arrays.as_array(b, b.call(func1d, line, *args))

    with b.apart(), b.loops(others) as place:
        model = work(place)
    inner = (
        model.shape
        if is_known(model.shape) or model.shape == array.shape[at : at + 1]
        else b.known(model.shape, "the shape of each result")
    )
    result = arrays.allocate(b, (*others[:at], *inner, *others[at:]), model.dtype)
    with b.loops(others, is_parallel=False) as place:
        arrays.assign(
            b, views.view(result, inner, lambda own: [*place[:at], *own, *place[at:]]), work(place)
        )
    return arrays.finished(result)


def _reduction(how: str) -> Callable[..., Any]:
    def total(
        b: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
    ) -> Any:
        return reductions.reduce(b, how, a, axis, dtype, keepdims)

    def extreme(b: Builder, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return reductions.reduce(b, how, a, axis, None, keepdims)

    return total if how in ("sum", "prod") else extreme


TABLE.update(
    {getattr(np, how): _reduction(how) for how in "sum prod min max argmin argmax".split()}
)
TABLE.update({np.amin: TABLE[np.min], np.amax: TABLE[np.max]})
