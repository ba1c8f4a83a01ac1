"""What it costs to watch and stop a run."""

import contextlib
import time

import numpy as np
import pyopencl as cl

import pxl
from benchmarks.by_hand import ByHand
from benchmarks.harness import close_to
from benchmarks.workloads import KERNELS


def run(bench):
    tasks = 1 << (14 if bench.quick else 27 if bench.gpu else 21 if bench.intel else 18)
    steps = 50_000 if bench.gpu else 1000
    out = bench.rt.device_empty(tasks)
    if bench.wants("cancel"):
        cancelling(bench, steps, out)
    if bench.wants("watched"):
        watching(bench, steps, out)
    if bench.wants("messages"):
        messages(bench)


def cancelling(bench, steps, out):
    m, rng, waits = bench.rt.map(KERNELS["spin"]), np.random.default_rng(0), []
    m(steps, out=out)
    for _ in range(5 if bench.quick else 150):
        run = m.execute(steps, out=out)
        time.sleep(rng.uniform(0.01, 0.03))
        began = time.perf_counter()
        run.cancel()
        with contextlib.suppress(pxl.Cancelled):
            run.wait()
        waits.append((time.perf_counter() - began) * 1e3)
        assert bench.quick or run.status is pxl.Status.CANCELLED
    detail = f"median {np.median(waits):.1f} ms, {len(waits)} runs"
    bench.figure(
        "cancel to quiet device, p99", np.percentile(waits, 99), "ms", detail, 20, at_most=True
    )


def watching(bench, steps, out):
    hand, seen = ByHand(bench.rt), []
    kernel = hand.kernel("spin", np.int32)
    callbacks = {"on_progress": seen.append, "on_complete": seen.append}
    watched, profiled = (bench.rt.map(KERNELS["spin"], **callbacks) for _ in range(2))
    profiled.enable_profiling()

    def bare():
        kernel(hand.queue, out.shape, (256,), out.buffer, steps).wait()

    def check(_):
        start = np.arange(out.shape[0] // 64) % 1000
        close_to(1000 + (start - 1000) * 0.999**steps, rtol=1e-3)(out.get()[: len(start)])
        cl.enqueue_fill_buffer(hand.queue, out.buffer, np.float32(0), 0, out.nbytes).wait()

    calls = {
        "bare": bare,
        "watched": lambda: watched(steps, out=out),
        "profiled": lambda: profiled(steps, out=out),
    }
    times = bench.time(calls, check, seconds=1.5)
    for name, base in [("watched", "bare"), ("profiled", "watched")]:
        detail = f"{times[name] * 1e3:.1f} ms against {times[base] * 1e3:.1f} ms"
        bench.figure(
            f"cost of a {name} run over a {base} one",
            100 * (times[name] / times[base] - 1),
            "%",
            detail,
            5,
            at_most=True,
        )


def messages(bench):
    count, totals = 100_000 if bench.quick else 50_000_000, []
    m = bench.rt.map(
        KERNELS["chatter"], on_message=lambda m: totals.append((len(m), m.values.sum()))
    )

    def call():
        totals.clear()
        m(tasks=count)
        assert np.sum(totals, axis=0).tolist() == [count, count * (count - 1) // 2]

    seconds = bench.time({"pxl": call})["pxl"]
    bench.figure("messages delivered", count / seconds / 1e6, "M/s", f"{count:,}, none lost", 10)
