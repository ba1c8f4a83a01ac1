"""Gathers concurrent `submit`s into groups, each of which is one run.

A group takes its place in the order as soon as its first request opens it, and takes in more until
its turn comes. It waits for the group before last, so groups grow only while the device is busy,
and nothing ever waits on a timer.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler.extents import Sizes
from pxl.compiler.signature import SPLIT, Role
from pxl.data.arguments import check_array
from pxl.data.arrays import Resident, address
from pxl.data.stores import Store
from pxl.engine import waiting
from pxl.engine.binding import Binding
from pxl.engine.call import Call
from pxl.engine.callbacks import calling_run
from pxl.engine.intake import Intake
from pxl.engine.order import follow
from pxl.engine.run import Touch
from pxl.engine.settings import Settings
from pxl.engine.signals import Signal
from pxl.errors import Cancelled, TaskError
from pxl.functions.failures import task_error
from pxl.functions.shapes import infer_shapes
from pxl.planning.binder import Binder
from pxl.planning.ledger import COMPLETED, QUEUED, Ledger

MAX_REQUESTS = 4096
MAX_BYTES = 64 << 20
"""The bounds of what waits in open groups. Past either, callers wait."""

_MAX_KINDS = 1024


@attrs.define(eq=False)
class _Request:
    values: list[Any]
    """The caller's arguments, by position."""
    copies: list[bytes] | None = None
    """Of its row of each split input. None while an earlier run has yet to write them."""
    task: int = -1
    is_withdrawn: bool = False


class Group(Call):
    """Requests whose rows have the same shapes, and whose other arguments are the same."""

    __slots__ = ("_done", "_gatherer", "_sizes", "_values", "key", "nbytes", "requests", "touched")
    passes_failure_on = False  # one caller's failure is no reason to fail another

    def __init__(
        self, gatherer: Gatherer, key: object, values: list[Any], sizes: Sizes, settings: Settings
    ):
        binding = gatherer.binding
        no_job: Any = None  # until its turn
        where = (binding.clusters, settings, binding.account)
        Call.__init__(self, binding.engine, no_job, Ledger(0), *where)
        self._gatherer, self.key, self._values, self._sizes = gatherer, key, values, sizes
        self.requests: list[_Request] = []
        self.touched: list[Touch] = []
        self.nbytes = 0
        self._done: Signal | None = None

    def touches(self) -> Sequence[Touch]:
        return self.touched

    def take_turn(self) -> None:
        gatherer, values = self._gatherer, self._values.copy()
        live: list[list[bytes]] = []
        gatherer.close_group(self)
        for request in self.requests:
            if not request.is_withdrawn:
                request.task = len(live)
                live.append(request.copies or gatherer.copy_rows(request.values))
        if not live:
            self.ledger.stop()
            return
        for index, (position, dtype) in enumerate(gatherer.split):
            joined = bytearray().join(map(operator.itemgetter(index), live))
            values[position] = np.ndarray(
                (len(live), *request.values[position].shape), dtype, joined
            )
        binding, first = gatherer.binding, gatherer.intake.next_task
        tasks = None if gatherer.split else (len(live),)
        job = self.job = gatherer.binder.bind(values, self._sizes, tasks)
        job.first_task = first
        job.clears_scratch = True
        if job.plan.needs_checks:
            self.clusters = binding.clusters_for(job)
        self.ledger.set_tasks(len(live), first)
        self.account.latest, gatherer.intake.next_task = (self.id, self.ledger), first + len(live)
        Call.take_turn(self)

    def end(self) -> None:
        if not self.job:
            self._gatherer.close_group(self)
            super(Call, self).end()
            return
        Call.end(self)
        # Here, so that the runs that wait for these rows find them written.
        for position in self._gatherer.changed:
            for request in self.requests:
                if not request.is_withdrawn and self._error_for(request) is None:
                    request.values[position][...] = self.job.given[position][request.task]

    def signal(self) -> Signal:
        """Under the lock: one that is set at its end. All who wait share it."""
        if self._done is None:
            self._done = self.engine.face.signal()
            if not self.has_ended:  # or nothing would break this cycle
                self.watchers += ((lambda: self.has_ended, self._done),)
        if self.has_ended:
            self._done.set()
        return self._done

    def answer(self, request: _Request) -> Any:
        if self.error and (error := self._error_for(request)):
            if self.cause:
                with self.engine.scheduler.lock:
                    self.engine.scheduler.unseen.receive(self)
            raise error
        # Copies, since a view would let the caller reach the other rows.
        if type(outputs := self.job.outputs) is tuple:
            return tuple(output[request.task].copy() for output in outputs)
        return None if outputs is None else outputs[request.task].copy()

    def _error_for(self, request: _Request) -> BaseException | None:
        ledger, recipe = self.ledger, self._gatherer.binder.recipe
        if ledger.status is COMPLETED:
            return None
        if isinstance(error := ledger.error, TaskError | Cancelled):  # from some other run
            wrapped = RuntimeError(f"a callback failed: {error}")
            wrapped.__cause__ = error
            return wrapped
        if error:
            return error.with_traceback(None)
        # The run's own error holds everybody's outputs.
        if request.task < 0 or any(request.task in left for left in ledger.waiting):
            return Cancelled(f"this submit to '{recipe.signature.name}' was cancelled")
        for part in ledger.failures:
            at = part.tasks.searchsorted(task := ledger.first_task + request.task)
            if at < len(part) and part.tasks[at] == task:
                own = attrs.evolve(part[at : at + 1], tasks=np.zeros(1, np.int64))
                return task_error(recipe, own, None)
        return None


class Gatherer:
    """For one Map and one set of types.

    While callers wait for room it is a `Feed`, for `cancel` to find.
    """

    def __init__(self, binding: Binding, binder: Binder, intake: Intake) -> None:
        self.binder, self.intake = binder, intake
        self.binding, self.account, self._scheduler = binding, binding.account, binding.scheduler
        positions, signature = binder.recipe.positions, binder.recipe.signature
        split = signature.having(Role.IN, Role.INOUT)
        whole = [p for p in binder.recipe.parameters.values() if p.role is Role.WHOLE]
        self._arrays = [(positions[p.name], p, p.role is Role.WHOLE) for p in (*split, *whole)]
        self.split = [(positions[p.name], p.element.dtype) for p in split]
        self.changed = [positions[p.name] for p in split if p.role is Role.INOUT]
        self.outputs = [positions[p.name] for p in signature.outputs]
        self._recent: list[weakref.ref[Group]] = []
        self._kinds: dict[object, object] = {}
        """A token for each set of shapes and types that has passed the checks."""
        self._cancellations = self._blocked = 0

    async def submit(
        self, given: list[Any], sizes: Sizes, settings: Settings, has_out: bool
    ) -> Any:
        scheduler, face = self._scheduler, self.binding.face
        face.check_loop()
        values, key = self._check(given, sizes, settings, has_out)
        request, caller, opened = _Request(values), calling_run(), None
        try:
            while True:
                with scheduler.lock:
                    if scheduler.closing:
                        scheduler.check_open()
                    # All other groups may be waiting for callbacks, so a callback waits for none.
                    if self._has_room() or caller:
                        group = None if caller else self._joinable(key, settings)
                        is_free = True
                        if group is None or self.changed or scheduler.order.writes:
                            is_free = scheduler.is_free(touches := self._touches(values))
                            if group is None or not is_free:
                                group = opened = Group(self, key, values, sizes, settings)
                                self._open_group(group, touches, is_free and not caller, not caller)
                            elif self.changed:
                                group.touched += touches
                                scheduler.order.add(group, touches)
                        self._join(group, request, is_free)
                        done = None if opened else group.signal()
                        break
                await self._wait_for_room()
            if opened:
                if not face.blocks:
                    await face.checkpoint()  # so that the tasks that are ready to run can join it
                scheduler.start(group, face.blocks)
                opened = None
            if caller:
                await waiting.wait(scheduler, group)
            elif not group.has_ended:
                if done is None:
                    with scheduler.lock:
                        done = group.signal()
                await done.wait()
        except BaseException:
            with scheduler.lock:
                request.is_withdrawn = True
            if opened:  # the others in it still want their answers
                face.post(functools.partial(scheduler.recover, opened))
            raise
        return group.answer(request)

    def _joinable(self, key: object, settings: Settings) -> Group | None:
        if settings.stream and settings.stream._joined != self.intake.stream_length:
            self.intake.open.clear()  # another run has come between, and no request may pass it
        group = self.intake.open.get(key)
        return None if group is None or group.ledger.stopping else group

    def _open_group(self, group: Group, touches: list[Touch], is_shared: bool, waits: bool) -> None:
        if group.settings.has_callbacks:
            self.binding.listen_to(group)
            group.reports_to_caller = True
        group.touched = touches
        self._scheduler.register(group)
        if waits:
            if len(self._recent) > 1 and (earlier := self._recent[0]()):
                follow(group, earlier)
            self._recent = [*self._recent[-1:], weakref.ref(group)]
        if is_shared:
            self.intake.open[group.key] = group
            self.intake.stream_length = group.stream._joined if group.stream else 0

    def _join(self, group: Group, request: _Request, is_free: bool) -> None:
        nbytes = 0
        if is_free:
            request.copies = self.copy_rows(request.values)
            nbytes = sum(map(len, request.copies))
        group.requests += [request]
        group.nbytes += nbytes
        self.intake.waiting_requests += 1
        self.intake.waiting_bytes += nbytes

    def copy_rows(self, values: list[Any]) -> list[bytes]:
        copies = []
        for position, dtype in self.split:
            row = values[position]
            copies.append((row if row.dtype is dtype else row.astype(dtype)).tobytes())
        return copies

    def _touches(self, values: list[Any]) -> list[Touch]:
        touches = [(p.name, values[at], True, p.role is Role.INOUT) for at, p, _ in self._arrays]
        for position, scalar in self.binder.scalars:
            # A copy that `_check` has made lies in bytes.
            if isinstance(array := values[position], Resident) or (
                isinstance(array, np.ndarray) and not isinstance(array.base, bytes)
            ):
                touches.append((scalar.parameter.name, array, True, False))
        return touches

    def close_group(self, group: Group) -> None:
        """Under the lock: no more requests can join it."""
        if group.key is not None:
            count, key = len(group.requests), group.key
            if self.intake.open.get(key) is group:
                del self.intake.open[key]
            group.key = None
            self.intake.waiting_requests -= count
            self.intake.waiting_bytes -= group.nbytes

    def _has_room(self) -> bool:
        return self.intake.waiting_requests < MAX_REQUESTS and self.intake.waiting_bytes < MAX_BYTES

    async def _wait_for_room(self) -> None:
        scheduler, cancellations = self._scheduler, self._cancellations
        with scheduler.lock:
            groups = (run for run in scheduler.runs if type(run) is Group)
            own = (g for g in groups if g.account is self.account and g.ledger.status is QUEUED)
            if self._has_room() or (oldest := next(own, None)) is None:
                return
            done = oldest.signal()
            self._blocked += 1
            scheduler.feeds.add(self)
        try:
            await done.wait()
        finally:
            with scheduler.lock:
                self._blocked -= 1
                if not self._blocked:
                    scheduler.feeds.discard(self)
        if cancellations != self._cancellations:
            raise Cancelled(f"this submit to '{self.binding.signature.name}' was cancelled")

    def stop(self, closing: bool) -> None:
        self._cancellations += not closing

    async def close(self) -> None:
        pass

    def _check(
        self, given: list[Any], sizes: Sizes, settings: Settings, has_out: bool
    ) -> tuple[list[Any], object]:
        """The request's values, and a key that is equal for those that can share."""
        binder, values = self.binder, given.copy()
        kind: tuple[object, ...] = sizes
        shared: tuple[object, ...] = (id(settings),)
        # Plain loops, since a service spends much of its time here.
        for position, parameter, is_whole in self._arrays:
            if type(array := given[position]) is not np.ndarray:
                binder.check_axis_names(given)
                array = values[position] = binder.convert(parameter, array)
                kind += (type(array),)
                shared += (_identity(given[position], array),) if is_whole else ()
            elif is_whole:
                shared += (id(array),)
            kind += (array.shape, array.dtype)
        if self.binding.has_channels:
            self.binding.signature.check_listener(settings.on_message)
        if (token := self._kinds.get(kind)) is None or self.changed or has_out:
            self._check_fully(
                {p.name: values[at] for at, p, _ in self._arrays}, dict(sizes), has_out
            )
            if len(self._kinds) > _MAX_KINDS:
                self._kinds.clear()
            token = self._kinds.setdefault(kind, object())
        for position, scalar in binder.scalars:
            if (value := given[position]) is None:
                raise binder.missing(scalar.parameter)
            is_number = type(value) is float or type(value) is int
            if not is_number and (array := binder.unread_scalar(scalar, value)) is not None:
                values[position] = array
                shared += (id(array),)
                continue
            shared += (packed := scalar.pack(value),)
            if not is_number:  # its owner may change it, while others in the group rely on it
                element = scalar.parameter.element
                values[position] = np.ndarray(element.tail, element.dtype, packed)  # type: ignore[arg-type]
        for position in self.outputs:
            values[position] = None
        return values, (token, shared)

    def _check_fully(self, arrays: dict[str, Any], extents: dict[str, int], has_out: bool) -> None:
        recipe, signature = self.binder.recipe, self.binder.recipe.signature
        if signature.kind == "kernel" or signature.having(Role.SUM):
            raise TypeError(
                f"submit cannot keep callers apart in {signature}: "
                "it is a plain kernel, or has a sum"
            )
        if not recipe.has_independent_rows(extents):
            raise TypeError(
                f"submit cannot keep callers apart in {signature}: it uses the size or the index "
                "of its leading axis, which would be the batch's. Call the Map directly"
            )
        if has_out:
            raise TypeError("submit allocates its outputs, so it takes no out=")
        for name, array in arrays.items():
            parameter = recipe.parameters[name]
            check_array(parameter, array)
            rank = len(parameter.extents) + len(parameter.element.tail)
            if parameter.role in SPLIT and (
                not isinstance(array, np.ndarray) or array.ndim != rank
            ):
                given = "a DeviceArray" if isinstance(array, Resident) else f"shape {array.shape}"
                raise ValueError(
                    f"submit takes one row of '{parameter}' in host memory, not {given}"
                )
        shapes = {name: tuple(array.shape) for name, array in arrays.items()}
        infer_shapes(recipe, shapes, extents, ())


def _identity(given: Any, array: Any) -> object:
    """Equal for `whole` arguments that surely hold the same values, while a group keeps one."""
    if isinstance(given, list | tuple):
        return array.tobytes()
    if isinstance(array, np.ndarray):  # a new view of the same memory
        return address(array), array.strides
    return id(array.source if isinstance(array, Store) else array)
