"""A NaN gives the same answer in a team of any size."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

SOURCE = """team task f(in real x[N], out real ends[2], out int at[2], out real2 *pair) {
    real low = INFINITY, top = -INFINITY;
    int lowest = -1, highest = -1;
    pxl_each(i, N) {
        if (!isnan(low) && !(x[i] >= low)) { low = x[i]; lowest = i; }
        if (!isnan(top) && !(x[i] <= top)) { top = x[i]; highest = i; }
    }
    lowest = pxl_argmin(low, lowest), highest = pxl_argmax(top, highest);
    const real2 both = pxl_max((real2)(top, 1));
    low = pxl_min(low), top = pxl_max(top);
    pxl_once { ends[0] = low; ends[1] = top; at[0] = lowest; at[1] = highest; *pair = both; }
}"""


def rows(dtype):
    x = np.random.default_rng(0).random((140, 130)).astype(dtype)
    x[np.arange(130), np.arange(130)] = x[:60, 77] = x[130] = np.nan
    return x


@pytest.mark.parametrize("team", [1, 4, 16, 32, 128])
@pytest.mark.parametrize(("real", "dtype"), [("float", "f4"), ("double", "f8")])
def test_a_nan_wins_as_in_numpy(rt, team, real, dtype):
    x = rows(dtype)
    ends, at, pair = rt.map(pxl.Module(SOURCE.replace("real", real))["f"], team_size=team)(x)
    assert_array_equal(ends.T, [x.min(1), x.max(1)])
    assert_array_equal(at.T, [x.argmin(1), x.argmax(1)])
    assert_array_equal([pair.real, pair.imag], [x.max(1), np.ones(len(x))])


@pytest.mark.parametrize("team", [1, 4, 16])
def test_comprehensions_skip_it(rt, team):
    f = pxl.define(
        "def f(float(B,N) x) -> (low, top) { low(b) min=! x(b,n)\n top(b) max=! x(b,n) }"
    )
    x = rows("f4")
    low, top = rt.map(f["f"], team_size=team)(x)
    assert_array_equal(low, np.fmin.reduce(x, 1, initial=np.inf))
    assert_array_equal(top, np.fmax.reduce(x, 1, initial=-np.inf))
