"""Chooses which statements share loops, which index a team deals out, and which get tiles."""

from __future__ import annotations

from collections.abc import Sequence

from pxl.compiler.frontends.comprehensions.nests import Schedule
from pxl.compiler.frontends.comprehensions.programs import Statement
from pxl.compiler.frontends.comprehensions.ranges import indices_in
from pxl.compiler.frontends.comprehensions.syntax import Node

_MAX_FUSED = 8
_COMBINATIONS = {"+": "sum", "min": "min", "max": "max"}


class Group:
    """Statements that share their loops. `row` is the first one's index that numbers the tasks."""

    def __init__(self, statements: Sequence[Statement], row: str | None) -> None:
        self.statements, self.row, first = statements, row, statements[0]
        self.axes = axes = [index for index in first.indices if index != row]
        self.reduced = reduced = [index for index in first.reduced if index != row]
        dealt = _contiguous_reduction(first, reduced)
        # Tiles may overlap, so they must not read what a neighbour may have changed.
        reads_targets = {read.text for read in first.reads} & {s.target for s in statements}
        tiled, by_terms = list[str](), list[str]()
        if axes and reduced and not reads_targets:
            tiled = [*_tiled_axes(first, axes[:-1], axes[-1]), axes[-1]]
            by_terms = _tiled_axes(first, axes, dealt) if dealt else []
        self.tiled_sizes = {n for a in (*tiled, *by_terms) for n in first.ranges[a].length.sizes}
        """The sizes that must be constants."""
        self.schedule = Schedule(
            len(axes),
            len(reduced),
            dealt=reduced.index(dealt) if dealt else None,
            combination=_COMBINATIONS[first.reduction] if dealt else "",
            tiled=tuple(map(axes.index, tiled)),
            tiled_by_terms=tuple(map(axes.index, by_terms)),
            loads=tuple(
                frozenset(k for k, axis in enumerate(axes) if _has(read.operands, axis))
                for read in first.reads
            ),
            is_repeatable=first.fresh and len(statements) == 1,
        )


def fuse(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Groups of neighbours that can finish one element before they start the next."""
    groups: list[list[Statement]] = []
    for statement in statements:
        if groups and len(groups[-1]) < _MAX_FUSED and _joins(groups[-1], statement):
            groups[-1].append(statement)
        else:
            groups.append([statement])
    return groups


def _joins(group: list[Statement], new: Statement) -> bool:
    domains = [[s.ranges[index] for index in s.indices] for s in (group[0], new)]
    if new.reduced or not new.indices or domains[0] != domains[1]:
        return False
    members = [*group, new]
    written = {s.target for s in members}
    return all(s.is_pointwise(read) for s in members for read in s.reads if read.text in written)


def _contiguous_reduction(statement: Statement, reduced: Sequence[str]) -> str | None:
    """The reduced index for a team to deal out, if it reads memory better than the last axis."""
    axes = statement.indices
    if not reduced or statement.reduction not in _COMBINATIONS:  # teams have no product
        return None
    best = min(reversed(reduced), key=lambda index: _strided_reads(statement, index))
    if axes and _strided_reads(statement, axes[-1]) <= _strided_reads(statement, best):
        return None
    return best


def _strided_reads(statement: Statement, index: str) -> int:
    return sum(_has(read.operands[:-1], index) for read in statement.reads)


def _tiled_axes(statement: Statement, axes: Sequence[str], dealt: str) -> list[str]:
    """Up to two of `axes`, best first: those along which the team's loads can be used again."""
    loads = [read for read in statement.reads if _has(read.operands, dealt)]
    reuse = {axis: sum(not _has(read.operands, axis) for read in loads) for axis in axes}
    return sorted(axes, key=reuse.__getitem__)[::-1][:2]


def _has(subscripts: Sequence[Node], index: str) -> bool:
    return any(index in indices_in(subscript) for subscript in subscripts)
