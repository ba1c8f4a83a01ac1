"""Clusters: the devices, or slices of one, that a runtime places batches on."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from pxl.compiler.targets import Target
from pxl.data.arrays import Host
from pxl.opencl.choice import choose
from pxl.opencl.drivers import Device, reporting
from pxl.opencl.in_place import InPlaceLane
from pxl.opencl.lanes import Lane
from pxl.opencl.memory import is_pinned_for, owner_of
from pxl.opencl.pinning import Pins
from pxl.opencl.staged import StagedLane

_BUDGETS = {"cpu": 512 << 20, "gpu": 4 << 30}
CHUNK_BYTES = {"cpu": 8 << 20, "gpu": 16 << 20}
"""The most data, in and out together, that a batch stages unless it has reason to be larger."""
MAX_DEPTH = 12


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Cluster:
    """A device, or a slice of a CPU device. Bit `index` of a cluster bitmap selects it."""

    def __init__(
        self, index: int, device: Device, part: int, memory_limit: int | None, staged: bool
    ) -> None:
        self.device = device
        self.raw = device.slices[part]
        self.index: int = index
        """Its place in `Runtime.clusters`."""
        self.name: str = f"{device.name}, slice {part}" if len(device.slices) > 1 else device.name
        """The device's name."""
        self.driver: str = device.driver
        """The driver's name and version."""
        self.kind: str = device.kind
        """`"cpu"` or `"gpu"`."""
        self.compute_units: int = self.raw.max_compute_units
        """Cores, or a GPU's multiprocessors."""
        self.in_place: bool = device.shares_memory and not staged
        """Whether kernels work on the caller's arrays, rather than on copies."""
        self.target: Target = device.target
        """What to pass to `Function.source` for the code that runs here."""
        # Work in flight normally stays within the budget. One large task may go up to the limit.
        self.limit = (memory_limit or device.memory) // len(device.slices)
        self.budget = self.limit if memory_limit else min(self.limit // 2, _BUDGETS[device.kind])
        # Under a tight limit, a few lanes with large chunks are faster than many with small ones.
        self.depth = min(max(host_cores() * 3 // 4, 3), max(self.budget >> 25, 3), MAX_DEPTH)
        """The most batches that one run has in flight."""
        self.max_lanes = 1 if device.is_serial else self.depth + 2
        self.chunk = max(min(CHUNK_BYTES[device.kind], self.budget // (2 * self.max_lanes)), 4096)
        self._share = self.budget // self.max_lanes
        pins = device.pins_in_place and not self.in_place and not memory_limit
        self.pins = Pins(device, device.memory // 12 // len(device.slices) * pins)
        self.is_stalled = False
        """Whether all its usual workers are reading stores, so that one more may start."""
        self.spare_lanes: list[Lane] = []
        """For workers and callers alike. The last is taken first, as its memory is in cache."""
        self._numbers = itertools.count()
        self._lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
        self._lock = threading.Lock()

    @property
    def bit(self) -> int:
        """The bitmap that selects this cluster alone."""
        return 1 << self.index

    @property
    def context(self) -> cl.Context:
        """The `pyopencl.Context`, on which to make arrays and queues of your own."""
        return self.device.context

    def is_pinned(self, host: Host) -> bool:
        """Whether the array can cross the bus with no staging copy."""
        if type(host) is not np.ndarray:
            return False
        return is_pinned_for(owner := owner_of(host), self.device) or self.pins.holds(owner)

    def new_lane(self) -> Lane:
        where = (self.device, self.index, self.raw, next(self._numbers))
        with reporting("opening a command queue"):
            in_place = self.in_place
            lane = (
                InPlaceLane(*where) if in_place else StagedLane(*where, self.is_pinned, self.chunk)
            )
        with self._lock:
            self._lanes.add(lane)
        return lane

    def give_back(self, lane: Lane) -> None:
        """Takes a lane whose batch has ended well."""
        lane.release()
        if lane.held > self._share and self.held_bytes() > self.budget:
            lane.trim()
        self.spare_lanes.append(lane)

    def free_lanes(self) -> None:
        """Once no lane is at work. Tapes keep them alive, so each must be told."""
        self.spare_lanes.clear()
        with self._lock:
            for lane in self._lanes:
                lane.trim()

    def held_bytes(self) -> int:
        """The memory that lanes keep for their batches."""
        with self._lock:
            return sum(lane.held for lane in self._lanes)

    def __repr__(self) -> str:
        return f"<pxl.Cluster {self.index}: {self.name} ({self.driver})>"


def open_clusters(
    *,
    device: str | Sequence[str] | None = None,
    partition: int | None = None,
    memory_limit: int | None = None,
    staged: bool | None = None,
) -> list[Cluster]:
    for name, value in (("partition", partition), ("memory_limit", memory_limit)):
        if value is not None and (not isinstance(value, int) or value < 1):
            raise ValueError(f"{name} must be a positive int, not {value!r}")
    devices = choose(device or os.environ.get("PXL_DEVICE"))
    if partition and partition > 1:
        if all(d.kind != "cpu" for d in devices):
            raise ValueError(
                f"partition= slices a CPU, and {devices[0]} is not one: pass device='cpu'"
            )
        devices = [d.partitioned(partition) if d.kind == "cpu" else d for d in devices]
    staged = os.environ.get("PXL_STAGED", "0") not in ("", "0") if staged is None else staged
    parts = [(d, part) for d in devices for part in range(len(d.slices))]
    return [Cluster(index, d, part, memory_limit, staged) for index, (d, part) in enumerate(parts)]
