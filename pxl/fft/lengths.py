"""Which lengths can be transformed, and in which passes."""

from __future__ import annotations

import itertools

import numpy as np

MAX_LENGTH = 2**20
_MAX_RADIX = 16  # more values than this do not fit in registers


def checked_length(n: int) -> int:
    """`n` as an int. Raises unless a plan of that length can be made."""
    if isinstance(n, bool) or not isinstance(n, int | np.integer):
        raise TypeError(
            f"n is the length of the transform, so it must be an int, not {type(n).__name__}"
        )
    n = int(n)
    if not 1 <= n <= MAX_LENGTH:
        raise ValueError(f"the length must be from 1 to {MAX_LENGTH}, not {n}")
    if not _is_good(n):
        better = next(filter(_is_good, itertools.count(n)))
        raise ValueError(
            f"the length {n} has a prime factor over 13: the next good length is {better}"
        )
    return n


def radices(n: int) -> list[int]:
    """The factors of a good length, one for each pass."""
    # Eight suits a CPU's vectors and registers best, unless it leaves a pass with little to do.
    radix = max(r for r in range(1, _MAX_RADIX + 1) if n % r == 0)
    if n % 8 == 0 and n != 16:
        radix = 8
    return [radix] if radix == n else [radix, *radices(n // radix)]


def _is_good(n: int) -> bool:
    for prime in (2, 3, 5, 7, 11, 13):
        while n % prime == 0:
            n //= prime
    return n == 1
