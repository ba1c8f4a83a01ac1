"""Which runs must wait for which. It is pure: the scheduler supplies the lock and the waiting.

The rules:

- Where two runs touch the same memory and one of them writes, the later waits for the earlier.
- A run that waits to read what another was to write fails, if that one fails or is cancelled.
- So does one that comes after the failure, for as long as nobody has been told of it. Otherwise a
  program's result would depend on how soon the failure came.
- A run that ends before its turn hands its blockers on to its followers.

A run that writes exactly the items of an earlier access *displaces* that: later runs wait only for
the new one, so that a long line of runs on one array costs the same for each.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from pxl.data.overlap import footprint, is_same_memory
from pxl.engine.run import Run, Touch
from pxl.errors import Error
from pxl.planning.ledger import COMPLETED, FAILED

_MAX_SPOILED = 100  # each keeps its arrays alive


class _Access:
    """One run's use of one array."""

    __slots__ = ("array", "high", "low", "run", "space", "writes")

    def __init__(self, run: Any, array: Any, writes: bool) -> None:
        self.run, self.array, self.writes = run, array, writes
        self.space: Hashable = None

    def locate(self) -> _Access:
        self.space, self.low, self.high = footprint(self.array)
        return self


class Order:
    def __init__(self) -> None:
        # By the space that the memory is in. Readers are apart, so that they never meet each other.
        self._reads: dict[Hashable, dict[_Access, None]] = {}
        self.writes: dict[Hashable, dict[_Access, None]] = {}
        self._unlocated: dict[_Access, None] = {}
        """Reads that came while nothing was to be written. Finding an address takes a while."""
        self.spoiled: dict[Run, None] = {}
        """The failed runs whose writes are still noted, since nobody has been told of them."""

    def add(self, run: Run, touches: Sequence[Touch]) -> None:
        """Notes memory that `run` uses, and has it wait for the earlier runs that conflict."""
        accesses = run.accesses = run.accesses or []
        first, displaced = len(accesses), []
        if not self._may_conflict(touches):
            accesses += [_Access(run, array, False) for _, array, _, _ in touches]
            self._unlocated |= dict.fromkeys(accesses[first:])
            return
        for name, array, reads, writes in touches:
            access = _Access(run, array, writes).locate()
            accesses.append(access)
            for earlier, is_same in self._conflicts(access):
                other, flows = earlier.run, reads and earlier.writes
                if other not in self.spoiled:
                    follow(run, other, name if flows else None)
                elif flows:
                    _fail_after(run, other, name)
                # A run that passes no failure on must not hide one that does.
                if is_same and writes and (run.passes_failure_on or not other.passes_failure_on):
                    displaced.append(earlier)
        if displaced:
            run.displaced = [*run.displaced, *displaced]
            self._forget(displaced)
        self._note(accesses[first:])

    def withdraw(self, run: Run) -> None:
        """Undoes an `add` that Ctrl-C cut short, for a run that was alone."""
        self._forget(run.accesses or ())
        run.accesses = None

    def is_free(self, touches: Sequence[Touch]) -> bool:
        """Whether no run conflicts with these."""
        if not self._may_conflict(touches):
            return True
        accesses = (_Access(None, array, writes).locate() for _, array, _, writes in touches)
        return not any(next(self._conflicts(access), None) for access in accesses)

    def _may_conflict(self, touches: Sequence[Touch]) -> bool:
        """If so, all that is noted has been located."""
        if not self.writes:
            for touch in touches:
                if touch[3]:
                    break
            else:
                return False
        if self._unlocated:
            self._note([access.locate() for access in self._unlocated])
            self._unlocated = {}
        return True

    def leave(self, run: Run) -> Sequence[Run]:
        """Takes out a run whose status is final. Returns those that were waiting for it."""
        status, followers, blockers = run.ledger.status, run.followers or (), run.blockers or ()
        spreads = status is not COMPLETED and run.passes_failure_on
        for follower in followers:
            if follower.blockers and run in follower.blockers:
                if spreads and (name := follower.blockers[run]):
                    _fail_after(follower, run, name)
                for blocker in blockers:
                    follow(follower, blocker)
                del follower.blockers[run]
        if status is not COMPLETED:
            self._restore(run)
        if spreads and status is FAILED:
            self._spoil(run)
        elif run.accesses:
            self._drop(run.accesses)
            run.accesses = []
        run.displaced, run.blockers = (), None
        return followers

    def forgive(self, cause: Run) -> None:
        """Somebody has been told of this failure, so what it left is theirs to read."""
        for run in [run for run in self.spoiled if (run.cause or run) is cause]:
            self._unspoil(run)

    def _restore(self, run: Run) -> None:
        """Puts back what `run` displaced, since it may have overwritten nothing after all."""
        for access in run.displaced:
            if access.run:
                if heir := _heir(run, access):
                    heir.displaced = [*heir.displaced, access]
                else:
                    self._note([access])

    def _spoil(self, run: Run) -> None:
        if run.accesses is None:
            self.add(run, run.touches())
        accesses = run.accesses or []
        self._drop([access for access in accesses if not access.writes])
        run.accesses = [access for access in accesses if access.writes]
        if run.accesses:
            self.spoiled[run] = None
        if len(self.spoiled) > _MAX_SPOILED:
            self._unspoil(next(iter(self.spoiled)))

    def _unspoil(self, run: Run) -> None:
        self._drop(run.accesses or ())
        run.accesses = []
        del self.spoiled[run]

    def _conflicts(self, access: _Access) -> Iterator[tuple[_Access, bool]]:
        """The noted accesses that overlap this one, and whether each is of the very same items."""
        low, high, array = access.low, access.high, access.array
        for table in (self.writes, self._reads) if access.writes else (self.writes,):
            for earlier in table.get(access.space, ()):
                if earlier.low < high and low < earlier.high:
                    is_same = earlier.array is array or is_same_memory(earlier.array, array)
                    if is_same is not None:
                        yield earlier, is_same

    def _note(self, accesses: Iterable[_Access]) -> None:
        for access in accesses:
            table = self.writes if access.writes else self._reads
            table.setdefault(access.space, {})[access] = None

    def _drop(self, accesses: Sequence[_Access]) -> None:
        """Forgets them for good. A run that displaced one must not keep its run's arrays alive."""
        self._forget(accesses)
        for access in accesses:
            access.run = None

    def _forget(self, accesses: Iterable[_Access]) -> None:
        for access in accesses:
            self._unlocated.pop(access, None)
            table = self.writes if access.writes else self._reads
            if (noted := table.get(access.space)) is not None:
                noted.pop(access, None)
                if not noted:
                    del table[access.space]


def follow(run: Run, earlier: Run, reading: str | None = None) -> None:
    """Has `run` wait for `earlier`. `reading` is the parameter that reads what that writes."""
    if earlier is run or earlier.ledger.is_final:
        return
    blockers = run.blockers = run.blockers or {}
    if earlier not in blockers:
        earlier.followers = earlier.followers or []
        earlier.followers.append(run)
        blockers[earlier] = reading
    elif reading:
        blockers[earlier] = reading


def _heir(run: Run, access: _Access) -> Run | None:
    """The later run, if any, that has in turn displaced the write by which `run` displaced this."""
    for follower in run.followers or ():
        for own in follower.displaced:
            if own.run is run and own.writes and is_same_memory(own.array, access.array):
                return follower
    return None


def _fail_after(run: Run, failed: Run, name: str) -> None:
    if run.ledger.stopping:  # it was cancelled together with the other, or has failed already
        return
    cause = run.cause = failed.cause or failed
    how = "failed" if cause.ledger.status is FAILED else "was cancelled"
    error = Error(
        f"'{name}' was not read, because it depends on an earlier run that {how}: {cause.error}"
    )
    error.__cause__ = cause.error
    run.ledger.stop(error)
