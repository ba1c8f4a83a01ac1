"""Integer formulas in sizes and indices, in a normal form so that equal ones compare equal.

In a formula's text the size `N` is `$N`, since its name in the code is chosen last.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import attrs

MAX_TERMS = 16
MAX_TOKENS = 150
LARGEST = 2**31 - 1

SIZE = re.compile(r"\$(\w+)")


class TooComplex(Exception):
    """A formula has outgrown the limits."""


class Atom(NamedTuple):
    """A size, an index, or a formula that is no polynomial, such as a quotient."""

    text: str
    natural: bool
    """Whether it is known not to be negative."""


_Product: TypeAlias = tuple[Atom, ...]


@attrs.frozen
class Formula:
    """A polynomial: products of atoms, each with its coefficient."""

    terms: tuple[tuple[_Product, int], ...]

    @classmethod
    def sum(cls, terms: Iterable[tuple[_Product, int]]) -> Formula:
        totals: collections.Counter[_Product] = collections.Counter()
        for product, coefficient in terms:
            totals[tuple(sorted(product))] += coefficient
        kept = sorted(((p, c) for p, c in totals.items() if c), key=lambda t: (not t[0], t))
        if len(kept) > MAX_TERMS or any(abs(c) > LARGEST for _, c in kept):
            raise TooComplex
        formula = cls(tuple(kept))
        if len(re.findall(r"\$?\w+|\S", str(formula))) > MAX_TOKENS:
            raise TooComplex
        return formula

    @classmethod
    def of(cls, value: Formula | int) -> Formula:
        return value if isinstance(value, Formula) else cls.sum([((), value)])

    @classmethod
    def atom(cls, text: str, natural: bool = True) -> Formula:
        return cls.sum([((Atom(text, natural),), 1)])

    @classmethod
    def size(cls, name: str) -> Formula:
        return cls.atom(f"${name}")

    @classmethod
    def index(cls, name: str) -> Formula:
        return cls.atom(index_name(name), natural=False)

    @property
    def constant(self) -> int | None:
        return None if any(p for p, _ in self.terms) else sum(c for _, c in self.terms)

    @property
    def natural(self) -> bool:
        """Whether no sizes can make it negative."""
        return all(c > 0 and all(atom.natural for atom in p) for p, c in self.terms)

    @property
    def sizes(self) -> set[str]:
        return set(SIZE.findall(str(self)))

    def split(self, index: str) -> tuple[Formula, Formula]:
        """The `factor` and `rest` for which this is `factor * index + rest`."""
        atom = Atom(index_name(index), False)
        factor = [
            (p[: p.index(atom)] + p[p.index(atom) + 1 :], c) for p, c in self.terms if atom in p
        ]
        return Formula.sum(factor), Formula(tuple(t for t in self.terms if atom not in t[0]))

    def __add__(self, other: Formula | int) -> Formula:
        return Formula.sum([*self.terms, *Formula.of(other).terms])

    def __neg__(self) -> Formula:
        return Formula(tuple((p, -c) for p, c in self.terms))

    def __sub__(self, other: Formula | int) -> Formula:
        return self + -other

    def __mul__(self, other: Formula) -> Formula:
        return Formula.sum((p + q, c * d) for p, c in self.terms for q, d in other.terms)

    def __str__(self) -> str:
        """Text that needs no further brackets."""
        parts = [
            ("-" if c < 0 else "+")
            + "*".join([str(abs(c))] * (abs(c) != 1 or not p) + [atom.text for atom in p])
            for p, c in self.terms
        ]
        text = "".join(parts).removeprefix("+") or "0"
        simple = len(parts) == 1 and len(self.terms[0][0]) == 1 and self.terms[0][1] == 1
        return text if simple or text.isdigit() else f"({text})"


ZERO, ONE = Formula.of(0), Formula.of(1)


def index_name(name: str) -> str:
    return f"i_{name}"


def least(a: Formula, b: Formula) -> Formula:
    if (b - a).natural or (a - b).natural:
        return a if (b - a).natural else b
    for outer, inner in ((a, b), (b, a)):
        if str(outer).startswith("min(") and str(inner) in _arguments(str(outer)):
            return outer
    first, second = sorted(map(str, (a, b)))
    return Formula.atom(f"min({first},{second})", a.natural and b.natural)


def most(a: Formula, b: Formula) -> Formula:
    if (b - a).natural or (a - b).natural:
        return b if (b - a).natural else a
    first, second = sorted(map(str, (a, b)))
    return Formula.atom(f"max({first},{second})", a.natural or b.natural)


def divide(a: Formula, b: Formula, mark: str = "/") -> Formula:
    """C's quotient or remainder, which round towards zero."""
    if b == ONE:
        return a if mark == "/" else ZERO
    if a.constant is not None and b.constant and a.natural and b.natural:
        return Formula.of(divmod(a.constant, b.constant)[mark == "%"])
    return Formula.atom(f"({a}{mark}{b})", a.natural and b.natural)


def _arguments(call: str) -> list[str]:
    """The two arguments in the text of a `min`."""
    depth = 0
    for position, character in enumerate(call):
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 1:
            return [call[4:position], call[position + 1 : -1]]
    return []
