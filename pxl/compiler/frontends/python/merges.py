"""Where paths meet: after a branch, at a loop's head, and at a function's end.

Elsewhere a variable is just a name for a value. Here it needs a slot that each path fills. It gets
one only once a pass has seen it read after the meeting, and then in a type that all paths fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, MutableMapping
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

Variables = MutableMapping[str, Any]
_UNKNOWN = as_number(0)  # stands for a value in a pass that has yet to learn its type
_MAX_GROWTHS = 3  # of an integer's range, before it is taken to have no end


class _OfNumber(NamedTuple):
    kind: Kind
    span: tuple[int, int] | None
    is_wide: bool = False
    growths: int = 0


class _OfArray(NamedTuple):
    dtype: DType
    shape: tuple[int | range, ...]
    """A range has the lengths that an axis can have."""


@attrs.frozen
class _OfKnown:
    value: Any = attrs.field(eq=repr)


@attrs.frozen(eq=False)
class Pending:
    """A variable that has no slot in this pass."""

    merge: Merge
    name: str


@attrs.frozen(eq=False)
class Accumulator:
    """A variable that a loop only adds to. It stays in its slot, so that a team can share the loop."""

    merge: Merge
    name: str


def resolved(value: Any) -> Any:
    if isinstance(value, Accumulator):  # a function that is defined outside the loop reads it
        return value.merge.current(value.name)
    return value.merge.demand(value.name) if isinstance(value, Pending) else value


class Merge:
    """The `growing` names are those that a loop computes from themselves."""

    def __init__(
        self, b: Builder, site: Hashable, names: Collection[str], growing: Collection[str] = ()
    ) -> None:
        self._b, self._key, self._growing = b, (b.path, site), growing
        self._arrivals: dict[str, list[Any]] = {name: [] for name in sorted(names)}
        self._meeting, self._zeros = b.aliases.meeting(b.at), set[str]()
        known = {name: b.lessons.get((self._key, name)) for name in self._arrivals}
        self._slots = {
            name: _slot(b, form, name) for name, form in known.items() if form is not None
        }

    def arrive(self, variables: Variables) -> None:
        """Fills the slots from one path."""
        b, moves = self._b, list[tuple[_Slot, Any]]()
        for name, arrivals in self._arrivals.items():
            if name not in variables or isinstance(value := variables[name], Accumulator):
                continue
            if name in self._growing and not arrivals and _is_zero(value):
                self._zeros.add(name)
            arrivals.append(value)
            if (self._key, name) in b.lessons:
                value = resolved(value)
                value = arrays.as_array(b, value) if isinstance(value, Selection) else value
                if value is not _UNKNOWN and not self._learn(name, value):
                    moves += self._slots[name].moves(value)
        self._meeting.paths.append(
            {
                slot.array.buffer: value.buffer
                for slot, value in moves
                if slot.array and slot.array.buffer
                if isinstance(value, Array) and value.buffer and not value.is_scattered
            }
        )
        moves = [(s, v) for s, v in moves if not (s.array and getattr(v, "get", 0) is s.array.get)]
        # One array's new value may be another's old one.
        own = {slot.array.buffer for slot, _ in moves if slot.array}
        staged = [
            (
                slot,
                arrays.copy(b, value)
                if isinstance(value, Array)
                and any(at in own and view is not slot.array for at, view in value.reads)
                else value,
            )
            for slot, value in moves
        ]
        for slot, value in staged:
            slot.fill(value)

    def read(self, variables: Variables, only_added_to: Collection[str] = ()) -> None:
        self._meeting.start = min(self._meeting.start, self._b.aliases.now)
        for name in self._arrivals:
            if (slot := self._slots.get(name)) is None:
                variables[name] = Pending(self, name)
            elif name in only_added_to and _can_accumulate(slot.form):
                variables[name] = Accumulator(self, name)
            else:
                variables[name] = slot.read()

    def current(self, name: str) -> Any:
        return self._slots[name].read()

    def accumulate(self, name: str, sign: str, value: Any) -> None:
        b, slot = self._b, self._slots[name]
        with b.apart():
            model = arrays.ufunc(
                b, np.add if sign == "+" else np.subtract, [slot.read(), value], True
            )
        if not self._learn(
            name, attrs.evolve(model, bounds=None) if isinstance(model, Number) else model
        ):
            assert isinstance(slot.form, _OfNumber)
            number = as_number(
                scalars.convert(b, value, FLOAT64 if slot.form.is_wide else slot.form.kind)
            )
            for part, node in zip(slot.parts, (number.node, number.imag), strict=False):
                b.emit(ir.Assign(ir.Name(part), sign, trees.cast(part.type, node or trees.ZERO)))

    def demand(self, name: str) -> Any:
        """Has the next pass give it a slot. Until then, gives some value of the right type."""
        b = self._b
        b.learn((self._key, name), b.lessons.get((self._key, name)))
        # A value may have come round a loop from this very place, so each is looked at only once.
        arrivals, self._arrivals[name] = self._arrivals[name], []
        for value in arrivals:
            if (value := resolved(value)) is not _UNKNOWN:
                self._learn(name, value)
        form = b.lessons[self._key, name]
        if form is None and not b.has_learnt:
            raise Refusal(f"'{name}' has no value yet")
        return _UNKNOWN if form is None else _slot(b, form, name).read()

    def _learn(self, name: str, value: Any) -> bool:
        """Whether this pass's slot is not the right one for `value`."""
        b, key = self._b, (self._key, name)
        old, new = b.lessons.get(key), _form(b, value)
        if name in self._zeros:  # as in `total = 0`, and then `total += row`
            if isinstance(old, _OfNumber) and _has_fixed_shape(new):
                old = None
            elif _has_fixed_shape(old) and _is_zero(value):
                new = old
        b.learn(key, _join(old, new, name, name in self._growing))
        return name not in self._slots or self._slots[name].form != b.lessons[key]


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


def _has_fixed_shape(form: Any) -> bool:
    return isinstance(form, _OfArray) and all(isinstance(n, int) for n in form.shape)


def _can_accumulate(form: Any) -> bool:
    """Whether C's `+=` does what numpy's does. A narrow integer's slot would not wrap around."""
    if not isinstance(form, _OfNumber):
        return False
    dtype = form.kind.dtype
    return dtype.kind in "fc" or (dtype.kind in "iu" and dtype.itemsize >= 4)


def _form(b: Builder, value: Any) -> Any:
    if is_number(value):
        kind = kind_of(value)
        return _OfNumber(
            kind,
            bounds(value) if kind.dtype.kind in "iu" else None,
            bool(getattr(value, "wide", None)),
        )
    if isinstance(value, Array | Selection):
        array = arrays.as_array(b, value)
        if math.prod(bounds(n)[1] for n in array.shape) > arrays.MAX_ELEMENTS:
            b.compile_in(array.shape, "the most that this array can hold must be known beforehand")
        return _OfArray(
            array.dtype,
            tuple(n if isinstance(n, int) else range(bounds(n)[1] + 1) for n in array.shape),
        )
    if isinstance(value, tuple):
        return [_form(b, item) for item in value]
    if isinstance(value, Closure | functools.partial):  # it holds values of one path
        raise Refusal("a function that is made in a branch or a loop can only be used there")
    if not is_known(value):
        what = f"one {value.name}" if isinstance(value, Object) else describe(value)
        raise Refusal(
            f"{what} cannot pass out of a branch or a loop: make it before, or use it within"
        )
    return _OfKnown(value)


def _join(old: Any, new: Any, name: str, is_growing: bool) -> Any:
    match old, new:
        case None, _OfNumber(span=(low, high)) if is_growing and low == high:
            # With one value it would be a constant, and the loop might refuse it as a divisor.
            other = low + 1 if low < limits(new.kind.dtype)[1] else low - 1
            return new._replace(span=(min(low, other), max(low, other)))
        case None, _:
            return new
        case _OfNumber(), _OfNumber():
            return _join_numbers(old, new, is_growing)
        case _OfArray(), _OfArray() if len(old.shape) == len(new.shape):
            shape = (
                a
                if a == c
                else range(max(n[-1] if isinstance(n, range) else n for n in (a, c)) + 1)
                for a, c in zip(old.shape, new.shape, strict=True)
            )
            return _OfArray(np.result_type(old.dtype, new.dtype), tuple(shape))
        case list(), list() if len(old) == len(new):
            return [_join(a, c, name, False) for a, c in zip(old, new, strict=True)]
    if old == new:
        return old
    what = "the result" if name == "return" else f"'{name}'"
    raise Refusal(
        f"{what} is {_spelled(old)} on one path and {_spelled(new)} on another: give it one type "
        "and shape on all, such as np.nan for no value, or np.zeros(n) for a first one"
    )


def _join_numbers(old: _OfNumber, new: _OfNumber, is_growing: bool) -> _OfNumber:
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
    return _OfNumber(kind, span, is_wide and kind.dtype == FLOAT32, growths)


def _spelled(form: Any) -> str:
    if isinstance(form, _OfArray):
        return f"an array with {len(form.shape)} axes"
    return (
        "a number"
        if isinstance(form, _OfNumber)
        else f"a tuple of {len(form)}"
        if isinstance(form, list)
        else repr(form.value)
    )


@attrs.define(eq=False)
class _Slot:
    b: Builder
    form: Any
    name: str
    parts: list[ir.Variable] = attrs.field(factory=list)
    """A number's, or those lengths of an array that can differ."""
    items: list[_Slot] = attrs.field(factory=list)
    array: Array | None = None

    def moves(self, value: Any) -> list[tuple[_Slot, Any]]:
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
        elif isinstance(self.form, _OfNumber):
            number = as_number(
                scalars.convert(b, value, FLOAT64 if self.form.is_wide else self.form.kind, True)
            )
            nodes = [number.node, number.imag or trees.ZERO]
        for part, node in zip(self.parts, nodes if self.parts else (), strict=False):
            b.emit(trees.assign(part, trees.cast(part.type, node)))

    def read(self) -> Any:
        b, form = self.b, self.form
        nodes: list[ir.Node] = [b.held(ir.Name(part), self.name) for part in self.parts]
        if isinstance(form, _OfNumber):
            if form.is_wide:
                return Number(form.kind, trees.cast(types.FLOAT, nodes[0]), wide=nodes[0])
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
            form.value if isinstance(form, _OfKnown) else tuple(item.read() for item in self.items)
        )


def _slot(b: Builder, form: Any, name: str) -> _Slot:
    slot = _Slot(b, form, name)
    if isinstance(form, list):
        slot.items = [_slot(b, each, name) for each in form]
    elif isinstance(form, _OfNumber):
        ctype = (
            integers.working_type(form.kind, form.span) if form.span else c_type(form.kind.dtype)
        )
        # It may be read on a path that gave it no value, and must be within its range even then.
        start = trees.cast(
            ctype, as_number(min(max(0, form.span[0]), form.span[1]) if form.span else 0).node
        )
        count = 2 if form.kind.dtype.kind == "c" else 1
        slot.parts = [
            b.variable(name, types.DOUBLE if form.is_wide else ctype, start) for _ in range(count)
        ]
    elif isinstance(form, _OfArray):
        ranges = [n for n in form.shape if isinstance(n, range)]
        slot.parts = [
            b.variable(name, integers.working_type(integers.WEAK, (0, n[-1])), trees.ZERO)
            for n in ranges
        ]
        slot.array = arrays.allocate(
            b, tuple(n[-1] if isinstance(n, range) else n for n in form.shape), form.dtype, name
        )
    return slot
