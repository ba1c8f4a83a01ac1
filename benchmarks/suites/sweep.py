"""Every feature through every face that has it, on shapes and sizes from 4 KiB to 2 GiB.

Each line has a ratio to the best peer for each face, and then the blocking face's ratio to the
hardware's limit and, on a GPU, to CuPy tuned by hand.
"""

import contextlib
import statistics
from time import perf_counter

from benchmarks import formulas as f
from benchmarks import fused
from benchmarks.faces import LOOPS, in_each_face
from benchmarks.harness import optional, settle_heap, spoil
from benchmarks.limits import Limits
from benchmarks.ways import Allocating, Call, Command, Resident, Streaming, Submitting
from benchmarks.workloads import Workload

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20, "2 GiB": 2 << 30}
ROWS = Workload(f.softmax, (1000,))
CASES = [
    (Workload(f.layer_norm, (3,)), Call),
    (Workload(f.softmax, (7,)), Call),
    (ROWS, Call),
    (Workload(f.layer_norm, (1_000_000,)), Call),
    (Workload(f.scale), Call),
    (Workload(f.gelu, layout="strided"), Call),
    (Workload(f.gelu, layout="big-endian"), Call),
    (Workload(f.scale, layout="uint16"), Call),
    (Workload(f.collatz), Call),
    (Workload(f.softmax, (1000,), layout="first use"), Call),
    (Workload(f.softmax, (1000,), layout="memmap"), Call),
    (ROWS, Allocating),
    (ROWS, Resident),
    (ROWS, Streaming),
    (ROWS, Submitting),
    (Workload(f.chain, (1000,)), Call),
    (Workload(f.histogram), Call),
    (Workload(f.row_sums), Call),
    (Workload(f.moving_mean), Call),
    (Workload(f.hits), Call),
    (Workload(f.rfft, (1000,)), Call),
    (Workload(f.dot, (1000,)), Call),
    (Workload(f.plain_scale), Call),
]
# A process takes far longer to start than these kernels differ, so three stand for them all.
COMMANDS = [ROWS, Workload(f.scale, layout="uint16"), Workload(f.histogram)]
SECONDS = 0.06


def run(bench):
    lines = list(wanted_lines(bench))
    if not lines:
        return
    limits = Limits(bench.rt, max(nbytes for *_, nbytes in lines) * 65 // 64)
    best = {}  # at the largest size, only the peers that won at the size before are timed
    for name, workload, way, nbytes in lines:
        settle_heap()
        inputs, out, check = workload.data(nbytes)
        winners = best.setdefault((workload, way), {})
        line = Line(bench, name, check, sum(x.nbytes for x in inputs), winners)
        line.measure(way(workload, inputs, out), limits)
        del inputs, out, check, line


def wanted_lines(bench):
    for workload, way in CASES:
        for label, nbytes in list(SIZES.items())[: 1 if bench.quick else None]:
            name = ", ".join(filter(None, [workload.name, way.name, label]))
            too_small = workload.row and 4 * workload.row[0] > nbytes
            slow = way is Submitting or (workload.formula is f.collatz and not bench.gpu)
            too_large = slow and nbytes > 1 << 30  # minutes of the same
            no_different = workload.layout == "first use" and not bench.gpu
            if bench.wants(name) and not (too_small or too_large or no_different):
                yield name, workload, way, nbytes


class Line:
    def __init__(self, bench, name, check, nbytes, best):
        self._bench, self._name, self._check = bench, name, check
        self._nbytes, self._best = nbytes, best

    def measure(self, way, limits):
        bench, workload = self._bench, way.workload
        tuned = {}
        if bench.gpu and not way.resident and optional("cupy"):
            tuned["tuned"] = fused.pipelined(workload, way.inputs, way.out)
        limit, at_limit = limits.call(self._nbytes, max(way.out.nbytes, 4), way.resident)
        times, peer = self._contest(
            "blocking", way.blocking(bench.rt), way.usual_peers(bench.gpu), tuned, limit=at_limit
        )

        async def awaited(face):
            call, samples = await way.awaited(face.rt, face.together), []
            spoil(way.out)
            self._check(await call(keep=True))
            count = min(max(int(SECONDS / times["pxl"]), 3 if times["pxl"] < 0.3 else 1), 1000)
            for _ in range(self._warm_ups(times["pxl"]) + count):
                began = perf_counter()
                await call()
                samples.append(perf_counter() - began)
            self._report(face.name, statistics.median(samples[-count:]), peer, times[peer], 1)

        in_each_face(bench, awaited, LOOPS)
        if on_dask := way.on_dask(bench.gpu):
            self._contest("Dask", *on_dask, {})
        if workload in COMMANDS and type(way) is Call:
            with contextlib.closing(Command(workload, way.inputs[0], bench.gpu)) as command:
                self._contest("command", command.ours, command.peers, {})
        if tuned:
            self._report("tuned", times["pxl"], "CuPy", times["tuned"], None)
        self._report("limit", times["pxl"], limit, times["limit"], None)

    def _contest(self, face, ours, usual, others, **unchecked):
        """Times them all in turn, and reports pxl against the best of the `usual` peers."""
        if self._nbytes > 1 << 29 and self._best.get(face) in usual:
            usual = {self._best[face]: usual[self._best[face]]}
        calls = {"pxl": ours, **usual, **others}
        for call in calls.values():
            self._check(result := call(keep=True))
            spoil(result)
            del result
        if face != "command" and (self._bench.gpu or self._nbytes < 1 << 29):
            began = perf_counter()
            ours()
            for _ in range(self._warm_ups(perf_counter() - began) - 1):
                ours()
        times = self._bench.medians(calls | unchecked, SECONDS)
        peer = self._best[face] = min(usual, key=times.get)
        self._report(face, times["pxl"], peer, times[peer], 1)
        return times, peer

    def _warm_ups(self, seconds):
        """Enough calls for pxl to pin arrays, or to prepare for a small call that repeats."""
        return 50 if seconds < 0.002 else 3 if self._bench.gpu else int(seconds < 0.1)

    def _report(self, column, ours, peer, theirs, needed):
        self._bench.ratios(
            f"{self._name}: {column}",
            ours,
            {peer: theirs},
            nbytes=self._nbytes,
            needed={peer: needed},
        )
