"""Infers the range of each index of a statement, and what keeps its subscripts in bounds."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pxl.compiler.frontends.comprehensions.formulas import (
    ONE,
    ZERO,
    Formula,
    TooComplex,
    divide,
    least,
    most,
)
from pxl.compiler.frontends.comprehensions.syntax import Mistake, Node, Place


class Range(NamedTuple):
    low: Formula
    high: Formula
    """Excluded."""

    @property
    def length(self) -> Formula:
        return self.high - self.low


class Subscript(NamedTuple):
    """An affine subscript: `offset`, plus each index times its factor."""

    node: Node
    tensor: str
    extent: Formula
    factors: dict[str, Formula]
    offset: Formula
    conditional: bool
    """Whether a `?:`, `&&` or `||` may skip it."""


class Requirements:
    """What the sizes must satisfy, which each call checks."""

    def __init__(self) -> None:
        self.messages: dict[str, str] = {}

    def natural(
        self, value: Formula, place: Place, message: str, unless_zero: Sequence[Formula] = ()
    ) -> None:
        if value.natural or ZERO in unless_zero:
            return
        lengths = (length for length in unless_zero if not (length - 1).natural)
        excuses = [f"{length}==0" for length in lengths if length.constant is None]
        if value.constant is not None and not excuses:
            raise Mistake(place, message)
        self.messages.setdefault("||".join([f"{value}>=0", *excuses]), f"{place}: {message}")


def as_formula(node: Node) -> Formula | None:
    """The expression as a polynomial in indices, if it is one."""
    if node.kind == "number":
        return Formula.of(int(node.text)) if node.text.isdigit() else None
    if node.kind in ("size", "index"):
        return Formula.size(node.text) if node.kind == "size" else Formula.index(node.text)
    if node.kind not in ("unary", "binary", "function"):
        return None
    operands = [formula for o in node.operands if (formula := as_formula(o)) is not None]
    if len(operands) != len(node.operands):
        return None
    match node.text, operands:
        case "+" | "-", [a]:
            return a if node.text == "+" else -a
        case "+" | "-", [a, b]:
            return a + b if node.text == "+" else a - b
        case "*", [a, b]:
            return a * b
        case _ if indices_in(node):
            return None
        case "/" | "%", [a, b]:
            if b == ZERO:
                raise Mistake(node.place, "this divides by zero")
            return divide(a, b, node.text)
        case "min" | "max", [a, b]:
            return least(a, b) if node.text == "min" else most(a, b)
    return None


def indices_in(node: Node) -> list[str]:
    return list(dict.fromkeys(part.text for part in node.walk() if part.kind == "index"))


def affine(node: Node, tensor: str, extent: Formula, conditional: bool) -> Subscript | None:
    """None unless each index has a factor whose sign is known."""
    try:
        rest = as_formula(node)
    except TooComplex:
        return None
    if rest is None:
        return None
    factors = {}
    for index in indices_in(node):
        factor, rest = rest.split(index)
        if not (factor.natural or (-factor).natural):
            return None
        if factor != ZERO:
            factors[index] = factor
    return Subscript(node, tensor, extent, factors, rest, conditional)


def infer(
    indices: Mapping[str, Place],
    given: Mapping[str, Range],
    subscripts: Sequence[Subscript],
    requirements: Requirements,
) -> tuple[dict[str, Range], set[Node]]:
    """Each index's range, and the subscripts that are then sure to be in bounds."""
    ranges, safe = dict(given), set()
    while len(ranges) < len(indices):
        found: dict[str, list[Range]] = {}
        for subscript in subscripts:
            if len(unknown := subscript.factors.keys() - ranges.keys()) == 1:
                index = unknown.pop()
                found.setdefault(index, []).append(_widest(subscript, index, ranges, requirements))
                safe.add(subscript.node)
        if not found:
            index = next(name for name in indices if name not in ranges)
            raise Mistake(
                indices[index],
                f"the range of '{index}' cannot be inferred: add 'where {index} in low:high'",
            )
        for index, options in found.items():
            lows, highs = zip(*dict.fromkeys(options), strict=True)
            ranges[index] = Range(functools.reduce(most, lows), functools.reduce(least, highs))
    for index, (low, high) in ranges.items():
        message = f"the range of '{index}' ends before it starts"
        requirements.natural(high - low, indices[index], message)
    for subscript in subscripts:
        if subscript.node not in safe and not subscript.conditional:
            lengths = [ranges[index].length for index in subscript.factors]
            _require_within(subscript, *_reach(subscript, ranges), requirements, lengths)
            safe.add(subscript.node)
    return ranges, safe


def _reach(subscript: Subscript, ranges: Mapping[str, Range]) -> tuple[Formula, Formula]:
    """The least and greatest values of the subscript, without its unknown index."""
    first = last = subscript.offset
    for index, factor in subscript.factors.items():
        if index in ranges:
            ends = [factor * ranges[index].low, factor * (ranges[index].high - 1)]
            first, last = first + ends[not factor.natural], last + ends[factor.natural]
    return first, last


def _widest(
    subscript: Subscript, index: str, ranges: Mapping[str, Range], requirements: Requirements
) -> Range:
    first, last = _reach(subscript, ranges)
    factor = subscript.factors[index]
    step, short, room = factor, -first, subscript.extent - 1 - last
    if not factor.natural:
        step, short, room = -factor, -room, first
    # Now short <= step * index <= room. C's division suits only what is not negative.
    place = subscript.node.place
    requirements.natural(step - 1, place, f"the factor of '{index}' must not be zero")
    requirements.natural(room + step, place, f"'{subscript.tensor}' is too small for this")
    low = most(short, ZERO)
    high = room + 1 if step == ONE else divide(room + step, step)
    return Range(low if low == ZERO else divide(low + step - 1, step), high)


def _require_within(
    subscript: Subscript,
    first: Formula,
    last: Formula,
    requirements: Requirements,
    lengths: Sequence[Formula],
) -> None:
    message = f"this subscript goes outside '{subscript.tensor}'"
    for margin in (first, subscript.extent - 1 - last):
        requirements.natural(margin, subscript.node.place, message, lengths)
