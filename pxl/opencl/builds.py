"""Builds source on a device, from a stored binary where there is one."""

from __future__ import annotations

import contextlib
import hashlib
import re
import warnings
from collections.abc import Callable, Sequence

import pyopencl as cl

from pxl.errors import BuildError
from pxl.files import read_cached, write_cached
from pxl.opencl.drivers import Device, reporting
from pxl.opencl.private import BareProgram, build_program, new_program

_MAX_IN_MODULE = 256
_WARNING = re.compile(r"warning: .*:\d+:|\S.*:\d+: warning: ")
_PXL_OWN_LINE = re.compile(r"<(\w+\.cl|pxl[^>]*|types)>|'pxl_|-Wpsabi|changes the ABI")


def build(
    device: Device,
    source: str,
    options: Sequence[str],
    binaries: dict[str, bytes | Callable[[], bytes]],
) -> tuple[BareProgram, bool]:
    """The built program, and whether a binary spared the compiler.

    `binaries` are a module's own, and gain this one. pyopencl's `Program.build` is passed over
    because it warns about clean builds, waits on stale lock files, and trusts damaged entries.
    """
    quiet = [] if "-Werror" in options else ["-w"]
    flags = " ".join([*quiet, *options, *device.build_options]).encode()
    key = hashlib.sha256(repr((device.identity, source, flags)).encode()).hexdigest()
    if device.orders_launches:
        # PoCL tells kernels apart by their preprocessed source and their options. With this, two
        # that pxl sees as different, or as on different contexts, are different to PoCL too.
        flags += f" -DPXL_BUILD_{key}_{len(device.slices)}".encode()
    whole = device.slices == [device.raw]
    on_disk = whole and not device.caches_builds
    binary = binaries.get(key) if whole else None
    if not isinstance(binary, bytes):
        binary = read_cached("programs", key) if on_disk else None
    if binary:
        with contextlib.suppress(cl.Error):  # the source is still there
            program = new_program(device.context, device.slices, [binary])
            build_program(program, flags)
            binaries.setdefault(key, binary)
            return program, True
    with reporting("building a program"):
        program = new_program(device.context, source.encode(errors="replace"))
        try:
            build_program(program, flags)
        except cl.Error as error:
            if error.code == cl.status_code.INVALID_BUILD_OPTIONS:
                raise BuildError(
                    f"{device} does not accept the build options {list(options)}"
                ) from None
            if error.code != cl.status_code.BUILD_PROGRAM_FAILURE:
                raise
            raise BuildError(f"{_log(program, device, source)}\n(building for {device})") from None

    def fetch() -> bytes:
        with reporting("fetching a program's binary"):
            return bytes(program.get_info(cl.program_info.BINARIES)[0])  # type: ignore[index]

    if whole and len(binaries) < _MAX_IN_MODULE:
        binaries[key] = fetch  # not now: on PoCL, asking for it compiles once more
    if on_disk:
        write_cached("programs", key, fetch())
    return program, False


def give_warnings(device: Device, source: str, options: Sequence[str]) -> None:
    """Turns the driver's warnings about the user's own lines into Python's."""
    with reporting("building a program"):
        program = new_program(device.context, source.encode(errors="replace"))
    with contextlib.suppress(cl.Error):  # the build that is to run reports any errors
        build_program(program, " ".join([*options, *device.build_options]).encode())
        for line in _log(program, device, source).splitlines():
            if _WARNING.match(line) and not _PXL_OWN_LINE.search(line):
                warnings.warn(line, stacklevel=1)


def kernel_names(device: Device, source: str, options: Sequence[str]) -> list[str]:
    """Those that a source has, once the driver has settled each `#if`."""
    program, _ = build(device, source, options, {})
    with reporting("listing a program's kernels"):
        return str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")


def _log(program: BareProgram, device: Device, source: str) -> str:
    log = str(program.get_build_info(device.slices[0], cl.program_build_info.LOG))
    return _tidy(_follow_line_markers(log, source))


def _follow_line_markers(log: str, source: str) -> str:
    """NVIDIA's compiler counts lines from the top of the source, whatever `#line` says."""
    lines = source.split("\n")

    def place(match: re.Match[str]) -> str:
        number = int(match[1])
        for above in range(min(number - 1, len(lines)), 0, -1):
            if marker := re.fullmatch(r'#line (\d+) "(.*)"', lines[above - 1]):
                return f"{marker[2]}:{int(marker[1]) + number - above - 1}:"
        return match[0]

    return re.sub(r"<kernel>:(\d+):", place, log)


def _tidy(log: str) -> str:
    """The compiler's messages, once each: a team's block is compiled twice, for its tail."""
    noise = ("Compilation started", "Compilation failed")
    lines = (line for line in log.splitlines() if line.strip() and not line.startswith(noise))
    return "\n".join(dict.fromkeys(lines))
