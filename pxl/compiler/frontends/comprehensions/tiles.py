"""Register tiles: blocks of results that are summed side by side, so that they share loads.

The last tile of an axis moves back to end with it, so no load needs a test. It overlaps its
neighbour, and stores only the results that are its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.trees import op

_IN_FLIGHT = 8  # sums that a core needs side by side, or it waits for each addition


class Place(NamedTuple):
    """One result of a tile, along one axis."""

    position: ir.Node
    tests: list[ir.Node]
    """All of these hold unless an earlier tile or place has the same result."""


@attrs.frozen
class Tiling:
    """Cuts one axis into tiles of `size` places, each with `lanes` neighbouring results."""

    length: ir.Node
    known: int | None
    """The length, if it is compiled in. Only then can a tile have more than one result."""
    size: int = 1
    lanes: int = 1

    @property
    def steps(self) -> ir.Node:
        if self.known is None:
            return self.length
        return trees.number(_parts(self.known, self.size * self.lanes))

    def places(self, step: ir.Node, lane: ir.Node, code: list[ir.Node]) -> list[Place]:
        """Those of tile number `step`. What they share is worked out at the end of `code`."""
        if self.size * self.lanes == 1:
            return [Place(step, [])]
        assert self.known
        span = min(self.size * self.lanes, self.known)
        start = own = op("*", step, span)
        if overlaps := self.known % span:
            start = builtins.call("PXL_MIN", own, trees.number(self.known - span))
        start = trees.let("from", trees.cast(types.INDEX, start), code)
        places = []
        for wanted in range(0, span, self.lanes):
            offset = min(wanted, span - self.lanes)
            position = op("+", op("+", start, offset), lane if self.lanes > 1 else 0)
            tests = [op(">=", position, own)] if overlaps and offset < span - overlaps else []
            if offset < wanted:
                tests.append(op(">=", lane, wanted - offset))
            places.append(Place(position, tests))
        return places


def share_out(lengths: Mapping[int, int], room: int) -> dict[int, int]:
    """Tile sizes for up to two axes, best first, with at most `room` results in all.

    They share the room about equally, and the first takes what the second leaves.
    """
    axes, sizes = list(lengths), {}
    if len(axes) > 1:
        share = _even(lengths[axes[0]], min(4, room))
        sizes[axes[1]] = _even(lengths[axes[1]], room // share)
        room //= sizes[axes[1]]
    return sizes | {axis: _even(lengths[axis], room) for axis in axes[:1]}


def cheapest(
    lengths: Mapping[int, int], loads: Sequence[frozenset[int]], registers: int
) -> dict[int, int]:
    """The tile sizes with which a CPU has least to do. `lengths` count places, not results."""

    def cost(sizes: dict[int, int]) -> tuple[float, int]:
        totals = math.prod(sizes.values())
        loaded = [math.prod(sizes.get(axis, 1) for axis in axes) for axes in loads]
        # The most numerous operands pass through one register, and the others must be held.
        if totals > 1 and totals + sum(sorted(loaded)[:-1]) + 1 > registers:
            return math.inf, totals
        tiles = math.prod(_parts(lengths[axis], size) for axis, size in sizes.items())
        return tiles * (max(totals, _IN_FLIGHT) + sum(loaded)), totals

    options = [sorted({_even(n, most) for most in range(1, registers)}) for n in lengths.values()]
    shapes = (shape for shape in itertools.product(*options) if math.prod(shape) <= registers)
    return min((dict(zip(lengths, shape, strict=True)) for shape in shapes), key=cost)


def _parts(length: int, most: int) -> int:
    return -(-length // most)


def _even(length: int, most: int) -> int:
    """The size of the fewest equal tiles, of at most `most`, that cover `length`."""
    length = max(length, 1)
    return _parts(length, _parts(length, most))
