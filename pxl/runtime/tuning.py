"""Readies a Map ahead of its first call: compiling, and searching for its fastest settings."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import attrs
import numpy as np
import trio
from numpy.typing import NDArray

from pxl.data.arrays import HostArray, Resident
from pxl.errors import Error, TaskError
from pxl.functions.signature import Role
from pxl.opencl.batches import Batch
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import reporting
from pxl.opencl.lanes import Lane
from pxl.opencl.memory import device_empty
from pxl.opencl.routes import Route
from pxl.opencl.trials import Trials
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger
from pxl.planning.tuning import Tuning, remember, tuning_key
from pxl.runtime.dispatch import Work
from pxl.runtime.execution import Execution
from pxl.runtime.map_base import MapBase
from pxl.runtime.settings import Settings

_WORTH_IT = 0.95  # a candidate must beat the best by more than the noise
_HOPELESS = 1.3
_TIMINGS = 5


@attrs.frozen
class TuneResult:
    """What `tune` found for one cluster."""

    cluster: int
    tuning: Tuning
    seconds: float
    """How long the call takes with `tuning`."""
    default_seconds: float
    """How long it takes without."""
    tried: int
    rejected: int
    """How many candidates failed, or changed the answer."""

    @property
    def speedup(self) -> float:
        """`default_seconds / seconds`."""
        return self.default_seconds / self.seconds


class _Muster(Work):
    """Starts `count` of a cluster's lanes, by keeping each one until all have come."""

    def __init__(self, cluster: Cluster, count: int) -> None:
        self.ledger, self.clusters = Ledger(count), [cluster]
        self._everyone = threading.Barrier(count, timeout=0.1)

    def batch_size(self, cluster: Cluster) -> int:
        return 1

    def perform(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        # If the others do not come, they are busy, and so have started.
        with contextlib.suppress(threading.BrokenBarrierError):
            self._everyone.wait()


async def compile_ahead(map: MapBase, job: Job) -> None:
    """Builds the programs, and launches them with no tasks: drivers leave work until then."""
    scheduler = map._scheduler
    execution = Execution(
        job, map._settings, map._clusters_for(job), scheduler.recorder, map._account
    )
    for cluster in execution.clusters:
        execution.routes[cluster] = await scheduler.router.route(execution, cluster)
    if job.plan.launch or not job.plan.count:
        return
    await scheduler.placer.place_arrays(execution)
    execution.prepare()

    def rehearse(cluster: Cluster) -> None:
        lane, route = cluster.new_lane(), execution.routes[cluster]
        capacities = dict.fromkeys(route.mailboxes, 1)
        most, _ = execution.fit(
            cluster, range(min(job.plan.count, execution.sizers[cluster].chunk, 1 << 20))
        )
        # PoCL compiles apart for small and large launches.
        for count in {min(route.fill, most), most}:
            try:
                with reporting("readying a kernel"):
                    lane.begin(execution.id)
                    batch = Batch(lane, route, job, range(count), capacities)
                    batch.send(execution.placed[cluster.device])
                    batch.start(dry=True)
                    lane.wait()
            finally:
                lane.end()

    for cluster in execution.clusters:
        await trio.to_thread.run_sync(rehearse, cluster)
        await trio.to_thread.run_sync(scheduler.shortcut.equip, cluster)
        await scheduler.dispatcher.run(
            _Muster(
                cluster, cluster.depth if execution.sizers[cluster].chunk < job.plan.count else 2
            )
        )


async def tune(map: MapBase, job: Job, seconds: float) -> list[TuneResult]:
    if job.plan.launch or not job.plan.count:
        raise ValueError(
            "there is nothing to tune in a plain kernel's one launch, or in a call with no tasks"
        )
    scheduler, results = map._scheduler, []
    clusters = {cluster.device: cluster for cluster in reversed(map._clusters_for(job))}
    for cluster in reversed(clusters.values()):
        with Trials(job.plan, cluster.device, Tuning(map._settings.team_size)) as trials:
            result = await _Search(map, job, cluster).run(seconds / len(clusters), trials)
        results.append(result)
        key = tuning_key(job.plan, cluster.device.identity)
        scheduler.router.tunings[key] = result.tuning
        scheduler.forget_routes()
        await trio.to_thread.run_sync(remember, key, result.tuning)
    return results


class _Search:
    """Tries one setting at a time, and keeps each change that is clearly faster."""

    def __init__(self, map: MapBase, job: Job, cluster: Cluster) -> None:
        self._map, self._scheduler = map, map._scheduler
        self._original, self._cluster = job, cluster
        own = map._settings
        ignore = (lambda messages: None) if job.plan.recipe.channels else None
        self._settings = Settings(
            batch_size=own.batch_size,
            team_size=own.team_size,
            message_capacity=own.message_capacity,
            on_message=ignore,
        )
        self._written = [o for o in (*job.plan.operands, *job.plan.sums) if o.writes]
        self._copies: dict[str, HostArray | Resident] = {}

    async def run(self, seconds: float, trials: Trials) -> TuneResult:
        best = Tuning()
        route = await self._scheduler.router.route(self._execution(), self._cluster, best)
        await self._time(route)
        expected = await self._answer()
        deadline = perf_counter() + seconds
        default = fastest = min([await self._time(route) for _ in range(3)])
        best_route, tried, rejected = route, 0, 0
        for name, values in self._candidates(route):
            for value in values:
                if perf_counter() > deadline:
                    break
                tried += 1
                candidate = attrs.evolve(best, **{name: value})
                try:
                    left = deadline - perf_counter()
                    if not await trio.to_thread.run_sync(
                        trials.builds_within, candidate, left, abandon_on_cancel=True
                    ):
                        break
                    route = await self._scheduler.router.route(
                        self._execution(), self._cluster, candidate
                    )
                    await self._time(route)  # the first pays for the driver's own warm-up
                    slow = (taken := await self._time(route)) > fastest * _HOPELESS
                    # An answer that depends on the team's size is a fault worth reporting.
                    if slow and name != "team_size":
                        continue
                    same = await trio.to_thread.run_sync(_agree, expected, await self._answer())
                except Error:
                    same = False
                if not same:
                    rejected += 1
                    continue
                for _ in range(0 if slow else _TIMINGS - 2):  # in turn, so that noise hits both
                    fastest = min(fastest, await self._time(best_route))
                    taken = min(taken, await self._time(route))
                default = fastest if best == Tuning() else default
                if taken < fastest * _WORTH_IT:
                    best, best_route, fastest = candidate, route, taken
        return TuneResult(self._cluster.index, best, fastest, default, tried, rejected)

    def _candidates(self, route: Route) -> Iterator[tuple[str, Sequence[int]]]:
        plan, target, settings = self._original.plan, self._cluster.target, self._settings
        if not settings.team_size and any(
            s.definition.signature.kind == "team task" for s in plan.recipe.stages
        ):
            geometry = route.steps[0].program.kernel.geometry
            usual = geometry.team if geometry else 1
            teams = (
                {1, target.simd, 4 * target.simd}
                if target.cpu
                else {usual // 4, usual // 2, usual * 2, usual * 4, 1, 32}
            )
            teams = {team for team in teams if team <= target.max_team}
            yield (
                "team_size",
                sorted(teams - {usual, 0}, key=lambda team: abs(math.log2(team / usual))),
            )
        yield (
            "group_size",
            [
                size
                for size in ((8, 64, 1, 512) if target.cpu else (64, 128, 256, 512))
                if size <= target.max_group
            ],
        )
        if not settings.batch_size:
            # None longer than a few of the usual batches, or cancelling would get slow.
            usual = min(self._latest.batch_size(self._cluster), plan.count)
            yield (
                "batch_size",
                sorted(
                    {max(usual // 4, 1), max(usual // 2, 1), min(2 * usual, plan.count)} - {usual}
                ),
            )
        yield "lanes", sorted({1, 2, 4, self._cluster.depth // 2 + 1, self._cluster.depth})

    def _execution(self) -> Execution:
        job = attrs.evolve(
            self._original, arrays=self._original.arrays | self._copies, outputs=None
        )
        return Execution(job, self._settings, [self._cluster], self._scheduler.recorder, None)

    async def _time(self, route: Route) -> float:
        await self._reset_copies()
        execution = self._latest = self._execution()
        execution.routes[self._cluster] = route
        run = self._map._lifecycle(execution, None)
        began = perf_counter()
        await self._scheduler.enqueue(run, True)
        taken = perf_counter() - began
        with contextlib.suppress(TaskError):  # which tasks fail is part of the answer
            run.result()
        return taken

    async def _reset_copies(self) -> None:
        """What the function writes is a copy, and what it also reads starts afresh each time."""
        for operand in self._written:
            original, fresh = self._original.arrays[operand.name], operand.name not in self._copies
            if not fresh and operand.parameter.role is not Role.INOUT:
                continue
            start = (
                await self._read(original)
                if operand.reads
                else np.zeros(math.prod(original.shape), original.dtype)
            )
            copy = HostArray(
                start.reshape(original.shape),
                original.shape,
                original.dtype,
                operand.direct or not operand.reads,
            )
            if isinstance(original, Resident):
                if fresh:
                    self._copies[operand.name] = device_empty(
                        original.device, original.shape, original.dtype
                    )
                resident = self._copies[operand.name]
                assert isinstance(resident, Resident)
                await self._scheduler.placer.transfer(copy, resident, True)
            else:
                self._copies[operand.name] = copy

    async def _read(self, array: HostArray | Resident) -> NDArray[Any]:
        items = np.empty(math.prod(array.shape), array.dtype)
        if isinstance(array, Resident):
            await self._scheduler.placer.transfer(HostArray.of(items, array.dtype), array, False)
        else:
            await trio.to_thread.run_sync(array.read, 0, items)
        return items

    async def _answer(self) -> list[NDArray[Any]]:
        errors = self._latest.ledger.kernel_errors
        return [
            errors.tasks,
            *[await self._read(self._copies[operand.name]) for operand in self._written],
        ]


def _agree(first: Sequence[NDArray[Any]], second: Sequence[NDArray[Any]]) -> bool:
    """Equal, but for the rounding that another order of additions brings."""
    for a, b in zip(first, second, strict=True):
        if a.dtype.names:
            same = _agree([a[name] for name in a.dtype.names], [b[name] for name in a.dtype.names])
        elif a.dtype.kind in "fc" and a.shape == b.shape:
            tolerance = float(np.finfo(a.dtype).eps) ** 0.6
            typical = np.abs(a[np.isfinite(a)]).mean() if np.isfinite(a).any() else 0
            same = np.allclose(a, b, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
        else:
            same = np.array_equal(a, b)
        if not same:
            return False
    return True
