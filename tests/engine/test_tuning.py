"""Compiling ahead, and tuning."""

import json

import numpy as np
import pytest
import trio
from numpy.testing import assert_array_equal

import pxl
from pxl.planning.tuning import recall, remember

MODULE = pxl.Module("""
team task total(inout int x[N], out int *y, sum long *all) {
    int part = 0;
    pxl_each(i, N) part += ++x[i];
    part = pxl_sum(part);
    pxl_once { *y = part; pxl_add(all, part); }
}
// Wrong on purpose: an accumulator that does not start at the identity counts the members.
team task members(in int x[N], out int *y) {
    int part = x[0] + 1;
    pxl_each(i, N) part += x[i];
    part = pxl_sum(part);
    pxl_once *y = part;
}
""")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PXL_CACHE_DIR", str(tmp_path))


def test_compiling_ahead_runs_no_task_and_leaves_nothing_to_build(path):
    x, y = np.zeros((500, 40), np.int32), np.full(500, -1, np.int32)
    with pxl.sync.open_runtime(**path) as rt:
        m = rt.map(MODULE["total"])
        m.compile(x, out=(y, None))
        assert not x.any()
        assert (y == -1).all()
        assert m.stats().runs == 0
        assert m(x, out=(y, None))[1] == x.size
        assert m.stats().phases["compile"].count == 1


def test_tuning_works_on_copies_and_is_remembered(driver, tmp_path):
    x, called = np.zeros((2000, 40), np.int32), []
    with pxl.sync.open_runtime(device=driver) as rt:
        m = rt.map(MODULE["total"], on_complete=called.append)
        (result,) = m.tune(x, budget=0.5)
        assert result.tried
        assert not result.rejected
        assert not x.any()
        assert not called
        assert m.status is None
    (file,) = (tmp_path / "tuning").iterdir()
    assert recall(file.stem) == result.tuning
    remember(file.stem, pxl.Tuning(batch_size=100))
    with pxl.sync.open_runtime(device=driver) as rt:
        m = rt.map(MODULE["total"])
        assert_array_equal(m(x)[0], 40)
        assert m.stats().batches == 20


def test_tuning_rejects_what_changes_the_answer(driver):
    with pxl.sync.open_runtime(device=driver) as rt:
        if rt.clusters[0].target.max_team == 1:
            pytest.skip("this driver has one team size")
        m, x = rt.map(MODULE["members"]), np.ones((4, 64), np.int32)
        before = m(x)
        (result,) = m.tune(x, budget=3)
        assert result.rejected
        assert result.tuning.team_size is None
        assert_array_equal(m(x), before)


async def test_a_cancelled_tuning_changes_nothing(driver, tmp_path):
    async with pxl.open_runtime(device=driver) as rt:
        m, x = rt.map(MODULE["total"]), np.zeros((2000, 40), np.int32)

        async def cancel_once_it_has_run():
            while not rt.stats().batches:
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_once_it_has_run)
            await m.tune(x, budget=100)
        assert not list(tmp_path.glob("tuning/*"))
        assert (await m(x))[1] == x.size


def test_stored_results_of_version_1_open_and_damaged_ones_are_ignored(tmp_path):
    remember("key", pxl.Tuning())
    tuning = {"team_size": 8, "group_size": 64, "batch_size": None, "lanes": 2}
    (file := tmp_path / "tuning" / "key.json").write_text(
        json.dumps({"version": 1, "tuning": tuning})
    )
    assert recall("key") == pxl.Tuning(8, 64, None, 2)
    file.write_text(file.read_text()[:30])
    assert recall("key") == pxl.Tuning()
