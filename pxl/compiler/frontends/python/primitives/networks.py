"""Writes out a sorting network. The library could, but would take far longer to compile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import (
    scalars,
)
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.library import intrinsics
from pxl.compiler.frontends.python.primitives.table import stands_for
from pxl.compiler.frontends.python.values import (
    Number,
    c_type,
    kind_of,
)


@stands_for(intrinsics.exchanged)
def _exchanged(
    b: Builder,
    pairs: Sequence[tuple[int, int]],
    keys: Sequence[Any],
    labels: Sequence[Any] | None = None,
) -> Any:
    given = [keys] if labels is None else [keys, labels]
    rows: list[list[ir.Node]] = [[b.held(scalars.typed(value)) for value in row] for row in given]
    for i, j in pairs:
        one, other = rows[0][i], rows[0][j]
        test = trees.op("<", other, one)
        if labels is not None:
            is_later = trees.op("<", rows[1][j], rows[1][i])
            test = b.held(
                trees.op("||", test, trees.op("&&", trees.op("==", other, one), is_later))
            )
        for row in rows:
            row[i], row[j] = (
                b.held(trees.op("?", test, row[x], row[y])) for x, y in ((j, i), (i, j))
            )
    results = [
        tuple(
            Number(kind_of(old[0]), trees.cast(c_type(kind_of(old[0]).dtype), node)) for node in row
        )
        for old, row in zip(given, rows, strict=True)
    ]
    return results[0], None if labels is None else results[1]
