"""Writes a task's body with explicit vectors, for a CPU.

The lanes are either a team's members, *along* a row, or neighbouring tasks, *across* rows. Whatever
is the same in all lanes is left to the scalar printer. Raises `Unsuited` if there is no way.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.codegen import calls, lanes
from pxl.compiler.codegen.lanes import Unsuited, Value
from pxl.compiler.codegen.memory import MemoryWriter
from pxl.compiler.codegen.printer import POSTFIX
from pxl.compiler.codegen.teams import Setting
from pxl.compiler.codegen.transposing import Transposition, prepare_across
from pxl.compiler.passes.simplify import is_harmless, simplify
from pxl.compiler.passes.varying import Varying
from pxl.compiler.signature import Role
from pxl.compiler.tokens import MAX_NESTING
from pxl.compiler.types import BOOL, INT, LONG, Scalar

_FORMS = (ir.Each, ir.Once, ir.Combine, ir.Add, ir.Emit, ir.Fail, ir.Leave)


class VectorWriter(MemoryWriter):
    """`is_supplied` says whether pxl has a faster function of this name, for this type."""

    def __init__(self, setting: Setting, is_supplied: Callable[[str, str], bool]) -> None:
        super().__init__(setting)
        self._is_supplied, is_across = is_supplied, setting.geometry.is_across
        self.supplied: set[tuple[str, str]] = set()
        self._fixed = {
            ir.MEMBER: Value("0", INT)
            if is_across
            else Value("PXL_LANE_NUMBERS", INT, True, "0", 1)
        }
        """The values of variables that vary, and never change."""
        body, self._transposed = (
            simplify(setting.task.body, setting.sizes, is_alone=is_across),
            list[Transposition](),
        )
        given = set() if is_across else {ir.MEMBER}
        if is_across:
            body, given, self._transposed = prepare_across(setting, body)
        else:  # a block may assign to a parameter, and each member has its own
            own = [v for v in setting.task.variables.values() if v.storage is ir.Storage.LOCAL]
            copies = {v: attrs.evolve(v) for v in trees.changed(body).intersection(own)}
            body = trees.substitute(body, {old: ir.Name(new) for old, new in copies.items()})
            body = trees.block(
                *(ir.Declare(new, ir.Name(old)) for old, new in copies.items()), body
            )
        self._body, self._varying = body, Varying(body, given)
        self._changed = trees.changed(body)
        self._is_plain: dict[ir.Node, bool] = {}
        self._is_once, self._round = False, 0
        for node in body.walk():
            if isinstance(node, ir.Goto) or (isinstance(node, ir.Opaque) and not node.is_inert):
                raise Unsuited
        if trees.lent(body) & self._varying.variables:
            raise Unsuited

    def bind(self, variable: ir.Variable) -> str:
        """A name of its own, or it could hide what an inlined helper uses."""
        name = self._names[variable] = f"{variable.name}_{next(self._numbers)}_"
        return name

    def write(self) -> str:
        with self.braces():
            if not self._geometry.is_across:
                self.statement(self._body)
            else:
                self._write_across()
        return self.text()

    def _write_across(self) -> None:
        if ir.TASK in self._effects.used:
            steps = Value("PXL_LANE_NUMBERS", INT, True, "0", 1)
            self._fixed[ir.TASK] = lanes.binary("+", Value("pxl_task", LONG), steps, (None, None))
        for each in self._transposed:
            self.line(each.before(self.declare_lanes(each.copy, is_zeroed=False), self))
        with self.fork("PXL_LANE_NUMBERS < pxl_live"):
            self._round = len(self._forks)
            self.statement(self._body)
        for each in self._transposed:
            self.line(each.after(self._names[each.copy], self))

    def is_plain(self, node: ir.Node) -> bool:
        """Whether it is the same in all lanes, and may be done once for them all."""
        if (known := self._is_plain.get(node)) is None:
            variable = node.variable if isinstance(node, ir.Name | ir.Declare) else None
            known = all([self.is_plain(child) for child in node.children])  # noqa: C419
            known &= variable not in self._varying.variables and not isinstance(node, _FORMS)
            known &= not isinstance(node, ir.Call) or builtins.is_pure(node)
            self._is_plain[node] = known
        return known

    # Statements.

    def statement(self, node: ir.Node) -> None:
        if self._is_once or self.is_plain(node):
            if self._is_once and isinstance(node, ir.Declare):
                self.in_lanes.discard(node.variable)
            return super().statement(node)
        self._at = node.at
        match node:
            case ir.Block():
                self.block("", node)
            case ir.Declare():
                self._declare(node)
            case ir.If():
                self._if(node)
            case ir.Loop(body=body, hint=hint):
                self.block(f'_Pragma("{hint}") for (;;)' if hint else "for (;;)", body)
            case ir.Region(label):
                self.region(node, label in self._varying.regions)
            case ir.Leave(label):
                self.leave(self._homes[label], label)
            case ir.Each():
                self._deal(node)
            case ir.Once(body):
                self._once(body)
            case ir.Add():
                self._add(node)
            case ir.Emit(channel, value):
                self.for_each_lane(
                    self.expression(ir.Emit(channel, self._by_lanes(value))), is_rare=True
                )
            case ir.Fail(code) if self._round:
                self.fail_lanes(node, self.kept(self.value(code)), self._round)
            case ir.Fail(code):
                super().statement(
                    attrs.evolve(node, code=self._in_first_lane(self.value(code)).node)
                )
            case _:
                self.value(node)

    def _in_first_lane(self, value: Value) -> Value:
        """For what all members of a team agree on, though each has its own."""
        return Value(f"{self.kept(value).text}[0]", value.type) if value.varies else value

    def _declare(self, node: ir.Declare) -> None:
        variable, start = node.variable, node.value
        if variable not in self._varying.variables:
            assert start
            return super().statement(attrs.evolve(node, value=self._uniform(start)))
        if isinstance(start, ir.Operation) and start.operator == "{}":
            self.declare_lanes(variable, is_zeroed=True)
            for position, item in enumerate(start.operands):
                self.value(trees.assign(trees.element(variable, trees.number(position)), item))
            return
        value = lanes.converted(self.value(start), variable.type) if start else None
        if value and variable not in self._changed:
            self._fixed[variable] = self.kept(value)
            return
        self.declare_lanes(variable, is_zeroed=False)
        if value:
            self.store(self.place(ir.Name(variable)), value)

    def _uniform(self, node: ir.Node) -> ir.Node:
        if (value := self.value(node)).varies:
            raise Unsuited
        return value.node

    def _if(self, node: ir.If) -> None:
        test = lanes.converted(self.value(node.condition), BOOL)
        if self._indent > MAX_NESTING:  # a driver takes only so many braces
            raise Unsuited
        if not test.varies:
            self.block(f"if ({test.text})", node.then)
            if node.otherwise.statements:
                self.block("else", node.otherwise)
            return
        self.branch(test, node, [not self._is_light(body) for body in (node.then, node.otherwise)])

    def _is_light(self, node: ir.Node) -> bool:
        """Whether it costs less to run it with no lane on than to ask if any is."""
        match node:
            case ir.Block(parts) | ir.Sequence(parts, ir.Name()):
                return len(parts) <= 8 and all(map(self._is_light, parts))
            case ir.Assign(ir.Name() as target, operator, value):
                return self._is_light(value) and (
                    operator not in ("/", "%") or types.is_real(target.type)
                )
            case ir.Declare() | ir.If():
                return all(map(self._is_light, node.children))
        return isinstance(node, ir.Leave) or is_harmless(node)

    def _deal(self, node: ir.Each) -> None:
        count = self._in_first_lane(self.value(node.count))
        overlaps = ir.MEMBER not in self._effects.used
        with self.braces():
            for index in self.rounds(node, count, overlaps):
                self._fixed[node.index], self._round = index, len(self._forks)
                self.statements(node.body.statements)
        self._round = 0

    def _once(self, body: ir.Block) -> None:
        for node in body.walk():
            if (
                isinstance(node, ir.Assign)
                and node.type == BOOL
                and trees.root(node.target) in self.in_lanes
                and (node.operator or node.value.type != BOOL)
            ):
                raise Unsuited  # its lane would not become 0 or 1
        self._is_once = True
        self.block("", body)
        self._is_once = False

    def name(self, variable: ir.Variable) -> str:
        if (value := self._fixed.get(variable)) is None:
            return super().name(variable)
        if not value.varies:
            return value.text
        return f"({'-' if value.type == BOOL else ''}{value.text}[0])"

    def reported(self) -> str:
        is_own = self._geometry.is_across and not self._geometry.shares_task
        return "pxl_reported + pxl_lane" if is_own else "pxl_reported"

    def _in_each_lane(self, node: ir.Node) -> Value:
        """Unlike an index, a value may wrap around between lanes that seem evenly spaced."""
        return self.kept(self.value(node))._replace(first="")

    def _by_lanes(self, node: ir.Node) -> ir.Node:
        """For the scalar printer: `node` as `pxl_lane` has it."""
        if self.is_plain(node):
            return node
        if isinstance(node.type, Scalar):
            return self._in_each_lane(node).node
        if isinstance(node, ir.Name | ir.Call | ir.Assign | ir.Sequence):
            raise Unsuited
        return trees.with_children(node, self._by_lanes)

    def _add(self, node: ir.Add) -> None:
        array = self._arrays.get(trees.root(node.place) or ir.TASK)
        kind, value = lanes.scalar(node.place.type), self._in_each_lane(node.value)
        if array is None or array.role is not Role.SUM:
            if types.is_real(value.type) and not kind.is_real:
                raise Unsuited
            if self._geometry.is_across:
                self.value(ir.Assign(node.place, "+", _Known(value)))
                return
            if not (lane := self.place(node.place).lane):
                raise Unsuited
            return self.for_each_lane(f"{lane} += {self.expression(value.node)}")
        assert isinstance(node.place, ir.Index)
        index = self.kept(self.value(node.place.index))
        place = ir.Index(node.place.base, index.node)
        wide, given = (
            Scalar(self._geometry.totals[array.name].element.name),
            lanes.scalar(value.type),
        )
        can_fold = wide != LONG or (given.size <= 4 and not given.is_real)
        if index.varies or not can_fold:
            return self.for_each_lane(self.expression(ir.Add(place, value.node)))
        terms = self.masked(
            Value(lanes.spread(value, types.common(given)), types.common(given), True), "0"
        )
        how = "PXL_MAX" if array.combination != "sum" else "PXL_PLUS"
        total = Value(f"PXL_FOLD({how}, {lanes.spread(terms, wide)})", wide)
        super().statement(ir.Add(place, self.kept(total).node))

    # Expressions.

    def value(self, node: ir.Node) -> Value:
        if isinstance(node, _Known):
            return node.known
        if self.is_plain(node):
            value = Value(self.expression(node, POSTFIX), node.type)
            is_settled = isinstance(node, ir.Literal) or not isinstance(node.type, Scalar)
            if not isinstance(node.type, Scalar) and trees.contains(node, ir.Assign):
                raise Unsuited
            return value if is_settled else self.kept(value)
        match node:
            case ir.Name(variable) if variable in self._fixed:
                return self._fixed[variable]
            case ir.Name() | ir.Index() | ir.Field():
                return self.load(self.place(node), node.type)
            case ir.Cast(kind, inner):
                return lanes.converted(self.value(inner), kind)
            case ir.Operation():
                return self._operate(node)
            case ir.Call():
                return calls.call(self, node, self._function)
            case ir.Assign():
                return self._assign(node)
            case ir.Sequence(statements, last):
                self.statements(statements)
                return self.value(last)
            case ir.Combine():
                return calls.combine(self, node)
            case ir.Add() | ir.Emit() | ir.Fail():
                self.statement(node)
                return Value("0", INT)
        raise Unsuited

    def _operate(self, node: ir.Operation) -> Value:
        sign, values = node.operator, [self.value(operand) for operand in node.operands]
        if sign == ",":
            return values[-1]
        kind = lanes.scalar(node.type)
        if len(values) == 1:
            return lanes.unary(sign, values[0])
        if sign != "?":
            return self._binary(sign, values[0], values[1], node.operands)
        test, one, other = (
            lanes.converted(v, k) for v, k in zip(values, (BOOL, kind, kind), strict=True)
        )
        if test.varies:
            return Value(
                lanes.chosen(test.text, lanes.spread(one), lanes.spread(other), kind), kind, True
            )
        varies = one.varies or other.varies
        texts = [lanes.spread(side) if varies else side.text for side in (one, other)]
        return Value(f"({test.text} ? {texts[0]} : {texts[1]})", kind, varies)

    def _binary(self, sign: str, left: Value, right: Value, nodes: tuple[ir.Node, ...]) -> Value:
        first = second = None
        if sign in ("*", "/", "%"):
            first, second = (trees.constant(node, self._setting.sizes) for node in nodes)
        kind = types.common(left.type, right.type)
        if (
            sign in ("/", "%")
            and types.is_integer(kind)
            and (second or 0) <= 0
            and (left.varies or right.varies)
        ):
            right = self.masked(
                Value(lanes.spread(right, kind), kind, True), "1"
            )  # or it could trap
        result = lanes.binary(sign, left, right, (first, second))
        return self.kept(result) if len(result.text) > 400 else result

    def _assign(self, node: ir.Assign) -> Value:
        value = self.value(node.value)
        place, old = self.place(node.target), None
        if node.operator:
            old = self.kept(self.load(place, node.type))
            value = self._binary(node.operator, old, value, (node.target, node.value))
        value = self.kept(lanes.converted(value, node.type))
        self.store(place, value)
        return old if old and node.gives_old else value

    def _function(self, name: str, real: str) -> str:
        if not self._is_supplied(name, real):
            return name
        self.supplied.add((name, real))
        return f"pxl_{name}"


@attrs.frozen(eq=False, repr=False, slots=False)
class _Known(ir.Node):
    """A value that has been worked out already."""

    known: Value
