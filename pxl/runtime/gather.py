"""Gathers concurrent `submit`s into batches.

Each request copies its rows into an open group. The scheduler takes a group as soon as it has
room for one, so groups grow only while the device is busy, and nothing ever waits on a timer.
"""

from __future__ import annotations

import collections
import contextvars
import functools
import threading
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import trio
from numpy.typing import NDArray

from pxl.data.arguments import check_array
from pxl.data.arrays import Resident
from pxl.data.axes import check_axis_names
from pxl.errors import Cancelled, KernelErrors, TaskError
from pxl.functions.function import name_arguments
from pxl.functions.shapes import infer_shapes
from pxl.functions.signature import RETURNED, SPLIT, Parameter, Role
from pxl.opencl.drivers import check_not_forked
from pxl.runtime.execution import task_error
from pxl.runtime.face import Signal
from pxl.runtime.lifecycle import current_callback
from pxl.runtime.map_base import MapBase
from pxl.runtime.settings import Settings

MAX_REQUESTS = 4096
MAX_BYTES = 64 << 20
"""The queue's bounds. Past either, callers wait."""

_IN_FLIGHT = 2
_MAX_KINDS = 1024


@attrs.define(eq=False)
class _Group:
    """Requests whose rows have the same shapes, and whose other arguments are the same."""

    key: object
    shared: dict[str, Any]
    shapes: list[tuple[int, ...]]
    settings: Settings
    cancellations: int
    done: Signal
    context: contextvars.Context = attrs.field(factory=contextvars.copy_context)
    rows: list[list[bytes] | None] = attrs.field(factory=list)
    """For each request, a copy of each split input; None once it has been cancelled."""
    nbytes: int = 0
    places: list[int] = attrs.field(factory=list)
    """For each request, its task in the run."""
    outputs: list[Any] = attrs.field(factory=list)
    changed: list[tuple[int, Any]] = attrs.field(factory=list)
    """Each `inout`'s place among the split inputs, and its new rows."""
    failures: dict[int, int] = attrs.field(factory=dict)
    unfinished: set[int] = attrs.field(factory=set)
    error: BaseException | None = None


def _as_bytes(row: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    return (row if row.dtype is dtype else row.astype(dtype)).tobytes()


class Gatherer:
    def __init__(self, map: MapBase) -> None:
        self._map, self._scheduler, self._recipe = map, map._scheduler, map.function.recipe
        signature = map._signature
        self._split = signature.having(Role.IN, Role.INOUT)
        self._whole = [p for p in self._recipe.parameters.values() if p.role is Role.WHOLE]
        self._arrays = [*self._split, *self._whole]
        self._dtypes = [p.element.dtype for p in self._split]
        self._has_scalars = any(p.role is Role.SCALAR for p in self._recipe.parameters.values())
        self._inouts = [position for position, p in enumerate(self._split) if p.role is Role.INOUT]
        self._lock = threading.Lock()
        self._open: dict[object, _Group] = {}
        self._queue: collections.deque[_Group] = collections.deque()
        self._checked: set[object] = set()
        self._requests = self._bytes = self._pumps = self._submitted = 0

    async def submit(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        m, scheduler = self._map, self._scheduler
        settings, cancellations, caller = m._settings, m._cancellations, current_callback()
        values = name_arguments(m._signature, args, kwargs)
        if m._preset or self._recipe.constants:
            values = {**m._preset, **values, **self._recipe.constants}
        rows, key = self._check(values, kwargs, settings)
        if caller and caller.holds_up(settings.stream):
            raise RuntimeError("this callback would wait for a stream that its own run holds up")
        key += (id(settings), cancellations)
        copies = list(map(_as_bytes, rows, self._dtypes))
        while True:
            with self._lock:
                scheduler.check_open()
                # The pumps may all be waiting for callbacks, so a callback never waits for a pump.
                if (self._requests < MAX_REQUESTS and self._bytes < MAX_BYTES) or caller:
                    group = self._open.get(key)
                    # The pump comes first, so that Ctrl-C cannot leave a group without one.
                    if caller or (group is None and self._pumps < _IN_FLIGHT):
                        scheduler.spawn_soon(functools.partial(self._pump, caller is not None))
                    group = group or self._new_group(key, values, rows, settings, cancellations)
                    index = self._join(group, copies)
                    break
                oldest = self._queue[0]
            await oldest.done.wait()
        try:
            await group.done.wait()
        except BaseException:
            group.rows[index] = None
            raise
        return self._answer(group, group.places[index], rows)

    def _check(
        self, values: dict[str, Any], kwargs: dict[str, Any], settings: Settings
    ) -> tuple[list[Any], tuple[object, ...]]:
        """The request's rows, and a key that is equal for requests that can share a batch."""
        binder, arrays = self._map._binder, []
        kind: tuple[object, ...] = settings.sizes
        check_not_forked()
        # Plain loops, since a service spends much of its time here.
        for parameter in self._arrays:
            if (array := values.get(parameter.name)) is None:
                raise binder.missing(parameter.name)
            if type(array) is not np.ndarray:
                check_axis_names(self._recipe.parameters, values)
                array = binder.convert(parameter, array)
            arrays.append(array)
            kind += (type(array), array.shape, array.dtype)
        self._recipe.check_listener(settings.on_message)
        if kind not in self._checked or self._inouts or "out" in kwargs:
            self._check_fully(
                {p.name: a for p, a in zip(self._arrays, arrays, strict=True)}, kwargs, settings
            )
            if len(self._checked) > _MAX_KINDS:
                self._checked.clear()
            self._checked.add(kind)
        if self._has_scalars:
            kind += tuple(binder.pack_scalars(values).values())
        for parameter in self._whole:
            kind += (id(values[parameter.name]),)
        return arrays[: len(self._split)], kind

    def _check_fully(
        self, arrays: dict[str, Any], kwargs: dict[str, Any], settings: Settings
    ) -> None:
        signature = self._map._signature
        if signature.kind == "kernel" or signature.having(Role.SUM):
            raise TypeError(
                f"submit cannot keep callers apart in {signature}: "
                "it is a plain kernel, or has a sum"
            )
        if "out" in kwargs:
            raise TypeError("submit allocates its outputs, so it takes no out=")
        for name, array in arrays.items():
            parameter: Parameter = self._recipe.parameters[name]
            check_array(parameter, array)
            rank = len(parameter.extents) + len(parameter.element.tail)
            if parameter.role in SPLIT and (
                not isinstance(array, np.ndarray) or array.ndim != rank
            ):
                given = "a DeviceArray" if isinstance(array, Resident) else f"shape {array.shape}"
                raise ValueError(
                    f"submit takes one row of '{parameter}' in host memory, not {given}"
                )
        infer_shapes(
            self._recipe, {name: tuple(a.shape) for name, a in arrays.items()}, settings.extents, ()
        )

    def _new_group(
        self,
        key: object,
        values: dict[str, Any],
        rows: list[Any],
        settings: Settings,
        cancellations: int,
    ) -> _Group:
        parameters = self._recipe.parameters
        shared = {n: v for n, v in values.items() if parameters[n].role not in SPLIT | RETURNED}
        shapes, done = [row.shape for row in rows], self._scheduler.face.signal()
        group = self._open[key] = _Group(key, shared, shapes, settings, cancellations, done)
        self._queue.append(group)
        return group

    def _join(self, group: _Group, copies: list[bytes]) -> int:
        nbytes = sum(map(len, copies))
        group.nbytes += nbytes
        self._requests, self._bytes = self._requests + 1, self._bytes + nbytes
        group.rows.append(copies)
        return len(group.rows) - 1

    def _answer(self, group: _Group, task: int, rows: list[Any]) -> Any:
        if group.error and (
            task in group.unfinished or not isinstance(group.error, TaskError | Cancelled)
        ):
            if isinstance(group.error, Cancelled):  # the run's own has everybody's outputs
                raise Cancelled(f"this submit to '{self._map.function.name}' was cancelled")
            raise group.error.with_traceback(None)
        # Copies, since a view would let the caller reach the other rows.
        if len(group.outputs) == 1:
            result = group.outputs[0][task].copy()
        else:
            result = tuple(output[task].copy() for output in group.outputs) or None
        if task in group.failures:
            errors = KernelErrors(np.zeros(1, np.int64), np.array([group.failures[task]], np.int32))
            raise task_error(self._recipe, errors, None)
        for position, changed in group.changed:
            rows[position][...] = changed[task]
        return result

    async def _pump(self, extra: bool) -> None:
        with self._lock:
            if self._pumps >= _IN_FLIGHT and not extra:
                return
            self._pumps += 1
        while True:
            with self._lock:
                if not self._queue:
                    self._pumps -= 1
                    return
                group = self._queue.popleft()
                del self._open[group.key]
                self._requests -= len(group.rows)
                self._bytes -= group.nbytes
            try:
                await self._run(group)
            except BaseException as error:  # a callback's, such as SystemExit, is for the callers
                group.error, group.unfinished = error, set(range(len(group.rows)))
            group.done.set()
            if self._queue:  # small groups run without a wait, and must not hog the event loop
                await trio.lowlevel.cancel_shielded_checkpoint()

    async def _run(self, group: _Group) -> None:
        map, scheduler = self._map, self._scheduler
        requests = list(group.rows)
        live = [rows for rows in requests if rows is not None]
        group.places = (np.cumsum([rows is not None for rows in requests]) - 1).tolist()
        if group.cancellations != map._cancellations or scheduler.aborting:
            raise Cancelled("cancelled before it began")
        if not live:
            return
        values = dict(group.shared)
        for position, (parameter, shape) in enumerate(zip(self._split, group.shapes, strict=True)):
            joined = bytearray().join([rows[position] for rows in live])
            values[parameter.name] = np.frombuffer(joined, parameter.element.dtype).reshape(
                len(live), *shape
            )
        first, self._submitted = self._submitted, self._submitted + len(live)
        job = map._binder.bind(values, group.settings.sizes, len(live), None, first)
        job.clear = True
        group.outputs = [values[p.name] for p in map._signature.outputs]
        group.changed = [(at, values[self._split[at].name]) for at in self._inouts]
        for output in group.outputs:
            output.view(np.uint8).fill(0)
        # One caller's failure must not hold up the others.
        settings = (
            attrs.evolve(group.settings, fail_fast=False)
            if group.settings.fail_fast
            else group.settings
        )
        execution = map._execution(job, settings)
        try:
            if run := group.context.run(map._try_shortcut, execution):
                run.seen = True
                scheduler.start(run)
                await run.ended.wait()
                run.result()
        except (TaskError, Cancelled) as error:
            if error is execution.ledger.error:  # a callback's, from some other run
                raise RuntimeError(f"a callback failed: {error}") from error
            errors = execution.ledger.kernel_errors
            group.error, tasks = error, (errors.tasks - first).tolist()
            group.failures = dict(zip(tasks, errors.codes.tolist(), strict=True))
            group.unfinished = {task for left in execution.ledger.waiting for task in left}
