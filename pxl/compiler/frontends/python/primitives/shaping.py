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
    Refusal,
    Size,
    bounds,
    describe,
    is_known,
    spelled,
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
    array = arrays.as_array(b, a)
    result = views.reshaped(b, array, sizes)
    # numpy can split the axes of a strided view, but has to copy it to merge them.
    before, after = (sum(n != 1 for n in each.shape) for each in (array, result))
    is_copy = array.is_strided and before > 1 and after <= before and result.shape != array.shape
    return arrays.result_of(views.detached(result) if is_copy else result)


@stands_for(intrinsics.flat)
def _flat(b: Builder, array: Any) -> Array:
    return views.reshaped(b, arrays.as_array(b, array), (-1,))


@stands_for(intrinsics.is_strided)
def _is_strided(b: Builder, value: Any) -> bool:
    return isinstance(value, Array) and value.is_strided


@stands_for(intrinsics.detached)
def _detached(b: Builder, array: Array) -> Array:
    return views.detached(array)


@stands_for(np.transpose)
def _transpose(b: Builder, a: Any, axes: Any = None) -> Any:
    rank = len((array := arrays.as_array(b, a)).shape)
    order = range(rank)[::-1] if axes is None else [views.axis_number(b, k, rank) for k in axes]
    return arrays.result_of(views.transposed(array, order))


@stands_for(np.broadcast_to)
def _broadcast_to(b: Builder, array: Any, shape: Any) -> Any:
    own, wanted = arrays.as_array(b, array), as_shape(b, shape)
    problem = f"{describe(own)} cannot be broadcast to {spelled(wanted)}"
    if len(own.shape) > len(wanted):
        raise Refusal(problem)
    for size, other in zip(own.shape[::-1], wanted[::-1], strict=False):
        if size != 1:
            arrays.require_same(b, size, other, problem)
    return arrays.broadcast(b, own, wanted)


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
