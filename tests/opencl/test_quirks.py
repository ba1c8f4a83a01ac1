"""What some driver or platform gets wrong, and pxl must get right on all of them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pxl

pytestmark = pytest.mark.short

MODULE = pxl.Module("""
task rebase(inout int x[N]) { const int first = x[0]; for (int i = 0; i < N; i++) x[i] -= first; }
task tally(inout int x[N], sum long firsts[2]) {
    const int first = x[0];
    for (int i = 0; i < N; i++) x[i] -= first;
    pxl_add(&firsts[0], first);
}
kernel void plain(global int *rows) {
    global int *x = rows + 4 * get_global_id(0);
    const int first = x[0];
    for (int i = 0; i < 4; i++) x[i] -= first;
}
""")


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.parametrize("name", ["rebase", "tally", "plain"])
def test_a_value_is_kept_when_its_memory_is_overwritten(rt, name, count):
    x = np.tile(np.arange(5, 9, dtype=np.int32), (count, 1))
    rt.map(MODULE[name])(x, tasks=count)
    assert_array_equal(x, [[0, 1, 2, 3]] * count)


def test_a_long_real_transform(rt):
    x = np.random.default_rng(0).random((3, 4096), np.float32)
    assert_allclose(rt.map(pxl.fft.rfft(4096))(x), np.fft.rfft(x), atol=2e-3)


@pytest.fixture
def pocl(driver):
    if not driver.startswith("pocl"):
        pytest.skip("this is about PoCL")
    return driver


def test_a_new_length_costs_no_compile(pocl, program, tmp_path):
    program(
        """
        m = pxl.sync.map(pxl.Module("task f(in int x, out int *y) { *y = 2 * x; }")["f"])
        for length in range(1001, 1013):
            assert (m(np.ones(length, np.int32)) == 2).all()
        """,
        PXL_DEVICE=pocl,
        POCL_CACHE_DIR=tmp_path,
    )
    assert 1 <= len(list(tmp_path.rglob("pxl_f_kernel.so"))) <= 2


@pytest.mark.parametrize("partition", [None, 2])
@pytest.mark.parametrize(
    "call",
    [
        'rt.map(module["each"], batch_size=count)(y, tasks=count)',
        'rt.map(module["plain"])(y, tasks=count, local_size=1)',
        'rt.map(module["plain"])(y, tasks=count)',
    ],
    ids=["task", "kernel", "kernel in parts"],
)
def test_launches_of_one_kernel_overlap_while_they_grow(pocl, program, call, partition):
    """PoCL 5 and earlier abort the process, if they were built with assertions."""
    program(
        f"""
        from concurrent.futures import ThreadPoolExecutor

        module = pxl.Module('''
            int slowly(int y) {{ volatile int n = 0; while (n < y) n++; return n + 1; }}
            task each(inout int *y) {{ *y = slowly(*y); }}
            kernel void plain(global int *y) {{ y += get_global_id(0); *y = slowly(*y); }}
        ''')

        def work(number):
            rt, count = runtimes[number % 2], 1024 * number + 1
            y = np.zeros(count, np.int32)
            y[::1024] = 2_000_000  # a few slow tasks leave cores free for the next launch
            expected = y + 1
            {call}
            assert (y == expected).all()

        with (
            pxl.sync.open_runtime(device="{pocl}", partition={partition}) as first,
            pxl.sync.open_runtime(device="{pocl}") as second,
            ThreadPoolExecutor(6) as pool,
        ):
            runtimes = [first, second]
            list(pool.map(work, range(1, 20)))
        """,
        POCL_MAX_PTHREAD_COUNT=4,
    )


OVERSTATED = """
    import attrs, pytest
    from pxl.opencl.choice import choose

    # As on Apple's, the device claims to take larger work-groups than its kernels do.
    [device] = choose(os.environ["PXL_DEVICE"])
    assert device.max_group == 4
    device.max_group = 1024
    teams = 1024 if device.target.max_team > 1 else 1
    device.target = attrs.evolve(device.target, max_group=1024, max_team=teams)

    module = pxl.Module('''
        task twice(in int x, out int *y) { *y = 2 * x; }
        task total(in int x, sum long *all) { pxl_add(all, x); }
        task ends(in int x[3], out int *y) { *y = x[0] + x[2]; }
        team task row(in int x[N], out int *y) {
            int own = 0;
            pxl_each(i, N) own += x[i];
            own = pxl_sum(own);
            pxl_once *y = own;
        }
        kernel void fill(global int *y) { y[get_global_id(0)] = 7; }
    ''')
    x = np.arange(4096, dtype=np.int32).reshape(8, 512)
    lines = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)
    with pxl.sync.open_runtime() as rt:
        assert (rt.map(module["twice"])(x) == 2 * x).all()
        assert rt.map(module["total"])(x) == x.sum()
        assert (rt.map(module["ends"])(lines) == x[:, :-2] + x[:, 2:]).all()
        assert (rt.map(module["row"])(x) == x.sum(1)).all()
        with pytest.raises(ValueError, match="local_size=.* over the 4 work-items"):
            rt.map(module["fill"])(x, tasks=64, local_size=8)
"""


def test_launches_fit_a_kernels_own_limit(pocl, program):
    program(OVERSTATED, PXL_DEVICE=pocl, POCL_MAX_WORK_GROUP_SIZE=4)


@pytest.fixture
def oclgrind():
    """The library through which the loader can use Oclgrind."""
    command = shutil.which("oclgrind") or pytest.skip("oclgrind is not installed")
    found = Path(command).parent.parent.glob("lib*/**/liboclgrind-rt-icd.so")
    return next(found, None) or pytest.skip("oclgrind has no library for the loader")


def test_teams_fit_a_kernels_own_limit(oclgrind, program):
    program(
        OVERSTATED,
        PXL_DEVICE="oclgrind",
        OCL_ICD_FILENAMES=oclgrind,
        OCLGRIND_MAX_WGSIZE=4,
        OCLGRIND_BUILD_OPTIONS="-Drestrict=",
    )


def test_pyopencl_may_lack_svm(driver, program):
    """Its wheels for macOS are built for OpenCL 1.2."""
    program(
        """
        twice = pxl.Module("task f(in int x, out int *y) { *y = 2 * x; }")["f"]
        assert pxl.sync.map(twice)(np.arange(3, dtype=np.int32)).tolist() == [0, 2, 4]
        """,
        before="""
        import pyopencl as cl
        del cl.SVM, cl.Device.svm_capabilities, cl.Kernel._set_arg_svm
        del cl.device_svm_capabilities.FINE_GRAIN_SYSTEM
        cl.get_cl_header_version = lambda: (1, 2)
        """,
        PXL_DEVICE=driver,
    )


LIST = """
    before = os.environ.get("OCL_ICD_VENDORS"), os.environ.get("OCL_ICD_FILENAMES")
    print(*(device.driver for device in pxl.devices()), sep="\\n")
    assert before == (os.environ.get("OCL_ICD_VENDORS"), os.environ.get("OCL_ICD_FILENAMES"))
"""


def conda_with(prefix, **libraries):
    (vendors := prefix / "etc/OpenCL/vendors").mkdir(parents=True)
    for name, library in libraries.items():
        (vendors / f"{name}.icd").write_text(f"{library}\n")
    return prefix


def test_condas_drivers_are_found_beside_the_systems(oclgrind, program, tmp_path):
    usual = program(LIST, CONDA_PREFIX="", OCL_ICD_VENDORS="").splitlines()
    prefix = conda_with(tmp_path, oclgrind=oclgrind, pocl=tmp_path / "missing/libpocl.so")
    found = program(LIST, CONDA_PREFIX=prefix, OCL_ICD_VENDORS="").splitlines()
    assert any(name.startswith("Oclgrind") for name in found)
    assert set(found) >= set(usual)


def test_condas_pocl_takes_the_place_of_the_systems(pocl):
    """Two versions in one process would crash it."""
    records = list(Path(os.environ.get("CONDA_PREFIX", "")).glob("conda-meta/pocl-[0-9]*.json"))
    if not records or os.environ.get("OCL_ICD_VENDORS"):
        pytest.skip("this needs a conda environment with PoCL")
    versions = {d.driver for d in pxl.devices() if d.driver.startswith("PoCL")}
    assert versions == {f"PoCL {records[0].name.split('-')[1]}"}


def test_the_users_own_choice_of_drivers_is_kept(oclgrind, program, tmp_path):
    prefix = conda_with(tmp_path / "conda", oclgrind=oclgrind)
    assert "Oclgrind" not in program(LIST, CONDA_PREFIX=prefix, OCL_ICD_VENDORS=tmp_path)
