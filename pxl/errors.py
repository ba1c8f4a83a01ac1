"""The exceptions, split by whose fault they are.

A wrong argument is a plain `TypeError` or `ValueError`; everything else is an `Error`.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray


@attrs.frozen(eq=False)
class KernelErrors:
    """The tasks that failed, in order, and the code that each gave to `pxl_fail`."""

    tasks: NDArray[np.int64] = attrs.Factory(lambda: np.empty(0, np.int64))
    codes: NDArray[np.int32] = attrs.Factory(lambda: np.empty(0, np.int32))
    _reasons: NDArray[np.object_] = attrs.field(factory=lambda: np.empty(0, object), repr=False)
    _details: NDArray[np.int64] = attrs.field(factory=lambda: np.empty(0, np.int64), repr=False)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, chosen: slice) -> KernelErrors:
        return KernelErrors(
            *(column[chosen].copy() for column in attrs.astuple(self, recurse=False))
        )

    def reason(self, position: int) -> str:
        """Why `tasks[position]` failed, in words."""
        return str(self._reasons[position]).replace("{}", str(self._details[position]), 1)

    @classmethod
    def joined(cls, parts: Iterable[KernelErrors]) -> KernelErrors:
        """Those of several batches, as one."""
        columns = zip(*(attrs.astuple(part, recurse=False) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


class PartialOutputs:
    """A stopped run's outputs. The parts that no task has written are zeroed at the first look.

    Doing that at once could take longer than a cancellation may.
    """

    def __init__(self, outputs: Any, unwritten: Iterable[NDArray[Any]] = ()) -> None:
        self._outputs, self._unwritten, self._lock = outputs, list(unwritten), threading.Lock()

    def get(self) -> Any:
        with self._lock:
            while self._unwritten:
                self._unwritten[-1].view(np.uint8).fill(0)
                self._unwritten.pop()
        return self._outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return PartialOutputs, (self.get(),)


class Error(Exception):
    """The base of pxl's own exceptions."""


class BuildError(Error):
    """Source code or a saved module cannot be used. The message gives the place."""


class DeviceError(Error):
    """There is no usable driver, or the driver failed."""


class _Stopped(Error):
    _outputs: Any

    @property
    def outputs(self) -> Any:
        """What the call would have returned. Rows that pxl allocated and no task wrote are zero."""
        return self._outputs.get() if isinstance(self._outputs, PartialOutputs) else self._outputs

    @outputs.setter
    def outputs(self, outputs: Any) -> None:
        self._outputs = outputs


class TaskError(_Stopped):
    """Some tasks failed. Their `out` rows are NaN or zero, and other finished rows are good."""

    def __init__(
        self, message: str, kernel_errors: KernelErrors | None = None, outputs: Any = None
    ) -> None:
        super().__init__(message)
        self.kernel_errors = kernel_errors or KernelErrors()
        self.outputs = outputs


class Cancelled(_Stopped):
    """The run was cancelled. `outputs` holds the rows and sums of the tasks in `done_ranges`."""

    def __init__(
        self, message: str, done_ranges: list[range] | None = None, outputs: Any = None
    ) -> None:
        super().__init__(message)
        self.done_ranges = done_ranges or []
        self.outputs = outputs
