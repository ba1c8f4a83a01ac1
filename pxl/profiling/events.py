"""Events: the stretches of time that things took. Statistics and profiles are made of them."""

from __future__ import annotations

import enum
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray


class Kind(enum.IntEnum):
    RUN = 0
    BATCH = 1
    CALLBACK = 2
    QUEUED = 3
    COMPILE = 4
    STAGE = 5
    UPLOAD = 6
    KERNEL = 7
    DOWNLOAD = 8


PHASES = (Kind.QUEUED, Kind.COMPILE, Kind.STAGE, Kind.UPLOAD, Kind.KERNEL, Kind.DOWNLOAD)
ON_DEVICE = (Kind.UPLOAD, Kind.KERNEL, Kind.DOWNLOAD)

Row: TypeAlias = tuple[int, int, int, int, float, float, int, int]
"""One event, in the order of `RECORD`. Recording is a hot path, so it makes plain tuples."""

RECORD = np.dtype(
    [
        ("kind", np.int8),
        ("run", np.int64),
        ("cluster", np.int16),  # -1 for none, as is the lane
        ("lane", np.int16),
        ("start", np.float64),  # on the clock of time.perf_counter
        ("end", np.float64),
        ("tasks", np.int64),
        ("nbytes", np.int64),
    ]
)
Records: TypeAlias = NDArray[np.void]


@attrs.frozen
class Event:
    """Something that took time. Times are in seconds, from when pxl was loaded."""

    kind: str
    """`run`, `queued`, `compile`, `batch`, `stage` or `callback` on the host; `upload`, `kernel`
    or `download` on the device."""
    function: str
    run: int
    cluster: int | None
    lane: int | None
    start: float
    end: float
    tasks: int
    nbytes: int

    @property
    def duration(self) -> float:
        """`end - start`."""
        return self.end - self.start


def covered(records: Records, after: float = -np.inf) -> float:
    """For how many seconds, from `after` on, at least one of the events was going."""
    order = np.argsort(records["start"], kind="stable")  # which is quickest on times in order
    starts, ends = records["start"][order], records["end"][order]
    reached = np.maximum.accumulate(np.concatenate([[after], ends]))
    return float((reached[1:] - np.maximum(starts, reached[:-1])).clip(min=0).sum())
