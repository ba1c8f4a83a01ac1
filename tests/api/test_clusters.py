"""Where batches run, as the statistics show it."""

import threading

import pytest
from faces import MODULE, PATIENCE, Gate, each_face, ints
from numpy.testing import assert_array_equal

import pxl


@pytest.fixture
def halves(options):
    """The options for a CPU in two slices."""
    if not any(d.kind == "cpu" and not d.problem for d in pxl.devices()):
        pytest.skip("only a CPU can be partitioned")
    return {**options, "device": "cpu", "partition": 2}


class Meeting(Gate):
    """An input whose batches wait until `count` of them are in flight at once."""

    def __init__(self, array, count):
        super().__init__(array)
        self._everyone = threading.Barrier(count, timeout=PATIENCE)

    def __getitem__(self, box):
        self._everyone.wait()
        return self.array[box]


def tasks_by_cluster(m):
    return [cluster.tasks for cluster in m.stats().clusters]


@each_face
async def test_the_bitmap_decides_where_batches_run(face, halves):
    async with face.open(**halves) as rt:
        assert [cluster.bit for cluster in rt.clusters] == [1, 2]
        m = rt.map(MODULE["add"], batch_size=10, clusters=0b10)
        assert_array_equal(await m(1, ints(100)), ints(100) + 1)
        assert (m.device_ids, tasks_by_cluster(m)) == ([1], [0, 100])
        m.clusters = 0b01
        await m(1, ints(30))
        assert (m.device_ids, tasks_by_cluster(m)) == ([0], [30, 100])


@each_face
async def test_spread_uses_every_cluster(face, halves):
    async with face.open(**halves) as rt:
        m = rt.map(MODULE["add"], batch_size=10)
        # At first a cluster takes two batches of a run, so four can meet only on both.
        assert_array_equal(await m(1, Meeting(ints(40), 4)), ints(40) + 1)
        assert tasks_by_cluster(m) == [20, 20]
        assert [cluster.share for cluster in m.stats().clusters] == [0.5, 0.5]


@each_face
async def test_compact_keeps_a_run_on_the_first_free_cluster(face, halves):
    async with face.open(**halves) as rt:
        first, second = (
            rt.map(MODULE["add"], batch_size=10, locality=pxl.Locality.COMPACT) for _ in range(2)
        )
        run = await first.execute(1, gate := Gate(ints(100)))
        await face.until(gate.reached)
        assert_array_equal(await second(2, ints(100)), ints(100) + 2)
        gate.open()
        await run.wait()
        assert (tasks_by_cluster(first), tasks_by_cluster(second)) == ([100, 0], [0, 100])


@each_face
async def test_a_busy_cluster_does_not_hold_up_a_run(face, halves):
    async with face.open(**halves) as rt:
        gates = [Gate(ints(1)) for _ in range(rt.clusters[0].max_lanes)]
        for gate in gates:
            await rt.map(MODULE["add"], clusters=0b01).execute(0, gate)
            await face.until(gate.reached)
        m = rt.map(MODULE["add"], batch_size=10)
        assert_array_equal(await m(1, ints(100)), ints(100) + 1)
        assert tasks_by_cluster(m) == [0, 100]
        for gate in gates:
            gate.open()


@each_face
async def test_bitmaps_that_select_nothing_real_are_refused(rt):
    m = rt.map(MODULE["add"])
    for bitmap in (0, -1, 1 << len(rt.clusters)):
        with pytest.raises(ValueError, match="clusters"):
            m.clusters = bitmap
    assert m.clusters is None
