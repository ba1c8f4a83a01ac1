"""Makes a great many mixed runs, checks every result, and fails if the process grows.

python tools/soak.py [--runs 1000000] [--device cpu] [--staged]
"""

import argparse
import collections
import contextlib
import gc
import random
import sys
import time

import numpy as np
import psutil
import trio

import pxl

MODULE = pxl.Module(
    """
    task add(int k, in int x, out int *y) { *y = x + k; }
    task shift(int by, inout int *x) { *x += by; }
    task total(in int x, sum int *all) { pxl_add(all, x); }
    task picky(in int x, out int *y) { if (x < 0) pxl_fail(-x); *y = 2 * x; }
    task everything(in int x, inout int *hits, sum long *all, message int said) {
        *hits += 1;
        pxl_add(all, x);
        pxl_emit(said, x);
    }
    """
)
X = np.arange(64, dtype=np.int32)
WORKERS, SAMPLES = 4, 20
# What each may gain between the first third of the soak and the last. Caches fill early on.
SLACK = {"MiB": 16, "threads": 4, "descriptors": 0}


class Oops(Exception):
    """What a callback raises on purpose."""


def check(holds, what):
    if not holds:
        raise AssertionError(f"wrong result: {what}")


class Worker:
    """Each kind of work returns how many runs it made."""

    def __init__(self, rt, stream, seed):
        self.random, self.said, self.raising = random.Random(seed), [], False
        self.add, self.picky = rt.map(MODULE["add"]), rt.map(MODULE["picky"])
        self.shift, self.total = rt.map(MODULE["shift"]), rt.map(MODULE["total"])
        self.rt, self.own_stream = rt, rt.stream()
        self.picky_in_line = rt.map(MODULE["picky"], stream=self.own_stream)
        self.everything = rt.map(
            MODULE["everything"], batch_size=16, stream=stream, on_message=self.on_message
        )
        if seed == 0:
            self.add.enable_profiling(capacity=1000)
        self.mix = {
            self.call: 70,
            self.failing_call: 14,
            self.submit: 10,
            self.execute: 3,
            self.cancel_and_resume: 1,
            self.cancel_scope: 0.5,
            self.raising_callback: 0.5,
            self.imap: 0.5,
            self.cancelled_imap: 0.3,
            self.device_line: 0.5,
            self.device_views: 1,
            self.flowing_failure: 1,
        }

    def on_message(self, messages):
        self.said += messages.values.tolist()
        if self.raising:
            self.raising = False
            raise Oops

    async def call(self):
        k, x = (
            self.random.randrange(1000),
            X[: self.random.choices([0, 7, 32, 64], [1, 9, 20, 70])[0]],
        )
        check(np.array_equal(await self.add(k, x), x + k), "a call")
        return 1

    async def failing_call(self):
        x, bad = X.copy(), self.random.randrange(64)
        x[bad] = -5
        try:
            await self.picky(x)
        except pxl.TaskError as error:
            check(error.kernel_errors.tasks.tolist() == [bad], "the failed task")
            check(((error.outputs == 2 * x) | (x < 0)).all(), "the rows beside a failure")
            return 1
        check(False, "a failure went missing")

    async def submit(self):
        x = self.random.randrange(1000)
        check(await self.picky.submit(np.int32(x)) == 2 * x, "a submit")
        return 1

    async def execute(self):
        y = np.empty_like(X)
        await self.add.execute(1, X, out=y)
        check(np.array_equal(await (await self.add.execute(2, y)).wait(), X + 3), "a stream")
        return 2

    async def cancel_and_resume(self):
        run = await self.everything.execute(X, hits := np.zeros_like(X))
        await trio.sleep(self.random.random() / 2000)
        run.cancel()
        return await self._finish(run, hits)

    async def raising_callback(self):
        self.raising = True
        return await self._finish(await self.everything.execute(X, hits := np.zeros_like(X)), hits)

    async def _finish(self, run, hits):
        with contextlib.suppress(pxl.Cancelled, Oops):
            await run.wait()
        done = [task for tasks in run.done_ranges for task in tasks]
        check(np.flatnonzero(hits).tolist() == done and run.outputs == sum(done), "a stopped run")
        check(await (await run.resume()).wait() == X.sum(), "a resumed sum")
        check((hits == 1).all() and sorted(self.said) == X.tolist(), "a resumed run")
        self.said.clear()
        return 2

    async def cancel_scope(self):
        hits = np.zeros_like(X)
        with trio.move_on_after(self.random.random() / 1000):
            await self.everything(X, hits)
        at_return = np.flatnonzero(hits).tolist()
        await self.everything.synchronize()
        check(at_return == np.flatnonzero(hits).tolist() == sorted(self.said), "a cancelled call")
        self.said.clear()
        return 1

    async def imap(self):
        async with self.add.imap((k, X) for k in range(100)) as results:
            for k in range(3):
                check(np.array_equal(await anext(results), X + k), "a block")
        return 3

    async def cancelled_imap(self):
        taken = 0
        with contextlib.suppress(pxl.Cancelled):
            async with self.add.imap((k, X) for k in range(100)) as results:
                async for _ in results:
                    taken += 1
                    self.add.cancel()
        check(0 < taken < 100, "a cancelled imap")
        return taken

    async def device_line(self):
        """Dependent runs, large enough for the device's queue, with a scalar that is there too."""
        x, by = self.rt.device_zeros(20_000, np.int32), self.rt.device_empty((), np.int32)
        for k in range(10):
            by.fill(k)
            await self.shift.execute(by, x)
        by.release()
        check((await x.get() == 45).all(), "a line of runs")
        return 10

    async def device_views(self):
        x, totals = await self.rt.to_device(X), self.rt.device_zeros(2, np.int32)
        before = x.copy()
        await x[1:].set(x[:-1])
        await self.total.execute(x.reshape(8, 8)[1], out=totals[1])
        check(await totals[1].item() == X[7:15].sum(), "a sum of a view")
        check(np.array_equal(await before.get(), X), "a copy")
        return 1

    async def flowing_failure(self):
        y = self.random.choice([np.empty, self.rt.device_empty])(64, np.int32)
        failing = await self.picky_in_line.execute(X - 1, out=y)
        reading = await self.add.execute(1, y)
        with contextlib.suppress(pxl.TaskError):
            await self.own_stream.synchronize()
        with contextlib.suppress(pxl.Error):
            await reading.wait()
        check(failing.status is reading.status is pxl.Status.FAILED, "a failure that flows on")
        check(reading.progress.issued == 0, "a run after a failure")
        return 2

    async def work(self, runs, counts):
        while runs > 0:
            (kind,) = self.random.choices(list(self.mix), self.mix.values())
            made = await kind()
            counts[kind.__name__] += made
            runs -= made


async def soak(runs, **options):
    process, samples, counts = psutil.Process(), [], collections.Counter()
    async with pxl.open_runtime(**options) as rt:
        print(rt)
        stream = rt.stream(capacity=2)
        workers = [Worker(rt, stream, seed) for seed in range(WORKERS)]
        for kind in workers[0].mix:  # the compilers' memory is no leak
            await kind()
        print(f"{'runs':>12}{'seconds':>12}" + "".join(f"{name:>12}" for name in SLACK))
        began = time.perf_counter()
        for _ in range(SAMPLES):
            async with trio.open_nursery() as nursery:
                for worker in workers:
                    nursery.start_soon(worker.work, runs / SAMPLES / WORKERS, counts)
            await rt.synchronize()
            for _ in range(500):  # with nothing else going on, calls take their quickest way
                counts["call"] += await workers[-1].call()
            gc.collect()
            files = process.num_handles() if psutil.WINDOWS else process.num_fds()
            samples.append((process.memory_info().rss >> 20, process.num_threads(), files))
            row = (counts.total(), round(time.perf_counter() - began), *samples[-1])
            print("".join(f"{figure:12,}" for figure in row), flush=True)
        print(", ".join(f"{count:,} {kind}" for kind, count in counts.most_common()))
        print(rt.stats())
    third = SAMPLES // 3
    growth = np.median(samples[-third:], axis=0) - np.max(samples[:third], axis=0)
    return [f"{by:g} {name}" for name, by in zip(SLACK, growth, strict=True) if by > SLACK[name]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--device")
    parser.add_argument("--staged", action="store_true", default=None)
    options = vars(parser.parse_args())
    if grown := trio.run(lambda: soak(**options)):
        sys.exit(f"The process grew by {', '.join(grown)}.")
    print("Every result was right, and memory, threads and descriptors stayed flat.")


if __name__ == "__main__":
    main()
