"""For a device with no `double`: has a task work in `float` instead, where only rounding shows it.

Python's own reals are doubles, so nearly every task in Python has some.
"""

from __future__ import annotations

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element
from pxl.compiler.signature import Role
from pxl.compiler.types import DOUBLE, FLOAT, ULONG
from pxl.errors import BuildError

_FLOAT = Element("float", np.dtype(np.float32))


def narrow_doubles(task: ir.Task) -> ir.Task:
    variables, meanings = dict(task.variables), dict[ir.Variable, ir.Node]()
    arrays, first = [], list[ir.Node]()
    for array in task.arrays:
        old, element = variables[array.name], array.element
        if element.c_type not in ("double", "double2") or array.role is Role.SUM:
            arrays.append(array)
            continue
        if element.c_type == "double2" or array.role not in (Role.SCALAR, Role.LOCAL):
            raise BuildError(
                f"'{task.signature.name}' has an array of {element.dtype}, and this device has no "
                "double precision: pass float32 arrays, and give outputs that type with otypes="
            )
        is_scalar = array.role is Role.SCALAR  # which comes as its bits
        arrays.append(
            attrs.evolve(
                array, element=attrs.evolve(element, c_type="ulong") if is_scalar else _FLOAT
            )
        )
        new = variables[array.name] = attrs.evolve(
            old, type=ULONG if is_scalar else _narrowed(old.type)
        )
        value = ir.Call("pxl_from_double", (ir.Name(new),), FLOAT) if is_scalar else ir.Name(new)
        meanings[old] = trees.let(f"{old.name}_narrow", value, first) if is_scalar else value

    def visit(node: ir.Node) -> ir.Node:
        match node:
            case ir.Name(variable):
                return meanings.get(variable, node)
            case ir.Declare(variable, _, None) if (
                kind := _narrowed(variable.type)
            ) != variable.type:
                meanings[variable] = ir.Name(own := attrs.evolve(variable, type=kind))
                node = attrs.evolve(node, variable=own)
            case ir.Literal(text, _, types.DOUBLE):
                return attrs.evolve(node, text=f"{text}f", kind=FLOAT)
            case ir.Cast(types.DOUBLE, _, None) | ir.Call(kind=types.DOUBLE, helper=None):
                node = attrs.evolve(node, kind=FLOAT)
        return trees.with_children(node, visit)

    count = len(task.signature.parameters)
    signature = attrs.evolve(task.signature, parameters=tuple(arrays[:count]))
    return ir.Task(
        signature, tuple(arrays[count:]), variables, trees.block(*first, visit(task.body))
    )


def _narrowed(kind: types.Type) -> types.Type:
    if isinstance(kind, types.Array):
        return attrs.evolve(kind, element=_narrowed(kind.element))
    return FLOAT if kind == DOUBLE else kind
