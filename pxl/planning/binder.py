"""Checks a call's arguments, and makes a Job of them. It takes one key and one lookup."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.compiler.extents import Sizes
from pxl.compiler.signature import RETURNED, SPLIT, Parameter, Role
from pxl.compiler.targets import Form
from pxl.data.arguments import Scalar, as_array
from pxl.data.arrays import MALLOC_ALIGNMENT, HostArray, Resident, address, flat_view, zeros_maker
from pxl.data.axes import check_axis_names
from pxl.data.libraries import is_xarray
from pxl.data.overlap import is_same_memory
from pxl.data.ragged import Ragged
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import Shape
from pxl.planning.job import Job
from pxl.planning.plan import Operand, Plan, make_plan

_MAX_PLANS = 256
_NO_SCALARS = ((), ())


class Memory(Protocol):
    """What a Binder needs of a runtime."""

    budget: int
    """The bytes that work in flight may take."""

    def adopt(self, name: str, value: Any) -> Resident | None:
        """Recognises an array that is on a device."""

    def maker(
        self, shape: Shape, dtype: np.dtype[Any], alignment: int
    ) -> Callable[[], NDArray[Any]]:
        """A function that allocates such outputs."""

    def is_due_to_change(self, array: NDArray[Any]) -> bool:
        """Whether an earlier run has yet to write it."""


@attrs.frozen
class _Steps:
    """A plan, and what is left to do on each call that has it."""

    plan: Plan
    apart: list[tuple[int, int, Operand, Operand]]
    """Pairs of the caller's arrays, of which the first is written. Their positions come first."""
    allocated: list[tuple[int, Callable[[], NDArray[Any]]]]
    reshaped: list[Operand]
    """Those that a lane cannot take as they are given."""


class Binder:
    """For one function. Safe to share among threads."""

    def __init__(self, recipe: Recipe, memory: Memory) -> None:
        self.recipe, self._memory = recipe, memory
        placed = [(recipe.positions.get(name), p) for name, p in recipe.parameters.items()]
        self.scalars = [
            (position, Scalar(p))
            for position, p in placed
            if position is not None and p.role in (Role.SCALAR, Role.LOCAL)
        ]
        # The flag marks vector types, which need more alignment than numpy vouches for.
        self._arrays = [
            (position, p, p.element.alignment > p.element.dtype.alignment)
            for position, p in placed
            if position is not None and p.role not in (Role.SCALAR, Role.LOCAL)
        ]
        self._positions = [position for position, _, _ in self._arrays]
        self._vectors = [
            (at, p.element.alignment) for at, p, is_vector in self._arrays if is_vector
        ]
        outputs = [recipe.positions[p.name] for p in recipe.signature.outputs]
        self._outputs = operator.itemgetter(*outputs) if outputs else None
        self._known: dict[object, _Steps] = {}

    def defaults(self, preset: Mapping[str, Any]) -> list[Any]:
        """The values of a call that gives none. None stands for one that is missing."""
        values = {**preset, **self.recipe.constants}
        return [values.get(name) for name in self.recipe.positions]

    def convert(self, parameter: Parameter, value: Any) -> Any:
        if value is None:
            raise self.missing(parameter)
        return self._memory.adopt(parameter.name, value) or as_array(parameter, value)

    def missing(self, parameter: Parameter) -> TypeError:
        name, signature = parameter.name, self.recipe.signature
        return TypeError(f"'{name}' is missing from this call of {signature}")

    def check_axis_names(self, values: list[Any]) -> None:
        if any(map(is_xarray, values)):
            named = dict(zip(self.recipe.positions, values, strict=True))
            check_axis_names(self.recipe.parameters, named)

    def bind(
        self,
        values: list[Any],
        extents: Sizes,
        tasks: Shape | None = None,
        local_size: Shape | None = None,
    ) -> Job:
        """Raises `TypeError` or `ValueError`, naming the parameter, if an argument is wrong.

        The outputs that it allocates are put into `values`.
        """
        key: list[object] = [extents, tasks, local_size]
        given, converts = values, False
        for position in self._positions:
            if type(array := values[position]) is np.ndarray:
                key += (array.shape, array.strides, array.dtype, array.flags.num)
            else:
                key.append(None)
                converts = converts or array is not None
        for position, alignment in self._vectors:
            if type(array := values[position]) is np.ndarray:
                is_new = array.flags.owndata and alignment <= MALLOC_ALIGNMENT
                key.append(0 if is_new else address(array) % alignment)
                converts = converts or array.dtype.names is not None
        scalars, late = self._pack_scalars(values, key) if self.scalars else _NO_SCALARS
        is_mapped = converts and self._convert_all(values, given := values.copy(), key)
        steps = self._known.get(tuple(key)) or self._learn(key, given)
        job = Job(steps.plan, given, scalars)
        if late or is_mapped:
            job.late_scalars, job.is_mapped, job.is_unusual = late, is_mapped, True
        for position, allocate in steps.allocated:
            given[position] = values[position] = allocate()
        for first, second, written, other in steps.apart:
            if (is_same := is_same_memory(given[first], given[second])) is not None:
                _allow_overlap(job, written, other, is_same)
        if steps.reshaped or job.is_unusual:
            self._adjust(job, steps, values)
        if self._outputs:
            job.outputs = self._outputs(values)
        return job

    def _convert_all(self, values: list[Any], given: list[Any], key: list[Any]) -> bool:
        """Replaces what is no plain ndarray, and adds it to the key. True if a file is mapped."""
        wrapped, is_mapped = 0, False
        for position, parameter, is_vector in self._arrays:
            array = values[position]
            if array is None or (type(array) is np.ndarray and not is_vector):
                continue
            if resident := self._memory.adopt(parameter.name, array):
                given[position] = resident
                key += (position, resident.kind)
            else:
                given[position] = converted = as_array(parameter, array)
                key += (position, _describe(converted))
                wrapped += converted is not array
                is_mapped |= isinstance(array, np.memmap)
        if wrapped > 1:
            self.check_axis_names(values)
        return is_mapped

    def _adjust(self, job: Job, steps: _Steps, values: list[Any]) -> None:
        job.arrays = job.given.copy()
        for operand in steps.reshaped:
            self._reshape(job, operand, values)
        if job.overwritten:
            _keep_originals(job)

    def _pack_scalars(self, given: list[Any], key: list[Any]) -> tuple[list[Any], list[Any]]:
        """Their bytes, and the `Job.late_scalars`. Those on a device are added to the key."""
        packed: list[Any] = []
        late = []
        for position, scalar in self.scalars:
            value = given[position]
            if type(value) is not float and type(value) is not int:
                if value is None:
                    raise self.missing(scalar.parameter)
                array = self.unread_scalar(scalar, value)
                if type(array) is Resident and self.recipe.signature.kind != "kernel":
                    given[position] = array
                    key.append((position, array.kind))
                    packed.append(None)
                    continue
                if array is not None:
                    late.append((len(packed), scalar, array))
                    packed.append(None)
                    continue
            packed.append(scalar.pack(value))
        return packed, late

    def unread_scalar(self, scalar: Scalar, value: Any) -> Resident | NDArray[Any] | None:
        """The array behind a scalar that has to be read in the run's turn, if it is such a one."""
        if isinstance(value, np.generic) or scalar.parameter.role is Role.LOCAL:
            return None
        array: Any = value
        if not isinstance(value, np.ndarray):
            array = self._memory.adopt(scalar.parameter.name, value)
        elif not self._memory.is_due_to_change(value):
            return None
        if array is not None:
            scalar.check(array)
        return array  # type: ignore[no-any-return]

    def _learn(self, key: list[Any], given: list[Any]) -> _Steps:
        recipe, (extents, tasks, local_size) = self.recipe, key[:3]
        for position, parameter, _ in self._arrays:
            if given[position] is None and parameter.role not in RETURNED:
                raise self.missing(parameter)
        places = [at for at, _, _ in self._arrays if given[at] is not None]
        places += [at for at, _ in self.scalars if type(given[at]) is Resident]
        arrays = {name: given[at] for name, at in recipe.positions.items() if at in places}
        arrays = {name: arrays[name] for name in recipe.parameters if name in arrays}
        plan = make_plan(recipe, arrays, dict(extents), tasks, local_size, self._memory.budget)
        operands = plan.arrays
        own = [o for o in operands if o.name in arrays]
        # A sum is stored when all else has been read, so one may replace the scalar that it uses.
        apart = [
            (a.position, b.position, a, b)
            for a in own
            for b in own
            if a.writes and (not b.writes or b.name < a.name)
            if (a.parameter.role, b.parameter.role) != (Role.SUM, Role.SCALAR)
        ]
        allocated = [
            (o.position, self._maker(o, o.shape))
            for o in operands
            if o.name not in arrays and o.form is not Form.RAGGED
        ]
        reshaped = [
            o
            for o in operands
            if o.name not in plan.resident
            if o.form in (Form.RAGGED, Form.WINDOW) or not o.direct
        ]
        if len(self._known) >= _MAX_PLANS:
            self._known.clear()
        steps = self._known[tuple(key)] = _Steps(plan, apart, allocated, reshaped)
        return steps

    def _maker(self, operand: Operand, shape: Shape) -> Callable[[], NDArray[Any]]:
        # Even a run that never starts has a total.
        if operand.reads or operand.parameter.role is Role.SUM:
            return zeros_maker(shape, operand.dtype, operand.alignment)
        return self._memory.maker(shape, operand.dtype, operand.alignment)

    def _reshape(self, job: Job, operand: Operand, values: list[Any]) -> None:
        array, shape = job.arrays[operand.position], operand.shape
        if operand.form is Form.RAGGED:
            array = self._ragged(job, operand, values)
            shape = array.shape
        elif operand.window:
            array = flat_view(array, shape[0])
        job.arrays[operand.position] = (
            array if operand.direct else HostArray(array, shape, operand.dtype)
        )

    def _ragged(self, job: Job, operand: Operand, values: list[Any]) -> NDArray[Any]:
        """The values of a ragged array, whose rows must be as long as others of that extent."""
        peer = job.plan.models[operand.name]
        array, model = job.given[operand.position], job.given[peer.position]
        if array is None:
            shape = (len(model.values), *operand.shape[2:])
            flat = self._maker(operand, shape)()
            array = Ragged(flat, model.offsets, model.longest)
            job.given[operand.position] = values[operand.position] = array
        if array.offsets is not model.offsets and not np.array_equal(array.offsets, model.offsets):
            raise ValueError(
                f"'{operand.name}' and '{peer.name}' share the extent "
                f"{operand.parameter.extents[0]}, but their rows differ in length"
            )
        job.offsets = {**job.offsets, operand.name: array.offsets}
        return array.values  # type: ignore[no-any-return]


def _allow_overlap(job: Job, written: Operand, other: Operand, same: bool) -> None:
    """Raises unless each task reads only the very rows that it overwrites."""
    first, second = job.given[written.position], job.given[other.position]
    plan, one, two = job.plan, written.parameter, other.parameter
    rows = [math.prod(plan.shapes.rows.get(p.name, ())) * p.element.lanes for p in (one, two)]
    row_for_row = two.role is Role.IN and one.role in SPLIT and rows[0] == rows[1]
    if Ragged in (type(first), type(second)):
        row_for_row &= type(first) is type(second) and np.array_equal(first.offsets, second.offsets)
    if not (same and (row_for_row or (plan.launch and two.role is Role.WHOLE))):
        raise ValueError(
            f"'{written.name}' is written, and overlaps '{other.name}' in memory. Only an "
            "input with the very same rows can also be an output: pass a copy"
        )
    job.overwritten |= {other.name}
    job.is_unusual = True


def _keep_originals(job: Job) -> None:
    """Has lanes work on copies, where a kernel would overwrite what it has yet to read.

    With messages, that goes for the outputs too, since the batch may have to run again.
    """
    for operand in job.plan.operands:
        array = job.arrays[operand.position]
        is_at_risk = operand.name in job.overwritten or (
            operand.writes and job.plan.recipe.channels
        )
        if is_at_risk and type(array) is np.ndarray:
            job.arrays[operand.position] = HostArray(array, array.shape, operand.dtype)


def _describe(array: Any) -> object:
    """All about an argument that its plan depends on."""
    if isinstance(array, np.ndarray):
        return (array.shape, array.strides, array.dtype, array.flags.num, address(array) % 128)
    if isinstance(array, Ragged):
        return (Ragged, len(array.offsets), array.longest, _describe(array.values))
    return (type(array), array.shape, array.dtype, array.chunks)
