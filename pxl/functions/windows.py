"""Inputs whose rows share memory: broadcast arrays and sliding windows.

Copying each task's row would move the same bytes many times. Instead the memory under the rows
moves once, and the kernel finds each row through strides.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from pxl.compiler.signature import Parameter, Role
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import RAGGED, Shape, Shapes


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Cuts positions `start` to `stop`, in C order, into as few rectangular blocks as possible."""
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    step = math.prod(shape[1:])
    (first, head), (last, tail) = divmod(start, step), divmod(stop, step)
    if head or first == last:
        for box in boxes(shape[1:], head, tail if first == last else step):
            yield (slice(first, first + 1), *box)
        first += 1
    if first < last:
        yield (slice(first, last), *[slice(0, size) for size in shape[1:]])
    if first <= last:
        for box in boxes(shape[1:], 0, tail):
            yield (slice(last, last + 1), *box)


@attrs.frozen
class Window:
    """Where the rows lie, in elements, counted from the array's lowest address."""

    tasks: Shape
    task_strides: Shape
    row: Shape
    row_strides: Shape

    @property
    def origin(self) -> int:
        """Where the first task's first element is."""
        axes = zip((*self.tasks, *self.row), (*self.task_strides, *self.row_strides), strict=True)
        return -sum(min(0, (size - 1) * stride) for size, stride in axes)

    @property
    def reach(self) -> int:
        """How much memory one row lies in."""
        return 1 + sum((n - 1) * abs(s) for n, s in zip(self.row, self.row_strides, strict=True))

    @property
    def rows_are_contiguous(self) -> bool:
        axes = zip(self.row, self.row_strides, c_strides(self.row), strict=True)
        return all(size == 1 or stride == usual for size, stride, usual in axes)

    @property
    def revisits(self) -> bool:
        """Whether later tasks go back over the same memory, as those of an outer product do."""
        return any(
            outer == 0 and any(self.task_strides[i:]) for i, outer in enumerate(self.task_strides)
        )

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The memory that the tasks from `start` to `stop` read."""
        lows, highs = [], []
        for box in boxes(self.tasks, start, stop):
            ends = [
                (b.start * s, (b.stop - 1) * s) for b, s in zip(box, self.task_strides, strict=True)
            ]
            lows.append(sum(map(min, ends)))
            highs.append(sum(map(max, ends)))
        base = -sum(min(0, (n - 1) * s) for n, s in zip(self.tasks, self.task_strides, strict=True))
        return base + min(lows), base + max(highs) + self.reach


def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def element_strides(parameter: Parameter, shapes: Shapes, array: Any) -> Shape | None:
    """The strides of an input once it is broadcast, or None if they are not whole elements."""
    full, lanes = shapes.of(parameter), parameter.element.lanes
    if parameter.role is not Role.IN or RAGGED in full:
        return None
    own = [0 if n == 1 else s for n, s in zip(array.shape, array.strides, strict=True)]
    item = array.dtype.itemsize
    if (lanes > 1 and own.pop() != item) or any(stride % (item * lanes) for stride in own):
        return None
    return (0,) * (len(full) - len(array.shape)) + tuple(s // (item * lanes) for s in own)


def find_windows(
    recipe: Recipe, shapes: Shapes, strides: Mapping[str, Shape], required: set[str], max_bytes: int
) -> dict[str, Window]:
    """The inputs that are worth passing as windows, or `required` to be.

    `strides` are in elements, one for each axis of the tasks and of the row.
    """
    rank, count = len(shapes.tasks), math.prod(shapes.tasks)
    found = {}
    for name, steps in strides.items():
        parameter, row = recipe.parameters[name], shapes.rows[name]
        if not count * math.prod(row):
            continue
        window = Window(shapes.tasks, steps[:rank], row, steps[rank:])
        saves = 2 * window.span(0, count)[1] <= count * math.prod(row)
        fits = window.reach * parameter.element.size <= max_bytes
        usable = window.rows_are_contiguous or recipe.is_only_subscripted(name, lifted=False)
        if name in required or (saves and fits and usable):
            found[name] = window
    return _merge_axes(found, shapes.tasks)


def _merge_axes(windows: dict[str, Window], tasks: Shape) -> dict[str, Window]:
    """Joins the axes that every window steps through evenly, since each costs a division."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(tasks):
        if size == 1:
            continue
        if kept and all(
            w.task_strides[kept[-1]] == size * w.task_strides[axis] for w in windows.values()
        ):
            sizes[-1] *= size
            kept[-1] = axis
        else:
            sizes.append(size)
            kept.append(axis)
    return {
        name: attrs.evolve(
            w,
            tasks=tuple(sizes) or (1,),
            task_strides=tuple(w.task_strides[a] for a in kept) or (0,),
        )
        for name, w in windows.items()
    }
