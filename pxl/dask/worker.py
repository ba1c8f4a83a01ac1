"""What runs on a Dask worker: one runtime for the process, and one call for each chunk."""

from __future__ import annotations

import functools
import socket
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import attrs
import locket
import numpy as np
from numpy.typing import NDArray

from pxl import sync
from pxl.compiler.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.dask.chunks import row_rank
from pxl.errors import TaskError
from pxl.files import cache_folder
from pxl.functions.failures import task_error
from pxl.functions.function import Function
from pxl.functions.shapes import Shape
from pxl.functions.windows import c_strides
from pxl.planning.ledger import Messages
from pxl.planning.sums import EXACT, widened


class MapOptions(TypedDict, total=False):
    """The settings that apply to a chunk. Dask itself orders work and reports progress."""

    batch_size: int | None
    clusters: int | None
    on_message: Callable[[Messages], object] | None
    fail_fast: bool
    extents: Mapping[str, int]
    team_size: int | None
    message_capacity: int | None


@attrs.frozen(eq=False)
class Work:
    """What a client sends each worker once."""

    function: Function
    settings: MapOptions


_lock = threading.Lock()
_maps: weakref.WeakKeyDictionary[Work, tuple[sync.Runtime, sync.Map]] = weakref.WeakKeyDictionary()


def _map_for(work: Work) -> sync.Map:
    runtime = sync.default_runtime()
    with _lock:
        if work not in _maps or _maps[work][0] is not runtime:
            bound = runtime.map(_with_wide_sums(work.function), **work.settings)
            if len(chosen := bound.device_ids) > 1 and _is_distributed_worker():
                bound.clusters = 1 << chosen[_seat()[0] % len(chosen)]
            _maps[work] = runtime, bound
        return _maps[work][1]


def _with_wide_sums(function: Function) -> Function:
    """A chunk's total is only a part, which need not fit the type that the whole is declared as."""
    parameters = list(function.signature.parameters)
    for position, parameter in enumerate(parameters):
        if parameter.role is Role.SUM and parameter.combination == "sum":
            dtype = np.dtype(np.float64) if parameter.element.dtype.kind == "f" else EXACT
            element = attrs.evolve(parameter.element, dtype=dtype)
            parameters[position] = attrs.evolve(parameter, element=element)
    signature = attrs.evolve(function.signature, parameters=tuple(parameters))
    return Function(attrs.evolve(function.recipe, signature=signature))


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


def run_chunk(
    tasks: Shape, first_task: int, work: Work, box: tuple[slice, ...], *values: Any
) -> Any:
    """Runs the tasks in `box`, out of a job with the shape `tasks`, on that chunk's `values`."""
    signature = work.function.signature
    shape, corner = tuple(side.stop - side.start for side in box), [side.start for side in box]
    steps = c_strides(tasks)
    first = first_task + sum(start * step for start, step in zip(corner, steps, strict=True))
    given = {}
    for parameter, value in zip(signature.inputs, values, strict=True):
        for _ in range(row_rank(parameter) if parameter.role in SPLIT else 0):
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
            given[parameter.name] = array
            if parameter.role is Role.SUM:
                wide = widened(array) if array.dtype == EXACT else array
                given[parameter.name] = wide.reshape((1,) * len(shape) + wide.shape)
        results = tuple(given[parameter.name] for parameter in signature.having(*WRITTEN))
        return results[0] if len(results) == 1 else results
    # A new error, raised outside the `except`: the first holds outputs that must not be sent along.
    places = np.unravel_index(failed.tasks - first, shape or (1,))
    numbers = sum(
        (p * step for p, step in zip(places, steps, strict=False)), np.full(len(failed), first)
    )
    raise task_error(work.function.recipe, attrs.evolve(failed, tasks=numbers), None)


def _writable(parameter: Parameter, chunk: Any) -> NDArray[Any]:
    """Other steps may share a chunk, and a retry needs it unchanged."""
    return np.array(chunk, parameter.element.dtype, order="C", subok=True)
