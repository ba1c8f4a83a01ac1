"""`.npy` files as arrays, mapped so that they can be larger than memory."""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import shutil
import traceback
import weakref
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from pxl.errors import Cancelled, TaskError
from pxl.files import replacing
from pxl.functions.shapes import Shape


class Files:
    """The files of one run. Outputs get their names only if the `with` block ends without error.

    Windows cannot rename, replace or delete a file that is mapped, so the block must keep none of
    the arrays: use them in a function that it calls.
    """

    def __init__(self) -> None:
        self._renames = contextlib.ExitStack()
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def read(self, path: Path) -> NDArray[Any]:
        """The array in a file, read-only. It never unpickles."""
        try:
            return self._map(path, mode="r")
        except (ValueError, SyntaxError, TokenError) as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None

    def create(self, path: Path, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array to fill, which will become the file `path`."""
        partial = self._renames.enter_context(replacing(path.resolve()))
        try:
            array = self._map(partial, mode="w+", dtype=dtype, shape=shape)
            # A disk that fills up under a mapping kills the process, so claim the space now.
            if hasattr(os, "posix_fallocate"):
                with partial.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, partial.stat().st_size)
            if path.exists():  # a private file must stay private
                shutil.copymode(path, partial)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        return array

    def _map(self, path: Path, **options: Any) -> NDArray[Any]:
        array: Any = open_memmap(path, **options)
        self._mappings.add(array.base)
        return array  # type: ignore[no-any-return]

    def __enter__(self) -> Files:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        # Closing a mapping would crash whatever still used it, so they end with their arrays.
        try:
            _forget_variables(error)
            if self._mappings:
                gc.collect()
        finally:
            self._renames.__exit__(kind, error, trace)


def _forget_variables(error: BaseException | None) -> None:
    """An error keeps alive the outputs, and the variables of the functions that it has left."""
    if isinstance(error, TaskError | Cancelled):
        error.outputs = None
    if error is not None:
        traceback.clear_frames(error.__traceback__)
        for earlier in {error.__cause__, error.__context__}:
            _forget_variables(earlier)
