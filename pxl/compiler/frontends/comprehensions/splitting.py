"""Decides what a task is: one row of every result, if no row depends on another."""

from __future__ import annotations

import attrs

from pxl.compiler.frontends.comprehensions.formulas import ZERO, Formula
from pxl.compiler.frontends.comprehensions.programs import Program, Statement
from pxl.compiler.frontends.comprehensions.ranges import Range
from pxl.compiler.frontends.comprehensions.syntax import Node


@attrs.frozen
class Split:
    """By default, one task that computes everything."""

    count: Formula | None = None
    indices: dict[Statement, str] = attrs.field(factory=dict)
    """Which index of each statement is the task's."""
    tensors: frozenset[str] = frozenset()
    """Those of which a task sees only its own row."""
    totals: frozenset[str] = frozenset()
    """The outputs that are sums over the tasks."""


def split(program: Program) -> Split:
    reads = [(statement, read) for statement in program.statements for read in statement.reads]
    used = {read.text for _, read in reads}
    indices, totals, counts = {}, set(), set()
    for statement in program.statements:
        if statement.indices:
            indices[statement] = statement.indices[0]
            counts.add(program.shapes[statement.target][0])
        elif _is_total(program, statement) and statement.target not in used:
            indices[statement] = index = statement.reduced[0]
            counts.add(statement.ranges[index].high)
            totals.add(statement.target)
        else:
            return Split()
    count = counts.pop()
    crossed = {read.text for s, read in reads if not _leads_with(read, indices[s])}
    if counts or crossed - set(program.inputs):
        return Split()
    rows = {name for name, shape in program.shapes.items() if shape[:1] == (count,)} - crossed
    return Split(count, indices, frozenset(rows), frozenset(totals))


def _is_total(program: Program, statement: Statement) -> bool:
    first: Range | None = statement.ranges[statement.reduced[0]] if statement.reduced else None
    return (
        statement.reduction == "+"
        and statement.target in program.outputs
        and sum(other.target == statement.target for other in program.statements) == 1
        and first is not None
        and first.low == ZERO
    )


def _leads_with(read: Node, index: str) -> bool:
    return [(s.kind, s.text) for s in read.operands[:1]] == [("index", index)]
