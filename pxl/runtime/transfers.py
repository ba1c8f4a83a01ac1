"""Copies between a host array and a device buffer, in pieces on several lanes."""

from __future__ import annotations

import math

from pxl.data.arrays import HostArray, Resident
from pxl.opencl.clusters import Cluster
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import Ledger
from pxl.profiling.recorder import Account, Recorder
from pxl.runtime.dispatch import Work


class Transfer(Work):
    def __init__(
        self,
        cluster: Cluster,
        host: HostArray,
        resident: Resident,
        up: bool,
        recorder: Recorder,
        account: Account | None,
        run: int,
    ) -> None:
        self.ledger, self.clusters = Ledger(math.prod(host.shape)), [cluster]
        self._host, self._resident, self._up = host, resident, up
        self._recorder, self._account, self._run = recorder, account, run

    def batch_size(self, cluster: Cluster) -> int:
        size = self._host.dtype.itemsize
        return max(cluster.chunk // 2 // size, 1)

    def perform(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        lane.begin(self._run)
        move = lane.upload if self._up else lane.download
        move(
            self._resident.buffer,
            self._resident.offset + tasks.start,
            self._host,
            tasks.start,
            tasks.stop,
        )
        lane.wait()
        self._recorder.record(self._account, lane.rows)
