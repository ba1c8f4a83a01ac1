"""The example pipelines at full size, beside the usual CuPy, or else Numba and numpy, code."""

import asyncio
import math
import tempfile
from pathlib import Path

import h5py
import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pxl
from benchmarks.harness import close_to, optional
from examples import detector_frames, kmeans, large_image, log_search, monte_carlo, nearest_service

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")


def run(bench):
    for case in (detector, image, service, pricing, logs, clustering):
        if bench.wants(name := case.__doc__):
            case(bench, name, optional("cupy") if bench.gpu else None)


@parallel
def numba_histograms(frames, dark, gain, ring, out):
    for f in numba.prange(len(frames)):
        for y in range(ring.shape[0]):
            for x in range(ring.shape[1]):
                out[f, ring[y, x]] += (np.float32(frames[f, y, x]) - dark[y, x]) * gain[y, x]


def detector(bench, name, cupy):
    """detector frames in HDF5"""
    rings = detector_frames.RINGS
    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder, "scan.h5"), "w") as file:
        calibration = detector_frames.record(file, *((20, 64) if bench.quick else (1000, 512)))
        frames = file["frames"]
        m = bench.rt.map(detector_frames.reduce_frames, extents={"RINGS": rings})

        def with_numba():
            out = np.zeros((len(frames), rings), np.float32)
            for at in range(0, len(frames), 16):
                numba_histograms(frames[at : at + 16], *calibration, out[at : at + 16])
            return out

        def with_cupy():
            dark, gain, ring = map(cupy.asarray, calibration)
            bins = ring.ravel() + rings * cupy.arange(20, dtype=cupy.int32)[:, None]
            parts = []
            for at in range(0, len(frames), 20):
                photons = (cupy.asarray(frames[at : at + 20]) - dark) * gain
                parts.append(cupy.bincount(bins.ravel(), photons.ravel(), 20 * rings))
            return cupy.concatenate(parts).get()

        bench.compare(
            name,
            lambda: m(frames, *calibration),
            {"CuPy": with_cupy} if cupy else {"Numba": with_numba},
            close_to(detector_frames.with_numpy(frames, *calibration)),
            nbytes=frames.nbytes,
        )


@parallel
def numba_correlate(image, weights, out):
    for y in numba.prange(out.shape[0]):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for i in range(5):
                for j in range(5):
                    total += image[y + i, x + j] * weights[i, j]
            out[y, x] = total
    return out


def image(bench, name, cupy):
    """image larger than memory_limit"""
    side, limit = (1000, 1 << 20) if bench.quick else (8000, 64 << 20)
    pixels, weights = np.random.default_rng(0).random((side, side), np.float32), large_image.SHARPEN
    patches = sliding_window_view(pixels, weights.shape)
    out = np.empty(patches.shape[:2], np.float32)

    def with_cupy():
        from cupyx.scipy.ndimage import correlate

        rows, mask = limit // (3 * pixels[0].nbytes), cupy.asarray(weights)
        for top in range(0, len(out), rows):
            strip = correlate(cupy.asarray(pixels[top : top + rows + 4]), mask)
            cupy.ascontiguousarray(strip[2:-2, 2:-2]).get(out=out[top : top + rows])
        return out

    peers = {"Numba": lambda: numba_correlate(pixels, weights, out)}
    with pxl.sync.open_runtime(**bench.options, memory_limit=limit) as rt:
        m = rt.map(large_image.correlate)
        bench.compare(
            name,
            lambda: m(patches, weights, out=out),
            {"CuPy": with_cupy} if cupy else peers,
            close_to(large_image.with_scipy(pixels)),
            nbytes=pixels.nbytes,
        )


def service(bench, name, cupy):
    """nearest-vector requests"""
    vectors, queries = nearest_service.make_data(*((2000, 20) if bench.quick else (100_000, 500)))
    xp, peer = (cupy, "CuPy") if cupy else (np, "numpy")
    columns = xp.asarray(np.ascontiguousarray(vectors.T))
    halves = (columns**2).sum(0) / 2

    class Peer:
        """One product for each request. It holds up the event loop, which is the fastest way."""

        async def submit(self, query):
            return int((halves - xp.asarray(query, np.float32) @ columns).argmin())

    async def ask_directly(search, queries):
        return await asyncio.gather(*map(search.submit, queries))

    ways = {"without HTTP": ask_directly}
    if all(map(optional, ("httpx", "starlette", "uvicorn"))):
        ways["over HTTP"] = nearest_service.serve_and_ask

    with asyncio.Runner() as runner:
        opening = pxl.aio.open_runtime(**bench.options)
        rt = runner.run(opening.__aenter__())
        try:
            search = rt.map(nearest_service.nearest)
            search.set_input(columns=runner.run(rt.to_device(vectors.T)))
            for way, ask in ways.items():
                bench.compare(
                    f"{name}, {way}",
                    lambda ask=ask: runner.run(ask(search, queries)),
                    {peer: lambda ask=ask: runner.run(ask(Peer(), queries))},
                    lambda indices: nearest_service.check(vectors, queries, indices),
                )
        finally:
            runner.run(opening.__aexit__(None, None, None))


@parallel
def numba_payoffs(paths, steps, spot, strike, drift, spread):
    payoffs = squares = 0.0
    for _path in numba.prange(paths):
        level = total = 0.0
        for _ in range(steps):
            level += drift + spread * np.random.standard_normal()
            total += level
        payoff = max(spot * math.exp(total / steps) - strike, 0.0)
        payoffs += payoff
        squares += payoff * payoff
    return payoffs, squares


def pricing(bench, name, cupy):
    """Monte Carlo paths"""
    mc, paths = monte_carlo, 1 << (14 if bench.quick else 26 if cupy else 21)
    m = bench.rt.map(mc.asian_call)

    def with_arrays(xp, block):
        # The mean of a running total is a weighted sum of its steps.
        weights = xp.arange(mc.STEPS, 0, -1, dtype=np.float32) / mc.STEPS
        rng, shift, sums = xp.random.default_rng(1), mc.DRIFT * (mc.STEPS + 1) / 2, [0, 0]
        for _ in range(paths // block):
            noise = rng.standard_normal((block, mc.STEPS), dtype=np.float32) @ weights
            payoff = xp.maximum(mc.SPOT * xp.exp(shift + mc.SPREAD * noise) - mc.STRIKE, 0)
            sums = [sums[0] + payoff.sum(dtype=float), sums[1] + (payoff**2).sum(dtype=float)]
        return float(sums[0]), float(sums[1])

    peers = {
        "Numba": lambda: numba_payoffs(paths, mc.STEPS, mc.SPOT, mc.STRIKE, mc.DRIFT, mc.SPREAD),
        "numpy": lambda: with_arrays(np, 1 << 12),
    }
    bench.compare(
        name,
        lambda: m(seed=1, tasks=paths),
        {"CuPy": lambda: with_arrays(cupy, min(paths, 1 << 22))} if cupy else peers,
        lambda sums: mc.checked_estimate(*sums, paths),
    )


@parallel
def numba_over_limit(text, offsets, key, limit):
    found = np.zeros(len(offsets) - 1, np.bool_)
    for row in numba.prange(len(found)):
        end = offsets[row + 1]
        for start in range(offsets[row], end - len(key)):
            matched = 0
            while matched < len(key) and text[start + matched] == key[matched]:
                matched += 1
            if matched == len(key):
                value, i = 0, start + matched
                while i < end and 48 <= text[i] <= 57:
                    value, i = 10 * value + text[i] - 48, i + 1
                found[row] |= value > limit
    return np.flatnonzero(found)


CUDA_OVER_LIMIT = """
const long end = offsets[i + 1];
found = false;
for (long start = offsets[i]; start + key.size() < end; start++) {
    int matched = 0;
    while (matched < key.size() && text[start + matched] == key[matched]) matched++;
    if (matched < key.size()) continue;
    float value = 0;
    for (long j = start + matched; j < end && text[j] >= 48 && text[j] <= 57; j++)
        value = 10 * value + (text[j] - 48);
    if (value > limit) found = true;
}
"""


def logs(bench, name, cupy):
    """log search"""
    text, took = log_search.make_log(20_000 if bench.quick else 1_000_000)
    copies = 1 if bench.quick else 4  # making the text takes longer than searching it
    lines, limit = log_search.split_lines(text * copies), log_search.LIMIT
    arrays, hits = (lines.values, lines.offsets, np.frombuffer(log_search.KEY, np.uint8)), []
    m = bench.rt.map(log_search.over_limit, on_message=lambda batch: hits.append(batch.tasks))

    def with_pxl():
        hits.clear()
        m(lines, log_search.KEY, limit)
        return np.sort(np.concatenate(hits))

    peers = {"Numba": lambda: numba_over_limit(*arrays, limit)}
    if cupy:
        inputs = "raw uint8 text, raw int64 offsets, raw uint8 key, float32 limit"
        search = cupy.ElementwiseKernel(inputs, "bool found", CUDA_OVER_LIMIT, "over_limit")

        def with_cupy():
            found = cupy.empty(len(lines), bool)
            search(*map(cupy.asarray, arrays), np.float32(limit), found)
            return cupy.flatnonzero(found).get()

        peers = {"CuPy": with_cupy}
    expected = np.flatnonzero(np.tile(took, copies) > limit)
    bench.compare(
        name, with_pxl, peers, lambda got: assert_array_equal(got, expected), nbytes=arrays[0].size
    )


@parallel
def numba_assign(points, centres):
    parts = 64
    totals, counts = np.zeros((parts, len(centres), 16)), np.zeros((parts, len(centres)))
    for part in numba.prange(parts):
        for row in range(len(points) * part // parts, len(points) * (part + 1) // parts):
            least, best = np.float32(3e38), 0
            for k in range(len(centres)):
                distance = np.float32(0)
                for d in range(16):
                    distance += (points[row, d] - centres[k, d]) ** 2
                if distance < least:
                    least, best = distance, k
            for d in range(16):
                totals[part, best, d] += points[row, d]
            counts[part, best] += 1
    return totals.sum(0), counts.sum(0)


def clustering(bench, name, cupy):
    """k-means"""
    points, guess = kmeans.make_data(10_000 if bench.quick else 1_000_000)

    def with_numba():
        centres = guess
        for _ in range(kmeans.ROUNDS):
            totals, counts = numba_assign(points, centres)
            centres = (totals / counts[:, None]).astype(np.float32)
        return centres

    def with_cupy():
        resident, centres = cupy.asarray(points), cupy.asarray(guess)
        for _ in range(kmeans.ROUNDS):
            labels = ((centres**2).sum(1) / 2 - resident @ centres.T).argmin(1)
            members = (labels[:, None] == cupy.arange(len(centres))).astype(np.float32)
            centres = members.T @ resident / cupy.bincount(labels)[:, None].astype(np.float32)
        return centres.get()

    bench.compare(
        name,
        lambda: kmeans.kmeans(bench.rt, points, guess),
        {"CuPy": with_cupy} if cupy else {"Numba": with_numba},
        close_to(kmeans.with_scipy(points, guess), atol=1e-3),
    )
