"""The primitives that make arrays and sequences."""

from __future__ import annotations

import operator
from typing import Any

import attrs
import numpy as np

from pxl.compiler import ir
from pxl.compiler.frontends.python import (
    arrays,
    iterations,
    reductions,
    views,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.expressions import on_host
from pxl.compiler.frontends.python.library import intrinsics
from pxl.compiler.frontends.python.primitives.numbers import astype
from pxl.compiler.frontends.python.primitives.table import TABLE, as_dtype, as_shape, stands_for
from pxl.compiler.frontends.python.values import (
    Array,
    Selection,
    Total,
    kind_of,
)

TABLE.update(
    {
        range: iterations.counted,
        enumerate: iterations.enumerated,
        zip: iterations.zipped,
        reversed: iterations.backwards,
    }
)


@stands_for(len)
def _len(b: Builder, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return len(value)
    if isinstance(value, Selection):
        return views.as_index(b, reductions.reduce(b, "sum", value.mask))
    return iterations.over(b, value.array if isinstance(value, Total) else value).count


@stands_for(tuple, list)
def _tuple(b: Builder, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(value)
    steps = iterations.over(b, value)
    return tuple(steps.item(k) for k in range(b.known(steps.count, "how many items this has")))


@stands_for(np.asarray, np.asanyarray, np.ascontiguousarray)
def _asarray(b: Builder, a: Any, dtype: Any = None) -> Any:
    array = a if isinstance(a, Selection) else arrays.result_of(arrays.as_array(b, a))
    if dtype is None or as_dtype(b, dtype) == kind_of(array).dtype:
        return array
    return astype(b, array, dtype)


@stands_for(np.array, np.copy)
def _array(b: Builder, a: Any, dtype: Any = None, copy: bool = True) -> Any:
    array = _asarray(b, a, dtype)
    if isinstance(array, Selection):
        return arrays.as_array(b, array)
    is_new = isinstance(a, tuple | list) and isinstance(array, Array) and array.buffer
    return arrays.copy(b, array) if isinstance(array, Array) and not is_new else array


@stands_for(np.copyto)
def _copyto(b: Builder, dst: Any, src: Any) -> None:
    arrays.assign(b, dst, src)


@stands_for(np.full)
def _full(b: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = _asarray(b, fill_value, dtype)
    array = arrays.allocate(b, as_shape(b, shape), kind_of(fill).dtype)
    arrays.assign(b, array, fill)
    return arrays.finished(array)


@stands_for(np.zeros, np.empty)
def _zeros(b: Builder, shape: Any, dtype: Any = float) -> Any:
    """Even an empty one is cleared, so that no output can show another task's data."""
    return _full(b, shape, 0, dtype or float)


@stands_for(np.ones)
def _ones(b: Builder, shape: Any, dtype: Any = float) -> Any:
    return _full(b, shape, 1, dtype or float)


@stands_for(intrinsics.uncleared)
def _uncleared(b: Builder, shape: Any, dtype: Any) -> Any:
    return arrays.allocate(b, as_shape(b, shape), as_dtype(b, dtype))


@stands_for(intrinsics.generated)
def _generated(b: Builder, shape: Any, function: Any, *given: Any) -> Any:
    own = as_shape(b, shape)
    places = [Array(own, np.dtype(int), operator.itemgetter(k)) for k in range(len(own))]
    read = [value for value in given if isinstance(value, Array)]
    result = arrays.elementwise(b, lambda *at: b.call(function, *given, *at), places)
    if not isinstance(result, Array):
        return result
    return attrs.evolve(result, sources=frozenset().union(*(a.reads_anywhere for a in read)))


@stands_for(np.arange)
def _arange(b: Builder, *ends: Any, dtype: Any = None) -> Any:
    if any(kind_of(end).dtype.kind == "f" for end in ends):
        return b.constant(on_host(np.arange, *b.known(ends, "a range of reals"), dtype=dtype))
    return _asarray(b, iterations.counted(b, *ends), dtype)


@stands_for(intrinsics.add_to)
def _add_to(b: Builder, array: Array, index: Any, value: Any) -> None:
    assert array.put
    array.put([index], value)
    store = b.statements.pop()
    assert isinstance(store, ir.Assign)
    b.emit(ir.Add(store.target, store.value, is_inside=True))


@stands_for(intrinsics.finished)
def _finished(b: Builder, array: Array) -> Array:
    return arrays.finished(array)


@stands_for(intrinsics.dense)
def _dense(b: Builder, value: Any) -> Any:
    return _asarray(b, arrays.as_array(b, value) if isinstance(value, Selection) else value)


@stands_for(intrinsics.unpacked)
def _unpacked(b: Builder, value: Any) -> Any:
    return (value.array, value.mask) if isinstance(value, Selection) else (value, None)
