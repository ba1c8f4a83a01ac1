"""The number by which a kernel tells how a task failed. `prelude.cl` makes it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pxl.errors import KernelErrors

FAILURES = "pxl_failures"
"""The channel that failed tasks post to. No parameter can have this name."""

_DETAIL_BITS = 45
_FIRST_OWN_CODE = -(2**30)


def decode(
    tasks: NDArray[np.int64], statuses: NDArray[np.int64], reasons: Sequence[str]
) -> KernelErrors:
    """A status with its top bit set has the number of a reason, and then a detail for that."""
    is_own = statuses < 0
    numbers = np.where(is_own, (statuses & (2**63 - 1)) >> _DETAIL_BITS, len(reasons))
    codes = np.where(is_own, _FIRST_OWN_CODE - numbers, statuses).astype(np.int32)
    details = np.where(is_own, statuses << (64 - _DETAIL_BITS) >> (64 - _DETAIL_BITS), codes)
    return KernelErrors(
        tasks, codes, np.array([*reasons, "pxl_fail({})"], object)[numbers], details
    )
