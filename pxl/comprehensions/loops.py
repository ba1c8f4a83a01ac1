"""Writes the loops of a group of fused statements, as part of a team task's body.

Each `pxl_each` has `count` iterations, under the name `COUNT` that `tasks` explains.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pxl.compiler.elements import c_name
from pxl.comprehensions.dtypes import widened
from pxl.comprehensions.expressions import Expression, element, function_name, tensor_name
from pxl.comprehensions.formulas import ZERO, index_name
from pxl.comprehensions.programs import Program, Statement
from pxl.comprehensions.ranges import Range
from pxl.comprehensions.schedules import contiguous_reduction, tiled_axes
from pxl.comprehensions.splitting import Split
from pxl.comprehensions.tiles import Tile, block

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
        if dealt := contiguous_reduction(first, self._reduced):
            length = self._ranges[dealt].length
            long = f"{length}>={_LONG_REDUCTION}"
            self.lines = [
                *block(f"if ({long})", self._by_terms(dealt)),
                *block("else", self.lines),
            ]
            self.width = f"({long}?{length}:{self.width})"
        if row and split.count is not None:
            name, (low, high) = index_name(row), self._ranges[row]
            if self._ranges[row] != Range(ZERO, split.count):
                self.lines = block(f"if ({name} >= {low} && {name} < {high})", self.lines)
            self.lines.insert(0, f"const Index {name} = pxl_task;")
        self.lines = block("", self.lines)

    def _by_results(self) -> list[str]:
        """Each member computes whole results, and neighbours take neighbouring ones."""
        if not self._axes:
            return block("pxl_once", self._compute(Tile(self._ranges)))
        *outer, last = self._axes
        tile = self._tile([*tiled_axes(self._first, outer, last), last], last)
        each = ["COUNTER rest = (at - LANE) / LANES;"]
        for axis in reversed(self._axes):
            steps = f"PXL_MAX({tile.steps(axis)}, 1)"
            step = "rest" if axis == self._axes[0] else f"rest % {steps}; rest /= {steps}"
            each += [f"const Index step_{axis} = {step};", tile.start(axis)]
        return [
            *tile.sizes("REGISTERS / 2" if self._dtype.itemsize == 8 else "REGISTERS"),
            f"const COUNTER count = (COUNTER)LANES * {' * '.join(map(tile.steps, self._axes))};",
            *block("pxl_each(at, COUNT)", [*each, *tile.if_on_line(self._compute(tile))]),
        ]

    def _compute(self, tile: Tile) -> list[str]:
        if not self._reduced:
            return self._store(self._group)
        terms = self._over(self._reduced, self._add_term(tile))
        return [*self._totals(tile), *terms, *self._store_totals(tile)]

    def _by_terms(self, dealt: str) -> list[str]:
        """The whole team works on each result, and deals out its terms."""
        tile = self._tile(tiled_axes(self._first, self._axes, dealt))
        low, high = self._ranges[dealt]
        each = [f"const Index {index_name(dealt)} = {low} + at;", *self._add_term(tile)]
        others = [index for index in self._reduced if index != dealt]
        combine = {"+": "pxl_sum", "min": "pxl_min", "max": "pxl_max"}[self._first.reduction]
        lines = [
            *self._totals(tile),
            *self._over(others, block("pxl_each(at, COUNT)", each)),
            *tile.each([f"{tile.total} = {combine}({tile.total});"]),
            *block("pxl_once", self._store_totals(tile)),
        ]
        for axis in reversed(self._axes):
            head = f"for (Index step_{axis} = 0; step_{axis} < {tile.steps(axis)}; step_{axis}++)"
            lines = block(head, [tile.start(axis), *lines])
        return [*tile.sizes("8"), f"const Index count = {high - low};", *lines]

    def _tile(self, axes: Sequence[str], line: str | None = None) -> Tile:
        axes = axes if self._tiles else []
        self.compiled.update(*(self._ranges[axis].length.sizes for axis in axes))
        return Tile(self._ranges, axes, line)

    def _over(self, indices: Sequence[str], lines: list[str]) -> list[str]:
        for index in reversed(indices):
            name, (low, high) = index_name(index), self._ranges[index]
            lines = block(f"for (Index {name} = {low}; {name} < {high}; {name}++)", lines)
        return lines

    def _totals(self, tile: Tile) -> list[str]:
        return tile.totals(c_name(self._dtype), self._identity())

    def _identity(self) -> str:
        reduction, dtype = self._first.reduction, self._program.dtypes[self._first.target]
        if reduction in ("+", "*") or dtype.kind == "b":
            return "1" if reduction in ("*", "min") else "0"
        if dtype.kind == "f":
            return "INFINITY" if reduction == "min" else "-INFINITY"
        limits = np.iinfo(dtype)
        return f"({c_name(dtype)}){(limits.max if reduction == 'min' else limits.min) % 2**64}UL"

    def _add_term(self, tile: Tile) -> list[str]:
        value = self._values[self._first]
        update = f"{tile.total} = {self._combined(self._first, tile.total, value.result)};"
        return tile.each([*tile.positions(), *value.lines, update])

    def _combined(self, statement: Statement, old: str, new: str) -> str:
        dtype = widened(self._program.dtypes[statement.target])
        if statement.reduction in ("+", "*"):
            return f"{old} {statement.reduction} {new}"
        return f"{function_name(statement.reduction, dtype)}(({c_name(dtype)}){old}, {new})"

    def _store_totals(self, tile: Tile) -> list[str]:
        lines = [self._assign(self._first, tile.total), *self._store(self._group[1:])]
        return tile.each([*tile.positions(), *tile.if_own(lines)])

    def _store(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in statements:
            value = self._values[statement]
            work = [*value.lines, self._assign(statement, value.result)]
            if statement.indices != self._first.indices:  # in two steps, since names may swap
                theirs = enumerate(map(index_name, self._first.indices))
                own = enumerate(map(index_name, statement.indices))
                renamed = block("", [*(f"const Index {name} = a{n};" for n, name in own), *work])
                work = [*(f"const Index a{n} = {name};" for n, name in theirs), *renamed]
            lines += block("", work)
        return lines

    def _assign(self, statement: Statement, value: str) -> str:
        if statement.target in self._split.totals:
            return f"pxl_add({tensor_name(statement.target)}, {value});"
        subscripts = [index_name(index) for index in statement.indices]
        place = element(self._program, self._split, statement.target, subscripts)
        return f"{place} = {value if statement.fresh else self._combined(statement, place, value)};"
