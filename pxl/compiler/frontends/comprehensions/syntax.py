"""Text to syntax trees, within limits that keep all later work linear."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

import attrs
import lark
from lark import Token

from pxl.errors import BuildError

MAX_CHARACTERS = 1 << 16
MAX_WORD = 64
MAX_DEPTH = 64

_EXPECTED = {
    "ASSIGN": "an assignment such as '=' or '+=!'",
    "NAME": "a name",
    "NUMBER": "a number",
}


class Place(NamedTuple):
    line: int
    column: int

    @classmethod
    def of(cls, token: Token) -> Place:
        return cls(token.line or 1, token.column or 1)

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}"


class Mistake(Exception):
    """What is wrong at a place. `define`, which has the text, makes a `BuildError` of it."""

    def __init__(self, where: Place | Token, message: str) -> None:
        super().__init__(message)
        self.place = where if isinstance(where, Place) else Place.of(where)

    def shown_in(self, text: str) -> BuildError:
        line, column = self.place
        start = max(column - 61, 0)
        excerpt = text.split("\n")[line - 1][start : start + 100]
        excerpt = "".join(c if c.isprintable() else " " for c in excerpt)
        return BuildError(f"{self.place}: {self}\n    {excerpt}\n    {'^':>{column - start}}")


@attrs.frozen(eq=False)
class Node:
    """Part of an expression: a `number`, `name`, `call`, `unary`, `binary` or `choice`.

    Once names are resolved, a name or call is a `read`, `size`, `index`, `cast` or `function`.
    """

    kind: str
    text: str
    place: Place
    operands: tuple[Node, ...] = ()
    depth: int = 1

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.operands)


class Input(NamedTuple):
    type: Token
    axes: list[Token]
    name: Token


class Bound(NamedTuple):
    name: Token
    low: Node
    high: Node


class Assignment(NamedTuple):
    target: Token
    indices: list[Token]
    operator: Token
    value: Node
    bounds: list[Bound]


class Text(NamedTuple):
    """One definition, as it was written."""

    name: Token
    inputs: list[Input]
    outputs: list[Token]
    assignments: list[Assignment]


def parse(text: str) -> list[Text]:
    if len(text) > MAX_CHARACTERS:
        raise Mistake(_place(text, MAX_CHARACTERS), f"a text may have {MAX_CHARACTERS} characters")
    try:
        definitions: Any = _parser().parse(text)
    except lark.UnexpectedCharacters as error:
        raise Mistake(Place(error.line, error.column), f"unexpected {error.char!r}") from None
    except lark.UnexpectedToken as error:
        ended = error.token.type == "$END"
        found = "the text ends early" if ended else f"unexpected '{error.token[:MAX_WORD]}'"
        place = _place(text, len(text.rstrip())) if ended else error.token
        raise Mistake(place, found + _advice(error.expected)) from None
    return list(definitions)


def _place(text: str, offset: int) -> Place:
    return Place(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


def _advice(expected: set[str]) -> str:
    if "NOT" in expected:
        return ": expected an expression"
    if len(expected) > 3:
        return ""
    known = {t.name: f"'{t.pattern.value}'" for t in _parser().terminals} | _EXPECTED
    return ": expected " + " or ".join(known[name] for name in sorted(expected & known.keys()))


def _node(kind: str, token: Token, *operands: Node) -> Node:
    depth = 1 + max((operand.depth for operand in operands), default=0)
    if depth > MAX_DEPTH:
        raise Mistake(token, f"operations nest over {MAX_DEPTH} deep: use a temporary")
    return Node(kind, str(token), Place.of(token), operands, depth)


def _short(token: Token) -> Token:
    if len(token) > MAX_WORD:
        raise Mistake(token, f"a name or number may have {MAX_WORD} characters")
    return token


@lark.v_args(inline=True)
class _Builder(lark.Transformer[Token, Any]):
    """Runs as the parser goes, so that no recursion sees a tree before its depth is checked."""

    def start(self, *items: Any) -> list[Any]:
        return list(items)

    inputs = axes = names = bounds = start

    def definition(
        self, name: Token, inputs: list[Input], outputs: list[Token], *body: Assignment
    ) -> Text:
        return Text(name, inputs, outputs, list(body))

    def input(self, kind: Token, axes: list[Token] | None, name: Token) -> Input:
        return Input(kind, axes or [], name)

    def statement(
        self,
        target: Token,
        indices: list[Token] | None,
        operator: Token,
        value: Node,
        bounds: list[Bound] | None,
    ) -> Assignment:
        return Assignment(target, indices or [], operator, value, bounds or [])

    def bound(self, index: Token, low: Node, high: Node) -> Bound:
        return Bound(index, low, high)

    def choice(self, condition: Node, mark: Token, first: Node, second: Node) -> Node:
        return _node("choice", mark, condition, first, second)

    def binary(self, left: Node, mark: Token, right: Node) -> Node:
        return _node("binary", mark, left, right)

    def unary(self, mark: Token, operand: Node) -> Node:
        return _node("unary", mark, operand)

    def number(self, token: Token) -> Node:
        return _node("number", token)

    def name(self, token: Token) -> Node:
        return _node("name", token)

    def call(self, token: Token, *operands: Node) -> Node:
        return _node("call", token, *operands)


@functools.cache
def _parser() -> lark.Lark:
    grammar = (resources.files(__package__) / "grammar.lark").read_text("utf-8")
    words = {"NAME": _short, "NUMBER": _short}
    return lark.Lark(grammar, parser="lalr", transformer=_Builder(), lexer_callbacks=words)
