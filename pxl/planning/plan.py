"""Plans: all that follows from the arguments' shapes, strides and types, worked out once."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler.signature import READ, SPLIT, WRITTEN, Parameter, Role
from pxl.compiler.targets import Form, Variant
from pxl.data.arguments import Local, check_array
from pxl.data.arrays import Resident, address, has_bools, is_direct
from pxl.data.ragged import Ragged
from pxl.data.stores import Store
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import RAGGED, Shape, Shapes, infer_shapes
from pxl.functions.variants import narrow_inputs, stage_variants
from pxl.functions.windows import Window, element_strides, find_windows

SMALL_BYTES = 256 << 10
"""A whole array up to this size travels with each batch. A larger one is sent once, beforehand."""

_NOT_ARRAYS = {Role.SCALAR, Role.LOCAL, Role.MESSAGE}


@attrs.frozen
class Operand:
    """How one array is cut into batches. Sizes count numpy's items."""

    name: str
    position: int
    """Where it is among a call's values."""
    parameter: Parameter
    form: Form
    shape: Shape
    dtype: np.dtype[Any]
    alignment: int
    row: int
    """Items in a task's row, in one step of a ragged row, or in all of a whole array."""
    reads: bool
    writes: bool
    direct: bool
    """Whether a kernel could use the array's own memory."""
    once: bool = False
    """Whether it goes to the device before the first batch, rather than with each."""
    window: Window | None = None
    is_allocated: bool = False
    """Whether pxl makes the array, since the caller gave none."""


@attrs.frozen(eq=False)
class Plan:
    recipe: Recipe
    shapes: Shapes
    count: int
    operands: tuple[Operand, ...]
    sums: tuple[Operand, ...]
    scalars: tuple[str, ...]
    """Their names, in the order of `Job.scalars`. It is empty for one that is also an operand."""
    models: dict[str, Operand]
    """For each ragged operand, the one whose rows it must match."""
    stages: tuple[tuple[Variant, dict[str, int]], ...]
    key: str
    """Equal for plans that differ only in how many tasks they have, or in where their data is."""
    grain: int
    """Batches that are a multiple of this read and write whole chunks of stored arrays."""
    in_memory: bool
    """False if an array may have to wait for a disk."""
    resident: frozenset[str]
    """The names of the arrays that are on a device."""
    on_device: bool
    """Whether that is all of them."""
    host_bytes: int
    """The size of the other operands."""
    task_bytes: dict[str, int]
    """How much of each operand one task needs, at most."""
    large_rows: bool
    """Whether that is so much that it might not fit a device."""
    launch: tuple[Shape, Shape | None] | None
    """A plain kernel's global and local sizes. It then runs as one batch."""
    token: object = attrs.field(factory=object, init=False, repr=False)
    """Stands for it as a key, without keeping its function's constants alive."""

    @functools.cached_property
    def arrays(self) -> tuple[Operand, ...]:
        return self.operands + self.sums

    @functools.cached_property
    def residents(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.arrays if operand.name in self.resident)

    @functools.cached_property
    def changes_rows(self) -> bool:
        """Whether a batch that ran twice would give another result."""
        return any(operand.reads and operand.writes for operand in self.operands)

    @functools.cached_property
    def needs_checks(self) -> bool:
        """Whether some clusters may be unable to run it."""
        return bool(self.resident or self.large_rows or self.launch)


def make_plan(
    recipe: Recipe,
    arrays: Mapping[str, Any],
    extents: Mapping[str, int],
    tasks: Shape | None,
    local_size: Shape | None,
    budget: int,
) -> Plan:
    """Checks the arrays. `budget` is the memory that work in flight may take."""
    for name, array in arrays.items():
        check_array(recipe.parameters[name], array)
    launch = _launch(recipe, tasks, local_size)
    scalars = [n for n, p in recipe.parameters.items() if p.role in (Role.SCALAR, Role.LOCAL)]
    given = {n: tuple(map(int, array.shape)) for n, array in arrays.items() if n not in scalars}
    shapes = infer_shapes(recipe, given, extents, tasks)
    count = math.prod(shapes.tasks)
    if count >= 2**62:
        raise ValueError(f"tasks= asks for {count} tasks, more than a run can count")

    resident = {name for name, array in arrays.items() if isinstance(array, Resident)}
    broadcast = {n for n in given if not launch and given[n] != shapes.of(recipe.parameters[n])}
    if spread := [n for n in broadcast if isinstance(arrays[n], Ragged)]:
        raise ValueError(f"'{spread[0]}' is ragged, so it needs one row for each task")
    strides = {
        name: found
        for name, array in arrays.items()
        if name in given
        and isinstance(array, np.ndarray | Resident)
        and (found := element_strides(recipe.parameters[name], shapes, array)) is not None
    }
    windows = find_windows(recipe, shapes, strides, resident & broadcast, budget // 4)
    typed = {n: a for n, a in arrays.items() if not isinstance(a, Store) or a.is_dtype_exact}
    narrow = narrow_inputs(recipe, typed, windows)
    parameters = recipe.parameters | {
        name: attrs.evolve(recipe.parameters[name], element=e) for name, e in narrow.items()
    }
    operands = [
        _operand(recipe, parameter, shapes, arrays.get(name), windows.get(name), budget)
        if name not in scalars
        else _scalar_operand(recipe, parameter)
        for name, parameter in parameters.items()
        if parameter.role not in _NOT_ARRAYS or name in resident
    ]
    on_host = [o for o in operands if o.name not in resident]
    longest = max(
        (array.longest for array in arrays.values() if isinstance(array, Ragged)), default=0
    )
    stages = tuple(stage_variants(recipe, shapes, windows, narrow, resident, longest))
    steps = {
        o.name: arrays[o.name].longest if o.name in arrays else longest
        for o in operands
        if o.form is Form.RAGGED
    }
    task_bytes = {o.name: o.row * o.dtype.itemsize * steps.get(o.name, 1) for o in operands}
    stored = [name for name, array in arrays.items() if isinstance(array, Store)]
    work = [
        (variant, {n: v for n, v in values.items() if n != "pxl_axis0"})
        for variant, values in stages
    ]
    return Plan(
        recipe,
        shapes,
        count,
        operands=tuple(operand for operand in operands if operand.parameter.role is not Role.SUM),
        sums=tuple(operand for operand in operands if operand.parameter.role is Role.SUM),
        scalars=tuple("" if name in resident else name for name in scalars),
        models=_models([o for o in operands if o.form is Form.RAGGED], arrays),
        stages=stages,
        key=repr((recipe.digest, work, launch, sorted(resident))),
        grain=max(
            (
                _grain(arrays[n], shapes.tasks)
                for n in stored
                if n not in broadcast and recipe.parameters[n].role in SPLIT
            ),
            default=1,
        ),
        in_memory=not stored,
        resident=frozenset(resident),
        on_device=not on_host,
        host_bytes=sum(_nbytes(o, arrays) for o in on_host if o.parameter.role is not Role.SUM),
        task_bytes=task_bytes,
        large_rows=sum(task_bytes.values()) > min(budget, 64 << 20),
        launch=launch,
    )


def _launch(
    recipe: Recipe, tasks: Shape | None, local_size: Shape | None
) -> tuple[Shape, Shape | None] | None:
    if recipe.signature.kind != "kernel":
        if local_size is not None:
            raise TypeError(
                "local_size= is for plain kernels; a team task has the setting team_size"
            )
        return None
    if tasks is None:
        raise TypeError(
            f"'{recipe.signature.name}' is a plain kernel: pass its global size as tasks="
        )
    if not 1 <= len(tasks) <= 3:
        raise ValueError(
            f"tasks= must have one to three dimensions for a plain kernel, not {tasks}"
        )
    if local_size is not None and (
        len(local_size) != len(tasks)
        or any(not b or a % b for a, b in zip(tasks, local_size, strict=True))
    ):
        raise ValueError(f"local_size= {local_size} must divide tasks= {tasks} in every dimension")
    return tasks, local_size


def _scalar_operand(recipe: Recipe, parameter: Parameter) -> Operand:
    """For a scalar that is on the device."""
    name, element = parameter.name, parameter.element
    layout = (Form.WHOLE, element.tail, element.dtype, element.alignment, element.lanes)
    return Operand(name, recipe.positions[name], parameter, *layout, True, False, True)


def _models(ragged: list[Operand], arrays: Mapping[str, Any]) -> dict[str, Operand]:
    given = [o for o in ragged if o.name in arrays]
    by_extent = {o.parameter.extents[0].text: o for o in reversed(given)}
    return {o.name: by_extent.get(o.parameter.extents[0].text, given[0]) for o in ragged}


def _nbytes(operand: Operand, arrays: Mapping[str, Any]) -> int:
    if operand.form is not Form.RAGGED:
        return math.prod(operand.shape) * operand.dtype.itemsize
    steps = max(len(array.values) for array in arrays.values() if isinstance(array, Ragged))
    return steps * operand.row * operand.dtype.itemsize + 8 * operand.shape[0]


def _operand(
    recipe: Recipe,
    parameter: Parameter,
    shapes: Shapes,
    array: Any,
    window: Window | None,
    budget: int,
) -> Operand:
    element, role = parameter.element, parameter.role
    shape = tuple(array.shape) if parameter.any_shape else shapes.of(parameter)
    row = shapes.rows[parameter.name]
    items = math.prod(size for size in row if size != RAGGED) * element.lanes
    memory = array.values if isinstance(array, Ragged) else array
    once = False
    if window:
        form, shape = Form.WINDOW, (window.span(0, math.prod(window.tasks))[1] * element.lanes,)
        direct = array.dtype == element.dtype and (
            isinstance(array, Resident) or array.flags.aligned
        )
        # Batch by batch, these would cross the bus many times over.
        again = (
            window.revisits or not any(window.task_strides) or window.reach * element.size > 1 << 20
        )
        once = again and SMALL_BYTES < shape[0] * element.dtype.itemsize <= budget // 2
    else:
        form = Form.RAGGED if RAGGED in row else Form.ROWS if role in SPLIT else Form.WHOLE
        direct = array is None or (is_direct(memory, element.dtype) and tuple(array.shape) == shape)
        once = form is Form.WHOLE and items * element.dtype.itemsize > SMALL_BYTES
    if direct and isinstance(memory, np.ndarray) and address(memory) % element.alignment:
        direct = False
    # What a task leaves unwritten must keep its value, so such an output goes both ways.
    reads, writes = role in READ or parameter.name in recipe.partly_written, role in WRITTEN
    if reads and writes and recipe.channels:
        direct = False  # a batch whose messages do not fit must leave its rows as they were
    if reads and has_bools(element.dtype) and not isinstance(array, Resident):
        direct = False  # each true byte must become 1 on its way
    return Operand(
        parameter.name,
        recipe.positions[parameter.name],
        parameter,
        form,
        shape,
        element.dtype,
        element.alignment,
        items,
        reads,
        writes,
        direct,
        once,
        window,
        array is None,
    )


def _grain(store: Store, tasks: Shape) -> int:
    return max(store.chunks[0] * math.prod(tasks[1:]), 1) if tasks and store.chunks else 1


def check_launch(plan: Plan, scalars: Sequence[object], max_group: int, local_bytes: int) -> None:
    """Refuses a plain kernel's work-group if it is too large. Some drivers would abort instead."""
    named = zip(plan.scalars, scalars, strict=True)
    sizes = {name: value.nbytes for name, value in named if isinstance(value, Local)}
    if sum(sizes.values()) > local_bytes:
        raise ValueError(
            f"{' and '.join(map(repr, sizes))} would take {sum(sizes.values())} bytes of local "
            f"memory, but the device has {local_bytes}"
        )
    if plan.launch and math.prod(plan.launch[1] or ()) > max_group:
        raise ValueError(
            f"local_size= {plan.launch[1]} is over the device's {max_group} work-items"
        )
