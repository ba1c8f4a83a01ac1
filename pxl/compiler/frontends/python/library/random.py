"""Random numbers: a stream for each task, from the generator xoshiro128++.

It takes only 32-bit additions, shifts and exclusive ors, so that a vector of tasks draws at once.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import Unsupported, stands_for
from pxl.compiler.frontends.python.library.intrinsics import (
    methods,
    opencl,
    task_index,
    uncleared,
)

_ROUNDS = 6
"""After three, each bit of the seed and the index has changed about half of the state's."""


def rng(seed: int | np.integer[Any]) -> np.random.Generator:
    """In a task: its own stream of random numbers, which `seed` and `task_index()` fix.

    It has `random`, `standard_normal`, `integers`, `normal`, `uniform` and `exponential`, which
    take what numpy's do. How the run is batched, and on what device, changes nothing but rounding.

    In plain Python, as under a debugger, it is one of numpy's generators, and gives other numbers.
    """
    return np.random.default_rng(int(seed) % 2**64)


def _rotated(word: Any, count: int) -> Any:
    return opencl("rotate", word, np.uint32(count))


def _halves(value: Any) -> Any:
    wide = _wrapped(value)
    return np.uint32(wide), np.uint32(wide >> 32)


def _wrapped(value: Any) -> Any:
    """Modulo 2 ** 64."""
    return np.uint64(int(value) & 2**64 - 1)


@stands_for(rng)
def seeded(seed: Any) -> Any:
    if (
        seed is None
        or isinstance(seed, (np.ndarray, tuple, list))
        or np.result_type(seed).kind not in "iu"
    ):
        raise Unsupported("pxl.rng takes one integer as its seed")
    (a, b), (c, d) = _halves(seed), _halves(task_index())
    # ChaCha's quarter round is one to one, so no two streams start alike. It gives all zeros, which
    # the generator would never leave, only for all zeros; and the top bit of `d` is now set.
    a, b, c, d = a ^ 0x243F6A88, b ^ 0x13198A2E, c ^ 0x03707344, d ^ 0x85A308D3
    for _ in range(_ROUNDS):
        for one, other in ((16, 12), (8, 7)):
            a = a + b
            d = _rotated(d ^ a, one)
            c = c + d
            b = _rotated(b ^ c, other)
    state = uncleared(4, np.uint32)
    state[0], state[1], state[2], state[3] = a, b, c, d
    return methods(
        "random generator",
        state,
        random=random,
        standard_normal=standard_normal,
        integers=integers,
        normal=normal,
        uniform=uniform,
        exponential=exponential,
    )


def _word(state: Any) -> Any:
    a, b, c, d = state[0], state[1], state[2] ^ state[0], state[3] ^ state[1]
    result = _rotated(a + (d ^ b), 7) + a
    state[0], state[1], state[2], state[3] = a ^ d, b ^ c, c ^ b << 9, _rotated(d, 11)
    return result


def _long_word(state: Any) -> Any:
    high = np.uint64(_word(state))
    return high << 32 | _word(state)


def _drawn(draw: Any, size: Any, dtype: Any, *given: Any) -> Any:
    """One `draw(*given)`, or an array of them if there is a `size` or some of those are arrays."""
    shape = size
    for value in given:
        if size is None and isinstance(value, (np.ndarray, tuple, list)):
            array = np.asarray(value)
            shape = array.shape if shape is None else (np.broadcast_to(0, shape) + array).shape
    if shape is None:
        return draw(*given)
    result = uncleared(shape, dtype)
    flat = np.ravel(result)
    parts = [_spread(value, result.shape) for value in given]
    for i in range(len(flat)):
        flat[i] = draw(*[part[i] if isinstance(part, np.ndarray) else part for part in parts])
    return result


def _spread(value: Any, shape: Any) -> Any:
    is_array = isinstance(value, (np.ndarray, tuple, list))
    return np.ravel(np.broadcast_to(value, shape)) if is_array else value


def _reals(draw: Any, state: Any, size: Any, dtype: Any, out: Any) -> Any:
    """`draw` gives one, or an array of a shape."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise Unsupported("random reals are float32 or float64: convert them with astype")
    is_single = np.dtype(dtype) == np.float32
    if out is None:
        result = draw(state, is_single, size)
        return float(result) if size is None and not is_single else result
    if out.dtype != dtype:
        raise Unsupported("out= must have the dtype that is asked for: pass dtype= too")
    np.copyto(out, draw(state, is_single, out.shape if size is None else size))
    return out


def _unit(state: Any, is_single: bool) -> Any:
    """From 0 up to 1, with all the bits that the dtype has there."""
    if is_single:
        return np.float32(np.int32(_word(state) >> 8)) * 2.0**-24
    high = np.float64(np.int32(_word(state) >> 5))
    return (high * 2.0**26 + np.int32(_word(state) >> 6)) * 2.0**-53


def _exponential(state: Any, is_single: bool) -> Any:
    if is_single:  # 31 bits, since the smallest values make the tail
        return np.abs(np.log((np.float32(np.int32(_word(state) >> 1)) + 0.5) * 2.0**-31))
    return np.abs(np.log(1 - _unit(state, False)))


def _polar(state: Any, is_single: bool) -> Any:
    """Box and Muller's method, which rejects nothing and so keeps a vector's tasks in step."""
    return np.sqrt(2 * _exponential(state, is_single)), 2 * math.pi * _unit(state, is_single)


def _normals(state: Any, is_single: bool, size: Any = None) -> Any:
    if size is None:
        radius, angle = _polar(state, is_single)
        return radius * np.cos(angle)
    result = uncleared(size, np.float32 if is_single else np.float64)
    flat = np.ravel(result)
    for i in range(len(flat) // 2):
        radius, angle = _polar(state, is_single)
        flat[2 * i], flat[2 * i + 1] = radius * np.cos(angle), radius * np.sin(angle)
    if len(flat) % 2:
        radius, angle = _polar(state, is_single)
        flat[len(flat) - 1] = radius * np.cos(angle)
    return result


def _units(state: Any, is_single: bool, size: Any) -> Any:
    return _drawn(lambda: _unit(state, is_single), size, np.float32 if is_single else np.float64)


def random(state: Any, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    return _reals(_units, state, size, dtype, out)


def standard_normal(state: Any, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    return _reals(_normals, state, size, dtype, out)


def _checked_scale(scale: Any) -> Any:
    if scale < 0:
        raise ValueError("scale < 0")
    return float(scale)


def normal(state: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    def draw(mean: Any, spread: Any) -> Any:
        return float(mean) + _checked_scale(spread) * float(_normals(state, False))

    return _drawn(draw, size, np.float64, loc, scale)


def uniform(state: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    def draw(start: Any, stop: Any) -> Any:
        return float(start) + (float(stop) - float(start)) * float(_unit(state, False))

    return _drawn(draw, size, np.float64, low, high)


def exponential(state: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def draw(mean: Any) -> Any:
        return _checked_scale(mean) * float(_exponential(state, False))

    return _drawn(draw, size, np.float64, scale)


def _up_to(state: Any, most: Any, draw: Any) -> Any:
    """Lemire's method: the high half of a product, drawn again in the few cases that bias it."""
    count, word = most + 1, draw(state)
    if word * count < count:
        biased = -count % np.maximum(count, 1)
        while word * count < biased:
            word = draw(state)
    return word if count == 0 else opencl("mul_hi", word, count)


def integers(
    state: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    own = np.dtype(dtype)
    if own.kind not in "biu":
        raise Unsupported("integers needs the dtype of an integer or a bool")
    least, most = (0, 1) if own.kind == "b" else (np.iinfo(own).min, np.iinfo(own).max)

    def draw(first: Any, end: Any) -> Any:
        first, end = int(first), int(end)
        last = end if endpoint else end - 1
        if first > end if endpoint else first >= end:
            raise ValueError("low >= high")
        if (first < least) | (last > most):
            raise ValueError("low or high is out of bounds for the dtype")
        start = _wrapped(first)
        span = _wrapped(last) - start
        if span < 2**32:
            offset = np.uint64(_up_to(state, np.uint32(span), _word))
        else:
            offset = _up_to(state, span, _long_word)
        # The minimum changes nothing, but shows that an index made of this needs no check.
        return np.astype(start + np.minimum(offset, span), own)

    return _drawn(draw, size, own, *((0, low) if high is None else (low, high)))
