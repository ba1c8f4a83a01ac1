"""Collects events from every thread, and folds them into statistics and profiles in bulk."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from pxl.planning.ledger import Ledger
from pxl.profiling.events import RECORD, Kind, Records, Row
from pxl.profiling.profile import Profile
from pxl.profiling.stats import Stats, Tally

_FOLD_AT = 512
_FOLD_UNTIMED_AT = 3 * 2048

Untimed: TypeAlias = tuple[int, int, int, int]
"""A kind of small run: its cluster, its tasks, and its bytes up and down."""


class Account:
    """The statistics and the profile of one Map, or of a whole runtime."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self.name, self._recorder = name, recorder
        self.latest: tuple[int, Ledger] | None = None
        """The id and the ledger of its newest run. The run itself would keep its arrays alive."""
        self.tally = Tally(recorder.cluster_names)
        self.profile = Profile(recorder.cluster_names, recorder.fold, recorder.on_profiling)

    def record(self, rows: list[Row], ending: str | None = None) -> None:
        """Notes events, and the status of a run if they end one."""
        recorder = self._recorder
        recorder.pending.append((self, rows, ending))
        if len(recorder.pending) >= _FOLD_AT:
            recorder.fold(waits=False)

    def untimed(self, kind: Untimed, ending: str = "completed") -> UntimedRuns:
        """Under the runtime's lock: where to note such runs."""
        key = (self, kind, ending)
        return self._recorder.untimed.get(key) or UntimedRuns(self._recorder, key)


class UntimedRuns:
    """Runs of one batch that differ only in their times. Profiles get none, as they time all."""

    def __init__(self, recorder: Recorder, key: tuple[Account, Untimed, str]) -> None:
        self._recorder, self.key = recorder, key
        self.times: list[float] = []

    def add(self, began: float, ended: float, kernel: float) -> None:
        """Under the runtime's lock: notes one, at a tenth of the cost of `Account.record`."""
        if not (times := self.times):
            self._recorder.untimed[self.key] = self
            self._recorder.unfolded.append(self)
        times += (began, ended, kernel)
        if len(times) >= _FOLD_UNTIMED_AT or len(self._recorder.unfolded) >= _FOLD_AT:
            self._recorder.fold(waits=False)


class Recorder:
    """`lock` is the runtime's. `on_profiling` is called when any profile is enabled."""

    def __init__(
        self, cluster_names: Sequence[str], lock: threading.RLock, on_profiling: Callable[[], None]
    ) -> None:
        self.on_profiling = on_profiling
        self.cluster_names, self._runtime_lock = cluster_names, lock
        self.pending: collections.deque[tuple[Account, list[Row], str | None]] = collections.deque()
        self.untimed: dict[object, UntimedRuns] = {}
        self.unfolded: list[UntimedRuns] = []
        self._folding = threading.Lock()
        self.overall = Account(self, "")
        self.unlisted = Account(self, "transfer")
        """For work that is no Map's. The runtime counts its events, but not as runs."""

    def fold(self, waits: bool = True) -> None:
        if waits or not self._folding.locked():
            with self._runtime_lock:
                untimed = [(runs.key, runs.times) for runs in self.unfolded]
                for runs in self.unfolded:
                    runs.times = []
                self.untimed, self.unfolded = {}, []
            with self._folding:
                self._fold(untimed)

    def _fold(self, untimed: list[tuple[tuple[Account, Untimed, str], list[float]]]) -> None:
        grouped: dict[Account, list[Row]] = {}
        endings: collections.Counter[tuple[Account, str | None]] = collections.Counter()
        for _ in range(len(self.pending)):
            account, rows, ending = self.pending.popleft()
            grouped.setdefault(account, []).extend(rows)
            endings[account, ending] += 1
        parts = [(account, np.array(rows, RECORD)) for account, rows in grouped.items()]
        for account, records in parts:
            account.profile.add(records, account.name)
            self.overall.profile.add(records, account.name)
        for (account, kind, ending), times in untimed:
            endings[account, ending] += len(times) // 3
            parts.append((account, _untimed_records(kind, times)))
        for (account, ending), count in endings.items():
            if ending and account is not self.unlisted:
                account.tally.endings[ending] += count
                self.overall.tally.endings[ending] += count
        # A tally skips time that it has passed, so each gets all its records at once.
        tallied: dict[Account, list[Records]] = {}
        for account, records in parts:
            for each in (account, self.overall):
                tallied.setdefault(each, []).append(records)
        tallied.pop(self.unlisted, None)
        for account, some in tallied.items():
            account.tally.add(some[0] if len(some) == 1 else np.concatenate(some))

    def stats(self, account: Account, builds: int, cache_hits: int) -> Stats:
        self.fold()
        with self._folding:
            return account.tally.snapshot(builds, cache_hits)


def _untimed_records(kind: Untimed, times: list[float]) -> Records:
    cluster, tasks, uploaded, downloaded = kind
    began, ended, kernel = np.array(times).reshape(-1, 3).T
    launched = np.maximum(ended - kernel, began)
    events = [
        (Kind.RUN, -1, began, ended, tasks, 0),
        (Kind.BATCH, cluster, began, ended, tasks, 0),
        (Kind.KERNEL, cluster, launched, ended, 0, 0),
        *([(Kind.UPLOAD, cluster, launched, launched, 0, uploaded)] if uploaded else []),
        *([(Kind.DOWNLOAD, cluster, ended, ended, 0, downloaded)] if downloaded else []),
    ]
    records = np.zeros((len(events), len(began)), RECORD)
    for some, values in zip(records, events, strict=True):
        for field, value in zip(
            ("kind", "cluster", "start", "end", "tasks", "nbytes"), values, strict=True
        ):
            some[field] = value
    return records.reshape(-1)
