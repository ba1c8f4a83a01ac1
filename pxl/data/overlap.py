"""Whether two arrays are views of the same data, in memory, in a file or on a device."""

from __future__ import annotations

import math
import mmap
import types
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from pxl.data.arrays import Resident, address
from pxl.data.ragged import Ragged
from pxl.data.stores import Store, file_identity

_EFFORT = 100_000
_ALL = 2**63


def footprint(array: NDArray[Any] | Store | Resident | Ragged) -> tuple[Hashable, int, int]:
    """The space that `array` lies in, and the bytes of it from its lowest to past its highest.

    Two arrays can only overlap if their spaces are equal and their bounds cross. The space of
    ordinary memory is None. An empty array has equal bounds.
    """
    if isinstance(array, np.ndarray):
        if array.flags.forc:
            low = address(array)
            high = low + array.nbytes
        else:
            low, high = byte_bounds(array)
        if array.base is None or not (mapping := _mapping(array)):
            return None, low, high
        return mapping[0], low + mapping[1], high + mapping[1]
    if isinstance(array, Resident):
        size = array.dtype.itemsize
        return array.buffer, array.offset * size, (array.offset + array.size) * size
    if isinstance(array, Ragged):
        return footprint(array.values)
    # A store has no addresses, and any view of it counts as all of it.
    return array.identity, 0, _ALL if math.prod(array.shape) else 0


def is_in_memory(array: NDArray[Any] | Store) -> bool:
    """Whether reading it never has to wait for a disk, or for another library."""
    return isinstance(array, np.ndarray) and (array.base is None or not _mapping(array))


def is_same_memory(first: Any, second: Any) -> bool | None:
    """True for the very same items in the same order, None for separate memory, else False."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if first.base is None and second.base is None and first is not second:
            return None
        if np.may_share_memory(first, second):
            return _compare(first, second)
        if first.base is None or second.base is None:
            return None
        if (one := _mapping(first)) and (two := _mapping(second)) and one[0] == two[0]:
            return _compare(first, _moved(second, two[1] - one[1]))
        return None
    if type(first) is Resident and (type(second) is not Resident or first.buffer != second.buffer):
        return None
    if type(first) is Ragged or type(second) is Ragged:
        return is_same_memory(*(a.values if type(a) is Ragged else a for a in (first, second)))
    (space, low, high), other = footprint(first), footprint(second)
    if type(space) is not type(other[0]) or space != other[0]:
        return None
    if max(low, other[1]) >= min(high, other[2]):
        return None
    if isinstance(first, Store) and isinstance(second, Store):
        return first.source is second.source or not (first.is_view or second.is_view)
    return (low, high) == other[1:]


def _compare(first: NDArray[Any], second: NDArray[Any]) -> bool | None:
    facts = [
        (address(a), a.itemsize, a.size, a.flags.c_contiguous or (a.shape, a.strides))
        for a in (first, second)
    ]
    if facts[0] == facts[1]:
        return True
    try:
        return False if np.shares_memory(first, second, max_work=_EFFORT) else None  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False


def _mapping(array: NDArray[Any]) -> tuple[Hashable, int] | None:
    """The file that `array` is mapped from, and what turns an address into a place in that."""
    view: Any = array
    while not isinstance(base := _base(view), mmap.mmap):
        if base is None:
            return None
        view = base
    if not isinstance(view, np.memmap) or view.filename is None:
        return None
    # Kept with the mapping, so that it stays the same if the file is renamed or removed.
    if (known := vars(view).get("_pxl_mapping")) is None:
        known = (file_identity(view.filename), view.offset - address(view))
        vars(view)["_pxl_mapping"] = known
    return known


def _base(view: Any) -> Any:
    return view.obj if isinstance(view, memoryview) else getattr(view, "base", None)


def _moved(array: NDArray[Any], distance: int) -> NDArray[Any]:
    """`array` as it would lie at another address. It is only for comparing, never for reading."""
    interface = {**array.__array_interface__, "data": (address(array) + distance, True)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
