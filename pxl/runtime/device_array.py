"""Arrays that stay on a device from run to run."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.data.arguments import as_array, check_array
from pxl.data.arrays import HostArray, Resident
from pxl.functions.elements import Element
from pxl.functions.shapes import Shape
from pxl.functions.signature import Parameter, Role
from pxl.runtime.scheduler import Scheduler


class DeviceArrayBase:
    """What a DeviceArray has in every face."""

    def __init__(self, scheduler: Scheduler, resident: Resident) -> None:
        self._scheduler = scheduler
        self._held: Resident | None = resident
        self.shape: Shape = resident.shape
        """The length of each axis. The array is contiguous, in C order."""
        self.dtype: np.dtype[Any] = resident.dtype
        """The type of its items."""

    @property
    def nbytes(self) -> int:
        """How much device memory it takes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def buffer(self) -> Any:
        """The `pyopencl.Buffer`, on the context of the array's cluster."""
        self._resident.copies = {}  # the caller may be about to write it
        return self._resident.buffer

    def release(self) -> None:
        """Frees the memory, as soon as the runs that use it have ended."""
        self._held = None

    @property
    def _resident(self) -> Resident:
        if self._held is None:
            raise ValueError("this DeviceArray was released, or its runtime has closed")
        return self._held

    async def _get(self, out: Any) -> Any:
        result = self._scheduler.pool.empty(self.shape, self.dtype, 1) if out is None else out
        await self._transfer("out", Role.OUT, result)
        return result

    async def _set(self, array: Any) -> None:
        await self._transfer("array", Role.IN, array)

    async def _transfer(self, name: str, role: Role, value: Any) -> None:
        parameter = Parameter(name, role, Element(str(self.dtype), self.dtype))
        array = as_array(parameter, value)
        check_array(parameter, array)
        if tuple(array.shape) != self.shape:
            raise ValueError(
                f"'{name}' has shape {array.shape}, but the DeviceArray has {self.shape}"
            )
        scheduler, host = self._scheduler, HostArray.of(array, self.dtype)
        await scheduler.face.run(
            scheduler.attend, scheduler.placer.transfer, host, self._resident, role is Role.IN
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise TypeError("a DeviceArray is not in host memory: use its get()")

    def __repr__(self) -> str:
        where = f"on {self._held.device.name}" if self._held else "released"
        return f"<pxl.DeviceArray {self.shape} {self.dtype}, {where}>"


class DeviceArray(DeviceArrayBase):
    """An array on one device. It serves as any argument or output, and runs go where it is.

    `get` and `set` take no place in a stream, so first wait for the runs that use the array.
    """

    async def get(self, out: Any = None) -> Any:
        """Its contents, in `out` or in a new numpy array."""
        return await self._get(out)

    async def set(self, array: Any) -> None:
        """Replaces its contents. If this is cancelled, some may have been replaced."""
        await self._set(array)
