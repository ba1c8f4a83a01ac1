"""The functions that cannot be written in the task language. `library/` has those that can."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import attrs
import numpy as np

from pxl.compiler import builtins as opencl
from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import (
    arrays,
    integers,
    iterations,
    library,
    reductions,
    scalars,
    views,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.expressions import on_host
from pxl.compiler.frontends.python.library import intrinsics
from pxl.compiler.frontends.python.values import (
    PYTHON_TYPES,
    Array,
    DType,
    Indices,
    Iteration,
    Kind,
    Number,
    Object,
    Primitive,
    Refusal,
    Selection,
    Shape,
    Total,
    c_type,
    describe,
    is_known,
    is_number,
    joined,
    kind_of,
)

F = TypeVar("F", bound=Callable[..., Any])

_TABLE: dict[Any, Callable[..., Any]] = {
    range: iterations.counted,
    enumerate: iterations.enumerated,
    zip: iterations.zipped,
    reversed: iterations.backwards,
}
MAKERS = (np.zeros, np.ones, np.empty, np.full, np.arange, enumerate, zip, reversed)
"""Those that are not left to the host even when all their arguments are known."""


def find(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, Primitive):
        return function.function
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        return _converter(function)
    if getattr(function, "__name__", "") == "prange":  # Numba's
        return iterations.counted
    return _TABLE.get(function) if isinstance(function, Hashable) else None


def why_not(function: Any, name: str) -> str:
    if (
        "random"
        in f"{getattr(function, '__module__', '')}{type(getattr(function, '__self__', '')).__module__}"
    ):
        return f"{name} would give all tasks the same numbers: use pxl.rng(seed)"
    if not callable(function):
        return f"{describe(function)} cannot be called"
    return f"{name} is not among the functions that compile: write it with those that do, or with a loop"


def _stands_for(*functions: Any) -> Callable[[F], F]:
    def register(primitive: F) -> F:
        _TABLE.update(dict.fromkeys(functions, primitive))
        return primitive

    return register


def as_dtype(b: Builder, dtype: Any) -> DType:
    # Numba's types have numpy's names.
    found: DType = on_host(
        np.dtype, str(dtype) if type(dtype).__module__.startswith("numba") else dtype
    )
    return found.newbyteorder("=")


def _as_shape(b: Builder, shape: Any) -> Shape:
    sizes = [
        views.as_index(b, n, "a length")
        for n in (shape if isinstance(shape, tuple | list) else (shape,))
    ]
    for size in sizes:
        if (is_natural := integers.compare(">=", size, 0)) is not True:
            b.fail("ValueError: a length cannot be negative", is_natural or None)
    return tuple(b.let(integers.extreme("max", size, 0)) for size in sizes)


# Numbers.


def call_ufunc(
    b: Builder, ufunc: np.ufunc, *values: Any, out: Any = None, dtype: Any = None, **others: Any
) -> Any:
    if others or not ufunc.nin <= len(values) <= ufunc.nin + 1:
        raise Refusal(
            f"{ufunc.__name__} takes {ufunc.nin} arguments, and out= or dtype=, but no others"
        )
    if own := library.implementation(ufunc):
        return b.call(own, *values)
    values, out = values[: ufunc.nin], values[ufunc.nin] if len(values) > ufunc.nin else out
    result = arrays.ufunc(
        b, ufunc, values if dtype is None else [astype(b, v, dtype) for v in values]
    )
    if out is None:
        return result
    arrays.assign(b, out, result)
    return out


@_stands_for(np.astype)
def astype(b: Builder, x: Any, dtype: Any, copy: bool = True) -> Any:
    to = as_dtype(b, dtype)
    if to == np.float16 and kind_of(x).dtype != to:  # elsewhere, these are kept as float32
        return arrays.elementwise(
            b, lambda v: scalars.convert(b, b.call(library.FUNCTIONS["to_half"], v), to), [x]
        )
    return arrays.elementwise(b, lambda v: scalars.convert(b, v, to, may_wrap=True), [x])


@functools.cache
def _converter(kind: type) -> Callable[..., Any]:
    def convert(b: Builder, value: Any) -> Any:
        is_python = is_number(value) and kind_of(value).is_weak and kind is not np.float16
        return scalars.convert(b, value, np.dtype(kind)) if is_python else astype(b, value, kind)

    return convert


def _python_number(kind: type) -> Callable[..., Any]:
    def convert(b: Builder, value: Any) -> Any:
        if isinstance(value, Array) and all(size == 1 for size in value.shape):
            value = value.get([0] * len(value.shape))
        if is_number(value) and kind_of(value).dtype.kind == "c" and kind is not bool:
            raise Refusal(f"a complex number is no {kind.__name__}: take .real or abs first")
        is_huge = kind is int and is_number(value) and kind_of(value).dtype == np.uint64
        return scalars.convert(
            b, value, Kind(np.dtype("u8") if is_huge else PYTHON_TYPES[kind], True), True
        )

    return convert


_TABLE.update({kind: _python_number(kind) for kind in (bool, int, float)})


@_stands_for(complex)
def _complex(b: Builder, real: Any, imag: Any = 0.0) -> Any:
    if "c" in (kind_of(real).dtype.kind, kind_of(imag).dtype.kind):
        return arrays.ufunc(b, np.add, [real, arrays.ufunc(b, np.multiply, [imag, 1j], True)], True)
    pair = _pair(b, *(scalars.convert(b, part, np.dtype(float)) for part in (real, imag)))
    return attrs.evolve(pair, kind=Kind(pair.dtype, True))


@_stands_for(intrinsics.pair)
def _pair(b: Builder, real: Any, imag: Any) -> Number:
    part = np.result_type(np.float32, kind_of(real).operand, kind_of(imag).operand)
    nodes = [scalars.typed(scalars.convert(b, value, part)) for value in (real, imag)]
    return Number(Kind(np.result_type(part, np.complex64)), nodes[0], nodes[1])


@_stands_for(intrinsics.bits)
def _bits(b: Builder, value: Any, dtype: Any) -> Any:
    to, node = as_dtype(b, dtype), scalars.typed(value)
    if (node.type == c_type(to)) or to == np.float16:
        return Number(Kind(to), node)
    return Number(Kind(to), opencl.call(f"as_{c_type(to).name}", node))


@_stands_for(intrinsics.opencl)
def _opencl(b: Builder, name: str, *values: Any) -> Any:
    nodes, dtype = [scalars.typed(value) for value in values], kind_of(values[0]).dtype
    return Number(
        Kind(dtype),
        trees.cast(
            c_type(dtype),
            opencl.call(name, *nodes) if name.isidentifier() else trees.op(name, *nodes),
        ),
    )


@_stands_for(intrinsics.is_python)
def _is_python(b: Builder, value: Any) -> bool:
    return is_number(value) and kind_of(value).is_weak


@_stands_for(intrinsics.is_constant)
def _is_constant(b: Builder, value: Any) -> bool:
    return is_known(value)


@_stands_for(intrinsics.known)
def _known(b: Builder, value: Any, what: str) -> Any:
    return b.known(value, what)


@_stands_for(intrinsics.checked)
def _checked(b: Builder, index: Any, length: Any) -> Any:
    was_trusted, b.is_trusted = b.is_trusted, False
    result, b.is_trusted = views.checked(b, views.as_index(b, index), length), was_trusted
    return result


@_stands_for(intrinsics.methods)
def _methods(b: Builder, name: str, state: Any, **methods: Any) -> Object:
    return Object(name, state, methods)


@_stands_for(intrinsics.task_index)
def _task_index(b: Builder) -> Number:
    return Number(integers.WEAK, ir.Name(ir.TASK), None, (0, 2**63 - 1), {ir.TASK: 1})


@_stands_for(intrinsics.each)
def _each(b: Builder, function: Any, *values: Any) -> Any:
    return arrays.elementwise(b, functools.partial(b.call, function), values)


@_stands_for(np.where)
def _where(b: Builder, condition: Any, x: Any, y: Any) -> Any:
    x, y = (arrays.as_array(b, v) if isinstance(v, tuple | list) else v for v in (x, y))
    kind = Kind(joined(kind_of(x), kind_of(y)).dtype)
    return arrays.elementwise(
        b,
        lambda c, one, other: scalars.select(b, scalars.truth(c), one, other, kind),
        [condition, x, y],
    )


def _extreme(name: str) -> Callable[..., Any]:
    def choose(b: Builder, first: Any, *others: Any) -> Any:
        """As in Python, a later value wins only if it compares as better. So a first NaN stays."""
        if not others and not isinstance(first, tuple | list):
            return b.call(library.FUNCTIONS["best_of"], first, name == "min")
        best, *rest = (first, *others) if others else first
        for value in rest:
            if not (is_number(best) and is_number(value)):
                raise Refusal(f"{name} takes numbers: for arrays, use np.{name}imum")
            best, value, kind = b.let(best), b.let(value), joined(kind_of(best), kind_of(value))
            if kind.dtype.kind in "iu":
                best = scalars.convert(
                    b,
                    integers.extreme(
                        name, best, value, joined(kind, integers.WEAK if kind.is_weak else kind)
                    ),
                    kind,
                )
            else:
                wins = arrays.ufunc(
                    b, np.less if name == "min" else np.greater, [value, best], True
                )
                best = scalars.select(b, scalars.truth(wins), value, best)
        return best

    return choose


_TABLE.update({min: _extreme("min"), max: _extreme("max")})


@_stands_for(abs)
def _abs(b: Builder, value: Any) -> Any:
    return arrays.ufunc(b, np.absolute, [value], is_operator=True)


@_stands_for(isinstance)
def _isinstance(b: Builder, value: Any, kinds: Any) -> bool:
    model = np.empty(0) if isinstance(value, Array | Selection) else value
    if isinstance(value, Number):
        model = value.kind.operand if value.kind.is_weak else np.zeros((), value.dtype)[()]
    return bool(on_host(isinstance, model, kinds))


@_stands_for(np.result_type)
def _result_type(b: Builder, *values: Any) -> Any:
    return on_host(np.result_type, *(v if is_known(v) else kind_of(v).operand for v in values))


# Arrays.


@_stands_for(len)
def _len(b: Builder, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return len(value)
    if isinstance(value, Selection):
        return views.as_index(b, reductions.reduce(b, "sum", value.mask))
    return iterations.over(b, value.array if isinstance(value, Total) else value).count


@_stands_for(tuple, list)
def _tuple(b: Builder, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(value)
    steps = iterations.over(b, value)
    return tuple(steps.item(k) for k in range(b.known(steps.count, "how many items this has")))


@_stands_for(np.asarray, np.asanyarray, np.ascontiguousarray)
def _asarray(b: Builder, a: Any, dtype: Any = None) -> Any:
    if isinstance(a, Iteration):
        steps, a = (
            a,
            Array(
                (a.count,),
                np.dtype(int),
                lambda at: scalars.convert(b, steps.item(at[0]), np.dtype(int)),
            ),
        )
    array = a if isinstance(a, Selection) else arrays.result_of(arrays.as_array(b, a))
    return (
        array
        if dtype is None or as_dtype(b, dtype) == kind_of(array).dtype
        else astype(b, array, dtype)
    )


@_stands_for(np.array, np.copy)
def _array(b: Builder, a: Any, dtype: Any = None, copy: bool = True) -> Any:
    array = _asarray(b, a, dtype)
    return (
        arrays.copy(b, array)
        if isinstance(array, Array) and not isinstance(a, tuple | list)
        else array
    )


@_stands_for(np.copyto)
def _copyto(b: Builder, dst: Any, src: Any) -> None:
    arrays.assign(b, dst, src)


@_stands_for(np.full)
def _full(b: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = _asarray(b, fill_value, dtype)
    array = arrays.allocate(b, _as_shape(b, shape), kind_of(fill).dtype)
    arrays.assign(b, array, fill)
    return arrays.finished(array)


@_stands_for(np.zeros, np.empty)
def _zeros(b: Builder, shape: Any, dtype: Any = float) -> Any:
    """Even an empty one is cleared, so that no output can show another task's data."""
    return _full(b, shape, 0, dtype or float)


@_stands_for(np.ones)
def _ones(b: Builder, shape: Any, dtype: Any = float) -> Any:
    return _full(b, shape, 1, dtype or float)


@_stands_for(intrinsics.uncleared)
def _uncleared(b: Builder, shape: Any, dtype: Any) -> Any:
    return arrays.allocate(b, _as_shape(b, shape), as_dtype(b, dtype))


@_stands_for(intrinsics.generated)
def _generated(b: Builder, shape: Any, function: Any, *given: Any) -> Any:
    own = _as_shape(b, shape)
    places = [Array(own, np.dtype(int), lambda at, k=k: at[k]) for k in range(len(own))]  # type: ignore[misc]
    sources = frozenset().union(*(v.reads_anywhere for v in given if isinstance(v, Array)))
    result = arrays.elementwise(b, lambda *at: b.call(function, *given, *at), places)
    return attrs.evolve(result, sources=sources) if isinstance(result, Array) else result


@_stands_for(np.arange)
def _arange(b: Builder, *ends: Any, dtype: Any = None) -> Any:
    if any(kind_of(end).dtype.kind == "f" for end in ends):
        return b.constant(on_host(np.arange, *b.known(ends, "a range of reals"), dtype=dtype))
    return _asarray(b, iterations.counted(b, *ends), dtype)


@_stands_for(np.reshape)
def _reshape(b: Builder, a: Any, shape: Any) -> Any:
    sizes = tuple(
        views.as_index(b, n, "a length")
        for n in (shape if isinstance(shape, tuple | list) else (shape,))
    )
    return views.reshaped(b, arrays.as_array(b, a), sizes)


@_stands_for(np.transpose)
def _transpose(b: Builder, a: Any, axes: Any = None) -> Any:
    rank = len((array := arrays.as_array(b, a)).shape)
    order = range(rank)[::-1] if axes is None else [views.axis_number(b, k, rank) for k in axes]
    return arrays.result_of(views.transposed(array, order))


@_stands_for(np.broadcast_to)
def _broadcast_to(b: Builder, array: Any, shape: Any) -> Any:
    own = arrays.as_array(b, array)
    return arrays.broadcast(b, own, arrays.broadcast_shapes(b, [_as_shape(b, shape), own.shape]))


@_stands_for(np.apply_along_axis)
def _apply_along_axis(b: Builder, func1d: Any, axis: Any, arr: Any, *args: Any) -> Any:
    array = arrays.as_array(b, arr)
    at = views.axis_number(b, axis, len(array.shape))
    others = (*array.shape[:at], *array.shape[at + 1 :])
    if not others:
        return b.call(func1d, array, *args)

    def work(place: Indices) -> Array:
        line = views.view(
            array, array.shape[at : at + 1], lambda own: [*place[:at], *own, *place[at:]]
        )
        return arrays.as_array(b, b.call(func1d, line, *args))

    with b.apart(), b.loops(others) as place:
        model = work(place)
    inner = (
        model.shape
        if is_known(model.shape) or model.shape == array.shape[at : at + 1]
        else b.known(model.shape, "the shape of each result")
    )
    result = arrays.allocate(b, (*others[:at], *inner, *others[at:]), model.dtype)
    with b.loops(others, is_parallel=False) as place:
        arrays.assign(
            b, views.view(result, inner, lambda own: [*place[:at], *own, *place[at:]]), work(place)
        )
    return arrays.finished(result)


def _reduction(how: str) -> Callable[..., Any]:
    def total(
        b: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
    ) -> Any:
        return reductions.reduce(b, how, a, axis, dtype, keepdims)

    def extreme(b: Builder, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return reductions.reduce(b, how, a, axis, None, keepdims)

    return total if how in ("sum", "prod") else extreme


_TABLE.update(
    {getattr(np, how): _reduction(how) for how in "sum prod min max argmin argmax".split()}
)
_TABLE.update({np.amin: _TABLE[np.min], np.amax: _TABLE[np.max]})
