"""Arrays as a run sees them: a flat line of items in C order, on the host or on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.data.stores import Store
from pxl.functions.shapes import Shape
from pxl.functions.windows import boxes, c_strides


@attrs.define(eq=False)
class Resident:
    """A contiguous array in a device's buffer, `offset` items from its start."""

    shape: Shape
    dtype: np.dtype[Any]
    device: Any
    buffer: Any
    offset: int = 0
    copies: dict[Any, Resident] = attrs.field(factory=dict)
    """Its contents on other devices. Whoever writes the array clears this."""
    settle: Callable[[], None] | None = None
    """Blocks until the work that its owner queued on it is done."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.dtype.itemsize for stride in c_strides(self.shape))


class HostArray:
    """An ndarray or a Store, read and written as if it had this `shape` and `dtype`.

    `flat` is its own memory, if that is already laid out as a device needs it.
    """

    __slots__ = ("array", "dtype", "flat", "shape")

    def __init__(self, array: Any, shape: Shape, dtype: np.dtype[Any], direct: bool) -> None:
        self.array, self.shape, self.dtype = array, shape, dtype
        self.flat: NDArray[Any] | None = array.ravel() if direct else None

    @classmethod
    def of(cls, array: Any, dtype: np.dtype[Any]) -> HostArray:
        direct = is_direct(array, dtype) and not has_bools(dtype)
        return cls(array, tuple(array.shape), dtype, direct)

    @property
    def is_stored(self) -> bool:
        """Whether it is in a file or some other store, and best read in large pieces."""
        return isinstance(self.array, Store)

    def read(self, start: int, into: NDArray[Any]) -> None:
        if self.flat is not None:
            copy_items(into, self.flat[start : start + len(into)])
            return
        own = self.array.shape
        for box, part in self._parts(start, into):
            within = zip(box[len(box) - len(own) :], own, strict=True)
            own_box = tuple(slice(0, 1) if n == 1 else side for side, n in within)
            if self.is_stored:
                self.array.read(own_box, part)
            else:
                np.copyto(part, self.array[(*own_box, ...)], casting="unsafe")
        normalize_bools(into)

    def write(self, start: int, values: NDArray[Any]) -> None:
        if self.flat is not None:
            copy_items(self.flat[start : start + len(values)], values)
            return
        for box, part in self._parts(start, values):
            if self.is_stored:
                self.array.write(box, part)
            else:
                self.array[box] = part

    def _parts(
        self, start: int, items: NDArray[Any]
    ) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
        done = 0
        for box in boxes(self.shape, start, start + len(items)):
            shape = [side.stop - side.start for side in box]
            yield box, items[done : (done := done + math.prod(shape))].reshape(shape)


def is_direct(array: Any, dtype: np.dtype[Any]) -> bool:
    """Whether a kernel could use the array's own memory."""
    if not isinstance(array, np.ndarray):
        return False
    return array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned


def has_bools(dtype: np.dtype[Any]) -> bool:
    """Whether items of this type must pass through `normalize_bools` on their way to a kernel."""
    if dtype.names:
        return any(has_bools(dtype[name].base) for name in dtype.names)
    return dtype.kind == "b"


def normalize_bools(items: NDArray[Any]) -> None:
    """numpy takes any byte but 0 for true, where a kernel may look only at the lowest bit."""
    if items.dtype.kind == "b":
        np.not_equal(items.view(np.uint8), 0, out=items)
    for name in items.dtype.names or ():
        normalize_bools(items[name])


def copy_items(target: NDArray[Any], source: NDArray[Any]) -> None:
    if target.dtype.names:  # numpy would copy field by field
        target, source = target.view(np.uint8), source.view(np.uint8)
    target[...] = source


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
