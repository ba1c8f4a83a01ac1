"""The types of values: their names, the maths functions, and what mixing them gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pxl.compiler.frontends.comprehensions.syntax import Mistake, Node

DType: TypeAlias = np.dtype[Any]

TYPES: dict[str, DType] = {
    **{f"{u}int{bits}": np.dtype(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
    **{name: np.dtype("f4") for name in ("float", "float32")},
    **{name: np.dtype("f8") for name in ("double", "float64")},
    "bool": np.dtype("?"),
    "byte": np.dtype("u1"),
    "int": np.dtype("i4"),
}
BOOL, INT, FLOAT = TYPES["bool"], TYPES["int"], TYPES["float"]

_ONE_ARGUMENT = """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc exp exp10 exp2
    expm1 fabs floor lgamma log log10 log1p log2 rint round rsqrt sin sinh sinpi sqrt tan tanh
    tgamma trunc"""
_TWO_ARGUMENTS = "atan2 copysign fdim fmax fmin fmod hypot pow remainder"

ANY_TYPE = {"abs": 1, "min": 2, "max": 2}
TESTS = {"isfinite": 1, "isinf": 1, "isnan": 1}
FUNCTIONS = {
    **dict.fromkeys(_ONE_ARGUMENT.split(), 1),
    **dict.fromkeys(_TWO_ARGUMENTS.split(), 2),
    "fma": 3,
    **ANY_TYPE,
    **TESTS,
}
"""How many arguments each takes."""

COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
LOGICAL = {"&&", "||", "!"}


class Type(NamedTuple):
    dtype: DType
    weak: bool = False
    """True for a literal, which takes the type of what it meets. `2.0 / N` is weak too."""


def common(types: Iterable[Type]) -> Type:
    """The type that holds them all, except that any real type wins over integers, as in C."""
    types = list(types)
    deciding = [t for t in types if t.dtype.kind == "f"] or types
    firm = [t.dtype for t in deciding if not t.weak]
    if not firm:
        return deciding[0]
    dtype = functools.reduce(np.promote_types, firm)
    return Type(widened(dtype) if len(firm) < len(deciding) else dtype)


def widened(dtype: DType) -> DType:
    """Arithmetic has at least 32 bits."""
    return INT if dtype.itemsize < 4 else dtype


def operand_type(node: Node, types: Mapping[Node, Type]) -> Type:
    """What an operator or function converts its operands to."""
    dtype, weak = common(types[operand] for operand in node.operands)
    if node.kind == "function" and node.text not in ANY_TYPE and dtype.kind != "f":
        return Type(FLOAT, weak=True)
    return Type(widened(dtype), weak and dtype.kind == "f")


def annotate(node: Node, tensors: Mapping[str, DType], types: dict[Node, Type]) -> None:
    """Enters the type of `node`, and of all within it, in `types`."""
    for operand in node.operands:
        annotate(operand, tensors, types)
    if node.kind == "number":
        types[node] = _number(node)
    elif node.kind in ("size", "index"):
        types[node] = Type(INT)
    elif node.kind in ("read", "cast"):
        types[node] = Type((tensors if node.kind == "read" else TYPES)[node.text])
    elif node.kind == "choice":
        types[node] = common(types[operand] for operand in node.operands[1:])
    elif node.text in COMPARISONS or node.text in LOGICAL or node.text in TESTS:
        types[node] = Type(BOOL)
    else:
        types[node] = operand_type(node, types)


def _number(node: Node) -> Type:
    if not node.text.isdigit():
        if math.isfinite(float(node.text.removesuffix("f"))):
            return Type(FLOAT, weak=not node.text.endswith("f"))
    elif (value := int(node.text)) < 2**64:
        name = "int32" if value < 2**31 else "int64" if value < 2**63 else "uint64"
        return Type(TYPES[name], weak=value < 2**31)
    raise Mistake(node.place, "this number is too large")
