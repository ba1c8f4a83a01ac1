"""One runtime over several devices, each under a driver of its own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

MODULE = pxl.Module("""
task look_up(in int key, whole int table[K], out int *value, sum long *total) {
    *value = table[key];
    pxl_add(total, *value);
}
task fill(int with, out int *y) { *y = with; }
""")


@pytest.fixture(scope="module", params=[False, True], ids=["default", "staged"])
def both(request):
    names = dict.fromkeys(d.driver.split()[0] for d in pxl.devices() if not d.problem)
    if len(names) < 2:
        pytest.skip("this needs two drivers")
    wanted = [f"{name}:0" for name in list(names)[:2]]
    with pxl.sync.open_runtime(device=wanted, staged=request.param) as rt:
        yield rt


def test_a_run_spreads_over_the_devices(both):
    keys, table = np.arange(200_000, dtype=np.int32), np.arange(200_000, dtype=np.int32)[::-1]
    m = both.map(MODULE["look_up"], batch_size=1000)
    for _ in range(50):  # a device that is slow to start may miss a whole run
        values, total = m(keys, table)
        assert_array_equal(values, table)
        assert total == table.sum()
        if all(cluster.tasks for cluster in m.stats().clusters):
            return
    raise AssertionError("one device never took a batch")


def test_a_whole_device_array_is_copied_across_and_never_stale(both):
    keys, table = np.arange(9, dtype=np.int32), both.to_device(np.full(9, 1, np.int32))
    m = both.map(MODULE["look_up"], clusters=0b10)
    assert m(keys, table)[1] == 9
    table.set(np.full(9, 2, np.int32))
    assert m(keys, table)[1] == 18
    fill = both.map(MODULE["fill"])
    for value in range(3, 40):  # often enough for the writer to take its quickest path
        for _ in range(3):
            fill(value, out=table)
        assert m(keys, table)[1] == 9 * value
    assert m.stats().clusters[0].tasks == 0


def test_a_run_goes_to_the_device_that_has_its_rows(both):
    keys = both.to_device(np.arange(9, dtype=np.int32), cluster=1)
    m, table = both.map(MODULE["look_up"]), np.arange(9, dtype=np.int32)
    assert m(keys, table)[1] == 36
    assert [cluster.tasks for cluster in m.stats().clusters] == [0, 9]
    m.clusters = 0b01
    with pytest.raises(ValueError, match="'key' is on"):
        m(keys, table)
