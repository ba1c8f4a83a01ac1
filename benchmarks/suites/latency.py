"""Small calls: one round trip at a time, and a thousand callers at once."""

import statistics
import threading
from time import perf_counter

import numpy as np

from benchmarks.by_hand import ByHand
from benchmarks.faces import LOOPS, in_each_face, wanted_faces
from benchmarks.harness import close_to, settle_heap
from benchmarks.workloads import KERNELS

X = np.random.default_rng(0).random(1024, np.float32)
CHECK = close_to(2 * X + 1)


def run(bench):
    if not (faces := wanted_faces(bench, "4 KiB", "submit, 1,000 callers")):
        return
    hand, m = ByHand(bench.rt), bench.rt.map(KERNELS["scale"])
    usual = hand.round_trip()
    bench.compare(
        "4 KiB, blocking",
        lambda: m(X),
        {"pyopencl": lambda: usual(X)},
        CHECK,
        needed={"pyopencl": 1},
    )

    async def body(face):
        scale, rows = face.rt.map(KERNELS["scale"]), face.rt.map(KERNELS["scale_row"])
        await one_at_a_time(bench, face.name, scale, lambda x: face.to_thread(usual, x))
        own = threading.local()

        def one_launch(x):
            if not hasattr(own, "call"):
                own.call = hand.round_trip()
            return own.call(x)

        await many_callers(
            bench, face.name, rows.submit, lambda x: face.to_thread(one_launch, x), face.together
        )

    in_each_face(bench, body, [face for face in faces if face in LOOPS])


async def one_at_a_time(bench, face, ours, theirs):
    if not bench.wants(name := f"4 KiB, {face}"):
        return
    samples = {ours: [], theirs: []}
    for _ in range(5):
        for call, times in samples.items():
            for _ in range(20 if bench.quick else 400):
                began = perf_counter()
                y = await call(X)
                times.append(perf_counter() - began)
            CHECK(y)
    ours_time, their_time = map(statistics.median, samples.values())
    peer = "pyopencl in to_thread"
    bench.ratios(name, ours_time, {peer: their_time}, needed={peer: 3 if face == "trio" else 2})


async def many_callers(bench, face, ours, theirs, together):
    if not bench.wants(name := f"submit, 1,000 callers, {face}"):
        return
    rows = np.random.default_rng(0).random((1000, 256), np.float32)

    async def measure(call, rounds):
        waits, answers = [], np.zeros_like(rows)

        def caller(number):
            async def requests():
                for _ in range(rounds):
                    began = perf_counter()
                    answers[number] = await call(rows[number])
                    waits.append(perf_counter() - began)

            return requests

        began = perf_counter()
        await together([caller(number) for number in range(len(rows))])
        rate = len(waits) / (perf_counter() - began)
        close_to(2 * rows + 1)(answers)
        p50, p99 = np.percentile(waits, [50, 99]) * 1e3
        return rate, f"{rate:,.0f}/s, p50 {p50:.1f} ms, p99 {p99:.1f} ms"

    await measure(ours, 2), await measure(theirs, 1)
    settle_heap()
    rounds = 1 if bench.quick else 5
    turns = [(await measure(ours, 4 * rounds), await measure(theirs, rounds)) for _ in range(3)]
    (our_rate, our_text), (their_rate, their_text) = (
        sorted(t)[1] for t in zip(*turns, strict=True)
    )
    bench.figure(
        f"{name} / a launch each in to_thread",
        our_rate / their_rate,
        "x",
        f"{our_text} against {their_text}",
        5,
    )
