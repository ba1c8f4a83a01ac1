"""A product of complex values is numpy's, or is refused."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pxl


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        ("rfft", {"parameters": "whole float2 H[N/2+1]", "after": "x * H[i]"}),
        ("irfft", {"parameters": "in float2 H[N/2+1]", "before": "2 * x / (H[i] + 1)"}),
        ("fft", {"parameters": "double2 g", "after": "(i ? -x : x) * g", "dtype": "f8"}),
        ("fft", {"helpers": "#define SQUARE(z) ((z) * (z))", "before": "SQUARE(x)"}),
    ],
)
@pytest.mark.parametrize("n", [64, 63])
def test_refused(transform, options, n):
    with pytest.raises(pxl.BuildError, match=r"<(before|after)>:1: .* write \((float|double)2\)"):
        getattr(pxl.fft, transform)(n, **options)


@pytest.mark.parametrize(("sign", "expected"), [("*", np.multiply), ("/", np.divide)])
def test_the_advice_gives_what_numpy_does(rt, sign, expected):
    options = {"parameters": "float2 b", "helpers": "#define a x"}
    with pytest.raises(pxl.BuildError) as raised:
        pxl.fft.rfft(64, after=f"a {sign} b", **options)
    plan = pxl.fft.rfft(64, after=re.search("write (.*)", str(raised.value))[1], **options)
    x = np.random.default_rng(0).random((3, 64), np.float32)
    assert_allclose(rt.map(plan)(x, 2 - 3j), expected(np.fft.rfft(x), 2 - 3j), atol=1e-3)


def test_real_factors_and_a_conjugate_are_accepted(rt):
    plan = pxl.fft.rfft(
        64, parameters="float2 g", before="x * x * g.x", after="x * (float2)(1, -1) / g.y"
    )
    x = np.random.default_rng(0).random((3, 64), np.float32)
    assert_allclose(rt.map(plan)(x, 2 + 4j), np.fft.rfft(x * x * 2).conj() / 4, atol=1e-3)
