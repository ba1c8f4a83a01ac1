"""The reductions that the others are made of. Each can be shared among a team's members."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.python import arrays, integers, scalars, views
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.values import (
    FLOAT64,
    INT64,
    Array,
    DType,
    Indices,
    Kind,
    Number,
    Refusal,
    Selection,
    Size,
    as_number,
    bounds,
    c_type,
    limits,
)
from pxl.compiler.trees import cast, op

# A float32 total of more would drift further than numpy's, which adds in pairs.
_MAX_NARROW_TERMS = 4096


def reduce(
    b: Builder, how: str, value: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Any:
    """`how` is `sum`, `prod`, `min`, `max`, `argmin` or `argmax`."""
    mask = None
    if isinstance(value, Selection) and axis is None and not (keepdims or how.startswith("arg")):
        value, mask = value.array, value.mask
    array = arrays.as_array(b, value)
    rank = len(array.shape)
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = sorted({views.axis_number(b, each, rank) for each in given})
    result = array.dtype
    if how in ("sum", "prod"):
        dtype = None if array.dtype.kind == "m" else dtype  # numpy takes no unit here
        try:
            result = getattr(np, how)(np.zeros(1, array.dtype), dtype=dtype).dtype
        except TypeError:
            raise Refusal(f"numpy has no {how} for {array.dtype}") from None
    elif array.dtype.kind == "c":
        raise Refusal(f"complex numbers have no {how} here: take abs or .real first")
    elif (
        is_filled := integers.compare(">", integers.multiply(*(array.shape[k] for k in axes)), 0)
    ) is not True:
        b.fail(f"ValueError: an empty array has no {how}", is_filled or None)

    def get(at: Indices) -> Any:
        kept = iter([i for k, i in enumerate(at) if k not in axes] if keepdims else at)
        return _reduced(
            b, how, array, mask, [None if k in axes else next(kept) for k in range(rank)], result
        )

    shape = tuple(
        1 if k in axes else n for k, n in enumerate(array.shape) if keepdims or k not in axes
    )
    dtype = INT64 if how.startswith("arg") else result
    return arrays.result_of(
        Array(shape, dtype, arrays.deferred(b, get), sources=array.reads_anywhere, cost=100)
    )


def _reduced(
    b: Builder, how: str, array: Array, mask: Array | None, where: list[Size | None], dtype: DType
) -> Any:
    """Over the axes for which `where` has no index."""
    lengths = tuple(n for n, index in zip(array.shape, where, strict=True) if index is None)
    most = bounds(integers.multiply(*lengths))[1]
    total = (
        _Sum(b, dtype, most, array.dtype)
        if how == "sum"
        else _Product(b, dtype)
        if how == "prod"
        else _Extreme(b, how, dtype, most)
    )
    found = (
        b.variable("found", types.INT, trees.ZERO) if mask and isinstance(total, _Extreme) else None
    )
    # A team combines once, so only one loop can be its own: the innermost.
    is_parallel = how != "prod" and bool(lengths)
    with b.loops(lengths[:-1], False) as outer, b.loops(lengths[-1:], is_parallel) as inner:
        own = iter([*outer, *inner])
        at = [next(own) if index is None else index for index in where]
        position: Any = 0
        for index, length in zip([*outer, *inner], lengths, strict=True):
            position = integers.add(integers.multiply(position, length), index)
        with b.when(as_number(mask.get(at)).node) if mask else contextlib.nullcontext():
            total.take(as_number(b.let(scalars.convert(b, array.get(at), dtype))), position)
            if found:
                b.emit(trees.assign(found, trees.ONE))
    if found:
        b.fail(f"ValueError: an empty array has no {how}", _combined(b, "max", found))
    return total.result()


def _combined(b: Builder, how: str, *variables: ir.Variable) -> ir.Node:
    return b.held(ir.Combine(how, tuple(map(ir.Name, variables))))


class _Sum:
    def __init__(self, b: Builder, dtype: DType, most: int, given: DType) -> None:
        self._b, self._dtype, self._span = b, dtype, None
        self._ctype = (
            types.DOUBLE if dtype.kind in "fc" and most > _MAX_NARROW_TERMS else c_type(dtype)
        )
        if dtype.kind in "iu" and given.kind in "biu":
            span = (limits(given)[0] * most, limits(given)[1] * most)
            if limits(dtype)[0] <= span[0] and span[1] <= limits(dtype)[1]:
                self._span, self._ctype = span, integers.working_type(Kind(dtype), span)
        if not (self._ctype.is_real or self._span):  # so that it may wrap around
            self._ctype = types.ULONG if self._ctype.size > 4 else types.UINT
        self._parts = [
            b.variable("total", self._ctype, trees.ZERO) for _ in range(1 + (dtype.kind == "c"))
        ]
        self._has_nat = b.variable("missing", types.INT, trees.ZERO) if dtype.kind == "m" else None

    def take(self, value: Number, position: Size) -> None:
        for total, node in zip(self._parts, filter(None, (value.node, value.imag)), strict=True):
            self._b.emit(ir.Assign(ir.Name(total), "+", cast(self._ctype, node)))
        if self._has_nat:
            self._b.emit(
                ir.Assign(
                    ir.Name(self._has_nat), "|", op("==", value.node, as_number(-(2**63)).node)
                )
            )

    def result(self) -> Any:
        ctype = self._ctype if self._span else c_type(self._dtype)
        nodes = [cast(ctype, _combined(self._b, "sum", part)) for part in self._parts]
        if self._has_nat:
            nodes = [
                op(
                    "?",
                    _combined(self._b, "max", self._has_nat),
                    as_number(-(2**63)).node,
                    nodes[0],
                )
            ]
        return Number(Kind(self._dtype), nodes[0], nodes[1] if nodes[1:] else None, self._span)


class _Product:
    def __init__(self, b: Builder, dtype: DType) -> None:
        self._b, self._total = b, arrays.allocate(b, (), dtype, "product")
        arrays.assign(b, self._total, 1)

    def take(self, value: Number, position: Size) -> None:
        arrays.assign(
            self._b, self._total, scalars.apply(self._b, np.multiply, [self.result(), value])
        )

    def result(self) -> Any:
        return self._total.get(())


class _Extreme:
    """As in numpy, a NaN wins, and so does the first of equals."""

    def __init__(self, b: Builder, how: str, dtype: DType, most: int) -> None:
        self._b, self._how, self._dtype, self._most = b, how, dtype, most
        self._is_least, ctype = how.endswith("min"), types.common(c_type(dtype))
        worst: Any = (-np.inf, np.inf)[self._is_least]
        worst = (
            scalars.convert(b, worst, dtype if dtype.itemsize > 2 else FLOAT64)
            if dtype.kind == "f"
            else limits(dtype)[self._is_least]
        )
        self._best = b.variable("best", ctype, cast(ctype, as_number(worst).node))
        index_type = integers.working_type(integers.WEAK, (0, most))
        self._at = b.variable("at", index_type, trees.number(-1)) if how.startswith("arg") else None

    def take(self, value: Number, position: Size) -> None:
        best, new = ir.Name(self._best), cast(self._best.type, value.node)
        if (
            self._dtype.kind in "mM" and not self._is_least
        ):  # NaT, the least, must become the greatest
            new = self._b.held(cast(types.LONG, op("-", cast(types.ULONG, new), 1)))
        wins = op("<" if self._is_least else ">", new, best)
        if self._dtype.kind == "f":
            is_nan = op("!=", new, new)
            wins = op("||", wins, op("&&", is_nan, op("==", best, best)) if self._at else is_nan)
        if self._at:
            wins = self._b.held(wins)
            self._b.emit(
                trees.assign(
                    self._at,
                    op("?", wins, cast(self._at.type, as_number(position).node), ir.Name(self._at)),
                )
            )
        self._b.emit(trees.assign(best, op("?", wins, new, best)))

    def result(self) -> Any:
        if self._at:  # if no element beat the start, all were equal to it
            found = Number(
                Kind(INT64),
                _combined(self._b, self._how, self._best, self._at),
                None,
                (-1, max(self._most - 1, 0)),
            )
            return scalars.convert(self._b, integers.extreme("max", found, 0, found.kind), INT64)
        best = _combined(self._b, self._how, self._best)
        if self._dtype.kind in "mM" and not self._is_least:
            best = op("+", cast(types.ULONG, best), 1)
        return Number(Kind(self._dtype), cast(c_type(self._dtype), best))
