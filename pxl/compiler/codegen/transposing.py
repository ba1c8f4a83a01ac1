"""Prepares a body for vectors that go across tasks.

Neighbouring tasks' rows are far apart, so each load from them is a gather. A row that is used
throughout is instead transposed once, into an array of vectors, and back if it is written.
"""

from __future__ import annotations

import collections
import math

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.codegen import lanes
from pxl.compiler.codegen.geometry import row_size
from pxl.compiler.codegen.lanes import Unsuited
from pxl.compiler.codegen.memory import MAX_LANE_BYTES
from pxl.compiler.codegen.printer import POSTFIX, Printer
from pxl.compiler.codegen.teams import Rows, Setting
from pxl.compiler.passes.writes import partly_written
from pxl.compiler.signature import Role

_BLOCK = 8  # the side of the squares that `lanes.cl` transposes


@attrs.frozen
class Transposition:
    array: ir.Variable
    copy: ir.Variable
    rows: Rows
    size: int
    reads: bool
    writes: bool

    def before(self, name: str, printer: Printer) -> str:
        return self._move("PXL_TO_LANES", name, printer) if self.reads else ""

    def after(self, name: str, printer: Printer) -> str:
        return self._move("PXL_TO_ROWS", name, printer) if self.writes else ""

    def _move(self, macro: str, name: str, printer: Printer) -> str:
        kind = lanes.scalar(types.innermost(self.array.type)[0]).name
        space, _, _ = self.rows.pointed.rpartition(" ")
        stored = self.rows.stored_as.name if self.rows.stored_as else kind
        step = printer.expression(self.rows.step, POSTFIX)
        rows = f"{space}, {stored}, {printer.name(self.array)}, {step}"
        return f"{macro}({kind}, {name}, {rows}, {self.size});"


def prepare_across(
    setting: Setting, body: ir.Block
) -> tuple[ir.Block, set[ir.Variable], list[Transposition]]:
    """The new body, the variables that differ between its tasks, and the rows to transpose."""
    task, uses = setting.task, _count_uses(body)
    changed, room = trees.changed(body), MAX_LANE_BYTES // 2
    first: list[ir.Node] = []
    meanings: dict[ir.Variable, ir.Node] = {}
    varying, transposed = {ir.TASK}, []
    scratch = [(row_size(task, array, setting.sizes), array.element.size) for array in task.scratch]
    if sum(math.inf if n is None else n * size for n, size in scratch) > MAX_LANE_BYTES:
        raise Unsuited  # it goes on the stack, even if it is the same for all tasks
    for array in task.arrays:
        variable = task.variables[array.name]
        rows, kind = setting.rows.get(variable), types.innermost(variable.type)[0]
        copy = attrs.evolve(variable, storage=ir.Storage.LOCAL)
        size = trees.constant(trees.product(trees.lengths(variable)), setting.sizes)
        if row := setting.elements.get(variable):
            if trees.constant(setting.rows[row].step, setting.sizes) != 0:
                varying.add(row)
            meanings[variable] = trees.element(row, trees.ZERO)
            if isinstance(kind, types.Scalar):
                first.append(ir.Declare(copy, meanings[variable]))
                meanings[variable] = ir.Name(copy)
            elif variable in changed:
                raise Unsuited
        elif array.role is Role.LOCAL or (variable in changed and not trees.lengths(variable)):
            first.append(ir.Declare(copy, None if array.role is Role.LOCAL else ir.Name(variable)))
            meanings[variable] = ir.Name(copy)
        elif rows and (step := trees.constant(rows.step, setting.sizes)) != 0:
            varying.add(variable)
            nbytes = (size or 0) * array.element.size * setting.geometry.lanes
            is_plain = isinstance(kind, types.Scalar) and kind != types.BOOL and not rows.strides
            if (
                is_plain
                and step != 1
                and size
                and _BLOCK <= size <= 4 * uses[variable]
                and nbytes <= room
            ):
                room -= nbytes
                reads = array.role is not Role.OUT or array.name in partly_written(task)
                transposed.append(
                    Transposition(variable, copy, rows, size, reads, array.role is not Role.IN)
                )
                meanings[variable] = ir.Name(copy)
                varying.add(copy)
    return trees.block(*first, trees.substitute(body, meanings)), varying, transposed


def _count_uses(body: ir.Node) -> collections.Counter[ir.Variable]:
    """How many elements of each array a task may use: any number, if a loop does."""
    uses: collections.Counter[ir.Variable] = collections.Counter()
    pending = [(body, 1)]
    while pending:
        node, times = pending.pop()
        if isinstance(node, ir.Name):
            uses[node.variable] += times
        pending += [
            (child, 2**40 if isinstance(node, ir.Loop) else times) for child in node.children
        ]
    return uses
