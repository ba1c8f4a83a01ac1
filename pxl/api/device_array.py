"""Arrays that stay on a device from run to run."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.compiler.elements import Element
from pxl.compiler.signature import Parameter, Role
from pxl.data.arguments import Scalar, as_array, check_array
from pxl.data.arrays import Resident, ResidentHandle, as_host
from pxl.data.overlap import is_same_memory
from pxl.engine import waiting
from pxl.engine.core import Engine
from pxl.engine.transfers import DeviceCopy, Transfer
from pxl.functions.shapes import Shape
from pxl.opencl.memory import device_empty


class DeviceArrayBase(ResidentHandle):
    """What a DeviceArray has in every face."""

    def __init__(self, engine: Engine, family: weakref.WeakSet[Any], resident: Resident) -> None:
        """`family` has all the runtime's arrays, which it releases as it closes."""
        self._engine, self._family, self._held = engine, family, resident
        self.shape: Shape = resident.shape
        """The length of each axis. The array is contiguous, in C order."""
        self.dtype: np.dtype[Any] = resident.dtype
        """The type of its items."""
        with engine.scheduler.lock:
            family.add(self)

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """How many items it has."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """How much device memory it takes."""
        return self.size * self.dtype.itemsize

    @property
    def buffer(self) -> Any:
        """The `pyopencl.Buffer`, on its cluster's context. pxl cannot order your own use of it."""
        if (resident := self._resident).buffer.size > max(self.nbytes, 1):
            raise ValueError("this slice is only a part of a buffer: take that of the whole array")
        resident.copies.clear()  # the caller may be about to write it
        return resident.buffer

    def release(self) -> None:
        """Frees the memory, as soon as the runs and the views that use it have gone."""
        self._held = None

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """A view of the same memory with another shape, in which one length may be -1."""
        model = np.broadcast_to(False, self.shape).reshape(*shape)  # type: ignore[arg-type]
        return self._view(model.shape, 0)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a DeviceArray with no axes has no len()")
        return self.shape[0]

    def __getitem__(self, index: SupportsIndex | slice) -> Self:
        """A view of one row, or of a slice of the first axis with a step of one."""
        if not self.shape:
            raise IndexError("a DeviceArray with no axes cannot be indexed: use its item()")
        rows, row = range(self.shape[0]), self.shape[1:]
        if isinstance(index, slice):
            if (rows := rows[index]).step != 1:
                raise ValueError("a DeviceArray is contiguous, so a slice must have a step of 1")
            return self._view((len(rows), *row), rows.start * math.prod(row) if rows else 0)
        if isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise TypeError(
                f"a DeviceArray takes an int or a slice for its first axis, not {index!r}"
            )
        if not -len(rows) <= (at := operator.index(index)) < len(rows):
            raise IndexError(f"index {at} is out of range for a first axis of {len(rows)}")
        return self._view(row, rows[at] * math.prod(row))

    def fill(self, value: Any) -> None:
        """Queues the setting of every item to `value`. Whatever uses the array next sees that."""
        packed = Scalar(self._parameter("value", Role.SCALAR)).pack(value)
        self._queue_copy(self._resident, np.frombuffer(packed, np.uint8))  # type: ignore[arg-type]

    def copy(self) -> Self:
        """A new array on the same device. The copying is queued, as for `fill`."""
        source = self._resident
        self._queue_copy(target := device_empty(source.device, self.shape, self.dtype), source)
        return type(self)(self._engine, self._family, target)

    def _view(self, shape: Shape, skipped: int) -> Self:
        whole = self._resident
        part = attrs.evolve(whole, shape=shape, offset=whole.offset + skipped)
        return type(self)(self._engine, self._family, part)

    def _parameter(self, name: str, role: Role) -> Parameter:
        return _parameter(name, role, self.dtype)

    def _queue_copy(self, target: Resident, source: Resident | NDArray[Any]) -> None:
        self._engine.face.check_loop()
        waiting.detach(self._engine.scheduler, self._copying(target, source))

    def _copying(self, target: Resident, source: Resident | NDArray[Any]) -> DeviceCopy:
        return DeviceCopy(self._engine.clusters, target, source, self._engine.recorder.unlisted)

    async def _get(self, out: Any) -> Any:
        result = self._engine.maker(self.shape, self.dtype)() if out is None else out
        await self._transfer("out", Role.OUT, result)
        return result

    async def _item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"item() needs an array of one item, but this has shape {self.shape}")
        return (await self._get(None)).item()

    async def _set(self, array: Any) -> None:
        if not isinstance(array, DeviceArrayBase):
            await self._transfer("array", Role.IN, array)
            return
        source, target, scheduler = array._resident, self._resident, self._engine.scheduler
        self._check_shape("array", array)
        if (array._engine, source.device, source.dtype) != (
            self._engine,
            target.device,
            self.dtype,
        ):
            check_array(self._parameter("array", Role.IN), np.empty(0, source.dtype))
            await self._set(await array._get(None))  # through the host, which also widens it
            return
        await scheduler.face.checkpoint()
        if is_same_memory(source, target) is not None:  # no driver copies onto what it reads
            source = array.copy()._resident
        await waiting.enqueue(scheduler, self._copying(target, source))

    async def _transfer(self, name: str, role: Role, value: Any) -> None:
        parameter, engine = self._parameter(name, role), self._engine
        await engine.face.checkpoint()
        if isinstance(value, DeviceArrayBase):
            raise TypeError(f"'{name}' must be in host memory: use set() to copy on the device")
        array = as_array(parameter, value)
        check_array(parameter, array)
        self._check_shape(name, array)
        host, account = as_host(array, self.dtype), engine.recorder.unlisted
        run = Transfer(engine.clusters, host, self._resident, role is Role.IN, account)
        await waiting.see_through(engine.scheduler, run)

    def _check_shape(self, name: str, array: Any) -> None:
        if tuple(array.shape) != self.shape:
            raise ValueError(
                f"'{name}' has shape {array.shape}, but the DeviceArray has {self.shape}"
            )

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise TypeError("a DeviceArray is not in host memory: use its get()")

    def __bool__(self) -> bool:
        raise TypeError("a DeviceArray is not in host memory: test its item(), or use 'is None'")

    def __repr__(self) -> str:
        where = f"on {self._held.device.name}" if self._held else "released"
        return f"<pxl.DeviceArray {self.shape} {self.dtype}, {where}>"


@functools.lru_cache(256)
def _parameter(name: str, role: Role, dtype: np.dtype[Any]) -> Parameter:
    return Parameter(name, role, Element(str(dtype), dtype))


class DeviceArray(DeviceArrayBase):
    """An array on one device. It serves as any argument or output, and runs go where it is.

    Its methods take their turn among the runs that use the same memory.
    """

    async def get(self, out: Any = None) -> Any:
        """Its contents, in `out` or in a new numpy array."""
        return await self._get(out)

    async def item(self) -> Any:
        """Its one item, as a Python number."""
        return await self._item()

    async def set(self, array: Any) -> None:
        """Replaces its contents. If this is cancelled, some may have been replaced.

        From a DeviceArray of the same dtype and device, the copying is only queued.
        """
        await self._set(array)
