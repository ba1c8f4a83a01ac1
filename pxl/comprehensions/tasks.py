"""Makes a Function of a program: one team task, under the user's own names."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from importlib import resources

import attrs

from pxl.compiler.elements import c_name
from pxl.compiler.extents import Extent
from pxl.compiler.signature import Signature
from pxl.comprehensions.expressions import tensor_name
from pxl.comprehensions.formulas import SIZE
from pxl.comprehensions.loops import Loops
from pxl.comprehensions.programs import Program
from pxl.comprehensions.schedules import fuse
from pxl.comprehensions.splitting import split
from pxl.functions.function import Function
from pxl.functions.module import Module
from pxl.functions.recipe import Recipe
from pxl.functions.stage import Stage

# pxl picks the team's size from what it reads as the counts of pxl_each, but the real counts
# depend on that size. So pxl, for which PXL_TEAM is not yet defined, is shown an estimate.
_COUNT = "#ifdef PXL_TEAM\n#define COUNT count\n#else\n#define COUNT {}\n#endif\n"
_HARMLESS_MACRO = re.compile(r"[A-Z]{1,2}[0-9]{0,2}")


class Task:
    def __init__(self, program: Program) -> None:
        self._program, self._split = program, split(program)
        self._parameters = [*program.inputs, *program.outputs]
        self._temporaries = [name for name in program.shapes if name not in self._parameters]
        self._loops = [Loops(program, self._split, group) for group in fuse(program.statements)]
        self._rows = {
            name: shape[name in self._split.tensors :] for name, shape in program.shapes.items()
        }
        self._passed = self._sizes_to_pass()

    def function(self) -> Function:
        program, count = self._program, self._split.count
        (made,) = Module(self._source(), name=f"<{program.name}>").functions
        definition = attrs.evolve(
            made.recipe.stages[0].definition,
            task_shape=() if count is None else (self._extent(str(count)),),
            requirements=tuple(
                (self._extent(condition), message)
                for condition, message in program.requirements.messages.items()
            ),
        )
        names = {tensor_name(name): name for name in self._parameters}
        parameters = tuple(attrs.evolve(p, name=names[p.name]) for p in made.signature.parameters)
        signature = Signature(program.name, parameters, made.signature.kind)
        return Function(Recipe(signature, (Stage(definition, names),)))

    def _sizes_to_pass(self) -> set[str]:
        """The batch's size is an argument where it can be, so that a new one costs no compile."""
        if (count := self._split.count) is not None:
            passed = count.sizes
        else:
            passed = {n for i in self._program.inputs for e in self._rows[i][:1] for n in e.sizes}
        for name, row in self._rows.items():
            for extent in row[name in self._parameters :]:
                passed -= extent.sizes
        return passed.difference(*(loops.compiled for loops in self._loops))

    def _named(self, text: str) -> str:
        def name(size: re.Match[str]) -> str:
            if size[1] in self._passed:
                return size[1].lower() if re.fullmatch("[A-Z]", size[1]) else f"n_{size[1]}"
            return size[1] if _HARMLESS_MACRO.fullmatch(size[1]) else f"N_{size[1]}"

        return SIZE.sub(name, text)

    def _extent(self, text: str) -> Extent:
        return Extent.parse(self._named(text))

    def _source(self) -> str:
        program = self._program
        # Sizes are longs when an array is too large for 32-bit indices.
        sizes = " + ".join(["0", *(f"${name}" for name in sorted(program.sizes))])
        scratch = [
            f"pxl_scratch({c_name(program.dtypes[name])}, {tensor_name(name)}, "
            f"{', '.join(map(str, self._rows[name])) or 1});"
            for name in self._temporaries
        ]
        lines = [f"typedef __typeof__({sizes}) Index;"]
        work = [line for loops in self._loops for line in loops.lines]
        if any(loops.can_fail for loops in self._loops):
            work = ["int fault = 0;", *work, "if ((fault = pxl_max(fault))) pxl_fail(fault);"]
        lines += map(_constant_extents, work)
        header = f"team task f_{program.name}({', '.join(map(self._parameter, self._parameters))})"
        width = _widest(list(dict.fromkeys(loops.width for loops in self._loops)))
        body = "".join(f"  {line}\n" for line in [*scratch, *lines])
        return _macros() + self._named(f"{_COUNT.format(width)}{header} {{\n{body}}}\n")

    def _parameter(self, name: str) -> str:
        axes = "".join(f"[{extent}]" for extent in self._rows[name])
        if name in self._program.outputs:
            role, star = "sum" if name in self._split.totals else "out", "*" * (not axes)
        else:
            role, star = "in" if name in self._split.tensors else "whole" if axes else "", ""
        return f"{role} {c_name(self._program.dtypes[name])} {star}{tensor_name(name)}{axes}"


def _constant_extents(line: str) -> str:
    """OpenCL's `min` and `max` of sizes would not be constants. Those of values have a space."""
    return re.sub(r"\b(min|max)\((?=[^ ,]*,\S)", lambda call: f"PXL_{call[1].upper()}(", line)


def _widest(widths: Sequence[str]) -> str:
    if len(widths) == 1:
        return widths[0]
    return f"max({_widest(widths[::2])},{_widest(widths[1::2])})"


@functools.cache
def _macros() -> str:
    return (resources.files("pxl.comprehensions") / "tiles.cl").read_text("utf-8")
