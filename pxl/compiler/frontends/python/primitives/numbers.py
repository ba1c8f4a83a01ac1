"""Ufuncs, conversions, and the built-ins and intrinsics that take numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from pxl.compiler import builtins as opencl
from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import (
    arrays,
    integers,
    library,
    scalars,
    views,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.expressions import on_host
from pxl.compiler.frontends.python.library import intrinsics
from pxl.compiler.frontends.python.primitives.table import TABLE, as_dtype, stands_for
from pxl.compiler.frontends.python.values import (
    INT64,
    PYTHON_TYPES,
    UINT64,
    Array,
    DType,
    Kind,
    Number,
    Object,
    Refusal,
    Selection,
    as_number,
    bounds,
    c_type,
    fits,
    is_known,
    is_number,
    joined,
    kind_of,
)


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


@stands_for(np.astype)
def astype(b: Builder, x: Any, dtype: Any, copy: bool = True) -> Any:
    to = as_dtype(b, dtype)
    if isinstance(x, Array | Selection) and kind_of(x).dtype == to and not copy:
        return x
    if to == np.float16 and kind_of(x).dtype != to:  # elsewhere, these are kept as float32
        return arrays.elementwise(
            b, lambda v: scalars.convert(b, b.call(library.FUNCTIONS["to_half"], v), to), [x]
        )
    return arrays.elementwise(b, lambda v: scalars.convert(b, v, to, may_wrap=True), [x])


def _time(kind: type, b: Builder, value: Any, unit: Any = "generic") -> Any:
    if kind_of(value).dtype.kind not in "iumM" or not is_number(value):
        raise Refusal(f"{kind.__name__} takes one integer or one time: convert with int()")
    if unit == "generic" and kind_of(value).dtype.kind in "mM":
        return value
    return astype(b, value, on_host(kind, "NaT", b.known(unit, "a unit")).dtype)


TABLE[np.datetime64] = functools.partial(_time, np.datetime64)


@functools.cache
def converter(dtype: DType) -> Callable[..., Any]:
    kind = dtype.type

    if kind is np.timedelta64:
        return functools.partial(_time, kind)

    def convert(b: Builder, value: Any) -> Any:
        is_python = is_number(value) and kind_of(value).is_weak and kind is not np.float16
        return scalars.convert(b, value, np.dtype(kind)) if is_python else astype(b, value, kind)

    return convert


def _whole_part(b: Builder, value: Number) -> Number:
    """As in Python, and unlike `astype`, a real that no integer stands for is an error."""
    real = b.let(value).node
    limit = as_number(np.float32(2**63)).node
    is_within = trees.op(
        "&&", trees.op(">=", real, trees.op("-", limit)), trees.op("<", real, limit)
    )
    with b.when(trees.op("!", is_within)):
        b.fail("ValueError: cannot convert NaN to an integer", trees.op("==", real, real))
        b.fail("OverflowError: this real does not fit in an integer of 64 bits")
    return Number(integers.WEAK, trees.cast(c_type(INT64), real))


def _python_number(kind: type) -> Callable[..., Any]:
    def convert(b: Builder, value: Any) -> Any:
        if isinstance(value, Array) and all(size == 1 for size in value.shape):
            value = value.get([0] * len(value.shape))
        if is_number(value) and kind_of(value).dtype.kind == "c" and kind is not bool:
            raise Refusal(f"a complex number is no {kind.__name__}: take .real or abs first")
        if kind is int and isinstance(value, Number) and value.dtype.kind == "f":
            return _whole_part(b, value)
        is_integer = kind is int and is_number(value) and kind_of(value).dtype.kind == "u"
        dtype = UINT64 if is_integer and not fits(bounds(value), INT64) else PYTHON_TYPES[kind]
        return scalars.convert(b, value, Kind(dtype, True), may_wrap=True)

    return convert


TABLE.update({kind: _python_number(kind) for kind in (bool, int, float)})


def _part(value: Any, name: str) -> Any:
    return views.part(as_number(value), name)


@stands_for(complex)
def _complex(b: Builder, real: Any, imag: Any = 0.0) -> Any:
    one, other = (b.let(scalars.convert(b, part, PYTHON_TYPES[complex])) for part in (real, imag))
    x, y = _part(one, "real"), _part(other, "real")
    if kind_of(imag).dtype.kind == "c":
        x = arrays.ufunc(b, np.subtract, [x, _part(other, "imag")])
    if kind_of(real).dtype.kind == "c":
        is_alone = is_known(imag) and imag == 0  # adding that would lose the sign of a zero
        y = _part(one, "imag") if is_alone else arrays.ufunc(b, np.add, [y, _part(one, "imag")])
    pair = _pair(b, x, y)
    return attrs.evolve(pair, kind=Kind(pair.dtype, True))


@stands_for(intrinsics.pair)
def _pair(b: Builder, real: Any, imag: Any) -> Number:
    part = np.result_type(np.float32, kind_of(real).operand, kind_of(imag).operand)
    nodes = [scalars.typed(scalars.convert(b, value, part)) for value in (real, imag)]
    return Number(Kind(np.result_type(part, np.complex64)), nodes[0], nodes[1])


@stands_for(intrinsics.bits)
def _bits(b: Builder, value: Any, dtype: Any) -> Any:
    to, node = as_dtype(b, dtype), scalars.typed(value)
    if (node.type == c_type(to)) or to == np.float16:
        return Number(Kind(to), node)
    return Number(Kind(to), opencl.call(f"as_{c_type(to).name}", node))


@stands_for(intrinsics.opencl)
def _opencl(b: Builder, name: str, *values: Any) -> Any:
    nodes, dtype = [scalars.typed(value) for value in values], kind_of(values[0]).dtype
    return Number(
        Kind(dtype),
        trees.cast(
            c_type(dtype),
            opencl.call(name, *nodes) if name.isidentifier() else trees.op(name, *nodes),
        ),
    )


@stands_for(intrinsics.is_python)
def _is_python(b: Builder, value: Any) -> bool:
    return is_number(value) and kind_of(value).is_weak


@stands_for(intrinsics.is_constant)
def _is_constant(b: Builder, value: Any) -> bool:
    return is_known(value)


@stands_for(intrinsics.known)
def _known(b: Builder, value: Any, what: str) -> Any:
    return b.known(value, what)


@stands_for(intrinsics.checked)
def _checked(b: Builder, index: Any, length: Any) -> Any:
    was_trusted, b.is_trusted = b.is_trusted, False
    result, b.is_trusted = views.checked(b, views.as_index(b, index), length), was_trusted
    return result


@stands_for(intrinsics.methods)
def _methods(b: Builder, name: str, state: Any, **methods: Any) -> Object:
    return Object(name, state, methods)


@stands_for(intrinsics.task_index)
def _task_index(b: Builder) -> Number:
    return Number(integers.WEAK, ir.Name(ir.TASK), None, (0, 2**63 - 1), {ir.TASK: 1})


@stands_for(intrinsics.each)
def _each(b: Builder, function: Any, *values: Any) -> Any:
    return arrays.elementwise(b, functools.partial(b.call, function), values)


@stands_for(np.where)
def _where(b: Builder, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return b.call(np.nonzero, condition)
    x, y = (arrays.as_array(b, v) if isinstance(v, tuple | list) else v for v in (x, y))
    kind = Kind(joined(kind_of(x), kind_of(y)).dtype)
    return arrays.elementwise(
        b,
        lambda c, one, other: scalars.select(b, scalars.truth(c), one, other, kind),
        [condition, x, y],
    )


def _extreme_integer(b: Builder, name: str, one: Any, other: Any, kind: Kind) -> Any:
    """Python gives one of the two as it is, so a Python integer need not fit the other's dtype."""
    spans = bounds(one), bounds(other)
    if not all(fits(span, INT64) for span in spans) and min(spans)[0] < 0:
        wins = integers.compare("<" if name == "min" else ">", other, one)
        return scalars.select(
            b, wins, other, one, Kind(INT64 if name == "min" else UINT64, kind.is_weak)
        )
    wide = Kind(INT64 if all(fits(span, INT64) for span in spans) else UINT64, kind.is_weak)
    best = integers.extreme(
        name, one, other, kind if all(fits(span, kind.dtype) for span in spans) else wide
    )
    return scalars.convert(b, best, kind if fits(bounds(best), kind.dtype) else wide)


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
                best = _extreme_integer(b, name, best, value, kind)
            else:
                wins = arrays.ufunc(
                    b, np.less if name == "min" else np.greater, [value, best], True
                )
                best = scalars.select(b, scalars.truth(wins), value, best)
        return best

    return choose


TABLE.update({min: _extreme("min"), max: _extreme("max")})


@stands_for(abs)
def _abs(b: Builder, value: Any) -> Any:
    return arrays.ufunc(b, np.absolute, [value], is_operator=True)


@stands_for(isinstance)
def _isinstance(b: Builder, value: Any, kinds: Any) -> bool:
    model = np.empty(0) if isinstance(value, Array | Selection) else value
    if isinstance(value, Number):
        model = value.kind.operand if value.kind.is_weak else np.zeros((), value.dtype)[()]
    return bool(on_host(isinstance, model, kinds))


@stands_for(np.result_type)
def _result_type(b: Builder, *values: Any) -> Any:
    return on_host(np.result_type, *(v if is_known(v) else kind_of(v).operand for v in values))
