"""`.npy` files as arrays, mapped so that they can be larger than memory."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from pxl.files import replacing
from pxl.functions.shapes import Shape


def read(path: Path) -> NDArray[Any]:
    """The array in a file, read-only. It never unpickles."""
    try:
        array: NDArray[Any] = open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    return array


@contextlib.contextmanager
def writing(path: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """An array to fill, which becomes the file `path` only if the block ends without error."""
    with replacing(path.resolve()) as partial:
        try:
            array = open_memmap(partial, mode="w+", dtype=dtype, shape=shape)
            # A disk that fills up under a mapping kills the process, so claim the space now.
            if hasattr(os, "posix_fallocate"):
                with partial.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, partial.stat().st_size)
            if path.exists():  # a private file must stay private
                shutil.copymode(path, partial)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        yield array
