"""Finds the OpenCL devices, and knows each vendor's quirks."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import os
import platform
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyopencl as cl

from pxl.errors import DeviceError
from pxl.functions.teams import Target
from pxl.opencl.private import survive_a_broken_cache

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
    hint = " The device may be out of memory: try a lower memory_limit." * isinstance(
        error, cl.MemoryError
    )
    return DeviceError(f"the OpenCL driver failed while {doing}: {error}.{hint}")


class Device:
    """One device under one driver, whole or in `slices`. It lasts as long as the process."""

    def __init__(self, raw: cl.Device, slices: Sequence[cl.Device] = ()) -> None:
        self.raw = raw
        self.slices = list(slices) or [raw]
        self.name = " ".join(raw.name.split())
        platform_name = raw.platform.name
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
        self.max_group: int = raw.max_work_group_size
        self.local_bytes: int = raw.local_mem_size
        cpu = self.kind == "cpu"
        self.takes_pointers = cpu and bool(
            _svm_capabilities(raw) & cl.device_svm_capabilities.FINE_GRAIN_SYSTEM
        )
        # PoCL's CPU devices use host memory as it is, at any alignment. Intel's would copy it.
        self.shares_memory = self.takes_pointers or (cpu and self.vendor == "PoCL")
        self.balances_cores = cpu and self.vendor == "Intel"  # PoCL deals work-groups in blocks
        self.runs_inline = cpu and "cl_intel_exec_by_local_thread" in raw.extensions.split()
        self.wait_spins = self.stages_well = self.vendor == "NVIDIA"
        # Seen to use a mapped USE_HOST_PTR buffer's memory as it is, and leave its contents alone.
        self.pins_in_place = self.vendor == "NVIDIA" or (cpu and self.vendor == "PoCL")
        self.caches_builds = self.vendor in ("PoCL", "NVIDIA", "Oclgrind")
        self.compiles_each_group_size = self.vendor == "PoCL"
        self.target = self._target()
        self._context: cl.Context | None = None
        self._partitions: dict[int, Device] = {}

    def _target(self) -> Target:
        raw, cpu = self.raw, self.kind == "cpu"
        extensions = raw.extensions.split()
        simd = max(raw.native_vector_width_float, 4) if cpu else 32
        subgroups: Literal["intel", "nvidia"] | None = None
        if cpu and {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= set(extensions):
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
            simd=simd,
            subgroups=subgroups,
        )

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


def _svm_capabilities(raw: cl.Device) -> int:
    try:
        return int(raw.svm_capabilities)
    except cl.Error:  # before OpenCL 2
        return 0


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
    found: dict[tuple[str, int], Device] = {}
    with _offering_intel_wheel(), contextlib.suppress(cl.Error):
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


@contextlib.contextmanager
def _offering_intel_wheel() -> Iterator[None]:
    """The `.icd` file in Intel's wheel holds a placeholder, so names the library to the loader."""
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    libraries = [
        str(file.locate()) for file in files if file.name in ("libintelocl.so", "intelocl64.dll")
    ]
    before = os.environ.get("OCL_ICD_FILENAMES")
    if libraries:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [before, libraries[0]]))
    try:
        yield
    finally:  # the loader has read it, and child processes may use another environment
        os.environ.pop("OCL_ICD_FILENAMES", None)
        os.environ.update({} if before is None else {"OCL_ICD_FILENAMES": before})


def install_advice() -> str:
    """The command that gets this system a working driver."""
    intel = "pip install intel-opencl-rt intel-cmplr-lib-rt (pxl's 'cpu' extra)"
    if sys.platform == "darwin":
        return "conda install -c conda-forge pocl"
    if sys.platform == "win32":
        return intel
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        release = {}
    family = f"{release.get('ID')} {release.get('ID_LIKE')}"
    commands = {
        "debian": "sudo apt install pocl-opencl-icd",
        "fedora": "sudo dnf install pocl",
        "arch": "sudo pacman -S pocl",
        "suse": "sudo zypper install pocl",
    }
    pocl = next(
        (c for name, c in commands.items() if name in family), "conda install -c conda-forge pocl"
    )
    return f"{intel}, or {pocl}" if platform.machine() == "x86_64" else pocl
