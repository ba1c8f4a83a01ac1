"""Every feature through every face that has it, on shapes and sizes from 4 KiB to 2 GiB.

Each line has a ratio to the best usual peer for each face, and then the blocking face's ratio to a
peer tuned by hand and to the hardware's limit.
"""

import contextlib
import statistics
from time import perf_counter

from benchmarks import formulas as f
from benchmarks import peers
from benchmarks.faces import in_each_loop
from benchmarks.harness import settle_heap, spoil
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
    sizes = dict(list(SIZES.items())[: 1 if bench.quick else None])
    limits = Limits(bench.rt, max(sizes.values()) * 65 // 64)
    for workload, way in CASES:
        best = {}  # at the largest size, only the peers that won at the size before are timed
        for label, nbytes in sizes.items():
            name = ", ".join(filter(None, [workload.name, way.name, label]))
            too_small = workload.row and 4 * workload.row[0] > nbytes
            slow = way is Submitting or (workload.formula is f.collatz and not bench.gpu)
            too_large = slow and nbytes > 1 << 30  # minutes of the same
            no_different = workload.layout == "first use" and not bench.gpu
            if bench.wants(name) and not (too_small or too_large or no_different):
                settle_heap()
                inputs, out, check = workload.data(nbytes)
                line = Line(bench, name, check, sum(x.nbytes for x in inputs), best)
                line.measure(way(workload, inputs, out), limits)
                del inputs, out, check, line


class Line:
    def __init__(self, bench, name, check, nbytes, best):
        self._bench, self._name, self._check = bench, name, check
        self._nbytes, self._best = nbytes, best

    def measure(self, way, limits):
        bench, workload = self._bench, way.workload
        tuned = (
            {}
            if way.resident and bench.gpu
            else peers.tuned(workload, bench.gpu, way.inputs, way.out)
        )
        tuned = {
            ("tuned", name): lambda keep=False, call=call: call() for name, call in tuned.items()
        }
        limit, at_limit = limits.call(self._nbytes, max(way.out.nbytes, 4), way.resident)
        usual = way.usual_peers(bench.gpu)
        times, peer = self._contest(
            "blocking", way.blocking(bench.rt), usual, tuned, limit=at_limit
        )

        async def awaited(face, rt, _, together):
            call, samples = await way.awaited(rt, together), []
            spoil(way.out)
            self._check(await call(keep=True))
            count = min(max(int(SECONDS / times["pxl"]), 3 if times["pxl"] < 0.3 else 1), 1000)
            for _ in range(self._warm_ups(times["pxl"]) + count):
                began = perf_counter()
                await call()
                samples.append(perf_counter() - began)
            self._report(face, statistics.median(samples[-count:]), peer, times[peer], 1)

        in_each_loop(bench, awaited)
        if on_dask := way.on_dask(bench.gpu):
            self._contest("Dask", *on_dask, {})
        if workload in COMMANDS and type(way) is Call:
            with contextlib.closing(Command(workload, way.inputs[0], bench.gpu)) as command:
                self._contest("command", command.ours, command.peers, {})
        if tuned:
            fastest = min(tuned, key=times.get)
            self._report("tuned", times["pxl"], fastest[1], times[fastest], None)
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
