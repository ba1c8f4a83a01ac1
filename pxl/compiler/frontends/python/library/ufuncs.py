"""The ufuncs that take more than an operator or two, on real numbers and integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import ufunc
from pxl.compiler.frontends.python.library.intrinsics import opencl


@ufunc("iu", "divmod")
def divide_integers(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError("integer division by zero")
    if a.dtype.kind == "u":
        return opencl("/", a, b), opencl("%", a, b)
    # The least integer over -1 would trap.
    quotient = opencl("/", a, b.dtype.type(1) if b == -1 else b)
    quotient = -a if b == -1 else quotient
    rest = a - quotient * b
    is_over = rest != 0 and (rest < 0) != (b < 0)
    return quotient - is_over, rest + b * is_over


@ufunc("iu", "floor_divide")
def floor_divide_integers(a: Any, b: Any) -> Any:
    return divide_integers(a, b)[0]


@ufunc("iu", "remainder")
def remainder_of_integers(a: Any, b: Any) -> Any:
    return divide_integers(a, b)[1]


@ufunc("iub", "absolute")
def absolute_integer(a: Any) -> Any:
    return -a if a.dtype.kind == "i" and a < 0 else a


@ufunc("f", "maximum")
def maximum(a: Any, b: Any) -> Any:
    return a if a >= b or np.isnan(a) else b


@ufunc("f", "minimum")
def minimum(a: Any, b: Any) -> Any:
    return a if a <= b or np.isnan(a) else b
