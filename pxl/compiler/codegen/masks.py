"""Writes control flow for vectors: which lanes are on, and what happens when some leave.

One rule makes memory safe: code that is not harmless runs only while at least one lane is on. So
whatever is the same in all lanes, such as a load, can be done once, with no mask.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.codegen import lanes
from pxl.compiler.codegen.lanes import MASK, Value
from pxl.compiler.codegen.printer import POSTFIX
from pxl.compiler.codegen.teams import Setting, TeamWriter
from pxl.compiler.types import INT


@attrs.define(eq=False)
class Fork:
    """Code that some of the lanes are in. It has no `mask` if they are all sure to be."""

    mask: str | None
    is_branch: bool = False


class MaskWriter(TeamWriter):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.width = setting.geometry.lanes
        self._forks = [Fork(None)]
        self._homes: dict[object, int] = {}  # of variables and labels: how many forks were open

    @property
    def mask(self) -> str | None:
        return self._forks[-1].mask

    def kept(self, value: Value) -> Value:
        """In a constant of its own, to be used again, or after what it was made of has changed."""
        if value.text.startswith("pxl_value") and value.text.isidentifier():
            return value
        name = self.fresh("value")
        spelled = lanes.vector_type(value.type) if value.varies else lanes.scalar(value.type).name
        self.line(f"const {spelled} {name} = {value.text};")
        first = self.kept(Value(value.first, value.type)).text if value.first else ""
        return value._replace(text=name, first=first)

    def masked(self, value: Value, otherwise: str) -> Value:
        """With a number in the lanes that are off."""
        if not (self.mask and value.varies):
            return value
        other = lanes.spread(Value(otherwise, INT), value.type)
        return Value(lanes.chosen(self.mask, value.text, other, value.type), value.type, True)

    def blended(self, owner: ir.Variable, new: str, old: str, kind: types.Type) -> str:
        """What a variable becomes: lanes that are off keep their values, if they have any."""
        if self.mask and self._homes.get(owner, 0) < len(self._forks):
            return lanes.chosen(self.mask, new, old, kind)
        return new

    @contextlib.contextmanager
    def fork(
        self, mask: str | None, is_branch: bool = False, is_guarded: bool = False
    ) -> Iterator[None]:
        name = self.fresh("on") if mask else None
        if name:
            self.line(f"{MASK} {name} = {mask};")
        self._forks.append(Fork(name, is_branch))
        with (
            self.label(self._forks[-1]),
            self.braces(f"if (pxl_any({name}))" if is_guarded else ""),
        ):
            yield
        self._forks.pop()

    def branch(self, test: Value, node: ir.If, needs_guard: list[bool]) -> None:
        test = self.kept(test)
        for body, sign, is_guarded in zip(
            (node.then, node.otherwise), ("", "~"), needs_guard, strict=True
        ):
            if not body.statements:
                continue
            mask = f"{self.mask} & {sign}{test.text}" if self.mask else sign + test.text
            with self.fork(mask, True, is_guarded):
                self.statements(body.statements)
            self.end_if_empty(body)

    def end_if_empty(self, body: ir.Node) -> None:
        """After code that may have turned off the last lanes."""
        nodes = list(body.walk())
        inner = {node.label for node in nodes if isinstance(node, ir.Region)}
        leaves = any(
            isinstance(n, ir.Fail) or (isinstance(n, ir.Leave) and n.label not in inner)
            for n in nodes
        )
        if leaves and self.mask:
            self.line(f"if (!pxl_any({self.mask})) {self.goto(self._forks[-1])}")

    def leave(self, depth: int, label: object = None) -> None:
        """Turns the lanes that are on off, in all the forks from this `depth` on."""
        if label is not None and depth == len(self._forks):
            return self.line(self.goto(label))
        for fork in self._forks[depth - 1 : -1]:
            self.line(f"{fork.mask} &= ~{self.mask};")
        self.line(self.goto(self._forks[-1]))

    def region(self, node: ir.Region, parts_ways: bool) -> None:
        with self.fork(self.mask or f"({MASK})(-1)") if parts_ways else contextlib.nullcontext():
            self._homes[node.label] = len(self._forks)
            with self.label(node.label):
                self.block("", node.body)
        if parts_ways:
            self.end_if_empty(node)

    def for_each_lane(self, statement: str, is_rare: bool = False) -> None:
        """Runs a scalar statement for each lane that is on, in order."""
        if not self.mask:
            return self.line(f"PXL_EACH_LANE {statement};")
        if not (is_rare or self._forks[-1].is_branch):
            self.line(f"if (pxl_all({self.mask})) PXL_EACH_LANE {statement};")
            self.line(f"else PXL_EACH_LANE_IN({self.mask}) {statement};")
        else:
            self.line(f"PXL_EACH_LANE_IN({self.mask}) {statement};")

    def rounds(self, node: ir.Each, count: Value, overlaps: bool) -> Iterator[Value]:
        """Gives the index for each copy of the body that the caller must write.

        If it `overlaps`, the last round moves back to end with the row, and so loads whole vectors.
        """
        known, width = trees.constant(node.count, self._setting.sizes), self.width
        kind = lanes.scalar(node.index.type)
        count, at = self.kept(lanes.converted(count, kind)), self.fresh("at")
        can_fail = trees.contains(node.body, ir.Fail)

        def index(first: str) -> Value:
            steps = Value("PXL_LANE_NUMBERS", INT, True, "0", 1)
            return self.kept(lanes.binary("+", Value(first, kind), steps, (None, None)))

        def end_round() -> None:
            if can_fail:
                self.line("if (*pxl_status) return;")

        self.line(f"{kind.name} {at} = 0;")
        if known is None or known >= width:
            with self.braces(f"for (; {at} + {width} <= {count.text}; {at} += {width})"):
                if prefetches := self.prefetches(node, at):
                    self.line(prefetches)
                with self.fork(f"({MASK})(-1)" if can_fail else None):
                    yield index(at)
                end_round()
        if known is None or known % width:
            with self.braces(f"if ({at} < {count.text})"):
                start = f"({count.text} < {width} ? 0 : {count.text} - {width})" if overlaps else at
                start = self.kept(Value(start, kind)).text
                low, high = (f"(int)({end} - {start})" for end in (at, count.text))
                with self.fork(f"(PXL_LANE_NUMBERS >= {low}) & (PXL_LANE_NUMBERS < {high})"):
                    yield index(start)
                end_round()

    def fail_lanes(self, node: ir.Fail, code: Value, depth: int) -> None:
        status = self.status(node, self.expression(code.node, POSTFIX))
        if self._geometry.is_across:
            self.for_each_lane(f"pxl_status[pxl_lane] = {status}", is_rare=True)
            self.line("*pxl_any_failed = true;")
        else:
            self.for_each_lane(f"if (!*pxl_status) *pxl_status = {status}", is_rare=True)
        self.leave(depth)
