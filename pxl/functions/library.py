"""Libraries: modules by name."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from pxl.functions.function import Function
from pxl.functions.module import Module, ModuleOptions, as_folders


class Library:
    """The `.cl` files in some folders, and modules added by hand.

    `filters.cl` is the module `filters`, and `image/filters.cl` is `image.filters`. Each is read
    once, when first used. `library["filters.blur"]` is a Function. The options apply to every
    module, and the folders are searched for headers.
    """

    def __init__(self, *folders: str | os.PathLike[str], **options: Unpack[ModuleOptions]) -> None:
        self._options: ModuleOptions = {
            **options,
            "include_dirs": [*as_folders(options.get("include_dirs", ())), *folders],
        }
        self._modules: dict[str, Module | Path] = {}
        self._lock = threading.Lock()
        for folder in map(Path, folders):
            if not folder.is_dir():
                raise ValueError(f"{folder} is not a folder")
            for path in sorted(folder.rglob("*.cl")):
                parts = path.relative_to(folder).with_suffix("").parts
                # Hidden files are editors' and notebooks' copies.
                if path.is_file() and not any(part.startswith(".") for part in parts):
                    self._claim(".".join(parts), path)

    def add(self, name: str, source: str | Module) -> Module:
        """Adds a module, or source for one. Raises `ValueError` if the name is taken."""
        module = (
            source if isinstance(source, Module) else Module(source, name=name, **self._options)
        )
        self._claim(name, module)
        return module

    def module(self, name: str) -> Module:
        """The module called `name`."""
        with self._lock:
            if name not in self._modules:
                raise KeyError(
                    f"there is no module {name!r}; the library has: {', '.join(self) or 'none'}"
                )
            if isinstance(found := self._modules[name], Path):
                found = self._modules[name] = Module.from_file(found, **self._options)
            return found

    def _claim(self, name: str, module: Module | Path) -> None:
        with self._lock:
            if name in self._modules:
                raise ValueError(
                    f"two modules are called {name!r}: {self._modules[name]} and {module}"
                )
            self._modules[name] = module

    def __getitem__(self, name: str) -> Function:
        module, dot, function = name.rpartition(".")
        if not dot:
            raise KeyError(f"name a function as 'module.function', or use library.module({name!r})")
        return self.module(module)[function]

    def __contains__(self, name: str) -> bool:
        module, _, function = name.rpartition(".")
        return name in self._modules or (
            module in self._modules and function in self.module(module)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._modules))
