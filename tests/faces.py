"""Runs one `async def` test under trio, asyncio and the blocking face.

For the blocking face, a proxy makes each blocking method awaitable, and the test runs in the main
thread with no event loop. Its concurrency is threads, and its cancellation a real Ctrl-C.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import signal
import sys
import threading
import time

import numpy as np
import pytest
import trio

import pxl

PATIENCE = 30
"""Seconds after which a wait in a test is a hang."""

MODULE = pxl.Module(
    """
    task add(int k, in int x, out int *y) { *y = x + k; }
    task bump(in int x, inout int *hits) { *hits += x; }
    task row(in int x[n], out int *y) { *y = 0; for (int i = 0; i < n; i++) *y += x[i]; }
    task index(in int x, out long *y) { *y = pxl_task; }
    task picky(in int x, out int *y) { if (x < 0) pxl_fail(-x); if (x) *y = 2 * x; }
    task total(in int x, sum long *all) { pxl_add(all, x); }
    task lookup(in int x, whole long table[1], out long *y) { *y = x + table[0]; }
    task tell(in int x, message int said) { for (int i = 0; i < x; i++) pxl_emit(said, i); }

    // Shows everything that a batch commits. A negative x fails, after all the rest.
    task everything(in int x, inout int *hits, sum long *all, message int said) {
        *hits += 1;
        pxl_add(all, x);
        for (int i = 0; i < (x > 1000 ? x : 1); i++) pxl_emit(said, x);
        if (x < 0) pxl_fail(-x);
    }

    task churn(int rounds, in int x, out int *y) {
        uint state = x;
        for (int i = 0; i < rounds; i++) state = (state ^ (state >> 7)) * 1664525u + 1u;
        *y = state | 1;
    }
    """
)


class Oops(Exception):
    """An error of the user's."""


def ints(count):
    return np.arange(count, dtype=np.int32)


def covered(ranges, count):
    """Whether each of `count` tasks is in one of `ranges`."""
    mask = np.zeros(count, bool)
    for tasks in ranges:
        assert not mask[tasks.start : tasks.stop].any()
        mask[tasks.start : tasks.stop] = True
    return mask


class Gate:
    """An input that holds up the batches that read row `at` or later, until it is opened."""

    thread_safe = True

    def __init__(self, array, at=0):
        self.array, self.shape, self.dtype, self._at = array, array.shape, array.dtype, at
        self.reached, self._opened = threading.Event(), threading.Event()
        self.reads = 0

    def __getitem__(self, box):
        self.reads += 1
        if box[0].stop > self._at:
            self.reached.set()
            assert self._opened.wait(PATIENCE), "the gate was never opened"
        return self.array[box]

    def open(self):
        self._opened.set()


def waiting_runs(rt):
    """The runs that wait for others. A blocked call has no public handle to ask."""
    with rt._scheduler.lock:
        return {run for run in rt._scheduler.runs if run.blockers}


class Face:
    async def until(self, condition):
        """Waits for a `threading.Event`, or for a function to return true."""
        holds, deadline = getattr(condition, "is_set", condition), time.monotonic() + PATIENCE
        while not holds():
            assert time.monotonic() < deadline, "waited in vain"
            await self.sleep(0.001)

    async def outcomes(self, *functions):
        """Runs async functions side by side. Gives what each returned or raised."""

        async def outcome(function):
            try:
                return await function()
            except Exception as error:
                return error

        return await self._gather([functools.partial(outcome, f) for f in functions])

    async def gather(self, *functions):
        results = await self.outcomes(*functions)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    async def behind(self, gate, rt, function):
        """Awaits `function`, and opens `gate` only once that has had to wait, or has ended."""
        before, ended = waiting_runs(rt), threading.Event()

        async def waiter():
            try:
                return await function()
            finally:
                ended.set()

        async def opener():
            await self.until(lambda: ended.is_set() or waiting_runs(rt) - before)
            gate.open()

        return (await self.gather(waiter, opener))[0]

    def is_home(self):
        """Whether this code runs where callbacks should."""
        return threading.current_thread() is threading.main_thread()


class Trio(Face):
    name, sleep = "trio", staticmethod(trio.sleep)

    def run(self, function):
        trio.run(function)

    def open(self, **options):
        return pxl.open_runtime(**options)

    async def _gather(self, functions):
        results = [None] * len(functions)

        async def keep(index):
            results[index] = await functions[index]()

        async with trio.open_nursery() as nursery:
            for index in range(len(functions)):
                nursery.start_soon(keep, index)
        return results

    async def interrupt(self, function, when, then=None):
        """Cancels `function` once `when` holds, and then awaits `then` while it winds down."""
        scope = trio.CancelScope()

        async def victim():
            with scope:
                await function()
            assert scope.cancelled_caught

        async def canceller():
            await self.until(when)
            scope.cancel()
            if then:
                await then()

        await self.gather(victim, canceller)


class Asyncio(Face):
    name, sleep = "asyncio", staticmethod(asyncio.sleep)

    def run(self, function):
        asyncio.run(function())

    def open(self, **options):
        return pxl.aio.open_runtime(**options)

    async def _gather(self, functions):
        return await asyncio.gather(*(function() for function in functions))

    async def interrupt(self, function, when, then=None):
        task = asyncio.ensure_future(function())
        await self.until(when)
        task.cancel()
        if then:
            await then()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        assert task.cancelled()


class Blocking(Face):
    name = "blocking"

    def run(self, function):
        try:
            function().send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("the test awaited something of an event loop's")

    def open(self, **options):
        return _Awaitable(pxl.sync.open_runtime(**options))

    async def sleep(self, seconds):
        time.sleep(seconds)

    async def _gather(self, functions):
        with concurrent.futures.ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(self.run, functions))

    async def interrupt(self, function, when, then=None):
        main = threading.main_thread().ident

        async def canceller():
            await self.until(when)
            await self.until(lambda: sys._current_frames()[main].f_code.co_name == "_sleep")
            signal.pthread_kill(main, signal.SIGINT)
            if then:
                await then()

        # A shell starts its background jobs with SIGINT ignored.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            cancelling = pool.submit(self.run, canceller)
            with pytest.raises(KeyboardInterrupt):
                await function()
            cancelling.result()
        signal.signal(signal.SIGINT, before)

    def is_home(self):
        return not super().is_home() and not threading.current_thread().name.startswith("pxl")


FACES = [Trio(), Asyncio(), Blocking()]
LOOPS = FACES[:2]

_WAITS = {
    "execute",
    "synchronize",
    "submit",
    "compile",
    "tune",
    "wait",
    "resume",
    "get",
    "item",
    "set",
    "to_device",
}


class _Awaitable:
    """An object of `pxl.sync`, with the interface of its async twin."""

    def __init__(self, target):
        vars(self)["_target"] = target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return value

        async def awaitable(*args, **kwargs):
            return _invoke(value, args, kwargs)

        return awaitable if name in _WAITS else lambda *a, **k: _invoke(value, a, k)

    def __setattr__(self, name, value):
        setattr(self._target, name, _inward(value, name))

    def __getitem__(self, index):
        return _outward(self._target[index])

    def __len__(self):
        return len(self._target)

    def __bool__(self):
        return bool(self._target)

    async def __call__(self, *args, **kwargs):
        return _invoke(self._target, args, kwargs)

    async def __aenter__(self):
        return _outward(self._target.__enter__())

    async def __aexit__(self, *raised):
        return self._target.__exit__(*raised)

    def __aiter__(self):
        return self

    async def __anext__(self):
        try:
            return next(self._target)
        except StopIteration:
            raise StopAsyncIteration from None


def _invoke(method, args, kwargs):
    return _outward(method(*map(_inward, args), **{k: _inward(v, k) for k, v in kwargs.items()}))


def _inward(value, name=""):
    if name.startswith("on_") and callable(value):
        return lambda *args: value(*map(_outward, args))
    if type(value) in (list, tuple):
        return type(value)(map(_inward, value))
    return unwrapped(value)


def unwrapped(value):
    """The object of pxl's own, for where a test hands one over other than as an argument."""
    return value._target if isinstance(value, _Awaitable) else value


def _outward(value):
    return _Awaitable(value) if type(value).__module__ == "pxl.sync" else value


def under(faces):
    """Makes a test of `async def test(face, ...)`, for each of `faces`.

    It runs on both data paths of the default device, and may take `rt`, an open runtime, or the
    `options` to open its own.
    """

    def decorate(test):
        names = list(inspect.signature(test).parameters)

        def run_test(face, options, **fixtures):
            async def main():
                given = {"face": face, "options": options, **fixtures}
                async with contextlib.AsyncExitStack() as stack:
                    if "rt" in names:
                        given["rt"] = await stack.enter_async_context(face.open(**options))
                    await test(**{name: given[name] for name in names})

            face.run(main)

        wanted = dict.fromkeys(["face", "options", *(name for name in names if name != "rt")])
        run_test.__name__, run_test.__doc__ = test.__name__, test.__doc__
        run_test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in wanted]
        )
        cases = [
            pytest.param(face, {"staged": staged}, id=face.name + "-staged" * staged)
            for face in faces
            for staged in (False, True)
        ]
        return pytest.mark.parametrize(("face", "options"), cases)(run_test)

    return decorate


each_face, each_loop = under(FACES), under(LOOPS)
