"""Streams: runs that take their turns in order."""

from __future__ import annotations

import collections
import itertools

import attrs
import trio

_ids = itertools.count()


@attrs.define(eq=False)
class Place:
    """One run's place in a stream."""

    stream: Stream
    admitted: trio.Event = attrs.field(factory=trio.Event)
    turn: trio.Event = attrs.field(factory=trio.Event)


class Stream:
    """A first-in, first-out line of runs. Make one with `Runtime.stream`.

    A run reads nothing until those before it have ended. `execute` waits while `capacity` runs
    are in the stream.
    """

    def __init__(self, owner: object, capacity: int = 64) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"capacity must be a positive int, not {capacity!r}")
        self.id: int = next(_ids)
        """Unique in this process."""
        self.capacity: int = capacity
        """How many runs it holds, the one that is running included."""
        self._owner = owner
        # Runs that wait for room are in the line too, which keeps them in the order of their calls.
        self._line: collections.deque[Place] = collections.deque()

    def _join(self) -> Place:
        self._line.append(place := Place(self))
        if len(self._line) <= self.capacity:
            place.admitted.set()
        self._line[0].turn.set()
        return place

    def _leave(self, place: Place) -> None:
        self._line.remove(place)
        place.admitted.set()
        if self._line:
            self._line[0].turn.set()
            self._line[min(self.capacity, len(self._line)) - 1].admitted.set()

    def _distance(self, ahead: Place | None, behind: Place) -> int:
        """How many places `behind` is after `ahead`, or 0 if they are not both in this line."""
        line = self._line
        return (
            line.index(behind) - line.index(ahead)
            if ahead and ahead in line and behind in line
            else 0
        )

    def __repr__(self) -> str:
        held = min(len(self._line), self.capacity)
        return f"<pxl.Stream {self.id}, holding {held} of {self.capacity} runs>"
