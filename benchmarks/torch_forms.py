"""Each kernel in PyTorch: its fused operation where it has one, written into `out` if it can be."""

import functools

from benchmarks import formulas
from benchmarks.formulas import CENTRES, WEIGHTS, WINDOW


@functools.cache
def _one(torch, device):
    return torch.ones((), device=device)


def gelu(torch, x, out=None):
    return torch.nn.functional.gelu(x, approximate="tanh", out=out)


def scale(torch, x, out=None):
    return torch.add(_one(torch, x.device), x, alpha=2, out=out)


def option(torch, spot, strike, years, out=None):
    spread = years.sqrt().mul_(0.3)
    d1 = (spot / strike).log_().add_(years, alpha=0.065).div_(spread)
    cost = spread.sub_(d1).mul_(0.5**0.5).erfc_().mul_(strike).mul_((-0.02 * years).exp_())
    return torch.mul(d1.mul_(-(0.5**0.5)).erfc_().mul_(spot).sub_(cost), 0.5, out=out)


def softmax(torch, x, out=None):
    return torch.softmax(x, -1, out=out)


def layer_norm(torch, x, out=None):
    """The fused operation can only allocate."""
    return torch.nn.functional.layer_norm(x, x.shape[-1:])


def nearest(torch, points, out=None):
    centres = torch.as_tensor(CENTRES, device=points.device)
    partial = torch.addmm(centres.square().sum(1, keepdim=True), centres, points.T, alpha=-2)
    return torch.add(partial.amin(0), points.square().sum(1), out=out)


def chain(torch, x, out=None):
    return softmax(torch, scale(torch, x), out).mul_(2)


def dot(torch, x, out=None):
    return torch.mv(x, torch.as_tensor(WEIGHTS, device=x.device), out=out)


def rfft(torch, x, out=None):
    return torch.fft.rfft(x, out=out)


def moving_mean(torch, x, out=None):
    return torch.mean(x.unfold(0, WINDOW, 1), 1, out=out)


TORCH = {
    formulas.gelu: gelu,
    formulas.scale: scale,
    formulas.plain_scale: scale,
    formulas.option: option,
    formulas.softmax: softmax,
    formulas.layer_norm: layer_norm,
    formulas.nearest: nearest,
    formulas.chain: chain,
    formulas.dot: dot,
    formulas.rfft: rfft,
    formulas.moving_mean: moving_mean,
}
