"""Profiles: the latest events, one by one."""

from __future__ import annotations

import abc
import collections
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from pxl.profiling.events import ON_DEVICE, Event, Kind, Records
from pxl.profiling.exports import export

_EPOCH = time.perf_counter()


class Profile:
    """The events of a Map or a Runtime since `enable_profiling`. When full, it drops the oldest."""

    def __init__(
        self,
        cluster_names: Sequence[str],
        refresh: Callable[[], None],
        on_enabled: Callable[[], None],
    ) -> None:
        self.cluster_names = cluster_names
        self._refresh, self._on_enabled = refresh, on_enabled
        self._lock = threading.Lock()
        self._parts: collections.deque[tuple[Records, str]] = collections.deque()
        self._kinds: list[Kind] = []
        self.enabled = False
        """Whether events are being added."""
        self._capacity = self._size = self._dropped = 0

    def enable(self, events: Literal["host", "device", "both"], capacity: int) -> None:
        if events not in ("host", "device", "both"):
            raise ValueError(f"events must be 'host', 'device' or 'both', not {events!r}")
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"capacity must be a positive number of events, not {capacity!r}")
        self._refresh()
        self._kinds = [
            k for k in Kind if events in ("both", "device" if k in ON_DEVICE else "host")
        ]
        self._capacity, self.enabled = capacity, True
        self._on_enabled()

    def disable(self) -> None:
        self._refresh()
        self.enabled = False

    def add(self, records: Records, function: str) -> None:
        if not self.enabled:
            return
        with self._lock:
            self._parts.append((records[np.isin(records["kind"], self._kinds)], function))
            self._size += len(self._parts[-1][0])
            while self._parts and (self._size > self._capacity or not len(self._parts[0][0])):
                oldest, name = self._parts.popleft()
                excess = min(max(self._size - self._capacity, 0), len(oldest))
                self._size -= excess
                self._dropped += excess
                if excess < len(oldest):
                    self._parts.appendleft((oldest[excess:].copy(), name))

    @property
    def dropped(self) -> int:
        """How many events were dropped to stay within the capacity."""
        self._refresh()
        return self._dropped

    def __len__(self) -> int:
        self._refresh()
        return self._size

    def query(
        self,
        kind: str | Iterable[str] | None = None,
        *,
        run: int | None = None,
        cluster: int | None = None,
        start: float = -np.inf,
        end: float = np.inf,
    ) -> list[Event]:
        """The events of these kinds, this run (by `Run.id`) and this cluster, in order of time.

        With `start` or `end`, only those that overlap that stretch.
        """
        names = [k.name.lower() for k in Kind]
        wanted = names if kind is None else [kind] if isinstance(kind, str) else list(kind)
        if wrong := [name for name in wanted if name not in names]:
            raise ValueError(f"there is no kind {wrong[0]!r}; the kinds are {', '.join(names)}")
        self._refresh()
        with self._lock:
            parts = list(self._parts)
        found = [
            Event(
                names[k],
                function,
                r,
                None if c < 0 else c,
                None if lane < 0 else lane,
                a - _EPOCH,
                b - _EPOCH,
                n,
                size,
            )
            for records, function in parts
            for k, r, c, lane, a, b, n, size in records.tolist()
            if names[k] in wanted
            and run in (None, r)
            and cluster in (None, c)
            and b - _EPOCH >= start
            and a - _EPOCH <= end
        ]
        return sorted(found, key=lambda event: event.start)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a table (`.csv`), a Perfetto trace (`.json`) or a timeline (`.png`, `.svg`)."""
        export(Path(path), self.query(), self.cluster_names, self.dropped)

    def __repr__(self) -> str:
        return f"<pxl.Profile of {len(self):,} events, {self.dropped:,} dropped>"


class Profiled(abc.ABC):
    """A Map or a Runtime: something that can keep a profile."""

    @property
    @abc.abstractmethod
    def profile(self) -> Profile:
        """The events since `enable_profiling`."""

    def enable_profiling(
        self, events: Literal["host", "device", "both"] = "both", *, capacity: int = 100_000
    ) -> None:
        """Keeps the latest `capacity` events of the host, the device or both, in `profile`."""
        self.profile.enable(events, capacity)

    def disable_profiling(self) -> None:
        """Stops adding to `profile`."""
        self.profile.disable()
