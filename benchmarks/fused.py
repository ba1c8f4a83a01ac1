"""CuPy tuned by hand: one fused kernel for each piece of pinned arrays, on four streams."""

import math
from pathlib import Path

import numpy as np

from benchmarks.formulas import (
    WEIGHTS,
    WINDOW,
    dot,
    histogram,
    hits,
    moving_mean,
    plain_scale,
    rfft,
    row_sums,
)

_PIECE_BYTES = 16 << 20
_STREAMS = 4


def _launcher(cupy, workload):
    """A function that queues the kernel on the current stream, and returns its output."""
    formula, width = workload.formula, math.prod(workload.row)
    if formula is rfft:  # cuFFT's kernel, which takes its output from CuPy's pool
        return lambda xs, y: cupy.fft.rfft(*xs)
    team = 1024 if width > 4096 else 32 if width > 32 or formula is row_sums else 1
    block = max(team, 256)
    element = "unsigned short" if workload.layout == "uint16" else "float"
    macros = {"INPUT": element, "WINDOW": WINDOW, "N": width, "TEAM": team}
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    source += Path(__file__).with_name("kernels.cu").read_text()
    kernel = cupy.RawKernel(source, "scale" if formula is plain_scale else formula.__name__)
    extra = []
    if formula is dot:
        extra = [cupy.asarray(WEIGHTS)]
    elif formula is hits:
        extra = [cupy.zeros(1, np.uint32)]

    def launch(xs, y):
        tasks = len(xs[0]) if formula in (histogram, hits) else len(y)
        blocks = -(-tasks * team // block)
        if formula is histogram:
            y.fill(0)
            blocks = min(blocks, 1024)
        elif formula is hits:
            extra[0].fill(0)
        kernel((blocks,), (block,), (*xs, *extra, y, np.int64(tasks)))
        return y

    return launch


def _pieces(workload, x, out):
    """Pairs of the inputs' rows and the output's. A kernel that reduces takes everything."""
    if not workload.by_rows and workload.formula is not moving_mean:
        return [(slice(None), slice(None))]
    step, overlap = max(_PIECE_BYTES // x[:1].nbytes, 1), len(x) - len(out)
    starts = range(0, len(out), step)
    return [(slice(at, at + step + overlap), slice(at, at + step)) for at in starts]


def pipelined(workload, inputs, out):
    """A call for these very arrays. It allocates nothing, and every view is made beforehand."""
    import cupy
    import cupyx

    sources = [cupyx.empty_pinned(x.shape, x.dtype.newbyteorder("=")) for x in inputs]
    target = cupyx.empty_pinned(out.shape, out.dtype)
    for source, x in zip(sources, inputs, strict=True):
        source[...] = x
    converts = workload.layout in ("strided", "big-endian", "memmap", "first use")
    launch, pieces = _launcher(cupy, workload), _pieces(workload, inputs[0], out)
    lanes = [
        (
            cupy.cuda.Stream(non_blocking=True),
            [cupy.empty(x[read].shape, x.dtype) for x in sources],
            cupy.empty(target[written].shape, target.dtype),
        )
        for read, written in pieces[:_STREAMS]
    ]
    steps = []
    for number, (read, written) in enumerate(pieces):
        stream, buffers, y = lanes[number % len(lanes)]
        pinned, result = [x[read] for x in sources], target[written]
        xs = [buffer[: len(x)] for buffer, x in zip(buffers, pinned, strict=True)]
        steps.append((stream, [x[read] for x in inputs], pinned, xs, y[: len(result)], result))
    cupy.cuda.Device().synchronize()  # these streams do not wait for the default one

    def call(keep=False):
        for stream, originals, pinned, xs, y, result in steps:
            with stream:
                for original, source, x in zip(originals, pinned, xs, strict=True):
                    if converts:
                        source[...] = original
                    x.set(source)
                launch(xs, y).get(out=result, blocking=False)
        for stream, *_ in lanes:
            stream.synchronize()
        if workload.formula is hits:
            target.sort()
        return target

    return call
