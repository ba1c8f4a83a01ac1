"""Each kernel as an expert in Numba would write it. A loop takes the inputs, and then the output.

The arithmetic is that of pxl's kernel. Where another form may be faster, it is here as well.
"""

import functools
import math
import types

import numpy as np
from numba import float32 as f
from numba import get_num_threads, int32, njit, prange, uint32, uint64

from benchmarks.formulas import CENTRES, SIDE, STENCIL, TABLE, WEIGHTS, WINDOW

THREADS = get_num_threads()
TILE = 256
SQUARES = (CENTRES * CENTRES).sum(1)
N = None  # the length of a row, which `compiled` makes a constant, as pxl does


def forms(name):
    """The loops for a formula, by what sets each apart: `gelu_by_exp` is "by exp"."""
    names = [key for key in globals() if key.partition("_by_")[0] == name]
    return {key[len(name) + 1 :].replace("_", " "): globals()[key] for key in names}


@functools.cache
def compiled(loop, row, parallel):
    """The numpy error model has no test before each division, so that more is vectorised."""
    for_row = types.FunctionType(loop.__code__, globals() | {"N": math.prod(row)})
    return njit(parallel=parallel, fastmath=True, nogil=True, error_model="numpy")(for_row)


def gelu(x, y):
    for i in prange(len(x)):
        v = f(x[i])
        y[i] = f(0.5) * v * (f(1) + math.tanh(f(0.7978846) * (v + f(0.044715) * v * v * v)))


def gelu_by_exp(x, y):
    for i in prange(len(x)):
        v = f(x[i])
        y[i] = v / (f(1) + math.exp(f(-2 * 0.7978846) * (v + f(0.044715) * v * v * v)))


def scale(x, y):
    for i in prange(len(x)):
        y[i] = f(2) * f(x[i]) + f(1)


def copy(x, y):
    for i in prange(len(x)):
        y[i] = x[i]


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
        for i in range(N):
            top = max(top, x[r, i])
        for i in range(N):
            y[r, i] = e = math.exp(x[r, i] - top)
            total += e
        share = f(1) / total
        for i in range(N):
            y[r, i] *= share


def layer_norm(x, y):
    for r in prange(len(x)):
        total, squares = f(0), f(0)
        for i in range(N):
            total += x[r, i]
        mean = total / f(N)
        for i in range(N):
            squares += (x[r, i] - mean) * (x[r, i] - mean)
        factor = f(1) / math.sqrt(squares / f(N) + f(1e-5))
        for i in range(N):
            y[r, i] = (x[r, i] - mean) * factor


def nearest(points, distance):
    for p in prange(len(points)):
        least = f(1e30)
        for k in range(len(CENTRES)):
            squares = f(0)
            for i in range(N):
                squares += (points[p, i] - CENTRES[k, i]) * (points[p, i] - CENTRES[k, i])
            least = min(least, squares)
        distance[p] = least


def nearest_by_tiles(points, distance):
    """Expands the square, and transposes each tile so that the loop over points is vectorised."""
    for tile in prange(-(-len(points) // TILE)):
        some, results = points[tile * TILE :][:TILE], distance[tile * TILE :][:TILE]
        columns, least = np.empty((N, TILE), np.float32), np.empty(TILE, np.float32)
        for p in range(len(some)):
            least[p] = 1e30
            for i in range(N):
                columns[i, p] = some[p, i]
        for k in range(len(CENTRES)):
            for p in range(len(some)):
                product = f(0)
                for i in range(N):
                    product += columns[i, p] * CENTRES[k, i]
                least[p] = min(least[p], SQUARES[k] - f(2) * product)
        for p in range(len(some)):
            own = f(0)
            for i in range(N):
                own += columns[i, p] * columns[i, p]
            results[p] = least[p] + own


def deviation(x, y):
    for r in prange(len(x)):
        total, squares = f(0), f(0)
        for i in range(N):
            total += x[r, i]
        mean = total / f(N)
        for i in range(N):
            squares += (x[r, i] - mean) * (x[r, i] - mean)
        y[r] = math.sqrt(squares / f(N))


def deviation_by_moments(x, y):
    """In one pass. Measuring from the row's first element keeps the difference accurate."""
    for r in prange(len(x)):
        first, total, squares = x[r, 0], f(0), f(0)
        for i in range(N):
            total += x[r, i] - first
            squares += (x[r, i] - first) * (x[r, i] - first)
        y[r] = math.sqrt((squares - total * total / f(N)) / f(N))


def total(x, result):
    whole = 0.0
    for i in prange(len(x)):
        whole += x[i]
    result[()] = whole


def total_by_blocks(x, result):
    """Single precision is enough within a block."""
    whole = 0.0
    for block in prange(-(-len(x) // 4096)):
        some, part = x[block * 4096 :][:4096], f(0)
        for i in range(len(some)):
            part += some[i]
        whole += part
    result[()] = whole


def smooth(x, y):
    for r in prange(len(x)):
        level = f(0)
        for i in range(N):
            y[r, i] = level = f(0.9) * level + f(0.1) * x[r, i]


def smooth_by_fours(x, y):
    """Four rows at once, so that none waits for its last result. The last row may be repeated."""
    for group in prange(-(-len(x) // 4)):
        p, last = 4 * np.int64(group), len(x) - 1
        q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
        a = b = c = d = f(0)
        for i in range(N):
            y[p, i] = a = f(0.9) * a + f(0.1) * x[p, i]
            y[q, i] = b = f(0.9) * b + f(0.1) * x[q, i]
            y[r, i] = c = f(0.9) * c + f(0.1) * x[r, i]
            y[s, i] = d = f(0.9) * d + f(0.1) * x[s, i]


def interpolate(x, y):
    for k in prange(len(x)):
        place = (x[k] - f(0.5)) * f(len(TABLE) - 1)
        i = min(max(int32(place), int32(0)), int32(len(TABLE) - 2))
        low, high = TABLE[uint32(i)], TABLE[uint32(i + 1)]
        y[k] = low + (place - f(i)) * (high - low)


def stencil(image, y):
    for row in prange(len(y)):
        for i in range(N - SIDE + 1):
            total = f(0)
            for r in range(SIDE):
                for c in range(SIDE):
                    total += image[uint64(row) + uint64(r), uint64(i + c)] * STENCIL[r, c]
            y[row, i] = total


def haversine(lat1, lon1, lat2, lon2, km):
    for i in prange(len(km)):
        north, east = math.sin((lat2[i] - lat1[i]) / 2), math.sin((lon2[i] - lon1[i]) / 2)
        across = math.cos(lat1[i]) * math.cos(lat2[i]) * east * east
        km[i] = 12742 * math.asin(math.sqrt(north * north + across))


def collatz(start, steps):
    for i in prange(len(start)):
        n, count = np.uint32(start[i]), 0
        while n != 1:
            n = np.uint32(3 * n + 1 if n & 1 else n >> 1)
            count += 1
        steps[i] = count


def collatz_by_lanes(start, steps):
    """Neighbours step together until the last is done, so that the step is vectorised."""
    for tile in prange(-(-len(start) // TILE)):
        values, counts = start[tile * TILE :][:TILE].copy(), steps[tile * TILE :][:TILE]
        counts[:] = 0
        going = int32(1)
        while going:
            going = int32(0)
            for i in range(len(values)):
                n = values[i]
                more = int32(n != 1)
                after = int32(3 * n + 1) if n & 1 else int32(n >> 1)
                values[i] = after if more else n
                counts[i] += more
                going = int32(going | more)


plain_scale = scale


def chain(x, y):
    for r in prange(len(x)):
        top, total = f(2) * x[r, 0] + f(1), f(0)
        for i in range(N):
            top = max(top, f(2) * x[r, i] + f(1))
        for i in range(N):
            y[r, i] = math.exp(f(2) * x[r, i] + f(1) - top)
            total += y[r, i]
        share = f(2) / total
        for i in range(N):
            y[r, i] *= share


def dot(x, y):
    for r in prange(len(x)):
        total = f(0)
        for i in range(N):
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


def histogram_by_tiles(x, counts):
    """Finds a tile's bins first, in a loop that is vectorised. Threads count a page apart."""
    parts, step = np.zeros((THREADS, 1024), np.int64), -(-len(x) // THREADS)
    for part in prange(THREADS):
        mine, own, bins = x[part * step :][:step], parts[part], np.empty(TILE, np.uint32)
        for start in range(0, len(mine), TILE):
            some = mine[start : start + TILE]
            for i in range(len(some)):
                bins[i] = int32((some[i] - f(0.5)) * f(256)) & 255
            for i in range(len(some)):
                own[bins[i]] += 1
    for place in range(256):
        counts[place] = 0
        for other in range(THREADS):
            counts[place] += parts[other, place]


def moving_mean(x, y):
    for i in prange(len(y)):
        total = f(0)
        for k in range(WINDOW):
            total += x[uint64(i) + uint64(k)]  # a signed index would be tested for wrapping
        y[i] = total * f(1 / WINDOW)


def row_sums(values, offsets, y):
    for r in prange(len(y)):
        total = f(0)
        for i in range(uint64(offsets[r]), uint64(offsets[r + 1])):
            total += values[i]
        y[r] = total


def hits(x, places):
    count = 0
    for i in range(len(x)):
        if x[i] > f(1.499):
            places[count] = i
            count += 1
