"""Brings a body to the few constructs that are then written with vectors.

Helpers are inlined, and pointers into arrays are followed. The only loop left is an endless one,
the only jump a `Leave`, and the only branch that guards anything an `If`.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.polynomials import TooComplex
from pxl.compiler.trees import ZERO, block, op, when
from pxl.compiler.types import BOOL, Array, Scalar

_MAX_INLINED, _MAX_UNROLLED = 20_000, 1000  # nodes


def simplify(body: ir.Block, sizes: Mapping[ir.Variable, int], is_alone: bool) -> ir.Block:
    """If it `is_alone`, the team has one member, and its forms go too. Can raise `TooComplex`."""
    return block(_Walk(body, sizes, is_alone).on(body))


def is_harmless(tree: ir.Node) -> bool:
    """Whether it can be worked out, and cheaply, even where the code would not have come to it."""
    for node in tree.walk():
        match node:
            case ir.Operation("/" | "%", (_, divisor)) if not types.is_real(node.type):
                if (trees.constant(divisor, {}) or 0) <= 0:
                    return False
            case ir.Call(name) if builtins.is_pure(node):
                if name not in builtins.CHEAP and not name.startswith(("convert_", "as_", "sqrt")):
                    return False
            case ir.Literal() | ir.Name() | ir.Operation() | ir.Cast() | ir.Opaque(is_inert=True):
                pass
            case _:
                return False
    return True


class _Walk:
    def __init__(self, body: ir.Block, sizes: Mapping[ir.Variable, int], is_alone: bool) -> None:
        self._sizes = sizes
        self._is_alone, self._room = is_alone, _MAX_INLINED
        self._moved = _reassigned(body)
        self._pointers: dict[ir.Variable, ir.Node] = {}
        self._labels: dict[str, object] = {}

    def on(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Name(variable):
                return self._pointers.get(variable, node)
            case ir.Jump(keyword):
                return ir.Leave(self._labels.get(keyword), at=node.at)
            case ir.Loop():
                return self._loop(node)
            case ir.Switch():
                return self._switch(node)
            case ir.Each(index, count, body) if self._is_alone:
                code: list[ir.Node] = []
                is_fixed = trees.mentioned(count).isdisjoint(self._moved) and is_harmless(count)
                loop = trees.counting(
                    index, count if is_fixed else trees.let("count", count, code), body
                )
                return self.on(block(*code, loop))
            case ir.Each(body=body) | ir.Once(body):
                node = trees.with_children(
                    node, lambda part: part if part is body else self.on(part)
                )
                body = block(self._region("continue", body))
                return body if self._is_alone else attrs.evolve(node, body=body)
            case ir.Block(statements) | ir.Sequence(statements):
                flat = tuple([new for each in statements for new in self._statement(each)])
                if isinstance(node, ir.Sequence):
                    return attrs.evolve(node, statements=flat, value=self.on(node.value))
                return attrs.evolve(node, statements=flat)
        return self._expression(
            trees.followed(trees.with_children(node, self.on), crosses_rows=True)
        )

    def _statement(self, node: ir.Node) -> list[ir.Node]:
        code: list[ir.Node] = []
        match node := self.on(node):
            case ir.Declare(variable, ir.Node() as value) if self._bind(variable, value, code):
                return code
        return [node]

    def _bind(self, variable: ir.Variable, value: ir.Node, code: list[ir.Node]) -> bool:
        """Lets a pointer that never moves stand for where it points, with subscripts in `code`."""
        kind, given = variable.type, value.type
        if not (isinstance(kind, Array) and isinstance(given, Array)) or kind.length:
            return False
        if (
            variable in self._moved
            or not isinstance(kind.element, Scalar)
            or kind.element != given.element
        ):
            return False
        own: list[ir.Node] = []

        def fixed(node: ir.Node) -> ir.Node | None:
            match node:
                case ir.Name(array) if not (array in self._moved and isinstance(array.type, Array)):
                    return node
                case ir.Index(type=Array(length=None)):  # a pointer in memory may change
                    return None
                case ir.Address(place) if inner := fixed(place):
                    return ir.Address(inner)
                case ir.Index(base, index) | ir.Operation("+", (base, index)) if (
                    isinstance(base.type, Array)
                    and types.is_integer(index.type)
                    and (inner := fixed(base))
                ):
                    index = trees.let("from", index, own)
                    return (
                        ir.Index(inner, index)
                        if isinstance(node, ir.Index)
                        else op("+", inner, index)
                    )
            return None

        if (pointer := fixed(value)) is None:
            return False
        self._pointers[variable] = pointer
        code += own
        return True

    def _expression(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Combine(_, operands) if self._is_alone:
                return ir.Sequence(operands[:-1], trees.cast(node.type, operands[-1]))
            case ir.Call(helper=ir.Helper(body=ir.Node()) as helper):
                return self._inline(node, helper)
            case ir.Operation("&&" | "||" as sign, (left, right)) if (
                node.type == BOOL and not is_harmless(right)
            ):
                result = ir.Variable("holds", BOOL)
                test = ir.Name(result) if sign == "&&" else op("!", ir.Name(result))
                code = (ir.Declare(result, left), when(test, trees.assign(result, right)))
                return ir.Sequence(code, ir.Name(result), at=node.at)
            case ir.Operation("?", (test, one, other)) if isinstance(node.type, Scalar):
                if not (is_harmless(one) and is_harmless(other)):
                    result = ir.Variable("chosen", node.type)
                    sides = (block(trees.assign(result, side)) for side in (one, other))
                    return ir.Sequence(
                        (ir.Declare(result), ir.If(test, *sides)), ir.Name(result), at=node.at
                    )
        return node

    def _inline(self, node: ir.Call, helper: ir.Helper) -> ir.Node:
        assert helper.body
        if self._room < 0:
            return node
        self._room -= sum(1 for _ in helper.body.walk())
        has_result = isinstance(helper.result.type, Scalar)
        is_simple = has_result or helper.result.type == types.VOID
        if self._room < 0 or not is_simple or len(node.arguments) != len(helper.parameters):
            return node
        own = {variable: attrs.evolve(variable) for variable in (helper.result, *helper.parameters)}
        body = trees.substitute(block(helper.body), {old: ir.Name(new) for old, new in own.items()})
        self._moved |= _reassigned(body)
        result, *parameters = own.values()
        code: list[ir.Node] = [ir.Declare(result)] if has_result else []
        for parameter, argument in zip(parameters, node.arguments, strict=True):
            if isinstance(kind := parameter.type, Array):
                pointer = attrs.evolve(parameter, type=Array(kind.element))
                if parameter in self._moved or not self._bind(pointer, argument, code):
                    return node
                self._pointers[parameter] = self._pointers[pointer]
            elif isinstance(kind, Scalar):
                code.append(ir.Declare(parameter, argument))
            else:
                return node
        if trees.contains(body, ir.Goto):
            return node
        return ir.Sequence(
            (*code, self.on(body)), ir.Name(result) if has_result else ZERO, at=node.at
        )

    def _region(self, keyword: str, body: ir.Block) -> ir.Region:
        outer, self._labels = self._labels, self._labels | {keyword: (label := object())}
        region = ir.Region(label, block(self.on(body)))
        self._labels = outer
        return region

    def _unrolled_size(self, node: ir.Node, room: int) -> int:
        """How many nodes it has once its loops are unrolled. Past `room`, any larger number."""
        times, parts = 1, node.children
        match node:
            case ir.Loop(
                (ir.Declare(index, ir.Node() as first),),
                ir.Operation("<" | "<=" as sign, (ir.Name(tested), stop)),
                ir.Assign(ir.Name(stepped), "+", ir.Literal(value=1)),
            ) if index is tested is stepped and index not in trees.changed(node.body):
                count = trees.constant(ir.Operation("-", (stop, first)), self._sizes)
                times = room + 1 if count is None else max(count + (sign == "<="), 1)
            # Copies of a block leave one long run of blends, on which Intel's compiler can hang.
            case ir.Loop() | ir.Each():
                times = room + 1
            case ir.Call(helper=ir.Helper(body=ir.Node() as inlined)):
                parts = (*parts, inlined)
        size = 1
        for child in parts:
            if size * times <= room:
                size += self._unrolled_size(child, room // times - size)
        return size * times

    def _loop(self, node: ir.Loop) -> ir.Node:
        # Drivers hardly unroll loops of vectors, and so leave local arrays in memory.
        is_small = self._unrolled_size(node, _MAX_UNROLLED) <= _MAX_UNROLLED
        hint = node.hint or ("unroll" if is_small and not trees.contains(node, ir.Jump) else "")
        start = [new for each in node.start for new in self._statement(each)]
        outer, self._labels = self._labels, self._labels | {"break": (label := object())}
        test = [when(op("!", self.on(node.condition)), ir.Leave(label))] if node.condition else []
        work = [self._region("continue", node.body), *([self.on(node.step)] if node.step else [])]
        self._labels = outer
        body = block(*work, *test) if node.tests_after else block(*test, *work)
        return ir.Region(label, block(*start, ir.Loop((), None, None, body, hint=hint, at=node.at)))

    def _switch(self, node: ir.Switch) -> ir.Node:
        if any(isinstance(s, ir.Declare) for case in node.cases for s in case.statements):
            raise TooComplex  # their scopes overlap
        code: list[ir.Node] = []
        value = trees.let("value", node.value, code)
        first = trees.number([*node.labels, None].index(None))
        for number, label in enumerate(node.labels):
            if label:
                first = trees.let("first", op("?", op("==", value, label), number, first), code)
        code += [when(op("<=", first, number), case) for number, case in enumerate(node.cases)]
        return self._region("break", block(*code))


def _reassigned(body: ir.Node) -> set[ir.Variable]:
    """The variables that may get a new value as a whole."""
    places = (n.children[0] for n in body.walk() if isinstance(n, ir.Assign | ir.Address))
    return {place.variable for place in places if isinstance(place, ir.Name)}
