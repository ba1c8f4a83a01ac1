"""pxl on Dask: a function as a step in a graph. Dask places the chunks, and pxl runs each one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import socket
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

import attrs
import numpy as np
from numpy.typing import NDArray

try:
    import dask
    import dask.array as da
    import locket
    from dask.layers import ArraySliceDep
    from dask.tokenize import tokenize
except ImportError as error:
    raise ImportError("pxl.dask needs Dask: install pxl's 'dask' extra") from error

from pxl import sync
from pxl.errors import KernelErrors, TaskError
from pxl.files import cache_folder
from pxl.functions.function import Function, name_arguments
from pxl.functions.ragged import Ragged
from pxl.functions.shapes import Shape
from pxl.functions.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.functions.stages import Recipe
from pxl.planning.arguments import Scalar, as_array, check_array
from pxl.planning.ledger import Messages
from pxl.runtime.execution import task_error
from pxl.runtime.map_base import make_settings

__all__ = ["Map", "MapOptions", "map"]

Chunks: TypeAlias = tuple[tuple[int, ...], ...]


class MapOptions(TypedDict, total=False):
    """The settings that mean something for a chunk. Dask itself orders work and reports progress."""

    batch_size: int | None
    clusters: int | None
    on_message: Callable[[Messages], object] | None
    fail_fast: bool
    extents: Mapping[str, int]
    team_size: int | None
    message_capacity: int | None


def map(function: Function, **settings: Unpack[MapOptions]) -> Map:
    """A callable that takes Dask arrays and returns lazy ones. Only the workers need a device."""
    return Map(function, settings)


class Map:
    """A function for Dask arrays. Make one with `pxl.dask.map`."""

    def __init__(self, function: Function, settings: MapOptions) -> None:
        if unknown := sorted(settings.keys() - MapOptions.__optional_keys__):
            known = ", ".join(MapOptions.__annotations__)
            raise TypeError(f"pxl.dask.map has no setting '{unknown[0]}'; it has {known}")
        self._extents = dict(make_settings(function, {**settings}).extents)
        signature = function.signature
        if signature.kind == "kernel":
            raise TypeError(f"'{function.name}' is a plain kernel, which has no rows to share out")
        if not signature.having(*WRITTEN):
            raise TypeError(f"{signature} has no output for Dask to compute")
        if function.recipe.channels and not settings.get("on_message"):
            name = function.recipe.channels[0].name
            raise ValueError(f"'{name}' is a message channel, so the Map needs an on_message")
        self.function: Function = function
        """What the Map runs."""
        # Two callbacks can look alike to Dask and still be different objects.
        facts = uuid.uuid4().hex if settings.get("on_message") else settings
        recipe = function.recipe
        token = tokenize(recipe.digest, str(signature), dict(recipe.constants), facts)
        # With a key of its own, the function and its bound arrays travel once to each worker.
        self._work = dask.delayed(
            _Work(function, {**settings, "extents": self._extents}),
            name=f"pxl-function-{token}",
            traverse=False,
        )

    def __call__(
        self,
        /,
        *args: Any,
        tasks: int | Sequence[int] | None = None,
        first_task: int = 0,
        task_chunks: Any = None,
        **kwargs: Any,
    ) -> Any:
        """A lazy array for each `out`, `inout` and `sum`, in declared order; a tuple if several.

        Args:
            args: The function's inputs: Dask arrays, or anything that other Maps take.
            tasks: How many tasks there are, as an int or a shape, if no split array says.
            first_task: The `pxl_task` of the first task.
            task_chunks: Chunks for the task axes, in any form that Dask takes. By default they
                follow the inputs'.
            kwargs: Inputs by name.
        """
        signature = self.function.signature
        if "out" in kwargs and "out" not in signature.input_names:
            raise TypeError("a lazy result has no out=: write it with dask.array.store or to_zarr")
        given = name_arguments(signature, args, kwargs)
        if missing := [name for name in signature.input_names if name not in given]:
            raise TypeError(f"'{missing[0]}' is missing from this call of {signature}")
        values = {p.name: _checked(p, given[p.name]) for p in signature.inputs}
        shapes, _ = self.function._shapes((), {**values, "tasks": tasks, "extents": self._extents})
        if not 0 <= operator.index(first_task) < 2**63 - math.prod(shapes.tasks):
            raise ValueError(f"first_task must leave every index from 0 to 2**63: {first_task}")

        axes = tuple(range(len(shapes.tasks)))
        split = {
            p: _with_whole_rows(p, values[p.name]) for p in signature.inputs if p.role in SPLIT
        }
        task_bytes = sum(
            math.prod(shapes.rows[p.name]) * p.element.size for p in signature.having(*SPLIT)
        )
        chunks = _task_chunks(split, shapes.tasks, task_chunks, task_bytes)
        if _needs_all_tasks(self.function.recipe):
            chunks = tuple((size,) for size in shapes.tasks)
        elif _sees_task_numbers(self.function.recipe):
            chunks = _consecutive(chunks)

        operands: list[Any] = [self._work, None, ArraySliceDep(chunks), axes]
        row_axes = itertools.count(len(axes))
        for parameter in signature.inputs:
            if parameter in split:
                array, rank = _rechunked(parameter, split[parameter], chunks), _rank(parameter)
                own = axes[len(axes) - (array.ndim - rank) :]
                operands += [array, (*own, *itertools.islice(row_axes, rank))]
            else:
                operands += [_sent_whole(parameter, values[parameter.name]), None]
        run = functools.partial(_run_chunk, shapes.tasks, int(first_task))
        name = f"{self.function.name}-{tokenize(shapes.tasks, first_task, chunks, [o for o in operands if not isinstance(o, ArraySliceDep)])}"

        written = signature.having(*WRITTEN)
        results = []
        for position, parameter in enumerate(written):
            shape, dtype = shapes.of(parameter), parameter.element.dtype
            row = shape[len(axes) * (parameter.role in SPLIT) :]
            if len(written) == 1:
                step, inputs = run, operands
            else:
                meta = np.empty((0,) * len(axes), object)
                every = da.blockwise(run, axes, *operands, name=name, meta=meta, align_arrays=False)
                step, inputs = operator.getitem, [every, axes, position, None]
            new_axes = {next(row_axes): size for size in row}
            is_sum = parameter.role is Role.SUM
            array = da.blockwise(
                step,
                (*axes, *new_axes),
                *inputs,
                name=f"{parameter.name}-of-{name}",
                new_axes=new_axes,
                adjust_chunks=dict.fromkeys(axes, 1) if is_sum else None,
                meta=np.empty((0,) * (len(axes) + len(row)), dtype),
                align_arrays=False,
            )
            results.append(_total(parameter, array, axes) if is_sum else array)
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        return f"<pxl.dask.Map of {self.function.signature}>"


def _checked(parameter: Parameter, value: Any) -> Any:
    """Raises now for an argument that would fail on a worker later."""
    name, lazy = parameter.name, dask.is_dask_collection(value)
    if parameter.role is Role.SCALAR:
        if not lazy:
            Scalar(parameter).pack(value)
        return value
    # An `inout` is only read here: its new rows go to a new array.
    parameter = attrs.evolve(parameter, role=Role.IN) if parameter.role is Role.INOUT else parameter
    array = da.asarray(value) if lazy else as_array(parameter, value)
    if isinstance(array, Ragged):
        raise TypeError(f"'{name}' is ragged, and Dask arrays are not: use pxl.sync.map")
    if math.isnan(sum(array.shape)):
        raise ValueError(f"'{name}' has chunks of unknown size: pass {name}.compute_chunk_sizes()")
    check_array(parameter, array)
    return array


def _rank(parameter: Parameter) -> int:
    """How many of an array's last axes make a row."""
    return len(parameter.extents) + len(parameter.element.tail)


def _with_whole_rows(parameter: Parameter, array: Any) -> Any:
    """Joins the pieces of each row. Chunks get fewer rows to make up for it, and so keep their size."""
    if not isinstance(array, da.Array):
        array = da.from_array(
            array,
            chunks=("auto",) * (len(array.shape) - _rank(parameter)) + (-1,) * _rank(parameter),
        )
    cut = array.ndim - _rank(parameter)
    if math.prod(array.numblocks[cut:]) == 1:
        return array
    limit = max(math.prod(array.chunksize), math.prod(array.shape[cut:]), 1) * array.dtype.itemsize
    return array.rechunk(("auto",) * cut + (-1,) * _rank(parameter), block_size_limit=limit)


def _task_chunks(
    split: Mapping[Parameter, Any], tasks: Shape, wanted: Any, task_bytes: int
) -> Chunks:
    """The `wanted` chunks, or else those that cut each task axis wherever an input is cut."""
    if wanted is not None or not split:
        wanted, task = "auto" if wanted is None else wanted, np.dtype((np.void, max(task_bytes, 1)))
        return tuple(da.core.normalize_chunks(wanted, tasks, dtype=task))
    cuts = [{0, size} for size in tasks]
    for parameter, array in split.items():
        own = array.chunks[: array.ndim - _rank(parameter)]
        for found, sizes, size in zip(cuts[::-1], own[::-1], tasks[::-1], strict=False):
            found.update(itertools.accumulate(sizes) if sum(sizes) == size else ())
    return tuple(
        tuple(b - a for a, b in itertools.pairwise(sorted(found))) or (0,) for found in cuts
    )


def _sees_task_numbers(recipe: Recipe) -> bool:
    bodies = (stage.definition.body for stage in recipe.stages)
    return bool(recipe.channels) or any(body and "pxl_task" in body.names for body in bodies)


def _needs_all_tasks(recipe: Recipe) -> bool:
    """Whether generated code uses the number of tasks as an extent, which a chunk would get wrong."""
    for definition in (stage.definition for stage in recipe.stages):
        counts = {name for extent in definition.task_shape or () for name in extent.names}
        extents = [extent for p in definition.signature.parameters for extent in p.extents]
        used = {name for extent in extents for name in extent.names}
        if counts & (used | (definition.body.names if definition.body else set())):
            return True
    return False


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


def _rechunked(parameter: Parameter, array: Any, chunks: Chunks) -> Any:
    cut = array.ndim - _rank(parameter)
    pairs = zip(chunks[len(chunks) - cut :], array.shape, strict=False)
    leading = [sizes if sum(sizes) == size else (size,) for sizes, size in pairs]
    return array.rechunk((*leading, *array.chunks[cut:]))


def _sent_whole(parameter: Parameter, value: Any) -> Any:
    """Gives a `whole` array one key, so that each worker fetches it once for all its chunks."""
    if parameter.role is Role.SCALAR and not dask.is_dask_collection(value):
        return dask.delayed(value, name=f"{parameter.name}-{tokenize(value)}", traverse=False)
    if isinstance(value, np.ndarray):
        value = da.from_array(value, chunks=-1)
    if parameter.role is Role.WHOLE or isinstance(value, da.Array):
        return da.asarray(value).rechunk(-1).to_delayed(optimize_graph=False).item()
    return value


def _total(parameter: Parameter, partials: Any, axes: Shape) -> Any:
    kind = partials.dtype.kind
    wide = {"f": np.float64, "c": np.complex128, "i": np.int64, "u": np.uint64}[kind]
    narrow = functools.partial(_narrowed, str(parameter), partials.dtype)
    meta = np.empty((0,) * (partials.ndim - len(axes)), partials.dtype)
    return partials.sum(axis=axes, dtype=wide).map_blocks(narrow, meta=meta)


def _narrowed(declaration: str, dtype: np.dtype[Any], wide: Any) -> Any:
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    if dtype.kind in "iu" and (narrow != wide).any():
        raise OverflowError(f"a total in '{declaration}' does not fit: declare it as long or ulong")
    return narrow


# The rest runs on the workers.


@attrs.frozen(eq=False)
class _Work:
    function: Function
    settings: MapOptions


_lock = threading.Lock()
_maps: weakref.WeakKeyDictionary[_Work, tuple[sync.Runtime, sync.Map]] = weakref.WeakKeyDictionary()


def _map_for(work: _Work) -> sync.Map:
    runtime = sync.default_runtime()
    with _lock:
        if work not in _maps or _maps[work][0] is not runtime:
            bound = runtime.map(work.function, **work.settings)
            if len(chosen := bound.device_ids) > 1 and _is_distributed_worker():
                bound.clusters = 1 << chosen[_seat()[0] % len(chosen)]
            _maps[work] = runtime, bound
        return _maps[work][1]


def _is_distributed_worker() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


@functools.cache
def _seat() -> tuple[int, Any]:
    """The lowest number that no other worker on this host has, and the file lock that holds it.

    The system frees the lock when the worker dies, so its replacement takes over its device.
    """
    folder, number = cache_folder("workers"), 0
    while True:
        lock = locket.lock_file(folder / f"{socket.gethostname()}-{number}", timeout=0)
        try:
            lock.acquire()
            return number, lock
        except locket.LockError:
            number += 1


def _run_chunk(
    tasks: Shape, first_task: int, work: _Work, box: tuple[slice, ...], *values: Any
) -> Any:
    signature = work.function.signature
    shape, corner = tuple(side.stop - side.start for side in box), [side.start for side in box]
    steps = [math.prod(tasks[axis + 1 :]) for axis in range(len(tasks))]
    first = first_task + sum(start * step for start, step in zip(corner, steps, strict=True))
    given = {}
    for parameter, value in zip(signature.inputs, values, strict=True):
        for _ in range(_rank(parameter) if parameter.role in SPLIT else 0):
            (value,) = value  # Dask gives a list of the chunks along each axis of a row
        given[parameter.name] = (
            _writable(parameter, value) if parameter.role is Role.INOUT else value
        )
    try:
        outputs = _map_for(work)(**given, tasks=shape, first_task=first)
    except TaskError as error:
        failed = error.kernel_errors
    else:
        outputs = outputs if len(signature.outputs) > 1 else [outputs]
        for parameter, array in zip(signature.outputs, outputs, strict=False):
            given[parameter.name] = array[
                (None,) * len(shape) * (parameter.role is Role.SUM) + (...,)
            ]
        results = tuple(given[parameter.name] for parameter in signature.having(*WRITTEN))
        return results[0] if len(results) == 1 else results
    # A new error, raised outside the `except`: the first holds outputs that must not be sent along.
    places = np.unravel_index(failed.tasks - first, shape or (1,))
    numbers = sum(
        (p * step for p, step in zip(places, steps, strict=False)), np.full(len(failed), first)
    )
    raise task_error(work.function.recipe, KernelErrors(numbers, failed.codes), None)


def _writable(parameter: Parameter, chunk: Any) -> NDArray[Any]:
    """Other steps may share a chunk, and a retry needs it unchanged."""
    return np.asanyarray(chunk).astype(parameter.element.dtype, order="C")
