"""The kernels that the suites time, and each one as its peers' users would write it."""

import functools
import math
from pathlib import Path

import attrs
import numpy as np
import scipy.special

import pxl
from benchmarks.harness import close_to, optional

KERNELS_FILE = Path(__file__).resolve().with_name("kernels.cl")
KERNELS = pxl.Module.from_file(KERNELS_FILE)
CENTRES = np.random.default_rng(1).random((64, 16), np.float32)


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def scale(xp, x):
    return 2 * x + 1


def option(xp, spot, strike, years):
    module = {"numpy": "scipy", "cupy": "cupyx.scipy", "jax.numpy": "jax.scipy"}[xp.__name__]
    erfc = (optional(f"{module}.special") or scipy.special).erfc
    spread = 0.3 * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + 0.065 * years) / spread
    discounted = strike * xp.exp(-0.02 * years)
    return 0.5 * (spot * erfc(-d1 * 0.5**0.5) - discounted * erfc((spread - d1) * 0.5**0.5))


def softmax(xp, x):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(xp, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def nearest(xp, points):
    centres = xp.asarray(CENTRES)
    return ((centres * centres).sum(1) - 2 * points @ centres.T).min(1) + (points * points).sum(1)


def collatz(xp, start):
    if xp.__name__ == "cupy":
        code = "steps = 0; for (unsigned n = start; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2"
        return xp.ElementwiseKernel("int32 start", "int32 steps", code)(start)
    values, places = np.unique(start, return_inverse=True)  # only to check the others by
    steps = np.zeros_like(values)
    while (going := values != 1).any():
        values = np.where(going, np.where(values & 1, 3 * values + 1, values // 2), 1)
        steps += going
    return steps[places]


@functools.cache
def numba_loops():
    """By name, a parallel fastmath loop that takes the inputs and then the output."""
    from numba import float32, njit, prange

    loops, f = {}, float32

    def loop(function):
        loops[function.__name__] = njit(parallel=True, fastmath=True)(function)

    @loop
    def gelu(x, y):
        for i in prange(len(x)):
            v = f(x[i])
            y[i] = f(0.5) * v * (f(1) + math.tanh(f(0.7978846) * (v + f(0.044715) * v * v * v)))

    @loop
    def scale(x, y):
        for i in prange(len(x)):
            y[i] = f(2) * f(x[i]) + f(1)

    @loop
    def option(spot, strike, years, price):
        for i in prange(len(spot)):
            spread = f(0.3) * math.sqrt(years[i])
            d1 = (math.log(spot[i] / strike[i]) + f(0.065) * years[i]) / spread
            gain = spot[i] * math.erfc(-d1 * f(0.5**0.5))
            cost = (
                strike[i] * math.exp(f(-0.02) * years[i]) * math.erfc((spread - d1) * f(0.5**0.5))
            )
            price[i] = f(0.5) * (gain - cost)

    @loop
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

    @loop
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

    @loop
    def nearest(points, distance):
        for p in prange(len(points)):
            least = f(1e30)
            for k in range(len(CENTRES)):
                squares = f(0)
                for i in range(CENTRES.shape[1]):
                    squares += (points[p, i] - CENTRES[k, i]) * (points[p, i] - CENTRES[k, i])
                least = min(least, squares)
            distance[p] = least

    @loop
    def collatz(start, steps):
        for i in prange(len(start)):
            n, count = start[i], 0
            while n != 1:
                n = 3 * n + 1 if n & 1 else n // 2
                count += 1
            steps[i] = count

    return loops


@attrs.frozen
class Workload:
    formula: object
    row: tuple = ()
    arity: int = 1
    layout: str = "plain"

    @property
    def name(self):
        parts = [self.formula.__name__, *map(str, self.row), self.layout.replace("plain", "")]
        return " ".join(filter(None, parts))

    def map(self, rt):
        function = KERNELS[self.formula.__name__]
        return rt.map(function.bind(centres=CENTRES) if self.formula is nearest else function)

    def data(self, nbytes):
        """Inputs of about `nbytes` in all, with an odd number of rows; an output; and a check."""
        rng, items = np.random.default_rng(0), math.prod(self.row)
        count = nbytes // (4 * items * self.arity) - 1 | 1 if nbytes > 8 * items else 1
        # The rows repeat after a prime number, which keeps the reference cheap.
        period = min(count, next(p for p in (100_003, 1009, 3) if p * items < 4e6))
        seeds = [rng.random((period, *self.row), np.float32) + 0.5 for _ in range(self.arity)]
        if self.formula is collatz:
            seeds = [(seeds[0] ** 8 * 1000).astype(np.int32) + 1]
        if self.layout == "uint16":
            seeds = [(seeds[0] * 1000).astype(np.uint16)]
        wide = [seed if self.formula is collatz else seed.astype(np.float64) for seed in seeds]
        answer = self.formula(np, *wide).astype(np.int32 if self.formula is collatz else np.float32)
        inputs = [np.resize(seed, (count, *self.row)) for seed in seeds]
        if self.layout == "big-endian":
            inputs = [x.astype(">f4") for x in inputs]
        if self.layout == "strided":
            inputs = [np.repeat(x, 2, axis=0)[::2] for x in inputs]
        expected = np.resize(answer, (count, *answer.shape[1:]))
        atol = 1e-3 if self.formula in (layer_norm, nearest) else 1e-5 / items
        return inputs, np.ones_like(expected), close_to(expected, 2e-3, atol)

    def usual_peers(self, gpu, inputs, out):
        """By name, calls from numpy arrays to a numpy array. With `out` None, they allocate it."""

        def native(x):  # no peer takes another byte order, and uint16 would promote to float64
            return x.astype(np.float32) if x.dtype.byteorder == ">" else x

        def widened(x):
            return x.astype(np.float32) if x.dtype == np.uint16 else x

        def with_numba():
            shape = (len(inputs[0]),) if self.formula is nearest else inputs[0].shape
            result = np.empty(shape, np.float32) if out is None else out
            numba_loops()[self.formula.__name__](*map(native, inputs), result)
            return result

        if gpu:
            cupy, torch = optional("cupy"), optional("torch")
            peers = {}
            if cupy:
                peers["CuPy"] = lambda: self.formula(
                    cupy, *[widened(cupy.asarray(native(x))) for x in inputs]
                ).get(out=out)
            if torch and self.formula in TORCH and self.layout == "plain" and out is not None:
                result = torch.from_numpy(out)
                kernel = TORCH[self.formula]
                peers["PyTorch"] = lambda: result.copy_(
                    kernel(torch, torch.from_numpy(inputs[0]).cuda())
                ).numpy()
            return peers
        peers = {"Numba": with_numba}
        if self.formula is not collatz:
            peers["numpy"] = lambda: self.formula(np, *map(widened, inputs))
            if jax := optional("jax"):
                compiled = jax.jit(
                    lambda *xs: self.formula(jax.numpy, *map(widened, xs)), backend="cpu"
                )
                peers["JAX"] = lambda: np.asarray(compiled(*map(native, inputs)))
        return peers


TORCH = {
    gelu: lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"),
    softmax: lambda torch, x: torch.softmax(x, -1),
    layer_norm: lambda torch, x: torch.nn.functional.layer_norm(x, x.shape[-1:]),
}
UNLIKE = [
    Workload(gelu),
    Workload(option, arity=3),
    Workload(softmax, (1024,)),
    Workload(softmax, (77,)),
    Workload(layer_norm, (777,)),
    Workload(nearest, (16,)),
]
