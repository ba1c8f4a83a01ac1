"""The scheduler's trio tasks, counted so that closing can wait for them."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from pxl.engine.unseen import Unseen


class Tasks:
    """Used in the scheduler's thread. `on_change` is called under the lock."""

    def __init__(
        self, lock: threading.RLock, unseen: Unseen, on_change: Callable[[], None]
    ) -> None:
        self._lock, self._unseen, self._on_change = lock, unseen, on_change
        self.count = 0

    def spawn(
        self, function: Callable[[], Awaitable[Any]], context: contextvars.Context | None = None
    ) -> None:
        """Starts a system task, which no cancel scope of the user's can reach."""

        async def task() -> None:
            try:
                await function()
            except Exception as error:  # pxl's own fault must not end the user's program
                with self._lock:
                    self._unseen.keep(error)
            finally:
                self._add(-1)

        trio.lowlevel.spawn_system_task(task, context=context, name="pxl")
        self._add(1)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Counts the present task among them."""
        self._add(1)
        try:
            yield
        finally:
            self._add(-1)

    def _add(self, change: int) -> None:
        with self._lock:
            self.count += change
            self._on_change()
