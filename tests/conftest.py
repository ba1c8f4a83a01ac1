"""Device tests run on every driver present, by both data paths."""

import os
import tempfile

import pytest

# Before any driver loads: tests must not see the user's tuning results.
os.environ["PXL_CACHE_DIR"] = os.path.join(tempfile.gettempdir(), f"pxl-tests-{os.getuid()}")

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
