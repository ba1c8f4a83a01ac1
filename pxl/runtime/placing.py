"""Moves the arrays that no batch moves: whole arrays, DeviceArrays and sums."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import trio

from pxl.data.arrays import HostArray, Resident
from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import OutputPool, device_empty
from pxl.planning.plan import Operand
from pxl.profiling.recorder import Recorder
from pxl.runtime.dispatch import Dispatcher
from pxl.runtime.execution import Execution
from pxl.runtime.transfers import Transfer


class Placer:
    def __init__(
        self,
        clusters: Sequence[Cluster],
        dispatcher: Dispatcher,
        recorder: Recorder,
        pool: OutputPool,
    ) -> None:
        self._clusters, self._dispatcher = clusters, dispatcher
        self._recorder, self._pool = recorder, pool

    async def place_arrays(self, execution: Execution) -> None:
        """Sends each device, once, the large arrays that every batch needs."""
        job = execution.job
        execution.placed = {}
        for array in job.arrays.values():
            if isinstance(array, Resident) and array.settle:
                await trio.to_thread.run_sync(array.settle)
        for cluster in {cluster.device: cluster for cluster in execution.clusters}.values():
            placed = execution.placed[cluster.device] = {}
            for operand in job.plan.operands:
                array = job.arrays[operand.name]
                if isinstance(array, Resident):
                    if array.device is not cluster.device:
                        placed[operand.name] = await self._copy_across(array, cluster, execution)
                elif operand.once and not (cluster.in_place and array.flat is not None):
                    placed[operand.name] = device_empty(
                        cluster.device, array.shape, array.dtype, f"'{operand.name}'"
                    )
                    await self.transfer(array, placed[operand.name], True, execution)

    async def _copy_across(
        self, array: Resident, cluster: Cluster, execution: Execution
    ) -> Resident:
        copies = array.copies  # a write meanwhile replaces the dict, and so disowns this copy
        if cluster.device not in copies:
            host = HostArray.of(self._pool.empty(array.shape, array.dtype, 1), array.dtype)
            copy = device_empty(cluster.device, array.shape, array.dtype)
            await self.transfer(host, array, False, execution)
            await self.transfer(host, copy, True, execution)
            copies[cluster.device] = copy
        return copies[cluster.device]

    async def write_results(self, execution: Execution) -> None:
        """Stores what no batch did: the sums, and a plain kernel's large arrays."""
        job = execution.job
        for operand in job.plan.operands:
            array = job.arrays[operand.name]
            if operand.writes and isinstance(array, Resident):
                array.copies = {}
            elif operand.writes and isinstance(array, HostArray) and execution.ledger.done:
                for placed in execution.placed.values():
                    if operand.name in placed:
                        await self.transfer(array, placed[operand.name], False, execution)
        for operand in job.plan.sums:
            array = job.arrays[operand.name]
            if isinstance(array, Resident):
                await self.transfer(
                    HostArray.of(execution.total(operand), operand.dtype), array, True, execution
                )
            elif operand.once or not job.in_memory:
                await trio.to_thread.run_sync(
                    functools.partial(_write_total, execution, operand, array)
                )
            else:
                _write_total(execution, operand, array)

    async def transfer(
        self, host: HostArray, resident: Resident, up: bool, execution: Execution | None = None
    ) -> None:
        cluster = next(cluster for cluster in self._clusters if cluster.device is resident.device)
        owner = (execution.account, execution.id) if execution else (None, 0)
        work = Transfer(cluster, host, resident, up, self._recorder, *owner)
        try:
            await self._dispatcher.run(work)
        finally:
            if up:
                resident.copies = {}
        if work.ledger.error:
            raise work.ledger.error


def _write_total(execution: Execution, operand: Operand, array: HostArray) -> None:
    array.write(0, execution.total(operand))
