"""Keeps apart the launches that would abort PoCL 5 and earlier, if they ran at the same time.

PoCL loads a kernel once for each work-group size, again for a grid wider than any before, and again
for a grid with an offset. It counts the launches that use each copy. But when a launch ends, it
counts down the copy that was used last, whichever that is, and asserts that the count was positive.

So launches of one kernel and group size may overlap only if they use one copy. A launch that may
need a new copy waits, on the device, for those before it. Those that fit that copy then overlap
freely. The copies belong to the process, and so does this record of them.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Hashable

import attrs
import pyopencl as cl

from pxl.functions.shapes import Shape

# PoCL drops a copy once 128 others have been used since. If a copy is trusted only until this many
# more are loaded, then at most twice as many others are used meanwhile.
_TRUSTED_LOADS = 48
_MAX_QUEUES = 64
_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_RUNNING, _COMPLETE = cl.command_execution_status.RUNNING, cl.command_execution_status.COMPLETE


@attrs.define
class _Copy:
    """A loaded copy of a kernel, which suits launches of this `kind` and up to this `size`."""

    kind: Hashable
    size: Shape
    number: int
    earlier: list[cl.Event]
    """The launches that used another copy, and must end before this one is loaded."""
    loader: cl.Event | None = None
    """The launch that loads it, until that is seen to have started."""
    latest: dict[int, cl.Event] = attrs.Factory(dict)
    """The last launch on each queue."""

    def unfinished(self) -> dict[int, cl.Event]:
        return {queue: e for queue, e in self.latest.items() if not _has_reached(e, _COMPLETE)}

    def waits(self, size: Shape) -> list[cl.Event]:
        """What a launch that fits must wait for. A narrower one must not load a copy of its own."""
        if self.loader is not None and _has_reached(self.loader, _RUNNING):
            self.loader, self.earlier = None, []
        return self.earlier if self.loader is None or size == self.size else [self.loader]


def _has_reached(event: cl.Event, status: int) -> bool:
    return event.get_info(_STATUS) <= status  # type: ignore[operator]


_lock = threading.Lock()
_copies: dict[Hashable, _Copy] = {}  # the oldest first
_loads = 0


def enqueue_in_order(
    identity: Hashable,
    plain: bool,
    queue: cl.CommandQueue,
    kernel: cl.Kernel,
    size: Shape,
    group: Shape | None,
    offset: Shape | None,
) -> cl.Event:
    """Queues a launch of the kernel that has this `identity` in the process."""
    global _loads
    # For a plain kernel the driver may choose the group from the size, and so choose any other's.
    key = identity if plain else (identity, group)
    kind = (group, None if group else size, offset is not None and any(offset))
    with _lock:
        copy = _copies.get(key)
        if (
            copy is not None
            and copy.kind == kind
            and _loads - copy.number < _TRUSTED_LOADS
            and (size == copy.size or all(map(operator.le, size, copy.size)))
        ):
            if len(copy.latest) > _MAX_QUEUES:
                copy.latest = copy.unfinished()
            event = cl.enqueue_nd_range_kernel(queue, kernel, size, group, offset, copy.waits(size))
            copy.latest[queue.int_ptr] = event
            return event
        earlier = list(copy.unfinished().values()) if copy else []
        _forget_old_copies()
        event = cl.enqueue_nd_range_kernel(queue, kernel, size, group, offset, earlier)
        _loads += 1
        _copies.pop(key, None)
        _copies[key] = _Copy(kind, size, _loads, earlier, event, {queue.int_ptr: event})
        return event


def _forget_old_copies() -> None:
    if len(_copies) > 2 * _TRUSTED_LOADS:
        for key, copy in list(_copies.items())[:-_TRUSTED_LOADS]:
            if not copy.unfinished():
                del _copies[key]
