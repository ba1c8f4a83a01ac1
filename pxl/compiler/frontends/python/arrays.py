"""Arrays as a whole: broadcasting, element-wise work, memory, and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.python import integers, library, scalars, storage
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    Array,
    Buffer,
    DType,
    Indices,
    Iteration,
    Number,
    Record,
    Refusal,
    Selection,
    Shape,
    Size,
    as_number,
    bounds,
    c_type,
    describe,
    is_known,
    is_number,
    is_same,
    kind_of,
    spelled,
)

T = TypeVar("T")

COSTLY = 6
"""From this many operations on, an element is better stored than worked out again."""
MAX_ELEMENTS = 1 << 28
_CALL_COST = {"/": 4, "%": 4}


@attrs.frozen(eq=False)
class _NamedSelection(Selection):
    lesson: Hashable
    """The one that has it packed where it gets its name, rather than at each use."""


def deferred(b: Builder, work: Callable[..., T]) -> Callable[..., T]:
    """Wherever it is called, it has this line, and checks what this code would check."""
    here = b.at, b.path, b.is_trusted

    def run(*args: Any) -> T:
        outer = b.at, b.path, b.is_trusted
        b.at, b.path, b.is_trusted = here
        result = work(*args)
        b.at, b.path, b.is_trusted = outer
        return result

    return run


def as_array(b: Builder, value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, Iteration):
        return _of_steps(b, value)
    if isinstance(value, _NamedSelection):
        b.learn(value.lesson)
    if isinstance(value, Selection):
        return _packed(b, value)
    if isinstance(value, tuple | list | range):
        return _of_items(b, value)
    value = b.let(value)
    return Array(
        (),
        kind_of(value).dtype,
        lambda at: (
            value if isinstance(value, Record) else scalars.convert(b, value, kind_of(value).dtype)
        ),
    )


def _packed(b: Builder, selection: Selection) -> Array:
    array, mask = (b.call(np.ravel, part) for part in (selection.array, selection.mask))
    if not array.dtype.names:
        return as_array(b, b.call(library.FUNCTIONS["packed"], array, mask))
    # A task has no memory for records, so these are looked up where they are.
    places = as_array(b, b.call(np.flatnonzero, mask))
    return Array(
        places.shape,
        array.dtype,
        lambda at: array.get([places.get(at)]),
        sources=array.reads_anywhere,
    )


def _of_steps(b: Builder, steps: Iteration) -> Array:
    with b.apart(), b.loop(steps.count) as position:
        model = steps.item(position)
    if not is_number(model):
        raise Refusal("only a range or an iterator of numbers makes an array")
    dtype = kind_of(model).dtype
    array = Array((steps.count,), dtype, lambda at: scalars.convert(b, steps.item(at[0]), dtype))
    # One that is not a range may read memory, and there is no telling which.
    return array if kind_of(model).is_weak else copy(b, array)


def _of_items(b: Builder, items: Sequence[Any]) -> Array:
    if is_known(items) and len(items) > 16:
        return b.constant(np.array(items))
    parts = [as_array(b, item) for item in items]
    shape = parts[0].shape if parts else ()
    for part in parts:
        for one, other in zip((len(shape), *shape), (len(part.shape), *part.shape), strict=True):
            require_same(b, one, other, "these items have different shapes, so they make no array")
    array = allocate(
        b,
        (len(parts), *shape),
        np.result_type(*(p.dtype for p in parts)) if parts else np.dtype(float),
    )
    for position, part in enumerate(parts):
        with b.loops(shape) as at:
            assert array.put
            array.put([position, *at], part.get(at))
    return finished(array)


def result_of(array: Array) -> Any:
    """As in numpy, a result with no axes is a number."""
    return array if array.shape else array.get(())


def allocate(b: Builder, shape: Shape, dtype: DType, name: str = "") -> Array:
    """With no contents yet. A length that is only known at run time gets room for its most."""
    room = [max(bounds(size)[1], 1) for size in shape]
    if math.prod(room) > MAX_ELEMENTS:
        if is_known(shape):
            raise Refusal(
                f"an array in a task may have {MAX_ELEMENTS:,} elements, not {math.prod(room):,}"
            )
        b.compile_in(shape, "the most that this array can hold must be known before the task runs")
    if dtype.names:
        raise Refusal("a task cannot make an array of records: make one for each field")
    # The parts of a complex number are apart, so that each can be a vector.
    kind: types.Type = c_type(dtype)
    for size in reversed(room or [1]):
        kind = types.Array(kind, trees.number(size))
    parts = [b.variable(name, kind) for _ in range(2 if dtype.kind == "c" else 1)]
    return storage.stored(
        b, shape, dtype, Buffer(name), lambda at: [storage.place(v, at) for v in parts]
    )


def finished(array: Array) -> Array:
    """Once it has its first contents, which are no change to it."""
    assert array.buffer
    array.buffer.is_changed = False
    return array


def copy(b: Builder, value: Any, dtype: DType | None = None, name: str = "") -> Array:
    source = as_array(b, value)
    target = allocate(b, source.shape, dtype or source.dtype, name)
    assign(b, target, source)
    return finished(target)


def named(b: Builder, value: Any, site: Hashable, name: str) -> Any:
    """What a variable holds. An array stays unevaluated only while nothing could tell."""
    if isinstance(value, tuple | list):
        return (
            type(value)(named(b, item, (site, k), name) for k, item in enumerate(value))
            if not is_known(value)
            else value
        )
    if isinstance(value, Selection):
        return _named_selection(b, value, site, name)
    if not isinstance(value, Array) or (value.put and not value.is_scattered):  # a view
        return b.let(value, name)
    key, depth, uses = ("stored", b.path, site), b.depth + len(value.shape), set[Hashable]()
    if b.lessons.get(key) or any(at.is_changed or at.is_refilled for at, _ in value.reads):
        return copy(b, value, name=name)
    for buffer, _ in value.reads:
        buffer.readers.add(key)

    def get(at: Indices) -> Any:
        # Elements that are asked for one by one, as a sorting network does, are no repeats.
        use = tuple(at) if is_known(at) else None
        is_repeat = bool(uses) and (use is None or None in uses or use in uses)
        uses.add(use)
        if value.cost >= COSTLY and (is_repeat or b.depth > depth):
            b.learn(key)
        return value.get(at)

    return Array(
        value.shape, value.dtype, get, lambda at, new: b.learn(key), None, value.reads, value.cost
    )


def _named_selection(b: Builder, value: Selection, site: Hashable, name: str) -> Any:
    if b.lessons.get(packing := ("packed", b.path, site)):
        return as_array(b, value)
    if isinstance(value, _NamedSelection):
        return value
    array, mask = (
        named(b, Array(a.shape, a.dtype, a.get, sources=a.reads, cost=a.cost), (site, k), name)
        for k, a in enumerate((value.array, value.mask))
    )
    # Two selections are only worked on together if they have the very same mask.
    is_kept = not mask.buffer and (value.mask.put or value.mask.cost < COSTLY)
    return _NamedSelection(array, value.mask if is_kept else mask, packing)


def broadcast_shapes(b: Builder, shapes: Sequence[Shape]) -> Shape:
    result: list[Size] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        result.append(min(sizes, key=lambda size: isinstance(size, Number), default=1))
        for size in sizes:
            require_same(
                b,
                result[-1],
                size,
                f"shapes {' and '.join(map(spelled, shapes))} do not broadcast together",
            )
    return tuple(result)


def require_same(b: Builder, one: Size, other: Size, problem: str) -> None:
    if is_same(one, other):
        return
    if (test := integers.compare("==", one, other)) is False:
        raise Refusal(problem)
    if test is not True:
        b.fail(f"ValueError: {problem}", test)


def broadcast(b: Builder, array: Array, shape: Shape) -> Array:
    """To a `shape` that it is known to fit."""
    if len(array.shape) == len(shape) and all(
        (n == 1) == (m == 1) for n, m in zip(array.shape, shape, strict=True)
    ):
        return array
    source = copy(b, array) if array.cost >= COSTLY else array

    def get(at: Indices) -> Any:
        return source.get(
            [
                0 if n == 1 else i
                for n, i in zip(source.shape, at[len(at) - len(source.shape) :], strict=True)
            ]
        )

    return Array(shape, source.dtype, get, sources=source.reads_anywhere, cost=source.cost)


def elementwise(b: Builder, work: Callable[..., Any], values: Sequence[Any]) -> Any:
    """`work` on numbers, or on each element of arrays. It may give a tuple."""
    if all(is_number(value) or isinstance(value, Record) for value in values):
        return work(*values)
    masks = {value.mask for value in values if isinstance(value, Selection)}
    is_masked = len(masks) == 1 and all(is_number(v) or isinstance(v, Selection) for v in values)
    # An element that the mask leaves out may yet be worked out, which must not fail the task.
    if is_masked and not _can_fail(b, work, values):
        whole = elementwise(b, work, [v.array if isinstance(v, Selection) else v for v in values])
        if isinstance(whole, Array):
            return Selection(whole, masks.pop())
    given = [b.let(value) if is_number(value) else as_array(b, value) for value in values]
    shape = broadcast_shapes(b, [array.shape for array in given if isinstance(array, Array)])
    given = [broadcast(b, each, shape) if isinstance(each, Array) else each for each in given]
    arrays = [each for each in given if isinstance(each, Array)]
    with b.apart() as trial:
        model = work(*(stand_in(each.dtype) if isinstance(each, Array) else each for each in given))
    parts = model if isinstance(model, tuple) else (model,)
    cost = _cost([*trial, *(as_number(part).node for part in parts)]) + sum(a.cost for a in arrays)
    sources, work = frozenset().union(*(a.reads for a in arrays)), deferred(b, work)

    def result(position: int) -> Any:
        def get(at: Indices) -> Any:
            elements = [each.get(at) if isinstance(each, Array) else each for each in given]
            value = work(*elements)
            value = value[position] if isinstance(value, tuple) else value
            return scalars.convert(b, value, dtype, may_wrap=True)

        dtype = kind_of(parts[position]).dtype
        return result_of(Array(shape, dtype, get, sources=sources, cost=cost))

    return tuple(map(result, range(len(parts)))) if isinstance(model, tuple) else result(0)


def _can_fail(b: Builder, work: Callable[..., Any], values: Sequence[Any]) -> bool:
    with b.apart() as trial:
        work(*(stand_in(v.array.dtype) if isinstance(v, Selection) else v for v in values))
    return trees.contains(trees.block(*trial), ir.Fail, ir.Within)


def stand_in(dtype: DType) -> Number:
    """Some number of this dtype, for code that is only tried out."""
    node = ir.Name(ir.Variable("v", c_type(dtype)))
    return Number(kind_of(np.zeros((), dtype)[()]), node, node if dtype.kind == "c" else None)


def _cost(nodes: Sequence[ir.Node]) -> int:
    cost = 0
    for node in (inner for outer in nodes for inner in outer.walk()):
        if isinstance(node, ir.Operation):
            cost += _CALL_COST.get(node.operator, 1)
        elif isinstance(node, ir.Call | ir.Loop):
            cost += 1 if getattr(node, "name", "") in ("fabs", "min", "max", "isnan") else COSTLY
    return cost


def ufunc(b: Builder, function: np.ufunc, values: Sequence[Any], is_operator: bool = False) -> Any:
    return elementwise(b, lambda *each: scalars.apply(b, function, each, is_operator), values)


def assign(b: Builder, target: Array | Selection, value: Any) -> None:
    """`target[...] = value`, which reads all of `value` before it writes."""
    mask: Array | None = None
    if isinstance(target, _NamedSelection):  # it is a copy, which is no part of the whole array
        target = as_array(b, target)
    if isinstance(target, Selection):
        mask = target.mask
        target = target.array
        if isinstance(value, Selection) and value.mask is mask:
            value = value.array
        elif not is_number(value):
            b.call(library.FUNCTIONS["unpack"], target, _safe(b, mask, target), copy(b, value))
            return
    if target.put is None:
        raise Refusal("this array cannot be changed: give a .copy() of it a name first")
    is_one = is_number(value) or (bool(target.dtype.names) and isinstance(value, tuple | Record))
    source = (
        b.let(value) if is_one else _fitted(b, _safe(b, as_array(b, value), target), target.shape)
    )
    mask = mask and _safe(b, mask, target)
    with b.loops(target.shape, is_parallel=not target.is_scattered) as at:
        if mask is None:
            target.put(at, source if is_one else source.get(at))
        else:
            with b.when(as_number(mask.get(at)).node):
                target.put(at, source if is_one else source.get(at))


def _safe(b: Builder, source: Array, target: Array) -> Array:
    """A copy, if storing one element could change another that has yet to be read."""
    is_at_risk = any(
        buffer is target.buffer and (view is not target or target.is_scattered)
        for buffer, view in source.reads
    )
    return copy(b, source) if is_at_risk else source


def _fitted(b: Builder, source: Array, shape: Shape) -> Array:
    problem = f"{describe(source)} cannot be stored in one of shape {spelled(shape)}"
    extra = max(len(source.shape) - len(shape), 0)
    for own, size in zip(source.shape[::-1], (*shape[::-1], *[1] * extra), strict=False):
        if own != 1:
            require_same(b, own, size, problem)
    if extra:
        whole = source
        source = attrs.evolve(
            whole, shape=whole.shape[extra:], get=lambda at: whole.get([*[0] * extra, *at])
        )
    return broadcast(b, source, shape)
