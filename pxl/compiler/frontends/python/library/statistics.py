"""Reductions that are made of sums and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.compiler.frontends.python.library import stands_for


@stands_for(np.mean)
def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = a.size if axis is None else a.shape[axis]
    return np.sum(a, axis, np.float64 if a.dtype.kind in "biu" else None, keepdims=keepdims) / count
