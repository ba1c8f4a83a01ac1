"""`math` and `cmath`. They work in their arguments' precision, and do not raise for reals."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, stands_for
from pxl.compiler.frontends.python.library.intrinsics import opencl, pair

_SINGLE = (np.float16, np.float32, np.complex64)
_FACTORIALS = np.array([math.factorial(n) for n in range(21)])


def _numbers(*values: Any) -> Any:
    """Whether to work on them in single precision."""
    for value in values:
        if isinstance(value, (np.ndarray, tuple, list)):
            raise Unsupported(
                "math and cmath take single numbers: for an array, use numpy's function"
            )
    return np.result_type(*values) in _SINGLE


def _reals(*values: Any) -> Any:
    kind = np.float32 if _numbers(*values) else np.float64
    if np.result_type(*values).kind == "c":
        raise Unsupported("math takes real numbers: use cmath or numpy")
    return [kind(value) for value in values]


def _complexes(*values: Any) -> Any:
    kind = np.complex64 if _numbers(*values) else np.complex128
    return [kind(value) for value in values]


def _integers(*values: Any) -> Any:
    for value in values:
        if np.result_type(value).kind not in "biu":
            raise Unsupported("this takes integers: convert with int()")
    return [int(value) for value in values]


def _result(y: Any) -> Any:
    """One of Python's own numbers, unless that would be more precise."""
    if y.dtype in _SINGLE:
        return y
    return bool(y) if y.dtype.kind == "b" else float(y) if y.dtype.kind == "f" else complex(y)


def _through(ufunc: Any, converted: Any) -> Any:
    def function(*values: Any) -> Any:
        return _result(ufunc(*converted(*values)))

    return function


def _of_opencl(name: str) -> Any:
    def function(*values: Any) -> Any:
        return _result(opencl(name, *_reals(*values)))

    return function


def _to_integer(ufunc: Any) -> Any:
    def function(x: Any) -> Any:
        return int(x if np.result_type(x).kind in "biu" else ufunc(*_reals(x)))

    return function


def _enter(module: Any, name: str, function: Any) -> None:
    if hasattr(module, name):  # some came with later versions of Python
        stands_for(getattr(module, name))(function)


_SHARED = {
    name: name for name in "cos cosh exp isfinite isinf isnan log10 sin sinh sqrt tan tanh".split()
}
_SHARED |= {f"a{name}": f"arc{name}" for name in "cos cosh sin sinh tan tanh".split()}
for _name, _own in _SHARED.items():
    _enter(math, _name, _through(getattr(np, _own), _reals))
    _enter(cmath, _name, _through(getattr(np, _own), _complexes))
for _name in "cbrt copysign degrees exp2 expm1 fabs fmod log1p log2 nextafter radians".split():
    _enter(math, _name, _through(getattr(np, _name), _reals))
for _name in "atan2 erf erfc fma lgamma remainder".split():
    _enter(math, _name, _of_opencl(_name))
for _name in ("ceil", "floor", "trunc"):
    _enter(math, _name, _to_integer(getattr(np, _name)))
_enter(math, "gamma", _of_opencl("tgamma"))
_enter(math, "pow", _through(np.power, _reals))
_enter(cmath, "phase", _through(np.angle, _complexes))


def _logarithm(converted: Any) -> Any:
    def log(x: Any, base: Any = None) -> Any:
        if base is None:
            return _result(np.log(*converted(x)))
        x, base = converted(x, base)
        return _result(np.log(x) / np.log(base))

    return log


_enter(math, "log", _logarithm(_reals))
_enter(cmath, "log", _logarithm(_complexes))


@stands_for(math.hypot)
def hypot(*coordinates: Any) -> Any:
    first, *others = _reals(*coordinates)
    size = np.abs(first)
    for other in others:
        size = np.hypot(size, other)
    return _result(size)


@stands_for(math.dist)
def dist(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    (size,) = _reals(np.result_type(np.asarray(p), np.asarray(q)).type(0))
    for one, other in zip(p, q):  # noqa: B905
        x, y = _reals(one, other)
        size = np.hypot(size, x - y)
    return _result(size)


@stands_for(math.modf)
def modf(x: Any) -> Any:
    fraction, whole = np.modf(*_reals(x))
    return _result(fraction), _result(whole)


@stands_for(math.frexp)
def frexp(x: Any) -> Any:
    fraction, exponent = np.frexp(*_reals(x))
    return _result(fraction), int(exponent)


@stands_for(math.ldexp)
def ldexp(x: Any, i: Any) -> Any:
    return _result(np.ldexp(_reals(x)[0], np.int32(min(max(_integers(i)[0], -4096), 4096))))


@stands_for(math.ulp)
def ulp(x: Any) -> Any:
    size = np.abs(*_reals(x))
    step = np.spacing(size)
    below = size - np.nextafter(size, 0)
    return _result(size if np.isinf(size) else below if np.isinf(step) else step)


def _closeness(converted: Any) -> Any:
    def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
        a, b = converted(a, b)
        is_near = np.abs(a - b) <= np.fmax(rel_tol * np.fmax(np.abs(a), np.abs(b)), abs_tol)
        return bool((a == b) | is_near & np.isfinite(a) & np.isfinite(b))

    return isclose


_enter(math, "isclose", _closeness(_reals))
_enter(cmath, "isclose", _closeness(_complexes))


@stands_for(math.fsum)
def fsum(seq: Any) -> Any:
    """Neumaier's sum, in doubles: about twice as precise as those, though not exact."""
    total, lost = 0.0, 0.0
    for item in seq:
        value = float(item)
        new = total + value
        lost = lost + (total - new + value if abs(total) >= abs(value) else value - new + total)
        total = new
    return total + lost if np.isfinite(total) else total


@stands_for(math.prod)
def prod(iterable: Any, *, start: Any = 1) -> Any:
    if isinstance(iterable, np.ndarray):
        return start * np.prod(iterable, 0, np.result_type(iterable, start))
    for item in iterable:
        start = start * item
    return start


@stands_for(math.gcd)
def gcd(*integers: Any) -> Any:
    result = 0
    for value in _integers(*integers):
        result = int(np.gcd(result, value))
    return result


@stands_for(math.lcm)
def lcm(*integers: Any) -> Any:
    result = 1
    for value in _integers(*integers):
        result = int(np.lcm(result, value))
    return result


@stands_for(math.isqrt)
def isqrt(n: Any) -> Any:
    if _integers(n)[0] < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    # A double's root is at most one out.
    size = np.uint64(n)
    root = np.minimum(np.uint64(np.sqrt(np.float64(size))), 2**32 - 1)
    root = root - (root * root > size)
    return int(np.int64(root + (size - root * root > 2 * root)))


@stands_for(math.factorial)
def factorial(n: Any) -> Any:
    if _integers(n)[0] < 0:
        raise ValueError("factorial() not defined for negative values")
    if n >= len(_FACTORIALS):
        raise OverflowError("this factorial does not fit in 64 bits")
    return int(_FACTORIALS[int(n)])


def _product(a: Any, b: Any) -> Any:
    if (opencl("mul_hi", np.uint64(a), np.uint64(b)) != 0) | (a * b < 0):
        raise OverflowError("this count does not fit in 64 bits")
    return a * b


def _counts(n: Any, k: Any) -> Any:
    n, k = _integers(n, k)
    if (n < 0) | (k < 0):
        raise ValueError("n and k must be non-negative integers")
    return int(np.int64(n)), int(np.int64(k))


@stands_for(math.perm)
def perm(n: Any, k: Any = None) -> Any:
    n, k = _counts(n, n if k is None else k)
    count = int(k <= n)
    for i in range(k if k <= n else 0):
        count = _product(count, n - i)
    return count


@stands_for(math.comb)
def comb(n: Any, k: Any) -> Any:
    n, k = _counts(n, k)
    count = int(k <= n)
    for i in range(min(k, n - k)):
        # Dividing first keeps each step as small as its result.
        shared = gcd(count, i + 1)
        count = _product(count // shared, (n - i) // ((i + 1) // shared))
    return count


@stands_for(cmath.polar)
def polar(z: Any) -> Any:
    (z,) = _complexes(z)
    return _result(np.abs(z)), _result(np.angle(z))


@stands_for(cmath.rect)
def rect(r: Any, phi: Any) -> Any:
    r, phi = _reals(r, phi)
    return _result(pair(r * np.cos(phi), r * np.sin(phi)))
