"""The locks that keep pxl's threads from using a store, or its library, at the same time."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Hashable, Iterator

libraries_held: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar(
    "libraries_held", default=()
)
"""The libraries whose reads or writes the present code was called from."""

_library_locks: dict[tuple[str, int], threading.Lock] = {}
_data_locks: weakref.WeakValueDictionary[Hashable, DataLock] = weakref.WeakValueDictionary()
_registering = threading.Lock()


@contextlib.contextmanager
def library_lock(library: str, held: tuple[str, ...]) -> Iterator[None]:
    """Keeps other threads out of `library`, on behalf of code that is inside those in `held`.

    A store's read may call pxl on another store of its library, and wait with the lock held. So
    each depth of such calls has a lock of its own. The outer lock still keeps all others out.
    """
    with _library_locks.setdefault((library, held.count(library)), threading.Lock()):
        token = libraries_held.set((*held, library))
        try:
            yield
        finally:
            libraries_held.reset(token)


class DataLock:
    """Admits any number of readers, or one writer.

    Two batches can share a chunk or a shard, which a store rewrites whole. A reader beside that
    writer could see half of it, and a second writer would undo the first.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers = 0

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self._changed:
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._readers)
            yield


def data_lock(identity: Hashable) -> DataLock:
    """The one lock for this stored data, however many times it has been opened."""
    with _registering:
        return _data_locks.setdefault(identity, DataLock())
