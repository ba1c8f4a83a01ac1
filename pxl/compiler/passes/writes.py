"""Proves that a task writes all of an output, and reads none of it before.

Such an output can start with any contents. The walk keeps the regions that are surely written so
far, counted in parts (fields or lanes) from the row's start. Whatever it cannot follow leaves the
output unproved. A task that fails need write nothing, since the runtime fills its rows.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.elements import Element
from pxl.compiler.passes.indices import Counter, Indices
from pxl.compiler.polynomials import ONE, ZERO, Polynomial, Region, TooComplex
from pxl.compiler.signature import Role

_Written: TypeAlias = frozenset[Region] | None
"""None where the walk cannot come."""

_VECTOR_STORE = re.compile(r"vstore(?:_half)?(\d*)(?:_rt[ezpn])?")
_MAX_REGIONS = 32
_MAX_STEPS = 50_000


class _Unproved(Exception):
    pass


@attrs.frozen
class _Output:
    variable: ir.Variable
    extents: Sequence[ir.Node]
    parts: Sequence[Iterable[str]]
    """For each field or lane of an element, the names that it has."""


@functools.lru_cache(maxsize=4)  # it is asked once for each output
def partly_written(task: ir.Task) -> frozenset[str]:
    """The outputs of which a task may leave a part as it was, or read one before writing it."""
    found = set()
    for parameter in task.signature.having(Role.OUT):
        variable = task.variables[parameter.name]
        output = _Output(variable, trees.lengths(variable), _parts(parameter.element))
        try:
            walk = _Walk(task.body, output)
            walk.finish(walk.on(task.body, frozenset()))
        except (_Unproved, TooComplex):
            found.add(parameter.name)
    return frozenset(found)


def _parts(element: Element) -> list[tuple[str, ...]]:
    if element.dtype.names:
        return [(name,) for name in element.dtype.names]
    # The spare lane of a 3-vector counts, since only a store of the whole can fill it.
    count = 2 if element.dtype.kind == "c" else element.lanes
    return [("xyzw"[k : k + 1], f"s{k:x}", f"S{k:X}") for k in range(count)]


class _Walk:
    def __init__(self, body: ir.Block, output: _Output) -> None:
        self._indices, self._output = Indices(body), output
        self._strides = [Polynomial.of(len(output.parts))]  # the row's size, then that of each axis
        for extent in reversed(output.extents):
            if (size := self._indices.value(extent)) is None:
                raise _Unproved
            self._strides.insert(0, size * self._strides[0])
        self._whole = Region(ZERO).along(ONE, self._strides[0])
        self._jumps: dict[object, list[_Written]] = collections.defaultdict(list)
        self._is_checking, self._steps = True, 0
        self._opened: dict[object, bool] = {}  # for each region: whether a checking walk did that

    def finish(self, written: _Written) -> None:
        self._need(self._whole, written)

    def on(self, node: ir.Node, written: _Written) -> _Written:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooComplex
        if written is None:
            return None
        match node:
            case ir.Goto():
                raise _Unproved
            case ir.Region(label, body):
                self._opened[label] = self._is_checking
                with self._catching(label) as exits:
                    return self._meet([self.on(body, written), *exits])
            case ir.Declare(_, value):
                written = self.on(value, written) if value else written
                self._indices.declare(node)
                return written
            case ir.If(test, one, other) | ir.Operation("?", (test, one, other)):
                written = self.on(test, written)
                return self._meet([self.on(one, written), self.on(other, written)])
            case ir.Operation("&&" | "||", (first, second)):
                self.on(second, written := self.on(first, written))
                return written
            case ir.Switch():
                return self._switch(node, written)
            case ir.Loop() | ir.Each():
                return self._loop(node, written)
            case ir.Once(body):
                with self._catching("continue") as skipped:
                    return self._meet([self.on(body, written), *skipped])
            case ir.Jump(label) | ir.Leave(label):
                if self._opened.get(label, self._is_checking) == self._is_checking:
                    self._jumps[label].append(written)
                return None
        return self._expression(node, written)

    def _expression(self, node: ir.Node, written: _Written) -> _Written:
        match node:
            case ir.Assign(ir.Name() as pointer) if self._is_output(pointer):
                raise _Unproved
            case ir.Assign(target, operator, value) if self._is_output(target):
                written = self.on(value, written)
                if operator:
                    return self.on(target, written)
                return self._add(self._region(target), self._subscripts(target, written))
            case ir.Opaque(is_inert=True):
                return written
            case ir.Call(name, (value, offset, pointer)) if self._is_output(pointer) and (
                store := _VECTOR_STORE.fullmatch(name)
            ):
                written = self.on(offset, self.on(value, written))
                region = self._stored(int(store[1] or 1), offset, pointer)
                return self._add(region, self._subscripts(pointer, written))
            case ir.Address(place) if self._is_output(place):
                self._need(self._whole, written)  # there is no telling what is read through it
                return written
            case ir.Name() | ir.Index() | ir.Field() if self._is_output(node):
                self._need(self._region(node) or self._whole, written)
                return self._subscripts(node, written)
        for child in node.children:
            written = self.on(child, written)
        return None if isinstance(node, ir.Fail) else written

    def _switch(self, node: ir.Switch, written: _Written) -> _Written:
        before, falling = self.on(node.value, written), None
        with self._catching("break") as exits:
            for case in node.cases:
                falling = self.on(case, self._meet([before, falling]))
            return self._meet([falling, *exits, None if None in node.labels else before])

    def _loop(self, node: ir.Loop | ir.Each, written: _Written) -> _Written:
        test = node.count if isinstance(node, ir.Each) else node.condition
        if isinstance(node, ir.Loop):
            for each in node.start:
                written = self.on(each, written)
        if test and not (isinstance(node, ir.Loop) and node.tests_after):
            written = self.on(test, written)
        if written is None:
            return None
        if (counter := self._indices.counter(node)) is None:
            after, exits = self._iteration(node, written)
            is_endless = test is None or (isinstance(test, ir.Literal) and bool(test.value))
            if isinstance(node, ir.Loop) and node.tests_after:
                written = after
            return self._meet([None if is_endless else written, *exits])
        # A first walk finds what each iteration writes. In the second, earlier ones have.
        was_checking, self._is_checking = self._is_checking, False
        with self._indices.within(counter):
            after, exits = self._iteration(node, frozenset())
            self._is_checking, new = was_checking, after or frozenset()
            if was_checking:
                so_far: _Written = written
                if isinstance(node, ir.Loop):  # those of a pxl_each come in any order
                    so_far = self._swept(counter, new, Polynomial.of(counter.atom), written)
                self._iteration(node, so_far)
        return written if exits else self._swept(counter, new, counter.stop, written)

    def _iteration(
        self, node: ir.Loop | ir.Each, written: _Written
    ) -> tuple[_Written, list[_Written]]:
        """What is written at the end of one, and at each `break`."""
        with self._catching("break") as exits, self._catching("continue") as skipped:
            after = self._meet([self.on(node.body, written), *skipped])
        if isinstance(node, ir.Loop):
            for part in filter(None, (node.step, node.condition)):
                self.on(part, after)
        return after, exits

    def _swept(
        self, counter: Counter, new: Iterable[Region], stop: Polynomial, written: _Written
    ) -> _Written:
        for region in new:
            written = self._add(counter.sweep(region, stop), written)
        return written

    @contextlib.contextmanager
    def _catching(self, label: object) -> Iterator[list[_Written]]:
        outer, self._jumps[label] = self._jumps[label], []
        yield self._jumps[label]
        self._jumps[label] = outer

    # Places.

    def _is_output(self, place: ir.Node) -> bool:
        return trees.root(place) is self._output.variable

    def _subscripts(self, place: ir.Node, written: _Written) -> _Written:
        while isinstance(place, ir.Index | ir.Field):
            written = self.on(place.index, written) if isinstance(place, ir.Index) else written
            place = place.base
        return written

    def _start(self, place: ir.Node) -> tuple[Polynomial, int] | None:
        """Where a row or an element starts, and how many subscripts lead to it."""
        if isinstance(place, ir.Name):
            return ZERO, 0
        if not isinstance(place, ir.Index) or (base := self._start(place.base)) is None:
            return None
        index, (start, depth) = self._indices.value(place.index), base
        if index is None or depth + 1 >= len(self._strides):
            return None
        return start + index * self._strides[depth + 1], depth + 1

    def _region(self, place: ir.Node) -> Region | None:
        """Of an element, or of one of its parts."""
        part = None
        if isinstance(place, ir.Field):
            parts = enumerate(self._output.parts)
            if (part := next((k for k, names in parts if place.name in names), None)) is None:
                return None
            place = place.base
        found = self._start(place)
        if found is None or found[1] != len(self._strides) - 1:
            return None
        if part is not None:
            return Region(found[0] + Polynomial.of(part))
        return Region(found[0]).along(ONE, self._strides[-1])

    def _stored(self, count: int, offset: ir.Node, pointer: ir.Node) -> Region | None:
        found, steps = self._start(pointer), self._indices.value(offset)
        if not (found and steps) or found[1] != len(self._strides) - 2 or self._strides[-1] != ONE:
            return None
        return Region(found[0] + steps * Polynomial.of(count)).along(ONE, Polynomial.of(count))

    # Sets of regions.

    def _add(self, region: Region | None, written: _Written) -> _Written:
        if region is None or written is None or self._covers(written, region):
            return written
        for other in written:
            if joined := other.joined(region) or region.joined(other):
                return self._add(joined, written - {other})
        return written | {region} if len(written) < _MAX_REGIONS else written

    def _meet(self, paths: Sequence[_Written]) -> _Written:
        """What is written whichever of these was taken."""
        if not (taken := [path for path in paths if path is not None]):
            return None
        candidates = frozenset().union(*taken)
        return frozenset(r for r in candidates if all(self._covers(path, r) for path in taken))

    def _covers(self, written: frozenset[Region], region: Region) -> bool:
        """An index outside the row is the task's own mistake, so the row's ends need no proof."""
        if region in written or self._whole in written:
            return True
        if (end := region.end) is None:
            return False
        is_at_least = self._indices.is_at_least
        return any(
            (own := other.end)
            and (other.start == ZERO or is_at_least(region.start, other.start))
            and (own == self._strides[0] or is_at_least(own, end))
            for other in written
        )

    def _need(self, region: Region, written: _Written) -> None:
        if self._is_checking and written is not None and not self._covers(written, region):
            raise _Unproved
