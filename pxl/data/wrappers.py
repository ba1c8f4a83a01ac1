"""Finds the memory or the store behind whatever the user has passed as an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.data.columns import check_no_nulls, is_immutable
from pxl.data.libraries import is_xarray, open_store, unwrap_xarray
from pxl.data.stores import Store, library_of


def unwrap(name: str, value: Any, written: bool) -> NDArray[Any] | Store:
    """The ndarray or Store for `value`. If it is `written`, that is never a mere copy of it."""
    if is_xarray(value):
        value = unwrap_xarray(name, value)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"'{name}' is a masked array, whose mask would be lost: pass {name}.filled(...)"
        )
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__cuda_array_interface__"):
        raise TypeError(f"'{name}' is in CUDA memory, which OpenCL cannot use: copy it to the host")
    if not isinstance(value, np.generic) and (store := open_store(name, value)):
        if written:
            store.check_writable()
        return store
    check_no_nulls(name, value)
    kind, needed = type(value).__name__, "a writable array" if written else "an array"
    try:
        array = _to_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(f"'{name}' must be {needed}, not a {kind} ({error})") from None
    if array.dtype.hasobject:
        raise TypeError(f"'{name}' must be an array of numbers, not a {kind}")
    if written and not is_own_memory(value, array):
        raise TypeError(
            f"'{name}' must be {needed}, not a {kind}, which cannot be changed in place: "
            "pass a numpy array"
        )
    return unwrap(name, array, written)


def is_own_memory(value: Any, array: NDArray[Any]) -> bool:
    """Whether writing to `array`, which `unwrap` gave, changes `value` and nothing else."""
    # pandas marks as read-only the memory that it would copy before a write.
    if is_immutable(value) or (library_of(type(value)) == "pandas" and not array.flags.writeable):
        return False
    # Many libraries ignore `copy=False`. But two copies cannot be in the same place.
    return not array.size or np.may_share_memory(array, _to_numpy(value))


def _to_numpy(value: Any) -> NDArray[Any]:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array: NDArray[Any] = np.asanyarray(value)
    return array
