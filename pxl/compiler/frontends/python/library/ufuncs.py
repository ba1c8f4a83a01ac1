"""The ufuncs of real numbers that take more than an operator or two, and scipy's.

A float16 comes here as a float32, except to `nextafter` and `spacing`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import ufunc
from pxl.compiler.frontends.python.library.conversions import from_half_bits, half_bits, to_half
from pxl.compiler.frontends.python.library.intrinsics import bits, opencl


@ufunc("f", "remainder")
def remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.copysign(0, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest


@ufunc("f", "floor_divide")
def floor_divide(a: Any, b: Any) -> Any:
    """It agrees with the remainder, as `floor(a / b)` would not: 1 // 0.1 is 9."""
    rest = np.fmod(a, b)
    near = (a - rest) / b
    near = near - 1 if (rest != 0) & ((rest < 0) != (b < 0)) else near
    whole = np.floor(near)
    whole = whole + 1 if near - whole > 0.5 else whole
    return a / b if b == 0 else np.copysign(0, a / b) if near == 0 else whole


@ufunc("f", "divmod")
def divide(a: Any, b: Any) -> Any:
    return floor_divide(a, b), remainder(a, b)


@ufunc("f", "maximum")
def maximum(a: Any, b: Any) -> Any:
    return a if (a > b) | np.isnan(a) else b


@ufunc("f", "minimum")
def minimum(a: Any, b: Any) -> Any:
    return a if (a < b) | np.isnan(a) else b


@ufunc("f", "sign")
def sign(a: Any) -> Any:
    return np.copysign(1, a) if np.abs(a) > 0 else np.abs(a)


@ufunc("f", "reciprocal")
def reciprocal(a: Any) -> Any:
    return 1 / a


@ufunc("f", "heaviside")
def heaviside(a: Any, at_zero: Any) -> Any:
    return at_zero if a == 0 else a if np.isnan(a) else a.dtype.type(a > 0)


@ufunc("f", "logaddexp")
def logaddexp(a: Any, b: Any) -> Any:
    gap = 0 if a == b else np.abs(a - b)  # two infinities have no difference
    return (a if a > b else b) + np.log1p(np.exp(-gap))


@ufunc("f", "logaddexp2")
def logaddexp2(a: Any, b: Any) -> Any:
    more = np.log1p(np.exp2(-np.abs(a - b))) * math.log2(math.e)
    return (a if a > b else b) + (1 if a == b else more)


@ufunc("f", "deg2rad", "radians")
def radians(a: Any) -> Any:
    return a * (math.pi / 180)


@ufunc("f", "rad2deg", "degrees")
def degrees(a: Any) -> Any:
    return a * (180 / math.pi)


@ufunc("f", "modf")
def modf(a: Any) -> Any:
    whole = np.trunc(a)
    return np.copysign(0 if np.isinf(a) else a - whole, a), whole


@ufunc("f", "frexp")
def frexp(a: Any) -> Any:
    info, unsigned = np.finfo(a.dtype), np.uint32 if a.dtype == np.float32 else np.uint64
    is_subnormal, mask = np.abs(a) < info.smallest_normal, 2 * info.maxexp - 1
    word = bits(a * 2.0**64 if is_subnormal else a, unsigned)
    exponent = np.int32(word >> info.nmant & mask) + info.minexp
    exponent = exponent - 64 if is_subnormal else exponent
    word = word & ~unsigned(mask << info.nmant) | -info.minexp << info.nmant
    is_plain = np.isfinite(a) & (a != 0)
    return bits(word, a.dtype) if is_plain else a, exponent if is_plain else 0


@ufunc("f", "ldexp")
def ldexp(a: Any, exponent: Any) -> Any:
    return opencl("ldexp", a, np.int32(min(max(exponent, -4096), 4096)))


@ufunc("f", "nextafter")
def nextafter(a: Any, b: Any) -> Any:
    if a.dtype != np.float16:
        return opencl("nextafter", a, b)
    word = half_bits(np.float32(a))
    a, b = from_half_bits(word), to_half(b)
    word = word + 1 if (a < b) == (a > 0) else word - 1
    step = np.copysign(2.0**-24, b)
    moved = from_half_bits(word)
    return a + b if np.isnan(a) | np.isnan(b) else a if a == b else step if a == 0 else moved


@ufunc("f", "spacing")
def spacing(a: Any) -> Any:
    # numpy steps away from zero, but upwards for a float16.
    end = a.dtype.type(np.inf)
    if a.dtype == np.float16:
        step = nextafter(a, end) - to_half(a)
    else:
        step = nextafter(a, -end if a < 0 else end) - a
    return np.nan if np.isinf(a) else step


@ufunc("f", "gamma")
def gamma(a: Any) -> Any:
    value = opencl("tgamma", a)
    return np.nan if (a < 0) & (a == np.floor(a)) else 1 / a if a == 0 else value


@ufunc("f", "gammaln")
def gammaln(a: Any) -> Any:
    return a if np.isinf(a) else opencl("lgamma", a)


@ufunc("f", "expit")
def expit(a: Any) -> Any:
    return 1 / (1 + np.exp(-a))


@ufunc("f", "logit")
def logit(a: Any) -> Any:
    # Near a half the ratio is near 1, and only its distance from 1 keeps all its digits.
    size = np.log1p(np.abs(2 * a - 1) / (a if a < 0.5 else 1 - a))
    size = -np.log(a) if a < 1e-20 else size  # that quotient can overflow
    return np.nan if a > 1 else -size if a < 0.5 else size


@ufunc("fc", "xlogy")
def xlogy(x: Any, y: Any) -> Any:
    product = x * np.log(y)
    return 0 if (x == 0) & ~np.isnan(y) else product
