"""Statistics: running totals of events, in constant memory."""

from __future__ import annotations

import collections
import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np

from pxl.profiling.events import PHASES, Kind, Records, covered


@attrs.frozen
class PhaseStats:
    """How often a phase happened, and its times in seconds."""

    count: int = 0
    total: float = 0.0
    mean: float = 0.0
    minimum: float = 0.0
    maximum: float = 0.0


@attrs.frozen
class ClusterStats:
    """One cluster's part of the work."""

    name: str
    tasks: int
    batches: int
    share: float
    """Its fraction of all the tasks."""
    utilisation: float
    """The fraction of `Stats.seconds` in which it was running a kernel."""


@attrs.frozen
class Stats:
    """A snapshot of all that a Map or a Runtime has done. Print it for a table."""

    runs: int
    completed: int
    failed: int
    cancelled: int
    tasks: int
    batches: int
    bytes_uploaded: int
    bytes_downloaded: int
    seconds: float
    """How long at least one run was going."""
    phases: Mapping[str, PhaseStats]
    clusters: tuple[ClusterStats, ...]
    limit: str | None
    """The phase that was busiest, and so limits the speed."""
    builds: int
    """How many programs the runtime has built, for any Map."""
    cache_hits: int
    """How often the runtime found a program already built, in memory or on disk."""

    def to_dict(self) -> dict[str, Any]:
        """The same figures as plain dicts and lists."""
        plain = attrs.asdict(self, recurse=False)
        plain["phases"] = {name: attrs.asdict(phase) for name, phase in self.phases.items()}
        return plain | {"clusters": [attrs.asdict(cluster) for cluster in self.clusters]}

    def to_json(self) -> str:
        """The same figures as JSON."""
        return json.dumps(self.to_dict())

    def __str__(self) -> str:
        lines = [
            f"{self.runs:,} runs ({self.completed:,} completed, {self.failed:,} failed, "
            f"{self.cancelled:,} cancelled) in {self.seconds:.3f} s",
            f"{self.tasks:,} tasks in {self.batches:,} batches; "
            f"{self.bytes_uploaded / 1e6:,.1f} MB up, {self.bytes_downloaded / 1e6:,.1f} MB down",
            f"{self.builds:,} builds, {self.cache_hits:,} cache hits; "
            f"limited by: {self.limit or 'nothing yet'}",
            f"{'phase':<9}{'count':>10}{'mean ms':>11}{'min ms':>11}{'max ms':>11}",
        ]
        for name, phase in self.phases.items():
            times = "".join(f"{t * 1e3:11.3f}" for t in (phase.mean, phase.minimum, phase.maximum))
            lines.append(f"{name:<9}{phase.count:10,}{times}")
        for bit, cluster in enumerate(self.clusters):
            lines.append(
                f"cluster {bit}: {cluster.share:4.0%} of tasks, "
                f"{cluster.utilisation:4.0%} busy  {cluster.name}"
            )
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Tally:
    def __init__(self, cluster_names: Sequence[str]) -> None:
        self.endings: collections.Counter[str] = collections.Counter()
        self._names = cluster_names
        self._phases = dict.fromkeys(PHASES, PhaseStats())
        # These are all by kind and cluster.
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._tasks, self._bytes = self._counts.copy(), self._counts.copy()
        self._busy: dict[tuple[int, int], tuple[float, float]] = {}  # seconds, and until when
        self._staging_lanes: set[int] = set()

    def add(self, records: Records) -> None:
        groups = records["kind"].astype(np.int32) << 16 | (records["cluster"].astype(np.int32) + 1)
        for group in np.unique(groups).tolist():
            places, kind = np.flatnonzero(groups == group), Kind(group >> 16)
            if places[-1] - places[0] < len(places):  # a view is much quicker than a copy
                some = records[places[0] : places[-1] + 1]
            else:
                some = records.take(places)
            self._add_group((kind, (group & 0xFFFF) - 1), some)

    def _add_group(self, key: tuple[Kind, int], some: Records) -> None:
        kind, ends = key[0], some["end"]
        self._counts[key] += len(some)
        self._tasks[key] += int(some["tasks"].sum())
        self._bytes[key] += int(some["nbytes"].sum())
        busy, until = self._busy.get(key, (0.0, -np.inf))
        self._busy[key] = (busy + covered(some, until), max(until, float(ends.max())))
        if kind is Kind.STAGE:
            self._staging_lanes.update((some["cluster"].astype(int) << 16 | some["lane"]).tolist())
        if old := self._phases.get(kind):
            times = ends - some["start"]
            count, total = old.count + len(some), old.total + float(times.sum())
            least = min(float(times.min()), old.minimum if old.count else np.inf)
            self._phases[kind] = PhaseStats(
                count, total, total / count, least, max(float(times.max()), old.maximum)
            )

    def snapshot(self, builds: int = 0, cache_hits: int = 0) -> Stats:
        def total(counter: Mapping[tuple[int, int], int], kind: Kind) -> int:
            return sum(value for key, value in counter.items() if key[0] == kind)

        def busiest(kind: Kind) -> float:
            return max(
                (busy for key, (busy, _) in self._busy.items() if key[0] == kind), default=0.0
            )

        tasks = total(self._tasks, Kind.BATCH)
        seconds = max(busiest(Kind.RUN), busiest(Kind.BATCH))
        clusters = tuple(
            ClusterStats(
                name,
                self._tasks[Kind.BATCH, bit],
                self._counts[Kind.BATCH, bit],
                self._tasks[Kind.BATCH, bit] / (tasks or 1),
                min(self._busy.get((Kind.KERNEL, bit), (0.0,))[0] / (seconds or 1), 1.0),
            )
            for bit, name in enumerate(self._names)
        )
        # Waiting in a stream is an effect, not a cause. Lanes share the load of staging.
        loads = {kind: busiest(kind) for kind in PHASES if kind is not Kind.QUEUED}
        loads[Kind.STAGE] = self._phases[Kind.STAGE].total / (len(self._staging_lanes) or 1)
        limit = max(loads, key=loads.__getitem__)
        return Stats(
            runs=self.endings.total(),
            completed=self.endings["completed"],
            failed=self.endings["failed"],
            cancelled=self.endings["cancelled"],
            tasks=tasks,
            batches=total(self._counts, Kind.BATCH),
            bytes_uploaded=total(self._bytes, Kind.UPLOAD),
            bytes_downloaded=total(self._bytes, Kind.DOWNLOAD),
            seconds=seconds,
            phases=MappingProxyType(
                {kind.name.lower(): phase for kind, phase in self._phases.items()}
            ),
            clusters=clusters,
            limit=limit.name.lower() if loads[limit] else None,
            builds=builds,
            cache_hits=cache_hits,
        )
