"""What the suites time: a kernel, the shape and layout of its data, and the right answer."""

import math
import tempfile
from pathlib import Path

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pxl
from benchmarks import formulas
from benchmarks.formulas import (
    chain,
    collatz,
    deviation,
    dot,
    gelu,
    haversine,
    histogram,
    hits,
    interpolate,
    layer_norm,
    lorenz,
    mandelbrot,
    median_filter,
    moving_mean,
    nearest,
    option,
    quadratic_fit,
    rfft,
    row_sums,
    smooth,
    softmax,
    stencil,
    three_stages,
    total,
    z_scores,
)
from benchmarks.harness import close_to

KERNELS_FILE = Path(__file__).resolve().with_name("kernels.cl")
KERNELS = pxl.Module.from_file(KERNELS_FILE)
DOT = "def dot(float(B,N) x, float(N) w) -> (y) { y(b) +=! x(b,n) * w(n) }"
BOUND = {
    nearest: {"centres": formulas.CENTRES},
    interpolate: {"table": formulas.TABLE},
    stencil: {"weights": formulas.STENCIL},
}
WINDOWS = {
    moving_mean: (formulas.WINDOW,),
    stencil: formulas.STENCIL.shape,
    median_filter: formulas.STENCIL.shape,
}
DOUBLES = (haversine, lorenz, mandelbrot, quadratic_fit)
# Tighter than the rest, so that neither a total with a piece missing nor single precision passes.
RTOL = {total: 1e-5, haversine: 1e-11, lorenz: 1e-9}


def _memmap(x):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, x.dtype, "w+", shape=x.shape)
    mapped[...] = x
    return mapped


LAYOUTS = {
    "big-endian": lambda x: x.astype(">f4"),
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "memmap": _memmap,
    # pxl pins only memory that it sees numpy own, so each call on this is like its first.
    "first use": lambda x: np.asarray(memoryview(x)),
}


@attrs.frozen
class Workload:
    formula: object
    row: tuple = ()
    arity: int = 1
    layout: str = ""

    @property
    def name(self):
        return " ".join(filter(None, [self.formula.__name__, *map(str, self.row), self.layout]))

    @property
    def by_rows(self):
        """Whether each row of the output comes from the same row of the inputs."""
        return self.formula not in (histogram, total, row_sums, hits, *WINDOWS)

    def function(self):
        if self.formula is chain:
            return pxl.chain(KERNELS["scale"], KERNELS["softmax"], KERNELS["twice"])
        if self.formula is three_stages:
            return pxl.chain(KERNELS["scale"], KERNELS["twice"], KERNELS["scale"])
        if self.formula is rfft:
            return pxl.fft.rfft(*self.row)
        if self.formula is dot:
            return pxl.define(DOT)["dot"].bind(w=formulas.WEIGHTS)
        function = KERNELS[self.formula.__name__]
        return function.bind(**BOUND[self.formula]) if self.formula in BOUND else function

    def arguments(self, inputs):
        """What pxl is given, for the inputs that its peers are given."""
        if self.formula in WINDOWS:
            return [sliding_window_view(*inputs, WINDOWS[self.formula])]
        return [pxl.ragged(*inputs)] if self.formula is row_sums else inputs

    def map(self, rt):
        return rt.map(self.function())

    def data(self, nbytes):
        """Inputs of about `nbytes` in all, with a prime number of rows; an output; and a check."""
        rng, items = np.random.default_rng(0), math.prod(self.row)
        real = np.dtype(np.float64 if self.formula in DOUBLES else np.float32)
        count = _prime_up_to(nbytes // (real.itemsize * items * self.arity))
        # The rows repeat after a prime number, which keeps the reference cheap.
        period = min(count, next(p for p in (100_003, 1009, 3) if p * items < 4e6))
        seeds = [rng.random((period, *self.row), real) + 0.5 for _ in range(self.arity)]
        if self.formula is collatz:
            seeds = [(seeds[0] ** 8 * 1000).astype(np.int32) + 1]
        elif self.formula is z_scores:
            seeds[0][seeds[0] > 1.45] = np.nan
        elif self.formula is mandelbrot:  # the lines of a picture
            line, column = np.divmod(np.arange(period), side := math.isqrt(period))
            seeds = [2.6 * column / side - 2.01, 2.4 * line / side - 1.21]
        if self.layout == "uint16":
            seeds = [(seeds[0] * 1000).astype(np.uint16)]
        inputs = [np.resize(seed, (count, *self.row)) for seed in seeds]
        if self.formula is row_sums:
            ends = np.cumsum(np.resize(rng.integers(1, 200, 1009), count // 50))
            inputs.append(np.concatenate([[0], ends[ends < count], [count]]))
        expected = self._answer(seeds, inputs)
        out, arrange = np.ones_like(expected), LAYOUTS.get(self.layout, lambda x: x)
        atol = 1e-3 if self.formula in (layer_norm, nearest, rfft, z_scores) else 1e-5 / items
        rtol = RTOL.get(self.formula, 2e-3 * (expected.dtype.kind != "i"))
        return (
            [arrange(x) for x in inputs],
            arrange(out) if self.layout == "first use" else out,
            close_to(expected, rtol, 0 if self.formula in RTOL else atol),
        )

    def _answer(self, seeds, inputs):
        (seed, *_), count = seeds, len(inputs[0])
        if self.formula is histogram:
            whole, rest = divmod(count, len(seed))
            return whole * histogram(np, seed) + histogram(np, seed[:rest])
        if self.formula is total:
            return np.array(inputs[0].sum(dtype=np.float64), np.float32)
        if self.formula in WINDOWS:
            margin = WINDOWS[self.formula][0] - 1
            one_period = self.formula(np, np.resize(seed, (len(seed) + margin, *self.row)))
            return np.resize(one_period, (count - margin, *one_period.shape[1:]))
        if not self.by_rows:
            return self.formula(np, *inputs)
        wide = [x if self.formula is collatz else x.astype(np.float64) for x in seeds]
        answer = self.formula(np, *wide)
        real = np.promote_types(seed.dtype, np.float32)
        narrow = {"f": real, "c": np.complex64, "i": np.int32}[answer.dtype.kind]
        return np.resize(answer.astype(narrow), (count, *answer.shape[1:]))


def _prime_up_to(most):
    candidates = range(most, 1, -1)
    return next((n for n in candidates if all(n % k for k in range(2, math.isqrt(n) + 1))), 1)


# What the `startup` suite tunes, which takes seconds for each.
TUNED = [
    Workload(gelu),
    Workload(option, arity=3),
    Workload(softmax, (1024,)),
    Workload(softmax, (77,)),
    Workload(layer_norm, (777,)),
    Workload(nearest, (16,)),
]
UNLIKE = [
    *TUNED,
    Workload(deviation, (1000,)),
    Workload(total),
    Workload(smooth, (1000,)),
    Workload(collatz),
    Workload(interpolate),
    Workload(histogram),
    Workload(stencil, (2000,)),
    Workload(haversine, arity=4),
]
