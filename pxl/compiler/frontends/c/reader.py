"""Turns pycparser's tree of some `Words` into pxl's own, with names resolved and types known."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.frontends.c.headers import plain_type
from pxl.compiler.frontends.c.literals import literal
from pxl.compiler.frontends.c.parsing import TOO_DEEP, Unreadable, parse, position, verbatim
from pxl.compiler.frontends.c.words import INERT, QUALIFIER, SAME, TAGGED, TEXT, TYPE_OF, Words
from pxl.compiler.tokens import MAX_NESTING, Token
from pxl.compiler.types import UNKNOWN, Array, Type

_NESTING = ("Compound", "If", "For", "While", "DoWhile", "Switch")


class Surroundings(Protocol):
    """What the module and the driver define."""

    def named_type(self, name: str) -> Type | None: ...
    def variable(self, name: str) -> ir.Variable: ...
    def helper(self, name: str) -> ir.Helper | None: ...


class Reader:
    """Has a method for each kind of pycparser's node that the tree can hold."""

    def __init__(
        self, words: Words, names: Mapping[str, ir.Variable], around: Surroundings
    ) -> None:
        self._words, self._around = words, around
        self._at = position(words.words[0][1])
        self._scopes = collections.ChainMap(dict(names))
        self._typedefs: dict[str, Type] = {}
        self._constants: set[ir.Variable] = set()
        self._exit, self._result = object(), ir.Variable("result", types.VOID)
        self._depth = self._nesting = 0

    def body(self) -> ir.Block:
        """For words that are a block in braces."""
        body = self._block(parse(self._words, "void pxl_body(void)").body)
        return trees.block(ir.Region(self._exit, body)) if self._leaves(body) else body

    def function(self, only_reads: tuple[bool, ...]) -> ir.Helper:
        """For words that are a function's definition."""
        node = parse(self._words, "")
        if type(node).__name__ != "FuncDef":
            raise Unreadable(self._at, "this is no function")
        declared = node.decl.type
        given = declared.args.params if declared.args else ()
        parameters = tuple(self._declare(each)[0] for each in given if getattr(each, "name", None))
        self._result = ir.Variable("result", self._type(declared.type)[0])
        return ir.Helper(
            only_reads, self._result, parameters, ir.Region(self._exit, self._block(node.body))
        )

    def declared_type(self) -> Type:
        """For words that are one declaration."""
        return self._type(parse(self._words, "").type)[0]

    def _leaves(self, body: ir.Node) -> bool:
        return any(isinstance(node, ir.Leave) for node in body.walk())

    def _read(self, node: Any) -> ir.Node:
        name = type(node).__name__
        if node.coord and node.coord.line > 1:
            self._at = position(self._words.token(node.coord.line))
        if (method := getattr(self, f"_read_{name}", None)) is None:
            raise Unreadable(self._at, f"pxl cannot read this {name.lower()} here")
        self._depth += 1
        self._nesting += (nests := name in _NESTING)
        if self._depth > trees.MAX_DEPTH or self._nesting > 2 * MAX_NESTING:
            raise Unreadable(self._at, TOO_DEEP)
        tree: ir.Node = method(node, self._at)
        self._depth -= 1
        self._nesting -= nests
        return tree

    def _value(self, node: Any) -> ir.Node:
        tree = self._read(node)
        if isinstance(tree, ir.Block):  # it was in `({ ... })`
            *first, last = tree.statements or (trees.ZERO,)
            if last.type == types.VOID:
                first, last = [*first, last], trees.ZERO
            return ir.Sequence(tuple(first), last, at=tree.at)
        return tree

    def _optional(self, node: Any) -> ir.Node | None:
        return self._value(node) if node else None

    def _block(self, node: Any) -> ir.Block:
        with self._scope():
            is_compound = type(node).__name__ == "Compound"
            return self._statements((node.block_items or []) if is_compound else [node])

    def _statements(self, items: Sequence[Any]) -> ir.Block:
        at, statements = self._at, list[ir.Node]()
        for item in items:
            if item and type(item).__name__ != "EmptyStatement":
                statements.append(node := self._read(item))
                match statements[-2:]:
                    case [ir.Opaque(("_Pragma(", str(hint), ")")), ir.Loop() | ir.Each()]:
                        statements[-2:] = [
                            attrs.evolve(node, hint=hint[1:-1])
                            if isinstance(node, ir.Loop)
                            else node
                        ]
                if type(item).__name__ == "Label":
                    statements += self._statements([item.stmt]).statements
        return ir.Block(tuple(statements), at=at)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.maps.insert(0, {})
        yield
        del self._scopes.maps[0]

    # Types.

    def _type(self, node: Any) -> tuple[Type, list[str | ir.Node], list[str | ir.Node]]:
        """With the text that goes before a variable's name, and after it."""
        match type(node).__name__:
            case "PtrDecl":
                kind, before, after = self._type(node.type)
                return (
                    Array(kind),
                    [*before, "(*" if after else "*"],
                    [")", *after] if after else [],
                )
            case "ArrayDecl":
                (kind, before, after), length = self._type(node.type), self._optional(node.dim)
                return Array(kind, length), before, ["[", length or "", "]", *after]
            case "TypeDecl" | "Typename":
                return self._type(node.type)
            case "IdentifierType" if tokens := self._words.hidden.get(node.names[0]):
                return self._base_type(tokens), [*verbatim(tokens, self._scopes), " "], []
        raise Unreadable(self._at, "pxl cannot read this type")

    def _base_type(self, tokens: Sequence[Token]) -> Type:
        names = [token.text for token in tokens if not QUALIFIER.fullmatch(token.text)]
        if "__attribute__" in names:
            if not {"ext_vector_type", "vector_size", "mode"}.isdisjoint(names):
                return UNKNOWN
            names = re.sub(r"__attribute__ \( \(.*\) \)", "", " ".join(names)).split()
        if not names or names[0] in TYPE_OF or "volatile" in (token.text for token in tokens):
            return UNKNOWN
        name = names[1] if names[0] in TAGGED and len(names) == 2 else plain_type(names)
        return self._typedefs.get(name) or self._around.named_type(name) or UNKNOWN

    def _declare(self, node: Any) -> tuple[ir.Variable, tuple[ir.Opaque, ir.Opaque]]:
        kind, before, after = self._type(node.type)
        if type(node.type).__name__ == "ArrayDecl" and isinstance(kind, Array) and not kind.length:
            kind = Array(kind.element, _implied_length(kind.element, getattr(node, "init", None)))
        words = " ".join(part for part in before if isinstance(part, str)).split()
        if "typedef" in words:
            self._typedefs[node.name] = kind
        is_own = {"typedef", "static", "local", "__local", "constant", "__constant"}.isdisjoint(
            words
        )
        variable = ir.Variable(
            node.name or "", kind if is_own or words[-1].endswith("*") else UNKNOWN
        )
        if "const" in words and not isinstance(kind, Array):
            self._constants.add(variable)
        self._scopes[variable.name] = variable
        return variable, (_inert(before), _inert(after))

    # Expressions.

    def _read_Constant(self, node: Any, at: ir.Position) -> ir.Node:
        return literal(self._words.token(node.coord.line).text, at)

    def _read_ID(self, node: Any, at: ir.Position) -> ir.Node:
        if node.name.startswith(TEXT) and (tokens := self._words.hidden.get(node.name)):
            first = tokens[0].text
            kind = {"sizeof": types.ULONG, "vec_step": types.INT}.get(first, UNKNOWN)
            is_inert = first in INERT or first in TAGGED
            return ir.Opaque(tuple(verbatim(tokens, self._scopes)), kind, is_inert, at=at)
        return ir.Name(self._scopes.get(node.name) or self._around.variable(node.name), at=at)

    def _read_ArrayRef(self, node: Any, at: ir.Position) -> ir.Node:
        return trees.followed(ir.Index(self._value(node.name), self._value(node.subscript), at=at))

    def _read_StructRef(self, node: Any, at: ir.Position) -> ir.Node:
        base = self._value(node.name)
        return ir.Field(
            _pointed_to(base, at) if node.type == "->" else base, node.field.name, at=at
        )

    def _read_UnaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        operand = self._value(node.expr)
        if node.op == "sizeof":
            return ir.Opaque(("sizeof(", operand, ")"), types.ULONG, True, at=at)
        if node.op in ("*", "&"):
            return _pointed_to(operand, at) if node.op == "*" else ir.Address(operand, at=at)
        if node.op.endswith(("++", "--")):
            return self._assign(operand, node.op[-1], trees.ONE, node.op.startswith("p"), at)
        return ir.Operation(node.op, (operand,), at=at)

    def _operation(self, operator: str, operands: Sequence[Any], at: ir.Position) -> ir.Node:
        return ir.Operation(operator, tuple([self._value(operand) for operand in operands]), at=at)

    def _read_BinaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation(node.op, (node.left, node.right), at)

    def _read_TernaryOp(self, node: Any, at: ir.Position) -> ir.Node:
        if getattr(node.iftrue, "name", None) == SAME:
            one, other = self._value(node.cond), self._value(node.iffalse)
            return ir.Opaque(("((", one, ") ?: (", other, "))"), at=at)
        return self._operation("?", (node.cond, node.iftrue, node.iffalse), at)

    def _read_ExprList(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation(",", node.exprs, at)

    def _read_InitList(self, node: Any, at: ir.Position) -> ir.Node:
        return self._operation("{}", node.exprs, at)

    def _read_NamedInitializer(self, node: Any, at: ir.Position) -> ir.Node:
        parts: list[str | ir.Node] = []
        for name in node.name:
            is_field = self._words.token(name.coord.line - 1).text == "."
            parts += [f".{name.name}"] if is_field else ["[", self._value(name), "]"]
        return ir.Opaque((*parts, " = ", self._value(node.expr)), at=at)

    def _cast(self, to: Any, value: Any, at: ir.Position) -> ir.Node:
        kind, before, after = self._type(to)
        return ir.Cast(kind, self._value(value), _inert([*before, *after]), at=at)

    def _read_Cast(self, node: Any, at: ir.Position) -> ir.Node:
        return self._cast(node.to_type, node.expr, at)

    def _read_CompoundLiteral(self, node: Any, at: ir.Position) -> ir.Node:
        return self._cast(node.type, node.init, at)

    def _read_FuncCall(self, node: Any, at: ir.Position) -> ir.Node:
        if type(node.name).__name__ != "ID":
            raise Unreadable(at, "only a name can be called")
        name = node.name.name
        arguments = tuple([self._value(each) for each in (node.args.exprs if node.args else ())])
        match name:
            case "pxl_sum" | "pxl_min" | "pxl_max" | "pxl_argmin" | "pxl_argmax":
                return ir.Combine(name.removeprefix("pxl_"), arguments, at=at)
            case "pxl_add":
                return ir.Add(_pointed_to(arguments[0], at), arguments[1], at=at)
            case "pxl_emit":
                return ir.Emit(*arguments, at=at)
            case "pxl_fail":
                return ir.Fail(arguments[0], at=at)
        if helper := self._around.helper(name):
            return ir.Call(name, arguments, helper.result.type, helper, at=at)
        return attrs.evolve(builtins.call(name, *arguments), at=at)

    def _read_Assignment(self, node: Any, at: ir.Position) -> ir.Node:
        target, value = self._value(node.lvalue), self._value(node.rvalue)
        return self._assign(target, node.op[:-1], value, False, at)

    def _assign(
        self, target: ir.Node, operator: str, value: ir.Node, gives_old: bool, at: ir.Position
    ) -> ir.Node:
        if isinstance(target, ir.Name) and target.variable in self._constants:
            raise Unreadable(at, f"'{target.variable.name}' is const, so it cannot be changed")
        return ir.Assign(target, operator, value, gives_old, at=at)

    # Statements.

    def _read_Compound(self, node: Any, at: ir.Position) -> ir.Node:
        return self._block(node)

    def _read_Decl(self, node: Any, at: ir.Position) -> ir.Node:
        variable, spelling = self._declare(node)
        return ir.Declare(variable, self._optional(node.init), spelling, at=at)

    def _read_Pragma(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Opaque(("_Pragma(", self._words.token(node.string.coord.line).text, ")"), at=at)

    def _read_If(self, node: Any, at: ir.Position) -> ir.Node:
        condition, then = self._value(node.cond), self._block(node.iftrue)
        self._nesting -= (is_chained := type(node.iffalse).__name__ == "If")
        otherwise = self._block(node.iffalse)
        self._nesting += is_chained
        return ir.If(condition, then, otherwise, at=at)

    def _read_Switch(self, node: Any, at: ir.Position) -> ir.Node:
        value, cases = (
            self._value(node.cond),
            getattr(node.stmt, "block_items", None) or [node.stmt],
        )
        if any(type(case).__name__ not in ("Case", "Default") for case in cases):
            raise Unreadable(at, "this switch has code before its first case")
        labels = tuple(self._optional(getattr(case, "expr", None)) for case in cases)
        with self._scope():
            return ir.Switch(value, labels, tuple(self._statements(c.stmts) for c in cases), at=at)

    def _read_For(self, node: Any, at: ir.Position) -> ir.Node:
        start = node.init
        form = getattr(getattr(start, "name", None), "name", getattr(start, "name", None))
        if form == "pxl_once":
            return ir.Once(self._block(node.stmt), at=at)
        with self._scope():
            if form == "pxl_each":
                name, count = start.args.exprs[0].name, self._value(start.args.exprs[1])
                index = self._scopes[name] = ir.Variable(name, types.common(count.type))
                return ir.Each(index, count, self._block(node.stmt), at=at)
            parts = getattr(start, "decls", None) or getattr(
                start, "exprs", [start] if start else []
            )
            first = tuple(map(self._value, parts))
            condition, step = self._optional(node.cond), self._optional(node.next)
            return ir.Loop(first, condition, step, self._block(node.stmt), at=at)

    def _read_While(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Loop((), self._value(node.cond), None, self._block(node.stmt), at=at)

    def _read_DoWhile(self, node: Any, at: ir.Position) -> ir.Node:
        body = self._block(node.stmt)
        return ir.Loop((), self._value(node.cond), None, body, True, at=at)

    def _read_Break(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Jump(type(node).__name__.lower(), at=at)

    _read_Continue = _read_Break

    def _read_Goto(self, node: Any, at: ir.Position) -> ir.Node:
        return ir.Goto(node.name, type(node).__name__ == "Label", at=at)

    _read_Label = _read_Goto

    def _read_Return(self, node: Any, at: ir.Position) -> ir.Node:
        leave = ir.Leave(self._exit, at=at)
        if not node.expr:
            return leave
        if self._result.type == types.VOID:
            raise Unreadable(at, "a task returns no value")
        return trees.block(
            ir.Assign(ir.Name(self._result), "", self._value(node.expr), at=at), leave
        )


def _implied_length(element: Type, start: Any) -> ir.Node | None:
    """Of an array that is declared with `[]`, if each item in its braces is surely one element."""
    if type(start).__name__ != "InitList":
        return None
    forms = {type(item).__name__ for item in start.exprs}
    is_plain = isinstance(element, types.Scalar) and "NamedInitializer" not in forms
    return trees.number(len(start.exprs)) if is_plain or forms == {"InitList"} else None


def _inert(parts: list[str | ir.Node]) -> ir.Opaque:
    return ir.Opaque(tuple(parts), is_inert=True)


def _pointed_to(pointer: ir.Node, at: ir.Position) -> ir.Node:
    return trees.followed(ir.Index(pointer, trees.ZERO, at=at))
