"""The state of one run. It is pure: the caller supplies the lock, the device and the waiting.

The rules:

- Every task is in exactly one place: waiting, in a claimed batch, or done.
- A claimed batch is either committed, which counts its tasks, sums, messages and failures
  together, or returned, which counts nothing.
- Once a run is cancelled or has failed, no batch can be claimed.
- A run ends once, and only when no batch is claimed.
"""

from __future__ import annotations

import bisect
import enum
import operator
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.errors import KernelErrors
from pxl.planning.sums import combined

Sums: TypeAlias = Mapping[str, NDArray[Any] | None]
"""Wide totals by name. None for one that a run's only batch has left in place on the device."""

_NO_SUMS: Sums = MappingProxyType({})

MAX_UNREAD = 4
"""So many batches' messages may wait for `on_message` before the run pauses."""


class Status(enum.Enum):
    """Where a run stands. The last three are final."""

    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value


# Looking a member up on its class takes longer than most of a Ledger's methods do.
QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED = Status


@attrs.frozen
class Progress:
    """How many tasks a run has, how many it has sent to a device, and how many are done."""

    total: int
    issued: int
    done: int
    run_id: int = attrs.field(default=0, eq=False, repr=False)


@attrs.frozen(eq=False)
class Messages:
    """What one batch emitted on one channel, sorted by task."""

    name: str
    tasks: NDArray[np.int64]
    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.tasks)


@attrs.define(eq=False)
class Outcome:
    """What a batch gives besides its rows."""

    sums: Sums = _NO_SUMS
    messages: Sequence[Messages] = ()
    failures: KernelErrors | None = None


class Ledger:
    """Each change ends with assignments that have no call between them.

    Python raises `KeyboardInterrupt` only at calls and loops, so it never leaves one half made.
    """

    __slots__ = (
        "_done",
        "_failed_fast",
        "done",
        "error",
        "fail_fast",
        "failures",
        "first_task",
        "in_flight",
        "is_final",
        "issued",
        "status",
        "stopping",
        "sums",
        "total",
        "unread",
        "waiting",
    )

    def __init__(self, total: int, first_task: int = 0, fail_fast: bool = False) -> None:
        self.total, self.first_task, self.fail_fast = total, first_task, fail_fast
        self.waiting: tuple[range, ...] = (range(total),) if total else ()
        self.status = QUEUED
        self.issued = self.done = self.in_flight = 0
        self.stopping = self.is_final = self._failed_fast = False
        self.error: BaseException | None = None
        self.sums: Sums = _NO_SUMS
        self.failures: tuple[KernelErrors, ...] = ()
        self.unread: tuple[Messages, ...] = ()
        self._done: tuple[range, ...] = ()

    def set_tasks(self, total: int, first_task: int) -> None:
        """For a run that learns how many tasks it has only when its turn comes."""
        waiting = (range(total),) if total else ()
        self.total, self.first_task, self.waiting = total, first_task, waiting

    @property
    def can_claim(self) -> bool:
        return bool(self.waiting) and not self.stopping and len(self.unread) < MAX_UNREAD

    @property
    def is_quiet(self) -> bool:
        """Whether no batch is running, and none ever will."""
        return not self.in_flight and (self.stopping or not self.waiting)

    @property
    def done_ranges(self) -> list[range]:
        return [range(r.start + self.first_task, r.stop + self.first_task) for r in self._done]

    @property
    def kernel_errors(self) -> KernelErrors:
        return KernelErrors.joined(sorted(self.failures, key=lambda part: part.tasks[0]))

    def progress(self, run_id: int = 0) -> Progress:
        # First, so that a reader without the lock never sees more done than issued.
        done = self.done
        return Progress(self.total, self.issued, done, run_id)

    def claim(self, size: int) -> range:
        """Takes up to `size` consecutive tasks."""
        if not self.can_claim:
            raise RuntimeError("this run has no batch to give")
        batch, waiting = self.waiting[0], self.waiting[1:]
        if size < (count := len(batch)):
            batch, waiting, count = batch[:size], (batch[size:], *waiting), size
        self.waiting = waiting
        self.issued += count
        self.in_flight += 1
        return batch

    def claim_all(self) -> None:
        """For a run that has just had its turn, with none of its tasks done."""
        self.waiting, self.issued, self.in_flight = (), self.total, 1

    def give_back(self, batch: range) -> None:
        self.waiting, self.issued = _merged(self.waiting, batch), self.issued - len(batch)
        self.in_flight -= 1

    def commit(self, batch: range, outcome: Outcome | None = None) -> None:
        ranges, count = _merged(self._done, batch) if self._done else (batch,), len(batch)
        if outcome:
            sums, failures = outcome.sums, outcome.failures if outcome.failures else None
            if self.sums:
                sums = {name: combined(self.sums[name], part) for name, part in sums.items()}  # type: ignore[arg-type]
            self.sums = sums
            self.unread = (*self.unread, *outcome.messages)
            if failures is not None:
                self.failures += (failures,)
                if self.fail_fast:
                    self.stopping = self._failed_fast = True
        self._done = ranges
        self.done += count
        self.in_flight -= 1

    def take_messages(self) -> Messages:
        """The oldest of the `unread`."""
        oldest, self.unread = self.unread[0], self.unread[1:]
        return oldest

    def stop(self, error: BaseException | None = None) -> None:
        """Cancels the run or, given an error, fails it. Too late once it has ended."""
        if not self.is_final:
            self.stopping = True
            self.error = self.error or error

    def end(self) -> Status:
        if self.is_final or self.in_flight or (self.waiting and not self.stopping):
            raise RuntimeError(
                f"a run that is {self.status} with {self.in_flight} batches out cannot end"
            )
        if self.error is not None:
            status = FAILED
        elif self.status is QUEUED or (self.waiting and not self._failed_fast):
            status = CANCELLED
        else:
            status = FAILED if self.failures else COMPLETED
        self.status, self.is_final = status, True
        return status

    def continued(self, fail_fast: bool) -> Ledger:
        """The ledger of a run that does what this one left, from all that it committed."""
        if not self.is_final:
            raise RuntimeError(f"a run that is still {self.status} cannot be resumed")
        ledger = Ledger(self.total, self.first_task, fail_fast)
        ledger.issued = ledger.done = self.done
        ledger.waiting, ledger._done = self.waiting, self._done
        ledger.sums = self.sums
        ledger.failures, ledger.unread = self.failures, self.unread
        return ledger


def _merged(ranges: tuple[range, ...], new: range) -> tuple[range, ...]:
    """Sorted `ranges` with `new` among them, joined to its neighbours."""
    low = high = bisect.bisect(ranges, new.start, key=_START)
    start, stop = new.start, new.stop
    if low and ranges[low - 1].stop == start:
        low -= 1
        start = ranges[low].start
    if high < len(ranges) and ranges[high].start == stop:
        stop = ranges[high].stop
        high += 1
    return (*ranges[:low], range(start, stop), *ranges[high:])


_START = operator.attrgetter("start")
