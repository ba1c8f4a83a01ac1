"""Modules: source code and the functions in it."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from pxl.compiler.elements import Element, builtin, check_identifier, device_dtype
from pxl.compiler.frontends.c.includes import flatten, read_source
from pxl.compiler.tokens import line_marker
from pxl.functions import archive
from pxl.functions.c_code import CCode
from pxl.functions.definition import Definition
from pxl.functions.function import Function
from pxl.functions.recipe import Recipe


class ModuleOptions(TypedDict, total=False):
    """The keyword arguments of `Module`."""

    include_dirs: Iterable[str | os.PathLike[str]]
    defines: Mapping[str, object]
    options: str | Sequence[str]
    types: Mapping[str, DTypeLike]
    checked: bool


class Module(Mapping[str, Function]):
    """OpenCL C with `task` headers: a mapping from names to Functions.

    Headers are read now, so a module needs no files afterwards, and no device until it runs.

    Args:
        source: The code.
        name: What error messages call it.
        include_dirs: Where `#include` looks, after the including file's own folder.
        defines: Macros, as if each had a `#define` at the top.
        options: Build options for the driver. `-D` and `-I` are understood.
        types: More element types: numpy scalar types or records, by the name the code uses.
        checked: For debugging: fail a task that indexes outside an extent, divides an integer by
            zero, or reads or leaves what it has not written. Show the driver's warnings too.

    Raises:
        BuildError: A header or a use of the `pxl_*` forms is wrong.
    """

    def __init__(
        self,
        source: str,
        *,
        name: str = "<source>",
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
        options: str | Sequence[str] = (),
        types: Mapping[str, DTypeLike] | None = None,
        checked: bool = False,
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(
                f"source must be text, not {type(source).__name__}; for a file use Module.from_file"
            )
        folders, macros, passed = as_folders(include_dirs), dict(defines or {}), []
        words = _option_words(options)
        for word in words:
            if word.startswith("-I"):
                folders.append(Path(word[2:].strip() or next(words, "")))
            elif word.startswith("-D"):
                macro, equals, value = (word[2:].strip() or next(words, "")).partition("=")
                macros[macro] = value if equals else 1
            else:
                passed.append(word)
        text = line_marker("<defines>", 1) + "".join(_define(*pair) for pair in macros.items())
        text += flatten(source, name, Path(name).parent, folders)
        elements = {alias: _element(alias, dtype) for alias, dtype in (types or {}).items()}
        self._adopt(CCode(text, elements, tuple(passed), checked))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Unpack[ModuleOptions]) -> Self:
        """The module in a `.cl` file. The options are those of `Module`."""
        return cls(read_source(Path(path)), name=os.fspath(path), **options)

    @classmethod
    def from_functions(cls, functions: Iterable[Function]) -> Self:
        """A module of functions made in other ways, such as chains and Python tasks.

        Each goes by its name. A second `f` is listed as `f_2`, a third as `f_3`, and so on.
        """
        module = cls.__new__(cls)
        module._functions, module._unusable = {}, {}
        for function in functions:
            # A bound function has the name of the original, and neither may be lost.
            names = (f"{function.name}_{number}" for number in itertools.count(2))
            name = next(n for n in itertools.chain([function.name], names) if n not in module)
            module._functions[name] = function
        return module

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the module to one file, with the binaries that this process has built for it.

        Raises:
            TypeError: A Python task uses a value that cannot be saved. The message names it.
        """
        archive.save(Path(path), self.functions)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The module that `save` wrote. It holds native code, so load only what you trust.

        Raises:
            BuildError: The file is damaged, or comes from a newer pxl.
        """
        return cls.from_functions(archive.load(Path(path)))

    @property
    def functions(self) -> list[Function]:
        """The tasks and kernels, in the source's order."""
        return list(self._functions.values())

    def _adopt(self, code: CCode) -> None:
        _ = code.tasks  # so that misuse is reported now, rather than at the first call
        self._functions = {
            n: Function(Recipe.of(Definition(code, n))) for n in code.outline.headers
        }
        self._unusable = code.outline.unusable

    def __getitem__(self, name: str) -> Function:
        if name in self._unusable:
            raise self._unusable[name]
        if name not in self._functions:
            raise KeyError(
                f"there is no function {name!r}; the module has: {', '.join(self) or 'none'}"
            )
        return self._functions[name]

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"<pxl.Module of {', '.join(self) or 'no functions'}>"


def as_folders(folders: Iterable[str | os.PathLike[str]] | os.PathLike[str]) -> list[Path]:
    """`include_dirs`, which may be just one folder."""
    return [Path(f) for f in ([folders] if isinstance(folders, str | os.PathLike) else folders)]


def _option_words(options: str | Sequence[str]) -> Iterator[str]:
    """An item of a list may be several options, or a folder with a space in its name."""
    if isinstance(options, str):
        return iter(shlex.split(options))
    several = (shlex.split(o) if o.startswith("-") and " -" in o else [o] for o in options)
    return itertools.chain.from_iterable(several)


def _define(name: str, value: Any) -> str:
    check_identifier(name.partition("(")[0], "a macro")
    text = "" if value is None else str(int(value) if isinstance(value, bool | np.bool_) else value)
    if not (name + text).isprintable() or text.endswith("\\"):
        raise ValueError(f"the define {name!r} must be one line")
    return f"#define {name} {text}\n"


def _element(name: str, dtype: DTypeLike) -> Element:
    check_identifier(name, "a type")
    if builtin(name) or np.dtype(dtype).shape:
        raise ValueError(
            f"types= needs a new name and a scalar or record dtype, not {name!r}: {dtype!r}"
        )
    return Element(name, device_dtype(np.dtype(dtype)))
