"""Functions that make arrays, or give them other shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import method, stands_for


@stands_for(np.ravel)
def ravel(a: Any) -> Any:
    return np.reshape(a, -1)


@method("reshape")
def reshape(a: Any, *shape: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape)


@stands_for(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    return np.zeros(a.shape, a.dtype if dtype is None else dtype)
