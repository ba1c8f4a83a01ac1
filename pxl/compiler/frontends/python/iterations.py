"""What a loop can go over."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from pxl.compiler.frontends.python import arrays, integers, views
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    Array,
    Iteration,
    Refusal,
    Selection,
    Size,
    describe,
    is_known,
    is_same,
)

_MAX_LISTED = 1 << 16


def listed(value: Any) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise Refusal(f"{describe(value)} has no items to go through")
    if len(items := list(itertools.islice(value, _MAX_LISTED + 1))) > _MAX_LISTED:
        raise Refusal(f"this has over {_MAX_LISTED:,} items: use range or an array")
    return items


def over(b: Builder, value: Any) -> Iteration:
    if isinstance(value, Iteration):
        return value
    if isinstance(value, range):
        return views.counted(b, value.start, value.stop, value.step)
    if isinstance(value, tuple | list) and value and all(isinstance(item, tuple) for item in value):
        return zipped(b, *(over(b, column) for column in zip(*value, strict=True)))  # type: ignore[no-any-return]
    if (
        not isinstance(value, Array | Selection | tuple | list)
        or not (array := arrays.as_array(b, value)).shape
    ):
        raise Refusal(f"{describe(value)} has no items to go through")

    def item(position: Size) -> Any:
        return arrays.result_of(views.view(array, array.shape[1:], lambda at: [position, *at]))

    return Iteration(array.shape[0], item)


def _is_written_out(value: Any) -> bool:
    return isinstance(value, tuple | list) or (
        is_known(value) and not isinstance(value, range | np.ndarray)
    )


def counted(b: Builder, *ends: Any) -> Any:
    if not 1 <= len(ends) <= 3:
        raise Refusal("range takes one to three integers")
    return views.counted(b, *((0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]))


def enumerated(b: Builder, iterable: Any, start: Any = 0) -> Any:
    if _is_written_out(iterable):
        return [(integers.add(start, k), item) for k, item in enumerate(listed(iterable))]
    steps = over(b, iterable)
    return Iteration(steps.count, lambda k: (integers.add(start, k), steps.item(k)))


def zipped(b: Builder, *iterables: Any, strict: bool = False) -> Any:
    if all(map(_is_written_out, iterables)):
        return list(zip(*map(listed, iterables), strict=False))
    each = [over(b, iterable) for iterable in iterables]
    count = each[0].count
    for steps in each[1:]:
        if strict:
            arrays.require_same(
                b, count, steps.count, "the arguments of zip have different lengths"
            )
        elif not is_same(count, steps.count):
            count = b.let(integers.extreme("min", count, steps.count))
    return Iteration(count, lambda k: tuple(steps.item(k) for steps in each))


def backwards(b: Builder, iterable: Any) -> Any:
    if _is_written_out(iterable):
        return listed(iterable)[::-1]
    steps = over(b, iterable)
    places = views.counted(b, integers.subtract(steps.count, 1), -1, -1)
    return Iteration(steps.count, lambda k: steps.item(places.item(k)))
