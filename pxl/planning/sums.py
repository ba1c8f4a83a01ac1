"""A `sum` is merged in a wide type, and takes its declared one only at the end."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDEST = {"f": np.float64, "i": np.int64, "u": np.uint64}
"""By the kind of the declared type."""


def narrowed(declaration: str, dtype: np.dtype[Any], wide: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    if dtype.kind != "f" and (lost := narrow != wide).any():
        total = np.asarray(wide)[lost][0]
        raise OverflowError(f"a total in '{declaration}' is {total}: declare it as long or ulong")
    return narrow
