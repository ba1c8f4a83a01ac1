"""Fits the polynomials of `pxl.compiler.codegen.maths`, and rewrites its `coefficients.toml`.

It needs mpmath. It prints each fit's error in units of the type's largest relative rounding error,
so one unit is between half an ulp and one ulp.
"""

import decimal
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import mpmath
import numpy as np
from mpmath import asin, atan, cbrt, erf, erfc, exp, expm1, log, loggamma, pi, sin, sqrt, tan

TARGET = Path(__file__).parent.parent / "pxl/compiler/codegen/maths/coefficients.toml"
REALS = {"float": np.float32, "double": np.float64}
POINTS, ROUNDS = 240, 40
Curve = Callable[[Any], Any]


class Fit(NamedTuple):
    curve: Curve
    low: float
    high: float
    terms: int | tuple[int, int]
    """How many the polynomial has, or the numerator and the denominator."""
    weight: Curve | None = None
    """The result's relative error for each unit of error in `curve`, if not `1 / curve`."""
    pinned: bool = False
    """Whether it must be exactly 1 at zero."""


def odd(function: Curve, high: float, terms: int) -> Fit:
    """The P for which `function(x)` is `x + x**3 * P(x**2)`."""

    def curve(z: Any) -> Any:
        return (function(sqrt(z)) / sqrt(z) - 1) / z

    return Fit(curve, 0, high**2, terms, lambda z: z * sqrt(z) / function(sqrt(z)))


def fits(real: str) -> dict[str, Fit]:
    def pick(single: Any, double: Any) -> Any:
        return single if real == "float" else double

    def log_ratio(s: Any) -> Any:
        return log((2 + s) / (2 - s))

    def erf_exponent(x: Any) -> Any:
        return -log(erfc(x)) / x

    def stirling(z: Any) -> Any:
        x = 1 / sqrt(z)
        return (loggamma(x) - (x - 0.5) * log(x) + x - log(2 * pi) / 2) * x

    r, s = 0.3467, 0.3432  # a little over log(2) / 2, and over the s whose log_ratio that is
    tail = odd(log_ratio, s, pick(3, 7))
    return {
        "exp": Fit(exp, -r, r, pick(6, 12), pinned=True),
        "exp2": Fit(lambda x: 2**x, -0.5, 0.5, pick(6, 12), pinned=True),
        "expm1": Fit(
            lambda x: (expm1(x) - x) / x**2, -r, r, pick(5, 10), lambda x: x**2 / expm1(x)
        ),
        "log": pick(
            Fit(lambda f: (f - log(1 + f)) / f**2, -0.293, 0.4143, 8, lambda f: f**2 / log(1 + f)),
            tail,
        ),
        "pow": Fit(
            lambda z: (12 * tail.curve(z) - 1) / (12 * z), 0, s**2, pick(2, 7), lambda z: z**2
        ),
        "sin": odd(sin, 1.59, pick(4, 8)),
        "tan": Fit(lambda z: tan(sqrt(z)) / sqrt(z), 0, 0.64, pick((2, 3), (4, 4)), pinned=True),
        "asin": odd(asin, 0.5, pick(5, 12)),
        "atan": odd(atan, 1, pick(8, 19)),
        "sinh": odd(mpmath.sinh, 1, pick(3, 6)),
        "cbrt": Fit(cbrt, 0.35, 2.83, 5),
        "erf": pick(
            Fit(lambda z: erf(sqrt(z)) / sqrt(z), 0, 3.92**2, (6, 6)),
            Fit(erf_exponent, 0, 6, (8, 7), lambda x: x * erfc(x) / erf(x) + 1e-14),
        ),
        "erfc": Fit(
            lambda x: erfc(x) * exp(x**2), 0, pick(10.1, 27.3), pick((5, 5), (10, 11)), pinned=True
        ),
        "lgamma": Fit(lambda t: loggamma(t + 1) / (t * (t - 1)), 0, 7, pick((4, 5), (9, 10))),
        "stirling": Fit(stirling, 0, 1 / 64, pick(2, 5), lambda z: sqrt(z) / 8),
    }


def solve(matrix: Any, right: Any) -> Any:
    """Gauss-Jordan elimination, which needs no pivots for normal equations."""
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1]


def minimax(fit: Fit) -> tuple[Decimal, list[Any], list[Any]]:
    """The error, numerator and denominator, by least squares that lean on the worst points."""
    above, below = fit.terms if isinstance(fit.terms, tuple) else (fit.terms, 1)
    nodes = [(1 - mpmath.cos(pi * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]
    points = [fit.low + (fit.high - fit.low) * node for node in nodes]
    x, y, weight = (
        np.array([Decimal(str(curve(point))) for point in points])
        for curve in (lambda x: x, fit.curve, fit.weight or (lambda x: 1 / fit.curve(x)))
    )
    powers = np.column_stack([x**k for k in range(max(above, below))])
    pinned = int(fit.pinned)
    basis = np.column_stack([powers[:, pinned:above], -y[:, None] * powers[:, 1:below]])
    lean = denominator = x**0
    tries = []
    for _ in range(ROUNDS):
        weighted = basis.T * (lean * (weight / denominator) ** 2)
        found = list(solve(weighted @ basis, weighted @ (y - pinned)))
        p, q = [1] * pinned + found[: above - pinned], [1, *found[above - pinned :]]
        denominator = powers[:, :below] @ q
        errors = abs(weight * (powers[:, :above] @ p / denominator - y))
        lean = lean * errors / (lean @ errors)
        tries.append((errors.max(), p, q))
    return min(tries)


def main() -> None:
    mpmath.mp.dps = decimal.getcontext().prec = 100
    lines = ["# Written by tools/fit_maths.py. Each polynomial starts with its constant term."]
    for real, dtype in REALS.items():
        lines += ["", f"[{real}]"]
        for name, fit in fits(real).items():
            error, p, q = minimax(fit)
            print(f"{real} {name}: {float(error) / np.finfo(dtype).epsneg:.3f}")
            parts = {f"{name}_above": p, f"{name}_below": q} if len(q) > 1 else {name: p}
            for key, values in parts.items():
                lines.append(f"{key} = [{', '.join(str(dtype(float(c))) for c in values)}]")
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
