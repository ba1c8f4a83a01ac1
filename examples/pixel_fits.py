"""Fits an exponential decay to each pixel of an image stack, and reports the pixels that fail.

A `raise` ends only its own pixel's task, as does a singular matrix in `np.linalg.solve`. The error
that the call then raises says which tasks failed and why, and holds the results of all the others.
"""

import argparse
import collections

import numpy as np
import scipy.optimize

import pxl

NOISE, MAX_STEPS, TOLERANCE = 2.0, 10, 1e-4


@pxl.task("(n),(n)->(),()")
def fit_decay(counts, times):
    """The height and rate of `height * exp(-rate * times)`, by Gauss and Newton's method."""
    height = counts.max()
    if height < 10 * NOISE:
        raise ValueError("no signal")
    rate = height / np.trapezoid(counts, times)  # the area under a whole decay is height / rate
    for _ in range(MAX_STEPS):
        decay = np.exp(-rate * times)
        slopes = np.stack([decay, -height * times * decay])
        step = np.linalg.solve(slopes @ slopes.T, slopes @ (counts - height * decay))
        height, rate = height + step[0], rate + step[1]
        if abs(step[0]) < TOLERANCE * height and abs(step[1]) < TOLERANCE * rate:
            break
    else:
        raise RuntimeError("the fit did not converge")
    if np.std(counts - height * np.exp(-rate * times)) > 5 * NOISE:
        raise ValueError("the counts are not a decay")
    return height, rate


def record(side):
    """Frames of a glow that fades, their times, and masks of the dead and flickering pixels."""
    rng = np.random.default_rng(0)
    times = np.linspace(0, 4, 32, dtype=np.float32)
    heights, rates = rng.uniform(100, 1000, (side, side)), rng.uniform(0.5, 2, (side, side))
    faults = rng.random((side, side))
    dead, flickering = faults < 0.004, faults > 0.998
    stack = rng.normal(0, NOISE, (len(times), side, side)).astype(np.float32)
    for frame, time in zip(stack, times, strict=True):
        frame += np.where(dead | flickering, 0, heights * np.exp(-rates * time))
    stack[-1, flickering] += 500  # one late flash, which no decay resembles
    return stack, times, dead, flickering


def with_scipy(counts, times):
    def model(t, height, rate):
        return height * np.exp(-rate * t)

    return scipy.optimize.curve_fit(model, times.astype(float), counts, p0=(counts[0], 1))[0]


def main(small):
    stack, times, dead, flickering = record(64 if small else 1024)

    failed = collections.defaultdict(list)
    try:
        heights, rates = fit_decay(np.moveaxis(stack, 0, -1), times)
    except pxl.TaskError as error:
        heights, rates = error.outputs  # NaN where a task failed
        for k, pixel in enumerate(error.kernel_errors.tasks):
            failed[error.kernel_errors.reason(k)].append(pixel)

    for reason, pixels in failed.items():
        row, column = np.unravel_index(pixels[0], rates.shape)
        print(f"{len(pixels):,} pixels, the first at ({row}, {column}): {reason}")

    (silent,) = (pixels for reason, pixels in failed.items() if "no signal" in reason)
    np.testing.assert_array_equal(silent, np.flatnonzero(dead))
    assert sum(map(len, failed.values())) == (dead | flickering).sum()
    np.testing.assert_array_equal(np.isnan(rates), dead | flickering)
    good = np.argwhere(~np.isnan(rates))
    sample = np.random.default_rng(1).choice(good, 100, replace=False)
    for row, column in sample:
        expected = with_scipy(stack[:, row, column], times)
        np.testing.assert_allclose((heights[row, column], rates[row, column]), expected, rtol=1e-3)
    print(f"{len(good):,} of {rates.size:,} pixels are fitted; {len(sample)} of them match scipy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    main(parser.parse_args().small)
