"""Which primitive stands for which function, and the arguments that many of them take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pxl.compiler.frontends.python import (
    integers,
    views,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.expressions import on_host
from pxl.compiler.frontends.python.values import (
    DType,
    Shape,
)

F = TypeVar("F", bound=Callable[..., Any])

TABLE: dict[Any, Callable[..., Any]] = {}


def stands_for(*functions: Any) -> Callable[[F], F]:
    def register(primitive: F) -> F:
        TABLE.update(dict.fromkeys(functions, primitive))
        return primitive

    return register


def as_dtype(b: Builder, dtype: Any) -> DType:
    # Numba's types have numpy's names.
    found: DType = on_host(
        np.dtype, str(dtype) if type(dtype).__module__.startswith("numba") else dtype
    )
    return found.newbyteorder("=")


def as_shape(b: Builder, shape: Any) -> Shape:
    sizes = [
        views.as_index(b, n, "a length")
        for n in (shape if isinstance(shape, tuple | list) else (shape,))
    ]
    for size in sizes:
        if (is_natural := integers.compare(">=", size, 0)) is not True:
            b.fail("ValueError: a length cannot be negative", is_natural or None)
    return tuple(b.let(integers.extreme("max", size, 0)) for size in sizes)
