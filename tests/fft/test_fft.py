"""FFT plans, on real drivers, against numpy in double precision."""

import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pxl
from pxl.fft.lengths import radices

KINDS = ["fft", "ifft", "rfft", "irfft"]
POWER = {
    "before": "x * window[i]",
    "after": "x.x * x.x + x.y * x.y",
    "parameters": "whole float window[N]",
    "out_dtype": np.float32,
}
rng = np.random.default_rng(0)
lengths = (
    st.lists(st.sampled_from([2, 2, 3, 4, 5, 7, 8, 11, 13]), min_size=1, max_size=5)
    .map(math.prod)
    .filter(lambda n: n <= 20_000)
)


def signal(kind, n, rows=(3,), dtype=np.float32):
    shape = (*rows, n // 2 + 1 if kind == "irfft" else n)
    real, imaginary = rng.standard_normal((2, *shape), dtype)
    return real if kind == "rfft" else real + 1j * imaginary


def wide(x):
    return x.astype(np.result_type(x, np.float64))


def assert_close(got, expected, limit=1e-6):
    """Each row's error, relative to that row."""
    assert got.shape == expected.shape
    errors = np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < limit


def check(rt, kind, n, rows=(3,), dtype=np.float32, norm=None, team_size=None):
    x = signal(kind, n, rows, dtype)
    got = rt.map(getattr(pxl.fft, kind)(n, dtype=dtype, norm=norm), team_size=team_size)(x)
    assert got.dtype == (dtype if kind == "irfft" else np.result_type(dtype, np.complex64))
    expected = getattr(np.fft, kind)(wide(x), n, norm=norm)
    assert_close(got, expected, 1e-6 if dtype == np.float32 else 1e-14)


@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(
    n=lengths,
    kind=st.sampled_from(KINDS),
    dtype=st.sampled_from([np.float32, np.float64]),
    norm=st.sampled_from(["backward", "ortho", "forward"]),
)
def test_generated_lengths(rt, n, kind, dtype, norm):
    check(rt, kind, n, dtype=dtype, norm=norm)


@pytest.mark.parametrize(
    ("kind", "n", "options"),
    [
        ("fft", 1, {}),
        ("irfft", 1, {}),
        ("rfft", 2, {"norm": "forward"}),
        ("rfft", 143, {}),
        ("irfft", 105, {"norm": "forward"}),
        ("irfft", 1000, {"dtype": np.float64, "norm": "ortho"}),
        ("ifft", 256, {"rows": (7, 43)}),
        ("rfft", 2**20, {"rows": (2,)}),
    ],
)
def test_edge_lengths(rt, kind, n, options):
    check(rt, kind, n, **options)


def test_a_team_takes_the_path_that_gpus_do(rt):
    check(rt, "rfft", 60, team_size=4)


@given(lengths)
def test_passes_cover_the_length(n):
    assert math.prod(radices(n)) == n
    assert max(radices(n)) <= 16


def test_irfft_ignores_the_imaginary_parts_that_numpy_does(rt):
    for n, plan in [
        (105, pxl.fft.irfft(105, norm="forward")),
        (1000, pxl.fft.irfft(1000, dtype=np.float64, norm="ortho")),
    ]:
        x = signal("irfft", n)
        clean = rt.map(plan)(x)
        x.imag[:, [0] if n % 2 else [0, -1]] = np.nan
        assert_array_equal(rt.map(plan)(x), clean)


def test_real_input_widens_and_the_output_can_be_the_input(rt):
    m, x = rt.map(pxl.fft.ifft(256)), signal("rfft", 256)
    assert_close(m(x), np.fft.ifft(wide(x)))
    z = x.astype(np.complex64)
    m(z, out=z)
    assert_close(z, np.fft.ifft(wide(x)))


def test_window_transform_and_power_are_one_kernel(any_rt):
    plan = pxl.fft.rfft(256, **POWER)
    frames = sliding_window_view(signal("rfft", 9000, ()), 256)[::64]
    window = np.hanning(256).astype(np.float32)
    assert len(plan.recipe.stages) == 1
    got = any_rt.map(plan)(frames, window)
    assert got.dtype == np.float32
    assert_close(got, np.abs(np.fft.rfft(wide(frames) * window)) ** 2)


def test_hooks_take_helpers_scalars_and_values_by_row(rt):
    plan = pxl.fft.irfft(
        48,
        helpers="float2 conjugate(float2 z) { return (float2)(z.x, -z.y); }",
        parameters="in float gain, float slope",
        before="conjugate(x) * gain  // reverses time",
        after="x + slope * i",
    )
    x, gains = signal("irfft", 48), np.float32([1, 2, 3])
    expected = np.fft.irfft(wide(x).conj() * gains[:, None]) + 0.25 * np.arange(48)
    assert_close(rt.map(plan)(x, gains, slope=0.25), expected)


def test_plans_chain(rt):
    module = pxl.Module(
        """
        task window(in float x[N], whole float w[N], out float y[N]) {
            for (int i = 0; i < N; i++) y[i] = x[i] * w[i];
        }
        task power(in float2 z, out float *p) { *p = z.x * z.x + z.y * z.y; }
        """
    )
    x, w = signal("rfft", 1024), np.hanning(1024).astype(np.float32)
    spectrum = pxl.chain(module["window"], pxl.fft.rfft(1024), module["power"])
    assert_close(rt.map(spectrum)(x, w), np.abs(np.fft.rfft(wide(x) * w)) ** 2)
    z = signal("fft", 8)
    assert_close(rt.map(pxl.chain(pxl.fft.fft(8), pxl.fft.ifft(8)))(z), wide(z))


def test_equal_plans_share_a_program(rt):
    first, x = pxl.fft.ifft(256), signal("ifft", 256)
    expected = rt.map(first)(x)
    builds = rt.stats().builds
    equal = pxl.fft.ifft(np.int64(256), norm="backward", dtype=np.complex64)
    for plan in (equal, pickle.loads(pickle.dumps(first))):
        assert_array_equal(rt.map(plan)(x), expected)
    assert rt.stats().builds == builds


def test_shapes_are_known_without_a_device():
    plan = pxl.fft.rfft(15, dtype="double")
    assert plan.infer(np.empty((4, 15))) == {"fft_output": ((4, 8), np.complex128)}
    with pytest.raises(ValueError, match=r"length 16 .* should have length 15"):
        plan.infer(np.empty((4, 16)))


@pytest.mark.parametrize(
    ("n", "options", "error", "message"),
    [
        (17, {}, ValueError, "next good length is 18"),
        (2**20 - 1, {}, ValueError, "next good length is 1048576"),
        (0, {}, ValueError, "from 1 to 1048576"),
        (2**21, {}, ValueError, "from 1 to 1048576"),
        (8.0, {}, TypeError, "must be an int"),
        (np.zeros(8), {}, TypeError, "must be an int"),
        (8, {"norm": "unit"}, ValueError, "norm must be"),
        (8, {"dtype": np.int32}, TypeError, "dtype must be"),
        (8, {"axis": 0}, TypeError, "no option 'axis'"),
        (8, {"before": abs}, TypeError, "before must be OpenCL C"),
        (8, {"after": "x *= 2;"}, ValueError, "must be an expression"),
        (8, {"out_dtype": np.float32}, ValueError, "needs an after="),
        (8, {"parameters": "float x"}, ValueError, "uses the name 'x'"),
        (8, {"parameters": "out float *peak"}, ValueError, "can only be inputs"),
    ],
)
def test_bad_plans_are_refused(n, options, error, message):
    with pytest.raises(error, match=message):
        pxl.fft.fft(n, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"before": "x * missing"}, "<before>:1"), ({"after": "length(x)"}, "out_dtype=")],
)
def test_mistakes_in_hooks_are_build_errors(rt, options, message):
    with pytest.raises(pxl.BuildError, match=message):
        rt.map(pxl.fft.fft(4, **options))(signal("fft", 4))


def test_the_spectrogram_example_writes_its_picture(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "spectrogram.py"
    subprocess.run([sys.executable, script, "--small"], cwd=tmp_path, check=True)
    assert (tmp_path / "spectrogram.png").read_bytes().startswith(b"\x89PNG")
