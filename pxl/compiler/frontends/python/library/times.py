"""`datetime64` and `timedelta64`, which are counts of their units. The least count is NaT."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import for_compiler, on_host, ufunc
from pxl.compiler.frontends.python.library.intrinsics import bits

_NAT = np.int64(-(2**63))
_DAY = 86_400 * 10**18
_ATTOSECONDS = {"W": 7 * _DAY, "D": _DAY, "h": _DAY // 24, "m": _DAY // 1440}
_ATTOSECONDS |= {unit: 1000**k for k, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))}
_ERA = 146_097
"""The days in 400 years, after which the calendar repeats."""
_ATTOSECONDS |= {"Y": _ERA * _DAY // 400, "M": _ERA * _DAY // 4800}
_MARCH_0 = 719_468
"""The days from 1 March of the year 0 to 1970. From March on, a leap day comes last in its year."""
_DAYS, _MONTHS = np.dtype("M8[D]"), np.dtype("M8[M]")


@on_host
def _ratio(given: Any, wanted: Any) -> tuple[int, int]:
    units = [np.datetime_data(dtype) for dtype in (given, wanted)]
    if any(unit == "generic" for unit, _ in units):
        return 1, 1
    one, other = (_ATTOSECONDS[unit] * count for unit, count in units)
    shared = math.gcd(one, other)
    return one // shared, other // shared


@on_host
def _is_by_calendar(dtype: Any) -> bool:
    return bool(dtype.kind == "M" and np.datetime_data(dtype)[0] in ("Y", "M"))


def _rescaled(count: Any, given: Any, wanted: Any) -> Any:
    times, over = _ratio(given, wanted)
    return count * times // over


def _first_day(months: Any) -> Any:
    year, month = divmod(months + (1970 * 12 - 2), 12)
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - _MARCH_0


def _month_of(days: Any) -> Any:
    """The mean month's length gives one that is at most one out."""
    era, day = divmod(days, _ERA)
    guess = day * 4800 // _ERA
    return era * 4800 + guess + (_first_day(guess + 1) <= day) - (_first_day(guess) > day)


def _count(a: Any) -> Any:
    return bits(a, np.int64)


@for_compiler
def in_units(a: Any, dtype: Any) -> Any:
    count, given = _count(a), a.dtype
    if _is_by_calendar(given) and not _is_by_calendar(dtype):
        count, given = _first_day(_rescaled(count, given, _MONTHS)), _DAYS
    elif _is_by_calendar(dtype) and not _is_by_calendar(given):
        count, given = _month_of(_rescaled(count, given, _DAYS)), _MONTHS
    count = _rescaled(count, given, dtype)
    return bits(_NAT if isnat(a) else count, dtype)


# These give counts, which then get the dtype of numpy's loop.


@ufunc("mM", "isnat", "isnan")
def isnat(a: Any) -> Any:
    return _count(a) == _NAT


@ufunc("mM", "isfinite")
def isfinite(a: Any) -> Any:
    return ~isnat(a)


@ufunc("mM", "isinf")
def isinf(a: Any) -> Any:
    return False


def _on_counts(function: Any, for_nat: Any) -> Any:
    def work(a: Any, b: Any) -> Any:
        result = function(_count(a), _count(b))
        return for_nat if isnat(a) | isnat(b) else result

    return work


for _name in ("add", "subtract", "maximum", "minimum"):
    ufunc("mM", _name)(_on_counts(getattr(np, _name), _NAT))
for _name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
    ufunc("mM", _name)(_on_counts(getattr(np, _name), np.bool_(_name == "not_equal")))


@ufunc("mM", "fmax")
def fmax(a: Any, b: Any) -> Any:
    return np.maximum(_count(a), _count(b))


@ufunc("mM", "fmin")
def fmin(a: Any, b: Any) -> Any:
    return _count(b if isnat(a) else a if isnat(b) else np.minimum(a, b))


@ufunc("m", "negative")
def negative(a: Any) -> Any:
    return -_count(a)  # NaT wraps around to itself


@ufunc("m", "absolute")
def absolute(a: Any) -> Any:
    return np.abs(_count(a))


@ufunc("m", "sign")
def sign(a: Any) -> Any:
    return np.sign(_count(a))


def _from_real(value: Any) -> Any:
    return np.int64(value) if np.abs(value) < 2.0**63 else _NAT


@ufunc("m", "multiply")
def multiply(a: Any, b: Any) -> Any:
    span, factor = (a, b) if a.dtype.kind == "m" else (b, a)
    product = _count(span) * factor
    product = _from_real(product) if factor.dtype.kind == "f" else product
    return _NAT if isnat(span) else product


@ufunc("m", "divide")
def divide(a: Any, b: Any) -> Any:
    if b.dtype.kind == "m":
        return np.nan if isnat(a) | isnat(b) else _count(a) / _count(b)
    if b.dtype.kind == "f":
        quotient = _from_real(_count(a) / b)
    else:  # towards zero, as in numpy
        quotient = np.abs(_count(a)) // np.maximum(np.abs(b), 1) * np.sign(_count(a)) * np.sign(b)
    return _NAT if isnat(a) | (b == 0) else quotient


@ufunc("m", "divmod")
def divide_with_rest(a: Any, b: Any) -> Any:
    is_lost = isnat(a) | isnat(b) | (_count(b) == 0)
    quotient, rest = np.divmod(_count(a), 1 if is_lost else _count(b))
    return 0 if is_lost else quotient, _NAT if is_lost else rest


@ufunc("m", "floor_divide")
def floor_divide(a: Any, b: Any) -> Any:
    return divide_with_rest(a, b)[0] if b.dtype.kind == "m" else divide(a, b)


@ufunc("m", "remainder")
def remainder(a: Any, b: Any) -> Any:
    return divide_with_rest(a, b)[1]
