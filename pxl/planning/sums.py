"""A `sum` is merged as a wide total, and takes its declared type only at the end.

A wide total of reals is an array of float64. One of integers is exact: it is an array of int64
while every element is within ±2**62, so that adding two cannot wrap, and otherwise of Python ints.
That of a `min` or a `max` is an array of uint64 keys, of which the greater wins.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.codegen.geometry import Total
from pxl.compiler.signature import Parameter

EXACT = np.dtype([("low", np.uint64), ("high", np.int64)])
"""A 128-bit integer, for a total that is only a part of the whole and so must not be narrowed."""

_SAFE = 2**62
_FITS_ANY_REAL = 65504  # such a total needs no `errstate`, which takes longer than a small kernel
# These two agree with `pxl_carry` in atomics.cl.
_CARRY_BITS = 48
_NOT_A_NUMBER = 2


def wide_total(total: Total, buffer: NDArray[np.uint8]) -> NDArray[Any]:
    """One batch's total, from the `total.nbytes` of its buffer. The result is a new, flat array."""
    words, count = buffer.view(total.element.dtype), total.copies * total.size
    partials = words[:count].reshape(total.copies, total.size)
    if total.operation == "keep":
        return np.maximum.reduce(partials)  # type: ignore[no-any-return]
    if not total.carries:  # reals, or counts, which cannot come near the limit
        return np.add.reduce(partials, 0, np.float64 if words.dtype.kind == "f" else None)  # type: ignore[no-any-return]
    wide = summed(partials)
    if flags := words[count]:
        wide = wide.astype(object) + (words[count + 1 :].astype(object) << _CARRY_BITS)
        if flags & _NOT_A_NUMBER:
            wide[:] = math.nan
    return wide


def summed(parts: NDArray[Any]) -> NDArray[Any]:
    """The wide total along the first axis of `parts`."""
    if parts.dtype.kind == "i" and not _is_within(parts, _SAFE // max(len(parts), 1)):
        parts = parts.astype(object)
    return np.asarray(np.add.reduce(parts), parts.dtype)


def combined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The sum of two wide totals, which are left as they are."""
    wide: NDArray[Any] = np.maximum(first, second) if first.dtype.kind == "u" else first + second
    return wide.astype(object) if wide.dtype.kind == "i" and not _is_within(wide, _SAFE) else wide


def narrowed(declaration: object, dtype: np.dtype[Any], wide: NDArray[Any]) -> NDArray[Any]:
    """A wide total in its declared type. Raises `OverflowError` for an integer that is lost."""
    if dtype.kind == "f":
        if dtype.itemsize == 8 or (wide.size == 1 and abs(wide.item()) < _FITS_ANY_REAL):
            return wide.astype(dtype)
        with np.errstate(over="ignore"):
            return wide.astype(dtype)
    if dtype == wide.dtype:
        return wide.copy()
    if wide.dtype.kind == "O" and any(value != value for value in wide.flat):
        raise OverflowError(
            f"a value added to '{declaration}' is NaN, infinite or far too large for an integer: "
            "leave it out, or declare the sum as double"
        )
    if dtype.names:
        exact = np.empty(wide.shape, EXACT)
        exact["low"] = wide % 2**64 if wide.dtype.kind == "O" else wide
        exact["high"] = wide >> 63 >> 1
        return exact
    low = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    high = low + (1 << 8 * dtype.itemsize)
    if wide.dtype.kind == "O" or not 0 <= int(np.bitwise_or.reduce(wide, None)) < high:
        for value in map(int, wide[(wide < low) | (wide >= high)][:1]):
            remedy = "long" if value < 0 else "long or ulong" if value < 2**63 else "ulong"
            if not -(2**63) <= value < 2**64:
                remedy = "double"
            raise OverflowError(f"a total in '{declaration}' is {value}: declare it as {remedy}")
    return wide.astype(dtype)


def extreme(parameter: Parameter, dtype: np.dtype[Any], keys: NDArray[np.uint64]) -> NDArray[Any]:
    """The values of a `min` or `max` total. A key of 0 means that no task gave one."""
    is_min = parameter.combination == "min"
    if dtype.kind == "f":
        own = keys if dtype.itemsize == 8 else keys.astype(np.uint32)
        sign = own.dtype.type(1) << (8 * own.itemsize - 1)
        reals = np.where(own & sign, own ^ sign, ~own).view(f"f{own.itemsize}")
        reals[keys == 0] = -np.inf
        return narrowed(parameter, dtype, -reals if is_min else reals)
    whole = ~keys if is_min else keys
    values = whole if dtype == np.uint64 else (whole ^ np.uint64(2**63)).view(np.int64)
    identity = np.iinfo(dtype).max if is_min else np.iinfo(dtype).min
    return narrowed(parameter, dtype, np.where(keys == 0, identity, values))


def widened(exact: NDArray[Any]) -> NDArray[Any]:
    """The wide total that an array of `EXACT` holds."""
    low: NDArray[Any] = exact["low"].astype(np.int64)
    if (exact["high"] == low >> 63).all() and _is_within(low, _SAFE):
        return low
    return np.asarray(exact["low"].astype(object) + (exact["high"].astype(object) << 64), object)


def _is_within(values: NDArray[Any], limit: int) -> bool:
    # One pass settles it where nothing is negative, which is usual.
    if 0 <= np.bitwise_or.reduce(values, None) < limit:
        return True
    return bool(-limit < values.min(initial=0) and values.max(initial=0) < limit)
