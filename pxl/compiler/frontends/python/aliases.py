"""Finds where it would show that a variable got a copy, though to Python it got another name.

Where paths meet, each array variable has memory of its own. That is the same as Python's sharing
unless one of two names for an array is written through, and the other is then used.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator

import attrs

from pxl.compiler import ir
from pxl.compiler.frontends.python.values import Buffer


@attrs.define(eq=False)
class Meeting:
    """Its times are positions in the log."""

    at: ir.Position
    paths: list[tuple[int, dict[Buffer, Buffer | None]]] = attrs.field(factory=list)
    """For each, its time, and what each variable's memory is filled from if that is a view."""
    start: float = math.inf
    end: float = math.inf
    """That of the scope around it. Only another meeting can take its arrays further."""


class Aliases:
    def __init__(self) -> None:
        self._log: list[tuple[Buffer, bool]] = []
        self._births: dict[Buffer, int] = {}
        self._meetings: list[Meeting] = []
        self._is_filling = False

    @property
    def now(self) -> int:
        return len(self._log)

    def note(self, buffer: Buffer, is_written: bool = False) -> None:
        """That it is made, read or written."""
        self._births.setdefault(buffer, self.now)
        if not (is_written and self._is_filling):
            self._log.append((buffer, is_written))

    def written_since(self, time: int) -> set[Buffer]:
        return {buffer for buffer, is_written in self._log[time:] if is_written}

    def meeting(self, at: ir.Position) -> Meeting:
        self._meetings.append(Meeting(at))
        return self._meetings[-1]

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """A variable's new value is no change to its old one."""
        outer, self._is_filling = self._is_filling, True
        yield
        self._is_filling = outer

    @contextlib.contextmanager
    def scope(self) -> Iterator[list[Meeting]]:
        """A loop's body, or one side of a branch. It gives the meetings that end with it."""
        count, ended = len(self._meetings), list[Meeting]()
        yield ended
        ended += (meeting for meeting in self._meetings[count:] if meeting.end == math.inf)
        for meeting in ended:
            meeting.end = self.now

    def conflict(self) -> tuple[ir.Position, str] | None:
        """The place and the variable, if there is one."""
        for (own, other), meeting in self._pairs().items():
            end = int(min(meeting.end, self.now))
            events = set(self._log[int(min(meeting.start, end)) : end])
            for written, seen in ((own, other), (other, own)):
                if (written, True) in events and (seen.is_parameter or (seen, False) in events):
                    return meeting.at, own.name
        return None

    def _pairs(self) -> dict[tuple[Buffer, Buffer], Meeting]:
        """Each variable's memory, with all else that may stand for the same array."""
        pairs: dict[tuple[Buffer, Buffer], Meeting] = {}
        kin: dict[Buffer, dict[Buffer, float]] = collections.defaultdict(dict)  # and since when
        paths = [(meeting, *path) for meeting in self._meetings for path in meeting.paths]
        count = -1
        while count < (count := len(pairs)):
            for meeting, time, moves in paths:
                for own, source in moves.items():
                    if source is None:
                        continue
                    same = {source, *(s for s, since in kin[source].items() if since <= time)}
                    # What is made later, or is given another value here, is no longer that array.
                    older = (s for s in same - moves.keys() if self._births[s] < meeting.start)
                    for other in itertools.chain(older, (s for s in moves if moves[s] in same)):
                        if other is not own:
                            pairs[own, other] = meeting
                            since = min(meeting.start, kin[own].get(other, math.inf))
                            kin[own][other] = kin[other][own] = since
        return pairs
