"""Writes an expression as C, one operation to a line, with every conversion spelled out."""

from __future__ import annotations

from collections.abc import Sequence

from pxl.compiler.elements import c_name
from pxl.comprehensions.dtypes import BOOL, FLOAT, TYPES, DType, operand_type
from pxl.comprehensions.formulas import index_name
from pxl.comprehensions.programs import Program, Statement
from pxl.comprehensions.ranges import as_formula
from pxl.comprehensions.splitting import Split
from pxl.comprehensions.syntax import Node

OUT_OF_RANGE = 1
DIVISION_BY_ZERO = 2


def tensor_name(name: str) -> str:
    """The prefix keeps users' names apart from those of C, OpenCL and pxl."""
    return f"t_{name}"


def element(program: Program, split: Split, name: str, subscripts: Sequence[str]) -> str:
    own = subscripts[name in split.tensors :]
    if not own and name not in program.inputs:
        own = ["0"]
    return tensor_name(name) + "".join(f"[{subscript}]" for subscript in own)


class Expression:
    """`lines` compute the statement's right side, and `result` is then its value as a `dtype`.

    A line that meets a fault sets its bit in the variable `fault`, and goes on safely.
    """

    def __init__(self, program: Program, split: Split, statement: Statement, dtype: DType) -> None:
        self._program, self._split, self._statement = program, split, statement
        self.lines: list[str] = []
        self.can_fail = False
        self.result = self._as(statement.value, dtype)

    def _as(self, node: Node, wanted: DType) -> str:
        dtype, weak = self._program.types[node]
        if weak and dtype.kind == wanted.kind == "f":
            dtype = wanted
        value = self._value(node, dtype)
        if dtype == wanted:
            return value
        if wanted == BOOL:
            return f"({value} != 0)"
        if dtype.kind == "f" and wanted.kind != "f":  # C leaves overflow here undefined
            return f"convert_{c_name(wanted)}_sat({value})"
        return f"({c_name(wanted)}){value}"

    def _let(self, dtype: DType, value: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{c_name(dtype)} {name} = {value};")
        return name

    def _check(self, fine: str, code: int) -> str:
        self.can_fail = True
        name = self._let(BOOL, fine)
        self.lines.append(f"fault |= {name} ? 0 : {code};")
        return name

    def _value(self, node: Node, dtype: DType) -> str:
        match node.kind:
            case "number" if dtype.kind == "f":
                number = repr(float(node.text.removesuffix("f")))
                return f"(float){number}" if dtype == FLOAT else number
            case "number":
                return f"({c_name(dtype)}){int(node.text)}UL"
            case "size":
                return f"(int)${node.text}"
            case "index":
                return f"(int){index_name(node.text)}"
            case "cast":
                return self._let(dtype, self._as(node.operands[0], dtype))
            case "read":
                return self._read(node, dtype)
        if node.kind == "choice" or node.text in ("&&", "||"):
            return self._branch(node, dtype)
        if node.text == "!":
            return self._let(dtype, f"!{self._as(node.operands[0], BOOL)}")
        shared = operand_type(node, self._program.types).dtype if dtype == BOOL else dtype
        operands = [self._as(operand, shared) for operand in node.operands]
        if node.text in ("/", "%") and shared.kind != "f":
            return self._divide(node, dtype, *operands)
        if node.kind == "function" or node.text == "%":
            return self._let(dtype, f"{function_name(node.text, shared)}({', '.join(operands)})")
        left, right = ["", *operands][-2:]
        if node.text == "*":  # within one C expression, a product and a sum can be one instruction
            return f"({left} * {right})"
        return self._let(dtype, f"{left} {node.text} {right}".strip())

    def _branch(self, node: Node, dtype: DType) -> str:
        """Only the side that is taken reads anything."""
        condition, *sides = node.operands
        name = self._let(dtype, "1" if node.text == "||" else "0")
        opening = f"if ({'!' * (node.text == '||')}{self._as(condition, BOOL)}) {{"
        for line, side in zip([opening, "} else {"], sides, strict=False):
            self.lines.append(line)
            value = self._as(side, dtype)
            self.lines.append(f"{name} = {value};")
        self.lines.append("}")
        return name

    def _divide(self, node: Node, dtype: DType, left: str, right: str) -> str:
        """Zero, and the least integer over -1, would trap on a CPU."""
        value, divisor = f"{left} {node.text} {right}", node.operands[1]
        if divisor.kind == "number" and int(divisor.text):
            return self._let(dtype, value)
        if dtype.kind == "i":
            negated = f"-(u{c_name(dtype)}){left}" if node.text == "/" else "0"
            value = f"{right} == -1 ? {negated} : {value}"
        fine = self._check(f"{right} != 0", DIVISION_BY_ZERO)
        return self._let(dtype, f"!{fine} ? 0 : {value}")

    def _read(self, node: Node, dtype: DType) -> str:
        subscripts, guards = [], []
        for axis, extent in enumerate(self._program.shapes[node.text]):
            subscript = node.operands[axis]
            if subscript in self._statement.safe or (not axis and node.text in self._split.tensors):
                subscripts.append(str(as_formula(subscript)))
            else:
                # Reading element 0 instead takes no branch, and is safe unless the axis is empty.
                value = self._let(TYPES["int64"], self._as(subscript, TYPES["int64"]))
                fine = self._check(f"(ulong){value} < (ulong){extent}", OUT_OF_RANGE)
                subscripts.append(f"{fine} ? {value} : 0")
                guards.append(f"{extent} == 0 ? 0 : ")
        value = element(self._program, self._split, node.text, subscripts)
        return self._let(dtype, "".join(guards) + value)


def function_name(name: str, dtype: DType) -> str:
    real = {"%": "fmod", "abs": "fabs", "min": "fmin", "max": "fmax"}
    return real.get(name, name) if dtype.kind == "f" else name
