"""`pxl check`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import pxl
from pxl.cli.options import Defines, Device, Extents, Includes, Types, pairs, read_module
from pxl.compiler.signature import SPLIT
from pxl.functions.shapes import size_of

_TRIAL_SIZES = (16, 256, 4096)  # a larger one is for extents such as N - 100


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="OpenCL C with task headers.")],
    extents: Extents = None,
    defines: Defines = None,
    includes: Includes = None,
    types: Types = None,
    device: Device = None,
) -> None:
    """Compile every function in a file, and show its signature or its errors."""
    module = read_module(file, defines, includes, types)
    given = pairs("--extent", extents, int)
    for name, why in module._unusable.items():
        print(f"note: '{name}' cannot be called from pxl: {why}", file=sys.stderr)
    if not module:
        raise ValueError(f"{file} has no task or kernel that pxl can call")
    known = {name for function in module.functions for name in _extent_names(function)}
    if unknown := sorted(given.keys() - known):
        raise ValueError(f"--extent names '{unknown[0]}', but the extents are {sorted(known)}")
    failures: dict[str, list[str]] = {}  # an error in a helper is the same for every function
    with pxl.sync.open_runtime(device=device) as runtime:
        for function in module.functions:
            try:
                sizes, arguments = _trial_call(function, given)
                runtime.map(function, extents=sizes).compile(**arguments)
            except (pxl.BuildError, ValueError) as error:
                failures.setdefault(str(error), []).append(function.name)
            else:
                print(function.signature, flush=True)
    if failures:
        print(*failures, sep="\n", file=sys.stderr)
        failed = [name for names in failures.values() for name in names]
        raise pxl.BuildError(f"did not compile: {', '.join(failed)}")


def _extent_names(function: pxl.Function) -> tuple[str, ...]:
    return function.recipe.stages[0].definition.extent_names


def _trial_call(
    function: pxl.Function, given: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, Any]]:
    """Extents and arguments for one task: the code depends on them, so compiling needs some."""
    for size in _TRIAL_SIZES:
        sizes = {name: given.get(name, size) for name in _extent_names(function)}
        try:
            arguments = {p.name: _trial_value(p, sizes) for p in function.signature.inputs}
            function.infer(**arguments, tasks=1, extents=sizes)
        except ValueError as error:
            problem = error
        else:
            return sizes, arguments | {"tasks": 1}
    raise ValueError(f"{function.name}: {problem}; choose sizes with --extent")


def _trial_value(parameter: pxl.Parameter, sizes: Mapping[str, int]) -> Any:
    if parameter.role is pxl.Role.LOCAL:
        return pxl.local(parameter.element.size)
    leading = (1,) if parameter.role in SPLIT or parameter.any_shape else ()
    row = [size_of(extent, sizes, f"'{parameter.name}'") for extent in parameter.extents]
    return np.zeros((*leading, *row, *parameter.element.tail), parameter.element.dtype)
