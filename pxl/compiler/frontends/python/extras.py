"""What a task's code gets for a parameter that is a total or a channel."""

from __future__ import annotations

from typing import Any

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element
from pxl.compiler.frontends.python import storage
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.declarations import Total
from pxl.compiler.frontends.python.values import (
    BOOL,
    Array,
    Indices,
    Object,
    Primitive,
    Refusal,
    as_number,
)
from pxl.compiler.frontends.python.values import Total as TotalValue


def total(b: Builder, name: str, variable: ir.Variable, declared: Total) -> TotalValue:
    def put(at: Indices, value: Any) -> None:
        number = as_number(value)
        if number.imag or (
            number.dtype.kind == "f" and declared.dtype.kind != "f" and declared.how != "sum"
        ):
            raise Refusal(f"'{name}' is {declared.dtype}, so it cannot take {number.dtype}")
        node = trees.cast(types.INT, number.node) if number.dtype == BOOL else number.node
        b.emit(ir.Add(storage.place(variable, at), node, is_inside=True))

    def get(at: Indices) -> Any:
        raise Refusal(f"a task cannot read the total '{name}'")

    return TotalValue(name, declared.how, Array(declared.shape, declared.dtype, get, put))


def channel(name: str, variable: ir.Variable, element: Element) -> Object:
    def emit(b: Builder, _: Any, value: Any) -> None:
        dtypes = [element.dtype[field] for field in element.dtype.names or ()]
        if not dtypes:
            node = storage.message_part(b, value, element.dtype)
        elif (
            not isinstance(value, tuple)
            or len(value) != len(dtypes)
            or any(d.shape or d.names for d in dtypes)
        ):
            raise Refusal(f"'{name}' takes a tuple of one number for each field of {element.dtype}")
        else:
            parts = (storage.message_part(b, *pair) for pair in zip(value, dtypes, strict=True))
            node = ir.Cast(storage.type_of(element), ir.Operation("{}", tuple(parts)))
        b.emit(ir.Emit(ir.Name(variable), node))

    return Object(f"the channel '{name}'", None, {"emit": Primitive(emit)})
