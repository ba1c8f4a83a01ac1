"""Moves what no batch moves: large or distant whole arrays before a run, and sums after it."""

from __future__ import annotations

from typing import Any

import numpy as np
import trio
from numpy.typing import NDArray

from pxl.data.arrays import Host, HostArray, Resident, write_items
from pxl.engine.core import Engine
from pxl.engine.run import Run
from pxl.engine.transfers import Transfer
from pxl.engine.waiting import see_through_here
from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import device_empty
from pxl.planning.job import Job
from pxl.planning.ledger import Sums
from pxl.planning.plan import Operand
from pxl.planning.sums import extreme, narrowed


def due_pins(job: Job, cluster: Cluster) -> list[NDArray[Any]]:
    """The arrays that have come often enough to be pinned."""
    return (
        list(filter(cluster.pins.is_due, job.direct_arrays())) if cluster.pins.is_watching else []
    )


def note_trips(engine: Engine, job: Job, cluster: Cluster) -> None:
    """Counts a run towards the pinning of its arrays."""
    if not cluster.in_place:
        for array in job.direct_arrays():
            cluster.pins.note_use(array)
        if cluster.pins.is_watching:
            engine.trim_later()


def is_needed(job: Job, cluster: Cluster) -> bool:
    """Whether `place` has anything to do."""
    return bool(
        any(job.arrays[operand.position].settle for operand in job.plan.residents)
        or any(_must_travel(job, operand, cluster) for operand in job.plan.operands)
        or due_pins(job, cluster)
    )


def _must_travel(job: Job, operand: Operand, cluster: Cluster) -> bool:
    if type(array := job.arrays[operand.position]) is Resident:
        return array.device is not cluster.device
    return operand.once and (type(array) is HostArray or not cluster.in_place)


async def place(engine: Engine, run: Run, job: Job) -> dict[object, list[Any]]:
    """Sends each device, once, the arrays that every batch needs. Gives `Call.placed`."""
    residents = [job.arrays[operand.position] for operand in job.plan.residents]
    for resident in (*residents, *(array for _, _, array in job.late_scalars)):
        if resident.settle:
            await trio.to_thread.run_sync(resident.settle)
    for index, scalar, resident in job.late_scalars:  # a plain kernel takes them only by value
        job.scalars[index] = scalar.pack(await fetch(engine, run, resident))
    job.late_scalars = ()
    for cluster in run.clusters:
        for array in due_pins(job, cluster):
            await trio.to_thread.run_sync(cluster.pins.pin, array)
    placed: dict[object, list[Any]] = {}
    for device, cluster in {cluster.device: cluster for cluster in run.clusters}.items():
        for operand in job.plan.operands:
            if _must_travel(job, operand, cluster):
                array = job.arrays[operand.position]
                if type(array) is Resident:
                    copy = await _copy_across(engine, run, array, cluster)
                else:
                    copy = device_empty(device, array.shape, array.dtype, f"'{operand.name}'")
                    await transfer(engine, run, array, copy, up=True)
                placed.setdefault(device, job.arrays.copy())[operand.position] = copy
    return placed


async def _copy_across(engine: Engine, run: Run, array: Resident, cluster: Cluster) -> Resident:
    key = (cluster.device, array.offset, array.size)
    if (copy := array.copies.get(key)) is None:
        copy = device_empty(cluster.device, array.shape, array.dtype)
        await transfer(engine, run, await fetch(engine, run, array), copy, up=True)
        array.copies[key] = copy
    return copy


async def fetch(engine: Engine, run: Run, resident: Resident) -> NDArray[Any]:
    host = engine.maker(resident.shape, resident.dtype)()
    await transfer(engine, run, host, resident, up=False)
    return host


async def transfer(engine: Engine, run: Run, host: Host, resident: Resident, up: bool) -> None:
    """A copy that is part of `run`, and so shares its turn."""
    part = Transfer(engine.clusters, host, resident, up, run.account, run)
    await see_through_here(engine.scheduler, part)


def store_now(job: Job, sums: Sums) -> bool:
    """Writes the sums, unless `store` is needed."""
    if job.is_mapped or not job.plan.in_memory:
        return False
    for operand in job.plan.sums:
        if not _is_in_place(operand, sums):
            if operand.once or type(array := job.arrays[operand.position]) is Resident:
                return False
            write_items(array, 0, _total(operand, sums))
    return True


async def store(engine: Engine, run: Run, job: Job, placed: dict[object, list[Any]]) -> None:
    """Writes the sums, and brings back a plain kernel's large arrays."""
    ledger, sums = run.ledger, run.ledger.sums
    for arrays in placed.values() if ledger.done else ():
        for operand in job.plan.operands:
            own, copy = job.arrays[operand.position], arrays[operand.position]
            if operand.writes and copy is not own:
                await transfer(engine, run, own, copy, up=False)
    for operand in job.plan.sums:
        if not _is_in_place(operand, sums):
            total = await trio.to_thread.run_sync(_total, operand, sums)
            if type(array := job.arrays[operand.position]) is Resident:
                await transfer(engine, run, total, array, up=True)
            else:
                await trio.to_thread.run_sync(write_items, array, 0, total)


def _is_in_place(operand: Operand, sums: Sums) -> bool:
    return sums.get(operand.name, ()) is None


def _total(operand: Operand, sums: Sums) -> NDArray[Any]:
    """A sum so far, in its declared type."""
    wide = sums.get(operand.name)
    if operand.parameter.combination != "sum":
        keys = np.zeros(operand.row, np.uint64) if wide is None else wide
        return extreme(operand.parameter, operand.dtype, keys)
    if wide is None:
        return np.zeros(operand.row, operand.dtype)
    return narrowed(operand.parameter, operand.dtype, wide)
