"""The form that fits a variable's values on all paths, and the slot that holds one of them."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.python import arrays, integers, scalars
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.frames import Closure
from pxl.compiler.frontends.python.values import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    Kind,
    Number,
    Object,
    Refusal,
    Selection,
    as_number,
    bounds,
    c_type,
    describe,
    is_known,
    is_number,
    joined,
    kind_of,
    limits,
)

_MAX_GROWTHS = 3  # of an integer's range, before it is taken to have no end


class OfNumber(NamedTuple):
    kind: Kind
    span: tuple[int, int] | None
    is_wide: bool = False
    growths: int = 0


class OfArray(NamedTuple):
    dtype: DType
    shape: tuple[int | range, ...]
    """A range has the lengths that an axis can have."""


@attrs.frozen
class OfKnown:
    value: Any = attrs.field(eq=repr)


def form_of(b: Builder, value: Any) -> Any:
    if is_number(value):
        kind = kind_of(value)
        return OfNumber(
            kind,
            bounds(value) if kind.dtype.kind in "iu" else None,
            bool(getattr(value, "wide", None)),
        )
    if isinstance(value, Array | Selection):
        array = arrays.as_array(b, value)
        if math.prod(bounds(n)[1] for n in array.shape) > arrays.MAX_ELEMENTS:
            b.compile_in(array.shape, "the most that this array can hold must be known beforehand")
        return OfArray(
            array.dtype,
            tuple(n if isinstance(n, int) else range(bounds(n)[1] + 1) for n in array.shape),
        )
    if isinstance(value, tuple):
        return [form_of(b, item) for item in value]
    if isinstance(value, Closure | functools.partial):  # it holds values of one path
        raise Refusal("a function that is made in a branch or a loop can only be used there")
    if not is_known(value):
        what = f"one {value.name}" if isinstance(value, Object) else describe(value)
        raise Refusal(
            f"{what} cannot pass out of a branch or a loop: make it before, or use it within"
        )
    return OfKnown(value)


def join(old: Any, new: Any, name: str, is_growing: bool) -> Any:
    match old, new:
        case None, OfNumber(span=(low, high)) if is_growing and low == high:
            # With one value it would be a constant, and the loop might refuse it as a divisor.
            other = low + 1 if low < limits(new.kind.dtype)[1] else low - 1
            return new._replace(span=(min(low, other), max(low, other)))
        case None, _:
            return new
        case OfNumber(), OfNumber():
            return _join_numbers(old, new, is_growing)
        case OfArray(), OfArray() if len(old.shape) == len(new.shape):
            shape = (
                a
                if a == c
                else range(max(n[-1] if isinstance(n, range) else n for n in (a, c)) + 1)
                for a, c in zip(old.shape, new.shape, strict=True)
            )
            return OfArray(np.result_type(old.dtype, new.dtype), tuple(shape))
        case list(), list() if len(old) == len(new):
            return [join(a, c, name, False) for a, c in zip(old, new, strict=True)]
    if old == new:
        return old
    what = "the result" if name == "return" else f"'{name}'"
    raise Refusal(
        f"{what} is {_spelled(old)} on one path and {_spelled(new)} on another: give it one type "
        "and shape on all, such as np.nan for no value, or np.zeros(n) for a first one"
    )


def _join_numbers(old: OfNumber, new: OfNumber, is_growing: bool) -> OfNumber:
    kind, is_wide = joined(old.kind, new.kind), old.is_wide or new.is_wide
    if old.kind.is_weak != new.kind.is_weak:
        is_lost = (
            old.span
            and new.span
            and not all(
                limits(kind.dtype)[0] <= end <= limits(kind.dtype)[1]
                for end in (*old.span, *new.span)
            )
        )
        if kind.dtype.kind in "iu" and kind.dtype.itemsize < 8 and (is_growing or is_lost):
            kind = Kind(INT64)
        is_wide |= is_growing
    if (
        kind.is_weak
        and kind.dtype.kind == "u"
        and any(s and s[0] < 0 for s in (old.span, new.span))
    ):
        kind = integers.WEAK
    span, growths = None, old.growths
    if kind.dtype.kind in "iu":
        (a, c), (low, high), ends = old.span or (0, 1), new.span or (0, 1), limits(kind.dtype)
        if low < a or high > c:
            growths += 1
            if growths > _MAX_GROWTHS or is_growing:
                low, high = ends[0] if low < a else a, ends[1] if high > c else c
        span = (min(a, low), max(c, high))
        span = span if ends[0] <= span[0] and span[1] <= ends[1] else ends
    return OfNumber(kind, span, is_wide and kind.dtype == FLOAT32, growths)


def _spelled(form: Any) -> str:
    if isinstance(form, OfArray):
        return f"an array with {len(form.shape)} axes"
    return (
        "a number"
        if isinstance(form, OfNumber)
        else f"a tuple of {len(form)}"
        if isinstance(form, list)
        else repr(form.value)
    )


@attrs.define(eq=False)
class Slot:
    b: Builder
    form: Any
    name: str
    parts: list[ir.Variable] = attrs.field(factory=list)
    """A number's, or those lengths of an array that can differ."""
    items: list[Slot] = attrs.field(factory=list)
    array: Array | None = None

    def moves(self, value: Any) -> list[tuple[Slot, Any]]:
        if isinstance(self.form, list):
            pairs = zip(self.items, value, strict=True)
            return [move for item, part in pairs for move in item.moves(part)]
        return [(self, arrays.as_array(self.b, value) if isinstance(value, Selection) else value)]

    def fill(self, value: Any) -> None:
        b = self.b
        if self.array and (buffer := self.array.buffer):
            shape = value.shape if self.parts else self.array.shape
            pairs = zip(shape, self.form.shape, strict=True)
            lengths = (n for n, own in pairs if isinstance(own, range))
            was_changed = buffer.is_changed
            with b.aliases.filling():
                target = attrs.evolve(self.array, shape=shape) if self.parts else self.array
                arrays.assign(b, target, value)
            buffer.is_changed, buffer.is_refilled = was_changed, True
            nodes = [as_number(length).node for length in lengths]
        elif isinstance(self.form, OfNumber):
            number = as_number(
                scalars.convert(b, value, FLOAT64 if self.form.is_wide else self.form.kind, True)
            )
            nodes = [number.node, number.imag or trees.ZERO]
        for part, node in zip(self.parts, nodes if self.parts else (), strict=False):
            b.emit(trees.assign(part, trees.cast(part.type, node)))

    def read(self) -> Any:
        b, form = self.b, self.form
        nodes: list[ir.Node] = [b.held(ir.Name(part), self.name) for part in self.parts]
        if isinstance(form, OfNumber):
            if form.is_wide:
                return Number(form.kind, trees.cast(types.FLOAT, nodes[0]), wide=nodes[0])
            if form.span and nodes[0].type != (own := integers.working_type(form.kind, form.span)):
                narrowest = min(own, c_type(form.kind.dtype), key=lambda ctype: ctype.size)
                nodes[0] = trees.cast(own, trees.cast(narrowest, nodes[0]))
            return b.let(Number(form.kind, nodes[0], nodes[1] if nodes[1:] else None, form.span))
        if self.array and nodes:
            shape = (
                b.let(Number(integers.WEAK, nodes.pop(0), None, (0, n[-1])))
                if isinstance(n, range)
                else n
                for n in form.shape
            )
            return attrs.evolve(self.array, shape=tuple(shape))
        return self.array or (
            form.value if isinstance(form, OfKnown) else tuple(item.read() for item in self.items)
        )


def make_slot(b: Builder, form: Any, name: str, is_total: bool = False) -> Slot:
    slot = Slot(b, form, name)
    if isinstance(form, list):
        slot.items = [make_slot(b, each, name) for each in form]
    elif isinstance(form, OfNumber):
        ctype = (
            integers.working_type(form.kind, form.span) if form.span else c_type(form.kind.dtype)
        )
        if (
            is_total and form.span
        ):  # it is added to in place, and C's signed types must not overflow
            ctype = types.ULONG if ctype.size > 4 else types.UINT
        # It may be read on a path that gave it no value, and must be within its range even then.
        start = trees.cast(
            ctype, as_number(min(max(0, form.span[0]), form.span[1]) if form.span else 0).node
        )
        count = 2 if form.kind.dtype.kind == "c" else 1
        slot.parts = [
            b.variable(name, types.DOUBLE if form.is_wide else ctype, start) for _ in range(count)
        ]
    elif isinstance(form, OfArray):
        ranges = [n for n in form.shape if isinstance(n, range)]
        slot.parts = [
            b.variable(name, integers.working_type(integers.WEAK, (0, n[-1])), trees.ZERO)
            for n in ranges
        ]
        slot.array = arrays.allocate(
            b, tuple(n[-1] if isinstance(n, range) else n for n in form.shape), form.dtype, name
        )
    return slot
