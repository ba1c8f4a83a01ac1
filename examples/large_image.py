"""Filters one image that is larger than `memory_limit`, from one .npy file into another.

A task is one pixel's neighbourhood. The neighbourhoods overlap, and pxl moves the image under them
about once, so there are no tiles or halos to write.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage
from numpy.lib.format import open_memmap
from numpy.lib.stride_tricks import sliding_window_view

import pxl

# An unsharp mask: twice the pixel, less a Gaussian blur.
SHARPEN = -np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]).astype(np.float32) / 256
SHARPEN[2, 2] += 2


@pxl.task("(h,w),(h,w)->()")
def correlate(patch, weights):
    return (patch * weights).sum()


def with_scipy(image):
    return scipy.ndimage.correlate(image, SHARPEN)[2:-2, 2:-2]


def main(small):
    side, limit = (1000, 1 << 20) if small else (8000, 64 << 20)
    with tempfile.TemporaryDirectory() as folder:
        image = open_memmap(Path(folder, "image.npy"), "w+", np.float32, (side, side))
        np.random.default_rng(0).random(dtype=np.float32, out=image)
        patches = sliding_window_view(image, SHARPEN.shape)
        sharp = open_memmap(Path(folder, "sharp.npy"), "w+", np.float32, patches.shape[:2])

        with pxl.sync.open_runtime(memory_limit=limit) as rt:
            rt.map(correlate)(patches, SHARPEN, out=sharp)
            print(rt.stats())

        for top in range(0, len(sharp), 500):
            expected = with_scipy(image[top : top + 504])
            np.testing.assert_allclose(sharp[top : top + 500], expected, atol=1e-5)
        print(f"{image.nbytes / 1e6:.0f} MB with a limit of {limit / 1e6:.0f} MB matches scipy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    main(parser.parse_args().small)
