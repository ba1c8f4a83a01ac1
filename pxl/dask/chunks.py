"""Chooses chunks in which every row is whole and every input lines up."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from pxl.compiler.signature import SPLIT, Parameter
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import Shape, Shapes

Chunks: TypeAlias = tuple[tuple[int, ...], ...]


def row_rank(parameter: Parameter) -> int:
    """How many of an array's last axes make a row."""
    return len(parameter.extents) + len(parameter.element.tail)


def with_whole_rows(parameter: Parameter, array: Any) -> Any:
    """Joins the pieces of each row. Chunks get fewer rows, and so keep their size."""
    if not isinstance(array, da.Array):
        array = da.from_array(
            array,
            chunks=("auto",) * (len(array.shape) - row_rank(parameter))
            + (-1,) * row_rank(parameter),
        )
    cut = array.ndim - row_rank(parameter)
    if math.prod(array.numblocks[cut:]) == 1:
        return array
    limit = max(math.prod(array.chunksize), math.prod(array.shape[cut:]), 1) * array.dtype.itemsize
    return array.rechunk(("auto",) * cut + (-1,) * row_rank(parameter), block_size_limit=limit)


def choose_chunks(
    recipe: Recipe,
    shapes: Shapes,
    split: Mapping[Parameter, Any],
    wanted: Any,
    extents: Collection[str],
) -> Chunks:
    """The chunks of the task axes."""
    if not recipe.has_independent_rows(extents):
        return tuple((size,) for size in shapes.tasks)
    if wanted is None and split:
        chunks = _common_chunks(split, shapes.tasks)
    else:
        arrays = recipe.signature.having(*SPLIT)
        nbytes = sum(math.prod(shapes.rows[p.name]) * p.element.size for p in arrays)
        task = np.dtype((np.void, max(nbytes, 1)))
        chunks = da.core.normalize_chunks(wanted or "auto", shapes.tasks, dtype=task)
    return _consecutive(chunks) if _sees_task_numbers(recipe) else chunks


def _common_chunks(split: Mapping[Parameter, Any], tasks: Shape) -> Chunks:
    """Cuts each task axis wherever an input is cut."""
    cuts = [{0, size} for size in tasks]
    for parameter, array in split.items():
        own = array.chunks[: array.ndim - row_rank(parameter)]
        for found, sizes, size in zip(cuts[::-1], own[::-1], tasks[::-1], strict=False):
            found.update(itertools.accumulate(sizes) if sum(sizes) == size else ())
    return tuple(
        tuple(b - a for a, b in itertools.pairwise(sorted(found))) or (0,) for found in cuts
    )


def _sees_task_numbers(recipe: Recipe) -> bool:
    """A run numbers its tasks consecutively. Failures alone can be renumbered afterwards."""
    return bool(recipe.channels) or any(s.definition.sees_its_number for s in recipe.stages)


def _consecutive(chunks: Chunks) -> Chunks:
    """Chunks of about the same size, each of tasks that are consecutive in C order."""
    shape, sizes = [sum(axis) for axis in chunks], [max(axis) for axis in chunks]
    first = next((axis for axis, size in enumerate(sizes) if size > 1), len(sizes))
    if 0 in shape or sizes[first + 1 :] == shape[first + 1 :]:
        return chunks
    room = math.prod(sizes)
    for axis in reversed(range(len(shape))):
        sizes[axis] = min(max(room, 1), shape[axis])
        room //= shape[axis]
    return tuple(da.core.normalize_chunks(tuple(sizes), tuple(shape)))


def rechunked(parameter: Parameter, array: Any, chunks: Chunks) -> Any:
    """`array` in the tasks' chunks, except along the axes that it broadcasts."""
    cut = array.ndim - row_rank(parameter)
    pairs = zip(chunks[len(chunks) - cut :], array.shape, strict=False)
    leading = [sizes if sum(sizes) == size else (size,) for sizes, size in pairs]
    return array.rechunk((*leading, *array.chunks[cut:]))
