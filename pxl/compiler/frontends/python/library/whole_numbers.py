"""The ufuncs of integers and bools that take more than an operator or two."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import method, ufunc
from pxl.compiler.frontends.python.library.intrinsics import is_python, opencl

_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def magnitude(a: Any) -> Any:
    """Unsigned, so that the least integer has one too."""
    return _UNSIGNED[a.dtype.itemsize](np.abs(a))


def truncated(a: Any, b: Any) -> Any:
    """C's quotient and remainder."""
    if b == 0:
        raise ZeroDivisionError("integer division by zero")
    # The least integer over -1 would trap.
    quotient = opencl("/", a, b.dtype.type(1) if b == -1 else b)
    quotient = -a if b == -1 else quotient
    return quotient, a - quotient * b


@ufunc("iu", "divmod")
def divide(a: Any, b: Any) -> Any:
    quotient, rest = truncated(a, b)
    is_over = (rest != 0) & ((rest < 0) != (b < 0))
    return quotient - is_over, rest + b if is_over else rest


@ufunc("iu", "floor_divide")
def floor_divide(a: Any, b: Any) -> Any:
    return divide(a, b)[0]


@ufunc("iu", "remainder")
def remainder(a: Any, b: Any) -> Any:
    return divide(a, b)[1]


@ufunc("iu", "fmod")
def fmod(a: Any, b: Any) -> Any:
    return truncated(a, b)[1]


@ufunc("iu", "reciprocal")
def reciprocal(a: Any) -> Any:
    if a == 0:
        raise ZeroDivisionError("integer division by zero")
    return a if (a == 1) | (a == -1) else 0


@ufunc("iu", "power")
def power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    product = base.dtype.type(1)
    while exponent > 0:
        product = product * base if exponent & 1 else product
        base, exponent = base * base, exponent >> 1
    return product


@ufunc("iu", "left_shift")
def left_shift(a: Any, count: Any) -> Any:
    within = count & 8 * a.dtype.itemsize - 1
    return a << within if within == count else 0


@ufunc("iu", "right_shift")
def right_shift(a: Any, count: Any) -> Any:
    within = count & 8 * a.dtype.itemsize - 1
    return a >> within if within == count else -a.dtype.type(a < 0)


@ufunc("iub", "absolute")
def absolute(a: Any) -> Any:
    return np.maximum(a, -a) if a.dtype.kind == "i" else a


@ufunc("iu", "sign")
def sign(a: Any) -> Any:
    return np.int8(a > 0) - np.int8(a < 0)


@ufunc("iu", "gcd")
def gcd(a: Any, b: Any) -> Any:
    one, other = magnitude(a), magnitude(b)
    while other != 0:
        one, other = other, one % np.maximum(other, 1)
    return one


@ufunc("iu", "lcm")
def lcm(a: Any, b: Any) -> Any:
    return magnitude(a) // np.maximum(gcd(a, b), 1) * magnitude(b)


@ufunc("iu", "bitwise_count")
def bitwise_count(a: Any) -> Any:
    return opencl("popcount", magnitude(a))


@method("bit_count")
def bit_count(a: Any) -> Any:
    return int(np.bitwise_count(a))


@method("bit_length")
def bit_length(a: Any) -> Any:
    size = magnitude(np.int64(a) if is_python(a) else a)
    return 8 * size.dtype.itemsize - int(opencl("clz", size))


@ufunc("iub", "floor", "ceil", "trunc")
def unchanged(a: Any) -> Any:
    return a


@ufunc("iub", "isnan", "isinf")
def never(a: Any) -> Any:
    return False


@ufunc("iub", "isfinite")
def always(a: Any) -> Any:
    return True
