"""The parameters and variables of a program's task, and its formulas as trees.

Saved modules refer to the names chosen here, so those are part of the saved format.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import Element, c_name
from pxl.compiler.extents import Extent
from pxl.compiler.frontends.comprehensions.formulas import SIZE, Atom, Formula, index_name
from pxl.compiler.frontends.comprehensions.programs import Program
from pxl.compiler.frontends.comprehensions.splitting import Split
from pxl.compiler.signature import Parameter, Role

_HARMLESS_MACRO = re.compile(r"[A-Z]{1,2}[0-9]{0,2}")

Indices = Mapping[str, ir.Node]
"""What each of a statement's indices stands for."""


class Scope:
    """The sizes in `compiled` must be constants, even if they could have been arguments."""

    def __init__(self, program: Program, split: Split, compiled: Collection[str]) -> None:
        self.program, self.split = program, split
        self._rows = {name: s[name in split.tensors :] for name, s in program.shapes.items()}
        self._passed = self._sizes_to_pass().difference(compiled)
        self.tensors = {name: self._parameter(name) for name in program.shapes}
        """Parameters and temporaries, by the user's names for them."""
        sizes = map(self._size_name, sorted(program.sizes))
        self.variables = {name: ir.Variable(name, types.INDEX, ir.Storage.SIZE) for name in sizes}
        trees.declare(self.tensors.values(), self.variables)
        self.fault = ir.Variable("fault", types.INT)
        """Has a bit for each kind of fault that this member has met."""
        self.fault_codes: set[int] = set()
        """The bits that the code so far can set."""

    def extent(self, formula: Formula | str) -> Extent:
        return Extent.parse(SIZE.sub(lambda size: self._size_name(size[1]), str(formula)))

    def tree(self, formula: Formula, indices: Indices | None = None) -> ir.Node:
        known = {index_name(name): node for name, node in (indices or {}).items()}

        def factor(atom: Atom) -> ir.Node:
            return known.get(atom.text) or trees.of_extent(self.extent(atom.text), self.variables)

        total = trees.ZERO
        for atoms, coefficient in formula.terms:
            term = trees.product([trees.number(abs(coefficient)), *map(factor, atoms)])
            total = trees.op("+" if coefficient > 0 else "-", total, term)
        return total

    def element(self, name: str, subscripts: Sequence[ir.Node]) -> ir.Node:
        """`subscripts` has one for each of the tensor's axes, even if the task has just a row."""
        variable = self.variables[self.tensors[name].name]
        own = subscripts[name in self.split.tensors :]
        return trees.element(variable, *(own or [trees.ZERO] * len(trees.lengths(variable))))

    def _sizes_to_pass(self) -> set[str]:
        """The batch's size is an argument where it can be, so that a new one costs no compile."""
        program = self.program
        if (count := self.split.count) is not None:
            passed = count.sizes
        else:
            passed = {n for i in program.inputs for e in self._rows[i][:1] for n in e.sizes}
        for name, row in self._rows.items():
            is_parameter = name in program.inputs or name in program.outputs
            for extent in row[is_parameter:]:
                passed -= extent.sizes
        return passed

    def _size_name(self, size: str) -> str:
        """Its first letter decides whether it is compiled in, and then it is a macro."""
        if size in self._passed:
            return size.lower() if re.fullmatch("[A-Z]", size) else f"n_{size}"
        return size if _HARMLESS_MACRO.fullmatch(size) else f"N_{size}"

    def _parameter(self, name: str) -> Parameter:
        extents, dtype = tuple(map(self.extent, self._rows[name])), self.program.dtypes[name]
        if name in self.program.outputs:
            role = Role.SUM if name in self.split.totals else Role.OUT
        elif name not in self.program.inputs:
            role, extents = Role.LOCAL, extents or (Extent.parse("1"),)
        elif name in self.split.tensors:
            role = Role.IN
        else:
            role = Role.WHOLE if extents else Role.SCALAR
        # The prefix keeps users' names apart from those of C, OpenCL and pxl.
        return Parameter(f"t_{name}", role, Element(c_name(dtype), dtype), extents)
