"""Runs statements. Each method says whether the code can go on to the next."""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import arrays, iterations, library, scalars, syntax, texts
from pxl.compiler.frontends.python.expressions import Expressions
from pxl.compiler.frontends.python.merges import Accumulator, Merge, resolved
from pxl.compiler.frontends.python.values import (
    Array,
    Iteration,
    Record,
    Refusal,
    Selection,
    Total,
    describe,
    is_known,
    kind_of,
)

_MAX_UNROLLED = 64


@attrs.define(eq=False)
class Flow:
    """Where the jumps of one inlined call go."""

    give_back: Callable[[Any], None]
    label: object = attrs.field(factory=object)
    loops: list[Merge] = attrs.field(factory=list)
    nesting: int = 0
    """How many branches and loops that are only settled at run time the code is in."""
    has_left: bool = False
    """Whether a `return` has come from within one."""


class Statements(Expressions):
    flow: Flow

    def run(self, body: Sequence[ast.stmt]) -> bool:
        return all(self.visit(statement) is not False for statement in body)

    def items(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | list) or (is_known(value) and not isinstance(value, range)):
            return iterations.listed(value)
        steps = iterations.over(self.b, value)
        count = self.b.known(steps.count, "how many items this has")
        if count > 16 * _MAX_UNROLLED:
            raise Refusal(
                f"{count:,} items are too many to write out one by one: use a loop or an array"
            )
        return [steps.item(position) for position in range(count)]

    # Assignment.

    def bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                old = self.frame.variables.get(name)
                if isinstance(old, Total) and not isinstance(value, Total):
                    instead = _how_to_change(old, f"{name}[()]")
                    raise Refusal(f"this would only rename '{name}': write {instead}")
                self.frame.variables[name] = arrays.named(self.b, value, target, name)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                items = self.items(arrays.named(self.b, value, target, ""))
                for k, part in enumerate(targets):
                    if isinstance(part, ast.Starred):
                        end = max(len(items) - len(targets) + k + 1, k)
                        items[k:end] = [tuple(items[k:end])]
                if len(items) != len(targets):
                    raise Refusal(f"{len(items)} values cannot go into {len(targets)} variables")
                for part, item in zip(targets, items, strict=True):
                    self.bind(part.value if isinstance(part, ast.Starred) else part, item)
            case _:
                if isinstance(place := self._target(target), Total):
                    instead = _how_to_change(place, ast.unparse(target))
                    raise Refusal(f"a task cannot set '{place.name}': write {instead}")
                arrays.assign(self.b, place, value)

    def _target(self, node: ast.expr) -> Array | Selection | Total:
        assert isinstance(node, ast.Subscript | ast.Attribute)
        owner = self.visit(node.value)
        is_picked = isinstance(owner, Selection) or getattr(owner, "is_scattered", False)
        if is_picked and isinstance(node.value, ast.Subscript):
            raise Refusal(f"{ast.unparse(node.value)} is a copy, so this store would be lost")
        if isinstance(node, ast.Attribute):
            place = owner.field(node.attr) if isinstance(owner, Record) else self.visit(node)
        else:
            place = (
                self.place(owner, self._apart_from(owner, self.visit(node.slice)))
                if isinstance(owner, Array | Record | Selection | Total)
                else None
            )
        if not isinstance(place, Array | Selection | Total):
            raise Refusal(
                f"{describe(owner)} cannot be changed in a task: use an array from np.zeros"
            )
        return place

    def _apart_from(self, owner: Any, key: Any) -> Any:
        """`key`, with a copy of any array of indices that storing into `owner` would change."""
        if isinstance(key, tuple):
            return tuple(self._apart_from(owner, part) for part in key)
        if isinstance(key, Array) and key.dtype != bool and isinstance(owner, Array):
            is_at_risk = any(buffer is owner.buffer for buffer, _ in key.reads)
            return arrays.copy(self.b, key) if is_at_risk else key
        return key

    def _on_Assign(self, node: ast.Assign) -> None:
        if self._keeps_extreme(node):
            return
        value = self.visit(node.value)
        if len(node.targets) > 1:
            value = arrays.named(self.b, value, node, "")
        for target in node.targets:
            self.bind(target, value)

    def _keeps_extreme(self, node: ast.Assign) -> bool:
        """Does `top[k] = max(top[k], x)` or `s[k] = s[k] + x` on a total, if it is one of those."""
        target = base = node.targets[0]
        while isinstance(base, ast.Subscript):
            base = base.value
        if not isinstance(total := self.frame.variables.get(getattr(base, "id", "")), Total):
            return False
        match node.value:
            case ast.BinOp(left=left, op=ast.Add(), right=right) if total.how == "sum":
                sides = [left, right]
            case ast.Call(func=function, args=[_, _] as sides) if total.how != "sum":
                if self.visit(function) not in (
                    (min, np.minimum) if total.how == "min" else (max, np.maximum)
                ):
                    return False
            case _:
                return False
        if len(others := [side for side in sides if ast.unparse(side) != ast.unparse(target)]) != 1:
            return False
        arrays.assign(self.b, self.visit(target).array, self.visit(others[0]))
        return True

    def _on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.visit(node.value))

    def _on_AugAssign(self, node: ast.AugAssign) -> None:
        b, name, is_sum = (
            self.b,
            getattr(node.target, "id", ""),
            isinstance(node.op, ast.Add | ast.Sub),
        )
        if isinstance(old := self.frame.variables.get(name), Accumulator):
            return old.merge.accumulate(
                name, "+" if isinstance(node.op, ast.Add) else "-", self.visit(node.value)
            )
        old = self.visit(node.target) if name else self._target(node.target)
        if isinstance(old, Total):
            if not (is_sum and old.how == "sum"):
                instead = _how_to_change(old, ast.unparse(node.target))
                raise Refusal(f"'{old.name}' is a {old.how}: write {instead}")
            value = self.visit(node.value)
            if isinstance(node.op, ast.Sub):
                value = self.operate(
                    ast.USub(),
                    b.call(np.astype, value, np.int64)
                    if kind_of(value).dtype.kind in "biu"
                    else value,
                )
            return arrays.assign(b, old.array, value)
        if isinstance(old, list) and not b.is_trusted:  # Python would change it for all its names
            raise Refusal(f"a list cannot change in a task: write {name} = {name} + ...")
        if not isinstance(old, Array | Selection):
            return self.bind(node.target, self.operate(node.op, old, self.visit(node.value)))
        is_element = isinstance(old, Array) and not old.shape
        new = self.operate(
            node.op,
            old.get(()) if isinstance(old, Array) and is_element else old,
            self.visit(node.value),
        )
        buffer = (old.array if isinstance(old, Selection) else old).buffer
        given, own = kind_of(new).dtype, kind_of(old).dtype
        if not (
            is_element or (buffer and buffer.is_inferred) or np.can_cast(given, own, "same_kind")
        ):
            raise Refusal(
                f"numpy does not put {given} into an array of {own} in place: assign the result"
            )
        arrays.assign(b, old, new)

    # Branches and loops.

    def _changing(self, node: ast.stmt) -> set[str]:
        """The variables to which it can give another value, as against changing their own."""
        variables, in_place = self.frame.variables, syntax.augmented(node)
        return {
            name
            for name in syntax.assigned(node)
            if not isinstance(variables.get(name), Accumulator | Total)
            if not (name in in_place and isinstance(resolved(variables.get(name)), Array))
        }

    def _on_If(self, node: ast.If) -> bool:
        return self._branch(node, self.test(node.test), node.body, node.orelse)

    def _branch(self, site: ast.stmt, test: ir.Node | bool, *bodies: Sequence[ast.stmt]) -> bool:
        if isinstance(test, bool):
            return self.run(bodies[not test])
        b, variables, names = self.b, self.frame.variables, self._changing(site)
        before, codes, ends = dict(variables), [], []
        self.flow.nesting += 1
        for body in bodies:
            with b.apart() as code, b.aliases.scope() as meetings:
                if self.run(body):
                    ends.append((code, dict(variables)))
                    last_meetings = meetings
            codes.append(code)
            variables.clear()
            variables |= before
        self.flow.nesting -= 1
        if len(ends) == 1:  # it is all that goes on, so it needs no braces
            (code, after), is_first = ends[0], ends[0][0] is codes[0]
            b.emit(trees.when(trees.op("!", test) if is_first else test, *codes[is_first]))
            b.statements += code
            for meeting in last_meetings:
                meeting.end = math.inf
            variables |= after
            return True
        merge = Merge(
            b,
            (site, id(bodies[0])),
            {n for n in names if any(after.get(n) is not before.get(n) for _, after in ends)},
        )
        for code, after in ends:
            with b.apart() as more:
                merge.arrive(after)
            code += more
        b.emit(ir.If(test, *(trees.block(*code) for code in codes)))
        merge.read(variables)
        return bool(ends)

    def _on_For(self, node: ast.For) -> bool:
        source = self.visit(node.iter)
        if isinstance(source, tuple | list) or (is_known(source) and not isinstance(source, range)):
            source = iterations.listed(source)
            if not syntax.jumps(node) and (len(source) <= _MAX_UNROLLED or self.b.is_trusted):
                return self._unrolled(node, source) and self.run(node.orelse)
        steps = iterations.over(self.b, arrays.named(self.b, source, node, ""))
        return self.run(node.orelse) if steps.count == 0 else self._loop(node, steps)

    def _unrolled(self, node: ast.For, items: Sequence[Any]) -> bool:
        path, goes_on = self.b.path, True
        for position, item in enumerate(items):
            self.b.path = (*path, position)
            self.bind(node.target, self.b.constant(item) if isinstance(item, np.ndarray) else item)
            if not (goes_on := self.run(node.body)):
                break
        self.b.path = path
        return goes_on

    def _on_While(self, node: ast.While) -> bool:
        return self._loop(node, None)

    def _loop(self, node: ast.For | ast.While, steps: Iteration | None) -> bool:
        b, variables, flow = self.b, self.frame.variables, self.flow
        flag = f"broke {len(flow.loops)}"
        variables[flag] = False
        merge = Merge(
            b, node, {*self._changing(node), flag}, syntax.growing(node), syntax.only_added_to(node)
        )
        merge.arrive(variables)
        before, is_endless = dict(variables), False
        flow.loops.append(merge)
        flow.nesting += 1
        with b.aliases.scope(), b.loop(steps.count) if steps else self._endless() as position:
            merge.read(variables, is_in_loop=True)
            if isinstance(node, ast.For) and steps and position:
                self.bind(node.target, steps.item(position))
            elif isinstance(node, ast.While) and not (
                is_endless := (test := self.test(node.test)) is True
            ):
                with b.when(trees.op("!", test or trees.ZERO)):
                    merge.arrive(
                        {n: v for n, v in variables.items() if n in syntax.assigned(node.test)}
                    )
                    b.emit(ir.Jump("break"))
            if self.run(node.body):
                merge.arrive(variables | {flag: False})
        flow.nesting -= 1
        flow.loops.pop()
        variables.clear()
        variables |= before
        merge.read(variables)
        if is_endless and ast.Break not in syntax.jumps(node):
            return False
        return not node.orelse or self._branch(
            node, scalars.truth(resolved(variables[flag])), (), node.orelse
        )

    @contextlib.contextmanager
    def _endless(self) -> Any:
        self.b.depth += 1
        with self.b.apart() as body:
            yield None
        self.b.depth -= 1
        self.b.emit(ir.Loop((), None, None, trees.block(*body)))

    def _on_Break(self, node: ast.Break | ast.Continue) -> bool:
        loops, is_break = self.flow.loops, isinstance(node, ast.Break)
        loops[-1].arrive(self.frame.variables | {f"broke {len(loops) - 1}": is_break})
        self.b.emit(ir.Jump("break" if is_break else "continue"))
        return False

    _on_Continue = _on_Break

    def _on_Return(self, node: ast.Return) -> bool:
        value = self.visit(node.value) if node.value else None
        self.flow.has_left |= self.flow.nesting > 0
        self.flow.give_back(value)
        if self.flow.nesting:
            self.b.emit(ir.Leave(self.flow.label))
        return False

    # The rest.

    def _on_Raise(self, node: ast.Raise) -> bool:
        error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        kind = self.visit(error) if error else None
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise Refusal("raise needs an exception, as in raise ValueError('why')")
        message = node.exc.args[0] if isinstance(node.exc, ast.Call) and node.exc.args else None
        if kind is library.Unsupported and message:
            raise Refusal(texts.reason(self, message)[0])
        self._fail(kind.__name__, message)
        return False

    def _on_Assert(self, node: ast.Assert) -> bool:
        if (test := self.test(node.test)) is not True:
            with self.b.when(trees.op("!", test or trees.ZERO)):
                source = ast.copy_location(ast.Constant(ast.unparse(node.test)), node)
                self._fail("AssertionError", node.msg or source)
        return test is not False

    def _fail(self, kind: str, message: ast.expr | None) -> None:
        text, detail = texts.reason(self, message) if message else ("", trees.ZERO)
        self.b.fail(f"{kind}: {text}" if text else kind, detail=detail)

    def _on_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _on_Pass(self, node: ast.Pass) -> None:
        pass

    def _on_Delete(self, node: ast.Delete) -> None:
        if not all(isinstance(target, ast.Name) for target in node.targets):
            raise Refusal("a task can only delete a variable: use a slice or a mask")

    def _on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Refusal("a function within a task cannot have a decorator: leave it out")
        self.frame.variables[node.name] = self._on_Lambda(node)

    def _on_With(self, node: ast.With) -> bool:
        for item in node.items:
            if not (
                isinstance(item.context_expr, ast.Call)
                and self.visit(item.context_expr.func) is np.errstate
            ):
                raise Refusal("'with' cannot be compiled, except for np.errstate: leave it out")
        return self.run(node.body)


def _how_to_change(total: Total, place: str) -> str:
    return f"{place} += value" if total.how == "sum" else f"{place} = {total.how}({place}, value)"
