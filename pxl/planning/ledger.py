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
import collections
import enum
import operator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.errors import KernelErrors
from pxl.planning.sums import combined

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


@attrs.frozen(eq=False)
class Yield:
    """What a batch gives besides its rows."""

    sums: dict[str, NDArray[Any]] = attrs.field(factory=dict)
    messages: list[Messages] = attrs.field(factory=list)
    failures: KernelErrors | None = None


class Ledger:
    def __init__(self, total: int, first_task: int = 0, fail_fast: bool = False) -> None:
        self.total, self.first_task, self.fail_fast = total, first_task, fail_fast
        self.status = Status.QUEUED
        self.issued = self.done = self.in_flight = 0
        self.stopping = self._failed_fast = False
        self.error: BaseException | None = None
        self.waiting = [range(total)] if total else []
        self.sums: dict[str, NDArray[Any]] = {}
        self.failures: list[KernelErrors] = []
        self.unread: collections.deque[Messages] = collections.deque()
        self._done: list[range] = []

    @property
    def can_claim(self) -> bool:
        return bool(self.waiting) and not self.stopping and len(self.unread) < MAX_UNREAD

    @property
    def is_quiet(self) -> bool:
        """Whether no batch is running, and none ever will."""
        return not self.in_flight and (self.stopping or not self.waiting)

    @property
    def is_final(self) -> bool:
        return self.status is not Status.QUEUED and self.status is not Status.RUNNING

    @property
    def done_ranges(self) -> list[range]:
        return [range(r.start + self.first_task, r.stop + self.first_task) for r in self._done]

    @property
    def kernel_errors(self) -> KernelErrors:
        if not (parts := sorted(self.failures, key=lambda part: part.tasks[0])):
            return KernelErrors()
        return KernelErrors(
            np.concatenate([p.tasks for p in parts]), np.concatenate([p.codes for p in parts])
        )

    def progress(self, run_id: int = 0) -> Progress:
        # First, so that a reader without the lock never sees more done than issued.
        done = self.done
        return Progress(self.total, self.issued, done, run_id)

    def claim(self, size: int) -> range:
        """Takes up to `size` consecutive tasks."""
        if not self.can_claim:
            raise RuntimeError("this run has no batch to give")
        batch, rest = self.waiting[0][:size], self.waiting[0][size:]
        self.waiting[:1] = [rest] if rest else []
        self.issued += len(batch)
        self.in_flight += 1
        return batch

    def give_back(self, batch: range) -> None:
        _merge(self.waiting, batch)
        self.issued -= len(batch)
        self.in_flight -= 1

    def commit(self, batch: range, given: Yield | None = None) -> None:
        _merge(self._done, batch)
        self.done += len(batch)
        self.in_flight -= 1
        if given:
            for name, part in given.sums.items():
                self.sums[name] = combined(self.sums[name], part) if name in self.sums else part
            self.unread += given.messages
            if given.failures:
                self.failures.append(given.failures)
                if self.fail_fast:
                    self.stopping = self._failed_fast = True

    def stop(self, error: BaseException | None = None) -> None:
        """Cancels the run or, given an error, fails it. Too late once it has ended."""
        if not self.is_final:
            self.stopping = True
            self.error = self.error or error

    def end(self) -> Status:
        if self.is_final or not self.is_quiet:
            raise RuntimeError(
                f"a run that is {self.status} with {self.in_flight} batches out cannot end"
            )
        if self.error:
            self.status = Status.FAILED
        elif self.status is Status.QUEUED or (self.waiting and not self._failed_fast):
            self.status = Status.CANCELLED
        else:
            self.status = Status.FAILED if self.failures else Status.COMPLETED
        return self.status

    def continued(self, fail_fast: bool) -> Ledger:
        """The ledger of a run that does what this one left, from all that it committed."""
        if not self.is_final:
            raise RuntimeError(f"a run that is still {self.status} cannot be resumed")
        ledger = Ledger(self.total, self.first_task, fail_fast)
        ledger.issued = ledger.done = self.done
        ledger.waiting, ledger._done = list(self.waiting), list(self._done)
        ledger.sums = dict(self.sums)
        ledger.failures, ledger.unread = list(self.failures), self.unread.copy()
        return ledger


def _merge(ranges: list[range], new: range) -> None:
    """Adds `new` to sorted `ranges`, joining it to its neighbours."""
    low = high = bisect.bisect(ranges, new.start, key=_START)
    start, stop = new.start, new.stop
    if low and ranges[low - 1].stop == start:
        low -= 1
        start = ranges[low].start
    if high < len(ranges) and ranges[high].start == stop:
        stop = ranges[high].stop
        high += 1
    ranges[low:high] = [range(start, stop)]


_START = operator.attrgetter("start")
