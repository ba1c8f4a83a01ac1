"""Integer arithmetic that keeps track of each result's range, which most checks fall to."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.frontends.python.values import (
    INT64,
    Kind,
    Number,
    as_number,
    bounds,
    c_type,
    fits,
    is_known,
    limits,
)

WEAK = Kind(INT64, True)

_INT32 = np.dtype("i4")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}


def working_type(kind: Kind, *spans: tuple[int, int]) -> types.Scalar:
    """32 bits where those are enough: a vector holds twice as many."""
    return types.INT if all(fits(span, _INT32) for span in spans) else c_type(kind.dtype)


def settled(number: Number) -> Any:
    """A plain value, if it can only have one."""
    low, high = bounds(number)
    if number.linear is not None and not any(number.linear.keys() - {None}):
        low = high = number.linear.get(None, 0)
    if low != high or number.dtype.kind not in "biu":
        return number
    value = number.dtype.type(low)
    return value.item() if number.kind.is_weak else value


def arithmetic(sign: str, left: Any, right: Any, kind: Kind = WEAK) -> Any:
    """`+`, `-` or `*`. As in numpy, a result that does not fit wraps around."""
    work = _ARITHMETIC[sign]
    if is_known((left, right)) and kind.is_weak:
        return work(left, right)
    a, b = as_number(left), as_number(right)
    corners = [work(x, y) for x, y in itertools.product(bounds(a), bounds(b))]
    span, ctype = (min(corners), max(corners)), c_type(kind.dtype)
    if not fits(span, kind.dtype):
        # C's signed types must not overflow.
        unsigned = types.ULONG if ctype.size > 4 else types.UINT
        result = trees.op(sign, trees.cast(unsigned, a.node), trees.cast(unsigned, b.node))
        return settled(
            Number(
                kind,
                trees.cast(ctype, result),
                linear=_linear(sign, a, b) if kind.is_weak else None,
            )
        )
    ctype = working_type(kind, span, bounds(a), bounds(b))
    node = trees.op(sign, trees.cast(ctype, a.node), trees.cast(ctype, b.node))
    return settled(Number(kind, node, None, span, _linear(sign, a, b)))


def _linear(sign: str, a: Number, b: Number) -> dict[ir.Variable | None, int] | None:
    if a.linear is None or b.linear is None:
        return None
    terms: collections.Counter[ir.Variable | None] = collections.Counter()
    if sign == "*":
        if a.linear.keys() <= {None}:
            a, b = b, a
        assert a.linear is not None and b.linear is not None
        if not b.linear.keys() <= {None}:
            return None
        terms.update({name: factor * b.linear.get(None, 0) for name, factor in a.linear.items()})
    else:
        terms.update(a.linear)
        (terms.update if sign == "+" else terms.subtract)(b.linear)
    return {name: factor for name, factor in terms.items() if factor}


def add(left: Any, right: Any) -> Any:
    return arithmetic("+", left, right)


def subtract(left: Any, right: Any) -> Any:
    return arithmetic("-", left, right)


def multiply(*factors: Any) -> Any:
    product: Any = 1
    for factor in factors:
        product = arithmetic("*", product, factor)
    return product


def extreme(name: str, left: Any, right: Any, kind: Kind = WEAK) -> Any:
    """`min` or `max`."""
    choose = min if name == "min" else max
    spans = bounds(left), bounds(right)
    for one, other in ((0, 1), (1, 0)):
        if spans[one][1] <= spans[other][0]:
            return (left, right)[one if name == "min" else other]
    ctype = working_type(kind, *spans)
    node = builtins.call(name, *(trees.cast(ctype, as_number(side).node) for side in (left, right)))
    span = (choose(spans[0][0], spans[1][0]), choose(spans[0][1], spans[1][1]))
    return Number(kind, trees.cast(working_type(kind, span), node), None, span)


def divide(sign: str, left: Any, right: Any, kind: Kind = WEAK) -> Any:
    """`/` or `%`, where `left` is not negative and `right` is positive."""
    if is_known((left, right)) and kind.is_weak:
        return left // right if sign == "/" else left % right
    (low, high), (least, most) = bounds(left), bounds(right)
    if (sign, least, most) == ("/", 1, 1) or (sign == "%" and high < least):
        return left
    ctype = working_type(kind, (low, high), (least, most))
    node = trees.op(sign, *(trees.cast(ctype, as_number(side).node) for side in (left, right)))
    span = (max(low, 0) // most, high // max(least, 1)) if sign == "/" else (0, min(high, most - 1))
    return settled(Number(kind, trees.cast(working_type(kind, span), node), None, span))


def floored(sign: str, left: Any, right: Any, kind: Kind) -> Any:
    """Python's `//` as `/`, or its `%`, where `right` is positive. Each is used more than once."""
    (low, high), (least, most) = bounds(left), bounds(right)
    if least == most and least.bit_count() == 1:
        if sign == "%":
            return bitwise("&", left, least - 1, kind)
        return shifted(">>", left, least.bit_length() - 1, kind)
    ctype = working_type(kind, (low, high), (least, most))
    a, b = (trees.cast(ctype, as_number(side).node) for side in (left, right))
    # For a negative `a`, ~a is not negative, and floor(a / b) is ~(~a / b).
    flip = trees.op(">>", a, 8 * ctype.size - 1)
    natural = trees.op(sign, trees.op("^", a, flip), b)
    node, span = trees.op("^", natural, flip), (low // least, max(high // least, high // most))
    if sign == "%":
        node, span = trees.op("+", node, trees.op("&", b, flip)), (0, most - 1)
    return settled(Number(kind, trees.cast(working_type(kind, span), node), None, span))


def bitwise(sign: str, left: Any, right: Any, kind: Kind) -> Any:
    """`&`, `|` or `^`."""
    natural = [high for low, high in (bounds(left), bounds(right)) if low >= 0]
    span = limits(kind.dtype)
    if natural and sign == "&":
        span = (0, min(natural))
    elif len(natural) == 2:
        span = (0, (1 << max(natural).bit_length()) - 1)
    ctype = working_type(kind, span)
    node = trees.op(sign, *(trees.cast(ctype, as_number(side).node) for side in (left, right)))
    return Number(kind, node, None, span)


def shifted(sign: str, value: Any, count: Any, kind: Kind) -> Any:
    """`<<` or `>>`, by fewer places than the dtype has."""
    work = operator.lshift if sign == "<<" else operator.rshift
    corners = [work(end, places) for end in bounds(value) for places in bounds(count)]
    span = (min(corners), max(corners))
    span = span if fits(span, kind.dtype) else limits(kind.dtype)
    ctype = working_type(kind, span, bounds(value), (0, 1 << max(bounds(count)[1] - 1, 0)))
    if sign == "<<":  # C's signed types must not overflow
        ctype = types.ULONG if ctype.size > 4 else types.UINT
    node = trees.op(sign, *(trees.cast(ctype, as_number(side).node) for side in (value, count)))
    if span == limits(kind.dtype):
        return Number(kind, trees.cast(c_type(kind.dtype), node))
    return Number(kind, trees.cast(working_type(kind, span), node), None, span)


def compare(sign: str, left: Any, right: Any) -> ir.Node | bool:
    """Exactly, whatever the two dtypes."""
    a, b = as_number(left), as_number(right)
    low, high = bounds(a)[0] - bounds(b)[1], bounds(a)[1] - bounds(b)[0]
    test = {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "==": operator.eq,
        "!=": operator.ne,
    }[sign]
    if len(answers := {test(gap, 0) for gap in (low, high, min(max(0, low), high))}) == 1:
        return bool(answers.pop())
    is_signed = fits(bounds(a), INT64) and fits(bounds(b), INT64)
    ctype = working_type(WEAK, bounds(a), bounds(b)) if is_signed else types.ULONG
    if ctype != types.INT and all(fits(bounds(side), np.dtype("u4")) for side in (a, b)):
        ctype = types.UINT
    node = trees.op(sign, trees.cast(ctype, a.node), trees.cast(ctype, b.node))
    for side, gap in ((a, -1), (b, 1)):
        if not is_signed and bounds(side)[0] < 0:
            node = trees.op(
                "?", trees.op("<", side.node, 0), as_number(bool(test(gap, 0))).node, node
            )
    return node
