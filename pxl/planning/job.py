"""Jobs: a plan together with one call's own arrays and scalars."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pxl.data.arguments import Local, Scalar, as_array
from pxl.data.arrays import HostArray, Resident, address
from pxl.data.axes import check_axis_names
from pxl.data.overlap import is_same_memory
from pxl.data.ragged import Ragged
from pxl.functions.function import as_shape
from pxl.functions.shapes import Shape
from pxl.functions.signature import RETURNED, SPLIT, WRITTEN, Parameter, Role
from pxl.functions.stages import Recipe
from pxl.functions.variants import Form
from pxl.planning.plan import Operand, Plan, make_plan

_MAX_PLANS = 256
_NO_NAMES: frozenset[str] = frozenset()


@attrs.define(eq=False)
class Job:
    plan: Plan
    arrays: dict[str, HostArray | Resident]
    offsets: dict[str, NDArray[np.int64]]
    """Where the rows of each ragged array start."""
    scalars: dict[str, bytes | Local]
    outputs: Any
    """What the call returns: one array, a tuple of them, or None."""
    first_task: int
    overwritten: frozenset[str]
    """Inputs that are also outputs, and so must be copied before a kernel runs."""
    in_memory: bool
    clear: bool = False
    """Whether outputs must start as zeros, so that no older data can show through."""

    def flat_arrays(self) -> list[NDArray[Any]]:
        """The host memory that a device could use as it is."""
        arrays = self.arrays.values()
        return [a.flat for a in arrays if isinstance(a, HostArray) and a.flat is not None]

    def span(self, operand: Operand, start: int, stop: int) -> tuple[int, int]:
        """The items of `operand` that the tasks from `start` to `stop` use."""
        if operand.form is Form.ROWS:
            return start * operand.row, stop * operand.row
        if operand.window:
            low, high = operand.window.span(start, stop)
            return low * operand.parameter.element.lanes, high * operand.parameter.element.lanes
        if operand.form is Form.RAGGED:
            offsets = self.offsets[operand.name]
            return int(offsets[start]) * operand.row, int(offsets[stop]) * operand.row
        return 0, operand.row


class Binder:
    """Checks calls of one function and makes Jobs of them. Safe to share among threads.

    `adopt` recognises arrays that are on a device, and `allocate` makes aligned outputs.
    """

    def __init__(
        self,
        recipe: Recipe,
        budget: int,
        adopt: Callable[[Parameter, Any], Resident | None],
        allocate: Callable[[Shape, np.dtype[Any], int], NDArray[Any]],
    ) -> None:
        self._recipe, self._budget, self._adopt, self._allocate = recipe, budget, adopt, allocate
        parameters = [p for p in recipe.parameters.values() if p.role is not Role.MESSAGE]
        self._scalars = {
            p.name: Scalar(p) for p in parameters if p.role in (Role.SCALAR, Role.LOCAL)
        }
        # The flag marks types that need more alignment than numpy vouches for.
        self._arrays = [
            (p, p.element.alignment > p.element.dtype.alignment)
            for p in parameters
            if p.name not in self._scalars
        ]
        names = [p.name for p, _ in self._arrays]
        written = [p.name for p, _ in self._arrays if p.role in WRITTEN]
        self._pairs = [(a, b) for a in written for b in names if b not in written or b < a]
        self._outputs = [p.name for p in recipe.signature.outputs]
        self._plans: dict[object, Plan] = {}

    def convert(self, parameter: Parameter, value: Any) -> Any:
        return self._adopt(parameter, value) or as_array(parameter, value)

    def pack_scalars(self, values: Mapping[str, Any]) -> dict[str, bytes | Local]:
        try:
            return {name: scalar.pack(values[name]) for name, scalar in self._scalars.items()}
        except KeyError as error:
            raise self.missing(error.args[0]) from None

    def missing(self, name: str) -> TypeError:
        return TypeError(f"'{name}' is missing from this call of {self._recipe.signature}")

    def bind(
        self,
        values: dict[str, Any],
        extents: tuple[tuple[str, int], ...] = (),
        tasks: Any = None,
        local_size: Any = None,
        first_task: int = 0,
    ) -> Job:
        """Raises `TypeError` or `ValueError`, naming the parameter, if an argument is wrong."""
        if self._recipe.constants:
            values.update(self._recipe.constants)
        if tasks is not None or local_size is not None:
            tasks, local_size = as_shape(tasks, "tasks"), as_shape(local_size, "local_size")
        arrays: dict[str, Any] = {}
        key: list[object] = [extents, tasks, local_size]
        in_memory, wrapped = True, 0
        for parameter, strict in self._arrays:
            array = values.get(parameter.name)
            if array is None:
                if parameter.role not in RETURNED:
                    raise self.missing(parameter.name)
                key.append(None)
                continue
            if type(array) is not np.ndarray or array.dtype.names:
                in_memory &= not isinstance(array, np.memmap)
                array, wrapped = self.convert(parameter, array), wrapped + 1
            arrays[parameter.name] = array
            if strict or type(array) is not np.ndarray:
                key.append(_describe(array))
            else:
                key.append((array.shape, array.strides, array.dtype, array.flags.num))
        if wrapped > 1:
            check_axis_names(self._recipe.parameters, values)
        scalars = self.pack_scalars(values) if self._scalars else {}
        if (plan := self._plans.get(frozen := tuple(key))) is None:
            plan = make_plan(self._recipe, arrays, dict(extents), tasks, local_size, self._budget)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[frozen] = plan
        if first_task != 0 or type(first_task) is not int:
            first_task = _check_first_task(first_task, plan)
        overwritten = self._check_overlaps(plan, arrays)
        job = Job(
            plan, {}, {}, scalars, None, first_task, overwritten, in_memory and plan.in_memory
        )
        self._attach(job, arrays, values)
        return job

    def _check_overlaps(self, plan: Plan, arrays: dict[str, Any]) -> frozenset[str]:
        overwritten = _NO_NAMES
        for written, other in self._pairs:
            if written not in arrays or other not in arrays:
                continue
            first, second = arrays[written], arrays[other]
            same = is_same_memory(*(a.values if type(a) is Ragged else a for a in (first, second)))
            if same is None:
                continue
            one, two = self._recipe.parameters[written], self._recipe.parameters[other]
            rows = [math.prod(plan.shapes.rows[p.name]) * p.element.lanes for p in (one, two)]
            row_for_row = two.role is Role.IN and one.role in SPLIT and rows[0] == rows[1]
            if Ragged in (type(first), type(second)):
                row_for_row &= type(first) is type(second) and np.array_equal(
                    first.offsets, second.offsets
                )
            if not (same and (row_for_row or (plan.launch and two.role is Role.WHOLE))):
                raise ValueError(
                    f"'{written}' is written, and overlaps '{other}' in memory. Only an input "
                    "with the very same rows can also be an output: pass a copy"
                )
            overwritten |= {other}
        return overwritten

    def _attach(self, job: Job, arrays: dict[str, Any], values: dict[str, Any]) -> None:
        plan = job.plan
        for operand in plan.operands + plan.sums:
            name, shape, array = operand.name, operand.shape, arrays.get(operand.name)
            if operand.form is Form.RAGGED:
                array = self._ragged(job, operand, arrays, values)
                shape = array.shape
            elif array is None:
                array = values[name] = self._allocate(shape, operand.dtype, operand.alignment)
                if operand.parameter.role is Role.SUM:  # even a run that never starts has a total
                    array[...] = 0
            elif type(array) is Resident:
                job.arrays[name] = array
                continue
            elif operand.window:
                lowest = array[
                    (*(slice(None, None, -1 if s < 0 else 1) for s in array.strides), ...)
                ]
                array = as_strided(lowest, shape, (array.itemsize,), writeable=False)
            direct = operand.direct and name not in job.overwritten
            job.arrays[name] = HostArray(array, shape, operand.dtype, direct)
        if len(self._outputs) == 1:
            job.outputs = values[self._outputs[0]]
        elif self._outputs:
            job.outputs = tuple(values[name] for name in self._outputs)

    def _ragged(
        self, job: Job, operand: Operand, arrays: dict[str, Any], values: dict[str, Any]
    ) -> NDArray[Any]:
        """The values of a ragged array, whose rows must be as long as others of that extent."""
        name, extent = operand.name, operand.parameter.extents[0]
        peers = [n for n, a in arrays.items() if type(a) is Ragged]
        peer = next((n for n in peers if self._recipe.parameters[n].extents[0] == extent), peers[0])
        model = arrays[peer]
        if (array := arrays.get(name)) is None:
            flat = self._allocate(
                (len(model.values), *operand.shape[2:]), operand.dtype, operand.alignment
            )
            array = values[name] = attrs.evolve(model, values=flat)
        if array.offsets is not model.offsets and not np.array_equal(array.offsets, model.offsets):
            raise ValueError(
                f"'{name}' and '{peer}' share the extent {extent}, but their rows differ in length"
            )
        job.offsets[name] = array.offsets
        return array.values  # type: ignore[no-any-return]


def _describe(array: Any) -> object:
    """All about an argument that its plan depends on."""
    if isinstance(array, np.ndarray):
        return (array.shape, array.strides, array.dtype, array.flags.num, address(array) % 128)
    if isinstance(array, Ragged):
        return (Ragged, len(array), array.longest, _describe(array.values))
    if isinstance(array, Resident):
        return (Resident, array.shape, array.dtype, array.offset % 16)
    return (type(array), array.shape, array.dtype, array.chunks)


def _check_first_task(first_task: Any, plan: Plan) -> int:
    try:
        first = operator.index(first_task)
    except TypeError:
        raise TypeError(f"first_task must be an int, not {first_task!r}") from None
    if not 0 <= first <= 2**63 - 1 - plan.count:
        raise ValueError(
            f"first_task must leave every task's index from 0 to 2**63, but is {first}"
        )
    return first
