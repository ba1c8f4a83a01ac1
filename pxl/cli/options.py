"""What several commands share: their options, and reading a module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
from typer import Option

from pxl.functions.function import Function
from pxl.functions.module import Module

T = TypeVar("T")

Device = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="gpu, cpu, gpu:1 or part of a name. By default $PXL_DEVICE, else the best.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Defines = Annotated[list[str] | None, Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")]
Includes = Annotated[
    list[Path] | None, Option("-I", metavar="FOLDER", help="Look here for headers.")
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="NAME=DTYPE",
        help="Name an element type in C, or give a Python task's input one: x=float32.",
    ),
]
Extents = Annotated[
    list[str] | None, Option("--extent", metavar="NAME=SIZE", help="Give an extent.")
]


def pairs(option: str, words: Iterable[str] | None, convert: Callable[[str], T]) -> dict[str, T]:
    """The values of an option that is repeated as `NAME=VALUE`."""
    found = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise ValueError(f"{option} takes NAME=VALUE, not {word!r}")
        try:
            found[name] = convert(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{option} {word}: {error}") from None
    return found


def is_script(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def read_module(
    path: Path, defines: Defines, includes: Includes, types: Types, checked: bool = False
) -> Mapping[str, Function]:
    if is_script(path):
        if defines or includes:
            raise ValueError(f"-D and -I are for OpenCL C, and {path} is Python")
        from pxl.cli.scripts import read_script  # it loads the Python front end

        return read_script(path)
    return Module.from_file(
        path,
        include_dirs=includes or (),
        options=[f"-D{define}" for define in defines or ()],
        types=pairs("--type", types, np.dtype),
        checked=checked,
    )
