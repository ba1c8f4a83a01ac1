"""Finds each run its programs, building them off the event loop and once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from time import perf_counter

import attrs
import trio

from pxl.engine.run import Run
from pxl.opencl.clusters import Cluster
from pxl.opencl.programs import ProgramCache
from pxl.opencl.routes import Route
from pxl.planning.plan import Plan
from pxl.planning.tuning import Tuning, recall, tuning_key
from pxl.profiling.events import Kind

_MAX_ROUTES = 1024


class Router:
    """`spawn` starts a task that outlives whoever asked for the build."""

    def __init__(
        self, programs: ProgramCache, spawn: Callable[[Callable[[], Awaitable[None]]], None]
    ) -> None:
        self.programs, self._spawn = programs, spawn
        self.tunings: dict[str, Tuning] = {}
        self._routes: dict[tuple[str, int, int | None], Route] = {}
        self._building: dict[object, tuple[trio.Event, list[Route | Exception]]] = {}

    def known(self, plan: Plan, cluster: Cluster, team_size: int | None) -> Route | None:
        route = self._routes.get((plan.key, cluster.index, team_size))
        if route is None or route.generation != self.programs.generation:
            return None
        return route

    def forget(self) -> None:
        self._routes.clear()

    async def route(
        self, run: Run, plan: Plan, cluster: Cluster, tuning: Tuning | None = None
    ) -> Route:
        """The run's programs on `cluster`. A build that nobody awaits any more still ends."""
        team_size, account, run_id = run.settings.team_size, run.account, run.id
        if tuning is None and (known := self.known(plan, cluster, team_size)):
            self.programs.hits += len(known.steps)
            return known
        key = (plan.key, cluster.index, team_size)

        def build() -> Route:
            began, name = perf_counter(), tuning_key(plan, cluster.device.identity)
            chosen = tuning or self.tunings.get(name) or recall(name)
            route = Route(
                plan,
                cluster,
                attrs.evolve(chosen, team_size=team_size or chosen.team_size),
                self.programs,
            )
            account.record([(Kind.COMPILE, run_id, cluster.index, -1, began, perf_counter(), 0, 0)])
            return route

        async def build_in_thread() -> None:
            try:
                results.append(route := await trio.to_thread.run_sync(build))
                if len(self._routes) >= _MAX_ROUTES:
                    self._routes.clear()
                if tuning is None:
                    self._routes[key] = route
            except Exception as error:
                results.append(error)
            finally:
                del self._building[key, tuning]
                built.set()

        if (key, tuning) not in self._building:
            self._building[key, tuning] = (trio.Event(), [])
            self._spawn(build_in_thread)
        built, results = self._building[key, tuning]
        await built.wait()
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]
