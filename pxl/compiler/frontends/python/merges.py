"""Where paths meet: after a branch, at a loop's head, and at a function's end.

Elsewhere a variable is just a name for a value. Here it needs a slot that each path fills. It gets
one only once a pass has seen it read after the meeting, and then in a type that all paths fit.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, MutableMapping
from typing import Any

import attrs
import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import arrays, integers, scalars
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.slots import OfArray, OfNumber, Slot, form_of, join, make_slot
from pxl.compiler.frontends.python.values import (
    FLOAT64,
    Array,
    Number,
    Refusal,
    Selection,
    as_number,
)

Variables = MutableMapping[str, Any]
_UNKNOWN = Number(integers.WEAK, trees.number(1), None, (1, 2))
"""Stands for a value in a pass that has yet to learn its type. It will do as a divisor."""


@attrs.frozen(eq=False)
class Pending:
    """A variable that has no slot in this pass."""

    merge: Merge
    name: str


@attrs.frozen(eq=False)
class Accumulator:
    """A variable that a loop only adds to. It stays in its slot, so a team can share the loop."""

    merge: Merge
    name: str


def resolved(value: Any) -> Any:
    if isinstance(value, Accumulator):  # a function that is defined outside the loop reads it
        return value.merge.current(value.name)
    return value.merge.demand(value.name) if isinstance(value, Pending) else value


class Merge:
    """The `growing` names are those that a loop computes from themselves."""

    def __init__(
        self,
        b: Builder,
        site: Hashable,
        names: Collection[str],
        growing: Collection[str] = (),
        only_added_to: Collection[str] = (),
    ) -> None:
        self._b, self._key, self._growing = b, (b.path, site), growing
        self._arrivals: dict[str, list[Any]] = {name: [] for name in sorted(names)}
        self._meeting, self._zeros = b.aliases.meeting(b.at), set[str]()
        known = {name: b.lessons.get((self._key, name)) for name in self._arrivals}
        self._totals = {name for name in only_added_to if _can_accumulate(known.get(name))}
        self._slots = {
            name: make_slot(b, form, name, name in self._totals)
            for name, form in known.items()
            if form is not None
        }

    def arrive(self, variables: Variables) -> None:
        """Fills the slots from one path."""
        b, moves = self._b, list[tuple[Slot, Any]]()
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
        sources = {
            slot.array.buffer: value.buffer
            if isinstance(value, Array) and not value.is_scattered
            else None
            for slot, value in moves
            if slot.array and slot.array.buffer
        }
        self._meeting.paths.append((b.aliases.now, sources))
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

    def read(self, variables: Variables, is_in_loop: bool = False) -> None:
        self._meeting.start = min(self._meeting.start, self._b.aliases.now)
        for name in self._arrivals:
            if (slot := self._slots.get(name)) is None:
                variables[name] = Pending(self, name)
            elif is_in_loop and name in self._totals:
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
            assert isinstance(slot.form, OfNumber)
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
        return _UNKNOWN if form is None else make_slot(b, form, name).read()

    def _learn(self, name: str, value: Any) -> bool:
        """Whether this pass's slot is not the right one for `value`."""
        b, key = self._b, (self._key, name)
        old, new = b.lessons.get(key), form_of(b, value)
        if name in self._zeros:  # as in `total = 0`, and then `total += row`
            if isinstance(old, OfNumber) and _has_fixed_shape(new):
                old = None
            elif _has_fixed_shape(old) and _is_zero(value):
                new = old
        b.learn(key, join(old, new, name, name in self._growing))
        return name not in self._slots or self._slots[name].form != b.lessons[key]


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


def _has_fixed_shape(form: Any) -> bool:
    return isinstance(form, OfArray) and all(isinstance(n, int) for n in form.shape)


def _can_accumulate(form: Any) -> bool:
    """Whether C's `+=` does what numpy's does."""
    return isinstance(form, OfNumber) and form.kind.dtype.kind in "iufc"
