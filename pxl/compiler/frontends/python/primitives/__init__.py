"""The functions that cannot be written in the task language. `library/` has those that can."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pxl.compiler.frontends.python import iterations
from pxl.compiler.frontends.python.primitives import making, networks, shaping
from pxl.compiler.frontends.python.primitives.numbers import call_ufunc, converter
from pxl.compiler.frontends.python.primitives.table import TABLE
from pxl.compiler.frontends.python.values import Primitive, describe

__all__ = ["MAKERS", "call_ufunc", "find", "making", "networks", "shaping", "why_not"]

MAKERS = (np.zeros, np.ones, np.empty, np.full, np.arange, enumerate, zip, reversed)
"""Those that are not left to the host even when all their arguments are known."""


def find(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, Primitive):
        return function.function
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        return converter(np.dtype(function))
    if getattr(function, "__name__", "") == "prange":  # Numba's
        return iterations.counted
    return TABLE.get(function) if isinstance(function, Hashable) else None


def why_not(function: Any, name: str) -> str:
    owner = type(getattr(function, "__self__", ""))
    if "random" in f"{getattr(function, '__module__', '')} {owner.__module__}":
        return f"{name} would give all tasks the same numbers: use pxl.rng(seed)"
    if not callable(function):
        return f"{describe(function)} cannot be called"
    return (
        f"{name} is not among the functions that compile: "
        "write it with those that do, or with a loop"
    )
