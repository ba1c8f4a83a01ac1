"""Collects events from every thread, and folds them into statistics and profiles in bulk."""

from __future__ import annotations

import collections
import threading
from collections.abc import Sequence

import numpy as np

from pxl.profiling.events import RECORD, Records, Row
from pxl.profiling.profile import Profile
from pxl.profiling.stats import Stats, Tally

_FOLD_AT = 512


class Account:
    """The statistics and the profile of one Map, or of a whole runtime."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self.name = name
        self.tally = Tally(recorder.cluster_names)
        self.profile = Profile(recorder.cluster_names, recorder.fold)


class Pattern:
    """The events of a call that keeps repeating. Their times are shares of the call's, 0 to 1."""

    def __init__(self, account: Account, rows: list[Row]) -> None:
        self.account, self._records = account, np.array(rows, RECORD)
        self.times: list[float] = []
        """When each call that has not been folded began, and ended."""

    def take(self) -> tuple[int, Records]:
        count = len(self.times) // 2
        began, ended = np.array(self.times[: 2 * count]).reshape(count, 2, 1).swapaxes(0, 1)
        del self.times[: 2 * count]
        records = np.tile(self._records.view(np.uint8), (count, 1)).view(RECORD)
        for edge in ("start", "end"):
            records[edge] = began + records[edge] * (ended - began)
        return count, records.reshape(-1)


class Recorder:
    def __init__(self, cluster_names: Sequence[str]) -> None:
        self.cluster_names = cluster_names
        self._pending: collections.deque[tuple[Account | None, list[Row], str | None]] = (
            collections.deque()
        )
        self._patterns: set[Pattern] = set()
        self._lock = threading.Lock()
        self.overall = Account(self, "")

    def record(self, account: Account | None, rows: list[Row], ending: str | None = None) -> None:
        """Notes events, and the status of a run if they end one."""
        self._pending.append((account, rows, ending))
        if len(self._pending) >= _FOLD_AT and not self._lock.locked():
            self.fold()

    def repeat(self, pattern: Pattern, began: float, ended: float) -> None:
        """Notes a completed call, at a tenth of the cost of `record`."""
        pattern.times += (began, ended)
        self._patterns.add(pattern)
        if len(pattern.times) >= 4 * _FOLD_AT and not self._lock.locked():
            self.fold()

    def fold(self) -> None:
        with self._lock:
            grouped: dict[Account | None, list[Row]] = {}
            endings: collections.Counter[tuple[Account | None, str | None]] = collections.Counter()
            for _ in range(len(self._pending)):
                account, rows, ending = self._pending.popleft()
                grouped.setdefault(account, []).extend(rows)
                endings[account, ending] += 1
            parts = [(account, np.array(rows, RECORD)) for account, rows in grouped.items()]
            for account, records in parts:
                if account:
                    account.profile.add(records, account.name)
                self.overall.profile.add(records, account.name if account else "transfer")
            for _ in range(len(self._patterns)):  # no call repeats while a profile is on
                count, records = (pattern := self._patterns.pop()).take()
                endings[pattern.account, "completed"] += count
                parts.append((pattern.account, records))
            for (account, ending), count in endings.items():
                if account and ending:
                    account.tally.endings[ending] += count
                    self.overall.tally.endings[ending] += count
            # A tally skips time that it has passed, so each gets all its records at once.
            tallied: dict[Account, list[Records]] = {}
            for account, records in parts:
                for each in filter(None, (account, self.overall)):
                    tallied.setdefault(each, []).append(records)
            for account, some in tallied.items():
                account.tally.add(some[0] if len(some) == 1 else np.concatenate(some))

    def stats(self, account: Account, builds: int, cache_hits: int) -> Stats:
        self.fold()
        with self._lock:
            return account.tally.snapshot(builds, cache_hits)
