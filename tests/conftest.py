"""Device tests run on every driver present, by both data paths."""

import getpass
import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

# Before any driver loads: tests must not see the user's tuning results.
os.environ["PXL_CACHE_DIR"] = os.path.join(tempfile.gettempdir(), f"pxl-tests-{getpass.getuser()}")

import pxl


def _drivers():
    """By name, the options that open a runtime on each usable driver."""
    usable = [device for device in pxl.devices() if not device.problem]
    wanted = os.environ.get("PXL_TEST_DRIVERS", "").lower()
    kinds = {device.driver.split()[0].lower(): device.kind for device in usable}
    return {name: kind for name, kind in kinds.items() if not wanted or name in wanted}


DRIVERS = _drivers()
PATHS = {name: {"device": f"{name}:0"} for name in DRIVERS} | {
    f"{name}-staged": {"device": f"{name}:0", "staged": True}
    for name, kind in DRIVERS.items()
    if kind == "cpu"
}


def pytest_report_header():
    return [f"device: {d.name} ({d.driver}) {d.problem or ''}" for d in pxl.devices()]


def pytest_sessionstart():
    if not DRIVERS:
        pytest.exit("The tests need an OpenCL driver: run `pxl devices` for advice.", returncode=1)


def pytest_ignore_collect(collection_path, config):
    """The short set runs with few packages installed, so other files must not even be imported."""
    if config.option.markexpr == "short" and collection_path.match("test_*.py"):
        return b"mark.short" not in collection_path.read_bytes() or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"driver", "path", "options", "one_rt"} & set(item.fixturenames):
            item.add_marker("device")


@pytest.fixture
def program():
    """Runs Python in a new process, with `os`, `np` and `pxl` imported, and returns its output."""

    def run(code, before="", **variables):
        source = "\n".join(map(textwrap.dedent, [before, "import os, numpy as np, pxl", code]))
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            [sys.executable, "-c", source],
            env=environment,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session", params=DRIVERS)
def driver(request):
    """The `device=` for each driver."""
    return f"{request.param}:0"


@pytest.fixture(scope="session", params=PATHS)
def path(request):
    """The options of `open_runtime` for each driver and data path."""
    return PATHS[request.param]


@pytest.fixture(scope="session")
def rt(driver):
    """A blocking runtime on each driver: for tests of what kernels compute."""
    with pxl.sync.open_runtime(device=driver) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def any_rt(path):
    """A blocking runtime on each driver and data path: for tests of how data moves."""
    with pxl.sync.open_runtime(**path) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def one_rt():
    """A blocking runtime on the first driver: for what is settled before a driver sees the code."""
    with pxl.sync.open_runtime(device=f"{next(iter(DRIVERS))}:0") as runtime:
        yield runtime
