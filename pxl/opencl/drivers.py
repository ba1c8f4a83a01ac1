"""Finds the OpenCL devices, and knows each vendor's quirks."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyopencl as cl

from pxl.compiler.targets import Target
from pxl.errors import DeviceError
from pxl.opencl.loader import offering_installed_drivers
from pxl.opencl.private import survive_a_broken_cache

DriverError = cl.Error
OUT_OF_MEMORY = (cl.MemoryError, MemoryError)

_lock = threading.RLock()
_loaded_by: int | None = None  # the process that first called a driver
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = _loaded_by is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_forked() -> bool:
    return _forked


def check_not_forked() -> None:
    if _forked:
        raise DeviceError(
            "this process was forked from one that had used OpenCL, and a driver's threads do not "
            "survive that. Start workers with multiprocessing.get_context('spawn')"
        )


@contextlib.contextmanager
def reporting(doing: str) -> Iterator[None]:
    """Turns the driver's errors into `DeviceError`s."""
    try:
        yield
    except cl.Error as error:
        raise device_error(doing, error) from error


def device_error(doing: str, error: Exception) -> DeviceError:
    no_memory = isinstance(error, cl.MemoryError)
    hint = " The device may be out of memory: try a lower memory_limit." if no_memory else ""
    return DeviceError(f"the OpenCL driver failed while {doing}: {error}.{hint}")


class Device:
    """One device under one driver, whole or in `slices`. It lasts as long as the process."""

    def __init__(self, raw: cl.Device, slices: Sequence[cl.Device] = ()) -> None:
        self.raw = raw
        self.slices = list(slices) or [raw]
        self.name = " ".join(raw.name.split())
        platform_name = raw.platform.name
        # Only the platform tells whose driver this is. PoCL's device takes the processor's name,
        # and from version 4 it lists Intel's extensions.
        self.vendor = next(
            (short for mark, short in _VENDORS.items() if mark in platform_name), platform_name
        )
        self.driver = f"{self.vendor} {raw.driver_version}".strip()
        self.identity = repr((platform_name, raw.platform.version, raw.driver_version, self.name))
        self.kind: Literal["cpu", "gpu"] = (
            "gpu" if raw.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR) else "cpu"
        )
        self.memory: int = raw.global_mem_size
        self.max_buffer: int = raw.max_mem_alloc_size
        self.buffer_alignment: int = raw.mem_base_addr_align // 8
        """A part of a buffer can serve as one only if it starts at a multiple of this."""
        self.max_group: int = raw.max_work_group_size
        self.local_bytes: int = raw.local_mem_size
        cpu = self.kind == "cpu"
        self.takes_pointers = cpu and _has_system_svm(raw)
        # PoCL's CPU devices use host memory as it is, at any alignment. Intel's would copy it.
        self.shares_memory = self.takes_pointers or (cpu and self.vendor == "PoCL")
        self.balances_cores = cpu and self.vendor == "Intel"  # PoCL deals work-groups in blocks
        self.runs_inline = cpu and "cl_intel_exec_by_local_thread" in raw.extensions.split()
        self.wait_spins = self.stages_well = self.vendor == "NVIDIA"
        # Seen to use a mapped USE_HOST_PTR buffer's memory as it is, and leave its contents alone.
        self.pins_in_place = self.vendor == "NVIDIA" or (cpu and self.vendor == "PoCL")
        self.caches_builds = self.vendor in ("PoCL", "NVIDIA", "Oclgrind")
        self.is_serial = self.vendor == "Oclgrind"  # it aborts if two kernels run at once
        self.compiles_each_group_size = self.vendor == "PoCL"
        pocl = _pocl_version(raw.platform.version)
        # Built with assertions, as Debian's and Ubuntu's are, these abort in
        # `pocl_release_dlhandle_cache` when launches of one kernel overlap and differ in size.
        self.orders_launches = cpu and 0 < pocl < 6 and "Asserts" in raw.platform.version
        # See `_find_devices`. This option keeps PoCL from reusing what it miscompiled before.
        self.build_options = ("-DPXL_NO_REMAT",) if pocl >= 7 else ()
        # PoCL can drive a GPU through CUDA, which lists that GPU a second time.
        self.is_second_hand = not cpu and self.vendor == "PoCL"
        self.target = self._target()
        self._context: cl.Context | None = None
        self._partitions: dict[int, Device] = {}

    def _target(self) -> Target:
        raw, cpu = self.raw, self.kind == "cpu"
        extensions = raw.extensions.split()
        simd = max(raw.native_vector_width_float, 4) if cpu else 32
        subgroups: Literal["intel", "nvidia"] | None = None
        # Given the code for Intel's sub-groups, PoCL 7 crashes, and compiles for each new length.
        needed = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"}
        if cpu and self.vendor == "Intel" and needed <= set(extensions):
            subgroups = "intel"
        elif self.vendor == "NVIDIA" and raw.compute_capability_major_nv >= 7:
            subgroups = "nvidia"
        max_group = min(raw.max_work_group_size, raw.max_work_item_sizes[0], 1024)
        return Target(
            cpu=cpu,
            compute_units=self.slices[0].max_compute_units,
            max_group=max_group,
            # PoCL loses values, or hangs, where a team leaves early between barriers. A team
            # makes it no faster.
            max_team=1 if self.vendor == "PoCL" else max_group,
            local_bytes=min(raw.local_mem_size, 256 << 10),  # a CPU takes it from a thread's stack
            fp64="cl_khr_fp64" in extensions,
            atomics64="cl_khr_int64_base_atomics" in extensions,
            simd=simd,
            subgroups=subgroups,
        )

    def group_limit(self, kernel: cl.Kernel) -> int:
        """The largest work-group for this kernel. Apple's are below what the device reports."""
        if self.vendor == "NVIDIA":  # it says 256 of every kernel, and runs larger groups
            return self.max_group
        asked = cl.kernel_work_group_info.WORK_GROUP_SIZE
        limit: Any = kernel.get_work_group_info(asked, self.slices[0])
        return max(int(limit), 1)

    @property
    def context(self) -> cl.Context:
        with _lock, reporting(f"opening {self.name}"):
            self._context = self._context or cl.Context(self.slices)
            return self._context

    def partitioned(self, count: int) -> Device:
        """This device in `count` slices. They are made once: PoCL can crash when they are freed."""
        units, by_counts = self.raw.max_compute_units, cl.device_partition_property.BY_COUNTS
        if by_counts not in self.raw.partition_properties:  # type: ignore[operator]
            raise ValueError(
                f"partition={count}: the driver {self.driver} cannot partition {self.name}"
            )
        if count > units:
            raise ValueError(f"partition={count}, but {self.name} has only {units} cores")
        with _lock, reporting(f"partitioning {self.name}"):
            if count not in self._partitions:
                sizes: list[Any] = [(units + k) // count for k in range(count)] + [0]
                self._partitions[count] = Device(
                    self.raw, self.raw.create_sub_devices([by_counts, *sizes])
                )
            return self._partitions[count]

    def __repr__(self) -> str:
        return f"{self.name} ({self.driver})"


_VENDORS = {
    "Portable Computing": "PoCL",
    "NVIDIA": "NVIDIA",
    "Intel": "Intel",
    "AMD": "AMD",
    "Oclgrind": "Oclgrind",
}


def _pocl_version(platform_version: str) -> int:
    """The major version, or 0 for another driver."""
    match = re.search(r"\bpocl (\d+)", platform_version, re.IGNORECASE)
    return int(match[1]) if match else 0


def _has_system_svm(raw: cl.Device) -> bool:
    try:
        return bool(raw.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_SYSTEM)
    except (cl.Error, AttributeError):  # a driver before OpenCL 2, or pyopencl's wheel for macOS
        return False


def all_devices() -> list[Device]:
    """Every device once, GPUs first and then the CPU drivers from the fastest down."""
    check_not_forked()
    with _lock:
        return _find_devices()


@functools.cache
def _find_devices() -> list[Device]:
    global _loaded_by
    _loaded_by = os.getpid()
    survive_a_broken_cache()
    # PoCL 7 saves space by loading a value again where it is used, even after a store to it. Then
    # `first = x[0]; for (...) x[i] -= first;` turns 5 6 7 8 into 0 6 7 8. It reads this variable
    # whenever it compiles, which can be at any launch.
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
    found: dict[tuple[str, int], Device] = {}
    with offering_installed_drivers(), contextlib.suppress(cl.Error):
        for driver in cl.get_platforms():
            with contextlib.suppress(cl.Error):  # a driver without its hardware
                for position, raw in enumerate(
                    driver.get_devices() if "FPGA Emulation" not in driver.name else ()
                ):
                    device = Device(raw)
                    found.setdefault((device.identity, position), device)
    return sorted(
        found.values(), key=lambda device: (device.kind == "cpu", device.vendor != "Intel")
    )
