"""Finds the extents that a task could as well be given at run time."""

from __future__ import annotations

import re

from pxl.compiler import ir, trees
from pxl.compiler.extents import is_compiled
from pxl.compiler.signature import Role


def passable_extents(task: ir.Task) -> frozenset[str]:
    """Upper-case ones that size only an array's first axis, and that C needs for no constant."""
    fixed: set[str] = set()
    for array in task.arrays:
        is_allocated = array.role in (Role.SUM, Role.LOCAL)
        fixed.update(*(extent.names for extent in array.extents[not is_allocated :]))
    for node in task.body.walk():
        parts: tuple[str | ir.Node | None, ...] = ()
        match node:
            case ir.Opaque(parts) | ir.Switch(labels=parts):
                pass
            case ir.Loop(hint=hint):
                parts = (hint,)
        for part in parts:
            if isinstance(part, str):
                fixed.update(re.findall(r"\w+", part))
            elif part:
                variables = trees.mentioned(part)
                if any(variable.storage is ir.Storage.LOCAL for variable in variables):
                    return frozenset()  # as in `const int half = N / 2; float row[half];`
                fixed.update(variable.name for variable in variables)
    sizes = (name for name, v in task.variables.items() if v.storage is ir.Storage.SIZE)
    return frozenset(filter(is_compiled, sizes)) - fixed
