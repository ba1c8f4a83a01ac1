"""Streams: runs that take their turns in the order of their calls."""

from __future__ import annotations

import collections
import itertools
from typing import Any

_ids = itertools.count()


class Stream:
    """A line of runs. It is changed only under the lock of the scheduler that is its `owner`."""

    def __init__(self, owner: Any, capacity: int = 64) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"capacity must be a positive int, not {capacity!r}")
        self.id: int = next(_ids)
        """Unique in this process."""
        self.capacity: int = capacity
        """How many runs it holds, the one that is running included."""
        self._owner = owner
        # Runs that wait for room are in the line too, which keeps them in the order of their calls.
        self._line: collections.deque[Any] = collections.deque()
        self._joined = 0

    def _join(self, run: object) -> Any:
        """Adds a run, and gives the one ahead of it, if any."""
        ahead = self._line[-1] if self._line else None
        self._joined += 1
        self._line.append(run)
        return ahead

    def _leave(self, run: object) -> Any:
        """Takes a run out, and gives the one for which that may have made room."""
        line = self._line
        if run in line:
            line.remove(run)
        return line[self.capacity - 1] if len(line) >= self.capacity else None

    def _in_the_way(self, run: object) -> Any:
        """The run that must end before there is room for this one, or None if there is room."""
        line, capacity = self._line, self.capacity
        for excess in range(len(line) - capacity - 1, -1, -1):
            if line[excess + capacity] is run:
                return line[excess]
        return None

    def __repr__(self) -> str:
        held = min(len(self._line), self.capacity)
        return f"<pxl.Stream {self.id}, holding {held} of {self.capacity} runs>"
