"""Jobs as a user of numpy would write them, with no thought for how pxl compiles them.

Each has the name of its formula, and of its C task where there is one.
"""

import math

import numpy as np

import pxl
from benchmarks.formulas import DT, STEPS


@pxl.task
def gelu(x):
    return 0.5 * x * (1 + math.tanh(0.7978846 * (x + 0.044715 * x**3)))


@pxl.task("(n)->(n)")
def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


@pxl.task("(n)->(n)")
def z_scores(x):
    return (x - np.nanmean(x)) / np.nanstd(x)


@pxl.task("(w)->()")
def moving_mean(window):
    return window.mean()


@pxl.task("(n)->(n)")
def smooth(x, out):
    level = 0.0
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i]
        out[i] = level


@pxl.task("(h,w)->()")
def median_filter(window):
    return np.median(window)


@pxl.task("(n)->()")
def median(x):
    return np.median(x)


@pxl.task("(n),(n)->(3)")
def quadratic_fit(t, y):
    powers = np.stack((np.ones_like(t), t, t**2))
    return np.linalg.solve(powers @ powers.T, powers @ y)


@pxl.task("(3)->(3)")
def lorenz(state):
    def slope(s):
        x, y, z = s
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    for _ in range(STEPS):
        a = slope(state)
        b = slope(state + DT / 2 * a)
        c = slope(state + DT / 2 * b)
        d = slope(state + DT * c)
        state = state + DT / 6 * (a + 2 * b + 2 * c + d)
    return state


@pxl.task("(d),(k,d)->()")
def nearest(point, centres):
    return ((centres - point) ** 2).sum(axis=1).min()


@pxl.task
def haversine(lat1, lon1, lat2, lon2):
    north, east = np.sin((lat2 - lat1) / 2), np.sin((lon2 - lon1) / 2)
    return 12742 * np.arcsin(np.sqrt(north**2 + np.cos(lat1) * np.cos(lat2) * east**2))


@pxl.task(otypes=[np.int32])
def mandelbrot(re, im):
    x = y = 0.0
    count = 0
    while count < STEPS and x * x + y * y <= 4:
        x, y = x * x - y * y + re, 2 * x * y + im
        count += 1
    return count


@pxl.task(counts=pxl.Sum(np.int64, 256))
def histogram(x, counts):
    counts[int((x - 0.5) * 256)] += 1
