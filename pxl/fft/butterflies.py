"""Writes short transforms as straight-line C, with their constants folded in."""

from __future__ import annotations

import math
from typing import NamedTuple


class _Value(NamedTuple):
    """A complex number, as C for each part."""

    re: str
    im: str


def literal(number: float, real: str) -> str:
    """`number` as a constant of the C type `real`."""
    return repr(float(number)) + "f" * (real == "float")


def butterfly(name: str, radix: int, sign: int, real: str, vector: str) -> str:
    """The function `name(re, im)`, which transforms `radix` vectors in place, lane by lane."""
    writer = _Writer(sign, real, vector)
    values = [writer.let(f"re[{k}]", f"im[{k}]") for k in range(radix)]
    stores = [f"re[{k}] = {v.re}; im[{k}] = {v.im};" for k, v in enumerate(writer.dft(values))]
    body = "".join(f"    {line}\n" for line in (*writer.lines, *stores))
    return f"PXL_INLINE void {name}({vector} *re, {vector} *im) {{\n{body}}}\n"


class _Writer:
    def __init__(self, sign: int, real: str, vector: str) -> None:
        self._sign, self._real, self._vector = sign, real, vector
        self.lines: list[str] = []

    def let(self, re: str, im: str) -> _Value:
        value = _Value(f"re{len(self.lines)}", f"im{len(self.lines)}")
        self.lines.append(f"const {self._vector} {value.re} = {re}, {value.im} = {im};")
        return value

    def dft(self, values: list[_Value]) -> list[_Value]:
        n = len(values)
        if n == 1:
            return values
        if n == 2:
            return self._sum_and_difference(*values)
        ways = next(factor for factor in (4, *range(2, n + 1)) if n % factor == 0)
        if ways == n and n % 2:
            return self._odd_prime(values)
        ways = min(ways, n // 2)
        parts = [self.dft(values[start::ways]) for start in range(ways)]
        columns = [
            self.dft([self._turn(part[k], k * index, n) for index, part in enumerate(parts)])
            for k in range(n // ways)
        ]
        return [column[row] for row in range(ways) for column in columns]

    def _odd_prime(self, values: list[_Value]) -> list[_Value]:
        """Outputs k and n - k share their products, as do inputs j and n - j."""
        n, first = len(values), values[0]
        half = range(1, n // 2 + 1)
        pairs = [self._sum_and_difference(values[j], values[-j]) for j in half]
        sums, differences = [first, *(p[0] for p in pairs)], [p[1] for p in pairs]
        result = [self._mix([1.0] * len(sums), sums)] * n
        for k in half:
            angles = [self._angle(j * k, n) for j in half]
            even = self._mix([1.0, *map(math.cos, angles)], sums)
            odd = self._mix([*map(math.sin, angles)], differences)
            result[k], result[-k] = self._sum_and_difference(even, self.let(f"-{odd.im}", odd.re))
        return result

    def _turn(self, value: _Value, k: int, n: int) -> _Value:
        """`value` times the k-th of the n-th roots of unity."""
        if k % n == 0:
            return value
        angle = self._angle(k, n)
        if 4 * k % n == 0:
            return self._quarter_turn(value, 4 * k // n * self._sign % 4)
        return self._mix([math.cos(angle), math.sin(angle)], [value, self._quarter_turn(value, 1)])

    def _quarter_turn(self, value: _Value, times: int) -> _Value:
        for _ in range(times):
            value = self.let(f"-{value.im}", value.re)
        return value

    def _angle(self, k: int, n: int) -> float:
        return self._sign * math.tau * (k % n) / n

    def _sum_and_difference(self, a: _Value, b: _Value) -> list[_Value]:
        return [self.let(f"{a.re} {op} {b.re}", f"{a.im} {op} {b.im}") for op in "+-"]

    def _mix(self, weights: list[float], values: list[_Value]) -> _Value:
        factors = ["" if w == 1 else f"{literal(w, self._real)} * " for w in weights]
        terms = list(zip(factors, values, strict=True))
        return self.let(
            " + ".join(f + v.re for f, v in terms), " + ".join(f + v.im for f, v in terms)
        )
