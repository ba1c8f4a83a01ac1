"""Shape inference: from the arguments' shapes to the tasks, the extents and every row."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import attrs
import numpy as np

from pxl.compiler.extents import Extent, is_compiled
from pxl.compiler.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.functions.recipe import Recipe
from pxl.functions.stage import Stage

Shape: TypeAlias = tuple[int, ...]

RAGGED = -1
"""Stands for the length of rows that each have their own."""

_ARRAYS = {*SPLIT, Role.WHOLE, Role.SUM, Role.MUTABLE}


@attrs.frozen
class Shapes:
    tasks: Shape
    rows: dict[str, Shape]
    """The shape of one task's part of each split array, and of all of any other, in elements."""
    extents: tuple[dict[str, int], ...]
    """For each stage, the value of each named size."""
    fans: tuple[int, ...]
    """For each stage, how many of its tasks make one of the function's."""

    def of(self, parameter: Parameter) -> Shape:
        """The full shape of the numpy array for `parameter`."""
        leading = self.tasks if parameter.role in SPLIT else ()
        return (*leading, *self.rows[parameter.name], *parameter.element.tail)


def infer_shapes(
    recipe: Recipe, given: Mapping[str, Shape], extents: Mapping[str, int], tasks: Shape | None
) -> Shapes:
    """Checks the `given` shapes against each other. Raises `ValueError` naming the parameter."""
    rows: dict[str, Shape] = {}
    leading: dict[str, Shape] = {}
    for name, shape in given.items():
        parameter = recipe.parameters[name]
        lead, rows[name] = _split(parameter, shape)
        if parameter.role in SPLIT:
            leading[name] = lead
    tasks = _task_shape(recipe, leading, tasks)
    known = recipe.extent_names
    if unknown := sorted(set(extents) - known):
        raise ValueError(f"extents= names '{unknown[0]}', but the extents are {sorted(known)}")
    if negative := [name for name, value in extents.items() if value < 0]:
        raise ValueError(f"extents= gives {negative[0]} a negative size")
    settled, fans = [], []
    for stage in recipe.stages:
        sizes, fan, tasks = _settle(stage, rows, extents, tasks)
        settled.append(sizes)
        fans.append(fan)
    for name, value in extents.items():
        if value not in (found := [sizes[name] for sizes in settled if name in sizes]):
            raise ValueError(f"extents= gives {name} = {value}, but the arrays give {found[0]}")
    if tasks is None and recipe.stages[0].definition.code.counts_one_task:
        tasks = ()
    if tasks is None:
        raise TypeError(
            f"'{recipe.signature.name}' has no split input to count tasks by: pass tasks="
        )
    return Shapes(tasks, rows, tuple(settled), tuple(fans))


def _split(parameter: Parameter, shape: Shape) -> tuple[Shape, Shape]:
    """The axes of `shape` that number tasks, and those of the row."""
    name, element = parameter.name, parameter.element
    if parameter.any_shape:
        if math.prod(shape) % element.lanes or (element.lanes == 4 and shape[-1:] == (3,)):
            raise ValueError(
                f"'{name}' has shape {shape}, but each {element.name} is {element.lanes} items"
            )
        return (), (math.prod(shape) // element.lanes,)
    if element.tail and shape[-1:] != element.tail:
        raise ValueError(
            f"'{name}' has shape {shape}, but a {element.name} takes {element.size} bytes, so the "
            f"last axis must be {element.lanes}. Pad the array, or declare an extent instead"
        )
    inner = shape[: len(shape) - len(element.tail)]
    cut = len(inner) - len(parameter.extents)
    if cut < 0 or (cut and parameter.role not in SPLIT):
        raise ValueError(f"'{name}' has shape {shape}, which does not fit '{parameter}'")
    if RAGGED in inner and inner.index(RAGGED) != cut:
        raise ValueError(f"the values of the ragged '{name}' have the wrong axes for '{parameter}'")
    return inner[:cut], inner[cut:]


def _task_shape(recipe: Recipe, leading: dict[str, Shape], tasks: Shape | None) -> Shape | None:
    if not leading:
        return tasks
    shapes = [*leading.values(), *([] if tasks is None else [tasks])]
    try:
        common = np.broadcast_shapes(*shapes) if len(set(shapes)) > 1 else shapes[0]
    except ValueError:
        common = None
    if common is None or tasks not in (None, common):
        listing = ", ".join(f"'{name}' has {shape}" for name, shape in leading.items())
        asked = "" if tasks is None else f", and tasks= is {tasks}"
        raise ValueError(f"the leading axes do not broadcast together: {listing}{asked}")
    exact = recipe.stages[0].definition.task_shape is not None
    for name, shape in leading.items():
        if shape != common and (exact or recipe.parameters[name].role in WRITTEN):
            raise ValueError(
                f"'{name}' has leading axes {shape}, but the tasks have shape {common}"
            )
    return common


def _settle(
    stage: Stage, rows: dict[str, Shape], extents: Mapping[str, int], tasks: Shape | None
) -> tuple[dict[str, int], int, Shape | None]:
    """Finds a stage's extents from the rows known so far, and adds the rows that follow."""
    definition = stage.definition
    arrays = [(n, p) for n, p in stage.parameters if p.role in _ARRAYS and not p.any_shape]
    facts: list[tuple[Extent, int, str]] = []
    lifted: Shape | None = None
    for name, parameter in arrays:
        if name in rows:
            lift = stage.lift if parameter.role in SPLIT else 0
            if lift and lifted not in (None, rows[name][:lift]):
                raise ValueError(
                    f"the rows of '{name}' are {rows[name]}, but must start with {lifted}"
                )
            lifted = rows[name][:lift] if lift else lifted
            sized = zip(parameter.extents, rows[name][lift:], strict=True)
            facts += [(extent, size, f"'{name}'") for extent, size in sized]
    if lifted and RAGGED in lifted:
        raise ValueError(
            f"'{definition.name}' cannot take the elements of ragged rows as its tasks"
        )
    fan = math.prod(lifted or ())
    if definition.task_shape and tasks is not None:
        own = (*tasks, *(lifted or ()))
        own = own if len(own) == len(definition.task_shape) else (math.prod(own),)
        facts += [
            (e, size, "the leading axis")
            for e, size in zip(definition.task_shape, own, strict=False)
        ]
    sizes = _unify(definition.extent_names, facts, extents)
    for condition, message in definition.requirements:
        if not condition.value(sizes):
            raise ValueError(f"{message} ({_listing(condition, sizes)})")
    for name, parameter in arrays:
        if name not in rows:
            row = tuple(size_of(extent, sizes, f"'{name}'") for extent in parameter.extents)
            rows[name] = (*(lifted or ()), *row) if parameter.role in SPLIT else row
        if RAGGED in rows[name] and parameter.role not in SPLIT:
            raise ValueError(f"'{name}' is not split, so it cannot have a ragged extent")
    if tasks is None and definition.task_shape is not None:
        tasks = tuple(size_of(extent, sizes, "the tasks") for extent in definition.task_shape)
    return sizes, fan, tasks


def _unify(
    names: tuple[str, ...], facts: list[tuple[Extent, int, str]], given: Mapping[str, int]
) -> dict[str, int]:
    sizes: dict[str, int] = {}
    origins: dict[str, str] = {}
    for extent, size, owner in facts:
        if size == RAGGED and (extent.name is None or is_compiled(extent.name)):
            raise ValueError(
                f"{owner} is ragged, so its extent must be a lower-case name, not {extent}"
            )
        if extent.name and extent.name not in sizes:
            sizes[extent.name], origins[extent.name] = size, owner
    sizes = {name: given[name] for name in names if name in given} | sizes
    for extent, size, owner in facts * 2:
        missing = list(extent.names - sizes.keys())
        if len(missing) == 1 and (solved := extent.solve(missing[0], size, sizes)) is not None:
            sizes[missing[0]], origins[missing[0]] = solved, owner
    if missing := [name for name in names if name not in sizes]:
        raise ValueError(
            f"no argument gives the extent {missing[0]}: pass extents={{'{missing[0]}': ...}}"
        )
    for extent, size, owner in facts:
        if (expected := size_of(extent, sizes, owner)) != size:
            sources = " and ".join(sorted({origins.get(n, "extents=") for n in extent.names}))
            raise ValueError(
                f"{owner} has {_length(size)} along its axis [{extent}], which should have "
                f"{_length(expected)}" + (f" according to {sources}" if sources else "")
            )
    return sizes


def size_of(extent: Extent, sizes: Mapping[str, int], owner: str) -> int:
    if extent.name:
        return sizes[extent.name]
    if any(sizes[name] == RAGGED for name in extent.names):
        raise ValueError(
            f"{owner} cannot have the extent {extent}: a ragged length must stand alone"
        )
    if (size := extent.value(sizes)) < 0:
        raise ValueError(
            f"{owner} would have the negative extent {extent} ({_listing(extent, sizes)})"
        )
    return size


def _length(size: int) -> str:
    return "ragged rows" if size == RAGGED else f"length {size}"


def _listing(extent: Extent, sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {sizes[name]}" for name in sorted(extent.names))
