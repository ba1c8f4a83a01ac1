"""Writes the loops of a group of fused statements, as part of a team task's body.

In the code, `i_n` is the user's index `n`. A tile along it starts at `from_n` and has `tile_n`
results. Each `pxl_each` has `count` iterations, under the name `COUNT` that `tasks` explains.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pxl.comprehensions.dtypes import widened
from pxl.comprehensions.expressions import Expression, element, function_name, tensor_name
from pxl.comprehensions.formulas import ZERO, index_name
from pxl.comprehensions.programs import Program, Statement
from pxl.comprehensions.ranges import Range
from pxl.comprehensions.schedules import contiguous_reduction, tiled_axes
from pxl.comprehensions.splitting import Split
from pxl.functions.elements import c_name

_LONG_REDUCTION = 16  # from this length on, combining the members' results is worth its cost


class Loops:
    def __init__(self, program: Program, split: Split, group: Sequence[Statement]) -> None:
        self._program, self._split, self._group = program, split, group
        self._first = first = group[0]
        self._ranges = first.ranges
        row = split.indices.get(first)
        self._axes = [index for index in first.indices if index != row]
        self._reduced = [index for index in first.reduced if index != row]
        self._dtype = widened(program.dtypes[first.target])
        self._values = {
            s: Expression(program, split, s, widened(program.dtypes[s.target])) for s in group
        }
        # Tiles may overlap, so they must not read what a neighbour may have changed.
        self._tiles = bool(self._reduced) and not (
            {read.text for read in first.reads} & {s.target for s in group}
        )
        self.can_fail = any(value.can_fail for value in self._values.values())
        self.compiled: set[str] = set()
        """The sizes that must be constants."""
        self.width = "*".join(str(self._ranges[axis].length) for axis in self._axes) or "1"
        """An extent for how many members could be kept busy."""
        if self._reduced and self._axes:
            self.width = f"max({self.width},min(4*{self.width},64))"

        self.lines = self._by_results()
        if dealt := contiguous_reduction(first, self._axes, self._reduced):
            length = self._ranges[dealt].length
            long = f"{length}>={_LONG_REDUCTION}"
            self.lines = [
                *_block(f"if ({long})", self._by_terms(dealt)),
                *_block("else", self.lines),
            ]
            self.width = f"({long}?{length}:{self.width})"
        if row and split.count is not None:
            name, (low, high) = index_name(row), self._ranges[row]
            if self._ranges[row] != Range(ZERO, split.count):
                self.lines = _block(f"if ({name} >= {low} && {name} < {high})", self.lines)
            self.lines.insert(0, f"const Index {name} = pxl_task;")
        self.lines = _block("", self.lines)

    def _by_results(self) -> list[str]:
        """Each member computes whole results, and neighbours take neighbouring ones."""
        if not self._axes:
            return _block("pxl_once", self._compute([], {}))
        *outer, last = self._axes
        low, high = self._ranges[last]
        tiled = tiled_axes(self._first, outer, last) if self._tiles else []
        lines, strip = self._tile_sizes(tiled, "REGISTERS"), "1"
        if self._tiles and not tiled:
            lines.append(f"enum {{ tile_{last} = STRIP({self._constant(last)}) }};")
            strip = f"tile_{last}"
        counts = {axis: self._steps(axis, tiled) for axis in outer}
        lines += [
            f"const COUNTER line = PARTS((COUNTER){high - low}, LANES * {strip}) * LANES;",
            f"const COUNTER count = {' * '.join(['line', *counts.values()])};",
        ]
        each = ["COUNTER rest = at - LANE;"]
        column = "rest % PXL_MAX(line, 1)" if outer else "rest"
        each.append(f"const Index from_{last} = {low} + (Index)({column}) * {strip} + LANE;")
        divisor = "line"
        for axis in reversed(outer):
            each.append(f"rest /= PXL_MAX({divisor}, 1);")
            each.append(f"const Index step_{axis} = rest % PXL_MAX({counts[axis]}, 1);")
            each.append(self._start(axis, tiled))
            divisor = counts[axis]
        if strip == "1":
            each.append(f"const Index {index_name(last)} = from_{last};")
            work = self._compute(tiled, dict.fromkeys(tiled, "1"))
        else:
            work = self._compute([], {last: "LANES"})
        each += _block(f"if ({high - low} % LANES == 0 || from_{last} < {high})", work)
        return [*lines, *_block("pxl_each(at, COUNT)", each)]

    def _compute(self, tiled: Sequence[str], steps: dict[str, str]) -> list[str]:
        if not self._reduced:
            return self._store(self._group)
        terms = self._over(self._reduced, self._add_term(steps))
        return [*self._totals(steps), *terms, *self._store_totals(tiled, steps)]

    def _by_terms(self, dealt: str) -> list[str]:
        """The whole team works on each result, and deals out its terms."""
        tiled = tiled_axes(self._first, self._axes, dealt) if self._tiles else []
        steps, (low, high) = dict.fromkeys(tiled, "1"), self._ranges[dealt]
        each = [f"const Index {index_name(dealt)} = {low} + at;", *self._add_term(steps)]
        others = [index for index in self._reduced if index != dealt]
        total = _total(steps)
        combine = {"+": "pxl_sum", "min": "pxl_min", "max": "pxl_max"}[self._first.reduction]
        lines = [
            *self._totals(steps),
            *self._over(others, _block("pxl_each(at, COUNT)", each)),
            *_unrolled(steps, [f"{total} = {combine}({total});"]),
            *_block("pxl_once", self._store_totals(tiled, steps)),
        ]
        for axis in reversed(self._axes):
            step = f"step_{axis}"
            head = f"for (Index {step} = 0; {step} < {self._steps(axis, tiled)}; {step}++)"
            lines = _block(head, [self._start(axis, tiled), *lines])
        return [*self._tile_sizes(tiled, "8"), f"const Index count = {high - low};", *lines]

    def _constant(self, axis: str) -> str:
        self.compiled |= self._ranges[axis].length.sizes
        return str(self._ranges[axis].length)

    def _tile_sizes(self, tiled: Sequence[str], room: str) -> list[str]:
        lines = []
        for axis in tiled:
            lines.append(f"enum {{ tile_{axis} = TILE({self._constant(axis)}, {room}) }};")
            room = f"({room} / tile_{axis})"
        return lines

    def _steps(self, axis: str, tiled: Sequence[str]) -> str:
        length = self._ranges[axis].length
        return f"PARTS({length}, tile_{axis})" if axis in tiled else str(length)

    def _start(self, axis: str, tiled: Sequence[str]) -> str:
        low, high = self._ranges[axis]
        if axis not in tiled:
            return f"const Index {index_name(axis)} = {low} + step_{axis};"
        # The last tile moves back to end with the axis, so that no load needs a test.
        start = f"PXL_MIN({low} + step_{axis} * tile_{axis}, {high} - tile_{axis})"
        return f"const Index from_{axis} = {start};"

    def _over(self, indices: Sequence[str], lines: list[str]) -> list[str]:
        for index in reversed(indices):
            name, (low, high) = index_name(index), self._ranges[index]
            lines = _block(f"for (Index {name} = {low}; {name} < {high}; {name}++)", lines)
        return lines

    def _totals(self, steps: dict[str, str]) -> list[str]:
        shape = "".join(f"[tile_{axis}]" for axis in steps)
        start = [f"{_total(steps)} = {self._identity()};"]
        return [f"{c_name(self._dtype)} total{shape};", *_unrolled(steps, start)]

    def _identity(self) -> str:
        reduction, dtype = self._first.reduction, self._program.dtypes[self._first.target]
        if reduction in ("+", "*") or dtype.kind == "b":
            return "1" if reduction in ("*", "min") else "0"
        if dtype.kind == "f":
            return "INFINITY" if reduction == "min" else "-INFINITY"
        limits = np.iinfo(dtype)
        return f"({c_name(dtype)}){(limits.max if reduction == 'min' else limits.min) % 2**64}UL"

    def _add_term(self, steps: dict[str, str]) -> list[str]:
        value, total = self._values[self._first], _total(steps)
        update = f"{total} = {self._combined(self._first, total, value.result)};"
        return _unrolled(steps, [*_positions(steps), *value.lines, update])

    def _combined(self, statement: Statement, old: str, new: str) -> str:
        dtype = widened(self._program.dtypes[statement.target])
        if statement.reduction in ("+", "*"):
            return f"{old} {statement.reduction} {new}"
        return f"{function_name(statement.reduction, dtype)}(({c_name(dtype)}){old}, {new})"

    def _store_totals(self, tiled: Sequence[str], steps: dict[str, str]) -> list[str]:
        lines = [self._assign(self._first, _total(steps)), *self._store(self._group[1:])]
        if tiled:
            own = (f"{index_name(a)} >= {self._ranges[a].low} + step_{a} * tile_{a}" for a in tiled)
            lines = _block(f"if ({' && '.join(own)})", lines)
        return _unrolled(steps, [*_positions(steps), *lines])

    def _store(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in statements:
            value = self._values[statement]
            work = [*value.lines, self._assign(statement, value.result)]
            if statement.indices != self._first.indices:  # in two steps, since names may swap
                theirs = enumerate(map(index_name, self._first.indices))
                own = enumerate(map(index_name, statement.indices))
                renamed = _block("", [*(f"const Index {name} = a{n};" for n, name in own), *work])
                work = [*(f"const Index a{n} = {name};" for n, name in theirs), *renamed]
            lines += _block("", work)
        return lines

    def _assign(self, statement: Statement, value: str) -> str:
        if statement.target in self._split.totals:
            return f"pxl_add({tensor_name(statement.target)}, {value});"
        subscripts = [index_name(index) for index in statement.indices]
        place = element(self._program, self._split, statement.target, subscripts)
        return f"{place} = {value if statement.fresh else self._combined(statement, place, value)};"


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


def _total(steps: dict[str, str]) -> str:
    return "total" + "".join(f"[r_{axis}]" for axis in steps)


def _positions(steps: dict[str, str]) -> list[str]:
    return [f"const Index {index_name(a)} = from_{a} + r_{a} * {by};" for a, by in steps.items()]


def _unrolled(steps: dict[str, str], lines: list[str]) -> list[str]:
    """`lines` for each result in a tile."""
    for axis in steps:
        lines = _block(
            f"UNROLLED for (int r_{axis} = 0; r_{axis} < tile_{axis}; r_{axis}++)", lines
        )
    return lines
