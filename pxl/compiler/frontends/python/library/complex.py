"""The ufuncs of complex numbers. On a branch cut, the sign of a zero chooses the side."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import ufunc
from pxl.compiler.frontends.python.library.intrinsics import pair

# Arithmetic.


@ufunc("c", "add")
def add(a: Any, b: Any) -> Any:
    return pair(a.real + b.real, a.imag + b.imag)


@ufunc("c", "subtract")
def subtract(a: Any, b: Any) -> Any:
    return pair(a.real - b.real, a.imag - b.imag)


@ufunc("c", "multiply")
def multiply(a: Any, b: Any) -> Any:
    return pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@ufunc("c", "divide")
def divide(a: Any, b: Any) -> Any:
    """Smith's method, which never squares the divisor."""
    is_flat = np.abs(b.real) >= np.abs(b.imag)
    large, small = b.real if is_flat else b.imag, b.imag if is_flat else b.real
    x, y = a.real if is_flat else a.imag, a.imag if is_flat else a.real
    ratio = small / large
    size = large + small * ratio
    real, imag = x + y * ratio, y - x * ratio if is_flat else x * ratio - y
    is_zero = is_flat & (large == 0)
    size = 0 if is_zero else size
    return pair((x if is_zero else real) / size, (y if is_zero else imag) / size)


@ufunc("c", "reciprocal")
def reciprocal(a: Any) -> Any:
    is_flat = np.abs(a.real) >= np.abs(a.imag)
    large, small = a.real if is_flat else a.imag, a.imag if is_flat else a.real
    ratio = small / large
    size = large + small * ratio
    return pair((1 if is_flat else ratio) / size, -(ratio if is_flat else 1) / size)


@ufunc("c", "negative")
def negative(a: Any) -> Any:
    return pair(-a.real, -a.imag)


@ufunc("c", "conjugate")
def conjugate(a: Any) -> Any:
    return pair(a.real, -a.imag)


@ufunc("c", "absolute")
def absolute(a: Any) -> Any:
    return np.hypot(a.real, a.imag)


@ufunc("c", "sign")
def sign(a: Any) -> Any:
    size, is_wide, is_tall = absolute(a), np.isinf(a.real), np.isinf(a.imag)
    real = np.copysign(1, a.real) if is_wide else 0 if is_tall | (size == 0) else a.real / size
    imag = np.copysign(1, a.imag) if is_tall else 0 if is_wide | (size == 0) else a.imag / size
    return pair(np.nan if is_wide & is_tall else real, np.nan if is_wide & is_tall else imag)


@ufunc("c", "rint")
def rint(a: Any) -> Any:
    return pair(np.rint(a.real), np.rint(a.imag))


# Tests. numpy orders complex numbers by their real parts first.


@ufunc("c", "isnan")
def isnan(a: Any) -> Any:
    return np.isnan(a.real) | np.isnan(a.imag)


@ufunc("c", "isinf")
def isinf(a: Any) -> Any:
    return np.isinf(a.real) | np.isinf(a.imag)


@ufunc("c", "isfinite")
def isfinite(a: Any) -> Any:
    return np.isfinite(a.real) & np.isfinite(a.imag)


@ufunc("c", "equal")
def equal(a: Any, b: Any) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


@ufunc("c", "not_equal")
def not_equal(a: Any, b: Any) -> Any:
    return ~equal(a, b)


@ufunc("c", "less")
def less(a: Any, b: Any) -> Any:
    is_left = (a.real < b.real) & ~np.isnan(a.imag) & ~np.isnan(b.imag)
    return is_left | (a.real == b.real) & (a.imag < b.imag)


@ufunc("c", "less_equal")
def less_equal(a: Any, b: Any) -> Any:
    return less(a, b) | equal(a, b)


@ufunc("c", "greater")
def greater(a: Any, b: Any) -> Any:
    return less(b, a)


@ufunc("c", "greater_equal")
def greater_equal(a: Any, b: Any) -> Any:
    return less_equal(b, a)


@ufunc("c", "maximum")
def maximum(a: Any, b: Any) -> Any:
    return a if isnan(a) | less_equal(b, a) else b


@ufunc("c", "minimum")
def minimum(a: Any, b: Any) -> Any:
    return a if isnan(a) | less_equal(a, b) else b


@ufunc("c", "fmax")
def fmax(a: Any, b: Any) -> Any:
    return a if isnan(b) | less_equal(b, a) else b


@ufunc("c", "fmin")
def fmin(a: Any, b: Any) -> Any:
    return a if isnan(b) | less_equal(a, b) else b


# Powers and logarithms.


def _scaled(a: Any, factor: Any) -> Any:
    """A complex product would turn an infinite part into NaN."""
    return pair(a.real * factor, a.imag * factor)


@ufunc("c", "exp")
def exp(a: Any) -> Any:
    size = np.exp(a.real)
    angle = 0 if (a.real == -np.inf) & ~np.isfinite(a.imag) else a.imag
    return pair(size * np.cos(angle), angle if angle == 0 else size * np.sin(angle))


@ufunc("c", "exp2")
def exp2(a: Any) -> Any:
    return exp(_scaled(a, math.log(2)))


@ufunc("c", "expm1")
def expm1(a: Any) -> Any:
    half = np.sin(a.imag / 2)
    real = np.expm1(a.real) * np.cos(a.imag) - 2 * half * half
    return pair(real, np.exp(a.real) * np.sin(a.imag))


def _log_of_size(x: Any, y: Any) -> Any:
    """`log(hypot(x, y))`, with no overflow, and few digits lost near 1."""
    large, small = np.maximum(np.abs(x), np.abs(y)), np.minimum(np.abs(x), np.abs(y))
    is_near, ratio = (large > 0.5) & (large < 2), 0 if large == 0 else small / large
    rest = (large - 1) * (large + 1) + small * small if is_near else ratio * ratio
    value = np.log(1 if is_near else large) + np.log1p(rest) / 2
    return np.inf if np.isinf(x) | np.isinf(y) else value


@ufunc("c", "log")
def log(a: Any) -> Any:
    return pair(_log_of_size(a.real, a.imag), np.arctan2(a.imag, a.real))


@ufunc("c", "log2")
def log2(a: Any) -> Any:
    return _scaled(log(a), math.log2(math.e))


@ufunc("c", "log10")
def log10(a: Any) -> Any:
    return _scaled(log(a), math.log10(math.e))


@ufunc("c", "log1p")
def log1p(a: Any) -> Any:
    return log(pair(a.real + 1, a.imag))


@ufunc("c", "sqrt")
def sqrt(a: Any) -> Any:
    # The largest are scaled so as not to overflow, and the smallest so as to keep their digits.
    most, one = np.fmax(np.abs(a.real), np.abs(a.imag)), a.real.dtype.type(1)
    scale = one / 2 if most > 1e30 else one * 2**30 if most < 1e-30 else one
    x, y = a.real * (scale * scale), a.imag * (scale * scale)
    large = np.sqrt((np.abs(x) + np.hypot(x, y)) / 2) / scale
    small = 0 if large == 0 else np.abs(a.imag) / (2 * large)
    large, small = np.inf if np.isinf(y) else large, np.inf if np.isinf(y) else small
    return pair(small if x < 0 else large, np.copysign(large if x < 0 else small, y))


@ufunc("c", "power")
def power(a: Any, b: Any) -> Any:
    result = exp(b * log(a))
    if (b.imag == 0) & (np.abs(b.real) < 100) & (b.real == np.rint(b.real)):
        # By multiplying, as in numpy, so that the square of 1j is exactly -1.
        result, count, base = a.dtype.type(1), np.int32(np.abs(b.real)), a
        while count > 0:
            result = result * base if count & 1 else result
            base, count = base * base, count >> 1
        result = 1 / result if b.real < 0 else result
    of_zero = a.dtype.type(0) if b.real > 0 else a.dtype.type(complex(np.nan, np.nan))
    return 1 if b == 0 else of_zero if a == 0 else result


# Trigonometric functions, each of which is a hyperbolic one that is turned by a right angle.


def _turned(a: Any) -> Any:
    return pair(-a.imag, a.real)


def _turned_back(a: Any) -> Any:
    return pair(a.imag, -a.real)


@ufunc("c", "sinh")
def sinh(a: Any) -> Any:
    real, imag = np.sinh(a.real) * np.cos(a.imag), np.cosh(a.real) * np.sin(a.imag)
    return pair(real, a.imag if a.imag == 0 else imag)


@ufunc("c", "cosh")
def cosh(a: Any) -> Any:
    growth = np.copysign(1, a.real) if a.imag == 0 else np.sinh(a.real)
    return pair(np.cosh(a.real) * np.cos(a.imag), growth * np.sin(a.imag))


@ufunc("c", "tanh")
def tanh(a: Any) -> Any:
    """Kahan's form. Far out its terms would overflow, and the result is 1 or -1."""
    is_far = np.abs(a.real) > 20
    slope, growth = np.tan(a.imag), np.sinh(a.real)
    secant = 1 + slope * slope
    size = 1 + secant * growth * growth
    real = secant * np.sqrt(1 + growth * growth) * growth / size
    imag = 4 * slope / secant * np.exp(-2 * np.abs(a.real)) if is_far else slope / size
    return pair(np.copysign(1, a.real) if is_far else real, a.imag if a.imag == 0 else imag)


@ufunc("c", "sin")
def sin(a: Any) -> Any:
    return _turned_back(sinh(_turned(a)))


@ufunc("c", "cos")
def cos(a: Any) -> Any:
    return cosh(_turned(a))


@ufunc("c", "tan")
def tan(a: Any) -> Any:
    return _turned_back(tanh(_turned(a)))


def _arc_parts(a: Any) -> Any:
    """The real parts of the arcsine and the arccosine, and the size of their imaginary part."""
    left, right = sqrt(pair(1 - a.real, -a.imag)), sqrt(pair(1 + a.real, a.imag))
    sine = np.arctan2(a.real, left.real * right.real - left.imag * right.imag)
    cosine = 2 * np.arctan2(left.real, right.real)
    height = np.abs(np.arcsinh(left.real * right.imag - left.imag * right.real))
    if (np.abs(a.real) > 1e15) | (np.abs(a.imag) > 1e15):  # those products could overflow
        sine, cosine = np.arctan2(a.real, np.abs(a.imag)), np.arctan2(np.abs(a.imag), a.real)
        height = _log_of_size(a.real, a.imag) + math.log(2)
    return a.real if a.real == 0 else sine, math.pi / 2 if a.real == 0 else cosine, height


@ufunc("c", "arcsin")
def arcsin(a: Any) -> Any:
    sine, _, height = _arc_parts(a)
    return pair(sine, np.copysign(height, a.imag))


@ufunc("c", "arccos")
def arccos(a: Any) -> Any:
    _, cosine, height = _arc_parts(a)
    return pair(cosine, -np.copysign(height, a.imag))


@ufunc("c", "arcsinh")
def arcsinh(a: Any) -> Any:
    return _turned_back(arcsin(_turned(a)))


@ufunc("c", "arccosh")
def arccosh(a: Any) -> Any:
    _, cosine, height = _arc_parts(a)
    return pair(height, np.copysign(cosine, a.imag))


@ufunc("c", "arctanh")
def arctanh(a: Any) -> Any:
    x, y = np.abs(a.real), a.imag
    gap = np.hypot(1 - x, y)
    real = np.log1p(4 * (x / gap) / gap) / 4
    real = (math.log(2) - np.log(gap)) / 2 if gap < 1e-15 else 0 if np.isinf(gap) else real
    imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    imag = np.copysign(math.pi / 2, y) if (gap > 1e18) & ~np.isnan(y) else imag
    return pair(np.copysign(0 if x == 0 else real, a.real), imag)


@ufunc("c", "arctan")
def arctan(a: Any) -> Any:
    return _turned_back(arctanh(_turned(a)))
