"""Checked mode: fails a task for a bad index, a division by zero, or what was never written.

Each variable or array whose first contents mean nothing gets a twin, of flags that stores raise.
One that a pointer leads into gets none, since stores through that are not seen.
"""

from __future__ import annotations

from collections.abc import Collection

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element
from pxl.compiler.signature import Parameter, Role
from pxl.compiler.trees import ONE, ZERO, op
from pxl.compiler.types import UCHAR, Array

_FLAG = Element("uchar", UCHAR.dtype)


def add_checks(task: ir.Task, unwatched: Collection[str]) -> ir.Task:
    """No flags are kept for the `unwatched` outputs."""
    walk, variables = _Walk(task), dict(task.variables)
    scratch, before, after = list(task.scratch), [], []
    for array in task.arrays:
        variable = variables[array.name]
        if (
            array.role not in (Role.OUT, Role.LOCAL)
            or array.name in unwatched
            or variable in walk.lent
        ):
            continue
        scratch.append(Parameter(f"pxl_{array.name}_written", Role.LOCAL, _FLAG, array.extents))
        trees.declare(scratch[-1:], variables)
        twin = walk.twins[variable] = variables[scratch[-1].name]
        before.append(_lower_flags(twin, task.is_team))
        if array.role is Role.OUT:
            reason = f"part of the output '{array.name}' was never written"
            after.append(_require_flags(twin, reason, task.is_team))
    body = trees.block(*before, walk.on(task.body), *after)
    return ir.Task(task.signature, tuple(scratch), variables, body)


def _lower_flags(twin: ir.Variable, deals: bool) -> ir.Node:
    return trees.over(
        trees.lengths(twin), lambda *at: trees.assign(trees.element(twin, *at), ZERO), deals
    )


def _require_flags(twin: ir.Variable, reason: str, deals: bool) -> ir.Node:
    def require(*at: ir.Node) -> ir.Node:
        return trees.when(op("!", trees.element(twin, *at)), ir.Fail(ZERO, reason))

    return trees.over(trees.lengths(twin), require, deals)


class _Walk:
    def __init__(self, task: ir.Task) -> None:
        self._sums = {task.variables[p.name] for p in task.signature.having(Role.SUM)}
        self.twins: dict[ir.Variable, ir.Variable] = {}
        self.lent = trees.lent(task.body)
        self._has_jumps = trees.contains(task.body, ir.Goto, ir.Switch)

    def on(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Block(statements):
                return attrs.evolve(
                    node, statements=tuple(n for s in statements for n in self._statement(s))
                )
            case ir.Opaque() | ir.Address(ir.Name()):
                return node
            case ir.Name() | ir.Index() | ir.Field() if not isinstance(node.type, Array):
                return self._access(node, node)
            case ir.Assign(place) | ir.Add(place) | ir.Address(place):
                return self._access(place, node)
            case ir.Operation("/" | "%", (left, right)):
                return attrs.evolve(
                    node, operands=(self.on(left), self._divisor(node.type, right, node))
                )
        return ir.with_children(node, self.on)

    def _statement(self, node: ir.Node) -> list[ir.Node]:
        if isinstance(node, ir.Declare) and not node.value and node.variable not in self.lent:
            kind, lengths = types.innermost(node.variable.type)
            if kind != types.UNKNOWN and all(lengths) and not self._has_jumps:
                flags: types.Type = UCHAR
                for length in reversed(lengths):
                    flags = Array(flags, length)
                twin = self.twins[node.variable] = ir.Variable("pxl_written", flags)
                return [node, ir.Declare(twin), _lower_flags(twin, deals=False)]
        return [self.on(node)]

    def _divisor(self, kind: types.Type, divisor: ir.Node, node: ir.Node) -> ir.Node:
        divisor, code = self.on(divisor), list[ir.Node]()
        if not types.is_integer(kind) or trees.constant(divisor, {}):
            return divisor
        divisor = trees.let("pxl_divisor", divisor, code)
        code.append(
            trees.when(
                op("!", divisor), ir.Fail(ZERO, f"an integer was divided by zero, at {node.at}")
            )
        )
        return ir.Sequence(tuple(code), divisor)

    def _access(self, place: ir.Node, node: ir.Node) -> ir.Node:
        """`node` reads `place`, or stores to it, or takes its address."""
        code: list[ir.Node] = []
        array, new, indices = self._place(place, code)
        flag = trees.element(self.twins[array], *indices) if array in self.twins else None
        stores = isinstance(node, ir.Assign) and not node.operator
        if array and flag and not stores:
            reason = f"'{array.name}' was read before it was written, at {place.at}"
            code.append(trees.when(op("!", flag), ir.Fail(ZERO, reason)))
        result = new
        if isinstance(node, ir.Assign) and node.operator in ("/", "%"):
            kind = types.common(place.type, node.value.type)
            result = attrs.evolve(node, target=new, value=self._divisor(kind, node.value, node))
        elif node is not place:
            result = ir.with_children(node, lambda part: new if part is place else self.on(part))
        if flag and stores:
            code += [result, trees.assign(flag, ONE)]
            result = new
        if code and isinstance(result, ir.Add):
            code, result = [*code, result], ZERO
        return ir.Sequence(tuple(code), result, at=node.at) if code else result

    def _place(
        self, place: ir.Node, code: list[ir.Node]
    ) -> tuple[ir.Variable | None, ir.Node, list[ir.Node]]:
        """Its variable, itself with subscripts that `code` has checked, and those subscripts."""
        if isinstance(place, ir.Name):
            return place.variable, place, []
        if found := trees.subscripted(place):
            array, indices = found[0], [self.on(index) for index in found[1]]
            if array not in self._sums:  # whose indices are always checked
                reason = f"the index {{}} was outside the extents of '{array.name}', at {place.at}"
                for axis, length in enumerate(trees.lengths(array)):
                    index = (
                        indices[axis]
                        if types.is_integer(indices[axis].type)
                        else ir.Cast(types.LONG, op("|", indices[axis], 0))
                    )
                    indices[axis] = trees.let("pxl_checked", ir.Within(index, length, reason), code)
            return array, attrs.evolve(trees.element(array, *indices), at=place.at), indices
        if isinstance(place, ir.Index | ir.Field) and trees.root(place):
            variable, base, indices = self._place(place.base, code)
            new = ir.with_children(
                place, lambda part: base if part is place.base else self.on(part)
            )
            return variable, new, indices
        return None, ir.with_children(place, self.on), []
