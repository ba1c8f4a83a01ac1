"""Corrects detector frames in an HDF5 file, and reduces each to a radial histogram.

The file is read batch by batch, and corrected frames never leave the device.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
import trio

import pxl

RINGS = 256
module = pxl.Module("""
team task correct(in ushort raw[W], in float dark[W], in float gain[W], out float photons[W]) {
    pxl_each(x, W) photons[x] = (raw[x] - dark[x]) * gain[x];
}

team task radial(in float frame[H][W], whole uchar ring[H][W], out float histogram[RINGS]) {
    pxl_scratch(float, totals, RINGS);
    pxl_each(r, RINGS) totals[r] = 0;
    pxl_each(i, H * W) pxl_add(&totals[ring[i / W][i % W]], frame[i / W][i % W]);
    pxl_each(r, RINGS) histogram[r] = totals[r];
}
""")
# `correct` is about one line and `radial` about one frame, so the chain's tasks are frames.
reduce_frames = pxl.chain(module["correct"], module["radial"])


def record(file, count, side):
    """Writes frames of a diffraction pattern. Returns the calibration: dark, gain and ring."""
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.indices((side, side)) - side / 2)
    ring = (radius / radius.max() * (RINGS - 1)).astype(np.uint8)
    dark = rng.uniform(90, 110, ring.shape).astype(np.float32)
    flat = rng.uniform(0.8, 1.2, ring.shape).astype(np.float32)
    pattern = (dark + flat * (600 + 500 * np.cos(ring / 4))).astype(np.uint16)
    frames = file.create_dataset("frames", (count, side, side), np.uint16)
    for index in range(count):
        frames[index] = pattern + rng.integers(0, 50, ring.shape, np.uint16)
    return dark, 1 / flat, ring


def with_numpy(frames, dark, gain, ring):
    bins = ring.ravel().astype(np.intp)
    return np.array([np.bincount(bins, ((f - dark) * gain).ravel(), RINGS) for f in frames])


async def main(small):
    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder, "scan.h5"), "w") as file:
        calibration = record(file, *((20, 64) if small else (1000, 512)))

        async with pxl.open_runtime() as rt:
            bar = pxl.progress_bar(unit=" frames")
            m = rt.map(reduce_frames, extents={"RINGS": RINGS}, on_progress=bar)
            histograms = await m(file["frames"], *calibration)
            print(m.stats())

        np.testing.assert_allclose(histograms, with_numpy(file["frames"], *calibration), rtol=1e-4)
        print(f"{len(histograms):,} radial histograms match numpy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    trio.run(main, parser.parse_args().small)
