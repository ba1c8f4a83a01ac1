"""Random C expressions, each with a Python function that works it out as C would.

None has undefined behaviour. Each carries a bound on its size, and an operand that could overflow
a signed type is made smaller first. Every real is a small multiple of a quarter, so arithmetic on
reals is exact in whatever order a compiler does it.
"""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

State: TypeAlias = dict[str, Any]
"""The variables of one task, by name. An array is a flat list, and a record has one per field."""

INTEGERS = {"char": 8, "short": 16, "int": 32, "long": 64}
INTEGERS |= {f"u{name}": bits for name, bits in INTEGERS.items()}
REALS = ("float", "double")
KINDS = ("bool", *INTEGERS, *REALS, "int", "int", "float", "float")
REAL_BITS = 9
"""A real in a variable or an array is no larger than two to this power."""

_RANKS = ["int", "uint", "long", "ulong", "float", "double"]
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ROUNDINGS: dict[str, Callable[[float], float]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "rint": round,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
}


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    **_COMPARISONS,
}


class Value(NamedTuple):
    text: str
    kind: str
    bits: int
    """Its magnitude is at most two to this power."""
    get: Callable[[State], Any]


def bits_of(kind: str) -> int:
    return REAL_BITS if kind in REALS else INTEGERS.get(kind, 1) - is_signed(kind)


def is_signed(kind: str) -> bool:
    return kind in INTEGERS and kind[0] != "u"


def common(*kinds: str) -> str:
    return max((kind if kind in _RANKS else "int" for kind in kinds), key=_RANKS.index)


def convert(number: Any, kind: str) -> Any:
    if kind in REALS:
        return float(number)
    if kind == "bool":
        return int(number != 0)
    half = 2 ** (INTEGERS[kind] - 1) if is_signed(kind) else 0
    return (int(number) + half) % 2 ** INTEGERS[kind] - half


def literal(number: Any, kind: str = "int") -> Value:
    text = str(number) + {"uint": "u", "long": "L", "ulong": "UL", "float": "f"}.get(kind, "")
    bits = math.ceil(abs(number)).bit_length()
    return Value(f"({text})" if number < 0 else text, kind, bits, lambda state: number)


def variable(name: str, kind: str, bits: int | None = None) -> Value:
    return Value(name, kind, bits or bits_of(kind), operator.itemgetter(name))


def _bits_as(value: Value, kind: str) -> int:
    if kind in REALS:
        return value.bits
    may_wrap = not is_signed(kind) and (is_signed(value.kind) or value.kind in REALS)
    return bits_of(kind) if may_wrap else min(value.bits, bits_of(kind))


def cast(kind: str, value: Value) -> Value:
    text, bits = f"(({kind}){value.text})", _bits_as(value, kind)
    return Value(text, kind, bits, lambda state: convert(value.get(state), kind))


def binary(sign: str, left: Value, right: Value) -> Value:
    """The caller sees to it that this is defined."""
    kind = common(left.kind) if sign in ("<<", ">>") else common(left.kind, right.kind)
    a, b = _bits_as(left, kind), _bits_as(right, kind)
    bits = {"*": a + b, "/": a, ">>": a, "%": min(a, b), "<<": 64}.get(sign, max(a, b) + 1)
    result, work = "int" if sign in _COMPARISONS else kind, _OPERATORS[sign]
    if kind not in REALS:
        bits = bits_of(kind) if sign == "-" and not is_signed(kind) else min(bits, bits_of(kind))

    def get(state: State) -> Any:
        one, other = convert(left.get(state), kind), convert(right.get(state), kind)
        return convert(work(one, other), result)

    text = f"({left.text} {sign} {right.text})"
    return Value(text, result, 1 if sign in _COMPARISONS else bits, get)


def masked(value: Value, mask: int) -> Value:
    return binary("&", value, literal(mask))._replace(bits=mask.bit_length())


def logical(sign: str, left: Value, right: Value) -> Value:
    how = all if sign == "&&" else any
    text = f"({left.text} {sign} {right.text})"
    return Value(text, "int", 1, lambda state: int(how(v.get(state) for v in (left, right))))


def choice(test: Value, one: Value, other: Value) -> Value:
    kind = common(one.kind, other.kind)

    def get(state: State) -> Any:
        return convert((one if test.get(state) else other).get(state), kind)

    bits = max(_bits_as(one, kind), _bits_as(other, kind))
    return Value(f"({test.text} ? {one.text} : {other.text})", kind, bits, get)


def call(name: str, kind: str, bits: int, work: Callable[..., Any], *given: Value) -> Value:
    text = f"{name}({', '.join(value.text for value in given)})"
    return Value(
        text, kind, bits, lambda state: convert(work(*(v.get(state) for v in given)), kind)
    )


class Values:
    """Makes expressions with no effects, out of literals and whatever `leaf` gives."""

    def __init__(self, rng: random.Random, leaf: Callable[[int], Value]) -> None:
        self._rng, self._leaf = rng, leaf

    def any(self, depth: int = 2) -> Value:
        rng = self._rng
        if depth <= 0 or rng.random() < 0.15:
            return self._leaf(depth) if rng.random() < 0.85 else self._literal()
        makers: list[Callable[[int], Value]] = [self._arithmetic] * 4
        makers += [self._bitwise, self._division, self._shift, self._unary]
        makers += [self.test, self._choice, self._cast, self._builtin, self._leaf, self._leaf]
        return rng.choice(makers)(depth - 1)

    def integer(self, depth: int = 1) -> Value:
        value = self.any(depth)
        return cast(self._rng.choice(["int", "long"]), value) if value.kind in REALS else value

    def test(self, depth: int = 1) -> Value:
        rng = self._rng
        match rng.randrange(6):
            case 0 if depth > 0:
                return logical(rng.choice(["&&", "||"]), self.test(depth - 1), self.any(depth))
            case 1:
                return masked(self.integer(depth), rng.choice([1, 3, 6]))
            case 2:
                return binary("&", self.test(0), self.test(0))
        return binary(rng.choice([*_COMPARISONS]), *self._mixable(self.any(depth), self.any(0)))

    def below(self, length: Value, depth: int = 1) -> Value:
        """An index, for a `length` that is not zero."""
        index = binary("%", cast(self._rng.choice(["uint", "uchar"]), self.integer(depth)), length)
        return cast(self._rng.choice(["int", "long"]), index) if self._rng.random() < 0.5 else index

    def small(self, value: Value, bits: int) -> Value:
        if value.bits <= bits:
            return value
        if value.kind in REALS:
            top = literal(2.0**bits, value.kind)
            if self._rng.random() < 0.2:
                return call("fmod", value.kind, bits, math.fmod, value, top)
            low = literal(-(2.0**bits), value.kind)
            return call("clamp", value.kind, bits, lambda *v: sorted(v)[1], value, low, top)
        match self._rng.randrange(3):
            case 0 if bits >= 7:
                return cast("short" if bits >= 15 else "char", value)
            case 1:
                return binary("%", value, literal(2 ** min(bits, 30) - 1))
        return masked(value, 2 ** min(bits, 30) - 1)

    def fitting(self, kind: str, value: Value) -> Value:
        """What C can convert to `kind`, with a result that a variable may hold."""
        if kind in REALS:
            return self.small(value, REAL_BITS)
        if value.kind in REALS and kind not in ("bool", "int", "long"):
            return cast("int", value)
        return value

    def _mixable(self, *values: Value) -> Sequence[Value]:
        is_real = any(value.kind in REALS for value in values)
        return [self.small(value, 18) if is_real else value for value in values]

    def _literal(self) -> Value:
        rng, kind = self._rng, self._rng.choice([*_RANKS, "int", "int"])
        if kind in REALS:
            return literal(rng.randint(-40, 40) / 4, kind)
        if rng.random() < 0.2:
            return literal(rng.getrandbits(bits_of(kind)), kind)
        return literal(rng.randint(-9 if is_signed(kind) else 0, 20), kind)

    def _arithmetic(self, depth: int) -> Value:
        sign, left, right = self._rng.choice("++-*"), self.any(depth), self.any(depth)
        kind = common(left.kind, right.kind)
        if kind in REALS or is_signed(kind):
            room = 19 if kind in REALS else bits_of(kind) - 1
            bits = room // 2 if sign == "*" else room - 1
            left, right = self.small(left, bits), self.small(right, bits)
        if common(left.kind, right.kind) != kind:
            left = cast(kind, left)
        result = binary(sign, left, right)
        if kind in REALS and sign == "*":
            name = self._rng.choice([*_ROUNDINGS])
            return call(name, kind, result.bits, _ROUNDINGS[name], result)
        return result

    def _bitwise(self, depth: int) -> Value:
        return binary(self._rng.choice("&|^"), self.integer(depth), self.integer(depth))

    def _division(self, depth: int) -> Value:
        rng = self._rng
        sign, left = rng.choice("/%"), self.integer(depth)
        if rng.random() < 0.5:
            return binary(sign, left, literal(rng.choice([1, 2, 3, 7, 16, -5])))
        right = masked(self.integer(depth), 7)
        if rng.random() < 0.5:
            return choice(right, binary(sign, left, right), self.any(0) if left.bits < 9 else left)
        return binary(sign, left, binary("+", right, literal(1)))

    def _shift(self, depth: int) -> Value:
        left, count = self.integer(depth), masked(self.integer(depth), 31)
        count = count if self._rng.random() < 0.5 else literal(self._rng.randrange(12))
        if self._rng.random() < 0.5:
            return binary(">>", left, count)
        return binary("<<", cast(self._rng.choice(["uint", "ulong"]), left), count)

    def _unary(self, depth: int) -> Value:
        sign = self._rng.choice("-~!")
        value = self.integer(depth) if sign == "~" else self.small(self.any(depth), 30)
        kind = "int" if sign == "!" else common(value.kind)
        work: Any = {"-": operator.neg, "~": operator.invert, "!": operator.not_}[sign]
        bits = value.bits + (sign == "~") if kind in REALS or is_signed(kind) else bits_of(kind)
        result = call(sign, kind, 1 if sign == "!" else bits, work, value)
        return result._replace(text=f"({result.text})")

    def _choice(self, depth: int) -> Value:
        return choice(self.test(depth), *self._mixable(self.any(depth), self.any(depth)))

    def _cast(self, depth: int) -> Value:
        kind = self._rng.choice(KINDS)
        return cast(kind, self.fitting(kind, self.any(depth)))

    def _builtin(self, depth: int) -> Value:
        rng, kind = self._rng, self._rng.choice([*INTEGERS, *REALS, "float"])
        a, b = (cast(kind, self.fitting(kind, self.any(depth))) for _ in range(2))
        bits, prefix = max(a.bits, b.bits), "f" if kind in REALS else ""
        match rng.randrange(4):
            case 0 if kind in REALS:
                return call("fabs", kind, a.bits, abs, a)
            case 0:  # of the least value, some drivers' own `abs` is wrong
                a = cast(kind, self.small(a, 6))
                return call("abs", "u" + kind.removeprefix("u"), a.bits, abs, a)
            case 1 if kind not in REALS:
                ones = 2 ** INTEGERS[kind] - 1
                return call("popcount", kind, 7, lambda v: (v & ones).bit_count(), a)
            case 2:
                return call(f"{prefix}min", kind, bits, min, a, b)
        return call(f"{prefix}max", kind, bits, max, a, b)
