"""`.py` files as modules of functions."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pxl
from pxl.compiler.frontends.python.sources import LIBRARIES


def read_script(path: Path) -> dict[str, pxl.Function]:
    """Runs the file as an import would, and gives its Functions by the names of their variables.

    Tasks that it only imports are left out, unless it has nothing else.
    """
    source, file = path.read_bytes(), os.fspath(path)
    linecache.checkcache(file)
    with _module_for(path) as module:
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise pxl.BuildError(_explained(error, file)) from None
    found = {n: value for n, value in vars(module).items() if isinstance(value, pxl.Function)}
    own = {
        name: function
        for name, function in found.items()
        if not isinstance(function, pxl.PythonTask) or not _is_imported(function, module)
    }
    return own or found


def _is_imported(task: pxl.PythonTask, script: types.ModuleType) -> bool:
    home = sys.modules.get(task.py_func.__module__, script)
    return home is not script and any(value is task for value in vars(home).values())


@contextmanager
def _module_for(path: Path) -> Iterator[types.ModuleType]:
    # Under a library's name, the compiler would take the file's helpers for that library's.
    is_taken = path.stem in sys.modules or path.stem in LIBRARIES or not path.stem.isidentifier()
    name, folder = "pxl_script" if is_taken else path.stem, os.fspath(path.resolve().parent)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = os.fspath(path)
    sys.path.insert(0, folder)
    try:
        yield module
    finally:
        sys.modules.pop(name, None)
        if folder in sys.path:
            sys.path.remove(folder)


def _explained(error: BaseException, file: str) -> str:
    """The error, at the innermost line that is in the file or a module beside it."""
    if isinstance(error, pxl.BuildError):
        return str(error)  # it has its own place
    folder = Path(file).resolve().parent
    places = [
        (frame.filename, frame.lineno or 0)
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == file or Path(frame.filename).parent == folder
    ]
    why = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
        why = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        why = 'the file exits when it is imported: put that under `if __name__ == "__main__":`'
    if not places:
        return f"{file}: {why}"
    name, line = places[-1]
    return f"{name}:{line}: {why}\n    {linecache.getline(name, line).strip()}".rstrip()
