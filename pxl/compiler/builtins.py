"""OpenCL's own functions and constants, as far as their types are known here."""

from __future__ import annotations

import re

from pxl.compiler import ir, types
from pxl.compiler.elements import SCALARS
from pxl.compiler.types import (
    BOOL,
    DOUBLE,
    FLOAT,
    INDEX,
    INT,
    LONG,
    UINT,
    ULONG,
    UNKNOWN,
    Scalar,
    Type,
)

CHEAP = frozenset(
    "abs ceil clamp copysign fabs floor fma fmax fmin isfinite isinf isnan mad max min rint "
    "signbit trunc PXL_MAX PXL_MIN".split()
)
"""Those that take an instruction or two."""

_OF_REALS = frozenset(
    """acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cbrt ceil clamp copysign
    cos cosh cospi degrees erf erfc exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod hypot
    lgamma log log10 log1p log2 logb mad max maxmag min minmag mix nextafter pow powr radians
    remainder rint round rsqrt sign sin sinh sinpi smoothstep sqrt step tan tanh tanpi tgamma
    trunc""".split()
)
_OF_INTEGERS = frozenset(
    """abs abs_diff add_sat clamp clz hadd mad24 mad_hi mad_sat max min mul24 mul_hi popcount rhadd
    rotate sub_sat""".split()
)
_TESTS = frozenset("isfinite isinf isnan isnormal signbit".split())
_WITH_AN_INT = frozenset("ldexp pown rootn".split())
_ROUGH = re.compile(
    r"(native|half)_(cos|divide|exp|exp2|exp10|log|log2|log10|powr|recip|r?sqrt|sin|tan)"
)
_CONVERSION = re.compile(r"(?:convert|as)_([a-z]+)(_sat)?(_rt[ezpn])?")
_CONSTANTS = {
    FLOAT: r"INFINITY|NAN|MAXFLOAT|HUGE_VALF|FLT_(MAX|MIN|EPSILON)|M_\w+_F",
    DOUBLE: r"HUGE_VAL|DBL_(MAX|MIN|EPSILON)"
    r"|M_(E|LOG2E|LOG10E|LN2|LN10|([12]_)?(SQRT)?PI(_[24])?|SQRT(1_)?2)",
    INT: r"(INT|U?SHRT|[US]?CHAR)_(MAX|MIN)|true|false",
    UINT: "UINT_MAX",
    LONG: "LONG_M(AX|IN)",
    ULONG: "ULONG_MAX",
}


def constant_type(name: str) -> Type:
    return next((kind for kind, names in _CONSTANTS.items() if re.fullmatch(names, name)), UNKNOWN)


def overload(name: str, given: list[Type]) -> tuple[list[Scalar], Scalar] | None:
    """The parameters and the result of the function that a call means, if it is pure and known."""
    kinds = [kind for kind in given if isinstance(kind, Scalar)]
    if not kinds or len(kinds) < len(given):
        return None
    if (conversion := _CONVERSION.fullmatch(name)) and conversion[1] in SCALARS:
        return ([INT if kinds[0] == BOOL else kinds[0]], Scalar(conversion[1]))
    if name in ("PXL_MIN", "PXL_MAX") and isinstance(kind := types.common(*kinds), Scalar):
        return [kind] * 2, kind
    if name in _WITH_AN_INT and kinds[0].is_real:
        return [kinds[0], INT], kinds[0]
    if len(reals := {kind for kind in kinds if kind.is_real}) == 1:
        kind = reals.pop()
        if name in _OF_REALS or name in _TESTS or _ROUGH.fullmatch(name):
            return [kind] * len(kinds), BOOL if name in _TESTS else kind
    elif not reals and name in _OF_INTEGERS:
        kinds = [INT if kind == INDEX else kind for kind in kinds]
        if len(set(kinds)) > 1 or BOOL in kinds:
            kinds = [kind if kind.size >= 4 else INT for kind in kinds]
        if len(set(kinds)) == 1:
            unsigned = Scalar("u" + kinds[0].name.removeprefix("u"))
            return kinds, unsigned if name.startswith("abs") else kinds[0]
    return None


def call(name: str, *arguments: ir.Node) -> ir.Call:
    found = overload(name, [argument.type for argument in arguments])
    return ir.Call(name, arguments, found[1] if found else UNKNOWN)


def is_pure(node: ir.Call) -> bool:
    return node.helper is None and node.kind != UNKNOWN
