"""Maths functions on vectors, for where a CPU driver's own are slow.

Each `NAME.cl` here defines `pxl_NAME`, within the error that OpenCL allows the built-in `NAME`, or
else a helper. A lane's result never depends on the other lanes. They rely on the order of their
roundings, so they must not be built with options that relax arithmetic.

A file is a template for both `float` and `double`, with these forms:

- `$real`, `$reals`, `$ints` and the other names in `_WORDS`
- `$pick(a, b)`, which is `a` for `float` and `b` for `double`
- `$poly(name, x)`, a polynomial from `coefficients.toml` at the variable `x`
- `#if FLOAT` or `#if DOUBLE`, with an optional `#else`, and `#endif`, which do not nest
"""

import functools
import re
import string
import tomllib
from collections.abc import Collection
from importlib import resources

# Those that are at least 1.2 times as fast as PoCL's built-in, and then as Intel's.
_FASTER = frozenset(
    "acos asin atan atan2 cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fmod hypot lgamma log "
    "log10 log1p log2 pow rint round sin sinh tan tanh trunc".split()
)
_FASTER_THAN_INTEL = {
    "float": frozenset(
        "acos asin atan2 erf erfc exp exp2 expm1 hypot lgamma log10 log1p log2 pow round "
        "tanh".split()
    ),
    "double": frozenset("asin atan2 cosh exp2 expm1 hypot lgamma round tanh".split()),
}

# `digits` counts the stored bits of a significand. Adding `rounder` to a small number rounds it to
# an integer, and leaves that integer in the low bits of the sum.
_WORDS = {
    "real": ("float", "double"),
    "reals": ("pxl_floats", "pxl_doubles"),
    "ints": ("pxl_ints", "pxl_longs"),
    "uints": ("pxl_uints", "pxl_ulongs"),
    "digits": ("23", "52"),
    "bias": ("127", "1023"),
    "sign": ("0x80000000u", "0x8000000000000000ul"),
    "rounder": ("0x1.8p23f", "0x1.8p52"),
    "smallest": ("FLT_MIN", "DBL_MIN"),
    "largest": ("FLT_MAX", "DBL_MAX"),
    "pi": ("M_PI_F", "M_PI"),
    "log2e": ("M_LOG2E_F", "M_LOG2E"),
    "ln2": ("M_LN2_F", "M_LN2"),
    # The high part is short enough for its product with any exponent to be exact.
    "ln2_high": ("0x1.62e4p-1f", "0x1.62e42fefa38p-1"),
    "ln2_low": ("1.4286068e-6f", "5.497923018708371e-14"),
}

# `a * b + c` is fused where the CPU can do that, and is right either way. `fma` is exact, but very
# slow in software, so it is only used under this macro.
_FMA = """\
#if !defined(PXL_FMA) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
#define PXL_FMA 1
#endif
"""


def supplied(name: str, real: str, intel: bool) -> bool:
    """Whether `pxl_NAME` should replace the driver's built-in `name` for vectors of `real`."""
    return real in _WORDS["real"] and name in (_FASTER_THAN_INTEL[real] if intel else _FASTER)


def source(used: Collection[tuple[str, str]]) -> str:
    """The OpenCL C for these pairs of name and real type, each after the helpers that it calls."""
    texts: dict[tuple[str, str], str] = {}

    def add(name: str, real: str) -> None:
        if (name, real) not in texts:
            text = _expand(name, real)
            for callee in re.findall(r"\bpxl_(\w+)\(", text):
                if callee not in (name, "any"):
                    add(callee, real)
            texts[name, real] = text

    for pair in sorted(used):
        add(*pair)
    code = "".join(texts.values())
    return _FMA + code if "PXL_FMA" in code else code


@functools.cache
def _expand(name: str, real: str) -> str:
    side = _WORDS["real"].index(real)
    text = re.sub(r"(?m)^ *//.*\n", "", _read(f"{name}.cl"))
    text = re.sub(
        r"(?s)#if (FLOAT|DOUBLE)\n(.*?)(?:#else\n(.*?))?#endif\n",
        lambda m: m[2] if m[1] == real.upper() else m[3] or "",
        text,
    )
    text = re.sub(r"\$pick\((.*?), (.*?)\)", lambda m: m[side + 1], text)
    text = re.sub(r"\$poly\((\w+), (\w+)\)", lambda m: _polynomial(m[1], m[2], real), text)
    return string.Template(text).substitute({word: both[side] for word, both in _WORDS.items()})


def _polynomial(name: str, x: str, real: str) -> str:
    """Horner's rule, but with the odd and even terms of a long tail side by side, for latency."""

    def horner(terms: list[str], x: str) -> str:
        return functools.reduce(lambda total, term: f"({total} * {x} + {term})", terms[::-1])

    terms = [f"{value!r}{'f' * (real == 'float')}" for value in _coefficients()[real][name]]
    if len(terms) > 6:
        terms[2:] = [horner([horner(terms[first::2], f"({x} * {x})") for first in (2, 3)], x)]
    return horner(terms, x)


@functools.cache
def _coefficients() -> dict[str, dict[str, list[float]]]:
    return tomllib.loads(_read("coefficients.toml"))


def _read(name: str) -> str:
    return (resources.files(__name__) / name).read_text("utf-8")
