"""Fills the `out` rows of failed tasks, which could otherwise pass for answers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.signature import Role
from pxl.compiler.targets import Form
from pxl.data.arrays import HostArray, Resident, read_items, write_items
from pxl.opencl.lanes import Lane
from pxl.planning.job import Job


def blank_failed_rows(lane: Lane, job: Job, arrays: list[Any], tasks: NDArray[np.int64]) -> None:
    """After a batch has been delivered. `tasks` are in order, and count from the job's first."""
    start, stop = int(tasks[0]), int(tasks[-1]) + 1
    has_failed = np.zeros(stop - start, bool)
    has_failed[tasks - start] = True
    for operand in job.plan.operands:
        low, high = job.span(operand, start, stop)
        if operand.parameter.role is not Role.OUT or low == high:
            continue
        array, steps = arrays[operand.position], has_failed
        if operand.form is Form.RAGGED:
            steps = has_failed.repeat(np.diff(job.offsets[operand.name][start : stop + 1]))
        is_own = not isinstance(array, HostArray | Resident)
        items = array.ravel()[low:high] if is_own else np.empty(high - low, operand.dtype)
        if isinstance(array, Resident):
            lane.download(array.buffer, array.offset + low, items, 0, len(items))
            lane.wait()
        elif not is_own:
            read_items(array, low, items)
        items.reshape(-1, operand.row)[steps] = _blank(operand.dtype)
        if isinstance(array, Resident):
            lane.upload(array.buffer, array.offset + low, items, 0, len(items))
            lane.wait()
        elif not is_own:
            write_items(array, low, items)


def _blank(dtype: np.dtype[Any]) -> NDArray[Any]:
    """NaN or NaT, or zero for a type that has none."""
    item = np.zeros((), dtype)
    for name in dtype.names or ():
        item[name] = _blank(dtype[name].base)
    if dtype.kind in "fc":
        item[...] = np.nan if dtype.kind == "f" else complex(np.nan, np.nan)
    elif dtype.kind in "mM":
        item[...] = "NaT"
    return item
