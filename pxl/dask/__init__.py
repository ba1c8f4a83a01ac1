"""pxl on Dask: a function as a step in a graph. Dask places the chunks, and pxl runs each one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Sequence
from typing import Any, Unpack, cast

import attrs
import numpy as np

try:
    import dask
    import dask.array as da
    from dask.layers import ArraySliceDep
    from dask.tokenize import tokenize
except ImportError as error:
    raise ImportError("pxl.dask needs Dask: install pxl's 'dask' extra") from error

from pxl.compiler.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.dask.chunks import choose_chunks, rechunked, row_rank, with_whole_rows
from pxl.dask.worker import MapOptions, Work, run_chunk
from pxl.data.arguments import Scalar, as_array, check_array
from pxl.data.axes import check_axis_names
from pxl.data.ragged import Ragged
from pxl.engine.settings import make_settings
from pxl.functions.function import Function, name_arguments
from pxl.functions.generic import Generic
from pxl.functions.shapes import Shapes
from pxl.planning.sums import narrowed, summed

__all__ = ["Map", "MapOptions", "map"]


def map(function: Function, **settings: Unpack[MapOptions]) -> Map:
    """A callable that takes Dask arrays and returns lazy ones. Only the workers need a device."""
    return Map(function, settings)


class Map:
    """A function for Dask arrays. Make one with `pxl.dask.map`."""

    def __init__(self, function: Function, settings: MapOptions) -> None:
        if unknown := sorted(settings.keys() - MapOptions.__optional_keys__):
            known = ", ".join(MapOptions.__annotations__)
            raise TypeError(f"pxl.dask.map has no setting '{unknown[0]}'; it has {known}")
        self._extents = dict(make_settings(function, cast(Any, settings)).extents)
        signature = function.signature
        if signature.kind == "kernel":
            raise TypeError(f"'{function.name}' is a plain kernel, which has no rows to share out")
        if not signature.having(*WRITTEN):
            raise TypeError(f"{signature} has no output for Dask to compute")
        signature.check_listener(settings.get("on_message"))
        self.function: Function = function
        """What the Map runs."""
        self._settings = settings
        if isinstance(function, Generic):
            return  # each call makes a Map for its own types
        # Two callbacks can look alike to Dask and still be different objects.
        facts = uuid.uuid4().hex if settings.get("on_message") else settings
        recipe = function.recipe
        token = tokenize(recipe.digest, str(signature), dict(recipe.constants), facts)
        # With a key of its own, the function and its bound arrays travel once to each worker.
        self._work = dask.delayed(
            Work(function, {**settings, "extents": self._extents}),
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
        if isinstance(self.function, Generic):
            function, keywords = self.function.for_call(args, kwargs | {"extents": self._extents})
            typed = Map(function, {**self._settings, "extents": keywords.pop("extents")})
            return typed(**keywords, tasks=tasks, first_task=first_task, task_chunks=task_chunks)
        given = name_arguments(signature, args, kwargs)
        if missing := [name for name in signature.input_names if name not in given]:
            raise TypeError(f"'{missing[0]}' is missing from this call of {signature}")
        check_axis_names(self.function.recipe.parameters, given)
        values = {p.name: _checked(p, given[p.name]) for p in signature.inputs}
        shapes, _ = self.function._shapes((), {**values, "tasks": tasks, "extents": self._extents})
        if not 0 <= operator.index(first_task) < 2**63 - math.prod(shapes.tasks):
            raise ValueError(f"first_task must leave every index from 0 to 2**63: {first_task}")

        split = {p: with_whole_rows(p, values[p.name]) for p in signature.inputs if p.role in SPLIT}
        chunks = choose_chunks(self.function.recipe, shapes, split, task_chunks, self._extents)

        axes, row_axes = tuple(range(len(chunks))), itertools.count(-1, -1)
        operands: list[Any] = []  # as for `blockwise`: each value, and then its axes
        for parameter in signature.inputs:
            if parameter in split:
                array, rank = rechunked(parameter, split[parameter], chunks), row_rank(parameter)
                row = itertools.islice(row_axes, rank)
                operands += [array, (*axes[len(axes) - (array.ndim - rank) :], *row)]
            else:
                operands += [_sent_whole(parameter, values[parameter.name]), None]
        name = f"{signature.name}-{tokenize(self._work.key, chunks, first_task, operands)}"
        run = functools.partial(run_chunk, shapes.tasks, int(first_task))
        step = [run, self._work, None, ArraySliceDep(chunks), axes, *operands]

        written = signature.having(*WRITTEN)
        if len(written) == 1:
            return _result(written[0], shapes, name, *step)
        meta = np.empty((0,) * len(axes), object)
        tuples = da.blockwise(run, axes, *step[1:], name=name, meta=meta, align_arrays=False)
        return tuple(
            _result(parameter, shapes, name, operator.getitem, tuples, axes, position, None)
            for position, parameter in enumerate(written)
        )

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


def _sent_whole(parameter: Parameter, value: Any) -> Any:
    """Gives a `whole` array one key, so that each worker fetches it once for all its chunks."""
    if parameter.role is Role.SCALAR and not dask.is_dask_collection(value):
        return dask.delayed(value, name=f"{parameter.name}-{tokenize(value)}", traverse=False)
    if isinstance(value, np.ndarray):
        value = da.from_array(value, chunks=-1)
    if parameter.role is Role.WHOLE or isinstance(value, da.Array):
        chunk = da.asarray(value).rechunk(-1).to_delayed(optimize_graph=False).item()
        # Dask fails in trying to fuse an array of one chunk with the step that takes it whole.
        return dask.delayed(np.asanyarray, pure=True)(chunk)
    return value


def _result(parameter: Parameter, shapes: Shapes, name: str, step: Any, *operands: Any) -> Any:
    """The lazy array for an output, of which `step` gives each chunk's rows or partial total."""
    axes, dtype = tuple(range(len(shapes.tasks))), parameter.element.dtype
    row = dict(enumerate((*shapes.rows[parameter.name], *parameter.element.tail), len(axes)))
    is_sum = parameter.role is Role.SUM
    array = da.blockwise(
        step,
        (*axes, *row),
        *operands,
        name=f"{parameter.name}-of-{name}",
        new_axes=row,
        adjust_chunks=dict.fromkeys(axes, 1) if is_sum else None,
        meta=np.empty((0,) * (len(axes) + len(row)), dtype),
        align_arrays=False,
    )
    if not is_sum:
        return array
    if parameter.combination != "sum":
        return getattr(array, parameter.combination)(axis=axes) if axes else array
    if axes:
        array = da.reduction(array, _merged, _merged, axis=axes, dtype=dtype, meta=array._meta)
    narrow = functools.partial(narrowed, str(parameter), dtype)
    return array.map_blocks(narrow, meta=np.empty((0,) * len(row), dtype))


def _merged(totals: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    """The sum of some chunks' wide totals, which lie along the leading axes."""
    row = totals.shape[len(axis) :]
    wide = summed(totals.reshape(math.prod(totals.shape[: len(axis)]), *row))
    return wide.reshape((1,) * len(axis) + row) if keepdims else wide
