"""Conversions that C has not."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import for_compiler
from pxl.compiler.frontends.python.library.intrinsics import bits, uncleared


@for_compiler
def from_half_bits(half: Any) -> Any:
    wide = np.uint32(half)
    size = wide & 0x7FFF
    # A subnormal one is worked out, since a device may flush float32's to zero.
    small = bits(np.float32(size) * 2.0**-24, np.uint32)
    normal = (size << 13) + (np.uint32(224 << 23) if size >= 0x7C00 else np.uint32(112 << 23))
    return bits((small if size < 0x400 else normal) | (wide & 0x8000) << 16, np.float32)


@for_compiler
def half_bits(value: Any) -> Any:
    """Rounds to the nearest, and to even on a tie."""
    size = bits(value, np.uint32) & 0x7FFFFFFF
    small = bits(np.abs(value) + 0.5, np.uint32) - 0x3F000000
    normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13
    large = np.uint32(0x7E00) if size > 0x7F800000 else np.uint32(0x7C00)
    result = small if size < 0x38800000 else normal if size < 0x477FF000 else large
    return np.uint16(result | bits(value, np.uint32) >> 16 & 0x8000)


@for_compiler
def to_half(value: Any) -> Any:
    return from_half_bits(half_bits(np.float32(value)))


@for_compiler
def packed(values: Any, mask: Any) -> Any:
    """`values[mask]`, for one axis."""
    room, count = uncleared(len(values), values.dtype), 0
    for i in range(len(values)):
        if mask[i]:
            room[count] = values[i]
            count += 1
    return room[:count]


@for_compiler
def unpack(target: Any, mask: Any, values: Any) -> None:
    """`target[mask] = values`, for one axis."""
    if len(values) != 1 and len(values) != mask.sum():
        raise ValueError("a mask must be true as often as there are values")
    count = 0
    for i in range(len(target)):
        if mask[i]:
            target[i] = values[min(count, len(values) - 1)]
            count += 1
