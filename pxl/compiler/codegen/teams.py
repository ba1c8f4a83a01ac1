"""Writes a task's body for one work-item, which may be one member of a team."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.codegen.geometry import Geometry
from pxl.compiler.codegen.printer import POSTFIX, Printer
from pxl.compiler.passes.effects import Effects, is_short
from pxl.compiler.signature import Role

# The hardware sees to shorter rows, and longer ones would leave the cache before their use.
_PREFETCH_ROUNDS = range(4, 2049)


@attrs.frozen
class Rows:
    """How the kernel has passed an array to the task."""

    pointed: str
    """The type in memory, with its address space."""
    strides: tuple[ir.Node, ...] | None = None
    """In elements, if the rows have gaps. The pointer is then to elements, and not to rows."""
    stored_as: types.Scalar | None = None
    """A narrower type, which must be widened as it is read."""
    step: ir.Node = trees.ZERO
    """How many elements further on the next task's rows are, where a vector has several tasks."""


@attrs.frozen
class Setting:
    """All that is settled before a body is written."""

    task: ir.Task
    effects: Effects
    geometry: Geometry
    sizes: Mapping[ir.Variable, int]
    rows: Mapping[ir.Variable, Rows]
    elements: Mapping[ir.Variable, ir.Variable]
    """Across tasks, an input with no extents is passed as a row of one. These are those rows."""


class TeamWriter(Printer):
    def __init__(self, setting: Setting) -> None:
        task = setting.task
        self._outer = {variable: name for name, variable in task.variables.items()}
        self._outer |= {row: self._outer[variable] for variable, row in setting.elements.items()}
        super().__init__(self._outer)
        self._setting, self._geometry, self._effects = setting, setting.geometry, setting.effects
        self._arrays = {task.variables[array.name]: array for array in task.arrays}
        self.reasons: dict[str, int] = {}
        """Why it can fail, other than by `pxl_fail`, each with the number that its status has."""
        self._exit: object = None  # where a member that fails inside a block goes
        self._synced_at = 1  # how many lines there were after the latest barrier
        self._at_member = ""

    def write(self) -> str:
        self.block("", self._setting.task.body)
        return self.text()

    def element(self, node: ir.Index) -> str:
        found = trees.subscripted(node)
        if not found or (rows := self._setting.rows.get(found[0])) is None:
            return super().element(node)
        name = self.name(found[0])
        if self._outer[found[0]] in self._geometry.held:
            return f"{name}[{self._at_member}]"
        text = (
            f"{name}[{self.expression(self.offset(*found))}]"
            if rows.strides
            else super().element(node)
        )
        return f"(({self.declarator(node.type)}){text})" if rows.stored_as else text

    def offset(self, array: ir.Variable, indices: list[ir.Node]) -> ir.Node:
        """Of an element from the start of its row."""
        if (rows := self._setting.rows.get(array)) is None or not rows.strides:
            return trees.flat(indices, trees.lengths(array))
        total = trees.ZERO
        for index, stride in zip(indices, rows.strides, strict=True):
            total = trees.op("+", total, trees.op("*", index, stride))
        return total

    def status(self, node: ir.Fail, code: str) -> str:
        if not node.reason:
            return f"PXL_FAILED({code})"
        return f"PXL_REFUSED({self.reasons.setdefault(node.reason, len(self.reasons))}, {code})"

    def fail(self, node: ir.Fail) -> None:
        status = self.status(node, self.expression(node.code, POSTFIX))
        self.line(
            f"{{ *pxl_status = {status}; {self.goto(self._exit) if self._exit else 'return;'} }}"
        )

    def form(self, node: ir.Node) -> str:
        match node:
            case ir.Emit(ir.Name(variable), value):
                channel = self._arrays[variable]
                posted = f"{channel.element.c_type}, pxl_{channel.name}, {self.reported()}"
                return f"({{ PXL_POST({posted}, ({self.expression(value)})); }})"
            case ir.Add(place, value):
                given = f"({self.expression(ir.Address(place))}), ({self.expression(value)}), 1"
                array = self._arrays.get(trees.root(place) or ir.TASK)
                if array is None or array.role is not Role.SUM:
                    return f"pxl_{'atomic' if self._geometry.team > 1 else 'plain'}_add({given})"
                total = self._geometry.totals[array.name]
                how = "atomic" if total.place in ("local", "global") else "plain"
                add = f"pxl_{how}_{total.operation}"
                if total.carries:
                    carries = f"pxl_{array.name}_carries, PXL_ELEMENT({array.name})"
                    return f"{add}_carrying({given}, {carries})"
                return f"{add}({given})"
        return super().form(node)

    def reported(self) -> str:
        return "pxl_reported"

    def team_block(self, node: ir.Each | ir.Once) -> None:
        is_team, effects = self._geometry.team > 1, self._effects
        names = {self._outer.get(variable) for variable in trees.mentioned(node)}
        syncs = is_team and bool(effects.shared & (names | effects.escaped))
        if syncs and effects.read_between_blocks and len(self._lines) != self._synced_at:
            self.line("PXL_SYNC();")
        # Members that parted ways before a barrier would hang, so they leave together afterwards.
        self._exit = node if is_team and trees.contains(node.body, ir.Fail) else None
        with self.label(node):
            if isinstance(node, ir.Each):
                self._each(node)
            else:
                self.block("if (pxl_member == 0) do", node.body, " while (0);")
        if self._exit:
            self.line("if ((*pxl_status = pxl_max(*pxl_status))) return;")
        self._exit = None
        if syncs:
            self.line("PXL_SYNC();")
            self._synced_at = len(self._lines)

    def _each(self, node: ir.Each) -> None:
        count, at = self.fresh("count"), self.fresh("at")
        self._at_member, kind = f"{at} / PXL_TEAM", node.index.type
        given = self.expression(node.count, POSTFIX)
        spelled = kind.name if isinstance(kind, types.Scalar) else f"__typeof__({given} + 0)"

        def iteration(head: str, first: str = "") -> None:
            with self.braces(head):
                self.line(
                    f"{first}const __typeof__({at}) {self.bind(node.index)} = {at} + pxl_member;"
                )
                self.block("do", node.body, " while (0);")

        with self.braces():
            self.line(f"{spelled} {count} = {given}, {at} = 0;")
            if self._geometry.team == 1:
                return iteration(f"for (; {at} < {count}; {at}++)")
            # Full rounds need no test of the index, so they load and store whole vectors.
            unroll = "PXL_UNROLL " if self._geometry.unrolls and is_short(node.body) else ""
            head = f"{unroll}for (; {at} + PXL_TEAM <= {count}; {at} += PXL_TEAM)"
            iteration(head, self.prefetches(node, at))
            iteration(f"if ({at} + pxl_member < {count})")

    def prefetches(self, node: ir.Each, at: str) -> str:
        """A CPU does one pass over a row at a time, and memory would idle through the middle ones.

        So an output is fetched in the pass before its first, and the next task's input in the last.
        """
        passes, code = [each.index for each in self._effects.passes], ""
        count = trees.constant(node.count, self._setting.sizes)
        for variable, array in (
            self._arrays.items() if self._geometry.rounds in _PREFETCH_ROUNDS else ()
        ):
            lengths = [trees.constant(n, self._setting.sizes) for n in trees.lengths(variable)]
            dealers = [each.index for each in self._effects.dealers[array.name] if each]
            if lengths != [count] or not dealers or node.index not in passes:
                continue
            first, name = passes.index(dealers[0]), self.name(variable)
            if array.role is Role.OUT and passes.index(node.index) == first - 1:
                code += f"PXL_PREFETCH({name} + {at}, 1); "
            if array.role is Role.IN and node.index is passes[-1] and first < len(passes) - 1:
                code += f"PXL_PREFETCH({name} + {count} + {at}, 0); "
        return code
