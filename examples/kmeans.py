"""k-means, with the points kept on the device: each round moves only the centres and their sums."""

import argparse

import numpy as np
import scipy.cluster.vq

import pxl

ROUNDS = 10
assign = pxl.Module("""
task assign(in float point[D], whole float centres[K][D],
            sum double totals[K][D], sum long counts[K]) {
    float least = INFINITY;
    int best = 0;
    for (int k = 0; k < K; k++) {
        float distance = 0;
        #pragma unroll
        for (int d = 0; d < D; d++) {
            const float gap = point[d] - centres[k][d];
            distance += gap * gap;
        }
        if (distance < least) { least = distance; best = k; }
    }
    for (int d = 0; d < D; d++) pxl_add(&totals[best][d], point[d]);
    pxl_add(&counts[best], 1);
}
""")["assign"]


def kmeans(rt, points, centres):
    m, resident = rt.map(assign), rt.to_device(points)
    for _ in range(ROUNDS):
        totals, counts = m(resident, centres)
        centres = centres.copy()
        centres[counts > 0] = totals[counts > 0] / counts[counts > 0, None]
    resident.release()
    return centres


def make_data(count):
    """Points in 64 blobs, and a rough guess at each blob's centre."""
    rng = np.random.default_rng(0)
    blobs = 3 * rng.standard_normal((64, 16), np.float32)
    points = rng.standard_normal((count, 16), np.float32) + blobs[rng.integers(0, 64, count)]
    return points, blobs + rng.standard_normal(blobs.shape, np.float32)


def with_scipy(points, centres):
    return scipy.cluster.vq.kmeans2(points, centres, iter=ROUNDS, minit="matrix")[0]


def main(small):
    points, guess = make_data(10_000 if small else 2_000_000)

    with pxl.sync.open_runtime() as rt:
        centres = kmeans(rt, points, guess)
        print(rt.stats())

    np.testing.assert_allclose(centres, with_scipy(points, guess), atol=1e-3)
    print(f"{len(centres)} centres of {len(points):,} points match scipy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    main(parser.parse_args().small)
