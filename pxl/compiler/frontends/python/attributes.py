"""The attributes and methods of arrays, numbers and records."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python import arrays, integers, library, views
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    Array,
    Method,
    Number,
    Object,
    Record,
    Refusal,
    Selection,
    Total,
    describe,
    kind_of,
)

_AS_FUNCTIONS = frozenset(
    """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot max
    mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace
    var""".split()
)
"""`a.name(...)` is `np.name(a, ...)`."""


def attribute(b: Builder, owner: Any, name: str) -> Any:
    if isinstance(owner, Object) and name in owner.methods:
        return Method(owner.methods[name], owner.state)
    if isinstance(owner, Record) and name in (owner.dtype.names or ()):
        return arrays.result_of(owner.field(name))
    if isinstance(owner, Total) and name in ("shape", "size", "ndim", "dtype"):
        owner = owner.array
    if isinstance(owner, Array | Number | Selection | Record):
        if (found := _of_array(b, owner, name)) is not None:
            return found
    elif isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return getattr(owner, name)
    raise Refusal(f"'.{name}' of {describe(owner)} cannot be compiled")


def _of_array(b: Builder, owner: Array | Number | Selection | Record, name: str) -> Any:
    if name in _AS_FUNCTIONS:
        return Method(getattr(np, name), owner)
    if name in library.METHODS:
        return Method(library.METHODS[name], owner)
    if name in ("dtype", "itemsize"):
        return kind_of(owner).dtype if name == "dtype" else kind_of(owner).dtype.itemsize
    if isinstance(owner, Selection) and name in ("shape", "size", "ndim"):
        size = 1 if name == "ndim" else views.as_index(b, b.call(np.sum, owner.mask))
        return (size,) if name == "shape" else size
    if name in ("real", "imag") and isinstance(owner, Number):
        return views.part(owner, name)
    array = arrays.as_array(b, owner)
    match name:
        case "shape":
            return array.shape
        case "size":
            return integers.multiply(*array.shape)
        case "ndim":
            return len(array.shape)
        case "T":
            return b.call(np.transpose, array)
        case "flat":
            return views.reshaped(b, array, (-1,))
        case "real" | "imag":
            return (
                views.part_of(b, array, name)
                if array.dtype.kind == "c"
                else array
                if name == "real"
                else b.call(np.zeros_like, array)
            )
    return views.field_of(array, name) if name in (array.dtype.names or ()) else None
