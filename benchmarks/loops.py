"""Each kernel as users of Numba would write it. A loop takes the inputs, and then the output."""

import functools
import math

import numpy as np
from numba import float32 as f
from numba import get_num_threads, njit, prange

from benchmarks.formulas import CENTRES, WEIGHTS, WINDOW

THREADS = get_num_threads()


@functools.cache
def compiled(name, parallel=True, tuned=False):
    """A `tuned` loop has no test before each division, which lets more of it be vectorised."""
    model = "numpy" if tuned else "python"
    parallel &= name != "hits"  # whose results must be in order
    return njit(parallel=parallel, fastmath=True, nogil=True, error_model=model)(globals()[name])


def gelu(x, y):
    for i in prange(len(x)):
        v = f(x[i])
        y[i] = f(0.5) * v * (f(1) + math.tanh(f(0.7978846) * (v + f(0.044715) * v * v * v)))


def scale(x, y):
    for i in prange(len(x)):
        y[i] = f(2) * f(x[i]) + f(1)


def option(spot, strike, years, price):
    for i in prange(len(spot)):
        spread = f(0.3) * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + f(0.065) * years[i]) / spread
        gain = spot[i] * math.erfc(-d1 * f(0.5**0.5))
        cost = strike[i] * math.exp(f(-0.02) * years[i]) * math.erfc((spread - d1) * f(0.5**0.5))
        price[i] = f(0.5) * (gain - cost)


def softmax(x, y):
    for r in prange(len(x)):
        top, total = x[r, 0], f(0)
        for i in range(x.shape[1]):
            top = max(top, x[r, i])
        for i in range(x.shape[1]):
            y[r, i] = math.exp(x[r, i] - top)
            total += y[r, i]
        for i in range(x.shape[1]):
            y[r, i] /= total


def layer_norm(x, y):
    for r in prange(len(x)):
        n, total, squares = x.shape[1], f(0), f(0)
        for i in range(n):
            total += x[r, i]
        mean = total / f(n)
        for i in range(n):
            squares += (x[r, i] - mean) * (x[r, i] - mean)
        factor = f(1) / math.sqrt(squares / f(n) + f(1e-5))
        for i in range(n):
            y[r, i] = (x[r, i] - mean) * factor


def nearest(points, distance):
    for p in prange(len(points)):
        least = f(1e30)
        for k in range(len(CENTRES)):
            squares = f(0)
            for i in range(CENTRES.shape[1]):
                squares += (points[p, i] - CENTRES[k, i]) * (points[p, i] - CENTRES[k, i])
            least = min(least, squares)
        distance[p] = least


def collatz(start, steps):
    for i in prange(len(start)):
        n, count = start[i], 0
        while n != 1:
            n = 3 * n + 1 if n & 1 else n // 2
            count += 1
        steps[i] = count


plain_scale = scale


def chain(x, y):
    for r in prange(len(x)):
        top, total = f(2) * x[r, 0] + f(1), f(0)
        for i in range(x.shape[1]):
            top = max(top, f(2) * x[r, i] + f(1))
        for i in range(x.shape[1]):
            y[r, i] = math.exp(f(2) * x[r, i] + f(1) - top)
            total += y[r, i]
        for i in range(x.shape[1]):
            y[r, i] *= f(2) / total


def dot(x, y):
    for r in prange(len(x)):
        total = f(0)
        for i in range(x.shape[1]):
            total += x[r, i] * WEIGHTS[i]
        y[r] = total


def histogram(x, counts):
    parts, step = np.zeros((THREADS, 256), np.int64), -(-len(x) // THREADS)
    for part in prange(THREADS):
        for v in x[part * step : (part + 1) * step]:
            parts[part, int((v - f(0.5)) * f(256)) & 255] += 1
    for place in range(256):
        counts[place] = parts[0, place]
        for other in range(1, THREADS):
            counts[place] += parts[other, place]


def moving_mean(x, y):
    for i in prange(len(y)):
        total = f(0)
        for k in range(WINDOW):
            total += x[i + k]
        y[i] = total * f(1 / WINDOW)


def row_sums(values, offsets, y):
    for r in prange(len(y)):
        total = f(0)
        for v in values[offsets[r] : offsets[r + 1]]:
            total += v
        y[r] = total


def hits(x, places):
    count = 0
    for i in range(len(x)):
        if x[i] > f(1.499):
            places[count] = i
            count += 1
