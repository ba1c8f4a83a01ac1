"""Jobs: a plan together with one call's own arrays and scalars."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.targets import Form
from pxl.data.arguments import Scalar
from pxl.data.arrays import Resident
from pxl.planning.plan import Operand, Plan

_LAST_TASK = 2**63 - 1
_NO_OFFSETS: Mapping[str, Any] = MappingProxyType({})
_NO_NAMES: frozenset[str] = frozenset()


class Job:
    """A `Binder` makes one for each call."""

    __slots__ = (
        "arrays",
        "clears_scratch",
        "first_task",
        "given",
        "is_mapped",
        "is_unusual",
        "late_scalars",
        "offsets",
        "outputs",
        "overwritten",
        "plan",
        "scalars",
    )

    def __init__(self, plan: Plan, given: list[Any], scalars: Any) -> None:
        self.plan, self.first_task = plan, 0
        self.given = given
        """By position: each ndarray, Ragged, Store or Resident."""
        self.arrays = given
        """By position: each `Host` or Resident, as a lane needs it."""
        self.scalars = scalars
        """Each one's bytes, or `Local`."""
        self.offsets: Mapping[str, NDArray[np.int64]] = _NO_OFFSETS
        """Where the rows of each ragged array start."""
        self.overwritten: frozenset[str] = _NO_NAMES
        """Inputs that are also outputs, and so must be copied before a kernel runs."""
        self.late_scalars: Sequence[tuple[int, Scalar, Any]] = ()
        """Scalars that cannot be read yet: their places in `scalars`, packers and arrays."""
        self.is_mapped = False
        """Whether an array is a mapped file, and so may have to be read from disk."""

        self.clears_scratch = False
        """Whether scratch must start as zeros, since it may have held other callers' data."""
        self.is_unusual = False
        """Whether any of the first four is set, so that it may go unlike others with its plan."""
        self.outputs: Any = None
        """What the call returns: one array, a tuple of them, or None."""

    def number_from(self, first_task: Any) -> None:
        try:
            self.first_task = first = operator.index(first_task)
        except TypeError:
            raise TypeError(f"first_task must be an int, not {first_task!r}") from None
        if not 0 <= first <= _LAST_TASK - self.plan.count:
            raise ValueError(
                f"first_task must leave every task's index from 0 to 2**63, but is {first}"
            )

    def disown_copies(self) -> None:
        """Before it runs: the copies on other devices of the arrays that it writes are stale."""
        for operand in self.plan.residents:
            if operand.writes:
                self.arrays[operand.position].copies.clear()

    def read_scalars(self) -> None:
        """Packs the `late_scalars` that are in host memory."""
        for index, scalar, array in self.late_scalars:
            if type(array) is not Resident:
                self.scalars[index] = scalar.pack(array)
        self.late_scalars = [late for late in self.late_scalars if type(late[2]) is Resident]

    def direct_arrays(self) -> list[NDArray[Any]]:
        """The host memory that a device could use as it is."""
        arrays = (self.arrays[operand.position] for operand in self.plan.operands)
        return [array for array in arrays if type(array) is np.ndarray]

    def unwritten(self, left: Sequence[range]) -> Iterator[NDArray[Any]]:
        """These tasks' parts of the outputs that pxl allocated, which may hold older data."""
        for operand in self.plan.operands:
            for tasks in left if operand.is_allocated and not operand.reads else ():
                array = self.given[operand.position]
                items = (array.values if operand.form is Form.RAGGED else array).reshape(-1)
                yield items[slice(*self.span(operand, tasks.start, tasks.stop))]

    def span(self, operand: Operand, start: int, stop: int) -> tuple[int, int]:
        """The items of `operand` that the tasks from `start` to `stop` use."""
        if operand.form is Form.ROWS:
            return start * operand.row, stop * operand.row
        if operand.window:
            low, high = operand.window.span(start, stop)
            return low * operand.parameter.element.lanes, high * operand.parameter.element.lanes
        if operand.form is Form.RAGGED:
            offsets = self.offsets[operand.name]
            return offsets.item(start) * operand.row, offsets.item(stop) * operand.row
        return 0, operand.row
