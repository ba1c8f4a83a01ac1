"""Makes a tree of a statement's right side, with every conversion spelled out."""

from __future__ import annotations

import math

import numpy as np

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.frontends.comprehensions.dtypes import BOOL, FLOAT, TYPES, DType, operand_type
from pxl.compiler.frontends.comprehensions.formulas import Formula
from pxl.compiler.frontends.comprehensions.programs import Statement
from pxl.compiler.frontends.comprehensions.ranges import as_formula
from pxl.compiler.frontends.comprehensions.scope import Indices, Scope
from pxl.compiler.frontends.comprehensions.syntax import Node
from pxl.compiler.trees import op

OUT_OF_RANGE = 1
DIVISION_BY_ZERO = 2

_FOR_REALS = {"%": "fmod", "abs": "fabs", "min": "fmin", "max": "fmax"}


def literal(value: float, dtype: DType) -> ir.Node:
    kind = types.scalar(dtype)
    if not kind.is_real:
        if abs(value) < 2**31:
            return trees.cast(kind, trees.number(int(value)))
        bits = int(value) % 2**64
        return trees.cast(kind, ir.Literal(f"{bits}UL", bits, types.ULONG))
    with np.errstate(over="ignore"):
        rounded = float(dtype.type(value))
    if math.isinf(rounded):
        text = "INFINITY" if rounded > 0 else "-INFINITY"
        return trees.cast(kind, ir.Literal(text, rounded, types.FLOAT))
    return ir.Literal(f"{rounded!r}f" if dtype == FLOAT else repr(rounded), rounded, kind)


def apply(name: str, *operands: ir.Node) -> ir.Node:
    """An operator or a function, on operands of one type."""
    name = _FOR_REALS.get(name, name) if types.is_real(operands[0].type) else name
    return builtins.call(name, *operands) if name.isidentifier() else op(name, *operands)


class Expressions:
    """Code that meets a fault sets its bit in the scope's `fault`, and goes on safely."""

    def __init__(self, scope: Scope, statement: Statement, indices: Indices) -> None:
        self._scope, self._statement, self._indices = scope, statement, indices
        self._types = scope.program.types

    def converted(self, node: Node, wanted: DType) -> ir.Node:
        dtype, weak = self._types[node]
        if weak and wanted.kind == "f" and (dtype.kind == "f" or node.kind == "number"):
            dtype = wanted
        value = trees.cast(types.scalar(dtype), self._value(node, dtype))
        kind = types.scalar(wanted)
        if wanted == BOOL and dtype != BOOL:
            return op("!=", value, 0)
        if dtype.kind == "f" and wanted.kind != "f":  # C leaves overflow here undefined
            return builtins.call(f"convert_{kind.name}_sat", value)
        return trees.cast(kind, value)

    def _value(self, node: Node, dtype: DType) -> ir.Node:
        match node.kind:
            case "number":
                text = node.text.removesuffix("f")
                return literal(float(text) if dtype.kind == "f" else int(text), dtype)
            case "size":
                return self._scope.tree(Formula.size(node.text))
            case "index":
                return self._indices[node.text]
            case "cast":
                return self.converted(node.operands[0], dtype)
            case "read":
                return self._read(node)
            case "choice":
                return op("?", *map(self.converted, node.operands, (BOOL, dtype, dtype)))
        if node.text in ir.LOGICAL:
            return op(node.text, *(self.converted(operand, BOOL) for operand in node.operands))
        shared = operand_type(node, self._types).dtype if dtype == BOOL else dtype
        operands = [self.converted(operand, shared) for operand in node.operands]
        if node.text in ("/", "%") and shared.kind != "f":
            return self._divide(node, dtype, *operands)
        return apply(node.text, *operands)

    def _check(self, holds: ir.Node, fault: int, code: list[ir.Node]) -> ir.Node:
        self._scope.fault_codes.add(fault)
        holds = trees.let("fine", holds, code)
        code.append(ir.Assign(ir.Name(self._scope.fault), "|", op("?", holds, 0, fault)))
        return holds

    def _divide(self, node: Node, dtype: DType, left: ir.Node, right: ir.Node) -> ir.Node:
        """Zero, and the least integer over -1, would trap on a CPU. They divide by 1 instead."""
        if node.operands[1].kind == "number" and int(node.operands[1].text):
            return op(node.text, left, right)
        code: list[ir.Node] = []
        left, right = trees.let("dividend", left, code), trees.let("divisor", right, code)
        fine = is_usual = self._check(op("!=", right, 0), DIVISION_BY_ZERO, code)
        if dtype.kind == "i":
            is_usual = op("&&", fine, op("!=", right, -1))
        value = trees.let("divided", op(node.text, left, op("?", is_usual, right, 1)), code)
        if dtype.kind == "i" and node.text == "/":
            negated = op("-", ir.Cast(types.scalar(f"u{dtype.itemsize}"), left))
            value = op("?", is_usual, value, ir.Cast(left.type, negated))
        return ir.Sequence(tuple(code), op("?", fine, value, 0))

    def _read(self, node: Node) -> ir.Node:
        scope = self._scope
        code: list[ir.Node] = []
        subscripts, unsure = [], []
        for axis, extent in enumerate(scope.program.shapes[node.text]):
            subscript = node.operands[axis]
            if subscript in self._statement.safe or (not axis and node.text in scope.split.tensors):
                formula = as_formula(subscript)
                assert formula
                subscripts.append(scope.tree(formula, self._indices))
            else:
                unsure.append(length := scope.tree(extent))
                subscripts.append(self._checked(subscript, length, code))
        value = scope.element(node.text, subscripts)
        for length in unsure:  # an empty axis has no element 0 to read instead
            value = op("?", op("==", length, 0), 0, value)
        return ir.Sequence(tuple(code), value) if code else value

    def _checked(self, subscript: Node, length: ir.Node, code: list[ir.Node]) -> ir.Node:
        """One that is out of range becomes 0, which takes no branch."""
        dtype = TYPES["int32" if np.can_cast(self._types[subscript].dtype, "i4") else "int64"]
        value = trees.let("given", self.converted(subscript, dtype), code)
        is_within = op("&&", op(">=", value, 0), op("<", value, length))
        fine = self._check(is_within, OUT_OF_RANGE, code)
        return trees.let("at", trees.cast(types.INDEX, op("?", fine, value, 0)), code)
