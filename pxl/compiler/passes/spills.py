"""Moves long local arrays to scratch memory, since they would run off the end of a stack."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element, builtin
from pxl.compiler.extents import Extent
from pxl.compiler.passes.simplify import simplify
from pxl.compiler.polynomials import TooComplex
from pxl.compiler.signature import Parameter, Role

# Of all local arrays together. A driver may keep sixteen work-items' worth on one stack.
_STACK_BYTES = 16 << 10


def spill_long_arrays(
    task: ir.Task, sizes: Mapping[ir.Variable, int], records: Mapping[str, Element], is_cpu: bool
) -> ir.Task:
    """The result has one copy of each, so it must run in a team of one.

    Pointers to scratch have another address space. Only a CPU can pretend that they do not, so the
    helpers that are lent such an array are inlined first.
    """
    body, arrays = task.body, _Arrays(sizes, records)
    own = arrays.too_long(body)
    in_helpers = any(arrays.too_long(code) for code in _helper_bodies(body))
    if not (own or in_helpers):
        return task
    if in_helpers or not trees.lent(body).isdisjoint(each.node.variable for each in own):
        with contextlib.suppress(TooComplex):
            body = simplify(body, sizes, is_alone=False)  # for its inlining
    long = arrays.too_long(body)
    body = trees.block(_without_sizes(body, {each.node.variable for each in long}))
    scratch, variables, lent = list(task.scratch), dict(task.variables), trees.lent(body)
    places: dict[ir.Variable, ir.Node] = {}
    for _, node, element, shape in arrays.too_long(body):
        if is_cpu or node.variable not in lent:
            extents = tuple(Extent.parse(str(size)) for size in shape)
            scratch.append(Parameter(f"pxl_spilled{len(places)}", Role.LOCAL, element, extents))
            trees.declare(scratch[-1:], variables)
            place = places[node.variable] = ir.Name(variables[scratch[-1].name])
            if node.variable in lent:
                places[node.variable] = _array_at(ir.Cast(types.ULONG, place), place.type)
    if not places:
        return task

    def visit(node: ir.Node) -> ir.Node:
        node = trees.with_children(node, visit)
        if isinstance(node, ir.Declare) and node.variable in places:
            return _initialise(places[node.variable], node)
        return places.get(node.variable, node) if isinstance(node, ir.Name) else node

    return attrs.evolve(
        task, scratch=tuple(scratch), variables=variables, body=trees.with_children(body, visit)
    )


class _Array(NamedTuple):
    nbytes: int
    node: ir.Declare
    element: Element
    shape: list[int]


@attrs.frozen
class _Arrays:
    _sizes: Mapping[ir.Variable, int]
    _records: Mapping[str, Element]

    def too_long(self, body: ir.Node) -> list[_Array]:
        """Those that are left once the shorter ones have filled the stack."""
        found, known = [], dict(self._sizes)
        for node in body.walk():
            if not isinstance(node, ir.Declare):
                continue
            if node.value and (value := trees.constant(node.value, known)) is not None:
                known[node.variable] = value  # a length can only use those that are const
            kind, lengths = types.innermost(node.variable.type)
            assert not isinstance(kind, types.Array)
            shape = [trees.constant(length, known) or 0 if length else 0 for length in lengths]
            element = self._records.get(kind.name) or builtin(kind.name)
            if element and shape and min(shape) > 0 and _start(node) is not None:
                found.append(_Array(math.prod(shape) * element.size, node, element, shape))
        found.sort(key=lambda each: each.nbytes)
        totals = itertools.accumulate(each.nbytes for each in found)
        return [each for each, total in zip(found, totals, strict=True) if total > _STACK_BYTES]


def _helper_bodies(body: ir.Node) -> list[ir.Node]:
    bodies, seen = [body], set()
    for code in bodies:
        for node in code.walk():
            if isinstance(node, ir.Call) and node.helper and node.helper not in seen:
                seen.add(node.helper)
                bodies += [node.helper.body] if node.helper.body else []
    return bodies[1:]


def _array_at(address: ir.Node, kind: types.Type) -> ir.Node:
    return ir.Index(ir.Cast(types.Array(kind), address), trees.ZERO)


def _without_sizes(node: ir.Node, arrays: set[ir.Variable], is_inert: bool = False) -> ir.Node:
    """Gives `sizeof` and its kin something of the same type in place of each of these arrays."""
    if is_inert and isinstance(node, ir.Name) and node.variable in arrays:
        return _array_at(trees.ZERO, node.type)
    is_inert |= isinstance(node, ir.Opaque) and node.is_inert
    return trees.with_children(node, lambda child: _without_sizes(child, arrays, is_inert))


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
