"""Shapes, layouts and sizes that the defaults were not chosen for, through each face."""

import statistics
from time import perf_counter

from benchmarks.faces import in_each_loop
from benchmarks.workloads import Workload, collatz, gelu, layer_norm, scale, softmax

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20, "2 GiB": 2 << 30}
WORKLOADS = [
    Workload(layer_norm, (3,)),
    Workload(softmax, (7,)),
    Workload(softmax, (1000,)),
    Workload(layer_norm, (1_000_000,)),
    Workload(scale),
    Workload(gelu, layout="strided"),
    Workload(gelu, layout="big-endian"),
    Workload(scale, layout="uint16"),
    Workload(collatz),
]
AT_EVERY_SIZE = WORKLOADS[2]


def run(bench):
    for label, nbytes in list(SIZES.items())[: 1 if bench.quick else None]:
        for workload in WORKLOADS if nbytes < 1 << 30 else [AT_EVERY_SIZE]:
            fits = not workload.row or 4 * workload.row[0] <= nbytes
            if fits and bench.wants(name := f"{workload.name}, {label}"):
                measure(bench, name, workload, nbytes)


def measure(bench, name, workload, nbytes):
    inputs, out, check = workload.data(nbytes)
    m, peers = workload.map(bench.rt), workload.usual_peers(bench.gpu, inputs, out)
    for _ in range(3):  # these arrays are reused, which on a GPU soon gets them pinned
        m(*inputs, out=out)
    if nbytes > 1 << 30:
        peers = {peer: call for peer, call in peers.items() if peer in ("CuPy", "Numba")}
    times = bench.time({"blocking": lambda: m(*inputs, out=out), **peers}, check, seconds=0.15)
    if not peers:
        return
    best = min(peers, key=times.get)

    def report(face, seconds):
        bench.ratios(
            f"{name}, {face}", seconds, {best: times[best]}, nbytes=nbytes, needed={best: 1}
        )

    async def body(face, rt, *_):
        m, samples = workload.map(rt), []
        out[...] = 0
        check(await m(*inputs, out=out))
        for _ in range(3):
            await m(*inputs, out=out)
        for _ in range(min(max(int(0.15 / times["blocking"]), 3), 1000)):
            began = perf_counter()
            await m(*inputs, out=out)
            samples.append(perf_counter() - began)
        report(face, statistics.median(samples))

    report("blocking", times["blocking"])
    if workload is AT_EVERY_SIZE:
        in_each_loop(bench, body)
