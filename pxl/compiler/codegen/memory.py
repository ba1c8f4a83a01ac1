"""Writes the loads and stores of vector code."""

from __future__ import annotations

import abc
from typing import NamedTuple

from pxl.compiler import ir, trees, types
from pxl.compiler.codegen import lanes
from pxl.compiler.codegen.lanes import Unsuited, Value
from pxl.compiler.codegen.masks import MaskWriter
from pxl.compiler.codegen.printer import POSTFIX
from pxl.compiler.codegen.teams import Setting
from pxl.compiler.types import BOOL, INT, UCHAR, Scalar

MAX_LANE_BYTES = 256 << 10
"""Of all arrays of vectors, which are on the stack."""


class Place(NamedTuple):
    """Where each lane loads or stores."""

    owner: ir.Variable | None
    type: Scalar
    """As it is in memory."""
    lane: str
    """The scalar for `pxl_lane`. It can be read even if that lane is off."""
    vector: str = ""
    """All of the lanes as one, if they are neighbours."""
    is_whole: str = ""
    """If `vector` is in a row: whether all its lanes are within that."""
    varies: bool = True


class MemoryWriter(MaskWriter, abc.ABC):
    """A variable that varies is a vector, and a local array that does is a flat one of vectors."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.in_lanes: set[ir.Variable] = set()
        self._room = MAX_LANE_BYTES

    @abc.abstractmethod
    def value(self, node: ir.Node) -> Value: ...

    def size(self, array: ir.Variable) -> int | None:
        return trees.constant(trees.product(trees.lengths(array)), self._setting.sizes)

    def declare_lanes(self, variable: ir.Variable, is_zeroed: bool) -> str:
        kind, lengths = types.innermost(variable.type)
        if not all(lengths) or (size := self.size(variable)) is None:
            raise Unsuited
        self._room -= size * self.width * max(lanes.scalar(kind).size, 4) if lengths else 0
        if self._room < 0:
            raise Unsuited
        self.in_lanes.add(variable)
        self._homes[variable] = len(self._forks)
        name = self.bind(variable)
        declared = f"{name}[{max(size, 1)}]" if lengths else name
        start = " = {0}" if lengths and is_zeroed else "" if lengths else " = 0"
        self.line(f"{lanes.vector_type(kind)} {declared}{start};")
        return name

    # Where only one lane is at work, the scalar printer finds that lane.

    def name(self, variable: ir.Variable) -> str:
        is_vector = variable in self.in_lanes and not trees.lengths(variable)
        return super().name(variable) + ("[0]" if is_vector else "")

    def element(self, node: ir.Index) -> str:
        if (found := trees.subscripted(node)) and found[0] in self.in_lanes:
            return f"{self._names[found[0]]}[{self.expression(self._flat(*found))}][0]"
        return super().element(node)

    def _flat(self, array: ir.Variable, indices: list[ir.Node]) -> ir.Node:
        return trees.flat(indices, trees.lengths(array))

    def place(self, node: ir.Node) -> Place:
        kind, owner, fields = lanes.scalar(node.type), trees.root(node), ""
        if isinstance(node, ir.Name):
            if node.variable not in self.in_lanes:
                return Place(owner, kind, self.name(node.variable), varies=False)
            return Place(owner, kind, "", self._names[node.variable])
        element = node
        while not (found := trees.subscripted(element)) and isinstance(
            element, ir.Index | ir.Field
        ):
            element = element.base
        if found and owner in self.in_lanes and element is node:
            offset, name = self.value(self._flat(*found)), self._names[found[0]]
            if not offset.varies:
                return Place(owner, kind, "", f"{name}[{self.kept(offset).text}]")
            index = self.expression(self.kept(self.masked(offset, "0")).node)
            spelled = "int" if kind == BOOL else kind.name
            return Place(
                owner,
                INT if kind == BOOL else kind,
                f"(({spelled} *){name})[{index} * {self.width} + pxl_lane]",
            )
        if owner in self.in_lanes:
            raise Unsuited
        if not found or found[0] not in self._setting.rows:
            indices: list[Value] = []
            text = self.expression(self._by_lane(node, None, indices))
            return Place(owner, kind, text, varies=any(index.varies for index in indices))
        indices = []
        fields = self.expression(self._by_lane(node, element, indices))
        if any(index.varies for index in indices):
            raise Unsuited
        return self._in_row(found[0], self.value(self.offset(*found)), fields, kind)

    def _by_lane(self, node: ir.Node, end: ir.Node | None, indices: list[Value]) -> ir.Node:
        """A place with the subscripts of `pxl_lane`, and nothing in place of its `end`."""
        match node:
            case _ if node is end:
                return ir.Opaque(())
            case ir.Field(base, name):
                return ir.Field(self._by_lane(base, end, indices), name)
            case ir.Index(base, index):
                base = self._by_lane(base, end, indices)
                indices.append(self.kept(self.masked(self.value(index), "0")))
                return ir.Index(base, indices[-1].node)
        value = self.value(node)
        return ir.Opaque((value.text,))

    def _in_row(self, array: ir.Variable, offset: Value, fields: str, kind: Scalar) -> Place:
        rows, width = self._setting.rows[array], self.width
        kind, offset = rows.stored_as or kind, self.kept(offset)
        row, step = (
            f"(({rows.pointed} *){self.name(array)})",
            trees.constant(rows.step, self._setting.sizes),
        )
        index = self.expression(
            (self.kept(self.masked(offset, "0")) if offset.varies else offset).node
        )
        is_whole = first = ""
        if step != 0:
            index += f" + PXL_LIVE_LANE * (long){self.expression(rows.step, POSTFIX)}"
            if step == 1 and not offset.varies:
                first, is_whole = offset.text, f"pxl_live == {width}"
        elif offset.stride == 1 and not (rows.strides and self.mask):
            first, size = (
                offset.first,
                self.expression(trees.product(trees.lengths(array)), POSTFIX),
            )
            is_whole = (
                f"(long){first} >= 0 && (long){first} + {width} <= {size}" if self.mask else "true"
            )
        space = rows.pointed.rpartition(" ")[0]
        whole = lanes.vector_type(UCHAR if kind == BOOL else kind)
        vector = f"(*({space} {whole}_anywhere *)({row} + {first}))"
        return Place(
            array,
            kind,
            f"{row}[{index}]{fields}",
            vector if first and not fields else "",
            is_whole,
            offset.varies or step != 0,
        )

    def load(self, place: Place, kind: types.Type) -> Value:
        if not place.varies:
            return lanes.converted(self.kept(Value(place.lane, place.type)), kind)
        if not place.lane:  # a truth value is kept as 0 or 1, as the scalar printer expects
            return Value(f"(-{place.vector})" if kind == BOOL else place.vector, kind, True)
        stored, name = UCHAR if place.type == BOOL else place.type, self.fresh("value")
        self.line(f"{lanes.vector_type(stored)} {name};")
        gather = f"{name}[pxl_lane] = {place.lane};"
        if not place.vector:
            self.line(f"PXL_EACH_LANE {gather}")
        elif place.is_whole == "true":
            self.line(f"{name} = {place.vector};")
        else:
            self.line(f"if (PXL_LIKELY({place.is_whole})) {name} = {place.vector};")
            self.line(f"else PXL_GATHER({stored.name}, {name}, {place.lane});")
        return lanes.converted(Value(name, stored, True), kind)

    def store(self, place: Place, value: Value) -> None:
        """`value` already has the type that the task sees."""
        if not (place.varies or value.varies):
            return self.line(f"{place.lane} = {value.text};")
        if not place.lane:
            assert place.owner
            new = f"(-{lanes.spread(value)})" if place.type == BOOL else lanes.spread(value)
            return self.line(
                f"{place.vector} = {self.blended(place.owner, new, place.vector, place.type)};"
            )
        stored = UCHAR if place.type == BOOL else place.type
        value = self.kept(Value(lanes.spread(value, stored), stored, True))
        scatter = f"{place.lane} = {value.text}[pxl_lane]"
        if not place.vector:
            return self.for_each_lane(scatter, is_rare=not place.varies)
        if not self.mask:
            return self.line(f"{place.vector} = {value.text};")
        head = "if"
        if self._geometry.is_across and not self._forks[-1].is_branch:
            self.line(f"if (PXL_LIKELY(pxl_all({self.mask}))) {place.vector} = {value.text};")
            head = "else if"
        # These elements are this work-item's alone, so it can write those of other lanes again.
        blend = lanes.chosen(self.mask, value.text, place.vector, stored)
        self.line(f"{head} (PXL_LIKELY({place.is_whole})) {place.vector} = {blend};")
        self.line(f"else PXL_EACH_LANE_IN({self.mask}) {scatter};")
