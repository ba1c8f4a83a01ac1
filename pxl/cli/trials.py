"""Arguments for one task, for `pxl check`: the code depends on them, so compiling needs some."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import pxl
from pxl.compiler.signature import SPLIT
from pxl.functions.generic import ANY, Generic
from pxl.functions.shapes import size_of

_SIZES = (16, 256, 4096)  # a larger one is for extents such as N - 100
_MAX_GUESSES = 64


def extent_names(function: pxl.Function) -> set[str]:
    if not isinstance(function, Generic):
        return set(function.recipe.extent_names) - {"_"}
    extents = (extent for p in function.signature.parameters for extent in p.extents)
    return {name for extent in extents for name in extent.names} - {"_"}


def trial_call(
    function: pxl.Function, given: Mapping[str, int], dtypes: Mapping[str, np.dtype[Any]]
) -> tuple[pxl.Function, dict[str, Any]]:
    """A function with types, and the keywords for a call of it, with `extents` among them."""
    for size in _SIZES:
        sizes = {name: given.get(name, size) for name in extent_names(function)}
        try:
            if isinstance(function, Generic):
                return _generic_call(function, sizes, given, dtypes)
            arguments = {
                p.name: _value(p, sizes, p.element.dtype) for p in function.signature.inputs
            }
            function.infer(**arguments, tasks=1, extents=sizes)
            return function, arguments | {"tasks": 1, "extents": sizes}
        except ValueError as error:
            problem = error
    raise ValueError(f"{function.name}: {problem}; choose sizes with --extent")


def _generic_call(
    function: Generic,
    sizes: Mapping[str, int],
    given: Mapping[str, int],
    dtypes: Mapping[str, np.dtype[Any]],
) -> tuple[pxl.Function, dict[str, Any]]:
    inputs = function.signature.inputs
    inputs = tuple(p for p in inputs if p.name in dtypes or p.name not in function.defaults)
    untyped = [p.name for p in inputs if p.element is ANY and p.name not in dtypes]
    chosen = {p.name: p.element.dtype for p in inputs} | dict(dtypes)
    # An output's own length is guessed only if the body does not settle it.
    lengths = [{name: size for name, size in given.items() if name in sizes}]
    if sizes.keys() - {n for p in inputs for extent in p.extents for n in extent.names} - {*given}:
        lengths.append(dict(sizes))
    errors: list[Exception] = []
    for integers, extents in itertools.product(_subsets(untyped), lengths):
        chosen |= {name: np.dtype(np.int64 if name in integers else np.float32) for name in untyped}
        arguments = {p.name: _value(p, sizes, chosen[p.name], p is not inputs[0]) for p in inputs}
        try:
            typed, keywords = function.for_call((), arguments | {"extents": extents})
        except (pxl.BuildError, TypeError) as error:
            errors.append(error)
        else:
            return typed, keywords | {"tasks": 1}
    # Integers do nearly everywhere that reals do, so the last guess has got furthest.
    place = str(errors[-1]).partition(": ")[0]
    raise next(error for error in errors if str(error).partition(": ")[0] == place)


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    """The smallest first, and the whole last."""
    parts = (part for size in range(len(names)) for part in itertools.combinations(names, size))
    yield from itertools.islice(parts, _MAX_GUESSES)
    yield tuple(names)


def _value(
    parameter: pxl.Parameter, sizes: Mapping[str, int], dtype: Any, may_share: bool = False
) -> Any:
    if parameter.role is pxl.Role.LOCAL:
        return pxl.local(parameter.element.size)
    if may_share and parameter.element is ANY and not parameter.extents:
        # The body may need to know it, as the width of a window for one.
        return np.full((), 2, dtype)[()]
    leading = (1,) if parameter.role in SPLIT or parameter.any_shape else ()
    known = {"_": _SIZES[0], **sizes}
    row = [size_of(extent, known, f"'{parameter.name}'") for extent in parameter.extents]
    return np.zeros((*leading, *row, *parameter.element.tail), dtype)
