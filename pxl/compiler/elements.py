"""Element types: how OpenCL C's types and numpy's correspond."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

SCALARS: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in zip(
        "bool char uchar short ushort int uint long ulong half float double".split(),
        "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split(),
        strict=True,
    )
} | {"float2": np.dtype("c8"), "double2": np.dtype("c16")}
_C_NAMES = {dtype: name for name, dtype in SCALARS.items()}
_VECTOR = re.compile(r"([a-z]+)(2|3|4|8|16)")


@attrs.frozen
class Element:
    """One value as a kernel sees it. A vector is `lanes` items along an extra last axis."""

    name: str
    dtype: np.dtype[Any]
    lanes: int = 1
    padded: bool = False
    """Whether the last lane is unused: a vector of three takes the room of four."""
    c_type: str = attrs.field(
        default=attrs.Factory(lambda self: self.name, takes_self=True), repr=False, eq=False
    )
    """What it is called without the macros and typedefs that `name` may go through."""

    @property
    def tail(self) -> tuple[int, ...]:
        return (self.lanes,) if self.lanes > 1 else ()

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.lanes

    @property
    def alignment(self) -> int:
        return _alignment(self.dtype) * self.lanes


def builtin(name: str) -> Element | None:
    """The element that OpenCL C itself calls `name`, if any."""
    if name in SCALARS:
        return Element(name, SCALARS[name])
    if (vector := _VECTOR.fullmatch(name)) and vector[1] in SCALARS:
        padded = vector[2] == "3"
        return Element(name, SCALARS[vector[1]], int(vector[2]) + padded, padded)
    return None


def c_name(dtype: DTypeLike) -> str:
    """OpenCL C's name for a numpy scalar type."""
    try:
        return _C_NAMES[np.dtype(dtype).newbyteorder("=")]
    except KeyError:
        raise TypeError(f"OpenCL C has no type for {np.dtype(dtype)}") from None


def device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` as a device lays it out: native byte order, and fields at C's offsets."""
    if dtype.subdtype:
        return np.dtype((device_dtype(dtype.base), dtype.shape))
    if dtype.kind in "mM":  # a count of its units, which only a Python task knows what to do with
        return dtype.newbyteorder("=")
    if not dtype.names:
        return SCALARS[c_name(dtype)]
    formats = [device_dtype(dtype[name]) for name in dtype.names]
    offsets, end = [], 0
    for name, field in zip(dtype.names, formats, strict=True):
        check_identifier(name, "a record's field")
        offsets.append(end + -end % _alignment(field))
        end = offsets[-1] + field.itemsize
    size = end + -end % max(map(_alignment, formats))
    return np.dtype(
        {"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": size}
    )


def _alignment(dtype: np.dtype[Any]) -> int:
    base = dtype.base
    return max(_alignment(base[name]) for name in base.names) if base.names else base.itemsize


def check_identifier(name: str, what: str) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} cannot name {what} in OpenCL C")


def declaration(name: str, dtype: np.dtype[Any], known: Mapping[np.dtype[Any], str]) -> str:
    """C that declares `name` as a `dtype`, using the `known` names of nested records."""
    base = dtype.base
    axes = "".join(f"[{size}]" for size in dtype.shape)
    if base.names and base not in known:
        fields = " ".join(declaration(field, base[field], known) + ";" for field in base.names)
        return f"struct {{ {fields} }} {name}{axes}"
    return f"{known.get(base) or c_name(base)} {name}{axes}"


def layout_checks(name: str, element: Element) -> str:
    """C that fails to compile unless the type `name` is laid out as `element` is."""
    dtype = element.dtype
    facts = [f"sizeof({name}) == {element.size}"]
    if not dtype.names and element.lanes == 1:
        facts.append(f"__builtin_types_compatible_p({name}, {c_name(dtype)})")
    for field, (kind, offset, *_) in dtype.fields.items() if dtype.fields else ():
        member = f"(({name} *)0)->{field}"
        facts += [f"__builtin_offsetof({name}, {field}) == {offset}"]
        facts += [f"sizeof({member}) == {kind.itemsize}"]
        if not kind.names and not kind.shape:
            facts.append(f"__builtin_types_compatible_p(__typeof__({member}), {c_name(kind)})")
    layout = re.sub(r'["\\]', "", str(dtype))
    return f'_Static_assert({" && ".join(facts)}, "{name} on the device differs from {layout}");'


def is_lossless(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether every value of `source` survives conversion to `target`."""
    if source.names or target.names:
        return source.names == target.names and all(
            source[name].shape == target[name].shape
            and is_lossless(source[name].base, target[name].base)
            for name in source.names or ()
        )
    if source.kind in "mM":
        return source.newbyteorder("=") == target.newbyteorder("=")
    if source.kind not in "biufc" or target.kind not in "biufc":
        return False
    if source.kind in "iu" and target.kind in "fc":  # numpy calls int64 to float64 safe
        return math.log2(np.iinfo(source).max) <= int(np.finfo(target).nmant)
    return bool(np.can_cast(source, target, "safe"))
