"""imap, chains, and memory as the input grows."""

import functools
import subprocess
import sys

import numpy as np

import pxl
from benchmarks.formulas import softmax
from benchmarks.harness import close_to
from benchmarks.workloads import KERNELS, Workload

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
    workload = Workload(softmax, (1024,))
    (x,), out, check = workload.data((32 if bench.quick else 1024) * MIB)
    m, rows = workload.map(bench.rt), 16 * MIB // x[0].nbytes
    starts = range(0, len(x), rows)

    def stream(source, keep=False):
        with m.imap(source(x[start : start + rows] for start in starts)) as results:
            for start, y in zip(starts, results, strict=True):
                if keep:
                    out[start : start + rows] = y
        return out

    calls = {"one call": lambda: m(x, out=out)}
    for name, source in [("a generator", iter), ("a list", list)]:
        out[...] = 0
        check(stream(source, keep=True))
        calls[name] = functools.partial(stream, source)
    times = bench.time(calls, seconds=1)
    peer = {"one call": times.pop("one call")}
    for name, seconds in times.items():
        label = f"imap over 16 MiB blocks from {name}"
        bench.ratios(label, seconds, peer, nbytes=x.nbytes, needed={"one call": 0.9})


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
