"""The jobs that use arrays, as plain loops over one row, and Numba's ways to run any body.

Numba allocates each temporary array on a CPU, and cannot make one at all on a GPU.
"""

import functools
import math
import types

import numba
import numpy as np
from numba import cuda

from benchmarks.formulas import STEPS, runge_kutta
from benchmarks.workloads import BOUND, WINDOWS

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and new numpys lack it

_BLOCK = 128
_KEEPING_NANS = {"afn", "arcp", "contract", "nsz", "reassoc"}


def softmax(x, out):
    top, total = x[0], np.float32(0)
    for i in range(len(x)):
        top = max(top, x[i])
    for i in range(len(x)):
        out[i] = math.exp(x[i] - top)
        total += out[i]
    for i in range(len(x)):
        out[i] /= total


def z_scores(x, out):
    count, total, squares = 0, np.float32(0), np.float32(0)
    for i in range(len(x)):
        if not math.isnan(x[i]):
            count += 1
            total += x[i]
    mean = total / np.float32(count)
    for i in range(len(x)):
        if not math.isnan(x[i]):
            squares += (x[i] - mean) * (x[i] - mean)
    factor = np.float32(math.sqrt(count / squares))
    for i in range(len(x)):
        out[i] = (x[i] - mean) * factor


def moving_mean(window):
    total = np.float32(0)
    for i in range(len(window)):
        total += window[i]
    return total / np.float32(len(window))


def median(x):
    """The greatest with at most half below it. Counting needs no room to sort in."""
    low, high = np.float32(-math.inf), np.float32(math.inf)
    for i in range(len(x)):
        if low < x[i] < high:
            below = 0
            for k in range(len(x)):
                below += x[k] < x[i]
            low, high = (x[i], high) if below <= len(x) // 2 else (low, x[i])
    return low


def median_filter(window):
    low, high = np.float32(-math.inf), np.float32(math.inf)
    for r in range(window.shape[0]):
        for c in range(window.shape[1]):
            value = window[r, c]
            if low < value < high:
                below = 0
                for i in range(window.shape[0]):
                    for k in range(window.shape[1]):
                        below += window[i, k] < value
                low, high = (value, high) if below <= window.size // 2 else (low, value)
    return low


def quadratic_fit(t, y, out):
    """The normal equations, with the constant term eliminated."""
    n = len(t)
    t1 = t2 = t3 = t4 = y0 = y1 = y2 = 0.0
    for i in range(n):
        square = t[i] * t[i]
        t1, t2, t3, t4 = t1 + t[i], t2 + square, t3 + square * t[i], t4 + square * square
        y0, y1, y2 = y0 + y[i], y1 + y[i] * t[i], y2 + y[i] * square
    a, b, c = t2 - t1 * t1 / n, t3 - t1 * t2 / n, t4 - t2 * t2 / n
    p, q = y1 - t1 * y0 / n, y2 - t2 * y0 / n
    out[2] = (a * q - b * p) / (a * c - b * b)
    out[1] = (p - b * out[2]) / a
    out[0] = (y0 - t1 * out[1] - t2 * out[2]) / n


def lorenz(state, out):
    x, y, z = state[0], state[1], state[2]
    for _ in range(STEPS):
        x, y, z = runge_kutta(x, y, z)
    out[0], out[1], out[2] = x, y, z


def nearest(point, centres):
    least = np.float32(math.inf)
    for k in range(len(centres)):
        squares = np.float32(0)
        for i in range(len(point)):
            squares += (point[i] - centres[k, i]) * (point[i] - centres[k, i])
        least = min(least, squares)
    return least


def haversine(lat1, lon1, lat2, lon2):
    north, east = math.sin((lat2 - lat1) / 2), math.sin((lon2 - lon1) / 2)
    return 12742 * math.asin(math.sqrt(north**2 + math.cos(lat1) * math.cos(lat2) * east**2))


def histogram(x, counts):
    cuda.atomic.add(counts, int((x - 0.5) * 256), 1)


def _over_rows(workload, body, jit, header, **names):
    """A function of the output and the arguments, which calls the body wherever `header` says.

    It is made from text, since Numba takes no varying number of arrays that are each indexed.
    """
    window, shared = WINDOWS.get(workload.formula, ()), list(BOUND.get(workload.formula, ()))
    arrays, axes = [f"x{n}" for n in range(workload.arity)], "ij"[: len(window) or 1]
    part = ", ".join(f"{at} : {at} + {size}" for at, size in zip(axes, window, strict=False))
    call = ", ".join([*(f"{x}[{part or 'i'}]" for x in arrays), *shared])
    place = f"out[{', '.join(axes)}]"
    if body.__code__.co_argcount == len(arrays + shared):
        statement = f"{place} = row({call})"
    else:
        statement = f"row({call}, {place if workload.by_rows else 'out'})"
    helpers = {"runge_kutta": jit(runge_kutta)}
    names["row"] = jit(types.FunctionType(body.__code__, body.__globals__ | helpers))
    exec(f"def every(out, {', '.join(arrays + shared)}):\n {header(len(axes))} {statement}", names)
    return names["every"]


def on_cpu(workload, body):
    """By name, the job's own body and its loop, in parallel, with and without `fastmath`."""
    name, shared = workload.formula.__name__, BOUND.get(workload.formula, {}).values()

    def header(axes):
        return "for i in prange(len(out)):" + "\n  for j in range(out.shape[1]):" * (axes - 1)

    def peer(row, fastmath):
        jit = functools.partial(numba.njit, fastmath=fastmath, error_model="numpy")
        every = jit(_over_rows(workload, row, jit, header, prange=numba.prange), parallel=True)

        def call(inputs, out):
            every(out, *inputs, *shared)
            return out

        return call

    if name == "histogram":  # threads would race on the counts, so `loops` gives each its own
        return {}
    speeds = {"": False, " with fastmath": _KEEPING_NANS if name == "z_scores" else True}
    return {
        f"Numba, {form}{speed}": peer(row, fastmath)
        for form, row in {"same body": body, "row loop": globals().get(name)}.items()
        for speed, fastmath in speeds.items()
        if row
    }


def on_gpu(workload, body, inputs, out):
    """A call with one thread for each task, which keeps its device arrays."""
    name, axes = workload.formula.__name__, len(WINDOWS.get(workload.formula, "i"))
    counting = name == "histogram"
    shape = inputs[0].shape if counting else out.shape[:axes]
    tasks = math.prod(shape)

    def header(axes):
        place = f"i, j = n // {shape[-1]}, n % {shape[-1]}" if axes == 2 else "i = n"
        return f"n = cuda.grid(1)\n {place}\n if n < {tasks}:"

    row = globals().get(name, body)
    jit = cuda.jit(device=True, fastmath=name != "z_scores")
    kernel = cuda.jit(_over_rows(workload, row, jit, header, cuda=cuda))
    shared = BOUND.get(workload.formula, {}).values()
    y, *xs = (cuda.to_device(array) for array in (out, *inputs, *shared))

    def call():
        for x, source in zip(xs, inputs, strict=False):
            x.copy_to_device(source)
        if counting:
            y.copy_to_device(np.zeros_like(out))
        kernel[-(-tasks // _BLOCK), _BLOCK](y, *xs)
        return y.copy_to_host(out)

    return call
