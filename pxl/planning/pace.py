"""Learns how many tasks make a batch of a few milliseconds."""

from __future__ import annotations

import attrs

BATCH_SECONDS = 0.006
"""Long enough to hide the cost of a launch, and short enough for prompt cancellation."""

UNTIMED_BATCHES = 500
"""So many small batches follow each one that is timed. The device's timestamps are slow to get."""

_GROWTH = 16
_MAX_TASKS = 2**28
_BUS_BYTES_PER_SECOND = 10e9


def overdue_after(expected: float) -> float:
    """From when a small batch's time shows that it was misjudged, and is not just noise."""
    return 4 * expected + 0.001


@attrs.define
class Pace:
    """What one function's batches have taken on one cluster."""

    per_task: float = 0.0
    """Seconds of kernel time. Zero until a batch has run."""
    largest: int = 0
    ceiling: int = _MAX_TASKS
    """Lowered when the driver cannot find the memory for a batch. It recovers slowly."""
    heavy: bool = False
    """Whether the kernel takes longer than moving its data does."""
    messages: float = 1.0
    """How many a task emitted, in the latest batch."""
    scalars: object = None
    """Those of the latest batch. With others, the same tasks may take much longer."""
    size: int = 0
    """How many tasks take `BATCH_SECONDS`, as far as it is safe to guess."""
    untimed_left: int = 0
    """How many more small batches may go untimed."""

    def observe(self, count: int, seconds: float, moved_bytes: int, scalars: object) -> None:
        self.scalars, self.untimed_left = scalars, UNTIMED_BATCHES
        self.ceiling = min(self.ceiling + self.ceiling // 16 + 1, _MAX_TASKS)
        # A run's short last batch is mostly the launch's fixed cost, and says little about tasks.
        if seconds > BATCH_SECONDS or 4 * count >= self.largest or 4 * count >= self.size:
            self.per_task = max(seconds, 1e-6) / count
            self.heavy = seconds > 0.001 and seconds * _BUS_BYTES_PER_SECOND > moved_bytes
            self.largest = max(self.largest, count)
            self.size = min(int(BATCH_SECONDS / self.per_task), self.largest * _GROWTH)
