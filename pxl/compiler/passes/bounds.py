"""Drops each check of an index that is proved to pass, and spells out the others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.passes.indices import Indices
from pxl.compiler.polynomials import ONE, ZERO, Polynomial, TooComplex
from pxl.compiler.trees import op

_MAX_FACTS, _MAX_STEPS = 8, 6
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "!=": "==", "==": "!="}


def check_bounds(task: ir.Task) -> ir.Task:
    if not trees.contains(task.body, ir.Within):
        return task
    return attrs.evolve(task, body=trees.with_children(task.body, _Walk(task.body).on))


class _Walk:
    def __init__(self, body: ir.Block) -> None:
        self._indices, self._changed = Indices(body, is_strict=True), trees.changed(body)
        self._follows = not trees.contains(body, ir.Goto)
        self._values: dict[ir.Variable, ir.Node] = {}
        self._facts: list[Polynomial] = []
        """None of these is negative where the walk is."""

    def on(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Within():
                return self._within(node)
            case ir.Declare(variable, value):
                new = trees.with_children(node, self.on)
                try:
                    self._indices.declare(node)
                except TooComplex:  # or it would be taken for any other variable of its name
                    self._indices.declare(ir.Declare(variable))
                if value and variable not in self._changed and value.type == variable.type:
                    self._values[variable] = value
                return new
            case ir.Block(statements):
                count, code = len(self._facts), []
                for statement in statements:
                    code.append(self.on(statement))
                    match statement:  # what follows a way out knows that it was not taken
                        case ir.If(test, ir.Block((*_, ir.Jump() | ir.Leave() | ir.Fail()))) if (
                            self._follows
                        ):
                            with contextlib.suppress(TooComplex):
                                self._facts += self._facts_from(test, False)
                del self._facts[count:]
                return attrs.evolve(node, statements=tuple(code))
            case ir.If(test) | ir.Operation("?" | "&&", (test, *_)):
                holds = iter([None, True, False])
                return trees.with_children(
                    node, lambda child: self._given(test, next(holds), child)
                )
            case ir.Loop() | ir.Each() if self._follows:
                return trees.with_children(node, lambda child: self._in_loop(node, child))
        return trees.with_children(node, self.on)

    def _given(self, test: ir.Node, holds: bool | None, node: ir.Node) -> ir.Node:
        count = len(self._facts)
        if holds is not None and self._follows:
            with contextlib.suppress(TooComplex):
                self._facts += self._facts_from(test, holds)
        new = self.on(node)
        del self._facts[count:]
        return new

    def _in_loop(self, loop: ir.Loop | ir.Each, part: ir.Node) -> ir.Node:
        counter = None
        with contextlib.suppress(TooComplex):
            counter = self._indices.counter(loop) if part is loop.body else None
        if not counter:
            if isinstance(loop, ir.Each):
                self._indices.declare(ir.Declare(loop.index))
            return self.on(part)
        count = len(self._facts)
        with self._indices.within(counter):
            if counter.step > 0:  # or the body would not run
                self._facts.append(counter.stop - counter.first - ONE)
            new = self.on(part)
        del self._facts[count:]
        return new

    def _facts_from(self, test: ir.Node, holds: bool) -> Iterator[Polynomial]:
        match test:
            case ir.Name(variable) if variable in self._values:
                yield from self._facts_from(self._values[variable], holds)
            case ir.Operation("!", (inner,)):
                yield from self._facts_from(inner, not holds)
            case ir.Operation("&&" | "||" as sign, parts) if holds == (sign == "&&"):
                for part in parts:
                    yield from self._facts_from(part, holds)
            case ir.Operation(sign, (left, right)) if sign in _OPPOSITES:
                sign = sign if holds else _OPPOSITES[sign]
                if (
                    sign != "!="
                    and (a := self._indices.value(left))
                    and (b := self._indices.value(right))
                ):
                    gap = ZERO if "=" in sign else ONE
                    yield from [b - a - gap] if sign[0] != ">" else []
                    yield from [a - b - gap] if sign[0] != "<" else []

    def _within(self, node: ir.Within) -> ir.Node:
        is_natural = is_below = False
        with contextlib.suppress(TooComplex):
            is_natural = self._is_beyond(node.index, ZERO, 1)
            if length := self._indices.value(node.length):
                is_below = self._is_beyond(node.index, length - ONE, -1)
        index, size = self.on(node.index), self.on(node.length)
        if is_natural and is_below:
            return index
        code: list[ir.Node] = []
        given = index = trees.let("pxl_given", trees.cast(node.type, index), code)
        failure: list[ir.Node] = [ir.Fail(given, node.reason, at=node.at)]
        if node.wraps and not is_natural:  # which is rare, so it is off the usual path
            code.append(ir.Declare(variable := ir.Variable("pxl_wrapped", node.type), given))
            index = ir.Name(variable)
            is_too_low = op("|", op(">=", given, 0), op("<", given, op("-", size)))
            failure = [trees.when(is_too_low, *failure), ir.Assign(index, "+", size)]
        unsigned = types.UINT if node.type == types.INT else types.ULONG
        is_outside = op(">=", ir.Cast(unsigned, given), ir.Cast(unsigned, size))
        if node.type == types.INDEX:  # which is as wide as the call needs
            is_outside = op("|", op("<", given, 0), op(">=", given, size))
        code.append(trees.when(is_outside, *failure))
        return ir.Sequence(tuple(code), index, at=node.at)

    def _is_beyond(self, node: ir.Node, bound: Polynomial, side: int, steps: int = 0) -> bool:
        """Whether it is surely at least `bound`, or with a `side` of -1, at most that."""

        def holds(value: Polynomial | None) -> bool:
            margin = value and (value - bound) * Polynomial.of(side)
            facts = [ZERO, *self._facts[-_MAX_FACTS:]]
            return margin is not None and any(self._indices.is_at_least(margin, f) for f in facts)

        def further(part: ir.Node, bound: Polynomial = bound, side: int = side) -> bool:
            return steps < _MAX_STEPS and self._is_beyond(part, bound, side, steps + 1)

        if holds(self._indices.value(node)):
            return True
        if (
            isinstance(kind := node.type, types.Scalar)
            and kind.dtype.kind in "iub"
            and kind != types.INDEX
        ):
            limits = (
                (0, 1)
                if kind == types.BOOL
                else (np.iinfo(kind.dtype).min, np.iinfo(kind.dtype).max)
            )
            if holds(Polynomial.of(int(limits[side < 0]))):
                return True
        match node:
            case ir.Name(variable) if variable in self._values:
                return further(self._values[variable])
            case ir.Cast(types.LONG, value) if (
                types.is_integer(value.type) and value.type != types.ULONG
            ):
                return further(value)
            case ir.Operation("?", (_, one, other)) if one.type == other.type:
                return further(one) and further(other)
            case ir.Call("min" | "max" as name, arguments, _, None):
                return (all if (name == "min") == (side > 0) else any)(map(further, arguments))
            case ir.Operation("&", masks):
                natural = [mask for mask in masks if further(mask, ZERO, 1)]
                return bool(natural) and (holds(ZERO) if side > 0 else any(map(further, natural)))
            case ir.Within(_, length):
                known = self._indices.value(length)
                return holds(ZERO if side > 0 else known and known - ONE)
        return False
