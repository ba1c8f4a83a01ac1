"""A failure at each driver call, and a cancellation at each step, one at a time."""

import contextlib
import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest
import trio
from faces import MODULE, Gate, covered, ints
from injection import ERRORS, Driver
from numpy.testing import assert_array_equal

import pxl


@pytest.fixture
def cpu(path):
    """The options for each CPU driver and data path. Nothing of pxl's may outlive the test."""
    with pxl.sync.open_runtime(**path) as rt:
        if rt.clusters[0].kind != "cpu":
            pytest.skip("faults are injected only into CPU drivers")
    before = set(threading.enumerate())
    yield path
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("pxl")]
    gc.collect()
    assert not [array for array in WATCHED if array() is not None]
    WATCHED.clear()


@pytest.fixture
def spy(cpu, monkeypatch):
    return Driver(monkeypatch)


WATCHED = []


def watched(array):
    WATCHED.append(weakref.ref(array))
    return array


def long_run(rt):
    """Several batches, with all that a batch can commit. It is resumed where that is safe."""
    x, hits, said = ints(20), watched(np.zeros(20, np.int32)), []
    x[3] = -1
    m = rt.map(MODULE["everything"], batch_size=10, on_message=lambda m: said.extend(m.tasks))
    run, failure = m.execute(x, hits), None
    with pytest.raises(pxl.Error) as raised:
        run.wait()
    if raised.type is not pxl.TaskError:
        failure = raised.value
        assert sorted(said) == np.flatnonzero(covered(run.done_ranges, 20)).tolist()
        try:
            run = run.resume()
        except RuntimeError as refusal:
            assert "changing rows in place" in str(refusal)
            raise failure from None
        with pytest.raises(pxl.TaskError):
            run.wait()
    assert (hits.tolist(), run.outputs, sorted(said)) == ([1] * 20, x.sum(), list(range(20)))
    if failure:
        raise failure


def small_call(rt):
    assert_array_equal(rt.map(MODULE["add"])(1, watched(ints(20))), ints(20) + 1)


def submit(rt):
    assert rt.map(MODULE["picky"]).submit(21) == 42


def imap(rt):
    with rt.map(MODULE["add"]).imap([(k, watched(ints(20))) for k in range(2)]) as results:
        assert_array_equal(list(results), [ints(20), ints(20) + 1])


def device_arrays(rt):
    x, total = rt.to_device(watched(ints(20))), rt.device_empty((), np.int64)
    rt.map(MODULE["total"])(x, out=total)
    assert total.get() == 190


def fill_copy_and_get(rt):
    x = rt.device_empty(20, np.int32)
    x.fill(1)
    x[1:].set(x.copy()[:-1])
    read_after_the_rest(rt, x.copy(), 1)


def read_after_the_rest(rt, array, expected):
    """It has the right values, or `get` raises. That error or its cause is the driver's."""
    try:
        assert_array_equal(array.get(), expected)
    except pxl.Error as error:
        for _ in range(5):  # one fault fails all that were in the queue together
            with contextlib.suppress(pxl.DeviceError):
                rt.synchronize()
        raise (error if isinstance(error, pxl.DeviceError) else error.__cause__) from None


def queued_runs(rt):
    """Each is launched while the one before it is still on the device's queue."""
    m, x = rt.map(MODULE["bump"]), rt.to_device(np.zeros(30_000, np.int32))
    ones = rt.to_device(np.ones(30_000, np.int32))
    m(ones, x)
    for _ in range(3):
        m.execute(ones, x)
    read_after_the_rest(rt, x, 4)


def cold_call(rt):
    rt.clear_cache()
    rt.map(MODULE["add"]).compile(1, ints(0))


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize(
    "work",
    [long_run, small_call, submit, imap, device_arrays, fill_copy_and_get, queued_runs, cold_call],
)
def test_a_failure_at_each_driver_call(cpu, spy, work, error):
    failures = 0
    with pxl.sync.open_runtime(**cpu) as rt:
        for number in itertools.count():
            rt._engine.forget_routes()  # and the smaller batches that the last fault led to
            work(rt)  # the runtime goes on working
            with spy.failing(number, ERRORS[error]):
                try:
                    work(rt)
                except pxl.DeviceError as raised:
                    assert "injected" in str(raised)
                    failures += 1
            spy.check_quiet()
            if not spy.failed:
                break
    assert number > 1
    assert failures or error == "no memory"


def test_a_failure_at_each_driver_call_of_a_call_that_keeps_coming(cpu, spy):
    with pxl.sync.open_runtime(**cpu) as rt:
        m, x = rt.map(MODULE["add"]), ints(20)
        for number in itertools.count():
            warm_up(lambda: assert_array_equal(m(1, x), x + 1))
            with spy.failing(number, ERRORS["failure"]), contextlib.suppress(pxl.DeviceError):
                assert_array_equal(m(2, x), x + 2)
            spy.check_quiet()
            if not spy.failed:
                break
    assert number > 1


def warm_up(call):
    """Repeats a call until its caller runs it, untimed, on a tape that is already set up."""
    for _ in range(4):
        call()


def test_a_batch_that_finds_no_memory_is_retried_smaller(cpu, spy):
    with pxl.sync.open_runtime(**cpu) as rt:
        m = rt.map(MODULE["add"], batch_size=100)
        m.compile(1, ints(100))
        with spy.failing(3, ERRORS["no memory"]):
            assert_array_equal(m(1, ints(100)), ints(100) + 1)
        assert spy.failed
        assert m.stats().batches == 2


class AtStep(trio.abc.Instrument):
    """Calls a function after so many steps of any tasks, the scheduler's own included."""

    def __init__(self, number, function):
        self.left, self._function = number, function

    def after_task_step(self, task):
        if not self.left:
            self._function()
        self.left -= 1


async def call(m, x, hits):
    await m(x, hits)


async def execute_twice(m, x, hits):
    await m.execute(x[:10], hits[:10])
    await (await m.execute(x[10:], hits[10:], first_task=10)).wait()


async def stream_blocks(m, x, hits):
    async with m.imap([(x[:10], hits[:10]), (x[10:], hits[10:])]) as results:
        async for _ in results:
            pass


@pytest.mark.parametrize("how", ["scope", "map", "runtime"])
@pytest.mark.parametrize("work", [call, execute_twice, stream_blocks])
async def test_a_cancellation_at_each_step(cpu, spy, work, how):
    async def attempt(rt, scope):
        m = rt.map(MODULE["everything"], batch_size=1, on_message=lambda m: said.extend(m.tasks))
        maps.append(m)
        with scope, contextlib.suppress(pxl.Cancelled):
            await work(m, ints(20), hits)
        if work is not execute_twice:  # whose runs go on when a wait is cancelled
            spy.check_quiet()
            at_return.append(hits.copy())
        await m.synchronize()

    async with pxl.open_runtime(**cpu) as shared:
        for number in itertools.count(step=1 if how != "runtime" else 4):
            hits, said, maps, at_return = watched(np.zeros(20, np.int32)), [], [], []
            scope = trio.CancelScope()
            cancel = (
                (lambda maps=maps: [m.cancel() for m in maps]) if how == "map" else scope.cancel
            )
            trio.lowlevel.add_instrument(step := AtStep(number, cancel))
            if how == "runtime":
                with scope:
                    async with pxl.open_runtime(**cpu) as rt:
                        await attempt(rt, trio.CancelScope())
            else:
                await attempt(shared, scope)
            trio.lowlevel.remove_instrument(step)
            spy.check_quiet()
            assert all((hits == earlier).all() for earlier in at_return)
            assert hits.max() <= 1
            assert hits.sum() == sum(m.stats().tasks for m in maps)
            assert how == "runtime" or sorted(said) == np.flatnonzero(hits).tolist()
            if step.left >= 0:
                break
    assert number > 5 and hits.all()


class CtrlC:
    """A profile function that raises at the first place where it has not yet done so.

    Python delivers a signal as a function starts, or as one written in C returns.
    """

    def __init__(self):
        self.tried = set()

    def __call__(self, frame, event, arg):
        # Each place counts once, however long the polling goes on.
        place = (frame.f_code, frame.f_lasti, event)
        has_state = frame.f_globals.get("__name__", "").startswith(
            ("pxl.engine", "pxl.opencl", "pxl.planning", "pxl.sync")
        )
        if frame.f_code.co_name == "<genexpr>":  # closing one swallows the exception
            return
        if has_state and event in ("call", "c_return") and place not in self.tried:
            self.tried.add(place)
            raise KeyboardInterrupt

    def stops(self, function):
        try:
            sys.setprofile(self)
            function()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False


@pytest.mark.parametrize("way", ["polled", "handed over", "repeated", "submitted"])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_each_point_of_a_small_blocking_call(cpu, spy, way):
    interrupt, x = CtrlC(), np.array(2, np.int32)
    with pxl.sync.open_runtime(**cpu) as rt:
        m = rt.map(MODULE["churn"])
        call = m.submit if way == "submitted" else m
        while True:
            rt._engine.forget_routes()
            assert call(0, x) == 3  # the runtime goes on working, and expects the call to be quick
            if way == "repeated":
                warm_up(lambda: call(0, x))
            try:
                sys.setprofile(interrupt)
                call(300_000 if way == "handed over" else 0, x)
                break
            except KeyboardInterrupt:
                if way != "submitted":  # which works on a copy, and may go on
                    spy.check_quiet()
            finally:
                sys.setprofile(None)
    assert len(interrupt.tried) > 10


@pytest.mark.parametrize("way", ["execute", "fill", "copy", "get", "synchronize"])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_each_point_of_work_on_device_arrays(cpu, spy, way):
    """The operation happens or it does not, and the runs that were queued before it are spared."""
    interrupt, was_stopped = CtrlC(), True
    with pxl.sync.open_runtime(**cpu) as rt:
        m, ones = rt.map(MODULE["bump"]), rt.to_device(np.ones(5000, np.int32))
        x = ones.copy()
        operation, result = {
            "execute": (lambda: m.execute(ones, x), 3),
            "fill": (lambda: x.fill(3), 3),
            "copy": (lambda: x.set(ones), 1),
            "get": (x.get, 2),
            "synchronize": (rt.synchronize, 2),
        }[way]
        while was_stopped:
            x.fill(0)
            earlier = [m.execute(ones, x) for _ in range(2)]
            was_stopped = interrupt.stops(operation)
            for run in earlier:
                run.wait()
            try:
                rt.synchronize()
            except pxl.Error as error:
                assert "interrupted" in str(error)
            spy.check_quiet()
            assert set(x.get().tolist()) <= ({2, result} if was_stopped else {result})
    assert len(interrupt.tried) > 10


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_each_point_of_queueing_leaves_the_order_intact(cpu):
    interrupt, was_stopped = CtrlC(), True
    with pxl.sync.open_runtime(**cpu) as rt:
        writer, interrupted, reader = (rt.map(MODULE["add"]) for _ in range(3))
        while was_stopped:
            x = watched(np.zeros(4, np.int32))
            writer.execute(1, gate := Gate(ints(4)), out=x)
            was_stopped = interrupt.stops(lambda x=x: interrupted.execute(1, ints(4), out=x))
            reading = reader.execute(0, x)
            assert reading.status is pxl.Status.QUEUED
            gate.open()
            assert_array_equal(reading.wait(), ints(4) + 1)
            rt.synchronize()
    assert len(interrupt.tried) > 10
