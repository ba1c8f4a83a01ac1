"""imap, chains, and memory as the input grows."""

import functools
import statistics
import subprocess
import sys
from time import perf_counter

import numpy as np

import pxl
from benchmarks.faces import in_each_loop
from benchmarks.formulas import softmax
from benchmarks.harness import close_to, spoil
from benchmarks.workloads import KERNELS, LAYOUTS, Workload

MIB = 1 << 20

PEAK = """
import sys
import numpy as np, pxl
device, source, blocks = sys.argv[1] or None, sys.argv[2], int(sys.argv[3])
total = pxl.Module("task total(in float x, sum double *s) { pxl_add(s, x); }")["total"]

class Store:  # as an HDF5 dataset is, without the disk
    shape, dtype = (blocks << 22,), np.dtype(np.float32)
    def __getitem__(self, box):
        return np.ones(box[0].stop - box[0].start, np.float32)

with pxl.sync.open_runtime(device=device) as rt:
    if source == "stream":
        with rt.map(total).imap(np.ones(1 << 22, np.float32) for _ in range(blocks)) as sums:
            answer = sum(sums)
    else:
        answer = rt.map(total)(Store())
assert answer == blocks << 22
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def run(bench):
    if bench.wants("imap"):
        blocks(bench)
    if bench.wants("chain"):
        chain(bench)
    for source in ("stream", "store") if sys.platform == "linux" else ():
        if bench.wants(name := f"peak memory, tenfold {source}"):
            peak(bench, name, source)


def blocks(bench):
    """Each face's `imap` against one call under the blocking face, on the same array."""
    workload = Workload(softmax, (1024,))
    (x,), out, check = workload.data((32 if bench.quick else 1024) * MIB)
    m, rows = workload.map(bench.rt), 16 * MIB // x[0].nbytes
    starts = range(0, len(x), rows)

    def generator(array=x):
        return (array[start : start + rows] for start in starts)

    def stream(source, keep=False):
        with m.imap(source()) as results:
            for start, y in zip(starts, results, strict=True):
                if keep:
                    out[start : start + rows] = y
        return out

    def report(name, seconds, one_call):
        label, needed = f"imap over 16 MiB blocks from {name}", {"one call": 0.9}
        bench.ratios(label, seconds, {"one call": one_call}, nbytes=x.nbytes, needed=needed)

    def compare(one_call, sources):
        calls = {name: functools.partial(stream, source) for name, source in sources.items()}
        for call in calls.values():
            spoil(out)
            check(call(keep=True))
        for _ in range(3):  # which gets what can be pinned pinned
            one_call()
        times = bench.time({"one call": one_call, **calls}, seconds=0.5 if bench.gpu else 2)
        for name in calls:
            report(name, times[name], times["one call"])
        return times["one call"]

    sources = {"a generator": generator, "a list": lambda: list(generator())}
    one_call = compare(lambda: m(x, out=out), sources)
    if bench.gpu:  # where it matters that pxl has not seen the memory before
        fresh = LAYOUTS["first use"](x)
        compare(lambda: m(fresh, out=out), {"a generator, first use": lambda: generator(fresh)})

    async def async_generator():
        for block in generator():
            yield block

    async def awaited(face, rt, *_):
        m, samples = workload.map(rt), []
        spoil(out)
        for turn in range(2 if bench.quick else 9):
            began, places = perf_counter(), iter(starts)
            async with m.imap(async_generator()) as results:
                async for y in results:
                    if not turn:
                        out[(start := next(places)) : start + rows] = y
            samples.append(perf_counter() - began)
        check(out)
        report(f"an async generator, {face}", statistics.median(samples[-5:]), one_call)

    in_each_loop(bench, awaited)


def chain(bench):
    (x,), out, _ = Workload(softmax, (1024,)).data((4 if bench.quick else 512) * MIB)
    functions = [KERNELS[name] for name in ("scale", "softmax", "twice")]
    first, second, third = map(bench.rt.map, functions)
    m, a, b = bench.rt.map(pxl.chain(*functions)), np.ones_like(x), np.ones_like(x)
    expected = np.resize(2 * softmax(np, 2 * x[:1009] + 1), x.shape)
    peers = {"three calls": lambda: third(second(first(x, out=a), out=b), out=out)}
    needed = {"three calls": 2 if bench.gpu else None}
    bench.compare(
        "three-stage chain",
        lambda: m(x, out=out),
        peers,
        close_to(expected),
        nbytes=x.nbytes,
        needed=needed,
    )


def peak(bench, name, source):
    def mebibytes(count):
        command = [sys.executable, "-c", PEAK, bench.options["device"] or "", source, str(count)]
        return int(subprocess.run(command, check=True, capture_output=True).stdout) / 1024

    count = 2 if bench.quick else 40
    mebibytes(1)  # so that neither pays for the compiler
    small, large = mebibytes(count), mebibytes(10 * count)
    detail = f"{small:.0f} MiB for {count * 16} MiB of input, {large:.0f} MiB for ten times that"
    bench.figure(name, large / small, "times", detail, 1.1, at_most=True)
