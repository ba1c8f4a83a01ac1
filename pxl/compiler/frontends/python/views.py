"""Subscripts, slices and the other views of an array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import arrays, integers, scalars
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.integers import WEAK, add, extreme, multiply, subtract
from pxl.compiler.frontends.python.values import (
    INT64,
    Array,
    Indices,
    Iteration,
    Kind,
    Number,
    Refusal,
    Selection,
    Shape,
    Size,
    as_number,
    bounds,
    describe,
    fits,
    is_known,
    is_number,
    is_same,
    kind_of,
    spelled,
)


def view(array: Array, shape: Shape, source: Callable[[Indices], Indices]) -> Array:
    """`source` gives the indices into `array` for each of the view's."""
    put = array.put
    return Array(
        shape,
        array.dtype,
        lambda at: array.get(source(at)),
        put and (lambda at, value: put(source(at), value)),
        array.buffer,
        frozenset((buffer, None) for buffer, _ in array.sources),
        array.cost,
        array.is_scattered,
        array.is_strided,
    )


def as_index(b: Builder, value: Any, what: str = "an index") -> Size:
    if not is_number(value) or kind_of(value).dtype.kind not in "biu":
        given = kind_of(value).dtype if is_number(value) else describe(value)
        raise Refusal(f"{what} must be an integer, not {given}: use int(...) or //")
    if isinstance(value, Number) and not fits(bounds(value), INT64):
        value = extreme("min", value, 2**63 - 1, value.kind)
    index: Size = b.let(scalars.convert(b, value, WEAK))
    return index


def checked(b: Builder, index: Size, length: Size) -> Size:
    """As an index from 0. The task fails unless it is within `length`."""
    (low, high), (least, most) = bounds(index), bounds(length)
    if (low >= 0 and high < least) or (b.is_trusted and not (is_known(index) and high < 0)):
        return index
    if high < 0 and (low >= -least or b.is_trusted):
        return add(index, length)  # type: ignore[no-any-return]
    size = f"of length {length}" if is_known(length) else "of that length"
    reason = f"IndexError: index {{}} is out of bounds for an axis {size}, at {b.at}"
    if not most:
        b.fail(reason.rpartition(", at")[0], detail=as_number(index).node)
        return 0
    ctype = integers.working_type(WEAK, (low, high), (least, most))
    place, limit = (trees.cast(ctype, as_number(n).node) for n in (index, length))
    within = ir.Within(place, limit, reason, low < 0)
    span = (0 if low < 0 else min(low, most - 1), most - 1 if low < 0 else min(high, most - 1))
    node = trees.cast(integers.working_type(WEAK, span), b.held(within))
    return b.let(Number(WEAK, node, None, span))  # type: ignore[no-any-return]


def _distance(start: Size, stop: Size) -> Any:
    """Zero or less if `stop` comes first, even by more than an int64 holds."""
    distance = subtract(stop, start)
    if isinstance(distance, Number) and distance.bounds is None:
        return subtract(extreme("max", stop, start), start)
    return distance


def counted(b: Builder, start: Any, stop: Any, step: Any) -> Iteration:
    """Python's `range`."""
    start, stop, step = (as_index(b, each, "a range") for each in (start, stop, step))
    if (is_zero := integers.compare("==", step, 0)) is True:
        raise Refusal("a step cannot be zero")
    if is_zero is not False:
        b.fail("ValueError: a step cannot be zero", trees.op("!", is_zero))
    is_up = integers.compare(">", step, 0)
    distance = scalars.select(b, is_up, _distance(start, stop), _distance(stop, start))
    down = subtract(0, extreme("max", step, 1 - 2**63))  # the least int64 has no opposite
    stride = extreme("max", scalars.select(b, is_up, step, down), 1)
    count = b.let(extreme("max", b.let(distance), 0))
    if stride != 1:
        later = integers.divide("/", extreme("max", subtract(count, 1), 0), stride)
        count = b.let(add(extreme("min", count, 1), later))
    low, high = (
        min(bounds(start)[0], bounds(stop)[0] + 1),
        max(bounds(start)[1], bounds(stop)[1] - 1),
    )
    if isinstance(is_up, bool):
        low, high = (
            (bounds(start)[0], bounds(stop)[1] - 1)
            if is_up
            else (bounds(stop)[0] + 1, bounds(start)[1])
        )

    def item(position: Size) -> Any:
        value = add(start, multiply(position, step))
        if not isinstance(value, Number) or low > high:
            return value
        span = (max(low, bounds(value)[0]), min(high, bounds(value)[1]))
        return attrs.evolve(
            value, node=trees.cast(integers.working_type(WEAK, span), value.node), bounds=span
        )

    return Iteration(count, item)


def _sliced(b: Builder, part: slice, length: Size) -> Iteration:
    step = 1 if part.step is None else as_index(b, part.step, "a slice's step")
    is_up = integers.compare(">", step, 0)
    least = b.let(scalars.select(b, is_up, 0, -1))
    most = b.let(add(length, least))
    given = [
        None if n is None else as_index(b, n, "the end of a slice") for n in (part.start, part.stop)
    ]

    def end(index: Size | None, if_up: Size, if_down: Size) -> Any:
        if index is None:
            return scalars.select(b, is_up, if_up, if_down)
        if is_same(index, length):
            return most
        index = b.let(scalars.select(b, integers.compare("<", index, 0), add(index, length), index))
        return b.let(extreme("max", extreme("min", index, most), least))

    steps = counted(b, end(given[0], least, most), end(given[1], most, least), step)
    # A window such as x[i : i + 5] is no longer than its ends are apart, wherever it is.
    if step == 1 and given[0] is not None and given[1] is not None and bounds(given[1])[0] >= 0:
        widest = max(bounds(subtract(given[1], given[0]))[1], 0)
        if widest < bounds(steps.count)[1]:
            return Iteration(b.let(extreme("min", steps.count, widest)), steps.item)
    return steps


def subscript(b: Builder, array: Array, key: Any) -> Array | Selection:
    """A view, which has no axes if `key` names one element."""
    parts = [
        arrays.as_array(b, p) if isinstance(p, list | tuple | Selection) else p
        for p in (key if isinstance(key, tuple) else (key,))
    ]
    if masks := [p for p in parts if isinstance(p, Array) and p.dtype == bool]:
        if len(parts) == 1 and len(masks[0].shape) == len(array.shape):
            for own, size in zip(masks[0].shape, array.shape, strict=True):
                arrays.require_same(
                    b,
                    own,
                    size,
                    f"a mask of shape {spelled(masks[0].shape)} does not fit {describe(array)}",
                )
            return Selection(array, masks[0])
        if any(len(mask.shape) != 1 for mask in masks):
            raise Refusal("a mask must have all the axes of its array, or one")
    if sum(part is ... for part in parts) > 1:
        raise Refusal("an index can have only one ...")
    given = sum(part is not None and part is not ... for part in parts)
    if given > len(array.shape):
        raise Refusal(f"{describe(array)} cannot take {given} indices")
    at = next((k for k, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * (len(array.shape) - given)
    if all(isinstance(p, slice) and p.start is p.stop is p.step is None for p in parts):
        return array
    return _subscripted(b, array, parts)


def _subscripted(b: Builder, array: Array, parts: list[Any]) -> Array:
    sizes = iter(array.shape)
    lengths = [1 if part is None else next(sizes) for part in parts]
    for k, part in enumerate(parts):
        if isinstance(part, Array) and part.dtype == bool:
            arrays.require_same(
                b, part.shape[0], lengths[k], f"this mask does not fit {describe(array)}"
            )
            parts[k] = arrays.as_array(b, b.call(np.flatnonzero, part))
    tables = {k: part for k, part in enumerate(parts) if isinstance(part, Array)}
    picked = (
        arrays.broadcast_shapes(b, [table.shape for table in tables.values()]) if tables else ()
    )
    tables = {k: arrays.broadcast(b, table, picked) for k, table in tables.items()}
    # numpy puts the axes of index arrays where those are, or first if they are not side by side.
    places = [k for k, part in enumerate(parts) if not (part is None or isinstance(part, slice))]
    first = places[0] if tables and places[-1] - places[0] < len(places) else 0
    shape: list[Size] = []
    finders: list[Callable[[Indices], Size]] = []
    start = 0
    # The library may be what asks for an element, but these indices are the user's.
    check = arrays.deferred(b, lambda index, length: checked(b, as_index(b, index), length))

    def look_up(table: Array, length: Size, at: Indices) -> Size:
        return check(table.get(at[start : start + len(picked)]), length)

    for k, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        if tables and k == first:
            start = len(shape)
            shape += picked
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            steps = _sliced(b, part, length)
            finders.append(functools.partial(_stepped, steps, len(shape)))
            shape.append(steps.count)
        elif k in tables:
            finders.append(functools.partial(look_up, tables[k], length))
        else:
            finders.append(functools.partial(_fixed, checked(b, as_index(b, part), length)))
    result = view(array, tuple(shape), lambda at: [find(at) for find in finders])
    if not tables:
        return attrs.evolve(
            result, is_strided=array.is_strided or _leaves_gaps(parts, lengths, shape)
        )
    sources = result.sources.union(*(table.reads_anywhere for table in tables.values()))
    return attrs.evolve(result, sources=sources, cost=result.cost + 3, is_scattered=True)


def _leaves_gaps(parts: list[Any], lengths: list[Size], shape: list[Size]) -> bool:
    """There are none if only the first axis that stays is cut short, and it keeps every element."""
    sizes, is_inner = iter(shape), False
    for part, length in zip(parts, lengths, strict=True):
        size = next(sizes) if part is None or isinstance(part, slice) else 1
        if is_inner and not is_same(size, length):
            return True
        if size != 1 and part.step not in (None, 1):
            return True
        is_inner = is_inner or size != 1
    return False


def _stepped(steps: Iteration, axis: int, at: Indices) -> Any:
    return steps.item(at[axis])


def _fixed(index: Size, at: Indices) -> Size:
    return index


def axis_number(b: Builder, axis: Any, rank: int) -> int:
    number = b.known(as_index(b, axis, "an axis"), "an axis")
    if not -rank <= number < rank:
        raise Refusal(f"an array with {rank} axes has no axis {number}")
    return int(number % rank)


def transposed(array: Array, order: Sequence[int]) -> Array:
    if list(order) == list(range(len(array.shape))):
        return array
    if sorted(order) != list(range(len(array.shape))):
        raise Refusal(f"{tuple(order)} are not the axes of {describe(array)}")
    shape = tuple(array.shape[k] for k in order)
    result = view(array, shape, lambda at: [at[list(order).index(k)] for k in range(len(at))])
    long = [k for k in order if array.shape[k] != 1]
    return attrs.evolve(result, is_strided=array.is_strided or long != sorted(long))


def detached(array: Array) -> Array:
    """Where numpy makes a copy. This is only copied if a store could tell the difference."""
    return Array(array.shape, array.dtype, array.get, sources=array.reads, cost=array.cost)


def reshaped(b: Builder, array: Array, shape: Shape) -> Array:
    """Always a view."""
    size = multiply(*array.shape)
    problem = f"{describe(array)} cannot take the shape {spelled(shape)}"
    if shape.count(-1) > 1:
        raise Refusal("only one length of a shape can be -1")
    if -1 in shape:
        rest = multiply(*(n for n in shape if n != -1))
        shape = tuple(
            b.let(integers.divide("/", size, extreme("max", rest, 1))) if n == -1 else n
            for n in shape
        )
    shape = tuple(extreme("max", n, 0) for n in shape)
    arrays.require_same(b, size, multiply(*shape), problem)
    if shape == array.shape:
        return array

    def source(at: Indices) -> Indices:
        flat: Any = 0
        for index, length in zip(at, shape, strict=True):
            flat = add(multiply(flat, length), index)
        indices: list[Size] = []
        for length in array.shape[:0:-1]:
            flat, length = b.let(extreme("max", flat, 0)), extreme("max", length, 1)
            indices.insert(0, integers.divide("%", flat, length))
            flat = integers.divide("/", flat, length)
        return [flat, *indices][: len(array.shape)]

    result = view(array, shape, source)
    return attrs.evolve(result, cost=result.cost + 2 * (len(array.shape) > 1))


def part_of(b: Builder, array: Array, name: str) -> Array:
    """The `real` or `imag` parts of its elements."""
    dtype, put = np.empty(0, array.dtype).real.dtype, array.put

    def get(at: Indices) -> Any:
        return part(array.get(at), name)

    def store(at: Indices, value: Any) -> None:
        old, new = as_number(array.get(at)), scalars.typed(scalars.convert(b, value, dtype))
        assert put
        put(at, attrs.evolve(old, node=new) if name == "real" else attrs.evolve(old, imag=new))

    return attrs.evolve(
        view(array, array.shape, lambda at: at), dtype=dtype, get=get, put=put and store
    )


def part(value: Any, name: str) -> Any:
    if not isinstance(value, Number):
        return getattr(value, name)
    if value.imag is None:
        return value if name == "real" else value.dtype.type(0)
    kind = Kind(np.finfo(value.dtype).dtype, value.kind.is_weak)
    return Number(kind, value.node if name == "real" else value.imag)


def field_of(array: Array, name: str) -> Array:
    if name not in (array.dtype.names or ()):
        raise Refusal(f"there is no field '{name}' in {array.dtype}")
    rank, dtype = len(array.shape), array.dtype[name]

    def put(at: Indices, value: Any) -> None:
        array.get(at[:rank]).field(name).put(at[rank:], value)

    return attrs.evolve(
        view(array, (*array.shape, *dtype.shape), lambda at: at),
        dtype=dtype.base,
        get=lambda at: array.get(at[:rank]).field(name).get(at[rank:]),
        put=put if array.buffer else None,
        is_strided=True,
    )
