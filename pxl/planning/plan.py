"""Plans: all that follows from the arguments' shapes, strides and types, worked out once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from pxl.data.arguments import Local, check_array
from pxl.data.arrays import Resident, address, has_bools, is_direct
from pxl.data.ragged import Ragged
from pxl.data.stores import Store
from pxl.functions.shapes import RAGGED, Shape, Shapes, infer_shapes
from pxl.functions.signature import READ, SPLIT, WRITTEN, Parameter, Role
from pxl.functions.stages import Recipe
from pxl.functions.variants import Form, Variant, narrow_inputs, stage_variants
from pxl.functions.windows import Window, element_strides, find_windows

SMALL_BYTES = 256 << 10
"""A whole array up to this size travels with each batch. A larger one is sent once, beforehand."""

_NOT_ARRAYS = {Role.SCALAR, Role.LOCAL, Role.MESSAGE}


@attrs.frozen
class Operand:
    """How one array is cut into batches. Sizes count numpy's items."""

    name: str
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


@attrs.frozen(eq=False)
class Plan:
    recipe: Recipe
    shapes: Shapes
    count: int
    operands: tuple[Operand, ...]
    sums: tuple[Operand, ...]
    stages: tuple[tuple[Variant, dict[str, int]], ...]
    key: str
    """Equal for plans that differ only in how many tasks they have, or in where their data is."""
    grain: int
    """Batches that are a multiple of this read and write whole chunks of stored arrays."""
    in_memory: bool
    """False if an array may have to wait for a disk."""
    resident: bool
    """Whether any array is on a device."""
    task_bytes: dict[str, int]
    """How much of each operand one task needs, at most."""
    large_rows: bool
    """Whether that is so much that it might not fit a device."""
    launch: tuple[Shape, Shape | None] | None
    """A plain kernel's global and local sizes. It then runs as one batch."""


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
    given = {name: tuple(map(int, array.shape)) for name, array in arrays.items()}
    shapes = infer_shapes(recipe, given, extents, tasks)
    count = math.prod(shapes.tasks)
    if count >= 2**62:
        raise ValueError(f"tasks= asks for {count} tasks, more than a run can count")

    resident = {name for name, array in arrays.items() if isinstance(array, Resident)}
    broadcast = {n for n in arrays if not launch and given[n] != shapes.of(recipe.parameters[n])}
    if spread := [n for n in broadcast if isinstance(arrays[n], Ragged)]:
        raise ValueError(f"'{spread[0]}' is ragged, so it needs one row for each task")
    strides = {
        name: found
        for name, array in arrays.items()
        if isinstance(array, np.ndarray | Resident)
        and (found := element_strides(recipe.parameters[name], shapes, array)) is not None
    }
    windows = find_windows(recipe, shapes, strides, resident & broadcast, budget // 4)
    typed = {n: a for n, a in arrays.items() if not isinstance(a, Store) or a.is_dtype_exact}
    narrow = narrow_inputs(recipe, typed, windows)
    parameters = recipe.parameters | {
        name: attrs.evolve(recipe.parameters[name], element=e) for name, e in narrow.items()
    }
    operands = [
        _operand(
            parameter, shapes, arrays.get(name), windows.get(name), budget, bool(recipe.channels)
        )
        for name, parameter in parameters.items()
        if parameter.role not in _NOT_ARRAYS
    ]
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
        stages=stages,
        key=repr((recipe.digest, work, launch)),
        grain=max(
            (
                _grain(arrays[n], shapes.tasks)
                for n in stored
                if n not in broadcast and recipe.parameters[n].role in SPLIT
            ),
            default=1,
        ),
        in_memory=not stored,
        resident=bool(resident),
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


def _operand(
    parameter: Parameter,
    shapes: Shapes,
    array: Any,
    window: Window | None,
    budget: int,
    reruns: bool,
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
    if role is Role.INOUT and reruns:
        direct = False  # a batch whose messages do not fit must leave its rows as they were
    reads, writes = role in READ, role in WRITTEN
    if reads and has_bools(element.dtype) and not isinstance(array, Resident):
        direct = False  # each true byte must become 1 on its way
    return Operand(
        parameter.name,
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
    )


def _grain(store: Store, tasks: Shape) -> int:
    return max(store.chunks[0] * math.prod(tasks[1:]), 1) if tasks and store.chunks else 1


def check_launch(
    plan: Plan, scalars: Mapping[str, object], max_group: int, local_bytes: int
) -> None:
    """Refuses a plain kernel's work-group if it is too large. Some drivers would abort instead."""
    sizes = {name: value.nbytes for name, value in scalars.items() if isinstance(value, Local)}
    if sum(sizes.values()) > local_bytes:
        raise ValueError(
            f"{' and '.join(map(repr, sizes))} would take {sum(sizes.values())} bytes of local "
            f"memory, but the device has {local_bytes}"
        )
    if plan.launch and math.prod(plan.launch[1] or ()) > max_group:
        raise ValueError(
            f"local_size= {plan.launch[1]} is over the device's {max_group} work-items"
        )
