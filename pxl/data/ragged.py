"""Rows of different lengths."""

from __future__ import annotations

import operator
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pxl.data.stores import Store
from pxl.data.wrappers import is_own_memory, unwrap
from pxl.functions.shapes import RAGGED, Shape


@attrs.frozen(eq=False)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. Make one with `pxl.ragged`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64]
    longest: int = attrs.field(repr=False)

    @property
    def shape(self) -> Shape:
        """The number of rows, -1 for their length, and any further axes of the values."""
        return (len(self), RAGGED, *self.values.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        row = range(len(self))[operator.index(row)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]


def ragged(values: Any, offsets: ArrayLike | None = None) -> Ragged:
    """Rows of different lengths, for a parameter with a lower-case extent.

    Give the values (an array or bytes) and one more offset than there are rows, or give an Arrow
    string, binary or list array alone. The values are not copied.
    """
    if offsets is None:
        values, offsets = _from_arrow(values)
    values, given = _in_memory("values", values), _in_memory("offsets", offsets)
    if given.dtype.kind not in "iu" or given.ndim != 1 or not given.size or not values.ndim:
        raise ValueError(
            "ragged rows need an array of values, and offsets that are one or more integers"
        )
    own = given.astype(np.int64)  # a copy, so that no later change can point outside the values
    if (falls := own[1:] < own[:-1]).any():
        row = int(falls.argmax())
        raise ValueError(
            f"offsets must not decrease, but row {row} runs from {given[row]} to {given[row + 1]}"
        )
    if own[0] < 0 or own[-1] > len(values):
        raise ValueError(
            f"offsets run from {given[0]} to {given[-1]}, but there are {len(values)} values"
        )
    values = values[own[0] : own[-1]]
    own -= own[0]
    own.flags.writeable = False
    return Ragged(values, own, int(np.diff(own).max(initial=0)))


def _in_memory(name: str, value: Any) -> NDArray[Any]:
    """`value` as an ndarray. A copy is read-only, since results written to it would be lost."""
    array = unwrap(name, value, written=False)
    if isinstance(array, Store):
        array = array[tuple(slice(0, size) for size in array.shape)]
    elif is_own_memory(value, array):
        return array
    array = array.view()
    array.flags.writeable = False
    return array


def _from_arrow(array: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if hasattr(array, "combine_chunks"):
        array = array.combine_chunks()
    kind = str(getattr(array, "type", "")).partition("<")[0]
    if kind.removeprefix("large_") not in ("string", "binary", "list"):
        raise TypeError(
            "ragged rows need offsets, unless they are an Arrow string, binary or list array"
        )
    if array.null_count or (kind.endswith("list") and array.flatten().null_count):
        raise ValueError("this Arrow array has nulls: fill or drop them first")
    if kind.endswith("list"):
        offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        return array.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0]
    _, starts, data = array.buffers()
    offsets = np.frombuffer(
        starts or bytes(8),
        np.int64 if kind.startswith("large") else np.int32,
        array.offset + len(array) + 1,
    )
    return np.frombuffer(data or b"", np.uint8), offsets[array.offset :]
