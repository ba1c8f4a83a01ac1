"""Values in vector code: the C for converting, comparing and combining them."""

from __future__ import annotations

from typing import NamedTuple

from pxl.compiler import ir, types
from pxl.compiler.types import BOOL, HALF, INDEX, INT, LONG, Scalar

MASK = "pxl_ints"
"""The type of a truth value that varies. Each lane is 0 or -1."""


class Unsuited(Exception):
    """The task has something that cannot be written with vectors."""


class Value(NamedTuple):
    """Its `text` needs no further brackets, and has no effects."""

    text: str
    type: types.Type
    varies: bool = False
    first: str = ""
    """If its lanes are evenly spaced: the first one, as a scalar."""
    stride: int = 0

    @property
    def node(self) -> ir.Node:
        """For the scalar printer: itself, or its lane `pxl_lane`."""
        if not self.varies:
            return ir.Opaque((self.text,), self.type)
        if self.first:
            return ir.Opaque((f"({self.first} + pxl_lane * {self.stride})",), self.type)
        lane = f"{self.text}[pxl_lane]"
        return ir.Opaque((f"({lane} != 0)" if self.type == BOOL else lane,), self.type)


def scalar(kind: types.Type) -> Scalar:
    if not isinstance(kind, Scalar) or kind == HALF:
        raise Unsuited
    return INT if kind == INDEX else kind


def vector_type(kind: types.Type) -> str:
    return MASK if kind == BOOL else f"pxl_{scalar(kind).name}s"


def converted(value: Value, to: types.Type) -> Value:
    given, kind = scalar(value.type), scalar(to)
    if given == kind:
        return value
    if not value.varies:
        return Value(f"(({kind.name}){value.text})", kind)
    if kind == BOOL:
        return truth(f"({value.text} != ({given.name})0)", given)
    text = f"PXL_CONVERT({'-' if given == BOOL else ''}{value.text}, {vector_type(kind)})"
    if LONG in (given, kind) and (given.is_real or kind.is_real):
        text = f"pxl_as_{vector_type(kind)}({value.text})"
    # An unsigned value may wrap around between two lanes, which a wider one would show.
    is_even = not kind.is_real and kind.size >= 4 and (given.is_signed or kind.size == given.size)
    if value.first and is_even:
        return Value(text, kind, True, f"(({kind.name}){value.first})", value.stride)
    return Value(text, kind, True)


def spread(value: Value, kind: types.Type | None = None) -> str:
    """As a vector, even if it is the same in all lanes."""
    value = converted(value, kind or value.type)
    if value.varies:
        return value.text
    return f"(({vector_type(value.type)})({'-(int)' if value.type == BOOL else ''}{value.text}))"


def truth(comparison: str, compared: Scalar) -> Value:
    """Comparing vectors gives integers that are as wide as they are."""
    return Value(
        comparison if compared.size == 4 else f"PXL_CONVERT({comparison}, {MASK})", BOOL, True
    )


def chosen(mask: str, one: str, other: str, kind: types.Type) -> str:
    size = 4 if kind == BOOL else scalar(kind).size
    if size != 4:
        mask = f"PXL_CONVERT({mask}, {vector_type(types.scalar(f'i{size}'))})"
    return f"({mask} ? {one} : {other})"


def unary(sign: str, value: Value) -> Value:
    kind = BOOL if sign == "!" else types.common(value.type)
    value = converted(value, kind)
    return Value(
        f"({'~' if sign == '!' and value.varies else sign}{value.text})", kind, value.varies
    )


def binary(sign: str, left: Value, right: Value, known: tuple[int | None, int | None]) -> Value:
    """`known` has the value of each operand that is a constant."""
    is_logical = sign in ir.LOGICAL or (sign in ("&", "|", "^") and left.type == right.type == BOOL)
    kind = (
        BOOL
        if is_logical
        else types.common(*[left.type, right.type][: 1 if sign in ("<<", ">>") else 2])
    )
    left, right = converted(left, kind), converted(right, kind)
    if not (left.varies or right.varies):
        return Value(f"({left.text} {sign} {right.text})", BOOL if sign in ir.COMPARISONS else kind)
    text = f"({spread(left)} {sign[0] if is_logical else sign} {spread(right)})"
    if sign in ir.COMPARISONS:
        return truth(text, scalar(kind))
    stride = None
    if all(side.first or not side.varies for side in (left, right)) and types.is_integer(kind):
        if sign in ("+", "-"):
            stride = left.stride + (right.stride if sign == "+" else -right.stride)
        elif sign == "*" and (factor := known[0] if right.varies else known[1]) is not None:
            stride = (left.stride + right.stride) * factor
    if stride is None or abs(stride) >= 2**24:
        return Value(text, kind, True)
    first = f"({left.first or left.text} {sign} {right.first or right.text})"
    return Value(text, kind, True, first, stride) if stride else Value(first, kind)
