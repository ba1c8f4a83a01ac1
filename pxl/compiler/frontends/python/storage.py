"""Loads and stores: how each dtype lies in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element, c_name, declaration, device_dtype
from pxl.compiler.frontends.python import library, scalars
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    Array,
    Buffer,
    DType,
    Indices,
    Kind,
    Number,
    Record,
    Refusal,
    Shape,
    as_number,
    c_type,
    is_number,
)

_HALF_BITS = types.Scalar("ushort")


def element_for(dtype: DType) -> Element:
    """Not every device has `half`, so those are passed as their bits."""
    if dtype.names:
        dtype = device_dtype(dtype)
        return Element("record", dtype, c_type=f"pxl_record_{_mangled(_plain(dtype))}")
    dtype = dtype.newbyteorder("=")
    if dtype.kind in "mM":
        return Element(str(dtype), dtype, c_type="long")
    return Element(c_name(dtype), dtype, c_type="ushort" if dtype == np.float16 else c_name(dtype))


def _plain(dtype: DType) -> DType:
    """The same layout, with names that C is sure to take."""
    if dtype.subdtype:
        return np.dtype((_plain(dtype.base), dtype.shape))
    if dtype.names:
        return np.dtype([(f"f{k}", _plain(dtype[name])) for k, name in enumerate(dtype.names)])
    if dtype.kind in "mM":
        return np.dtype("i8")
    return np.dtype("u2") if dtype == np.float16 else dtype


def _mangled(dtype: DType) -> str:
    inner = (
        f"R{'_'.join(_mangled(dtype.base[n]) for n in dtype.base.names)}E"
        if dtype.base.names
        else dtype.base.str[1:]
    )
    return inner + "".join(f"x{size}" for size in dtype.shape)


def type_definition(element: Element) -> str:
    """For a record. Fused tasks may each have it."""
    name = element.c_type
    struct = declaration(name, _plain(element.dtype), {})
    return f"#ifndef {name}\n#define {name} {name}\ntypedef {struct};\n#endif\n"


def type_of(element: Element) -> types.Type:
    return (
        types.of_dtype(_plain(element.dtype), element.c_type)
        if element.dtype.names
        else types.of_element(element)
    )


def place(variable: ir.Variable, at: Indices) -> ir.Node:
    if not (lengths := trees.lengths(variable)):
        return ir.Name(variable)
    is_huge = math.prod(trees.constant(length, {}) or 1 for length in lengths) >= 2**31
    nodes = [as_number(index).node for index in at or [0]]
    return trees.element(
        variable,
        *(
            trees.cast(types.LONG, n)
            if is_huge or (n.type not in trees.SIGNED and n.type != types.UCHAR)
            else n
            for n in nodes
        ),
    )


def parts(element: ir.Node, dtype: DType) -> list[ir.Node]:
    return [ir.Field(element, "x"), ir.Field(element, "y")] if dtype.kind == "c" else [element]


def stored(
    b: Builder,
    shape: Shape,
    dtype: DType,
    buffer: Buffer,
    places: Callable[[Indices], list[ir.Node]],
) -> Array:
    """`places` gives where an element is, or each part of a complex one."""
    b.aliases.note(buffer)

    def get(at: Indices) -> Any:
        b.aliases.note(buffer)
        return (
            _record(b, dtype, buffer, places(at)[0]) if dtype.names else load(b, dtype, places(at))
        )

    def put(at: Indices, value: Any) -> None:
        buffer.is_changed = True
        b.aliases.note(buffer, is_written=True)
        for reader in buffer.readers:
            b.learn(reader)
        if buffer.is_parameter:
            b.learn(("written", buffer.name))
        if dtype.names:
            _put_record(b, get(at), value)
        else:
            for target, node in zip(
                found := places(at), bits(b, value, dtype, found[0].type), strict=True
            ):
                b.emit(trees.assign(target, node))

    return Array(shape, dtype, get, put, buffer)


def load(b: Builder, dtype: DType, places: list[ir.Node]) -> Any:
    nodes = [part if isinstance(part, ir.Name) else b.held(part) for part in places]
    if dtype == np.float16 and nodes[0].type == _HALF_BITS:
        value = b.call(library.FUNCTIONS["from_half_bits"], Number(Kind(np.dtype("u2")), nodes[0]))
        return b.let(Number(Kind(dtype), value.node))
    return b.let(Number(Kind(dtype), *nodes))  # type: ignore[arg-type]


def bits(b: Builder, value: Any, dtype: DType, ctype: types.Type) -> list[ir.Node]:
    """What to store for `value`, in a place of this `ctype`."""
    if isinstance(value, Array) and all(size == 1 for size in value.shape):
        value = value.get([0] * len(value.shape))
    if is_number(value) and as_number(value).imag and dtype.kind in "iuf":
        raise Refusal(
            f"a complex value would lose its imaginary part in {dtype}: take .real or abs"
        )
    number = as_number(scalars.convert(b, value, dtype))
    if dtype == np.float16 and ctype == _HALF_BITS:
        single = Number(Kind(np.dtype("f4")), number.node)
        number = as_number(b.call(library.FUNCTIONS["half_bits"], single))
    return [trees.cast(ctype, node) for node in (number.node, number.imag) if node]


def message_part(b: Builder, value: Any, dtype: DType) -> ir.Node:
    """One value, as it lies in memory."""
    kind = type_of(element_for(dtype))
    if isinstance(kind, types.Scalar):
        return bits(b, value, dtype, kind)[0]
    return ir.Cast(kind, ir.Operation(",", tuple(bits(b, value, dtype, c_type(dtype)))))


def _record(b: Builder, dtype: DType, buffer: Buffer, whole: ir.Node) -> Record:
    def field(name: str) -> Array:
        if name not in (names := dtype.names or ()):
            raise Refusal(f"there is no field '{name}'; the record has {', '.join(names)}")

        def places(at: Indices) -> list[ir.Node]:
            node: ir.Node = ir.Field(whole, f"f{names.index(name)}")
            for index in at:
                node = ir.Index(node, as_number(index).node)
            return parts(node, dtype[name].base)

        return stored(b, dtype[name].shape, dtype[name].base, buffer, places)

    return Record(dtype, field)


def _put_record(b: Builder, target: Record, value: Any) -> None:
    names = target.dtype.names or ()
    if isinstance(value, Record):
        fields = [value.field(name) for name in value.dtype.names or ()]
        value = tuple(field if field.shape else field.get(()) for field in fields)
    if not isinstance(value, tuple) or len(value) != len(names):
        raise Refusal(f"this record takes a tuple of {len(names)}: ({', '.join(names)})")
    for name, item in zip(names, value, strict=True):
        b.call(np.copyto, target.field(name), item)
