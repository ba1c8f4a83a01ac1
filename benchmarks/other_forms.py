"""Forms for numpy and JAX that may be faster than those in `formulas`. Both are timed."""

import numpy as np

from benchmarks import formulas
from benchmarks.formulas import CENTRES, WEIGHTS, WINDOW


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


# All but the last have the very arithmetic of pxl's kernels.
JAX = {
    formulas.softmax: _softmax,
    formulas.layer_norm: _layer_norm,
    formulas.chain: lambda xp, x: 2 * _softmax(xp, 2 * x + 1),
    formulas.nearest: lambda xp, points: ((points[:, None] - CENTRES) ** 2).sum(2).min(1),
    formulas.dot: lambda xp, x: (x * WEIGHTS).sum(1),
    formulas.moving_mean: _moving_mean,
    formulas.deviation: lambda xp, x: xp.sqrt((x * x).mean(-1) - x.mean(-1) ** 2),
}
