"""Runs that only move data: between the host and a device, or within a device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from pxl.data.arrays import Host, HostArray, Resident, is_stored
from pxl.data.overlap import is_in_memory
from pxl.engine.run import Run, Touch
from pxl.engine.settings import PLAIN
from pxl.engine.sizing import LOOP_BYTES
from pxl.opencl.clusters import Cluster
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import RUNNING, Ledger
from pxl.planning.pace import BATCH_SECONDS
from pxl.profiling.recorder import Account

_BYTES_PER_SECOND = {"cpu": 5e9, "gpu": 200e9}  # of a slow device's own memory


def _cluster_of(clusters: Iterable[Cluster], resident: Resident) -> Cluster:
    return next(cluster for cluster in clusters if cluster.device is resident.device)


class Transfer(Run):
    """Its tasks are the array's items. One that is part of a `parent` run shares its turn."""

    __slots__ = ("_host", "_owner_id", "_resident", "_up")

    def __init__(
        self,
        clusters: Iterable[Cluster],
        host: Host,
        resident: Resident,
        up: bool,
        account: Account,
        parent: Run | None = None,
    ) -> None:
        super().__init__(Ledger(resident.size), [_cluster_of(clusters, resident)], PLAIN, account)
        self._host, self._resident, self._up = host, resident, up
        self._owner_id, self.is_part = parent.id if parent else 0, parent is not None

    @property
    def has_stores(self) -> bool:
        return is_stored(self._host)

    @property
    def _array(self) -> Any:
        return self._host.array if isinstance(self._host, HostArray) else self._host

    def touches(self) -> Sequence[Touch]:
        up = self._up
        touches = [("array", self._array, up, not up), ("DeviceArray", self._resident, not up, up)]
        return () if self.is_part else touches

    def take_turn(self) -> None:
        super().take_turn()
        if self._up:
            self._resident.copies.clear()

    def lone_batch(self, blocks: bool) -> Cluster | None:
        is_small = 0 < self.ledger.total * self._resident.dtype.itemsize <= LOOP_BYTES // 2
        return self.clusters[0] if is_small and is_in_memory(self._array) else None

    def batch_size(self, cluster: Cluster) -> int:
        return max(cluster.chunk // 2 // self._resident.dtype.itemsize, 1)

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        lane.begin(self._owner_id, 0.0, True, False)
        move, resident = lane.upload if self._up else lane.download, self._resident
        move(resident.buffer, resident.offset + tasks.start, self._host, tasks.start, tasks.stop)
        lane.is_launched = True

    def finish_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        lane.wait()
        self.account.record(lane.rows)


class DeviceCopy(Run):
    """Fills `target` from an array on the same device, or with one item again and again."""

    def __init__(
        self,
        clusters: Iterable[Cluster],
        target: Resident,
        source: Resident | NDArray[Any],
        account: Account,
    ) -> None:
        super().__init__(Ledger(target.size), [_cluster_of(clusters, target)], PLAIN, account)
        self._target, self._source = target, source

    def touches(self) -> Sequence[Touch]:
        reads = [("array", self._source, True, False)] if isinstance(self._source, Resident) else []
        return [*reads, ("DeviceArray", self._target, False, True)]

    @property
    def is_spared(self) -> bool:
        # Half of a fill is of no use, and a new array would show what its memory held before.
        return self.ledger.status is RUNNING

    def take_turn(self) -> None:
        super().take_turn()
        self._target.copies.clear()

    def queued_batch(self) -> tuple[Cluster, float] | None:
        cluster, count = self.clusters[0], self.ledger.total
        seconds = count * self._target.dtype.itemsize / _BYTES_PER_SECOND[cluster.kind]
        return (cluster, seconds) if 0 < count <= self.batch_size(cluster) else None

    def batch_size(self, cluster: Cluster) -> int:
        nbytes = int(BATCH_SECONDS * _BYTES_PER_SECOND[cluster.kind])
        return max(nbytes // self._target.dtype.itemsize, 1)

    def depth(self, cluster: Cluster) -> int:
        return 2

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        lane.begin(self.id, 0.0, False, False)
        source, target, size = self._source, self._target, self._target.dtype.itemsize
        place = (target.buffer, (target.offset + tasks.start) * size, len(tasks) * size)
        if isinstance(source, Resident):
            lane.copy(source.buffer, (source.offset + tasks.start) * size, *place)
        else:
            lane.fill(source, *place)
        lane.is_launched = True

    def finish_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        lane.wait()

    def finish_queued(self, now: float) -> None:
        pass


class Marker(Run):
    """It does nothing, but only once the runs before it have finished with a DeviceArray."""

    passes_failure_on = False

    def __init__(self, resident: Resident, account: Account) -> None:
        super().__init__(Ledger(0), [], PLAIN, account)
        self._resident = resident

    def touches(self) -> Sequence[Touch]:
        return [("DeviceArray", self._resident, True, True)]
