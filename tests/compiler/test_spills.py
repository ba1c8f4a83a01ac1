"""A local array may be far longer than a work-item's stack."""

from __future__ import annotations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

X = np.array([1, 2, 3], np.float32)
FILL = "for (int i = 0; i < LONG; i++) a[i] = x + i % 5;"
LAST = "a[LONG - (int)x]"
FILLED = X + (5_000_000 - X) % 5
HELPERS = """
#define LONG 5000000
void fill(float *a, float x) { for (int i = 0; i < LONG; i++) a[i] = x + i % 5; }
float own(float x) { float a[LONG]; fill(a, x); return a[LONG - (int)x]; }
"""
BODIES = {
    "plain": (f"float a[LONG]; {FILL} *y = {LAST};", FILLED),
    "lent": (f"float a[LONG]; fill(a, x); *y = {LAST};", FILLED),
    "zeroed": (f"float a[LONG] = {{0}}; a[(int)x] = x; *y = {LAST} + a[2];", [0, 2, 0]),
    "started": ("float a[LONG] = {7, x}; *y = a[(int)x - 1];", [7, 2, 0]),
    "again": (
        f"*y = 0; for (int k = 0; k < 2; k++) {{ float a[LONG] = {{0}}; *y += {LAST} += x; }}",
        2 * X,
    ),
    "two axes": (
        "float a[LONG / 4][4] = {{0}}; a[(int)x][1] = x; *y = a[2][1] + a[LONG / 8][3];",
        [0, 2, 0],
    ),
    "records": (
        "Pair a[LONG / 2]; for (int i = 0; i < LONG / 2; i++) a[i].v = x; *y = a[(int)x].v;",
        X,
    ),
    "sized": (f"float a[LONG]; {FILL} *y = {LAST} + sizeof(a) / LONG;", FILLED + 4),
    "same in all tasks": (f"float a[LONG]; {FILL.replace('x + ', '')} *y = x + {LAST};", FILLED),
    "in a helper": ("*y = own(x);", FILLED),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_long_local_array(rt: pxl.sync.Runtime, name: str) -> None:
    body, expected = BODIES[name]
    source = f"{HELPERS}task f(in float x, out float *y) {{ {body} }}"
    f = pxl.Module(source, types={"Pair": np.dtype([("v", "f4"), ("k", "i4")])})["f"]
    assert "pxl_spilled" in f.source(X)  # on a GPU too
    assert_array_equal(rt.map(f)(X), expected)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("team", [None, 8])
def test_each_member_has_its_own(rt: pxl.sync.Runtime, team: int | None, checked: bool) -> None:
    source = """team task f(in float x, out float y[40]) {
        float a[5000000];
        pxl_each(i, 40) {
            for (int k = 0; k < 5; k++) a[k * 1000000] = x * i + k;
            y[i] = a[i % 5 * 1000000];
        }
    }"""
    f = rt.map(pxl.Module(source, checked=checked)["f"], team_size=team)
    assert_array_equal(f(X), X[:, None] * np.arange(40) + np.arange(40) % 5)


def test_a_length_that_is_an_extent(rt: pxl.sync.Runtime) -> None:
    source = """task f(in float x[N], out float y[N]) {
        float a[N];
        for (int i = 0; i < N; i++) a[N - 1 - i] = x[i];
        for (int i = 0; i < N; i++) y[i] = a[i];
    }"""
    x = np.arange(6_000_000, dtype=np.float32).reshape(2, -1)
    assert_array_equal(rt.map(pxl.Module(source)["f"])(x), x[:, ::-1])
