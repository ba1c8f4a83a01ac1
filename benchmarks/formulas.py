"""Each kernel as users of numpy, CuPy or JAX (`xp`) would write it."""

import functools
import importlib

import numpy as np

CENTRES = np.random.default_rng(1).random((64, 16), np.float32)
WEIGHTS = np.random.default_rng(2).random(1000, np.float32)
WINDOW = 16
TABLE = np.random.default_rng(3).random(4097, np.float32) + 0.5
SIDE = 5
STENCIL = np.random.default_rng(4).random((SIDE, SIDE), np.float32)
STEPS = 100
DT = 0.01


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def scale(xp, x):
    return 2 * x + 1


def option(xp, spot, strike, years):
    module = {"numpy": "scipy", "cupy": "cupyx.scipy", "jax.numpy": "jax.scipy"}[xp.__name__]
    erfc = importlib.import_module(f"{module}.special").erfc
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


def deviation(xp, x):
    return x.std(-1)


def total(xp, x):
    return x.sum()


def smooth(xp, x):
    if module := {"numpy": "scipy", "cupy": "cupyx.scipy"}.get(xp.__name__):
        taps = xp.array([[0.1, 0], [1, -0.9]], x.dtype)
        return importlib.import_module(f"{module}.signal").lfilter(*taps, x)

    def step(level, column):
        level = 0.9 * level + 0.1 * column
        return level, level

    return importlib.import_module("jax.lax").scan(step, xp.zeros_like(x[:, 0]), x.T)[1].T


def interpolate(xp, x):
    table, place = xp.asarray(TABLE), (x - 0.5) * (len(TABLE) - 1)
    whole = xp.clip(xp.floor(place), 0, len(TABLE) - 2)
    low, high = (part.take(whole.astype(np.int32), mode="clip") for part in (table, table[1:]))
    return low + (place - whole) * (high - low)


def shifts(image):
    """Each weight of the stencil, and the pixels that it multiplies."""
    height, width = (length - SIDE + 1 for length in image.shape)
    return [(w, image[r : r + height, c : c + width]) for (r, c), w in np.ndenumerate(STENCIL)]


def stencil(xp, image):
    return sum(weight * pixels for weight, pixels in shifts(image))


def haversine(xp, lat1, lon1, lat2, lon2):
    north, east = xp.sin((lat2 - lat1) / 2), xp.sin((lon2 - lon1) / 2)
    return 12742 * xp.arcsin(xp.sqrt(north * north + xp.cos(lat1) * xp.cos(lat2) * east * east))


def _collatz_in_jax(xp, start):
    lax = importlib.import_module("jax.lax")

    def step(state):
        n, count = state
        return xp.where(n & 1, 3 * n + 1, n >> 1), count + 1

    def steps(n):
        return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    return lax.map(steps, start, batch_size=1024)  # a batch lasts as long as its longest


def collatz(xp, start):
    if xp.__name__ == "jax.numpy":
        return _collatz_in_jax(xp, start)
    if xp.__name__ == "cupy":
        code = "steps = 0; for (unsigned n = start; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2"
        return xp.ElementwiseKernel("int32 start", "int32 steps", code)(start)
    values, places = np.unique(start, return_inverse=True)  # only to check the others by
    steps = np.zeros_like(values)
    while (going := values != 1).any():
        values = np.where(going, np.where(values & 1, 3 * values + 1, values // 2), 1)
        steps += going
    return steps[places]


def plain_scale(xp, x):
    return scale(xp, x)


def chain(xp, x):
    return 2 * softmax(xp, scale(xp, x))


def three_stages(xp, x):
    return scale(xp, 2 * scale(xp, x))


def dot(xp, x):
    return x @ xp.asarray(WEIGHTS)


def rfft(xp, x):
    if xp is np:
        return importlib.import_module("scipy.fft").rfft(x, workers=-1)
    return xp.fft.rfft(x)


def histogram(xp, x):
    bins = ((x - 0.5) * 256).astype(np.int32) & 255
    return xp.bincount(bins, **{"length" if xp.__name__ == "jax.numpy" else "minlength": 256})


def moving_mean(xp, x):
    return xp.convolve(x, xp.full(WINDOW, 1 / WINDOW, np.float32), "valid")


def row_sums(xp, values, offsets):
    if xp is np:
        return np.add.reduceat(values, offsets[:-1])
    return xp.diff(xp.concatenate([xp.zeros(1), values.cumsum(dtype=float)])[offsets]).astype("f")


def hits(xp, x):
    return xp.flatnonzero(x > 1.499)


def z_scores(xp, x):
    centred = x - xp.nanmean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.nanmean(centred * centred, axis=-1, keepdims=True))


def median(xp, x):
    """Of an odd number. numpy sorts with vectors, which is faster than its `median`."""
    if xp.__name__ == "torch":
        return x.median(-1).values
    return xp.median(x, axis=-1) if xp.__name__ == "cupy" else xp.sort(x)[..., x.shape[-1] // 2]


def median_filter(xp, image):
    if xp.__name__ == "cupy":
        whole = importlib.import_module("cupyx.scipy.ndimage").median_filter(image, SIDE)
        return xp.ascontiguousarray(whole[(slice(SIDE // 2, -(SIDE // 2)),) * 2])
    height, width = image.shape[0] - SIDE + 1, image.shape[1] - SIDE + 1
    parts = [image[r : r + height, c : c + width] for r in range(SIDE) for c in range(SIDE)]
    return median(xp, xp.stack(parts, -1))


def quadratic_fit(xp, t, y):
    powers = xp.stack([xp.ones_like(t), t, t * t], 1)
    return xp.linalg.solve(powers @ powers.swapaxes(1, 2), powers @ y[..., None])[..., 0]


@functools.cache
def _compiled(torch, step):
    return torch.compile(step)


def _stepped(xp, step, *state):
    """The state after all the steps. PyTorch would unroll the loop, so it compiles one step."""
    if xp.__name__ == "jax.numpy":
        lax = importlib.import_module("jax.lax")
        return lax.fori_loop(0, STEPS, lambda _, state: step(*state), state)
    step = _compiled(xp, step) if xp.__name__ == "torch" else step
    for _ in range(STEPS):
        state = step(*state)
    return state


def runge_kutta(x, y, z):
    def slope(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    a = slope(x, y, z)
    b = slope(x + DT / 2 * a[0], y + DT / 2 * a[1], z + DT / 2 * a[2])
    c = slope(x + DT / 2 * b[0], y + DT / 2 * b[1], z + DT / 2 * b[2])
    d = slope(x + DT * c[0], y + DT * c[1], z + DT * c[2])
    return (
        x + DT / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0]),
        y + DT / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1]),
        z + DT / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2]),
    )


def lorenz(xp, start):
    columns = (start[:, i] * 1 for i in range(3))  # contiguous, as after every later step
    return xp.stack(_stepped(xp, runge_kutta, *columns), 1)


def _orbit(count, x, y, re, im):
    """A point that has escaped goes back to (2, 2), so that nothing overflows."""
    inside = x * x + y * y <= 4
    x, y = (x * x - y * y + re - 2) * inside + 2, (2 * x * y + im - 2) * inside + 2
    return count + inside, x, y, re, im


def mandelbrot(xp, re, im):
    count = xp.zeros_like(re, dtype=xp.int32)
    return _stepped(xp, _orbit, count, xp.zeros_like(re), xp.zeros_like(re), re, im)[0]
