"""Every private name of pyopencl's that pxl uses, so that a change there breaks only this file.

The public ways cost too much on a small call: `enqueue_copy` spends 3 µs on choosing a transfer,
and `Kernel.set_arg` 10 µs on recognising a scalar. So these are aliases, with no wrapper.
"""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Callable
from typing import Any, TypeAlias

import pyopencl as cl


def _find(path: str, owner: object = cl) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        raise ImportError(
            f"pxl needs pyopencl's private name '{path}', which pyopencl {cl.VERSION_TEXT} does "
            "not have. Upgrade pxl, or install an older pyopencl"
        ) from None


write_buffer: Callable[..., cl.Event] = _find("_cl._enqueue_write_buffer")
"""Takes the queue, buffer, array, byte offset, events to wait for, and whether to block."""
read_buffer: Callable[..., cl.Event] = _find("_cl._enqueue_read_buffer")
"""Takes what `write_buffer` does."""
copy_buffer: Callable[..., cl.Event] = _find("_cl._enqueue_copy_buffer")
"""Takes the queue, source, target, byte count, source offset, target offset, and events."""
fill_buffer: Callable[..., cl.Event] = _find("_cl._enqueue_fill_buffer")
"""Takes the queue, buffer, pattern, byte offset, byte count, and events."""
set_bytes: Callable[[cl.Kernel, int, bytes], None] = _find("Kernel._set_arg_buf")

BareProgram: TypeAlias = "cl._cl._Program"
"""A program without the cache that `cl.Program` puts around it."""
new_program: Callable[..., BareProgram] = _find("_cl._Program")
"""Takes a context and source, or a context, devices and their binaries."""
build_program: Callable[..., None] = _find("_cl._Program._build")
"""Takes the program and its options."""

_find("_PYOPENCL_NO_CACHE")


def survive_a_broken_cache() -> None:
    """Making any kernel opens a database in the user's cache folder, which may be unusable."""
    try:
        from pyopencl import invoker

        if not cl._PYOPENCL_NO_CACHE:
            _find("invoker_cache.store_if_not_present", invoker)(("pxl",), None)
    except (OSError, sqlite3.Error):
        cl._PYOPENCL_NO_CACHE = True
