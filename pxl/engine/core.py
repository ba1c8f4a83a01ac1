"""An Engine: all that one runtime's runs share."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import attrs
from numpy.typing import NDArray

from pxl.data.arrays import Resident, ResidentHandle
from pxl.engine.faces import Face
from pxl.engine.routing import Router
from pxl.engine.scheduler import Scheduler
from pxl.engine.signals import ThreadSignal, block_on, in_thread, until
from pxl.engine.transfers import Marker
from pxl.engine.waiting import result
from pxl.opencl.clusters import Cluster
from pxl.opencl.memory import KEEP_SECONDS, OutputPool, adopt_pyopencl_array
from pxl.opencl.programs import ProgramCache
from pxl.profiling.recorder import Account, Recorder
from pxl.profiling.stats import Stats


class Engine:
    def __init__(self, face: Face, clusters: Sequence[Cluster]) -> None:
        self.face, self.clusters = face, clusters
        self.scheduler = Scheduler(face, clusters)
        names = [f"{cluster.name} ({cluster.driver})" for cluster in clusters]
        self.recorder = Recorder(names, self.scheduler.lock, self._start_timing)
        self.programs = ProgramCache()
        self.router = Router(self.programs, self.scheduler.spawn)
        self.pool = OutputPool(self.trim_later)
        self.maker = self.pool.maker
        self.budget = min(cluster.budget for cluster in clusters)
        self.load = dict.fromkeys(clusters, 0)
        """How many runs each cluster's workers have in hand."""
        self.precedents: dict[object, Any] = {}
        """By a plan's token: see brief.py. Whatever changes how calls should go clears this."""
        self._devices = [cluster.device for cluster in clusters]
        self._will_trim, self._trimming, self._closed = False, threading.Lock(), threading.Event()

    def stats(self, account: Account) -> Stats:
        return self.recorder.stats(account, self.programs.builds, self.programs.hits)

    def clear_cache(self) -> None:
        self.programs.clear()
        self.forget_routes()

    def forget_routes(self) -> None:
        self.router.forget()
        self.precedents.clear()

    def _start_timing(self) -> None:
        with self.scheduler.lock:
            self.precedents.clear()

    def is_profiling(self, account: Account) -> bool:
        return account.profile.enabled or self.recorder.overall.profile.enabled

    def adopt(self, name: str, value: Any) -> Resident | None:
        """The Resident behind a DeviceArray or a pyopencl array, if `value` is one."""
        try:
            if not isinstance(value, ResidentHandle):
                if type(value) is Resident:
                    return value
                return adopt_pyopencl_array(value, self._devices)
            if (resident := value._resident).device not in self._devices:
                raise ValueError("this DeviceArray is on a device that this runtime does not have")
            return resident if value._engine is self else value._engine.lend(resident)
        except ValueError as error:
            raise ValueError(f"'{name}': {error}") from None

    def lend(self, resident: Resident) -> Resident:
        """For another runtime: the same memory, which `settle`s once the runs so far are over."""
        scheduler, marker = self.scheduler, Marker(resident, self.recorder.unlisted)
        with scheduler.lock:
            if scheduler.is_free(marker.touches()):
                return resident
            scheduler.register(marker)
            marker.with_caller = False
            scheduler.advance(marker)

        def settle() -> None:
            block_on(until(scheduler.lock, marker, lambda: marker.has_ended, ThreadSignal))
            result(scheduler, marker)

        return attrs.evolve(resident, settle=settle)

    def is_due_to_change(self, array: NDArray[Any]) -> bool:
        with self.scheduler.lock:
            return not self.scheduler.is_free([("", array, True, False)])

    def trim_later(self) -> None:
        """Has memory that is kept in case of reuse freed, once it has lain idle.

        Finalizers call this, in any thread, so it takes no lock.
        """
        if not self._will_trim:
            self.face.post(self._start_trimming)

    def _start_trimming(self) -> None:
        if not (self._will_trim or self.scheduler.closing):
            self._will_trim = True
            in_thread(self._trim, or_here=False)

    def _trim(self) -> None:
        while not self._closed.wait(KEEP_SECONDS):
            with self._trimming:
                if not any([self.pool.trim(), *(c.pins.trim() for c in self.clusters)]):
                    break
        self._will_trim = False
        if self.pool.is_holding:
            self.trim_later()

    async def close(self, abort: bool) -> None:
        """In the scheduler: waits for the runs, or cancels them if `abort`. Then frees all."""
        try:
            await self.scheduler.close(abort)
        finally:
            self._closed.set()
            with self._trimming:
                self.pool.close()
                for cluster in self.clusters:
                    cluster.pins.trim(0)
            self.clear_cache()
