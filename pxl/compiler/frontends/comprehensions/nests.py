"""The node for the loops of a group of statements, before they are fitted to a device.

A nest is a block that is right as it stands, so passes need know nothing of it. It has this shape,
with `pxl_once` in place of the outer loops if there are no axes:

    for (each axis but the last) pxl_each(the last axis) {
        total = identity;                 // only in a reduction
        for (each reduced index) term;    // only in a reduction
        finish;
    }

`dealing.py` takes it apart again once the sizes and the device are known. That is after a chain's
stages have been fused, so a fused comprehension has the same tiles as one that stands alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from pxl.compiler import ir, trees


class Axis(NamedTuple):
    """A loop from zero."""

    counter: ir.Variable
    length: ir.Node


@attrs.frozen
class Schedule:
    """What a statement's text says of the best way to run it. Axes go by their positions."""

    axes: int
    reduced: int
    dealt: int | None = None
    """The reduced index that reads memory better than the last axis does, if any."""
    combination: str = ""
    """How a team that deals that out combines its totals."""
    tiled: tuple[int, ...] = ()
    """The axes that may have tiles when a team deals out results, best first."""
    tiled_by_terms: tuple[int, ...] = ()
    """The same, when it deals out terms."""
    loads: tuple[frozenset[int], ...] = ()
    """For each read in a term, the axes that it depends on."""
    is_repeatable: bool = False
    """Whether finishing a result twice does no harm."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Nest(ir.Block):
    schedule: Schedule = attrs.field(kw_only=True)


class Reduction(NamedTuple):
    total: ir.Variable
    identity: ir.Node
    axes: list[Axis]
    term: ir.Block


class Parts(NamedTuple):
    axes: list[Axis]
    reduction: Reduction | None
    finish: ir.Block

    def one_result(self) -> ir.Block:
        if not self.reduction:
            return trees.block(self.finish)
        total, identity, axes, term = self.reduction
        return trees.block(ir.Declare(total, identity), *loops(axes, term).statements, self.finish)

    def nest(self, schedule: Schedule) -> Nest:
        if not self.axes:
            return Nest((ir.Once(self.one_result()),), schedule=schedule)
        each = trees.block(ir.Each(*self.axes[-1], self.one_result()))
        return Nest(loops(self.axes[:-1], each).statements, schedule=schedule)


def parts_of(nest: Nest) -> Parts:
    axes, body = _peel(nest, nest.schedule.axes)
    match body.statements:
        case (ir.Once(inner),):
            body = inner
    match body.statements:
        case ir.Declare(total, ir.Node() as identity), loop, ir.Block() as finish:
            reduced, term = _peel(trees.block(loop), nest.schedule.reduced)
            return Parts(axes, Reduction(total, identity, reduced, term), finish)
    return Parts(axes, None, body)


def loops(axes: Sequence[Axis], body: ir.Block, hint: str = "") -> ir.Block:
    for index, length in reversed(axes):
        body = trees.block(trees.counting(index, length, body, hint))
    return body


def _peel(body: ir.Block, depth: int) -> tuple[list[Axis], ir.Block]:
    axes = []
    for _ in range(depth):
        match body.statements:
            case (ir.Each(index, length, body),):
                axes.append(Axis(index, length))
            case (ir.Loop((ir.Declare(index),), ir.Operation("<", (_, length)), _, body),):
                axes.append(Axis(index, length))
            case _:
                raise AssertionError("a pass has changed the shape of a nest")
    return axes, body
