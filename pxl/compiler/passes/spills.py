"""Moves long local arrays to scratch memory, since they would run off the end of a stack."""

from __future__ import annotations

import math
from collections.abc import Mapping

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element, builtin
from pxl.compiler.extents import Extent
from pxl.compiler.signature import Parameter, Role

# Of all local arrays together. A driver may keep sixteen work-items' worth on one stack.
_STACK_BYTES = 16 << 10


def spill_long_arrays(
    task: ir.Task, sizes: Mapping[ir.Variable, int], records: Mapping[str, Element], is_cpu: bool
) -> ir.Task:
    """The result has one copy of each, so it must run in a team of one.

    Pointers to scratch have another address space. Only a CPU can pretend that they do not.
    """
    found, known, lent = [], dict(sizes), None
    for node in task.body.walk():
        if not isinstance(node, ir.Declare):
            continue
        if node.value and (value := trees.constant(node.value, known)) is not None:
            known[node.variable] = value  # a length can only use those that are const
        kind, lengths = types.innermost(node.variable.type)
        shape = [trees.constant(length, known) or 0 if length else 0 for length in lengths]
        element = (
            None if isinstance(kind, types.Array) else records.get(kind.name) or builtin(kind.name)
        )
        if element and shape and min(shape) > 0 and _start(node) is not None:
            found.append((math.prod(shape) * element.size, node, element, shape))
    scratch, variables, room = list(task.scratch), dict(task.variables), _STACK_BYTES
    places: dict[ir.Variable, ir.Node] = {}
    for nbytes, node, element, shape in sorted(found, key=lambda each: each[0]):
        if (room := room - nbytes) >= 0:
            continue
        lent = lent or trees.lent(task.body)
        if is_cpu or node.variable not in lent:
            extents = tuple(Extent.parse(str(size)) for size in shape)
            scratch.append(Parameter(f"pxl_spilled{len(places)}", Role.LOCAL, element, extents))
            trees.declare(scratch[-1:], variables)
            place = places[node.variable] = ir.Name(variables[scratch[-1].name])
            if node.variable in lent:
                pointer = ir.Cast(types.Array(place.type), ir.Cast(types.ULONG, place))
                places[node.variable] = ir.Index(pointer, trees.ZERO)
    if not places:
        return task

    def visit(node: ir.Node) -> ir.Node:
        node = ir.with_children(node, visit)
        if isinstance(node, ir.Declare) and node.variable in places:
            return _initialise(places[node.variable], node)
        return places.get(node.variable, node) if isinstance(node, ir.Name) else node

    return attrs.evolve(
        task, scratch=tuple(scratch), variables=variables, body=ir.with_children(task.body, visit)
    )


def _start(node: ir.Declare) -> list[ir.Node] | None:
    """The scalars that it starts with along its last axis, unless the braces say more than that."""
    items, axes = [node.value] if node.value else [], len(trees.lengths(node.variable))
    while len(items) == 1 and isinstance(items[0], ir.Operation) and items[0].operator == "{}":
        items = list(items[0].operands)
    is_plain = all(isinstance(item.type, types.Scalar) for item in items)
    is_scalar = isinstance(types.innermost(node.variable.type)[0], types.Scalar)
    return (
        items
        if not node.value or (is_plain and is_scalar and (axes == 1 or len(items) < 2))
        else None
    )


def _initialise(array: ir.Node, node: ir.Declare) -> ir.Node:
    def store(value: ir.Node, *indices: ir.Node) -> ir.Node:
        place = array
        for index in indices:
            place = ir.Index(place, index)
        return trees.assign(place, value)

    if not node.value:
        return ir.Block()
    lengths = trees.lengths(node.variable)
    first = [trees.ZERO] * (len(lengths) - 1)
    given = (store(item, *first, trees.number(k)) for k, item in enumerate(_start(node) or ()))
    return trees.block(trees.over(lengths, lambda *at: store(trees.ZERO, *at), False), *given)
