"""The types of values, and C's rules for mixing them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import DTypeLike

from pxl.compiler.elements import SCALARS, Element, c_name

if TYPE_CHECKING:
    from pxl.compiler.ir import Node


class Scalar(NamedTuple):
    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return SCALARS.get(self.name, SCALARS["int"])

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def is_real(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"


@attrs.frozen
class Compound:
    """A record or one of OpenCL's vectors. With no `parts`, pxl knows only its name, if that."""

    name: str
    parts: tuple[tuple[str, Type], ...] = ()


@attrs.frozen
class Array:
    """Without a `length` it is a pointer."""

    element: Type
    length: Node | None = None


Type: TypeAlias = Scalar | Compound | Array

BOOL, UCHAR, INT, UINT, LONG, ULONG = map(Scalar, "bool uchar int uint long ulong".split())
HALF, FLOAT, DOUBLE = map(Scalar, ("half", "float", "double"))
INDEX = Scalar("pxl_index")
"""The type of extents: an `int`, unless an array of the call is too large for that."""
UNKNOWN, VOID = Compound(""), Compound("void")


def scalar(dtype: DTypeLike) -> Scalar:
    return Scalar(c_name(dtype))


def of_dtype(dtype: np.dtype[Any], name: str = "") -> Type:
    if dtype.subdtype:
        inner = of_dtype(dtype.base)
        for _ in dtype.shape:
            inner = Array(inner)
        return inner
    if dtype.names:
        return Compound(name, tuple((field, of_dtype(dtype[field])) for field in dtype.names))
    if dtype.kind == "c":
        return _vector(c_name(dtype), scalar(np.finfo(dtype).dtype), 2)
    return scalar(dtype)


def of_element(element: Element) -> Type:
    if element.c_type in SCALARS and element.dtype.kind != "c":
        return Scalar(element.c_type)
    if element.lanes > 1:
        return _vector(element.c_type, scalar(element.dtype), element.lanes)
    return of_dtype(element.dtype, element.c_type)


def _vector(name: str, part: Scalar, count: int) -> Compound:
    names = [*"xyzw"[:count], *(f"s{k:x}" for k in range(count))]
    return Compound(name, tuple((lane, part) for lane in names))


def innermost(kind: Type) -> tuple[Type, list[Node | None]]:
    """What an array of arrays is made of, and the length of each axis."""
    lengths = []
    while isinstance(kind, Array):
        lengths.append(kind.length)
        kind = kind.element
    return kind, lengths


def is_integer(kind: Type) -> bool:
    return isinstance(kind, Scalar) and not kind.is_real


def is_real(kind: Type) -> bool:
    return isinstance(kind, Scalar) and kind.is_real


def common(*kinds: Type) -> Type:
    """What C converts the operands of arithmetic to."""
    scalars = [kind for kind in kinds if isinstance(kind, Scalar)]
    if len(scalars) < len(kinds):
        others = {kind for kind in kinds if not isinstance(kind, Scalar)}
        return others.pop() if len(others) == 1 else UNKNOWN
    return max([INT, *scalars], key=lambda k: (k.is_real, k.size, not k.is_signed, k == INDEX))
