"""Work that needs h5py's one lock, which a thread may hold while it waits for pxl.

h5py holds the lock for the whole of `for name, dataset in file.items()` and of `visititems`. If
one of pxl's threads blocked on it, a call inside such a loop would never end. So a thread that
cannot get the lock leaves its work as an errand, and keeps trying. A thread that waits for pxl
while it `holds_store_lock` must call `do_errands` now and then.

An errand is only ever taken by a thread that owns the lock, so it is done once.

Code that is not pxl's can still block one of pxl's threads on the lock: the garbage collector, a
callback, or a store that wraps a dataset. So when no errands come, the lock is lent for a moment.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import ctypes
import functools
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

PAUSE_SECONDS = 0.001
"""How long to sleep between two tries of the lock, or two calls of `do_errands`."""

_IDLE_CALLS_TO_LEND = 50

_idle_calls = 0
_errands: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()
_news = threading.Condition()
_remains: dict[int, dict[str, Any]] = {}
_unfreed: list[dict[str, Any]] = []


def _h5py_lock() -> Any:
    return getattr(sys.modules.get("h5py._objects"), "phil", None)


def holds_store_lock() -> bool:
    """Whether this thread owns h5py's lock, and so must `do_errands` while it waits for pxl."""
    if "h5py._objects" not in sys.modules:
        return False
    return (lock := _h5py_lock()) is not None and lock._is_owned()


def do_errands() -> None:
    """Does the reads and writes that other threads have left, if this one owns h5py's lock."""
    global _idle_calls
    if not holds_store_lock():
        return
    _free_remains()
    _idle_calls = 0 if _errands else _idle_calls + 1
    if _idle_calls >= _IDLE_CALLS_TO_LEND:
        _idle_calls = 0
        _lend_lock()
    while _errands:
        work, outcome = _errands.popleft()
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)
        except BaseException:  # Ctrl-C is meant for this thread, and the errand can be done again
            _errands.appendleft((work, outcome))
            raise
        _announce()


def _lend_lock() -> None:
    # During a visit, a thread-safe build of HDF5 holds a second lock, which cannot be lent.
    is_visiting = any(
        frame.f_globals.get("__package__") == "h5py._hl" and "visit" in frame.f_code.co_name
        for frame, _ in traceback.walk_stack(None)
    )
    if is_visiting and _may_hdf5_have_a_lock():
        return
    lock, depth = _h5py_lock(), 0
    try:
        while lock._is_owned():
            depth += 1
            lock.release()
        time.sleep(PAUSE_SECONDS)
    finally:
        for _ in range(depth):
            lock.acquire()


@functools.cache
def _may_hdf5_have_a_lock() -> bool:
    answer = ctypes.c_int(0)
    try:
        ctypes.CDLL(sys.modules["h5py.defs"].__file__).H5is_library_threadsafe(ctypes.byref(answer))
    except (AttributeError, OSError):  # Windows does not look in a library's dependencies
        return True
    return bool(answer.value)


def with_h5py_lock(work: Callable[[], T]) -> T:
    """The result of `work`, called by this thread or by whichever owns h5py's lock."""
    if (lock := _h5py_lock()) is None or lock._is_owned():
        return work()
    outcome: Future[T] = Future()
    _errands.append(errand := (functools.partial(contextvars.copy_context().run, work), outcome))
    try:
        while not outcome.done():
            if lock.acquire(False):
                try:
                    if not outcome.done():
                        _withdraw(errand)
                        return work()
                finally:
                    _free_remains()
                    lock.release()
                    _announce()
            else:
                with _news:
                    _news.wait(PAUSE_SECONDS)
    except BaseException:
        _withdraw(errand)
        raise
    return outcome.result()


def _withdraw(errand: tuple[Callable[[], Any], Future[Any]]) -> None:
    with contextlib.suppress(ValueError):
        _errands.remove(errand)


def _announce() -> None:
    with _news:
        _news.notify_all()


def free_without_blocking(dataset: Any) -> None:
    """Makes it safe for any thread to drop the last reference to an h5py object.

    Freeing the handles in its attributes takes the lock. So the attributes outlive the object,
    until a thread has the lock.
    """
    if id(dataset) not in _remains:
        _remains[id(dataset)] = vars(dataset)
        weakref.finalize(dataset, _on_dropped, id(dataset)).atexit = False


def _on_dropped(key: int) -> None:
    _unfreed.append(_remains.pop(key))
    if (lock := _h5py_lock()).acquire(False):
        try:
            _free_remains()
        finally:
            lock.release()


def _free_remains() -> None:
    while _unfreed:
        _unfreed.pop().clear()


class SourceSteps:
    """Advances and closes the user's iterator from pxl's threads. Make it in the user's thread.

    An iterator such as `file.values()` keeps h5py's lock from one item to the next, which would
    shut out every other thread. So the lock is put down after each step, and taken up before the
    next. If the user's thread holds the lock already, the steps are errands for it.
    """

    def __init__(self) -> None:
        self._needs_lock = holds_store_lock()
        self._put_down = 0

    def take(self, step: Callable[[], T]) -> T:
        def resume() -> T:
            while self._put_down:
                _h5py_lock().acquire()
                self._put_down -= 1
            return step()

        try:
            return with_h5py_lock(resume) if self._needs_lock else step()
        finally:
            while holds_store_lock():
                _h5py_lock().release()
                self._put_down += 1
                self._needs_lock = True
