"""Each kernel in PyTorch: its fused operation where it has one, written into `out` if it can be."""

import functools

from benchmarks import formulas
from benchmarks.formulas import CENTRES, SIDE, TABLE, WEIGHTS, WINDOW, shifts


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


def deviation(torch, x, out=None):
    """`torch.std` is several times slower."""
    norm = torch.linalg.vector_norm(x - x.mean(-1, keepdim=True), dim=-1, out=out)
    return norm.mul_(x.shape[-1] ** -0.5)


def total(torch, x, out=None):
    return torch.sum(x, 0, out=out)


def smooth(torch, x, out=None):
    """There is no scan. This doubles the reach of each element until it spans the row."""
    y = torch.mul(x, 0.1, out=out)
    for reach in (1 << k for k in range((x.shape[1] - 1).bit_length())):
        y[:, reach:] += 0.9**reach * y[:, :-reach]
    return y


def interpolate(torch, x, out=None):
    table, place = torch.as_tensor(TABLE, device=x.device), (x - 0.5).mul_(len(TABLE) - 1)
    i = place.int().clamp_(0, len(TABLE) - 2)
    return torch.lerp(
        table.index_select(0, i), table[1:].index_select(0, i), place.sub_(i), out=out
    )


def stencil(torch, image, out=None):
    """In strips that stay in cache. `conv2d` is slower with one channel."""
    out = image.new_empty([n - SIDE + 1 for n in image.shape]) if out is None else out
    for start in range(0, len(out), 64):
        strip = out[start : start + 64].zero_()
        for weight, pixels in shifts(image[start : start + 64 + SIDE - 1]):
            strip.add_(pixels, alpha=weight)
    return out


def haversine(torch, lat1, lon1, lat2, lon2, out=None):
    north, east = (lat2 - lat1).mul_(0.5).sin_(), (lon2 - lon1).mul_(0.5).sin_()
    across = east.square_().mul_(lat1.cos()).mul_(lat2.cos())
    return torch.mul(across.addcmul_(north, north).sqrt_().asin_(), 12742, out=out)


def histogram(torch, x, out=None):
    return torch.histc(x, 256, 0.5, 1.5).long()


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
    formulas.deviation: deviation,
    formulas.total: total,
    formulas.smooth: smooth,
    formulas.interpolate: interpolate,
    formulas.stencil: stencil,
    formulas.haversine: haversine,
    formulas.histogram: histogram,
    formulas.chain: chain,
    formulas.dot: dot,
    formulas.rfft: rfft,
    formulas.moving_mean: moving_mean,
}
