"""Sorts keys that have no NaN, by steps that depend on how many there are but not on their values.

On a CPU each lane of a vector has a task of its own, so such steps are plain vector instructions.
The steps are those of Batcher's odd-even merge sort.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import on_host
from pxl.compiler.frontends.python.library.intrinsics import (
    exchanged,
    finished,
    is_constant,
    most,
)

_MAX_WRITTEN_OUT = 32
"""Up to so many keys are sorted in registers, with no loop."""
_MAX_LISTED = 512
"""Up to so many, the pairs come from a table, which leaves out those that are not needed."""
_MAX_MERGED = 8192
"""Beyond this, a heap's fewer steps make up for their scattered places."""


@on_host
def _pairs(n: int, wanted: tuple[int, ...] | None) -> tuple[tuple[int, int], ...]:
    """The places to put in order, one pair after another, to settle the `wanted` ones or all."""
    pairs, run = [], 1
    while run < n:
        gap = run
        while gap:
            for start in range(gap % run, n - gap, 2 * gap):
                pairs += [
                    (i, i + gap)
                    for i in range(start, min(start + gap, n - gap))
                    if i // (2 * run) == (i + gap) // (2 * run)
                ]
            gap //= 2
        run *= 2
    needed, kept = set(range(n) if wanted is None else wanted), []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return tuple(reversed(kept))


@on_host
@functools.lru_cache(maxsize=32)
def _table(n: int, wanted: tuple[int, ...] | None) -> Any:
    return np.array(_pairs(n, wanted), np.int32)


@on_host
def greatest(dtype: Any) -> Any:
    return dtype.type(np.inf if dtype.kind == "f" else np.iinfo(dtype).max)


def is_short(keys: Any) -> Any:
    """Whether they are sorted with no loop, so that other work on them should have none either."""
    return 0 < most(keys.size) <= _MAX_WRITTEN_OUT


def places(keys: Any) -> Any:
    """What to loop over, to visit each."""
    if is_short(keys) and is_constant(len(keys)):
        return tuple(range(len(keys)))
    return range(len(keys))


def in_order(keys: Any, labels: Any = None, wanted: Any = None) -> Any:
    """New arrays of the keys and their labels, by key and then by label.

    If only some places are `wanted`, the others may have anything.
    """
    n = len(keys)
    if is_short(keys):
        pairs = _pairs(most(n), wanted)
        ordered, moved = exchanged(
            pairs, _padded(keys), None if labels is None else _padded(labels)
        )
        return _as_array(ordered, n), None if labels is None else _as_array(moved, n)
    keys, labels = np.copy(keys), None if labels is None else np.copy(labels)
    if most(n) > _MAX_MERGED:
        _sort_heap(keys, labels)
    elif is_constant(n) and 0 < n <= _MAX_LISTED:
        zero = int(_hidden_zero()[0])
        for i, j in _table(n, wanted):
            _exchange(keys, labels, i, j, zero)
    else:
        _sort_merging(keys, labels)
    return finished(keys), None if labels is None else finished(labels)


def _padded(a: Any) -> Any:
    return [a[i] if i < len(a) else greatest(a.dtype) for i in range(most(len(a)))]


def _as_array(values: Any, n: Any) -> Any:
    return np.array(values)[:n]


def _is_after(keys: Any, labels: Any, i: Any, j: Any) -> Any:
    one, other = keys[i], keys[j]
    if labels is None:
        return other < one
    return (other < one) | ((other == one) & (labels[j] < labels[i]))


@on_host
@functools.cache
def _hidden_zero() -> Any:
    """Added to where a value is stored, so that the driver cannot tell it was loaded from there.

    Intel's would make `a[i] = b if c else a[i]` a masked store, which on AMD's processors makes the
    whole sort six times slower.
    """
    return np.zeros(1, np.uint8)


def _exchange(keys: Any, labels: Any, i: Any, j: Any, zero: Any = 0) -> None:
    is_swapped = _is_after(keys, labels, i, j)
    for a in (keys,) if labels is None else (keys, labels):
        one, other = a[i], a[j]
        a[i + zero] = other if is_swapped else one
        a[j] = one if is_swapped else other


def _sort_merging(keys: Any, labels: Any) -> None:
    n, run, zero = len(keys), 1, int(_hidden_zero()[0])
    while run < n:
        gap = run
        while gap > 0:
            start = gap & (run - 1)
            while start + gap < n:
                if (start ^ (start + gap)) < 2 * run:  # both are in the two runs being merged
                    for i in range(start, min(start + gap, n - gap)):
                        _exchange(keys, labels, i, i + gap, zero)
                start += 2 * gap
            gap = gap >> 1
        run *= 2


def _sort_heap(keys: Any, labels: Any) -> None:
    n = len(keys)
    for root in range(n // 2 - 1, -1, -1):
        _sift(keys, labels, root, n)
    for end in range(n - 1, 0, -1):
        _exchange(keys, labels, 0, end)
        _sift(keys, labels, 0, end)


def _sift(keys: Any, labels: Any, root: Any, end: Any) -> None:
    while 2 * root + 1 < end:
        child = 2 * root + 1
        child = child + int(_is_after(keys, labels, min(child + 1, end - 1), child))
        if not _is_after(keys, labels, child, root):
            break
        _exchange(keys, labels, child, root)
        root = child
