"""numpy's conversions and ufuncs, on single numbers. The longer ones are in `library/`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler import builtins, ir, types
from pxl.compiler.frontends.python import integers, library
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    Kind,
    Number,
    Refusal,
    as_number,
    bounds,
    c_type,
    describe,
    fits,
    is_number,
    joined,
    kind_of,
    limits,
)
from pxl.compiler.trees import cast, op

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_LOGICAL = {"logical_and": "&&", "logical_or": "||", "logical_xor": "!=", "logical_not": "!"}
_OF_BOOLS = {
    "add": "||",
    "multiply": "&&",
    "maximum": "||",
    "minimum": "&&",
    "fmax": "||",
    "fmin": "&&",
    "invert": "!",
}
_OF_BOOLS |= {"bitwise_and": "&&", "bitwise_or": "||", "bitwise_xor": "!="}
_IN_OPENCL = """cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fmax fmin fmod hypot
    isfinite isinf isnan log log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc""".split()
_OF_REALS = {
    **{name: name for name in _IN_OPENCL},
    **{f"arc{name}": f"a{name}" for name in "cos cosh sin sinh tan tan2 tanh".split()},
    "absolute": "fabs",
    "power": "pow",
}
_NEED_HALVES = ("nextafter", "spacing")
"""For all others, a float16 is worked on as a float32."""
_MAX_MULTIPLIED = 16


def truth(value: Any) -> ir.Node | bool:
    if not isinstance(value, Number):
        return bool(value)
    if value.dtype.kind in "iu":
        return integers.compare("!=", value, 0)
    if value.node.type == types.BOOL:
        return value.node
    return (
        op("||", op("!=", value.node, 0), op("!=", value.imag, 0))
        if value.imag
        else op("!=", value.node, 0)
    )


def boolean(test: ir.Node | bool, is_weak: bool = False) -> Any:
    if isinstance(test, bool):
        return test if is_weak else np.bool_(test)
    return Number(Kind(BOOL, is_weak), test)


def typed(value: Any) -> ir.Node:
    """Its node, in just the C type of its dtype."""
    number = as_number(value)
    return cast(c_type(number.dtype), number.node)


def convert(b: Builder, value: Any, to: DType | Kind, may_wrap: bool = False) -> Any:
    """As `astype` does. But a Python integer must fit, unless it `may_wrap`."""
    kind = to if isinstance(to, Kind) else Kind(to)
    dtype, ctype = kind.dtype, c_type(kind.dtype)
    if not is_number(value):
        raise Refusal(f"this needs one number, not {describe(value)}")
    if not isinstance(value, Number):
        return _convert_known(value, kind, may_wrap)
    given = value.dtype
    if given == dtype:
        return attrs.evolve(value, kind=kind)
    if dtype.kind == "b":
        return boolean(truth(value), kind.is_weak)
    if given.kind in "mM" and dtype.kind in "mM":
        return b.call(library.FUNCTIONS["in_units"], value, dtype)
    if dtype == np.float16 and value.kind.is_weak:  # as a constant would be, so that == agrees
        return Number(kind, typed(b.call(library.FUNCTIONS["to_half"], value)))
    if dtype.kind in "fc":
        imag = (
            cast(ctype, value.imag or as_number(np.float32(0)).node) if dtype.kind == "c" else None
        )
        return Number(kind, cast(ctype, (dtype == FLOAT64 and value.wide) or value.node), imag)
    if given.kind in "fc":
        return Number(kind, _truncated(b, value.node, ctype))
    if fits(bounds(value), dtype):
        node = cast(types.INT, value.node) if given.kind == "b" else value.node
        return Number(kind, node, None, bounds(value), value.linear)
    if value.kind.is_weak and not (may_wrap or b.is_trusted):
        value = b.let(value)
        for sign, limit in zip((">=", "<="), limits(dtype), strict=True):
            if (test := integers.compare(sign, value, limit)) is not True:
                reason = f"OverflowError: the Python integer {{}} does not fit in {dtype}"
                b.fail(reason, test or None, value.node)
    return Number(kind, cast(ctype, value.node))


def _truncated(b: Builder, real: ir.Node, ctype: types.Scalar) -> ir.Node:
    """C leaves a value that does not fit undefined, and could then drop the check of an index.

    Here it saturates, at 32 bits or 64, and NaN is 0. A negative one wraps around, as in numpy.
    """
    if ctype.size == 8:  # NVIDIA's own conversion gives the sign bit for NaN
        real = b.held(real)
        real = b.held(op("?", op("==", real, real), real, 0))
    if ctype == types.ULONG:
        wrapped = cast(ctype, builtins.call("convert_long_sat", real))
        return op("?", op("<", real, 0), wrapped, builtins.call("convert_ulong_sat", real))
    through = "int" if ctype.size < 4 or ctype == types.INT else "long"
    return cast(ctype, builtins.call(f"convert_{through}_sat", real))


def _convert_known(value: Any, kind: Kind, may_wrap: bool) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            if may_wrap or isinstance(value, np.generic | complex):
                result = np.asarray(value).astype(kind.dtype)[()]
            else:
                result = np.array(value, kind.dtype)[()]
    except (OverflowError, ValueError, TypeError) as error:
        raise Refusal(f"{type(error).__name__}: {error}") from None
    return result.item() if kind.is_weak else result


def select(b: Builder, test: ir.Node | bool, one: Any, other: Any, kind: Kind | None = None) -> Any:
    kind = kind or joined(kind_of(one), kind_of(other))
    if kind == Kind(UINT64, True) and min(bounds(one)[0], bounds(other)[0]) < 0:
        kind = integers.WEAK
    if isinstance(test, bool):
        return convert(b, one if test else other, kind)
    x, y = (as_number(convert(b, side, kind, may_wrap=True)) for side in (one, other))
    if x.imag and y.imag:
        test = b.held(test)
        return Number(kind, op("?", test, x.node, y.node), op("?", test, x.imag, y.imag))
    ctype, span = c_type(kind.dtype), None
    if kind.dtype.kind in "iu":
        span = (min(bounds(x)[0], bounds(y)[0]), max(bounds(x)[1], bounds(y)[1]))
        ctype = integers.working_type(kind, span)
    return Number(kind, op("?", test, cast(ctype, x.node), cast(ctype, y.node)), None, span)


def loop_kinds(ufunc: np.ufunc, kinds: Sequence[Kind], is_operator: bool) -> list[Kind]:
    """What numpy converts the operands to, and then what it gives."""
    is_weak = is_operator and all(kind.is_weak for kind in kinds)
    given: list[Any] = [
        type(k.operand) if k.is_weak and k.dtype != BOOL else k.dtype for k in kinds
    ]
    if all(kind.is_weak for kind in kinds):
        counts = is_weak and ufunc.__name__ not in _BITWISE  # to Python, True + True is 2
        given = [INT64 if counts and kind.dtype == BOOL else kind.dtype for kind in kinds]
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        names = " and ".join(str(kind.dtype) for kind in kinds)
        raise Refusal(f"numpy has no {ufunc.__name__} for {names}: convert with astype") from None
    return [Kind(dtype, is_weak) for dtype in dtypes]


def apply(b: Builder, ufunc: np.ufunc, values: Sequence[Any], is_operator: bool = False) -> Any:
    """If it `is_operator`, two of Python's own numbers give another."""
    name, kinds = ufunc.__name__, [kind_of(value) for value in values]
    is_weak = is_operator and all(kind.is_weak for kind in kinds)
    if name in _COMPARISONS and all(kind.dtype.kind in "biu" for kind in kinds):
        return boolean(integers.compare(_COMPARISONS[name], *map(b.let, values)), is_weak)
    if name in _LOGICAL:
        return boolean(op(_LOGICAL[name], *(as_number(boolean(truth(v))).node for v in values)))
    if is_weak and joined(*kinds).dtype == UINT64 and name != "divide":
        kinds = [_for_huge(name, values)] * len(values)
        values = [convert(b, value, kinds[0], may_wrap=True) for value in values]
    loop = loop_kinds(ufunc, kinds, is_operator)
    if name == "power" and is_weak and not isinstance(values[1], Number) and values[1].real < 0:
        loop = [joined(kind, Kind(FLOAT64, True)) for kind in loop]  # to Python, 2 ** -1 is 0.5
    given = [convert(b, value, kind) for value, kind in zip(values, loop, strict=False)]
    name = "power" if name == "float_power" else name
    result = _direct(b, name, given, loop[-1]) if ufunc.nout == 1 else None
    if result is None:
        result = _from_library(b, name, given)
    if ufunc.nout > 1:
        return tuple(convert(b, r, k, True) for r, k in zip(result, loop[ufunc.nin :], strict=True))
    result = convert(b, result, loop[-1], may_wrap=True)
    if name in _ARITHMETIC and (wide := getattr(values[0], "wide", None)) and loop[-1] == kinds[0]:
        wide = op(_ARITHMETIC[name], wide, as_number(convert(b, values[1], FLOAT64)).node)
        return Number(loop[-1], cast(types.FLOAT, wide), wide=wide)
    return result


def _for_huge(name: str, values: Sequence[Any]) -> Kind:
    """For Python integers, of which one may need all 64 bits.

    Either kind gives a sum or a product the right low bits, so a hash that masks them is exact.
    """
    is_natural = all(bounds(value)[0] >= 0 for value in values)
    is_unsigned = is_natural and name not in ("subtract", "negative", "invert")
    return Kind(UINT64 if is_unsigned or name == "bitwise_and" else INT64, True)


def _from_library(b: Builder, name: str, values: list[Any]) -> Any:
    dtypes = [kind_of(value).dtype for value in values]
    chosen = next((dtype for dtype in dtypes if dtype.kind in "mM"), dtypes[0])
    if (function := library.ufunc_for(name, chosen)) is None:
        raise Refusal(f"{name} of {chosen} is not among the functions that compile")
    if name not in _NEED_HALVES:
        dtypes = [FLOAT32 if dtype == np.float16 else dtype for dtype in dtypes]
    return b.call(function, *(convert(b, *each) for each in zip(values, dtypes, strict=True)))


def _direct(b: Builder, name: str, values: list[Any], result: Kind) -> Any:
    """For what takes an operator or two, and otherwise None."""
    letters = {kind_of(value).dtype.kind for value in values}
    if name == "positive" or (name == "conjugate" and "c" not in letters):
        return values[0]
    if name == "square":
        return apply(b, np.multiply, [b.let(values[0])] * 2)
    if (
        name == "power"
        and not isinstance(values[1], Number)
        and (found := _power(b, *values)) is not None
    ):
        return found
    if letters == {"b"} and name in _OF_BOOLS:
        return boolean(op(_OF_BOOLS[name], *(as_number(value).node for value in values)))
    if letters <= set("iu"):
        return _of_integers(b, name, values, result)
    nodes = [typed(value) for value in values]
    if letters == {"f"}:
        if sign := (_ARITHMETIC | _COMPARISONS | {"divide": "/", "negative": "-"}).get(name):
            return Number(result, ir.Operation(sign, tuple(nodes)))
        if name in _OF_REALS:
            return Number(result, builtins.call(_OF_REALS[name], *nodes))
    return None


def _of_integers(b: Builder, name: str, values: list[Any], result: Kind) -> Any:
    first, last, ctype = values[0], values[-1], c_type(result.dtype)
    if name == "negative":
        return integers.arithmetic("-", 0, first, result)
    if name in _ARITHMETIC:
        return integers.arithmetic(_ARITHMETIC[name], first, last, result)
    if name in ("minimum", "maximum", "fmin", "fmax"):
        return integers.extreme(name.removeprefix("f")[:3], first, last, result)
    if name == "absolute" and bounds(first)[0] >= 0:
        return first
    if name in ("floor_divide", "remainder") and bounds(last)[0] > 0:
        sign = "/" if name == "floor_divide" else "%"
        if bounds(first)[0] >= 0:
            return integers.divide(sign, first, last, result)
        return integers.floored(sign, b.let(first), b.let(last), result)
    if name in _BITWISE:
        return integers.bitwise(_BITWISE[name], first, last, result)
    if name.endswith("_shift") and bounds(last)[0] >= 0 and bounds(last)[1] < 8 * ctype.size:
        return integers.shifted("<<" if name == "left_shift" else ">>", first, last, result)
    return Number(result, cast(ctype, op("~", typed(first)))) if name == "invert" else None


def _power(b: Builder, base: Any, exponent: Any) -> Any:
    """A constant power, by multiplying where that is about as exact."""
    is_integer = kind_of(base).dtype.kind in "iu"
    if exponent == 0.5:
        return apply(b, np.sqrt, [base])
    if (
        exponent.imag
        or not abs(exponent) <= _MAX_MULTIPLIED
        or exponent.real % 1
        or (is_integer and exponent.real < 0)
    ):
        return None
    count, product, base = abs(int(exponent.real)), None, b.let(base)
    if exponent.real < 0 and count > 1:  # the product could overflow where its reciprocal would not
        base = b.let(apply(b, np.divide, [1, base]))
    for bit in bin(count)[2:] if count else "":
        product = base if product is None else apply(b, np.square, [product])
        product = (
            apply(b, np.multiply, [product, base])
            if bit == "1" and product is not base
            else product
        )
    return (
        1 if product is None else apply(b, np.divide, [1, product]) if exponent == -1 else product
    )
