"""Arrays as a run sees them: a flat line of items in C order, on the host or on a device."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.data.stores import Store
from pxl.functions.shapes import Shape
from pxl.functions.windows import boxes, c_strides

MALLOC_ALIGNMENT = 16


@attrs.define(eq=False)
class Resident:
    """A contiguous array in a device's buffer, `offset` items from its start."""

    shape: Shape
    dtype: np.dtype[Any]
    device: Any
    buffer: Any
    offset: int = 0
    copies: dict[object, Resident] = attrs.field(factory=dict)
    """Parts of the buffer that were sent to other devices. Views share it, and writers clear it."""
    settle: Callable[[], None] | None = None
    """Blocks until the work that its owner queued on it is done."""
    size: int = attrs.field(init=False)
    kind: object = attrs.field(init=False)
    """All about it that a plan depends on."""

    def __attrs_post_init__(self) -> None:
        self.size = math.prod(self.shape)
        self.kind = (self.device, self.shape, self.dtype, self.offset % 16, not self.settle)

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.dtype.itemsize for stride in c_strides(self.shape))


class ResidentHandle:
    """The user's hold on a Resident, which they can give up while runs still have theirs."""

    _held: Resident | None
    _engine: Any
    """That of the runtime that made it."""

    @property
    def _resident(self) -> Resident:
        if self._held is None:
            raise ValueError("this DeviceArray was released, or its runtime has closed")
        return self._held


class HostArray:
    """An ndarray or a Store that has to be copied, to have this `shape` and `dtype` in C order."""

    __slots__ = ("array", "dtype", "shape")

    def __init__(self, array: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.array, self.shape, self.dtype = array, shape, dtype

    def read(self, start: int, into: NDArray[Any]) -> None:
        array = self.array
        if is_direct(array, self.dtype) and array.shape == self.shape:
            read_items(array, start, into)
        else:
            for box, part in self._parts(start, into):
                within = zip(box[len(box) - array.ndim :], array.shape, strict=True)
                own_box = tuple(slice(0, 1) if n == 1 else side for side, n in within)
                if isinstance(array, Store):
                    array.read(own_box, part)
                else:
                    np.copyto(part, array[(*own_box, ...)], casting="unsafe")
        normalize_bools(into)

    def write(self, start: int, values: NDArray[Any]) -> None:
        if is_direct(self.array, self.dtype):
            write_items(self.array, start, values)
            return
        for box, part in self._parts(start, values):
            if isinstance(self.array, Store):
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


Host: TypeAlias = "NDArray[Any] | HostArray"
"""An array in the host's reach. A bare ndarray is already laid out as a device needs it."""


def as_host(array: Any, dtype: np.dtype[Any]) -> Host:
    if is_direct(array, dtype) and not has_bools(dtype):
        return array  # type: ignore[no-any-return]
    return HostArray(array, tuple(array.shape), dtype)


def is_stored(host: Host) -> bool:
    """Whether it is in a file or some other store, and best read in large pieces."""
    return type(host) is HostArray and isinstance(host.array, Store)


def read_items(host: Host, start: int, into: NDArray[Any]) -> None:
    if isinstance(host, HostArray):
        host.read(start, into)
    else:
        _copy_items(into, host.ravel()[start : start + len(into)])


def write_items(host: Host, start: int, values: NDArray[Any]) -> None:
    if isinstance(host, HostArray):
        host.write(start, values)
    else:
        _copy_items(host.ravel()[start : start + len(values)], values)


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


def _copy_items(target: NDArray[Any], source: NDArray[Any]) -> None:
    if target.dtype.names:  # numpy would copy field by field
        target, source = target.view(np.uint8), source.view(np.uint8)
    target[...] = source


def flat_view(array: NDArray[Any], count: int) -> NDArray[Any]:
    """So many consecutive items, from the lowest address in a strided array. It is for reading."""
    if min(array.strides, default=0) < 0:
        array = array[tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
    interface = array.__array_interface__
    interface["shape"], interface["strides"] = (count,), None
    interface["data"] = (interface["data"][0], False)  # so that lanes need not undo the flag
    view = np.asarray(types.SimpleNamespace(__array_interface__=interface, base=array))
    return view if view.dtype is array.dtype else view.view(array.dtype)


def zeros_maker(shape: Shape, dtype: np.dtype[Any], alignment: int) -> Callable[[], NDArray[Any]]:
    """A function that gives such zeros. The system provides large ones only as they are touched."""
    if alignment <= MALLOC_ALIGNMENT:
        return functools.partial(np.zeros, shape, dtype)

    def aligned() -> NDArray[Any]:
        raw = np.zeros(math.prod(shape) * dtype.itemsize + alignment, np.uint8)
        return np.ndarray(shape, dtype, raw, -address(raw) % alignment)

    return aligned


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
