"""Bodies in the styles of public `vectorize` and `guvectorize` code, against the plain function."""

import math
import os
from math import erf, exp, log, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pxl

rng = np.random.default_rng(0)
ROWS = rng.normal(size=(7, 24))
GAPPY = np.where(rng.random(ROWS.shape) < 0.2, np.nan, ROWS)
PRICES = 50 * np.exp(np.cumsum(ROWS / 30, axis=1))
UNIT = rng.uniform(0.1, 0.9, 7)
CALLS = rng.integers(-1, 3, (7, 12, 2)).astype(np.int8)
LABELS = rng.integers(-1, 4, ROWS.shape)
GRID = np.linspace(0, 1, 24)
CASES = []


def style(signature, *arguments, outputs=()):
    """`outputs` has the shape and dtype of each, for a body that takes them as parameters."""

    def enter(function):
        CASES.append(pytest.param(function, signature, arguments, outputs, id=function.__name__))
        return function

    return enter


ROW, ONE, COUNT = ((24,), "f8"), ((), "f8"), ((), "i8")

# Moving windows and groups, as in numbagg and bottleneck.


@style("(n),(),()->(n)", GAPPY, 5, 2, outputs=[ROW])
def move_std(a, window, min_count, out):
    total = squares = 0.0
    count = 0
    min_count = max(min_count, 2)
    for i, new in enumerate(a):
        if not np.isnan(new):
            total += new
            squares += new * new
            count += 1
        if i >= window and not np.isnan(old := a[i - window]):
            total -= old
            squares -= old * old
            count -= 1
        if count >= min_count:
            out[i] = np.sqrt((squares - total**2 / count) / (count - 1))
        else:
            out[i] = np.nan


@style("(n),()->(n)", GAPPY, 2, outputs=[ROW])
def fill_backwards(a, limit, out):
    """A docstring, as most have."""
    left, held = limit, np.nan
    for i in range(len(a) - 1, -1, -1):
        if a[i] == a[i]:
            left, held = limit, a[i]
        elif left <= 0:
            held = np.nan
        else:
            left -= 1
        out[i] = held


@style("(n),(n),(m)->(m)", GAPPY, LABELS, np.empty(4), outputs=[((4,), "f8")])
def group_mean(values, labels, _, out):
    counts = np.zeros(out.shape, dtype=labels.dtype)
    out[:] = 0.0
    for indices in np.ndindex(values.shape):
        label = labels[indices]
        if label < 0 or np.isnan(values[indices]):
            continue
        counts[label] += 1
        out[label] += values[indices]
    for label in range(len(out)):
        out[label] = out[label] / counts[label] if counts[label] else np.nan


@style("(n)->()", GAPPY, outputs=[COUNT])
def nan_argmax(a, out):
    best, where = -np.inf, -1
    for i, value in enumerate(a.flat):
        if value > best or (where == -1 and not np.isnan(value)):
            best = value
            where = i
    if where == -1:
        raise ValueError("All-NaN slice of {} values".format(a.size))  # noqa: UP032
    out[0] = where


@style("(n),(q)->(q)", GAPPY, np.array([0.1, 0.5, 0.9]), outputs=[((3,), "f8")])
def quantiles(arr, wanted, out):
    valid = arr[~np.isnan(arr)]
    if valid.size == 0:
        out[:] = np.nan
        return
    ordered = np.sort(valid)
    for i in range(len(wanted)):
        rank = (valid.size - 1) * wanted[i]
        low, high = int(np.floor(rank)), int(np.ceil(rank))
        out[i] = ordered[low] + (rank - low) * (ordered[high] - ordered[low])


# Climate, as in xclim and xarray's manual.


@style("(n),(),()->()", ROWS, 0.0, 2, outputs=[COUNT])
def days_in_spells(series, threshold, least, out):
    run = 0
    out[0] = 0
    for hot in series > threshold:
        if hot:
            run += 1
            continue
        if run >= least:
            out[0] += run
        run = 0
    out[0] += run * (run >= least)


@style("(n),(n),(m)->(m)", ROWS, GRID, GRID[:5] * 3.3, outputs=[((5,), "f8")])
def regrid(data, x, new_x, out):
    out[:] = np.interp(new_x, x, data)


@style("(n),(n)->(k)", GAPPY, GRID, outputs=[((3,), "f8")])
def trend(y, t, result):
    good = np.isfinite(y)
    if good.sum() < 3:
        result[:] = np.nan
    else:
        t, y = t[good], y[good]
        dt, dy = t - t.mean(), y - y.mean()
        slope = np.sum(dt * dy) / np.sum(dt**2)
        result[0] = slope
        result[1] = y.mean() - slope * t.mean()
        result[2] = np.corrcoef(t, y)[0, 1]


@style("(n)->(),()", ROWS, outputs=[ONE, ONE])
def sen_and_kendall(x, slope, score):
    n = x.shape[0]
    slopes = np.empty(n * (n - 1) // 2)
    k, s = 0, 0
    for i in range(n - 1):
        for j in range(i + 1, n):
            slopes[k] = (x[j] - x[i]) / (j - i)
            s += np.sign(x[j] - x[i])
            k += 1
    slope[0], score[0] = np.median(slopes), s


DAY_LENGTHS = np.array([[6.5, 7.5, 9.0, 12.8], [11.5, 10.5, 9.2, 7.9]])


def _day_length(latitude, season):
    if latitude > 0.5:
        table = DAY_LENGTHS[0, :]
    elif latitude > -0.5:
        return 9.0
    else:
        table = DAY_LENGTHS[1]
    return table[season - 1]


@style(None, ROWS[:, 0], ROWS[:, 1] * 9, LABELS[:, 0] % 4 + 1)
def drying(latitude, temperature, season):
    if np.isnan(temperature):
        return np.nan
    temperature = max(temperature, -1.1)
    return 1.9 * (temperature + 1.1) * _day_length(latitude, season)


# Genetics, as in sgkit.


@style("(s,p),(k)->(k)", CALLS, np.empty(3, "u1"), outputs=[((3,), "u1")])
def count_alleles(g: np.ndarray, _: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    samples, ploidy = g.shape
    for i in range(samples):
        for j in range(ploidy):
            allele = g[i, j]
            if allele >= 0:
                out[allele] += 1


@style("(s,p)->()", CALLS, outputs=[ONE])
def heterozygosity(g, out):
    called = mixed = 0
    for call in g:
        if np.any(call < 0):
            continue
        called += 1
        mixed += not (call == call[0]).all()
    out[0] = mixed / called if called > 0 else np.nan


@style("(n)->()", CALLS[:, :, 0], outputs=[COUNT])
def haplotype_hash(x, out):
    out[0] = 5381
    for i in range(x.shape[0]):
        out[0] = out[0] * 33 + x[i]


# Finance, as in vectorbt and option pricers.


def _normal_cdf(x):
    return 0.5 + 0.5 * erf(x / sqrt(2.0))


@style("(),(),(),()->(),()", PRICES[:, -1], 50.0, UNIT, 0.3, outputs=[ONE, ONE])
def european(spot, strike, years, sigma, call, put):
    spread = sigma * sqrt(years)
    d = log(float(spot) / strike) / spread + spread / 2
    call[0] = spot * _normal_cdf(d) - strike * exp(-0.02 * years) * _normal_cdf(d - spread)
    put[0] = call[0] - spot + strike


@style(None, PRICES[:, -1], 50.0, 20, True)
def american(spot, strike, steps, is_put):
    up = math.exp(0.3 * math.sqrt(1 / steps))
    p = (1.001 - 1 / up) / (up - 1 / up)
    sign = -1 if is_put is True else 1
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(sign * (prices - strike), 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = (p * values[1:] + (1 - p) * values[:-1]) / 1.001
        values = np.maximum(values, sign * (prices - strike))
    return values[0]


@style("(n)->()", PRICES, outputs=[ONE])
def drawdown(prices, out):
    out[0] = np.min(prices / np.maximum.accumulate(prices) - 1)


@style("(n),()->(n)", PRICES, 6, outputs=[ROW])
def strength(close, period, out):
    change = np.diff(close)
    gain, loss = np.where(change > 0, change, 0.0), -np.minimum(change, 0)
    up, down = gain[:period].mean(), loss[:period].mean()
    out[: period + 1] = np.nan
    for i in range(period + 1, close.size):
        up = (up * (period - 1) + gain[i - 1]) / period
        down = (down * (period - 1) + loss[i - 1]) / period
        out[i] = 100.0 if down == 0 else 100 - 100 / (1 + up / down)


@style("(n),()->(n)", PRICES, 0.03, outputs=[((24,), "?")])
def trailing_stop(price, stop, exits):
    exits.fill(False)
    peak = None
    for i in range(price.shape[0]):
        if peak is None or price[i] > peak:
            peak = price[i]
        elif price[i] < peak * (1 - stop):
            exits[i] = True
            peak = None


@style("(n)->()", np.c_[-np.full(7, 400.0), PRICES], outputs=[ONE])
def rate_of_return(flows, out):
    rate = 0.1
    for _ in range(50):
        value = sum(flow / (1 + rate) ** t for t, flow in enumerate(flows))
        slope = sum([-t * flows[t] / (1 + rate) ** (t + 1) for t in range(1, len(flows))])
        rate -= value / slope
        if abs(value) < 1e-9:
            break
    else:
        rate = float("nan")
    out[0] = rate


# Astronomy and physics.


@style(None, ROWS[:, 0] * 5, UNIT)
def kepler(mean, e):
    mean %= 2 * np.pi
    anomaly = mean if e < 0.8 else np.pi
    step, tries = 1.0, 0
    while abs(step) > 1e-12 and tries < 100:
        step = (anomaly - e * np.sin(anomaly) - mean) / (1.0 - e * np.cos(anomaly))
        anomaly -= step
        tries += 1
    return anomaly


@style(None, *ROWS.T[:4] * 20)
def great_circle(lon1, lat1, lon2, lat2):
    lon1, lat1, lon2, lat2 = map(math.radians, (lon1, lat1, lon2, lat2))
    h = math.sin((lat2 - lat1) / 2) ** 2
    h += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(min(1, h**0.5))


@style(None, ROWS[:, 0] / 2 + 0.6j, 40)
def escape_time(c, most):
    z = 0j
    for n in range(most):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4.0:
            return n
    return most


def _pendulum(state, damping):
    angle, speed = state
    return np.array([speed, -np.sin(angle) - damping * speed])


@style("(d),()->(d)", ROWS[:, :2], UNIT, outputs=[((2,), "f8")])
def midpoint_steps(start, damping, out):
    y, h = start.copy(), 0.05
    for _ in range(30):
        y += h * _pendulum(y + h / 2 * _pendulum(y, damping), damping)
    out[...] = y


@style("(n),()->(n)", ROWS, 5, outputs=[ROW])
def diffuse(start, steps, out):
    u = start
    for _ in range(steps):
        new = np.empty_like(u)
        new[0], new[-1] = u[0], u[-1]
        new[1:-1] = u[1:-1] + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u = new
    out[:] = u


@style("(n),()->(),()", ROWS, 1.5, outputs=[ONE, COUNT])
def sigma_clip(data, sigmas, mean, kept):
    keep = np.ones(data.size, dtype=np.bool_)
    for _ in range(5):
        centre, width = np.mean(data[keep]), np.std(data[keep])
        inside = np.abs(data - centre) < sigmas * width
        if np.array_equal(inside, keep):
            break
        keep = inside
    mean[0] = centre
    kept[0] = np.count_nonzero(keep)


# Signals, geometry and distances.


@style("(n),(m)->()", ROWS, ROWS[0, :9], outputs=[ONE])
def warping_distance(a, b, out):
    previous, current = np.full(len(b) + 1, np.inf), np.full(len(b) + 1, np.inf)
    previous[0] = 0
    for i in range(len(a)):
        current[0] = np.inf
        for j in range(1, len(b) + 1):
            current[j] = abs(a[i] - b[j - 1]) + min(previous[j], current[j - 1], previous[j - 1])
        previous, current = current, previous
    out[0] = previous[-1]


@style("(c,t)->(c,c)", ROWS.reshape(7, 3, 8), outputs=[((3, 3), "f8")])
def shrunk_covariance(x, out):
    channels, times = x.shape
    centred = x - x.mean(axis=1).reshape(-1, 1)
    cov = centred @ centred.T / (times - 1)
    out[:, :] = 0.9 * cov + 0.1 * np.trace(cov) / channels * np.eye(channels)


@style("(n),(n),(n),(n)->(n)", UNIT[:, None] + GRID, GRID + 5, GRID, ROWS, outputs=[ROW])
def tridiagonal(lower, diagonal, upper, rhs, x):
    n = len(rhs)
    assert len(lower) == n, "the lengths differ"
    c, d = [0.0] * n, [0.0] * n
    for i in range(n):
        pivot = diagonal[i] - (lower[i] * c[i - 1] if i else 0)
        c[i] = upper[i] / pivot
        d[i] = (rhs[i] - (lower[i] * d[i - 1] if i else 0)) / pivot
    x[-1] = d[-1]
    for i in reversed(range(n - 1)):
        x[i] = d[i] - c[i] * x[i + 1]


@style("(),(),(v,d)->()", UNIT, UNIT[::-1], np.array([[0, 0], [1, 0.2], [0.4, 1]]))
def in_polygon(x, y, corners):
    inside = False
    x0, y0 = corners[-1]
    for x1, y1 in corners:
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
        x0, y0 = x1, y1
    return inside


@style("(n),()->(n)", ROWS, 2, outputs=[ROW])
def median_filter(x, half, out):
    for i in range(x.size):
        window = []
        for j in range(max(0, i - half), min(x.size, i + half + 1)):
            window.append(x[j])
        out[i] = np.median(np.array(window))


@style("(k,d)->(d)", ROWS.reshape(7, 8, 3), outputs=[((3,), "f8")])
def mean_direction(vectors, out):
    total = 0.0
    for vector in vectors:
        total = total + vector / np.linalg.norm(vector)
    out[:] = total / len(vectors)


REFUSED = {
    trailing_stop: ("for i in range(price.shape[0]):", "'peak' is None on one path.*np.nan"),
    tridiagonal: ("c[i] = upper[i] / pivot", "use an array from np.zeros"),
    median_filter: ("window.append(x[j])", "fill an array from np.zeros"),
}
"""With the line of each, and what it advises."""


@pytest.fixture(autouse=True)
def spare_the_slowest_compiler(driver):
    """PoCL takes a second to build each, and what is tested here is the same on any driver."""
    has_another = len({device.driver for device in pxl.devices() if not device.problem}) > 1
    if driver.startswith("pocl") and has_another and "PXL_TEST_DRIVERS" not in os.environ:
        pytest.skip("another driver runs these")


def plainly(function, signature, arguments, outputs):
    inputs = signature.partition("->")[0].split("),") if signature else ["()"] * len(arguments)
    ranks = [axes.count(",") + bool(axes.strip("()")) for axes in inputs]
    for task in range(len(ROWS)):
        own = [a[task] if np.ndim(a) > n else a for a, n in zip(arguments, ranks, strict=True)]
        results = [np.zeros(shape or 1, dtype) for shape, dtype in outputs]
        with np.errstate(all="ignore"):
            returned = function(*own, *results)
        yield [r.reshape(s) for r, (s, _) in zip(results, outputs, strict=True)] or [returned]


@pytest.mark.parametrize(("function", "signature", "arguments", "outputs"), CASES)
def test_only_the_decorator_changes(rt, function, signature, arguments, outputs):
    task = pxl.task(signature, otypes=[dtype for _, dtype in outputs])(function)
    if function in REFUSED:
        line, advice = REFUSED[function]
        with pytest.raises(pxl.BuildError, match=rf"test_styles.py:\d+: .*{advice}") as caught:
            rt.map(task)(*arguments)
        assert str(caught.value).endswith(line)
        return
    expected = list(zip(*plainly(function, signature, arguments, outputs), strict=True))
    # As in Numba, only `out` can give a length that no input has.
    given = {"out": np.zeros((len(ROWS), 3))} if function is trend else {}
    got = rt.map(task)(*arguments, **given)
    for own, column in zip(got if len(expected) > 1 else [got], expected, strict=True):
        assert_allclose(own, column, rtol=1e-8, atol=1e-10)
