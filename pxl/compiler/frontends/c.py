"""Reads the C dialect, once its macros are expanded, with pycparser.

pycparser knows C99. So OpenCL's qualifiers are dropped, its types are declared, and the two forms
that govern a statement are spelled as loops. Each token goes on a line of its own, which makes the
parser's line numbers the tokens' own numbers.
"""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from pxl.compiler import ir

_QUALIFIERS = re.compile(r"(__)?(global|local|private|constant|generic|restrict)(__)?")
_C_TYPES = frozenset("char short int long float double void".split())
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,19}|0)[uUlL]*")


class Token(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...


class Unreadable(Exception):
    """The code has something that the tree has not. It may be good code: the driver will say."""


def read(
    tokens: Sequence[Token], names: Mapping[str, ir.Variable], is_type: Callable[[str], bool]
) -> ir.Block:
    """The tree of a block in braces, in which `names` are already defined."""
    import pycparser  # only now, since a program that runs plain kernels never needs it

    words = list(_as_c99(tokens))
    types = {text for text, _ in words if text not in _C_TYPES and is_type(text)} - names.keys()
    head = "".join(f"typedef int {name}; " for name in sorted(types)) + "void pxl_body(void)"
    try:
        unit = pycparser.CParser().parse("\n".join([head, *(text for text, _ in words)]))
        positions = [ir.Position(token.file, token.line) for _, token in words]
        return _Reader(positions, names).block(unit.ext[-1].body)
    except (pycparser.c_parser.ParseError, RecursionError, AssertionError) as error:
        raise Unreadable(str(error)) from None


def _as_c99(tokens: Sequence[Token]) -> Iterator[tuple[str, Token]]:
    index = 0
    while index < len(tokens):
        token, index = tokens[index], index + 1
        if token.text == "__attribute__":
            index = _after_brackets(tokens, index)
        elif token.text == "pxl_once":
            yield "for (pxl_once;;)", token
        elif token.text == "pxl_each":
            end = _after_brackets(tokens, index)
            yield "for (pxl_each", token
            yield from _as_c99(tokens[index:end])
            yield ";;)", token
            index = end
        elif token.text == "pxl_scratch":  # its array is among the `names`
            index = _after_brackets(tokens, index)
        elif not _QUALIFIERS.fullmatch(token.text):
            yield token.text, token


def _after_brackets(tokens: Sequence[Token], index: int) -> int:
    depth = 0
    for end in range(index, len(tokens)):
        depth += (tokens[end].text == "(") - (tokens[end].text == ")")
        if depth <= 0:
            return end + 1
    raise Unreadable("a bracket is never closed")


class _Reader:
    """Has a method for each kind of pycparser's node that the tree can hold."""

    def __init__(self, positions: list[ir.Position], names: Mapping[str, ir.Variable]) -> None:
        self._positions, self._at = positions, positions[0]
        self._scopes = collections.ChainMap(dict(names))

    def block(self, node: Any) -> ir.Block:
        items = (node.block_items or []) if type(node).__name__ == "Compound" else [node]
        return self._block_of(items)

    def _block_of(self, items: Sequence[Any]) -> ir.Block:
        at = self._at
        with self._scope():
            real = (item for item in items if item and type(item).__name__ != "EmptyStatement")
            return ir.Block(tuple(map(self._read, real)), at=at)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes = self._scopes.new_child()
        yield
        self._scopes = self._scopes.parents

    def _read(self, node: Any) -> ir.Node:
        if (method := getattr(self, f"_read_{type(node).__name__}", None)) is None:
            raise Unreadable(type(node).__name__)
        if node.coord and 0 <= (number := node.coord.line - 2) < len(self._positions):
            self._at = self._positions[number]
        tree: ir.Node = method(node, self._at)
        return tree

    def _optional(self, node: Any) -> ir.Node | None:
        return self._read(node) if node else None

    def _type(self, node: Any) -> str:
        match type(node).__name__:
            case "PtrDecl":
                return f"{self._type(node.type)}*"
            case "ArrayDecl":
                return f"{self._type(node.type)}[]"
            case "TypeDecl" | "Typename":
                return self._type(node.type)
            case "IdentifierType":
                return " ".join(node.names)
            case "Struct" | "Union":
                return f"{type(node).__name__.lower()} {node.name or ''}"
        raise Unreadable(type(node).__name__)

    # Expressions.

    def _read_Constant(self, node: Any, at: ir.Position) -> ir.Node:
        value: int | float | None = None
        if integer := _INTEGER.fullmatch(node.value):
            value = int(integer[1], 0)
        elif node.type in ("float", "double"):
            with contextlib.suppress(ValueError):  # it is hexadecimal
                value = float(node.value.rstrip("fF"))
        return ir.Literal(node.value, value, at=at)

    def _read_ID(self, node: Any, at: ir.Position) -> ir.Node:
        if node.name not in self._scopes:
            self._scopes.maps[-1][node.name] = ir.Variable(node.name, ir.Storage.CONSTANT)
        return ir.Name(self._scopes[node.name], at=at)

    def _read_ArrayRef(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Index(self._read(node.name), self._read(node.subscript), at=at)

    def _pointed_to(self, pointer: ir.Node, at: ir.Position) -> ir.Node:
        return ir.Index(pointer, ir.Literal("0", 0, at=at), at=at)

    def _read_StructRef(self, node: Any, at: ir.Position) -> ir.Node:
        base = self._read(node.name)
        base = self._pointed_to(base, at) if node.type == "->" else base
        return ir.Field(base, node.field.name, at=at)

    def _read_UnaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        if node.op in ("sizeof", "_Alignof"):  # whose operand is not evaluated
            return ir.Literal(f"{node.op}(...)", at=at)
        operand = self._read(node.expr)
        if node.op == "*":
            return self._pointed_to(operand, at)
        if node.op == "&":
            return ir.Address(operand, at=at)
        if node.op.endswith(("++", "--")):
            one = ir.Literal("1", 1, at=at)
            return ir.Assign(operand, node.op[-1], one, node.op.startswith("p"), at=at)
        return ir.Operation(node.op, (operand,), at=at)

    def _operation(self, operator: str, operands: Sequence[Any], at: ir.Position) -> ir.Node:
        return ir.Operation(operator, tuple(map(self._read, operands)), at=at)

    def _read_BinaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation(node.op, (node.left, node.right), at)

    def _read_TernaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation("?", (node.cond, node.iftrue, node.iffalse), at)

    def _read_ExprList(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation(",", node.exprs, at)

    _read_InitList = _read_ExprList

    def _read_NamedInitializer(self, node: Any, at: ir.Position) -> ir.Node:
        return self._read(node.expr)

    def _read_Cast(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Cast(self._type(node.to_type), self._read(node.expr), at=at)

    def _read_CompoundLiteral(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Cast(self._type(node.type), self._read(node.init), at=at)

    def _read_FuncCall(self, node: Any, at: ir.Position) -> ir.Node:
        if type(node.name).__name__ != "ID":
            raise Unreadable("a call of something other than a name")
        arguments = tuple(map(self._read, node.args.exprs if node.args else ()))
        return ir.Call(node.name.name, arguments, at=at)

    def _read_Assignment(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Assign(self._read(node.lvalue), node.op[:-1], self._read(node.rvalue), at=at)

    # Statements.

    def _read_Compound(self, node: Any, at: ir.Position) -> ir.Node:
        return self.block(node)

    def _read_Decl(self, node: Any, at: ir.Position) -> ir.Node:
        variable = ir.Variable(node.name or "", ir.Storage.LOCAL, self._type(node.type))
        self._scopes[variable.name] = variable
        return ir.Declare(variable, self._optional(node.init), at=at)

    def _read_If(self, node: Any, at: ir.Position) -> ir.Node:
        condition = self._read(node.cond)
        return ir.If(condition, self.block(node.iftrue), self.block(node.iffalse), at=at)

    def _read_Switch(self, node: Any, at: ir.Position) -> ir.Node:
        value, cases = self._read(node.cond), getattr(node.stmt, "block_items", None) or [node.stmt]
        if any(type(case).__name__ not in ("Case", "Default") for case in cases):
            raise Unreadable("a switch with code before its first case")
        labels = tuple(self._optional(getattr(case, "expr", None)) for case in cases)
        return ir.Switch(value, labels, tuple(self._block_of(c.stmts) for c in cases), at=at)

    def _read_For(self, node: Any, at: ir.Position) -> ir.Node:
        start = node.init
        form = getattr(getattr(start, "name", None), "name", getattr(start, "name", None))
        if form == "pxl_once":
            return ir.Once(self.block(node.stmt), at=at)
        with self._scope():
            if form == "pxl_each":
                name, count = start.args.exprs[0].name, self._read(start.args.exprs[1])
                index = self._scopes[name] = ir.Variable(name, ir.Storage.LOCAL, "int")
                return ir.Each(index, count, self.block(node.stmt), at=at)
            parts = getattr(start, "decls", None) or getattr(
                start, "exprs", [start] if start else []
            )
            first = tuple(map(self._read, parts))
            condition, step = self._optional(node.cond), self._optional(node.next)
            return ir.Loop(first, condition, step, self.block(node.stmt), at=at)

    def _read_While(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Loop((), self._read(node.cond), None, self.block(node.stmt), at=at)

    def _read_DoWhile(self, node: Any, at: ir.Position) -> ir.Node:
        body = self.block(node.stmt)
        return ir.Loop((), self._read(node.cond), None, body, True, at=at)

    def _read_Break(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Jump(type(node).__name__.lower(), at=at)

    _read_Continue = _read_Break

    def _read_Return(self, node: Any, at: ir.Position) -> ir.Node:
        if node.expr:
            raise Unreadable("a task returns no value")
        return ir.Jump("return", at=at)
