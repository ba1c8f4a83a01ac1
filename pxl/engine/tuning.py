"""Searches for a Map's fastest settings."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import math
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import attrs
import numpy as np
import trio
from numpy.typing import NDArray

from pxl.data.arrays import Host, HostArray, Resident, read_items
from pxl.engine import placing
from pxl.engine.binding import Binding
from pxl.engine.call import Call
from pxl.engine.rehearsal import holding_turn
from pxl.engine.settings import Settings
from pxl.engine.waiting import see_through_here
from pxl.errors import Error, TaskError
from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import device_empty
from pxl.opencl.routes import Route
from pxl.opencl.trials import Trials
from pxl.planning.job import Job
from pxl.planning.ledger import Ledger
from pxl.planning.tuning import Tuning, remember, tuning_key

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


class _Trial(Call):
    """A run on the given route, whatever the router has."""

    route: Route

    def prepare_now(self) -> bool:
        super().prepare_now()
        self.routes = {self.clusters[0]: self.route}
        return False

    async def prepare(self) -> None:
        await super().prepare()
        self.first_size = self.batch_size(self.clusters[0])


async def tune(binding: Binding, job: Job, seconds: float) -> list[TuneResult]:
    if job.plan.launch or not job.plan.count:
        raise ValueError(
            "there is nothing to tune in a plain kernel's one launch, or in a call with no tasks"
        )
    router, results = binding.engine.router, []
    clusters = {cluster.device: cluster for cluster in reversed(binding.clusters_for(job))}
    async with holding_turn(binding, job) as turn:
        for cluster in reversed(clusters.values()):
            with Trials(job.plan, cluster.device, Tuning(binding.settings.team_size)) as trials:
                result = await _Search(turn, cluster).run(seconds / len(clusters), trials)
            results.append(result)
            key = tuning_key(job.plan, cluster.device.identity)
            router.tunings[key] = result.tuning
            binding.engine.forget_routes()
            await trio.to_thread.run_sync(remember, key, result.tuning)
    return results


class _Search:
    """Tries one setting at a time, and keeps each change that is clearly faster."""

    def __init__(self, turn: Call, cluster: Cluster) -> None:
        self._turn, self._engine, self._cluster = turn, turn.engine, cluster
        self._original, own = turn.job, turn.settings
        self._settings = Settings(
            batch_size=own.batch_size,
            team_size=own.team_size,
            message_capacity=own.message_capacity,
            on_message=lambda messages: None,
        )
        self._written = [operand for operand in turn.job.plan.arrays if operand.writes]
        self._copies: dict[int, Host | Resident] = {}

    async def _route(self, tuning: Tuning) -> Route:
        return await self._engine.router.route(
            self._trial(), self._original.plan, self._cluster, tuning
        )

    async def run(self, seconds: float, trials: Trials) -> TuneResult:
        best = Tuning()
        route = await self._route(best)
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
                    route = await self._route(candidate)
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
        geometry = route.steps[0].program.kernel.geometry
        has_vectors = geometry is not None and geometry.lanes > 1
        if not settings.team_size and any(
            s.definition.signature.kind == "team task" for s in plan.recipe.stages
        ):
            usual = geometry.members if geometry else 1
            teams = (
                {1, target.simd, 4 * target.simd}
                if target.cpu
                else {usual // 4, usual // 2, usual * 2, usual * 4, 1, 32}
            )
            teams = {team for team in teams if team <= target.max_team}
            teams |= {1, 8, 16} if has_vectors else set()  # which need no team of the driver's
            yield (
                "team_size",
                sorted(teams - {usual, 0}, key=lambda team: abs(math.log2(team / usual))),
            )
        yield (
            "group_size",
            [
                size
                for size in ((8, 64, 1, 512) if target.cpu else (64, 128, 256, 512))
                if size <= target.max_group and not has_vectors
            ],
        )
        if not settings.batch_size:
            # None longer than a few of the usual batches, or cancelling would get slow.
            usual = min(self._latest.first_size, plan.count)
            yield (
                "batch_size",
                sorted(
                    {max(usual // 4, 1), max(usual // 2, 1), min(2 * usual, plan.count)} - {usual}
                ),
            )
        yield "lanes", sorted({1, 2, 4, self._cluster.depth // 2 + 1, self._cluster.depth})

    def _trial(self) -> _Trial:
        job = copy.copy(self._original)
        job.arrays = [self._copies.get(at, array) for at, array in enumerate(job.arrays)]
        job.outputs, ledger = None, Ledger(job.plan.count, job.first_task)
        account = self._engine.recorder.unlisted
        trial = _Trial(self._engine, job, ledger, [self._cluster], self._settings, account)
        trial.context = contextvars.copy_context() if job.plan.recipe.channels else None
        trial.is_part = True
        return trial

    async def _time(self, route: Route) -> float:
        await self._reset_copies()
        trial = self._latest = self._trial()
        trial.route, began = route, perf_counter()
        with contextlib.suppress(TaskError):  # which tasks fail is part of the answer
            await see_through_here(self._engine.scheduler, trial)
        return perf_counter() - began

    async def _reset_copies(self) -> None:
        """What the function writes is a copy, and what it also reads starts afresh each time."""
        for operand in self._written:
            original, own = (
                self._original.arrays[operand.position],
                self._copies.get(operand.position),
            )
            if own is not None and not operand.reads:
                continue
            shape, dtype = original.shape, original.dtype
            start = (
                (await self._read(original)).reshape(shape)
                if operand.reads
                else np.zeros(shape, dtype)
            )
            if isinstance(original, Resident):
                own = (
                    own
                    if isinstance(own, Resident)
                    else device_empty(original.device, shape, dtype)
                )
                await placing.transfer(self._engine, self._trial(), start, own, up=True)
            else:
                own = (
                    start if operand.direct or not operand.reads else HostArray(start, shape, dtype)
                )
            self._copies[operand.position] = own

    async def _read(self, array: Host | Resident) -> NDArray[Any]:
        if isinstance(array, Resident):
            return (await placing.fetch(self._engine, self._trial(), array)).ravel()
        items = np.empty(math.prod(array.shape), array.dtype)
        await trio.to_thread.run_sync(read_items, array, 0, items)
        return items

    async def _answer(self) -> list[NDArray[Any]]:
        written = [await self._read(self._copies[operand.position]) for operand in self._written]
        return [self._latest.ledger.kernel_errors.tasks, *written]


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
