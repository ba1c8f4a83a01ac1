"""Macros and local variables do not make an answer depend on how an input is stored."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

ROWS = np.arange(5 * 8).reshape(5, 8)
LAYOUTS = {
    "plain": ROWS.astype(np.float32),
    "narrow": ROWS.astype(np.uint8),
    "with gaps": np.repeat(ROWS.astype(np.float32), 3, axis=1)[:, ::3],
}
PAIR = "float pair(global const float *p) { return p[0] + p[1]; }\n"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("before", "body"),
    [
        (PAIR + "#define PAIR(e) pair(&(e))", "*y = PAIR(x0[2]);"),
        (PAIR + "#define AT(e) &e\n#define PAIR(e) pair(AT(e))", "*y = PAIR(x0[2]);"),
        (PAIR + "#define AT &", "*y = pair(AT x0[2]);"),
        ("#define NEXT(e) (&e)[1]", "*y = x0[2] + NEXT(x0[2]);"),
        ("#define X(k, i) x##k[i]", "*y = X(0, 2) / 2 * 2 + X(0, 3);"),
        ("#define CAT(a, b) a##b\n#define GET x0[3] / 2 * 2", "*y = x0[2] + CAT(G, ET);"),
        ("", "float a = x0[2], b = x0[3]; { float x0[2] = {a, b}; *y = x0[0] + x0[1]; }"),
        ("", "float a = x0[2], b = x0[3]; { float c = a, x0[2] = {0, b}; *y = c + x0[1]; }"),
        ("", "float a = x0[2], b = x0[3]; { float *x0[2] = {&a, &b}; *y = *x0[0] + *x0[1]; }"),
        ("", "float a = x0[2] + x0[3]; { float x0[20]; x0[19] = a; *y = x0[19]; }"),
    ],
)
def test_every_layout_gives_the_same(rt, before, body, layout):
    source = f"{before}\ntask f(in float x0[N], out float *y) {{ {body} }}"
    for checked in (False, True):
        result = rt.map(pxl.Module(source, checked=checked)["f"])(LAYOUTS[layout])
        assert_array_equal(result, ROWS[:, 2] + ROWS[:, 3])


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("#define LOW(v) ((v) & 15)", "*y = LOW(x[0]);"),
        ("#define MAX(a, b) ((a) > (b) ? (a) : (b))", "*y = MAX(x[0], x[1]);"),
        ("", "int k = 2, v[2] = {k, x[0]}; if (k) *y = k * x[1]; else *y = max(v[1], x[1]);"),
    ],
)
def test_an_input_that_is_plainly_only_read_needs_no_copy(before, body):
    source = f"{before}\ntask f(in int x[N], out int *y) {{ {body} }}"
    recipe = pxl.Module(source)["f"].recipe
    assert recipe.is_only_subscripted("x") and recipe.is_only_subscripted("y")
