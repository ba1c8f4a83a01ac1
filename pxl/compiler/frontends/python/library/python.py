"""Python's built-ins, and `math`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import stands_for
from pxl.compiler.frontends.python.library.intrinsics import opencl


def real(x: Any) -> Any:
    """`math` works in its argument's precision."""
    return np.float32(x) if np.result_type(x) in (np.float16, np.float32) else np.float64(x)


def result(y: Any) -> Any:
    return float(y) if y.dtype == np.float64 else y


def _through(name: str) -> Any:
    def function(x: Any) -> Any:
        return result(opencl(name, real(x)))

    return function


for _name in "exp log sqrt tanh sin cos".split():
    stands_for(getattr(math, _name))(_through(_name))


@stands_for(all)
def all_of(items: Any) -> Any:
    found = True
    for item in items:
        found = found & bool(item)
    return found


@stands_for(any)
def any_of(items: Any) -> Any:
    found = False
    for item in items:
        found = found | bool(item)
    return found
