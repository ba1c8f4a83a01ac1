"""Shows the OpenCL loader the drivers that pip and conda installed, and says how to get one."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.metadata
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_VENDORS = Path("etc/OpenCL/vendors")


@contextlib.contextmanager
def offering_installed_drivers() -> Iterator[None]:
    """The loader reads its variables once, at the first call, which must be made in this block.

    They are put back afterwards, because a child process may use another environment.
    """
    with contextlib.ExitStack() as stack:
        named = os.environ.get("OCL_ICD_FILENAMES", "")
        if intel := _intel_wheel():
            libraries = os.pathsep.join(filter(None, [named, intel]))
            stack.enter_context(_variable("OCL_ICD_FILENAMES", libraries))
        chosen = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
        if not chosen and (drivers := _conda_and_system_drivers(named.split(os.pathsep))):
            with contextlib.suppress(OSError):  # the system's own drivers are still found
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                for number, library in enumerate(drivers):
                    Path(folder, f"{number:02}.icd").write_bytes(os.fsencode(library) + b"\n")
                stack.enter_context(_variable("OCL_ICD_VENDORS", folder))
        yield


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _intel_wheel() -> str | None:
    """The library in Intel's wheel, whose own `.icd` file holds only a placeholder."""
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    names = ("libintelocl.so", "intelocl64.dll")
    return next((str(file.locate()) for file in files if file.name in names), None)


def _conda_and_system_drivers(named: list[str]) -> list[str]:
    """The libraries of both, or none if conda adds nothing to those that the user has `named`.

    Two versions of PoCL load each other's plug-ins and crash the process. So where conda and the
    system have the same driver, only conda's is kept.
    """
    found: dict[str, str] = {}
    taken = set(map(_family, named))
    for prefix in filter(None, [sys.prefix, os.environ.get("CONDA_PREFIX"), sys.base_prefix]):
        for name in _libraries(Path(prefix)):
            library = str(Path(prefix, "lib", name))  # which is `name` itself, if that is absolute
            if _family(name) not in taken | found.keys() and _loads(library):
                found[_family(name)] = library
    system = [name for name in _libraries(Path("/")) if _family(name) not in found]
    return [*found.values(), *system] if found else []


def _libraries(prefix: Path) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for file in sorted((prefix / _VENDORS).glob("*.icd")):
            with contextlib.suppress(OSError):
                yield os.fsdecode(file.read_bytes().strip())


def _family(library: str) -> str:
    """A library's name, without its folder and its version."""
    return Path(library).name.partition(".")[0]


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except (OSError, ValueError):
        return False
    return True


def install_advice() -> str:
    """The command that gets this system a working driver."""
    intel = "pip install intel-opencl-rt intel-cmplr-lib-rt (pxl's 'cpu' extra)"
    if sys.platform == "darwin":
        # pip's pyopencl links Apple's framework, and so never loads another driver.
        return "conda install -c conda-forge pocl pyopencl"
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
