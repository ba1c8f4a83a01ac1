"""The peers, each as a function from numpy inputs, and an `out` or None, to a numpy array."""

import functools

import numpy as np

from benchmarks.formulas import TORCH, collatz, hits, rfft, row_sums
from benchmarks.harness import optional

_CHUNK_BYTES = 16 << 20


def _native(x):  # no peer takes another byte order
    return x.astype(np.float32) if x.dtype.byteorder == ">" else x


def _widened(x):  # or uint16 would promote to float64
    return x.astype(np.float32) if x.dtype == np.uint16 else x


def bound(peers, inputs, out):
    return {name: functools.partial(peer, inputs, out) for name, peer in peers.items()}


def usual(workload, gpu, model):
    """By name, as their users usually write them. Outputs have rows like those of `model`."""
    formula, peers = workload.formula, {}
    if gpu:
        if cupy := optional("cupy"):
            peers["CuPy"] = lambda inputs, out: formula(
                cupy, *[_widened(cupy.asarray(_native(x))) for x in inputs]
            ).get(out=out)
        if (
            formula in TORCH
            and workload.layout in ("", "first use")
            and (torch := optional("torch"))
        ):

            def with_torch(inputs, out):
                y = TORCH[formula](torch, torch.from_numpy(inputs[0]).cuda())
                return (y.cpu() if out is None else torch.from_numpy(out).copy_(y)).numpy()

            peers["PyTorch"] = with_torch
        return peers
    if formula is not rfft:
        peers["Numba"] = with_numba(workload, model)
    if formula is not collatz:
        name = "scipy" if formula is rfft else "numpy"
        peers[name] = lambda inputs, out: formula(np, *map(_widened, inputs))
    if formula not in (collatz, row_sums, hits) and (jax := optional("jax")):
        compiled = jax.jit(lambda *xs: formula(jax.numpy, *map(_widened, xs)), backend="cpu")
        peers["JAX"] = lambda inputs, out: np.asarray(compiled(*map(_native, inputs)))
    return peers


def with_numba(workload, model, **options):
    from benchmarks import loops

    loop = loops.compiled(workload.formula.__name__, **options)

    def call(inputs, out):
        if out is None:
            rows = len(inputs[0]) if workload.by_rows else len(model)
            out = np.empty((rows, *model.shape[1:]), model.dtype)
        loop(*map(_native, inputs), out)
        return out

    return call


def tuned(workload, gpu, inputs, out):
    """By name, calls that are tuned by hand for these very arrays."""
    if gpu:
        return {"CuPy": _pipelined(workload, inputs, out)} if optional("cupy") else {}
    if workload.formula is rfft:
        return {}
    ways = {"Numba": True} | ({"Numba, one thread": False} if inputs[0].nbytes < 2 << 20 else {})
    loops = {n: with_numba(workload, out, parallel=p, tuned=True) for n, p in ways.items()}
    return bound(loops, inputs, out)


def _pipelined(workload, inputs, out):
    """CuPy on arrays that are in pinned memory, in chunks on four streams where rows allow."""
    import cupy
    import cupyx

    sources = [cupyx.empty_pinned(x.shape, x.dtype.newbyteorder("=")) for x in inputs]
    target = cupyx.empty_pinned(out.shape, out.dtype)
    for source, x in zip(sources, inputs, strict=True):
        source[...] = x
    converts = workload.layout in ("strided", "big-endian", "memmap", "first use")
    step = max(_CHUNK_BYTES // inputs[0][:1].nbytes, 1)
    parts = [slice(at, at + step) for at in range(0, len(out), step)]
    parts = parts if workload.by_rows else [slice(None)]
    lanes = [
        (cupy.cuda.Stream(non_blocking=True), [cupy.empty(x[part].shape, x.dtype) for x in sources])
        for part in parts[:4]
    ]

    def call():
        for number, part in enumerate(parts):
            stream, buffers = lanes[number % len(lanes)]
            with stream:
                arrays = [b[: len(x[part])] for b, x in zip(buffers, sources, strict=True)]
                for array, source, x in zip(arrays, sources, inputs, strict=True):
                    if converts:
                        source[part] = x[part]
                    array.set(source[part])
                workload.formula(cupy, *map(_widened, arrays)).get(out=target[part], blocking=False)
        for stream, _ in lanes:
            stream.synchronize()
        return target

    return call
