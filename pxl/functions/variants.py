"""What is compiled into a stage for one kind of call, and what is left to its arguments."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pxl.compiler.elements import Element, c_name, device_dtype
from pxl.compiler.signature import SPLIT, Role
from pxl.compiler.targets import Form, Layout, Variant
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import RAGGED, Shapes
from pxl.functions.stage import Stage
from pxl.functions.windows import Window

_FEW_TASKS, _LONG_ROW = 16, 1 << 14
_WORTH_A_BUILD = 1 << 24  # elements
_MIN_LINE = 32  # tasks along the last axis, from which a launch is worth a dimension of its own


def narrow_inputs(
    recipe: Recipe, arrays: Mapping[str, Any], windows: Collection[str]
) -> dict[str, Element]:
    """The 8-bit and 16-bit inputs, such as images, that can reach the kernel as they are."""
    found = {}
    for name, array in arrays.items():
        parameter, dtype = recipe.parameters[name], getattr(array, "dtype", None)
        element = parameter.element
        if parameter.role is not Role.IN or name in windows or not isinstance(dtype, np.dtype):
            continue
        narrow = dtype.kind in "iu" and dtype.itemsize <= 2 < element.size
        real = element.dtype.kind in "iuf" and element.lanes == 1
        if narrow and real and RAGGED not in array.shape and recipe.is_only_subscripted(name):
            found[name] = Element(c_name(dtype), device_dtype(dtype))
    return found


def stage_variants(
    recipe: Recipe,
    shapes: Shapes,
    windows: Mapping[str, Window],
    narrow: Mapping[str, Element],
    resident: Collection[str] = (),
    longest_row: int = 0,
) -> list[tuple[Variant, dict[str, int]]]:
    """Each kernel's variant, and the extents and strides that it takes at run time."""
    tasks = next((window.tasks for window in windows.values()), ())
    result: list[tuple[Variant, dict[str, int]]] = []
    extents = dict(zip(recipe.stages, shapes.extents, strict=True))
    fans = dict(zip(recipe.stages, shapes.fans, strict=True))
    if ragged := [
        s
        for s in recipe.stages
        for n, _ in s.parameters
        if n in recipe.temporaries and RAGGED in shapes.rows[n]
    ]:
        raise ValueError(
            f"ragged rows cannot pass from '{ragged[0].definition.name}' to another stage"
        )
    for stage in recipe.kernels:
        sizes, fan, definition = stage.sizes(extents), _fan(stage, fans), stage.definition
        values = {f"pxl_axis{axis}": size for axis, size in enumerate(tasks)} | {"pxl_fan": fan}
        layouts, largest = [], max(sizes.values(), default=0)
        for name, parameter in stage.parameters:
            if (row := shapes.rows.get(name)) is None:
                if name in resident:  # a scalar that the kernel reads from a DeviceArray
                    layouts.append((parameter.name, Layout(Form.WHOLE, offset=True)))
                continue
            largest = max(largest, math.prod(longest_row if n == RAGGED else n for n in row))
            if window := windows.get(name):
                strides = (*window.task_strides, *window.row_strides)
                values |= {f"pxl_{parameter.name}_stride{i}": s for i, s in enumerate(strides)}
                gaps = None if window.rows_are_contiguous else _compiled(window.row_strides)
                layout = Layout(Form.WINDOW, True, _compiled(window.task_strides), gaps)
            elif name in recipe.temporaries:
                layout = Layout(Form.TEMPORARY)
            elif RAGGED in row:
                layout = Layout(Form.RAGGED, offset=True)
            else:
                form = Form.ROWS if parameter.role in SPLIT else Form.WHOLE
                stored_as = narrow[name].name if name in narrow else None
                layout = Layout(form, name in resident, stored_as=stored_as)
            layouts.append((parameter.name, layout))
        is_large = math.prod(shapes.tasks) * fan * largest >= _WORTH_A_BUILD
        compiled = definition.compiled_extents(sizes, is_large)
        values |= dict(sorted(sizes.items() - compiled))
        variant = Variant(
            extents=compiled,
            layouts=tuple(layouts) if definition.task else (),
            wide=largest >= 2**31 - 2**16 and definition.task is not None,
            long_lines=len(tasks) > 1 and tasks[-1] >= _MIN_LINE,
            chained=len(recipe.kernels) > 1,
            lifted=stage.lift > 0,
            skips_failed=any(earlier.marks_failed for earlier, _ in result),
            marks_failed=definition.can_fail and stage is not recipe.kernels[-1],
            few_tasks=math.prod(shapes.tasks) * fan < _FEW_TASKS
            and largest > _LONG_ROW
            and definition.has_loops
            and definition.task is not None,
            counts_from_zero=definition.task_shape is not None,
        )
        result.append((variant, values))
    return result


def _fan(stage: Stage, fans: Mapping[Stage, int]) -> int:
    while stage.parts:
        stage = min(stage.parts, key=lambda part: part.lift)
    return fans[stage]


def _compiled(strides: tuple[int, ...]) -> tuple[int | None, ...]:
    # These two decide whether neighbours load together. Others would only multiply the builds.
    return tuple(stride if stride in (0, 1) else None for stride in strides)
