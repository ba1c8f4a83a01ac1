"""Notices the small calls that keep coming, and answers them from replays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import attrs
import numpy as np
import trio

from pxl.data.arrays import HostArray
from pxl.errors import DeviceError
from pxl.functions.function import name_arguments
from pxl.opencl.batches import DriverError
from pxl.opencl.drivers import device_error
from pxl.opencl.memory import OutputPool
from pxl.opencl.programs import ProgramCache
from pxl.opencl.replays import Replay, can_replay
from pxl.planning.ledger import Ledger
from pxl.planning.pace import BATCH_SECONDS
from pxl.profiling.events import Kind, Row
from pxl.profiling.recorder import Account, Pattern, Recorder
from pxl.runtime.eligibility import POLL_SECONDS
from pxl.runtime.execution import Execution, run_ids

CALLS_TO_EARN = 8
MAX_REPLAYS = 64

_OPTIONS = ("tasks", "first_task", "local_size")


def call_key(owner: object, values: Sequence[Any], names: Sequence[str]) -> tuple[Any, ...] | None:
    """Equal for calls that pass all the same checks. None if that cannot be told at a glance."""
    key = [owner, *names]
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            key += (value.shape, value.strides, value.dtype, value.flags.num)
        elif kind is float or kind is int or isinstance(value, np.number):
            key.append(float)  # a scalar, which a replay checks itself
        elif (held := getattr(value, "_held", None)) is not None and not held.copies:
            key.append((held.device, held.shape, held.dtype))
        else:
            return None
    for name in names:
        if name in _OPTIONS:
            option = values[len(values) - len(names) + names.index(name)]
            if type(option) is not int:
                return None
            key.append(option)
    return tuple(key)


@attrs.define(eq=False)
class Repeat:
    """A replay, and what the runtime keeps with it."""

    key: object
    replay: Replay
    pattern: Pattern
    ledger: Ledger
    """Of an earlier such call, and so of every one."""
    apart: list[tuple[int, int]]
    """The places of arrays that must not overlap."""
    run: int = 0
    began: float = 0.0


class Repeats:
    """A Repeat is taken out while it is in use, so each has one caller at a time."""

    def __init__(
        self, recorder: Recorder, pool: OutputPool, programs: ProgramCache, blocks: bool
    ) -> None:
        self._recorder, self._pool, self._programs, self._blocks = recorder, pool, programs, blocks
        self._ready: dict[object, Repeat] = {}
        self._seen: dict[object, int] = {}
        self.in_use: set[Repeat] = set()

    def clear(self) -> None:
        # New dicts, so that a replay that is being made or is in use does not come back.
        self._ready, self._seen = {}, {}

    def note(
        self, key: object, execution: Execution, values: list[Any], names: Sequence[str]
    ) -> Callable[[], Any] | None:
        """Counts a call that took the shortcut. Returns a task to run if it has earned a replay."""
        if len(self._seen) > 16 * MAX_REPLAYS:
            self._seen = {}
        count = self._seen[key] = self._seen.get(key, 0) + 1
        job, (route,), account = execution.job, execution.routes.values(), execution.account
        if count != CALLS_TO_EARN or not account or not can_replay(job, route):
            return None
        positional = len(values) - len(names)
        named = {n: positional + k for k, n in enumerate(names) if n not in _OPTIONS}
        places = name_arguments(job.plan.recipe.signature, range(positional), named)
        arrays = [operand for operand in job.plan.operands if operand.name in places]
        for operand in arrays:
            array = job.arrays[operand.name]
            if isinstance(array, HostArray) and array.array is not values[places[operand.name]]:
                return None  # it had to be converted, which takes checks that the key leaves out
        pairs = itertools.combinations(arrays, 2)
        apart = [(places[a.name], places[b.name]) for a, b in pairs if a.writes or b.writes]
        ready, ledger, given = self._ready, execution.ledger, len(values)

        async def make() -> None:
            try:
                replay = await trio.to_thread.run_sync(Replay, job, route, places, given)
            except DeviceError:
                return  # such calls only stay slower
            for oldest in list(ready)[: max(len(ready) + 1 - MAX_REPLAYS, 0)]:
                ready.pop(oldest, None)
                self._seen.pop(oldest, None)
            ready[key] = Repeat(key, replay, _pattern(replay, account), ledger, apart)

        return make

    def take(self, key: object, values: list[Any]) -> Repeat | None:
        """The Repeat for this call, if there is one. `give_back` must follow."""
        if (repeat := self._ready.pop(key, None)) is None:
            return None
        for first, second in repeat.apart:
            a, b = values[first], values[second]
            if a is b or (type(a) is type(b) is np.ndarray and np.may_share_memory(a, b)):
                self._ready[key] = repeat
                return None
        return repeat

    def start(self, repeat: Repeat, values: list[Any]) -> bool:
        """Makes the call. False if the device is still at it, and `finish` must be called."""
        replay = repeat.replay
        repeat.run, repeat.began = next(run_ids), perf_counter()
        for operand in replay.allocated:
            values.append(self._pool.empty(operand.shape, operand.dtype, operand.alignment))
        try:
            replay.start(values)
            # On a CPU, polling would take a core from the kernel.
            waits = replay.inline or (self._blocks and replay.cluster.kind == "cpu")
            late = not waits and not replay.poll(perf_counter() + POLL_SECONDS)
        except DriverError as error:
            raise device_error("running a batch", error) from error
        if late and not self._blocks:
            return False
        self.finish(repeat, values, late)
        return True

    def finish(self, repeat: Repeat, values: list[Any], late: bool) -> None:
        try:
            repeat.replay.finish(values, late)
        except DriverError as error:
            raise device_error("running a batch", error) from error
        if not repeat.replay.failed:
            self._recorder.repeat(repeat.pattern, repeat.began, perf_counter())
            self._programs.hits += 1

    def give_back(self, repeat: Repeat, worked: bool) -> None:
        repeat.replay.end(not worked)
        if worked and perf_counter() - repeat.began < BATCH_SECONDS and repeat.key in self._seen:
            self._ready[repeat.key] = repeat
        else:  # the usual path must learn the new pace
            self._seen.pop(repeat.key, None)


def _pattern(replay: Replay, account: Account) -> Pattern:
    # The device's own timestamps would cost more than the call, so all of it counts as kernel.
    where, count = replay.cluster.index, replay.count
    rows: list[Row] = [
        (Kind.RUN, 0, -1, -1, 0, 1, count, 0),
        (Kind.BATCH, 0, where, -1, 0, 1, count, 0),
        (Kind.KERNEL, 0, where, -1, 0, 1, 0, 0),
    ]
    if replay.uploaded or replay.downloaded:
        rows.append((Kind.UPLOAD, 0, where, -1, 0, 0, 0, replay.uploaded))
        rows.append((Kind.DOWNLOAD, 0, where, -1, 1, 1, 0, replay.downloaded))
    return Pattern(account, rows)
