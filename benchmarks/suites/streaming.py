"""imap, chains, and memory as the input grows."""

import functools
import subprocess
import sys

import numpy as np

import pxl
from benchmarks.faces import FACES, from_async_generator, in_each_face
from benchmarks.formulas import softmax
from benchmarks.harness import close_to, settled, spoil
from benchmarks.workloads import KERNELS, LAYOUTS, Workload

MIB = 1 << 20
SOURCES = {"a generator": iter, "a list": list, "an async generator": from_async_generator}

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
    blocks(bench)
    if bench.wants("three-stage chain"):
        chain(bench)
    for source in ("stream", "store") if sys.platform == "linux" else ():
        if bench.wants(name := f"peak memory, tenfold {source}"):
            peak(bench, name, source)


def wanted_sources(bench, face, first_use):
    """By the name of its row, each source that this face has and that is wanted."""
    if first_use and not bench.gpu:  # only a GPU minds whether pxl has seen the memory before
        return {}
    ending = ", first use" if first_use else ""
    ending += "" if face == "blocking" else f", {face}"
    return {
        name: source
        for kind, source in SOURCES.items()
        if bench.wants(name := f"imap over 16 MiB blocks from {kind}{ending}")
        and not (source is from_async_generator and face == "blocking")
        and not (source is list and (first_use or face != "blocking"))
    }


def blocks(bench):
    """`imap` against one call on the same array, in turns under the same face."""
    faces = [f for f in FACES if wanted_sources(bench, f, False) or wanted_sources(bench, f, True)]
    if not faces:
        return
    workload = Workload(softmax, (1024,))
    (x,), out, check = workload.data((32 if bench.quick else 1024) * MIB)
    rows = 16 * MIB // x[0].nbytes

    async def compare(face, array, sources, needed):
        m = workload.map(face.rt)

        def stream(source, keep=False):
            parts = (array[start : start + rows] for start in range(0, len(array), rows))
            return face.imap(m, source(parts), keep)

        calls = {name: functools.partial(stream, source) for name, source in sources.items()}
        for call in calls.values():
            check(np.concatenate(await call(keep=True), out=out))
            await call()  # keeping every result left pxl with no memory to use again
        spoil(out)
        one_call = functools.partial(m, array, out=out)
        for _ in range(3):  # which gets what can be pinned pinned
            await settled(one_call())
        check(out)
        times = await bench.in_turns({"one call": one_call, **calls}, 0.4 if bench.gpu else 2)
        for name in calls:
            peer, target = {"one call": times["one call"]}, {"one call": needed}
            bench.ratios(name, times[name], peer, nbytes=x.nbytes, needed=target)

    async def body(face):
        if sources := wanted_sources(bench, face.name, first_use=True):
            await compare(face, LAYOUTS["first use"](x.copy()), sources, 0.8)
        if sources := wanted_sources(bench, face.name, first_use=False):
            await compare(face, x, sources, 0.9)

    in_each_face(bench, body, faces)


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
