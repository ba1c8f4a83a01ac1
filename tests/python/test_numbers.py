"""Operations on single numbers give numpy's values and dtypes."""

import cmath
import math
import operator

import numpy as np
import pytest
from reference import (
    COMPLEXES,
    NUMBERS,
    REALS,
    accepts,
    check,
    complexes,
    crossed,
    on_one_cpu,
    samples,
)

import pxl


def named(module, names):
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


EXACT = named(
    np,
    """negative positive conjugate invert logical_not floor ceil trunc rint isnan isinf isfinite
    signbit fabs bitwise_count real imag isposinf isneginf isreal iscomplex nan_to_num round""",
)
ROUNDED = named(np, "absolute sign square sqrt deg2rad rad2deg degrees radians angle")
TRANSCENDENTAL = named(
    np,
    """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh""",
)
COMPARISONS = named(np, "less less_equal greater greater_equal equal not_equal")
BINARY = COMPARISONS + named(
    np,
    """add subtract multiply divide maximum minimum fmax fmin logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm""",
)
DIVISIONS = [
    *named(np, "floor_divide remainder fmod"),
    lambda a, b: np.divmod(a, b)[0],
    lambda a, b: divmod(a, b)[1],
]


def check_accepted(rt, functions, *arguments, **options):
    check(rt, [f for f in functions if accepts(f, *arguments)], *arguments, **options)


@pytest.mark.parametrize("dtype", REALS + COMPLEXES, ids=str)
@on_one_cpu("float32")
def test_functions_of_one_number(rt, dtype):
    check_accepted(rt, EXACT + ROUNDED + TRANSCENDENTAL, samples(dtype))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@on_one_cpu("int8")
def test_functions_of_two_numbers(rt, dtype):
    values = samples(dtype)[:: 3 if dtype.kind == "c" else 1]
    functions = list(BINARY)
    if dtype.kind in "biu":  # those of one number share this build
        functions += [lambda a, b, f=f: f(a) for f in (*EXACT, *ROUNDED)]
    if dtype.kind in "iu":
        functions += [lambda a, b, f=f: f(a, b if b != 0 else b + 5) for f in DIVISIONS]
        functions += [lambda a, b: a ** max(b, 0), lambda a, b: np.reciprocal(a | 1)]
    if dtype.kind == "f":
        functions += named(np, "arctan2 hypot logaddexp logaddexp2 heaviside isclose")
    if dtype.kind in "fc":
        functions += [operator.pow, lambda a, b: np.reciprocal(a)]
    check_accepted(rt, functions, *crossed(values, values), ulps=32)


@pytest.mark.parametrize("dtype", REALS, ids=str)
@on_one_cpu("float32")
def test_exact_functions_of_reals_keep_the_signs_of_zeros(rt, dtype):
    functions = [
        np.copysign,
        np.heaviside,
        lambda a, b: np.nextafter(a if abs(a) > 1e-4 else a + 1, b),
        lambda a, b: np.spacing(a if abs(a) > 1e-4 else a + 1),
        lambda a, b: np.modf(a)[0],
        lambda a, b: np.modf(a)[1],
        lambda a, b: np.frexp(a)[0],
        lambda a, b: np.frexp(a)[1],
        lambda a, b: np.sign(a),
        lambda a, b: np.ceil(a),
        lambda a, b: np.rint(a),
        lambda a, b: -a,
        lambda a, b: abs(a),
        lambda a, b: min(a, b),
        lambda a, b: max(a, b),
    ]
    check(rt, functions, *crossed(samples(dtype), samples(dtype)), ulps=0)


@pytest.mark.parametrize("dtype", REALS, ids=str)
@on_one_cpu()
def test_division_of_reals(rt, dtype):
    check(rt, DIVISIONS, *crossed(samples(dtype), samples(dtype)))


@pytest.mark.parametrize("pair", ["i1 u1", "i8 u8", "? f2", "i4 f4", "f8 c8"])
@on_one_cpu()
def test_mixed_dtypes(rt, pair):
    one, other = (samples(dtype)[::2] for dtype in pair.split())
    check_accepted(
        rt, [*BINARY, np.float_power][: -1 if "c" in pair else None], *crossed(one, other)
    )


@pytest.mark.parametrize("dtype", ["i1", "i4", "u8", "f2", "f4", "c8"])
@on_one_cpu()
def test_constants_take_the_dtype_of_what_they_meet(rt, dtype):
    functions = [
        lambda a: a + 1,
        lambda a: 3 - a,
        lambda a: a * 2.5,
        lambda a: a / 3,
        lambda a: a * 2j,
        lambda a: a + True,
        lambda a: a // 3,
        lambda a: a % 3,
        lambda a: a // 4,
        lambda a: a % 4,
        lambda a: a // np.int8(-3),
        lambda a: a % np.int8(-3),
        lambda a: a**0,
        lambda a: a**2,
        lambda a: a**7,
        lambda a: a**-2.0,
        lambda a: a << 3,
        lambda a: a >> 3,
        lambda a: a << 100,
        lambda a: a >> 100,
        lambda a: 1 << a,
        lambda a: a & 12,
        lambda a: a | 12,
        lambda a: a == 0.1,
        lambda a: a < 1000,
        lambda a: a > -1,
        lambda a: np.maximum(a, 2),
        lambda a: np.clip(a, 1, 7),
        lambda a: np.clip(a, -1000, 1000),
        lambda a: np.clip(a, None, 2.5),
        lambda a: a.clip(min=2),
        lambda a: np.isclose(a, 1),
        lambda a: np.nan_to_num(a, nan=3, posinf=4),
        lambda a: np.angle(a, deg=True),
        lambda a: (a // 2 if a.dtype.kind == "u" else a).item(),
        lambda a: complex(a.item(), a.item()),
        lambda a: bool(a),
        lambda a: not a,
    ]
    check_accepted(rt, functions, samples(dtype))


@pytest.mark.parametrize("case", [("i2", -3), ("f4", 3), ("f2", 0.1), ("u1", 0.5)], ids=str)
@on_one_cpu()
def test_python_numbers_as_arguments_stay_weak(rt, case):
    dtype, scalar = case
    functions = [
        *named(operator, "add sub mul truediv floordiv mod and_ or_ xor lt le gt ge eq ne"),
        lambda a, b: a * (b * 2 - 1),
        lambda a, b: a + abs(b),
        lambda a, b: a + b // 2,
        lambda a, b: a + round(b),
        lambda a, b: a + math.floor(b),
        lambda a, b: a + math.sqrt(abs(b)),
        lambda a, b: a + np.abs(b),
        lambda a, b: a + max(b, b * b),
        lambda a, b: a + pow(b, 2),
        lambda a, b: a + operator.neg(b),
    ]
    values = samples(dtype)
    check_accepted(rt, functions, values[~(abs(values) > 1000)], scalar)


@pytest.mark.parametrize("dtype", ["i8", "f4", "c16"])
@on_one_cpu()
def test_conversions(rt, dtype):
    values = samples(dtype)
    if values.dtype.kind in "fc":  # beyond an integer's range, numpy's result is the machine's
        values = values[abs(values) < 100]
    functions = [
        lambda a, to=to: a.astype(to) for to in NUMBERS if to.kind != "u" or dtype[0] in "iu"
    ]
    check(rt, [*functions, complex, bool, lambda a: int(a.real), lambda a: float(a.real)], values)


def test_every_float16_is_loaded_and_rounded(rt):
    x = np.arange(2**16, dtype="u2").view("f2")
    wide, scaled = rt.map(pxl.task("()->(),()")(lambda x: (np.float32(x), x * 1.5)))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, x.astype("f4"), strict=True)
        np.testing.assert_array_equal(scaled, x * 1.5, strict=True)


def test_a_real_beyond_an_integers_range_gives_the_same_on_all_devices(rt):
    convert = pxl.task("()->(),()")(lambda x: (np.int64(x), np.int32(x)))
    long, short = rt.map(convert)(np.float32([np.nan, np.inf, -np.inf, 1e30]))
    assert long.tolist() == [0, 2**63 - 1, -(2**63), 2**63 - 1]
    assert short.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1]


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
@on_one_cpu()
def test_rounding(rt, dtype):
    functions = [
        lambda a, n: np.round(a, n),
        lambda a, n: np.around(a, 1),
        lambda a, n: a.round(-1),
        lambda a, n: round(a),
        lambda a, n: round(a, 2),
        lambda a, n: round(a.item(), int(n)),
        lambda a, n: a.is_integer(),
        lambda a, n: np.ldexp(a, n),
        lambda a, n: np.sinc(a / 2048),
    ]
    values = np.array([0, 0.5, 1.5, 2.5, -2.5, 0.125, 2.675, 0.285, 15, 25, -35, 1234.567])
    check(rt, functions, *crossed(values.astype(dtype), np.int32([-2, -1, 0, 1, 2, 5])), ulps=4)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
@on_one_cpu()
def test_complex_extremes(rt, dtype):
    info = np.finfo(dtype)
    large, small = float(info.max) / 4, float(info.tiny) * 4
    values = complexes([0.0, -0.0, 1, -2, small, large, -large, np.inf, -np.inf, np.nan], dtype)
    functions = named(np, "absolute sqrt log sign isnan isinf isfinite arcsin arccos arctanh")
    functions += [lambda z: np.maximum(z, 1j), lambda z: np.fmin(z, 1j), lambda z: np.less(z, 1j)]
    check(rt, [*functions, lambda z: z / z, lambda z: z / 0], values)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@on_one_cpu()
def test_math(rt, dtype):
    ones = named(
        math,
        """acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma
        isfinite isinf isnan lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh""",
    )
    functions = [
        *(lambda a, b, f=f: f(a) for f in ones),
        *named(math, "atan2 copysign fmod hypot isclose log pow remainder"),
        lambda a, b: math.nextafter(1.5, b) > 1.5,
        lambda a, b: math.floor(a if abs(a / 2) < 1e9 else b > 0),
        lambda a, b: math.ceil(a if abs(a / 2) < 1e9 else b > 0),
        lambda a, b: math.hypot(a, b, a),
        lambda a, b: math.dist((a, b), (b, a)),
        lambda a, b: math.modf(a)[0],
        lambda a, b: math.frexp(a)[1],
        lambda a, b: math.ldexp(a, 3),
    ]
    values = samples(dtype)
    check(
        rt, functions, *crossed(values, values[::3]), ulps=64, dtype="f4" if dtype == "f4" else None
    )


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
@on_one_cpu()
def test_cmath(rt, dtype):
    functions = [
        *named(cmath, "acos cos exp isfinite isinf isnan log phase sqrt"),
        lambda z: cmath.log(z + 5, z.dtype.type(3)),
        lambda z: cmath.polar(z)[0],
        lambda z: cmath.rect(z.real, z.imag),
        lambda z: cmath.isclose(z, 1),
    ]
    check(rt, functions, samples(dtype), dtype=dtype)


@on_one_cpu()
def test_functions_of_pythons_integers(rt):
    functions = [
        math.gcd,
        lambda a, b: math.lcm(a % 1000, b),
        lambda a, b: math.isqrt(abs(int(a))),
        lambda a, b: math.factorial(b % 21),
        lambda a, b: math.comb(a % 67, b),
        lambda a, b: math.perm(a % 20, b),
        lambda a, b: math.prod((a % 100, b, 3)),
        lambda a, b: math.fsum((1e100, a, -1e100, b)),
        lambda a, b: math.trunc(int(a)),
        math.atan2,
        lambda a, b: math.ulp(a + 0.5),
        lambda a, b: pow(int(a), int(b), 1009),
        lambda a, b: pow(int(a), int(b), -(2**61 - 1)),
        lambda a, b: int(a).bit_length(),
        lambda a, b: a.bit_count(),
        lambda a, b: operator.index(b),
        lambda a, b: operator.contains((1, 2, 33), b),
    ]
    large = [2**63 - 1, 3037000499**2, 3037000499**2 - 1, -(2**62)]
    check(
        rt, functions, *crossed(np.array([0, 1, -12, 18, 66, *large]), np.array([0, 1, 2, 8, 33]))
    )


@on_one_cpu()
def test_pythons_integers_can_hash_in_64_bits(rt):
    @pxl.task("(n)->(),(),()")
    def hashed(row):
        total = 0xCBF29CE484222325
        for byte in row:
            total = (total ^ int(byte)) * 0x9E3779B97F4A7C15 & 2**64 - 1
            total ^= total >> 29
        small = int(np.uint64(row[0]))
        return total, small - 300, -1 if small > 100 else small

    rows = np.arange(200, dtype="u1").reshape(20, 10)
    got = zip(*(result.tolist() for result in rt.map(hashed)(rows)), strict=True)
    assert list(got) == [hashed.py_func(row) for row in rows]


@pytest.mark.parametrize("dtype", ["u1", "u8"])
@on_one_cpu()
def test_min_and_max_take_python_integers_beyond_a_dtype(rt, dtype):
    ends = pxl.task("(),()->(),()")(lambda a, n: (min(a, int(n)), max(int(n), a)))
    a, n = crossed(samples(dtype), np.array([-(2**40), -1, 5, 300, 2**40]))
    pairs = list(zip(a.tolist(), n.tolist(), strict=True))
    least, most = rt.map(ends)(a, n)
    assert (least.tolist(), most.tolist()) == (list(map(min, pairs)), list(map(max, pairs)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@on_one_cpu()
def test_scipy(rt, dtype):
    special = pytest.importorskip("scipy.special")
    ones = named(special, "erf erfc gammaln gamma expit logit")
    values = np.append(samples(dtype), np.array([0.5001, 0.875], dtype))
    functions = [*(lambda a, b, f=f: f(a) for f in ones), special.xlogy]
    check(rt, functions, *crossed(values, values[::3]), ulps=64)


@on_one_cpu()
def test_functions_of_numbers_work_on_rows(rt):
    @pxl.task("(n)->(n),(n),(n),(n),(n),(n)")
    def several(x):
        whole, rest = divmod(x, 0.75)
        return whole, rest, np.clip(x, -1, x[0]), x.round(1), np.isclose(x, 1), np.angle(x * 1j)

    x = np.arange(-57, 57, dtype="f4").reshape(6, 19) / 8
    wanted = zip(*map(several.py_func, x), strict=True)
    for got, rows in zip(rt.map(several)(x), wanted, strict=True):
        np.testing.assert_allclose(got, np.array(rows), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: 7 // (a + 1), "ZeroDivisionError"),
        (lambda a: np.fmod(7, a + 1), "ZeroDivisionError"),
        (lambda a: int(np.sqrt(a)), "ValueError: cannot convert NaN"),
        (lambda a: math.floor(1 / (a + 1)), "OverflowError"),
        (lambda a: round(np.float32(a) * 2.0**62), "OverflowError"),
        (lambda a: 2**a, "negative integer powers"),
        (lambda a: math.factorial(a), "negative values"),
        (lambda a: math.comb(-100 * a + 200, 20 - 20 * min(a + 1, 1)), "does not fit"),
    ],
)
@on_one_cpu()
def test_what_has_no_integer_answer_fails_its_task(rt, function, reason):
    with pytest.raises(pxl.Error, match=reason):
        rt.map(pxl.task(function))(np.int32([1, -1, 2]))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: math.sqrt(x * 1j), "use cmath"),
        (lambda x: math.sqrt(np.full(3, x)), "single numbers"),
        (lambda x: math.gcd(x, 2), "takes integers"),
        (lambda x: x << 1, "numpy has no left_shift"),
        (lambda x: np.round(x, x), "must be an integer"),
    ],
)
def test_refusals(rt, function, reason):
    with pytest.raises(pxl.BuildError, match=reason):
        rt.map(pxl.task(function))(np.float32([1, 2]))
