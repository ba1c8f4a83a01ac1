"""numpy's functions that work on each element, though they are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, method, stands_for
from pxl.compiler.frontends.python.library.intrinsics import each, is_constant, is_python, pair


def typed(a: Any) -> Any:
    """One of Python's own numbers gets numpy's default dtype, and a sequence becomes an array."""
    return np.asarray(a) if is_python(a) or isinstance(a, (tuple, list)) else a


def _limit(a: Any, end: Any) -> Any:
    """A Python integer may lie beyond all that the dtype of `a` holds."""
    if not (a.dtype.kind in "iu" and isinstance(end, int)):
        return end
    return min(max(end, np.iinfo(a.dtype).min), np.iinfo(a.dtype).max)


@stands_for(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, min: Any = None, max: Any = None
) -> Any:
    low, high, a = min if a_min is None else a_min, max if a_max is None else a_max, typed(a)
    raised = a if low is None else np.maximum(a, _limit(a, low))
    result = raised if high is None else np.minimum(raised, _limit(a, high))
    if out is None:
        return result
    np.copyto(out, result)
    return out


def power_of_ten(count: Any) -> Any:
    """Exact as far as a double can be, which a device's `pow` need not be."""
    if is_constant(count):
        return np.inf if count > 308 else 10.0 ** int(count)
    product = 1.0
    for _ in range(min(int(count), 309)):
        product = product * 10
    return product


def _rounded(a: Any, decimals: Any) -> Any:
    if a.dtype.kind == "c":
        return pair(_rounded(a.real, decimals), _rounded(a.imag, decimals))
    scale = power_of_ten(abs(decimals))
    if a.dtype.kind in "iu":
        return a if decimals >= 0 else np.astype(np.rint(a / scale) * scale, a.dtype)
    if is_constant(decimals) and decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@stands_for(np.round, np.around)
def around(a: Any, decimals: Any = 0) -> Any:
    if np.result_type(decimals).kind not in "iu":
        raise Unsupported("the number of decimals must be an integer")
    return each(_rounded, typed(a), decimals)


@stands_for(np.real)
def real(val: Any) -> Any:
    return val.real


@stands_for(np.imag)
def imag(val: Any) -> Any:
    return val.imag


@stands_for(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = typed(z)
    turn = each(lambda v: np.arctan2(v.imag if v.dtype.kind == "c" else 0, v.real), z)
    return turn * (180 / np.pi) if deg else turn


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    if x.dtype.kind == "c":
        return pair(_finite(x.real, nan, posinf, neginf), _finite(x.imag, nan, posinf, neginf))
    own = x.dtype.type
    nan, posinf, neginf = own(nan), own(posinf), own(neginf)
    return nan if np.isnan(x) else posinf if x == np.inf else neginf if x == -np.inf else x


@stands_for(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = typed(x)
    if x.dtype.kind not in "fc":
        return +x if x.dtype.kind in "iu" else x
    most = np.finfo(x.dtype).max
    ends = most if posinf is None else posinf, -most if neginf is None else neginf
    result = each(_finite, x, nan, *ends)
    if copy or not isinstance(x, np.ndarray):
        return result
    np.copyto(x, result)
    return x


def _is_close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: Any) -> Any:
    b = b if np.result_type(b).kind in "fc" else b * 1.0
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | (a == b) | equal_nan & np.isnan(a) & np.isnan(b)


@stands_for(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return each(_is_close, a, b, rtol, atol, equal_nan)


def _sinc(x: Any) -> Any:
    turn = np.pi * x
    ratio = np.sin(turn) / turn
    return 1 if x == 0 else ratio


@stands_for(np.sinc)
def sinc(x: Any) -> Any:
    return each(_sinc, typed(x))


@stands_for(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x)


@stands_for(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x)


@stands_for(np.isreal)
def isreal(x: Any) -> Any:
    return np.equal(x.imag, 0)


@stands_for(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.not_equal(x.imag, 0)


@stands_for(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)


@method("is_integer")
def is_integer(a: Any) -> Any:
    return bool(np.isfinite(a) & (np.floor(a) == a))
