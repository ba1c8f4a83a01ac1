"""Stores: arrays that are read and written in slices, because they are not in memory."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.elements import is_lossless
from pxl.data.errands import holds_store_lock, with_h5py_lock
from pxl.data.locks import data_lock, libraries_held, library_lock
from pxl.functions.shapes import Shape

T = TypeVar("T")
Box: TypeAlias = tuple[slice, ...]


class Store:
    """The `source` that was passed for the parameter `name`, made safe to use from any thread.

    This class is for a library that pxl does not know, and trusts nothing about it. Those in
    `libraries.py` say what is known of theirs.
    """

    is_dtype_exact = False
    """Whether slices surely have `dtype`. A packed store's have a wider type than it declares."""
    is_view = False
    """Whether it shows only a part of the stored data, or shows it in another order."""

    def __init__(self, name: str, source: Any) -> None:
        self.name, self.source = name, source
        self.identity: Hashable = ("object", id(source))
        """Equal for all the objects through which the same stored data is reached."""
        self._held = libraries_held.get()
        # The source may be a wrapper around a dataset of the file that the caller is looping over.
        self._needs_h5py_lock = holds_store_lock()
        self._describe()
        self._data_lock = data_lock(self.identity)

    def _describe(self) -> None:
        """Asks the source, once, for all that planning needs to know."""
        self.thread_safe = getattr(self.source, "thread_safe", None) is True
        self.shape: Shape = tuple(map(operator.index, self.source.shape))
        self.dtype: np.dtype[Any] = self.source.dtype
        chunks = getattr(self.source, "shards", None) or getattr(self.source, "chunks", None)
        regular = isinstance(chunks, tuple) and all(isinstance(size, int) for size in chunks)
        self.chunks: Shape | None = chunks if regular else None
        """The shape of the pieces that it is stored in, if they are regular."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def check_writable(self) -> None:
        """Raises if results that are written here would not be kept as they are."""
        if not hasattr(self.source, "__setitem__"):
            kind = type(self.source).__name__
            raise TypeError(f"'{self.name}' is written, but a {kind} cannot be assigned to")
        if self._is_read_only():
            raise ValueError(f"'{self.name}' is written, but was opened read-only")
        if packing := self._packing():
            raise TypeError(
                f"'{self.name}' is written, but is packed by {packing}, which would change values "
                "that do not fit: write to a store that is not packed"
            )

    def _is_read_only(self) -> bool:
        return getattr(self.source, "read_only", None) is True

    def _packing(self) -> str | None:
        """The setting by which values are stored in fewer bits than `dtype` has, if any."""
        return None

    def read(self, box: Box, into: NDArray[Any]) -> None:
        """Fills `into` from `box`, which it may broadcast. No value is changed on the way."""
        self._guarded(lambda: self._convert(self._block(box), into), writes=False)

    def write(self, box: Box, values: NDArray[Any]) -> None:
        # The source may keep what it is given, and the caller is about to reuse `values`.
        own = values.astype(self.dtype)
        self._guarded(lambda: operator.setitem(self.source, box, own), writes=True)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        """A copy of these items, in the type that the source gives. Dask reads through this."""
        return self._guarded(lambda: self._block(box).copy(), writes=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.source)

    def _guarded(self, work: Callable[[], T], writes: bool) -> T:
        if self.thread_safe:
            guard = self._data_lock.writing() if writes else self._data_lock.reading()
        else:
            held = max(self._held, libraries_held.get(), key=len)
            guard = library_lock(library_of(type(self.source)), held)
        with guard:
            return with_h5py_lock(work) if self._needs_h5py_lock else work()

    def _block(self, box: Box) -> NDArray[Any]:
        block = self.source[box]
        if hasattr(block, "__dask_graph__"):
            # `asarray` would drop a mask. Dask's own threads could not get a lock that is held.
            block = block.compute(scheduler="synchronous" if holds_store_lock() else None)
        if np.ma.is_masked(block := np.asanyarray(block)):
            raise ValueError(
                f"'{self.name}' gave masked values, whose mask would be lost: fill them first"
            )
        return np.asarray(block)

    def _convert(self, block: NDArray[Any], into: NDArray[Any]) -> None:
        if is_lossless(block.dtype, into.dtype):
            np.copyto(into, block, casting="unsafe")
            return
        if block.dtype.kind in "biuf" and into.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                np.copyto(into, block, casting="unsafe")
                returned = into.astype(block.dtype)
            intact = (returned == block) & ((into < 0) == (block < 0))
            if (intact | (np.isnan(into) & np.isnan(block))).all():
                return
        raise TypeError(
            f"'{self.name}' declares dtype {self.dtype}, but gave {block.dtype} values that "
            f"{into.dtype} cannot hold: ask for a wider type"
        )


def library_of(kind: type) -> str:
    """The top-level package that defines a class."""
    return kind.__module__.partition(".")[0]


def file_identity(path: Any) -> Hashable:
    """Equal for all the names of one file or folder."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # it is a URL, or has been removed
        return ("name", str(path))
    return ("file", status.st_dev, status.st_ino)
