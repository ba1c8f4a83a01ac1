"""k-means, with the points kept on the device: each round moves only the centres and their sums."""

import argparse

import numpy as np
import scipy.cluster.vq

import pxl

CLUSTERS, DIMENSIONS, ROUNDS = 64, 16, 10


@pxl.task(
    "(d),(k,d)->",
    totals=pxl.Sum(np.float64, (CLUSTERS, DIMENSIONS)),
    counts=pxl.Sum(np.int64, CLUSTERS),
)
def assign(point, centres, totals, counts):
    nearest = ((centres - point) ** 2).sum(axis=1).argmin()
    totals[nearest] += point
    counts[nearest] += 1


def kmeans(rt, points, centres):
    m, resident = rt.map(assign), rt.to_device(points)
    for _ in range(ROUNDS):
        totals, counts = m(resident, centres)
        centres = centres.copy()
        centres[counts > 0] = totals[counts > 0] / counts[counts > 0, None]
    resident.release()
    return centres


def make_data(count):
    """Points in blobs, and a rough guess at each blob's centre."""
    rng = np.random.default_rng(0)
    blobs = 3 * rng.standard_normal((CLUSTERS, DIMENSIONS), np.float32)
    points = rng.standard_normal((count, DIMENSIONS), np.float32)
    points += blobs[rng.integers(0, CLUSTERS, count)]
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
