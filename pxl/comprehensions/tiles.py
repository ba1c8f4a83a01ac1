"""Register tiles: blocks of results that are summed side by side, so that they share loads.

The last tile of an axis moves back to end with it, so no load needs a test. It overlaps its
neighbour, and stores only the results that are its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from pxl.comprehensions.formulas import index_name
from pxl.comprehensions.ranges import Range


def block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


@attrs.frozen
class Tile:
    """C for a tile over `axes`. Along `line`, each of its places is a vector of `LANES` results.

    For the user's index `n`, tile number `step_n` starts at `from_n` and has `tile_n` places.
    """

    ranges: Mapping[str, Range]
    axes: Sequence[str] = ()
    line: str | None = None

    @property
    def total(self) -> str:
        """The accumulator of the present place."""
        return "total" + "".join(f"[r_{axis}]" for axis in self.axes)

    def totals(self, type_name: str, identity: str) -> list[str]:
        shape = "".join(f"[tile_{axis}]" for axis in self.axes)
        return [f"{type_name} total{shape};", *self.each([f"{self.total} = {identity};"])]

    def sizes(self, room: str) -> list[str]:
        """Two axes share the room about equally, and the first takes what the second leaves."""
        sizes = {f"tile_{axis}": "1" for axis in self.axes[2:]}
        if len(self.axes) > 1:
            first, second = self.axes[:2]
            sizes["share"] = self._size(first, "4")
            sizes[f"tile_{second}"] = self._size(second, f"{room} / share")
            room = f"{room} / tile_{second}"
        sizes |= {f"tile_{axis}": self._size(axis, room) for axis in self.axes[:1]}
        return [f"enum {{ {name} = {size} }};" for name, size in sizes.items()]

    def _size(self, axis: str, most: str) -> str:
        most = f"ALONG_LINE({most})" if axis == self.line else most
        return f"TILE({self._places(axis)}, {most})"

    def _places(self, axis: str) -> str:
        length = self.ranges[axis].length
        return f"PARTS((COUNTER){length}, LANES)" if axis == self.line else str(length)

    def _unit(self, axis: str) -> str:
        return "LANES" if axis == self.line else "1"

    def steps(self, axis: str) -> str:
        places = self._places(axis)
        return f"PARTS({places}, tile_{axis})" if axis in self.axes else places

    def start(self, axis: str) -> str:
        low, length = self.ranges[axis].low, self.ranges[axis].length
        unit, lane = self._unit(axis), " + LANE" * (axis == self.line)
        if axis not in self.axes:
            return f"const Index {index_name(axis)} = {low} + step_{axis} * {unit}{lane};"
        span = f"tile_{axis} * {unit}"
        start = f"PXL_MIN(step_{axis} * {span}, PXL_MAX({length} - {span}, 0))"
        return f"const Index from_{axis} = {low} + {start};"

    def each(self, lines: Sequence[str]) -> list[str]:
        """`lines` for each place."""
        for axis in self.axes:
            head = f"UNROLLED for (int r_{axis} = 0; r_{axis} < tile_{axis}; r_{axis}++)"
            lines = block(head, lines)
        return list(lines)

    def positions(self) -> list[str]:
        """Declares the user's indices for the present place."""
        lines = []
        for axis in self.axes:
            offset, length = f"r_{axis}", self.ranges[axis].length
            if axis == self.line:
                offset = f"PXL_MIN({offset} * LANES, PXL_MAX({length} - LANES, 0)) + LANE"
            lines.append(f"const Index {index_name(axis)} = from_{axis} + {offset};")
        return lines

    def if_own(self, lines: Sequence[str]) -> list[str]:
        tests = []
        for axis in self.axes:
            name, low, unit = index_name(axis), self.ranges[axis].low, self._unit(axis)
            tests.append(f"{name} >= {low} + step_{axis} * tile_{axis} * {unit}")
            if axis == self.line:
                tests.append(f"{name} >= from_{axis} + r_{axis} * LANES")
        return block(f"if ({' && '.join(tests)})", lines) if tests else list(lines)

    def if_on_line(self, lines: Sequence[str]) -> list[str]:
        """`lines` for the members that have a result."""
        assert self.line
        length, high = self.ranges[self.line].length, self.ranges[self.line].high
        if self.line in self.axes:
            return block(f"if ({length} >= LANES || LANE < {length})", lines)
        return block(f"if ({length} % LANES == 0 || {index_name(self.line)} < {high})", lines)
