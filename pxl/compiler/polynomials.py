"""Polynomials in sizes and indices, and the evenly spaced sets of elements that they describe."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import attrs

_MAX_TERMS, _MAX_FACTOR = 64, 2**128


class TooComplex(Exception):
    """Going on would take more time than an answer is worth."""


class Atom(NamedTuple):
    """An integer that is not looked into. Two with the same `key` are equal."""

    key: str
    is_size: bool = False
    """Whether it is surely not negative."""
    varies_with: frozenset[str] = frozenset()
    """The keys of the loop indices that it depends on."""


_Term: TypeAlias = tuple[Atom, ...]


@attrs.frozen(cache_hash=True)
class Polynomial:
    terms: frozenset[tuple[_Term, int | Fraction]]

    @classmethod
    def of(cls, value: int | Fraction | Atom) -> Polynomial:
        return cls._sum([((value,), 1) if isinstance(value, Atom) else ((), value)])

    @classmethod
    def _sum(cls, terms: Iterable[tuple[_Term, int | Fraction]]) -> Polynomial:
        totals: dict[_Term, int | Fraction] = collections.defaultdict(int)
        for term, factor in terms:
            totals[term] += factor
        if len(totals) > _MAX_TERMS or any(
            len(term) > _MAX_TERMS or not -_MAX_FACTOR < factor < _MAX_FACTOR
            for term, factor in totals.items()
        ):
            raise TooComplex
        return cls(frozenset(pair for pair in totals.items() if pair[1]))

    def __add__(self, other: Polynomial) -> Polynomial:
        return self._sum([*self.terms, *other.terms])

    def __neg__(self) -> Polynomial:
        return self._sum((term, -factor) for term, factor in self.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        pairs = itertools.product(self.terms, other.terms)
        return self._sum((tuple(sorted(a + b)), x * y) for (a, x), (b, y) in pairs)

    def __str__(self) -> str:
        terms = ("*".join([str(factor), *(a.key for a in term)]) for term, factor in self.terms)
        return "+".join(sorted(terms)) or "0"

    @property
    def atoms(self) -> set[Atom]:
        return {atom for term, _ in self.terms for atom in term}

    @property
    def varies_with(self) -> frozenset[str]:
        return frozenset().union(*(atom.varies_with for atom in self.atoms))

    @property
    def is_surely_not_negative(self) -> bool:
        return all(factor > 0 and all(a.is_size for a in term) for term, factor in self.terms)

    def split(self, index: Atom) -> tuple[Polynomial, Polynomial] | None:
        """`a` and `b` such that it is `a * index + b`, if neither would depend on `index`."""
        slope: list[tuple[_Term, int | Fraction]] = []
        rest = slope.copy()
        for term, factor in self.terms:
            others = tuple(atom for atom in term if atom != index)
            if len(term) > len(others) + 1 or any(index.key in a.varies_with for a in others):
                return None
            (slope if others != term else rest).append((others, factor))
        return self._sum(slope), self._sum(rest)


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)


class Axis(NamedTuple):
    stride: Polynomial
    length: Polynomial


@attrs.frozen(cache_hash=True)
class Region:
    """The elements at `start` plus any whole number of steps along each axis."""

    start: Polynomial
    axes: frozenset[Axis] = frozenset()

    def along(self, stride: Polynomial, length: Polynomial) -> Region:
        """It and its next neighbours, so many in all."""
        axes = [*self.axes, Axis(stride, length)]
        while pair := next(
            ((a, b) for a, b in itertools.permutations(axes, 2) if a.stride * a.length == b.stride),
            None,
        ):
            inner, outer = pair
            axes.remove(inner)
            axes.remove(outer)
            axes.append(Axis(inner.stride, inner.length * outer.length))
        return Region(self.start, frozenset(axis for axis in axes if axis.length != ONE))

    @property
    def end(self) -> Polynomial | None:
        """Where it stops, if it has no gaps."""
        axis, *others = self.axes or [Axis(ONE, ONE)]
        return self.start + axis.length if axis.stride == ONE and not others else None

    def joined(self, later: Region) -> Region | None:
        """The two as one, if `later` goes on where this one stops."""
        for stride in {ONE, *(axis.stride for axis in self.axes | later.axes)}:
            (length, rest), (more, later_rest) = self._cut(stride), later._cut(stride)
            if rest == later_rest and self.start + stride * length == later.start:
                return Region(self.start, rest).along(stride, length + more)
        return None

    def _cut(self, stride: Polynomial) -> tuple[Polynomial, frozenset[Axis]]:
        axis = next((axis for axis in self.axes if axis.stride == stride), Axis(stride, ONE))
        return axis.length, self.axes - {axis}
