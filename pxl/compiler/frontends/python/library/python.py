"""Python's built-ins, and `operator`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, stands_for
from pxl.compiler.frontends.python.library.elementwise import power_of_ten
from pxl.compiler.frontends.python.library.intrinsics import is_python, opencl

_OPERATORS: dict[Any, Callable[..., Any]] = {
    operator.add: lambda a, b: a + b,
    operator.sub: lambda a, b: a - b,
    operator.mul: lambda a, b: a * b,
    operator.truediv: lambda a, b: a / b,
    operator.floordiv: lambda a, b: a // b,
    operator.mod: lambda a, b: a % b,
    operator.pow: lambda a, b: a**b,
    operator.matmul: lambda a, b: a @ b,
    operator.lshift: lambda a, b: a << b,
    operator.rshift: lambda a, b: a >> b,
    operator.and_: lambda a, b: a & b,
    operator.or_: lambda a, b: a | b,
    operator.xor: lambda a, b: a ^ b,
    operator.lt: lambda a, b: a < b,
    operator.le: lambda a, b: a <= b,
    operator.gt: lambda a, b: a > b,
    operator.ge: lambda a, b: a >= b,
    operator.eq: lambda a, b: a == b,
    operator.ne: lambda a, b: a != b,
    operator.contains: lambda a, b: b in a,
    operator.neg: lambda a: -a,
    operator.pos: lambda a: +a,
    operator.invert: lambda a: ~a,
    operator.inv: lambda a: ~a,
    operator.abs: lambda a: abs(a),
    operator.not_: lambda a: not a,
    operator.truth: lambda a: bool(a),
}
for _function, _own in _OPERATORS.items():
    stands_for(_function)(_own)


@stands_for(operator.index)
def index(a: Any) -> Any:
    if np.result_type(a).kind not in "biu":
        raise Unsupported("this takes an integer: convert with int()")
    return int(a)


@stands_for(divmod)
def divide(a: Any, b: Any) -> Any:
    return a // b, a % b


@stands_for(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    base, exp, mod = index(base), index(exp), index(mod)
    if (exp < 0) | (mod == 0):
        raise ValueError("pow() with a modulus needs one that is not 0, and no negative exponent")
    size = np.uint64(abs(mod))
    factor, product = np.uint64(base % abs(mod)), 1 % size
    while exp > 0:
        if exp & 1:
            product = _product_modulo(product, factor, size)
        factor, exp = _product_modulo(factor, factor, size), exp >> 1
    return int(np.int64(product)) % mod


def _product_modulo(a: Any, b: Any, size: Any) -> Any:
    if size <= 2**32:
        return a * b % size
    total = np.uint64(0)
    while b > 0:  # by doubling, since the product would not fit
        total = (total + a) % size if b & 1 else total
        a, b = 2 * a % size, b >> 1
    return total


@stands_for(round)
def rounded(number: Any, ndigits: Any = None) -> Any:
    kind = np.result_type(number).kind
    if kind not in "biuf" or isinstance(number, np.ndarray):
        raise Unsupported("round takes one real number: use np.round")
    if ndigits is None:
        return int(np.rint(number) if kind == "f" else number)
    if not is_python(number):
        return np.round(number, ndigits)
    if kind != "f":
        return int(np.round(int(number), ndigits))
    # Python rounds the exact value. So what the product has lost decides what looks like a tie.
    value, scale = np.float64(number), power_of_ten(abs(ndigits))
    scaled = value * scale if ndigits >= 0 else value / scale
    lost = (
        opencl("fma", value, scale, -scaled)
        if ndigits >= 0
        else opencl("fma", -scaled, scale, value)
    )
    whole = np.rint(scaled)
    whole = (
        np.rint(scaled + np.copysign(0.25, lost))
        if (abs(whole - scaled) == 0.5) & (lost != 0)
        else whole
    )
    result = whole / scale if ndigits >= 0 else whole * scale
    return float(result if abs(scaled) < 2.0**53 else value)
