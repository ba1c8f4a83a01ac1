"""Checked mode: fails a task for a bad index, a division by zero, or what was never written.

Each variable or array whose first contents mean nothing gets a twin, of flags that stores raise.
One that a pointer leads into gets none, since stores through that are not seen.

Between a team's blocks, one member may make a mistake that the others do not. If it left alone they
would wait for it for ever, so it notes the mistake and goes on to where they can all leave.
"""

from __future__ import annotations

from collections.abc import Collection

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element
from pxl.compiler.signature import Parameter, Role
from pxl.compiler.trees import ONE, ZERO, op
from pxl.compiler.types import INT, LONG, UCHAR, Array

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
    body = trees.block(*before, *walk.whole(task.body), *after)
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
        self._has_jumps = trees.contains(task.body, ir.Goto)
        self._is_between_blocks = task.is_team
        self._mistake = ir.Variable("pxl_mistake", INT)
        self._detail = ir.Variable("pxl_detail", LONG)
        self._noted: dict[str, int] = {}  # the number that `_mistake` has for each reason

    def whole(self, body: ir.Block) -> list[ir.Node]:
        if not self._is_between_blocks:
            return [self.on(body)]
        code: list[ir.Node] = [ir.Declare(self._mistake, ZERO), ir.Declare(self._detail, ZERO)]
        code.append(ir.Region(self, trees.block(self.on(body))))
        mistake = ir.Name(self._mistake)
        worst = trees.let("pxl_worst", ir.Combine("max", (mistake,)), code)
        own = op("?", op("==", mistake, worst), ir.Name(self._detail), 1 - 2**63)
        detail = trees.let("pxl_worst_detail", ir.Combine("max", (own,)), code)
        for reason, number in self._noted.items():
            code.append(trees.when(op("==", worst, number), ir.Fail(detail, reason)))
        return code

    def _fail(self, test: ir.Node, reason: str, detail: ir.Node = ZERO) -> ir.Node:
        if not self._is_between_blocks:
            return trees.when(test, ir.Fail(detail, reason))
        number = trees.number(self._noted.setdefault(reason, len(self._noted) + 1))
        note = trees.assign(self._mistake, number), trees.assign(self._detail, detail)
        return trees.when(op("!", ir.Name(self._mistake)), trees.when(test, *note))

    def _leave_together(self) -> ir.Node:
        return trees.when(ir.Combine("max", (ir.Name(self._mistake),)), ir.Leave(self))

    def _team_block(self, node: ir.Each | ir.Once) -> ir.Node:
        code: list[ir.Node] = []
        if isinstance(node, ir.Each):
            count = self.on(node.count)
            if isinstance(count.type, types.Scalar) and trees.contains(count, ir.Sequence):
                count = trees.let("pxl_iterations", count, code)
            node = attrs.evolve(node, count=count)
        self._is_between_blocks = False
        node = attrs.evolve(node, body=trees.with_children(trees.block(node.body), self.on))
        self._is_between_blocks = True
        return trees.block(*code, self._leave_together(), node)

    def on(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Block(statements):
                return attrs.evolve(
                    node, statements=tuple(n for s in statements for n in self._statement(s))
                )
            case ir.Each() | ir.Once():
                return self._team_block(node)
            case ir.Loop() if self._is_between_blocks:  # after a mistake it might never end
                stop: ir.Node = trees.when(ir.Name(self._mistake), ir.Jump("break"))
                if trees.contains(node, ir.Each, ir.Once, ir.Combine):
                    stop = self._leave_together()
                node = trees.with_children(node, self.on)
                return attrs.evolve(node, body=trees.block(stop, node.body))
            case ir.Switch(value, _, cases):
                # Its labels must stay constants, and they jump over what a case itself declares.
                checked = tuple(trees.with_children(case, self.on) for case in cases)
                return attrs.evolve(node, value=self.on(value), cases=checked)
            case ir.Cast(types.VOID, ir.Name()):
                return node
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
        return trees.with_children(node, self.on)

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
        code.append(self._fail(op("!", divisor), f"an integer was divided by zero, at {node.at}"))
        if self._is_between_blocks:
            divisor = op("|", divisor, op("!", divisor))
        return ir.Sequence(tuple(code), divisor)

    def _index(self, index: ir.Node, length: ir.Node, reason: str, code: list[ir.Node]) -> ir.Node:
        if not types.is_integer(index.type):  # the `| 0` has the driver refuse a real one
            index = ir.Cast(LONG, op("|", index, 0))
        if not self._is_between_blocks:
            return trees.let("pxl_checked", ir.Within(index, length, reason), code)
        index = trees.let("pxl_given", trees.cast(LONG, index), code)
        is_outside = op("|", op("<", index, 0), op(">=", index, trees.cast(LONG, length)))
        code.append(self._fail(is_outside, reason, index))
        code.append(trees.when(op("!", length), ir.Fail(index, reason)))
        return trees.let("pxl_checked", op("?", is_outside, 0, index), code)

    def _access(self, place: ir.Node, node: ir.Node) -> ir.Node:
        """`node` reads `place`, or stores to it, or takes its address."""
        code: list[ir.Node] = []
        array, new, indices = self._place(place, code, isinstance(node, ir.Address))
        flag = trees.element(self.twins[array], *indices) if array in self.twins else None
        stores = isinstance(node, ir.Assign) and not node.operator
        if array and flag and not stores:
            reason = f"'{array.name}' was read before it was written, at {place.at}"
            code.append(self._fail(op("!", flag), reason))
        result = new
        if isinstance(node, ir.Assign) and node.operator in ("/", "%"):
            kind = types.common(place.type, node.value.type)
            result = attrs.evolve(node, target=new, value=self._divisor(kind, node.value, node))
        elif node is not place:
            result = trees.with_children(node, lambda part: new if part is place else self.on(part))
        if flag and stores:
            code += [result, trees.assign(flag, ONE)]
            result = new
        if code and isinstance(result, ir.Add):
            code, result = [*code, result], ZERO
        return ir.Sequence(tuple(code), result, at=node.at) if code else result

    def _place(
        self, place: ir.Node, code: list[ir.Node], may_be_end: bool = False
    ) -> tuple[ir.Variable | None, ir.Node, list[ir.Node]]:
        """Its variable, itself with subscripts that `code` has checked, and those subscripts."""
        if isinstance(place, ir.Name):
            return place.variable, place, []
        if found := trees.subscripted(place):
            array, indices = found[0], [self.on(index) for index in found[1]]
            if array not in self._sums:  # whose indices are always checked
                reason = f"the index {{}} was outside the extents of '{array.name}', at {place.at}"
                for axis, length in enumerate(trees.lengths(array)):
                    if may_be_end and axis == len(indices) - 1:  # as `&x[N]` is
                        length = op("+", length, 1)
                    indices[axis] = self._index(indices[axis], length, reason, code)
            return array, attrs.evolve(trees.element(array, *indices), at=place.at), indices
        if isinstance(place, ir.Index | ir.Field) and trees.root(place):
            variable, base, indices = self._place(place.base, code)
            new = trees.with_children(
                place, lambda part: base if part is place.base else self.on(part)
            )
            return variable, new, indices
        return None, trees.with_children(place, self.on), []
