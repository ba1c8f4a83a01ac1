"""Files that pxl writes: never half-written under their final name, and private caches."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

MAX_CACHED = 2048
"""Entries of each kind."""

_CHECKSUM = 32


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary name to write to, which becomes `path` if the block ends without error."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):  # it must not hide the error that left the file behind
            partial.unlink()


def cache_folder(name: str) -> Path:
    """A folder of pxl's cache. Raises `OSError` if it cannot be made, or is not private."""
    root = Path(os.environ.get("PXL_CACHE_DIR") or platformdirs.user_cache_path("pxl"))
    folder = root / name
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"{folder} holds native code, but is not private to this user")
    return folder


def read_cached(kind: str, key: str) -> bytes | None:
    """What `write_cached` stored, if it is whole: a driver may crash on a damaged binary."""
    try:
        data = (cache_folder(kind) / key).read_bytes()
    except OSError:
        return None
    checksum, contents = data[:_CHECKSUM], data[_CHECKSUM:]
    return contents if hashlib.sha256(contents).digest() == checksum else None


def write_cached(kind: str, key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):  # without a cache, things only take longer
        folder = cache_folder(kind)
        with replacing(folder / key) as partial:
            partial.write_bytes(hashlib.sha256(contents).digest() + contents)
        if len(names := os.listdir(folder)) > MAX_CACHED:
            oldest_first = sorted(map(folder.joinpath, names), key=os.path.getmtime)
            for entry in oldest_first[: MAX_CACHED // 4]:
                entry.unlink()
