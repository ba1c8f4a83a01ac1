"""Chooses the devices for a runtime, passing over drivers that cannot build."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from pxl.errors import DeviceError, Error
from pxl.opencl.builds import build
from pxl.opencl.drivers import Device, all_devices
from pxl.opencl.loader import install_advice


@attrs.frozen
class DeviceInfo:
    """A device that a driver lists. If it is unusable, `problem` says why and `fix` what to do."""

    name: str
    driver: str
    kind: str
    compute_units: int
    memory: int
    problem: str | None
    fix: str | None


def devices() -> list[DeviceInfo]:
    """Every device of every driver, usable or not. This tries a build on each."""
    return [
        DeviceInfo(
            d.name,
            d.driver,
            d.kind,
            d.target.compute_units,
            d.memory,
            why,
            why and install_advice(),
        )
        for d in all_devices()
        for why in [_problem(d)]
    ]


@functools.cache
def _problem(device: Device) -> str | None:
    try:
        build(device, "kernel void pxl_probe(global int *x) { *x = 1; }", (), {})
    except Error as error:
        return "it cannot build a kernel: " + " ".join(str(error).split())[:200]
    return None


def choose(wanted: str | Sequence[str] | None) -> list[Device]:
    """The devices for `open_runtime(device=wanted)`."""
    words = wanted.split(",") if isinstance(wanted, str) else list(wanted or [""])
    if not all(isinstance(word, str) for word in words):
        raise TypeError(f"device must be text such as 'gpu', 'cpu' or a name, not {wanted!r}")
    chosen = [device for word in words for device in _matching(word.strip().lower())]
    return list(dict.fromkeys(chosen))


def _matching(word: str) -> list[Device]:
    name, colon, number = word.rpartition(":")
    name, number = (name, number) if colon and number.isdecimal() else (word, "")
    listed = all_devices()
    # A driver's name goes first: on an Intel processor, PoCL's device is called Intel too.
    named = [d for d in listed if name in ("", "all", d.kind, d.vendor.lower())]
    named = named or [d for d in listed if name in repr(d).lower()]
    found = [d for d in named if d.kind == "gpu" and not _problem(d)]
    found = [d for d in found if not d.is_second_hand] or found
    if name == "all" or not found:  # CPU drivers all drive the same cores, so one is enough
        found += next(([d] for d in named if d.kind == "cpu" and not _problem(d)), [])
    if found := found[int(number) :][:1] if number else found:
        return found
    seen = "".join(f"\n  {d}: {_problem(d) or 'usable'}" for d in listed)
    if any(not _problem(device) for device in listed):
        raise DeviceError(f"no usable OpenCL device matches {word!r}. There are:{seen}")
    raise DeviceError(
        f"there is no working OpenCL driver. To get one for the CPU: {install_advice()}{seen}"
    )
