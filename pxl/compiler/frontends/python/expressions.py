"""Evaluates expressions."""

from __future__ import annotations

import abc
import ast
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import arrays, attributes, scalars, sources, syntax, views
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.frames import Closure, Frame
from pxl.compiler.frontends.python.merges import Merge, resolved
from pxl.compiler.frontends.python.operators import OPERATORS, is_huge
from pxl.compiler.frontends.python.values import (
    BOOL,
    Array,
    Iteration,
    Kind,
    Number,
    Record,
    Refusal,
    Selection,
    Total,
    as_number,
    describe,
    is_known,
    is_number,
    kind_of,
)
from pxl.compiler.passes.simplify import is_harmless

_MAX_GUESSED = 8  # statements that are run for a side which may not be taken
_RESULT = "the value"
_INSTEAD = {
    "Dict": "use a tuple, or a dict from outside the task",
    "DictComp": "use a loop and an array",
    "Set": "use a tuple",
    "SetComp": "use a loop and an array",
    "Try": "test for the case first; `raise` fails just this task",
    "Yield": "store the values in an output, or emit them to a pxl.Channel",
    "Global": "return the value, or add to a pxl.Sum",
    "Nonlocal": "return the value",
    "Import": "import it at the top of the file",
    "ImportFrom": "import it at the top of the file",
    "Match": "use if and elif",
    "JoinedStr": "text is only for `raise`, `assert` and `print`",
}


def on_host(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise Refusal(f"{type(error).__name__}: {error}") from None


def _is_view(value: Array | Selection) -> bool:
    return isinstance(value, Array) and value.put is not None and not value.is_scattered


class Expressions(abc.ABC):
    frame: Frame

    def __init__(self, b: Builder, around: sources.Surroundings) -> None:
        self.b, self.around = b, around

    @abc.abstractmethod
    def bind(self, target: ast.expr, value: Any) -> None: ...

    @abc.abstractmethod
    def items(self, value: Any) -> list[Any]:
        """All that iterating over it gives, if how many is known."""

    def visit(self, node: ast.expr | ast.stmt) -> Any:
        b, name = self.b, type(node).__name__
        outer = b.at
        if not b.is_trusted:
            b.at = ir.Position(self.frame.function.__code__.co_filename, node.lineno)
        if (method := getattr(self, f"_on_{name}", None)) is None:
            start = ast.unparse(node).splitlines()[0][:40]
            raise Refusal(f"'{start}' cannot be compiled: {_INSTEAD.get(name, 'leave it out')}")
        value = method(node)
        b.at = outer
        return b.constant(value) if isinstance(value, np.ndarray) else value

    def test(self, node: ast.expr) -> ir.Node | bool:
        return self.truth(self.visit(node))

    def truth(self, value: Any) -> ir.Node | bool:
        if isinstance(value, Array) and all(size == 1 for size in value.shape):
            value = value.get([0] * len(value.shape))
        if isinstance(value, Array | Selection):
            raise Refusal("an array is neither true nor false: use .any(), .all() or np.where")
        if isinstance(value, Total | Iteration | Record):
            raise Refusal(f"this needs a number, not {describe(value)}")
        return scalars.truth(value)

    def operate(self, sign: ast.AST, *values: Any) -> Any:
        if isinstance(sign, ast.MatMult):
            return self.b.call(np.matmul, *values)
        function, ufunc = OPERATORS[type(sign)]
        has_sequence = any(isinstance(v, tuple | list) for v in values)
        if has_sequence and ufunc is np.multiply and any(isinstance(v, Number) for v in values):
            self.b.compile_in(values, "how often a list or a tuple is repeated must be known")
        is_sequence = has_sequence and not any(
            isinstance(v, Array | Number | Selection) for v in values
        )
        if is_known(values) or (is_sequence and ufunc in (np.add, np.multiply)):
            if is_huge(ufunc, values):
                raise Refusal("this would be too large")
            return on_host(function, *values)
        if is_sequence and ufunc not in (np.equal, np.not_equal):
            raise Refusal("this does not work on each item of a list or a tuple: use np.array")
        if is_sequence and type(values[0]) is type(values[1]):
            pairs = [self.operate(ast.Eq(), a, c) for a, c in zip(*values, strict=False)]
            is_same = len(values[0]) == len(values[1]) and self.b.call(all, tuple(pairs))
            return is_same if ufunc is np.equal else self._negated(is_same)
        if any(value is None or isinstance(value, str) for value in values) and ufunc in (
            np.equal,
            np.not_equal,
        ):
            return ufunc is np.not_equal
        return arrays.ufunc(self.b, ufunc, values, is_operator=True)

    def _negated(self, value: Any) -> Any:
        test = self.truth(value)
        return scalars.boolean(not test if isinstance(test, bool) else trees.op("!", test), True)

    def choose(
        self, site: object, test: ir.Node | bool, one: Callable[[], Any], other: Callable[[], Any]
    ) -> Any:
        """Evaluates only the side that is taken."""
        if isinstance(test, bool):
            return one() if test else other()
        b, variables = self.b, self.frame.variables
        sides, before = list[tuple[list[ir.Node], dict[str, Any]]](), dict(variables)
        for side in (one, other):
            with b.apart() as code:
                value = side()
            sides.append((code, variables | {_RESULT: value}))
            variables.clear()
            variables |= before
        names = {n for _, after in sides for n, v in after.items() if before.get(n, sides) is not v}
        steps = [step for code, _ in sides for step in code]
        values = [after[_RESULT] for _, after in sides]
        is_cheap = len(steps) <= _MAX_GUESSED and all(
            isinstance(s, ir.Declare) and s.value and is_harmless(s.value) for s in steps
        )
        if is_cheap and len(names) == 1 and all(map(is_number, values)):
            b.statements += steps
            return scalars.select(b, test, *values)
        merge = Merge(b, site, names)
        for code, after in sides:
            with b.apart() as more:
                merge.arrive(after)
            code += more
        b.emit(ir.If(test, *(trees.block(*code) for code, _ in sides)))
        merge.read(variables)
        return resolved(variables.pop(_RESULT))

    def _on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _on_Name(self, node: ast.Name) -> Any:
        frame: Frame | None = self.frame
        while frame:
            if node.id in frame.variables:
                return resolved(frame.variables[node.id])
            if node.id in syntax.assigned(frame.definition):
                raise Refusal(f"'{node.id}' has no value yet")
            frame = frame.outer
        return self.around.variable(self.frame.function, node.id, not self.b.is_trusted)

    def _on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.visit(node.value))
        return self.frame.variables[node.target.id]

    def spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """Their values. An array is worked out at once if a later one changes what it reads."""
        b, values, waiting = self.b, list[Any](), list[tuple[Any, Array, int]]()
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.items(self.visit(node.value))
                continue
            value, lesson = self.visit(node), ("at once", b.path, node)
            parts = (value.array, value.mask) if isinstance(value, Selection) else (value,)
            if b.lessons.get(lesson):
                value = arrays.copy(b, value)
            elif isinstance(value, Selection | Array) and not _is_view(value):
                waiting += [(lesson, part, b.aliases.now) for part in parts]
            values.append(value)
        for lesson, array, time in waiting:
            if b.aliases.written_since(time) & {buffer for buffer, _ in array.reads}:
                b.learn(lesson)
        return values

    def _on_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.spread(node.elts))

    def _on_List(self, node: ast.List) -> Any:
        return self.spread(node.elts)

    def _on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
            raise Refusal("a comprehension cannot have := in a task: use a loop")
        outer, path, results = self.frame, self.b.path, list[Any]()
        self.frame = Frame(outer.function, ast.Lambda(body=node), {}, outer)  # type: ignore[call-arg]

        def run(loops: list[ast.comprehension]) -> None:
            if not loops:
                self.b.path = (*path, len(results))
                return results.append(self.b.let(self.visit(node.elt)))
            for item in self.items(self.visit(loops[0].iter)):
                self.bind(loops[0].target, item)
                if all(
                    self.b.known(scalars.boolean(self.test(t)), "the condition of a comprehension")
                    for t in loops[0].ifs
                ):
                    run(loops[1:])

        run(node.generators)
        self.frame, self.b.path = outer, path
        return results

    _on_GeneratorExp = _on_ListComp

    def _on_Lambda(self, node: sources.Definition) -> Any:
        given = node.args
        names = [a.arg for a in (*given.posonlyargs, *given.args)][::-1]
        pairs = [
            *zip(names, given.defaults[::-1], strict=False),
            *zip([a.arg for a in given.kwonlyargs], given.kw_defaults, strict=True),
        ]
        return Closure(
            node, self.frame, {name: self.visit(value) for name, value in pairs if value}
        )

    def _on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _on_BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, *self.spread((node.left, node.right)))

    def _on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        return (
            self._negated(value) if isinstance(node.op, ast.Not) else self.operate(node.op, value)
        )

    def _on_IfExp(self, node: ast.IfExp) -> Any:
        return self.choose(
            node,
            self.test(node.test),
            lambda: self.visit(node.body),
            lambda: self.visit(node.orelse),
        )

    def _on_BoolOp(self, node: ast.BoolOp) -> Any:
        steps = [lambda part=part: self.visit(part) for part in node.values]
        return self._in_turn(node, isinstance(node.op, ast.And), steps)

    def _in_turn(self, site: object, needs_all: bool, steps: Sequence[Callable[[], Any]]) -> Any:
        """`and`, or `or`."""
        first = steps[0]()
        if len(steps) == 1:
            return first
        is_truth = isinstance(first, Number) and first.dtype == bool
        first = first if is_truth else self.b.let(first)
        settled = scalars.convert(self.b, not needs_all, first.kind) if is_truth else first
        sides = [lambda: self._in_turn(site, needs_all, steps[1:]), lambda: settled]
        result = self.choose(
            (site, len(steps)), self.truth(first), *sides[:: 1 if needs_all else -1]
        )
        match getattr(result, "node", None):  # in this form, it tells what an index is within
            case ir.Operation("?", (test, one, other)) if is_truth and result.dtype == bool:
                return attrs.evolve(
                    result,
                    node=trees.op("&&" if needs_all else "||", test, one if needs_all else other),
                )
        return result

    def _on_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self._compare(node.ops[0], *self.spread((node.left, *node.comparators)))
        values = [self.visit(node.left)]

        def step(sign: ast.cmpop, right: ast.expr) -> Any:
            value = self.visit(right)
            values.append(value if right is node.comparators[-1] else self.b.let(value))
            return self._compare(sign, *values[-2:])

        pairs = zip(node.ops, node.comparators, strict=True)
        return self._in_turn(node, True, [lambda pair=pair: step(*pair) for pair in pairs])

    def _compare(self, sign: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(sign, ast.Is | ast.IsNot):
            if all(is_number(v) and kind_of(v) == Kind(BOOL, True) for v in (left, right)):
                return self.operate(
                    ast.Eq() if isinstance(sign, ast.Is) else ast.NotEq(), left, right
                )
            return (left is right) == isinstance(sign, ast.Is)
        if not isinstance(sign, ast.In | ast.NotIn):
            return self.operate(sign, left, right)
        if is_known((left, right)):
            found = on_host(operator.contains, right, left)
        elif isinstance(right, Array):
            found = self.b.call(np.any, self.operate(ast.Eq(), left, right))
        else:
            found = self.b.call(
                any, tuple(self.operate(ast.Eq(), left, item) for item in self.items(right))
            )
        return found if isinstance(sign, ast.In) else self._negated(found)

    def _on_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if isinstance(owner, list) and node.attr not in ("index", "count"):
            raise Refusal("a list cannot change in a task: fill an array from np.zeros instead")
        if isinstance(owner, np.generic) and node.attr == "astype":
            owner = as_number(owner)
        return (
            self.around.attribute(owner, node.attr)
            if is_known(owner)
            else attributes.attribute(self.b, owner, node.attr)
        )

    def _on_Subscript(self, node: ast.Subscript) -> Any:
        found = self.place(*self.spread((node.value, node.slice)))
        return arrays.result_of(found) if isinstance(found, Array) else found

    def place(self, owner: Any, key: Any) -> Any:
        """`owner[key]`, but an element of an array comes as a view of it."""
        if isinstance(owner, Total):
            key = () if not owner.array.shape and key == 0 else key
            if isinstance(part := views.subscript(self.b, owner.array, key), Selection):
                raise Refusal(f"'{owner.name}' cannot take a mask: use np.where in what you add")
            return attrs.evolve(owner, array=part)
        if isinstance(owner, Record):
            return owner.field(
                key
                if isinstance(key, str)
                else (owner.dtype.names or ())[self.b.known(key, "a field")]
            )
        if (
            is_number(owner) and is_known(key) and key in (0, (), ...)
        ):  # as numba.guvectorize has it
            return owner
        if is_known(key) and (is_known(owner) or isinstance(owner, tuple | list)):
            return on_host(operator.getitem, owner, key)
        if isinstance(owner, dict) or (isinstance(owner, tuple | list) and isinstance(key, slice)):
            self.b.compile_in(key, "this key must be known before the task runs")
        array = arrays.as_array(self.b, owner)
        if isinstance(key, str):
            return views.field_of(array, key)
        return views.subscript(
            self.b,
            array,
            0 if array.buffer and array.shape == (1,) and is_known(key) and key == () else key,
        )
