"""Forms for numpy and JAX that may be faster than those in `formulas`. Both are timed."""

import importlib

import numpy as np

from benchmarks import formulas
from benchmarks.formulas import CENTRES, STENCIL, WEIGHTS, WINDOW


def _scale_in_place(x, out):
    out = np.multiply(x, np.float32(2), out=out)
    out += 1
    return out


def _gelu_in_place(x, out):
    out = np.multiply(x, x, out=out)
    out *= 0.7978846 * 0.044715
    out += 0.7978846
    out *= x
    np.tanh(out, out=out)
    out += 1
    out *= x
    out *= 0.5
    return out


def softmax_in_place(x, out=None):
    out = np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out *= 1 / out.sum(-1, keepdims=True)
    return out


def _layer_norm_in_place(x, out):
    out = np.subtract(x, x.mean(-1, keepdims=True), out=out)
    out *= ((np.vecdot(out, out) / x.shape[-1] + 1e-5) ** -0.5)[:, None]
    return out


def _chain_in_place(x, out):
    out = _scale_in_place(x, out)
    softmax_in_place(out, out)
    out *= 2
    return out


# Each takes the inputs, and then an output or None.
NUMPY = {
    formulas.scale: _scale_in_place,
    formulas.plain_scale: _scale_in_place,
    formulas.gelu: _gelu_in_place,
    formulas.softmax: softmax_in_place,
    formulas.layer_norm: _layer_norm_in_place,
    formulas.chain: _chain_in_place,
    formulas.dot: lambda x, out: np.matmul(x, WEIGHTS, out=out),
    formulas.row_sums: lambda values, offsets, out: np.add.reduceat(values, offsets[:-1], out=out),
}


def _softmax(xp, x):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e * (1 / e.sum(-1, keepdims=True))


def _layer_norm(xp, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * (1 / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5))


def _moving_mean(xp, x):
    count = len(x) - WINDOW + 1
    return sum(x[k : k + count] for k in range(WINDOW)) / WINDOW


def _deviation(xp, x):
    shifted = x - x[:, :1]
    return xp.sqrt((shifted * shifted).mean(-1) - shifted.mean(-1) ** 2)


def _smooth(xp, x):
    """Doubles the reach of each element until it spans the row."""
    y = 0.1 * x
    for reach in (1 << k for k in range((x.shape[1] - 1).bit_length())):
        y += 0.9**reach * xp.pad(y[:, :-reach], ((0, 0), (reach, 0)))
    return y


def _stencil(xp, image):
    lax = importlib.import_module("jax.lax")
    return lax.conv(image[None, None], STENCIL[None, None], (1, 1), "VALID")[0, 0]


# The first six have the very arithmetic of pxl's kernels.
JAX = {
    formulas.softmax: _softmax,
    formulas.layer_norm: _layer_norm,
    formulas.chain: lambda xp, x: 2 * _softmax(xp, 2 * x + 1),
    formulas.nearest: lambda xp, points: ((points[:, None] - CENTRES) ** 2).sum(2).min(1),
    formulas.dot: lambda xp, x: (x * WEIGHTS).sum(1),
    formulas.moving_mean: _moving_mean,
    formulas.deviation: _deviation,
    formulas.smooth: _smooth,
    formulas.stencil: _stencil,
}
