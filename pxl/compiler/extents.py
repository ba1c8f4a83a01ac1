"""Integer expressions in C's syntax: the extents in headers, and the conditions of `#if`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from pxl.compiler.tokens import Token, scan

MAX_TOKENS = 400

Tree: TypeAlias = "int | str | tuple[str, tuple[Tree, ...]]"
Sizes: TypeAlias = tuple[tuple[str, int], ...]
"""Extents' names and values, in a form that can be a key."""


def divide(a: int, b: int) -> int:
    """As in C, towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: list[dict[str, Callable[[int, int], int]]] = [  # loosest first
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": divide, "%": lambda a, b: a - b * divide(a, b)},
]
_RANKS = {mark: rank for rank, level in enumerate(_BINARY) for mark in level}
_UNARY = {"-": "negate", "+": "keep", "!": "not", "~": "invert"}
_OPERATIONS: dict[str, Callable[..., int]] = {
    **{mark: operation for level in _BINARY for mark, operation in level.items()},
    "negate": operator.neg,
    "keep": operator.pos,
    "not": operator.not_,
    "invert": operator.invert,
    "min": min,
    "max": max,
}
_INTEGER = re.compile(r"(?:(0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,19})|(0[0-7]{0,22}))[uUlL]*")


def is_compiled(name: str) -> bool:
    """Upper-case extents are compiled in; the others are passed at run time."""
    return name[0].isupper()


@attrs.frozen
class Extent:
    """A size that follows from named sizes, such as `N/2+1`."""

    text: str
    names: frozenset[str] = attrs.field(repr=False, eq=False)
    tree: Tree = attrs.field(repr=False, eq=False)

    @classmethod
    def parse(cls, source: str | Sequence[Token]) -> Extent:
        tokens = list(scan(source, "<extent>") if isinstance(source, str) else source)
        if not tokens:
            raise ValueError("an extent cannot be empty")
        parser = _Parser(tokens)
        tree = parser.expression()
        if parser.position < len(tokens):
            raise parser.unexpected()
        # Spaces go, except where two signs would otherwise read as `--` or `++`.
        text = re.sub(r"(?<![-+]) | (?![-+])", "", " ".join(token.text for token in tokens))
        return cls(text, frozenset(parser.names), tree)

    @property
    def name(self) -> str | None:
        """The name, if the extent is nothing more."""
        return self.tree if isinstance(self.tree, str) else None

    def value(self, sizes: Mapping[str, int]) -> int:
        try:
            return _evaluate(self.tree, sizes)
        except ZeroDivisionError:
            raise ValueError(f"the extent {self.text} divides by zero") from None

    def solve(self, name: str, size: int, sizes: Mapping[str, int]) -> int | None:
        """The one value of `name` that gives `size`, where the extent is linear in it."""
        if set(re.findall(r"\W", self.text)) - set("+-*()"):
            return None
        at_0, at_1, at_2 = (self.value({**sizes, name: trial}) for trial in range(3))
        slope = at_1 - at_0
        return max((size - at_0) // slope, 0) if slope and at_2 - at_1 == slope else None

    def c_text(self) -> str:
        """The extent as a constant expression, which `min` and `max` are not in OpenCL C."""
        return re.sub(r"\b(min|max)\(", lambda m: f"PXL_{m[1].upper()}(", f"({self.text})")

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Callable[[str], Extent], tuple[str]]:
        return Extent.parse, (self.text,)


def _evaluate(tree: Tree, sizes: Mapping[str, int]) -> int:
    if isinstance(tree, int):
        return tree
    if isinstance(tree, str):
        return sizes[tree]
    operation, operands = tree
    first = _evaluate(operands[0], sizes)
    # As in C, the side that is not needed may divide by zero.
    if operation == "?":
        return _evaluate(operands[1 if first else 2], sizes)
    if operation == ("||" if first else "&&"):
        return int(bool(first))
    rest = [_evaluate(operands[1], sizes)] if len(operands) > 1 else []
    return int(_OPERATIONS[operation](first, *rest))


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        if len(tokens) > MAX_TOKENS:
            raise tokens[0].error(f"an integer expression may have {MAX_TOKENS} tokens at most")
        self.tokens = tokens
        self.position = 0
        self.names: set[str] = set()

    def unexpected(self) -> Exception:
        token = self.tokens[min(self.position, len(self.tokens) - 1)]
        text = " ".join(token.text for token in self.tokens)
        return token.error(f"'{text}' is not an integer expression")

    def _peek(self) -> str:
        return self.tokens[self.position].text if self.position < len(self.tokens) else ""

    def _then(self, mark: str, tree: Tree) -> Tree:
        if self._peek() != mark:
            raise self.unexpected()
        self.position += 1
        return tree

    def expression(self, rank: int = 0) -> Tree:
        left = self._operand()
        while _RANKS.get(mark := self._peek(), -1) >= rank:
            self.position += 1
            left = (mark, (left, self.expression(_RANKS[mark] + 1)))
        if mark == "?" and rank == 0:
            self.position += 1
            return ("?", (left, self._then(":", self.expression()), self.expression()))
        return left

    def _operand(self) -> Tree:
        text = self._peek()
        self.position += 1
        if text in _UNARY:
            return (_UNARY[text], (self._operand(),))
        if text == "(":
            return self._then(")", self.expression())
        if text in ("min", "max") and self._peek() == "(":
            self.position += 1
            return (text, (self._then(",", self.expression()), self._then(")", self.expression())))
        if text.isidentifier():
            self.names.add(text)
            return text
        if number := _INTEGER.fullmatch(text):
            return int(number[1], 0) if number[1] else int(number[2], 8)
        raise self.unexpected()
