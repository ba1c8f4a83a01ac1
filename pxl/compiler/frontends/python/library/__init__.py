"""numpy, `math` and their kin, written in the task language itself.

These functions are never called: they are compiled where a task uses them, as its own helpers are.
Two things differ. Their indices are not checked, so each must be sure of them. And an error shows
the user's line, not theirs. `intrinsics.py` has what they can use besides.
"""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Any] = {}
"""Those that the compiler itself calls, by name."""
METHODS: dict[str, Any] = {}
"""Of arrays, where they are not numpy's functions of the same name."""
ON_HOST: list[Any] = []
"""Plain Python, which runs while a task is being compiled."""

_STANDS_FOR: dict[Any, Any] = {}
_UFUNCS: dict[tuple[str, str], Any] = {}
_MODULES = (
    "conversions",
    "ufuncs",
    "whole_numbers",
    "complex",
    "elementwise",
    "python",
    "maths",
    "times",
    "random",
    "shapes",
    "making",
    "statistics",
    "sequences",
    "sorting",
    "algebra",
)


class Unsupported(Exception):
    """Raising this is a `BuildError`."""


def stands_for(*functions: Any) -> Callable[[F], F]:
    return _entering(_STANDS_FOR, functions)


def ufunc(kinds: str, *names: str) -> Callable[[F], F]:
    """For numbers that already have the dtypes of numpy's loop, the first of one of `kinds`."""
    return _entering(_UFUNCS, [(name, kind) for name in names for kind in kinds])


def method(name: str) -> Callable[[F], F]:
    return _entering(METHODS, [name])


def for_compiler(function: F) -> F:
    return _entering(FUNCTIONS, [function.__name__])(function)


def on_host(function: F) -> F:
    ON_HOST.append(function)
    return function


def _entering(table: dict[Any, Any], keys: Any) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.update(dict.fromkeys(keys, function))
        return function

    return enter


@functools.cache
def load() -> None:
    for name in _MODULES:
        importlib.import_module(f"{__name__}.{name}")


def implementation(function: Any) -> Any:
    return _STANDS_FOR.get(function) if isinstance(function, Hashable) else None


def ufunc_for(name: str, dtype: np.dtype[Any]) -> Any:
    return _UFUNCS.get((name, dtype.kind))


def is_own(function: types.FunctionType) -> bool:
    return function.__module__.startswith(__name__) if function.__module__ else False
