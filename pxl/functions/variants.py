"""What is compiled into a stage for one kind of call, and what is left to its arguments."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np

from pxl.functions.elements import Element, c_name, device_dtype
from pxl.functions.extents import is_compiled
from pxl.functions.shapes import RAGGED, Shapes
from pxl.functions.signature import SPLIT, Role
from pxl.functions.stages import Recipe
from pxl.functions.windows import Window

_MIN_LINE = 32  # tasks along the last axis, from which a launch is worth a dimension of its own


class Form(enum.Enum):
    """How a kernel finds a task's part of an array."""

    ROWS = enum.auto()
    TEMPORARY = enum.auto()  # rows again, but counted from the launch's first task
    WINDOW = enum.auto()
    RAGGED = enum.auto()
    WHOLE = enum.auto()


@attrs.frozen
class Layout:
    """How one array reaches the kernel. A stride of `None` is passed at run time."""

    form: Form
    offset: bool = False
    task_strides: tuple[int | None, ...] = ()
    row_strides: tuple[int | None, ...] | None = None
    """None where rows are contiguous."""
    stored_as: str | None = None
    """A narrower type that the kernel widens as it reads."""


@attrs.frozen(cache_hash=True)
class Variant:
    """With a definition and a target, this decides the generated code."""

    extents: tuple[tuple[str, int], ...]
    layouts: tuple[tuple[str, Layout], ...]
    wide: bool = False
    """Whether an index within one array may need more than 32 bits."""
    long_lines: bool = False
    """Whether windows have several task axes, and a long last one."""
    chained: bool = False
    lifted: bool = False
    skips_failed: bool = False
    """Whether an earlier stage can fail. Its rows are then unfinished, and must not be used."""
    marks_failed: bool = False
    """Whether this stage can fail, and must tell a later one."""
    team: int | None = None
    group: int | None = None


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
    """Each stage's variant, and the extents and strides that it takes at run time."""
    tasks = next((window.tasks for window in windows.values()), ())
    result: list[tuple[Variant, dict[str, int]]] = []
    for stage, sizes, fan in zip(recipe.stages, shapes.extents, shapes.fans, strict=True):
        values = {name: size for name, size in sizes.items() if not is_compiled(name)}
        values |= {f"pxl_axis{axis}": size for axis, size in enumerate(tasks)} | {"pxl_fan": fan}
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
                if RAGGED in row:
                    raise ValueError(
                        f"ragged rows cannot pass from '{stage.definition.name}' to another stage"
                    )
                layout = Layout(Form.TEMPORARY)
            elif RAGGED in row:
                layout = Layout(Form.RAGGED, offset=True)
            else:
                form = Form.ROWS if parameter.role in SPLIT else Form.WHOLE
                stored_as = narrow[name].name if name in narrow else None
                layout = Layout(form, name in resident, stored_as=stored_as)
            layouts.append((parameter.name, layout))
        variant = Variant(
            extents=tuple(
                (name, size) for name, size in sorted(sizes.items()) if is_compiled(name)
            ),
            layouts=tuple(layouts) if stage.definition.body else (),
            wide=largest >= 2**31 - 2**16 and stage.definition.body is not None,
            long_lines=len(tasks) > 1 and tasks[-1] >= _MIN_LINE,
            chained=len(recipe.stages) > 1,
            lifted=stage.lift > 0,
            skips_failed=any(earlier.marks_failed for earlier, _ in result),
            marks_failed=stage.definition.can_fail and stage is not recipe.stages[-1],
        )
        result.append((variant, values))
    return result


def _compiled(strides: tuple[int, ...]) -> tuple[int | None, ...]:
    # These two decide whether neighbours load together. Others would only multiply the builds.
    return tuple(stride if stride in (0, 1) else None for stride in strides)
