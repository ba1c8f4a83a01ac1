"""Makes each total a flat array, and checks the index of each addition to one.

An index outside a sum adds nothing, and fails the task when that ends. The task goes on until then,
so that which of its additions stand does not depend on its team.
"""

from __future__ import annotations

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.passes.forms import pointed_into
from pxl.compiler.signature import Role
from pxl.compiler.trees import ZERO, op
from pxl.compiler.types import INT, LONG, ULONG, Array


def check_totals(task: ir.Task) -> ir.Task:
    if not (sums := [task.variables[p.name] for p in task.signature.having(Role.SUM)]):
        return task
    flat = {
        s: attrs.evolve(s, type=Array(types.innermost(s.type)[0], trees.product(trees.lengths(s))))
        for s in sums
    }
    ways = {task.variables[p.name]: p.combination for p in task.signature.having(Role.SUM)}
    missed: dict[ir.Variable, ir.Variable] = {}

    def visit(node: ir.Node) -> ir.Node:
        node = trees.with_children(node, visit)
        if (
            not isinstance(node, ir.Add)
            or (array := next(pointed_into(node.place), None)) not in flat
        ):
            return node
        indices, lengths = _subscripts(node.place, array)
        if ways[array] != "sum":
            node = attrs.evolve(
                node, value=_key(node.value, types.innermost(array.type)[0], ways[array])
            )
        if node.is_inside or all(map(_is_below, indices, lengths)):
            return attrs.evolve(
                node, place=trees.element(flat[array], trees.flat(indices, lengths))
            )
        code: list[ir.Node] = []
        indices = [trees.let("pxl_along", _as_index(index), code) for index in indices]
        value = (
            trees.let("pxl_added", node.value, code)
            if node.value.type != types.UNKNOWN
            else node.value
        )
        inside = op("<", _unsigned(indices[0]), _unsigned(lengths[0]))
        for index, length in zip(indices[1:], lengths[1:], strict=True):
            inside = op("&", inside, op("<", _unsigned(index), _unsigned(length)))
        add = ir.Add(trees.element(flat[array], trees.flat(indices, lengths)), value, at=node.at)
        flag = missed.setdefault(array, ir.Variable("pxl_missed", INT))
        code.append(ir.If(inside, trees.block(add), trees.block(trees.assign(flag, trees.ONE))))
        return ir.Sequence(tuple(code), ZERO, at=node.at)

    body = [trees.with_children(task.body, visit)]
    before: list[ir.Node] = [ir.Declare(flag, ZERO) for flag in missed.values()]
    after = [
        trees.when(
            ir.Combine("max", (ir.Name(flag),)) if task.is_team else ir.Name(flag),
            ir.Fail(ZERO, f"an index was outside the extents of '{array.name}'"),
        )
        for array, flag in missed.items()
    ]
    variables = {name: flat.get(variable, variable) for name, variable in task.variables.items()}
    return attrs.evolve(task, variables=variables, body=trees.block(*before, *body, *after))


def _key(value: ir.Node, kind: types.Type, how: str) -> ir.Node:
    """An unsigned number that is greater for a better value, and greatest for a NaN.

    So `min` and `max` totals both start as zeros, as a sum does. `planning/sums.py` reads them.
    """
    assert isinstance(kind, types.Scalar)
    if not kind.is_real:
        key = trees.cast(ULONG, value if kind == ULONG else trees.cast(LONG, value))
        key = key if kind == ULONG else op("^", key, ir.Literal("(1UL << 63)", None, ULONG))
        return op("~", key) if how == "min" else key
    code: list[ir.Node] = []
    real, signed, unsigned = (
        (kind, LONG, ULONG) if kind.size == 8 else (types.FLOAT, INT, types.UINT)
    )
    value = trees.let(
        "pxl_real",
        op("-", trees.cast(real, value)) if how == "min" else trees.cast(real, value),
        code,
    )
    bits, last = builtins.call(f"as_{signed.name}", value), 8 * real.size - 1
    flips = op(
        "|",
        trees.cast(unsigned, op(">>", bits, last)),
        op("<<", trees.cast(unsigned, trees.ONE), last),
    )
    key = op(
        "?",
        op("!=", value, value),
        trees.cast(unsigned, trees.number(-1)),
        op("^", trees.cast(unsigned, bits), flips),
    )
    return ir.Sequence(tuple(code), trees.cast(ULONG, key))


def _subscripts(place: ir.Node, array: ir.Variable) -> tuple[list[ir.Node], list[ir.Node]]:
    """What must be below what. Only `&s[i][j]` and `s[i] + j` are checked axis by axis."""
    lengths = trees.lengths(array)
    match place:
        case ir.Index(ir.Operation("+", (ir.Index(_, first) as row, index)), ir.Literal(value=0)):
            # `s[0] + k` is a common way to count through all the rows.
            place = place if trees.constant(first, {}) == 0 else ir.Index(row, index)
    if found := trees.subscripted(place):
        return found[1], lengths
    return [_offset(place)], [trees.product(lengths)]


def _offset(node: ir.Node) -> ir.Node:
    """How many elements from the start of its sum a place is, or a pointer points."""
    match node:
        case ir.Name():
            return ZERO
        case ir.Address(place):
            return _offset(place)
        case ir.Index(base, index):
            size = trees.product(n for n in types.innermost(node.type)[1] if n)
            return op("+", _offset(base), op("*", trees.cast(LONG, _as_index(index)), size))
        case ir.Operation("+" | "-" as sign, (left, right)):
            pointer, steps = (left, right) if isinstance(left.type, Array) else (right, left)
            return _offset(ir.Index(pointer, op("-", steps) if sign == "-" else steps))
        case ir.Operation("?", (test, one, other)):
            return op("?", test, _offset(one), _offset(other))
    raise node.at.error("name the element of the sum plainly, as in pxl_add(&counts[i], value)")


def _as_index(index: ir.Node) -> ir.Node:
    if types.is_real(index.type):
        raise index.at.error("a subscript must be an integer")
    # The `| 0` has the driver refuse a real one, if only it knows the type.
    return index if types.is_integer(index.type) else ir.Cast(LONG, op("|", index, 0))


def _unsigned(index: ir.Node) -> ir.Node:
    return trees.cast(types.UINT if types.common(index.type) == INT else ULONG, index)


def _is_below(index: ir.Node, length: ir.Node) -> bool:
    """Whether the index is a literal within a literal extent, or is masked, as in `k & 255`."""
    masks = index.operands if isinstance(index, ir.Operation) and index.operator == "&" else [index]
    known = [trees.constant(mask, {}) for mask in masks]
    return any(m is not None and 0 <= m < (trees.constant(length, {}) or 0) for m in known)
