"""The supplied maths functions keep within OpenCL's error bounds, over the whole range."""

import functools
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl
from pxl.compiler.codegen import maths

mpmath = pytest.importorskip("mpmath")
special = pytest.importorskip("scipy.special")

# In ulps, from the full profile. OpenCL sets no bound for lgamma.
BOUNDS = {
    **dict.fromkeys(["ceil", "floor", "fmod", "rint", "round", "trunc"], 0),
    **dict.fromkeys(["cbrt", "log1p"], 2),
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log10", "log2"], 3),
    **dict.fromkeys(["acos", "asin", "cos", "cosh", "hypot", "sin", "sinh"], 4),
    **dict.fromkeys(["atan", "tan", "tanh"], 5),
    "atan2": 6,
    **dict.fromkeys(["erf", "erfc", "lgamma", "pow"], 16),
}
BINARY = {"atan2", "fmod", "hypot", "pow"}
DTYPES = {"float": np.float32, "double": np.float64}
WIDTHS = {"float": 16, "double": 8}
# As on a CPU that cannot fuse a product with a sum.
UNFUSED = "#pragma OPENCL FP_CONTRACT OFF\n#define PXL_FMA 0\n"


def prelude(width):
    kinds = ["float", "double", "int", "uint", "long", "ulong"]
    lanes = " | ".join(f"mask.s{lane:x}" for lane in range(width))
    return f"""
        #define PXL_WIDTH {width}
        #define PXL_INLINE static inline __attribute__((always_inline))
        #define PXL_OVERLOAD PXL_INLINE __attribute__((overloadable))
        {"".join(f"typedef {kind}{width} pxl_{kind}s;" for kind in kinds)}
        #define PXL_CONVERT(value, type) __builtin_convertvector(value, type)
        #define PXL_AS(value, type) __builtin_astype(value, type)
        PXL_INLINE bool pxl_any(pxl_ints mask) {{ return {lanes}; }}
    """


@functools.cache
def kernel(names, real, width, intel, before):
    """One kernel for all the functions, because each build takes a while."""
    cases = "".join(
        f"case {i}: z = pxl_{name}({'x, y' if name in BINARY else 'x'}); break;\n"
        for i, name in enumerate(names)
    )
    return pxl.Module(f"""
        {before}{prelude(width)}{maths.source([(name, real) for name in names])}
        {"__attribute__((intel_vec_len_hint(1)))" if intel else ""}
        kernel void apply(int which, global const {real} *xs, global const {real} *ys,
                          global {real} *zs) {{
            const size_t i = get_global_id(0);
            pxl_{real}s x = vload{width}(i, xs), y = vload{width}(i, ys), z = 0;
            switch (which) {{ {cases} }}
            vstore{width}(z, i, zs);
        }}""")["apply"]


def evaluate(rt, name, real, *args, width=None, before=""):
    cluster = rt.clusters[0]
    intel, width = cluster.driver.startswith("Intel"), width or WIDTHS[real]
    if cluster.kind != "cpu" or not cluster.target.fp64:
        pytest.skip("needs a CPU with doubles")
    if not maths.supplied(name, real, intel):
        pytest.skip("the driver's own is used")
    names = tuple(other for other in BOUNDS if maths.supplied(other, real, intel))
    count = len(args[0])
    x, y = (np.pad(np.asarray(a, DTYPES[real]), (0, -count % width)) for a in (args[0], args[-1]))
    apply = rt.map(kernel(names, real, width, intel, before))
    apply(names.index(name), x, y, z := np.empty_like(x), tasks=len(x) // width, local_size=1)
    return z[:count]


def around(centres, dtype, reach):
    """The numbers within `reach` steps of each centre, with both signs."""
    bits = np.abs(np.asarray(centres, dtype)).view(f"i{dtype().itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(dtype).ravel()
    return np.concatenate([near, -near])


def samples(name, dtype, count, seed=0):
    """Arguments from all bit patterns, from the usual ranges, and from the hard places."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.arange(count, dtype=np.uint64) * np.uint64(2**64 // count)
    patterns += rng.integers(2**64 // count, size=count, dtype=np.uint64)
    everywhere = (patterns >> np.uint64(64 - info.bits)).astype(f"u{info.bits // 8}").view(dtype)
    scales = rng.choice([0.01, 0.5, 1, 2, 4, 10, 30, 110, 1500, 2**17, 2**26, 2**40], 2 * count)
    usual = (rng.uniform(-1, 1, 2 * count) * scales).astype(dtype)
    extremes = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    edges = [*extremes, 0.5, 1, 1.5, 2, 2.5, 3, 2.0**info.nmant, 2.0 ** (info.nmant + 1)]
    if name not in BINARY:
        limits = np.float64([info.smallest_subnormal, info.smallest_normal, info.max])
        edges += [*np.log(limits), *np.log2(limits), np.log(limits[-1]) + np.log(2)]
        edges += [0.5**0.5, 2**0.5, np.log(2) / 2, 3.92, 6, 8, 10.1, 27.3]
        edges += [2**12, 2**17, 2**26, 2**40]
        turns = np.arange(1, 100_000 if name in ("sin", "cos", "tan") else 3) * (np.pi / 2)
        return [
            np.concatenate([everywhere, usual, around(edges, dtype, 20), around(turns, dtype, 0)])
        ]
    grid = np.meshgrid(*[around(edges, dtype, 1)] * 2)
    base = np.concatenate([abs(everywhere), rng.uniform(0.6, 1.5, 2 * count).astype(dtype)])
    exponent = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(base)) / np.log2(base)
    pairs = [
        (grid[0].ravel(), grid[1].ravel()),
        (everywhere, rng.permutation(everywhere)),
        (everywhere, everywhere * usual[:count]),
        (usual, rng.permutation(usual)),
        (usual, rng.integers(-20, 20, len(usual))),
        (usual * rng.integers(1000, size=len(usual)), usual),  # nearly no remainder
        (base, exponent),  # powers of every size
    ]
    return [np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True)]


SPECIAL = {
    "erf": (special.erf, mpmath.erf),
    "erfc": (special.erfc, mpmath.erfc),
    "lgamma": (special.gammaln, mpmath.loggamma),
}


def reference(name, *args):
    """The result in a wider type."""
    single = args[0].dtype == np.float32
    args = [a.astype(np.float64) * 1 for a in args]  # the product makes a signalling NaN quiet
    if name in SPECIAL:
        quick, precise = SPECIAL[name]
        x, y = args[0], quick(args[0])
        if not single:
            y = y.astype(np.longdouble)
            with mpmath.workdps(25):
                for i in np.flatnonzero((x != 0) & (abs(x) < (np.inf if name == "lgamma" else 28))):
                    y[i] = np.longdouble(str(precise(x[i])))
        return y
    args = [a if single else a.astype(np.longdouble) for a in args]
    if name == "round":
        return np.trunc(args[0] + np.copysign(0.5, args[0]))
    return getattr(np, name)(*args)


def ulps(got, exact):
    """The error, which is infinite for a wrong NaN or a zero of the wrong sign."""
    info, wide = np.finfo(got.dtype), exact.dtype.type
    # Infinity counts as the number after the largest, unless the true result is far beyond that.
    top = np.ldexp(wide(1), info.maxexp)
    near, true = np.clip(got.astype(wide), -top, top), np.clip(exact, -top, top)
    exponent = np.frexp(np.clip(abs(true), info.smallest_normal, info.max))[1]
    errors = abs(near - true) / np.ldexp(wide(1), exponent - 1 - info.nmant)
    wrong = np.isnan(errors) | (np.signbit(got) != np.signbit(exact))
    wrong |= ((exact == 0) & (got != 0)) | ((abs(exact) > 2 * top) & np.isfinite(got))
    return np.where(np.isnan(got) & np.isnan(exact), 0, np.where(wrong, np.inf, errors))


@functools.cache
def case(name, real):
    if real == "double" and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("needs a long double")
    with np.errstate(all="ignore"):
        args = samples(name, DTYPES[real], 1000 if real == "double" and name in SPECIAL else 20_000)
        if name == "lgamma":
            args = [abs(args[0])]
        return args, reference(name, *args)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("real", DTYPES)
@pytest.mark.parametrize("shape", [{}, {"width": 4, "before": UNFUSED}], ids=["usual", "unfused"])
def test_errors_are_within_the_bounds(rt, name, real, shape):
    args, exact = case(name, real)
    got = evaluate(rt, name, real, *args, **shape)
    with np.errstate(all="ignore"):
        errors = ulps(got, exact)
    i = errors.argmax()
    assert errors[i] <= BOUNDS[name], f"{[a[i] for a in args]} gave {got[i]}, not {exact[i]}"

    order = np.random.default_rng(0).permutation(len(got))
    mixed = evaluate(rt, name, real, *(a[order] for a in args), **shape)
    assert_array_equal(mixed, got[order], "a lane depends on its neighbours")


@pytest.mark.parametrize("real", DTYPES)
@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("exp", [[0, -1000]], [1, 0]),
        ("exp2", [np.arange(-149, 128)], 2.0 ** np.arange(-149, 128)),
        ("expm1", [[-100, -np.inf]], -1),
        ("log2", [2.0 ** np.arange(-149, 128)], np.arange(-149, 128)),
        ("log10", [10.0 ** np.arange(11)], np.arange(11)),
        ("sin", [[np.pi / 2, -np.pi / 2]], [1, -1]),
        ("cos", [[0, -0.0, np.pi, 2 * np.pi]], [1, 1, -1, 1]),
        ("cosh", [[0, -0.0]], 1),
        ("tanh", [[30, np.inf, -1e30]], [1, 1, -1]),
        ("erf", [[6, np.inf, -1e30]], [1, 1, -1]),
        ("erfc", [[0, 30, -6, -np.inf]], [1, 0, 2, 2]),
        ("cbrt", [np.arange(-255, 256) ** 3], np.arange(-255, 256)),
        ("hypot", [[3, 5, 0], [4, -12, 7]], [5, 13, 7]),
        ("pow", [[2, 2, -2, 4, 1, 7], [10, -3, 5, 0.5, 9, 0]], [1024, 0.125, -32, 2, 1, 1]),
        ("lgamma", [[1, 2, -0.0, -3]], [0, 0, np.inf, np.inf]),
    ],
)
def test_familiar_values_are_exact(rt, name, real, args, expected):
    assert_array_equal(evaluate(rt, name, real, *args), expected)


@pytest.mark.parametrize("real", DTYPES)
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("sin", 1.57, 1.572), ("cos", 0, 0.001), ("tanh", 5, 25), ("erf", 3, 7)],
)
def test_results_never_pass_one(rt, name, real, low, high):
    assert evaluate(rt, name, real, np.linspace(low, high, 50_000)).max() <= 1


@pytest.mark.parametrize("real", DTYPES)
def test_lgamma_of_negative_numbers(rt, real):
    x = np.append([1e30, 2.0**-100, -(2.0**-100), -1e6 - 0.5], np.arange(-20.25, 20))
    np.testing.assert_allclose(
        evaluate(rt, "lgamma", real, x), special.gammaln(x), atol=1e-5, rtol=1e-6
    )


def test_source_holds_what_is_needed_once_and_in_a_fixed_order():
    def defined(*used):
        return re.findall(r"PXL_OVERLOAD \w+ (\w+\(\w+)", maths.source(used))

    assert maths.source([]) == ""
    assert defined(("floor", "double")) == ["pxl_floor(pxl_doubles"]
    everything = [(name, real) for name in BOUNDS for real in DTYPES]
    assert defined(*everything) == defined(*everything[::-1], *everything)
    assert len(set(defined(*everything))) == len(defined(*everything))
    floats = maths.source([(name, "float") for name in BOUNDS])
    assert not re.search(r"double|DBL|\d\.\d+(e-?\d+)?(?![\w.])", floats)


def test_only_the_tested_functions_are_supplied():
    assert set(BOUNDS) == maths._FASTER >= set.union(*map(set, maths._FASTER_THAN_INTEL.values()))
    assert not maths.supplied("sqrt", "float", intel=False)
    assert not maths.supplied("exp", "half", intel=True)
