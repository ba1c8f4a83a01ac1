"""The peers, each as a function from numpy inputs, and an `out` or None, to an array on the host.

A library that is written in several ways has a name for each, such as "Numba, one thread".
"""

import functools

import numpy as np

from benchmarks.formulas import collatz, hits, rfft, row_sums
from benchmarks.harness import optional
from benchmarks.other_forms import JAX, NUMPY
from benchmarks.torch_forms import TORCH

_ALIGNMENT = 64
_SMALL_BYTES = 2 << 20  # below this, one thread may win, and temporaries stay in cache anyway


def _native(x):  # no peer takes another byte order
    return x.astype(np.float32) if x.dtype.byteorder == ">" else x


def _widened(x):  # or uint16 would promote to float64
    return x.astype(np.float32) if x.dtype == np.uint16 else x


def bound(peers, inputs, out):
    return {name: functools.partial(peer, inputs, out) for name, peer in peers.items()}


def aligned(inputs):
    """Copies that JAX can use where they lie. A strided array is left as it is."""

    def copy(x):
        spare = np.empty(x.nbytes + _ALIGNMENT, np.uint8)
        result = np.ndarray(x.shape, x.dtype, spare, -spare.ctypes.data % _ALIGNMENT)
        result[...] = x
        return result

    return [copy(x) if x.flags.c_contiguous else x for x in inputs]


def on_gpu(workload):
    """By name, as their users usually write them."""
    peers = {"CuPy": with_cupy(workload)} if optional("cupy") else {}
    suits = workload.formula in TORCH and workload.layout in ("", "first use")
    if suits and (torch := optional("torch")):
        peers["PyTorch"] = functools.partial(through_cuda, torch, TORCH[workload.formula])
    return peers


def through_cuda(torch, form, inputs, out):
    y = form(torch, *(torch.from_numpy(x).cuda() for x in inputs))
    return (y.cpu() if out is None else torch.from_numpy(out).copy_(y)).numpy()


def with_cupy(workload):
    import cupy

    return lambda inputs, out: workload.formula(
        cupy, *[_widened(cupy.asarray(_native(x))) for x in inputs]
    ).get(out=out)


def on_cpu(workload, inputs, model, threads=True):
    """By name, every way that may be the fastest for inputs of this size.

    Outputs have rows like those of `model`. Without `threads`, Numba starts none of its own.
    """
    formula, peers = workload.formula, {}
    small = sum(x.nbytes for x in inputs) < _SMALL_BYTES
    if formula is not rfft:
        threads &= formula is not hits  # whose results must be in order
        peers |= _with_numba(workload, model, parallel=True) if threads else {}
        peers |= _with_numba(workload, model, parallel=False) if small or not threads else {}
    if formula is not collatz:
        name = "scipy" if formula is rfft else "numpy"
        peers[name] = lambda inputs, out: formula(np, *map(_widened, inputs))
        if formula in NUMPY:
            in_place = functools.partial(_numpy_in_place, NUMPY[formula])
            peers |= {"numpy, in place": in_place} if small else {"numpy": in_place}
    if formula in TORCH and (torch := optional("torch")):
        peers["PyTorch"] = functools.partial(_with_torch, torch, TORCH[formula])
    if workload.by_rows and not small:
        for name, nbytes in [("numpy", 256 << 10), ("PyTorch", 1 << 20)]:
            if name in peers:
                peers[f"{name}, in pieces"] = _in_pieces(peers[name], nbytes, model)
    if formula not in (row_sums, hits) and (jax := optional("jax")):
        peers["JAX"] = _with_jax(jax, formula, doubles := inputs[0].dtype == np.float64)
        if formula in JAX:
            peers["JAX, another way"] = _with_jax(jax, JAX[formula], doubles)
    return peers


def _output(rows, model):
    return np.empty((rows, *model.shape[1:]), model.dtype)


def _with_numba(workload, model, parallel):
    from benchmarks import loops

    def call(loop, by_rows, inputs, out):
        if out is None:
            out = _output(len(inputs[0]) if by_rows else len(model), model)
        loop(*map(_native, inputs), out)
        return out

    peers = {}
    for form, loop in loops.forms(workload.formula.__name__).items():
        name = ", ".join(filter(None, ["Numba", form, "" if parallel else "one thread"]))
        compiled = loops.compiled(loop, workload.row, parallel)
        peers[name] = functools.partial(call, compiled, workload.by_rows)
    return peers


def _numpy_in_place(form, inputs, out):
    return form(*map(_native, inputs), out)


def _with_torch(torch, form, inputs, out):
    tensors = [torch.from_numpy(_widened(_native(x))) for x in inputs]
    return form(torch, *tensors, out=None if out is None else torch.from_numpy(out)).numpy()


def _in_pieces(peer, nbytes, model):
    """A few rows at a time, so that temporaries stay in cache and fault in no new pages."""

    def call(inputs, out):
        out = _output(len(inputs[0]), model) if out is None else out
        step = max(nbytes // inputs[0][:1].nbytes, 1)
        for start in range(0, len(out), step):
            part = out[start : start + step]
            result = peer([x[start : start + step] for x in inputs], part)
            if not np.may_share_memory(result, part):
                part[...] = result
        return out

    return call


def _with_jax(jax, form, doubles):
    """JAX cannot write to `out`. It is given its last result to write over instead."""

    def compute(*xs):
        return form(jax.numpy, *map(_widened, xs))

    allocating = jax.jit(compute)
    donating = jax.jit(lambda _, *xs: compute(*xs), donate_argnums=0, keep_unused=True)
    jax.config.update("jax_platforms", "cpu")
    last = None

    def call(inputs, out):
        nonlocal last
        xs = [_native(x) for x in inputs]
        if out is None:
            return np.asarray(allocating(*xs))
        if last is None:
            last = jax.numpy.zeros(out.shape, jax.eval_shape(compute, *xs).dtype)
        # This stays a JAX array, since a numpy view of it would stop the next donation.
        last = donating(last, *xs).block_until_ready()
        return last

    def with_doubles(inputs, out):  # which JAX otherwise narrows
        with jax.enable_x64(True):
            return call(inputs, out)

    return with_doubles if doubles else call
