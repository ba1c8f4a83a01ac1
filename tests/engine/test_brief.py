"""A call that starts without a Run must be like any other to whoever meets it."""

import concurrent.futures
import itertools
import sys
import time

import numpy as np
import pytest
from faces import MODULE, PATIENCE, each_face, ints
from numpy.testing import assert_array_equal

import pxl
from pxl import Status


class Meeting:
    """Has another thread act at one point of a call, among those at which it has only a note."""

    def __init__(self, rt, point, action):
        self._scheduler, self._left, self._action = rt._scheduler, point, action
        self._pool, self.future = concurrent.futures.ThreadPoolExecutor(1), None

    def __enter__(self):
        sys.setprofile(self._step)
        return self

    def __exit__(self, *raised):
        sys.setprofile(None)
        self._pool.shutdown()

    def _step(self, frame, event, arg):
        if event == "call" and self._scheduler.note and not self._scheduler.lock._is_owned():
            if not self._left:
                self.future, deadline = self._pool.submit(self._action), time.monotonic() + PATIENCE
                while not (self.future.done() or self._is_waiting()):
                    assert time.monotonic() < deadline
                    time.sleep(0.0002)
            self._left -= 1

    def _is_waiting(self):
        with self._scheduler.lock:
            return self._scheduler.watchers or any(run.watchers for run in self._scheduler.runs)


def warm_up(rt, m, hits):
    """Repeats a call that changes nothing, until the next will need no Run."""
    for count in itertools.count(1):
        m(np.zeros_like(hits), hits)
        if count > 2 and rt._engine.precedents:
            return
        assert count < 1000


def meetings(rt, m, action):
    """For each point, what `action(hits)` gave there in a call that adds to `hits`."""
    results, point, misses = [], 0, 0
    while misses < 5:  # on a busy machine, a call may be late and so get its Run early
        warm_up(rt, m, hits := np.zeros(8, np.int32))
        before = m.stats().completed
        with Meeting(rt, point, lambda hits=hits: action(hits)) as meeting:
            m(ints(8), hits)
        assert m.stats().completed == before + 1
        if meeting.future:
            results.append((meeting.future.result(), hits))
        point, misses = (point + 1, 0) if meeting.future else (point, misses + 1)
        misses += 5 * (point > 40)  # by now it is only polling
    assert len(results) > 2
    return results


@pytest.fixture
def bumping(path):
    with pxl.sync.open_runtime(**path) as rt:
        yield rt, rt.map(MODULE["bump"])


def test_a_reader_waits_for_it(bumping):
    rt, m = bumping
    add = rt.map(MODULE["add"])
    add(0, ints(8))
    for seen, _ in meetings(rt, m, lambda hits: add(0, hits)):
        assert_array_equal(seen, ints(8))


def test_a_writer_waits_for_it(bumping):
    rt, m = bumping
    add = rt.map(MODULE["add"])
    for _, hits in meetings(rt, m, lambda hits: add.execute(50, ints(8), out=hits).wait()):
        assert_array_equal(hits, ints(8) + 50)


def test_synchronize_waits_for_it(bumping):
    rt, m = bumping
    for seen, _ in meetings(rt, m, lambda hits: rt.synchronize() or hits.copy()):
        assert_array_equal(seen, ints(8))


def test_it_shows_as_running(bumping):
    rt, m = bumping
    for seen, _ in meetings(rt, m, lambda hits: (m.status, m.progress)):
        assert seen == (Status.RUNNING, pxl.Progress(8, 8, 0))


def test_cancelling_lets_its_one_batch_finish(bumping):
    rt, m = bumping
    for _, hits in meetings(rt, m, lambda hits: rt.cancel()):
        assert_array_equal(hits, ints(8))


def test_closing_waits_for_it(path):
    met = 0
    for point in (0, 1, 2, 4):
        with pxl.sync.open_runtime(**path) as rt:
            warm_up(rt, m := rt.map(MODULE["bump"]), hits := np.zeros(8, np.int32))
            with Meeting(rt, point, lambda rt=rt, hits=hits: rt.close() or hits.copy()) as meeting:
                m(ints(8), hits)
        if meeting.future:
            met += 1
            assert_array_equal(meeting.future.result(), ints(8))
        with pytest.raises(RuntimeError, match="closed"):
            m(ints(8), hits)
    assert met


@pytest.mark.parametrize("point", [0, 2, 10**9], ids=["early", "later", "after"])
def test_new_settings_and_profiling_hold_from_the_next_call(bumping, point):
    (rt, m), hits, ended = bumping, np.zeros(8, np.int32), []
    for change, has_held in [
        (lambda: setattr(m, "on_complete", ended.append), lambda: len(ended) == 1),
        (m.enable_profiling, lambda: len(m.profile) > 0),
    ]:
        warm_up(rt, m, hits)
        with Meeting(rt, point, change) as meeting:
            m(ints(8), hits)
        meeting.future.result() if meeting.future else change()
        m(ints(8), hits)
        assert has_held()
        m.on_complete = None
    assert_array_equal(hits, 4 * ints(8))


@each_face
async def test_the_thousandth_call_gives_what_the_first_did(rt):
    maps = {name: rt.map(MODULE[name]) for name in ("index", "total", "picky", "add")}
    x, y = ints(6) + 1, np.zeros(6, np.int32)
    for number in range(1000):
        first = number * (number % 3)
        assert (await maps["index"](x, first_task=first))[-1] == first + 5
        assert await maps["total"](x * number) == 21 * number
        assert (await maps["add"](number, y, out=y if number % 50 == 49 else None))[0] >= number
        if number % 100 == 99:
            with pytest.raises(pxl.TaskError, match=r"task 1 .*pxl_fail\(3\)"):
                await maps["picky"](np.int32([1, -3, 1, 1, 1, 1]))
        else:
            assert (await maps["picky"](x))[-1] == 12
    assert_array_equal(y, sum(range(49, 1000, 50)))
    stats = maps["picky"].stats()
    assert (stats.completed, stats.failed, stats.tasks) == (990, 10, 6000)


@each_face
async def test_a_sum_that_overflows_is_refused_however_often_it_fitted(rt):
    m = rt.map(pxl.Module("task f(in long x, sum long *all) { pxl_add(all, x); }")["f"])
    for _ in range(3):
        for _ in range(10):
            assert await m(np.full(4, 2**60)) == 2**62
        with pytest.raises(OverflowError):
            await m(np.full(4, 2**62))
