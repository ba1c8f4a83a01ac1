"""Threads that share one large staging copy, for a lane that has no others working beside it."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from pxl.data.arrays import Host, is_stored

Copy: TypeAlias = Callable[[Host, int, NDArray[Any]], None]
"""`read_items` or `write_items`."""

_PART_BYTES = 2 << 20  # a smaller one takes less time than waking a thread does


class Part:
    """Done once, by the first thread to reach it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._lock = threading.Lock()

    def do(self) -> None:
        """If this raises, the part is left for the next thread."""
        with self._lock:
            if self._work:
                self._work()
                self._work = None

    def drop(self) -> None:
        """After this, no thread is doing it or ever will."""
        with self._lock:
            self._work = None


class Copiers:
    """`most` threads, the caller's included, work on one copy."""

    def __init__(self, most: int) -> None:
        self._most = most
        # Each has a queue of its own, or they would wake one after another.
        self._helpers: list[tuple[threading.Thread, queue.SimpleQueue[Part | None]]] = []
        self._hiring = threading.Lock()

    def copy(
        self, copy: Copy, host: Host, start: int, items: NDArray[Any], parts: list[Part]
    ) -> None:
        """Calls `copy` on all of `items`. If this raises, `drop` what it has added to `parts`."""
        count = min(items.nbytes // _PART_BYTES, self._most)
        if count < 2 or is_stored(
            host
        ):  # a store decodes a chunk for each part that it is asked for
            copy(host, start, items)
            return
        step = -(-len(items) // count)
        for at in range(0, len(items), step):
            parts.append(Part(functools.partial(copy, host, start + at, items[at : at + step])))
        self._hire(len(parts) - 1)
        for (_, inbox), part in zip(self._helpers, parts[1:], strict=False):
            inbox.put(part)
        for part in (parts[0], *reversed(parts)):
            part.do()
        parts.clear()

    def close(self) -> list[threading.Thread]:
        """Tells the threads to end, and returns them."""
        for _, inbox in self._helpers:
            inbox.put(None)
        return [thread for thread, _ in self._helpers]

    def _hire(self, count: int) -> None:
        # If the system has no more threads, the caller does more of the parts.
        with self._hiring, contextlib.suppress(RuntimeError):
            while len(self._helpers) < count:
                inbox: queue.SimpleQueue[Part | None] = queue.SimpleQueue()
                thread = threading.Thread(
                    target=_help, args=[inbox], name="pxl copier", daemon=True
                )
                thread.start()
                self._helpers.append((thread, inbox))


def _help(inbox: queue.SimpleQueue[Part | None]) -> None:
    while part := inbox.get():
        with contextlib.suppress(Exception):  # the caller will try it, and see the error
            part.do()
