"""`pxl check`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import attrs
import numpy as np
import typer

import pxl
from pxl.cli.options import Defines, Device, Extents, Includes, Types, is_script, pairs, read_module
from pxl.cli.trials import extent_names, trial_call
from pxl.functions.generic import ANY


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .py file, or OpenCL C.")],
    extents: Extents = None,
    defines: Defines = None,
    includes: Includes = None,
    types: Types = None,
    device: Device = None,
) -> None:
    """Compile every function in a file, and show its signature or its errors."""
    module = read_module(file, defines, includes, types)
    given = pairs("--extent", extents, int)
    for name, why in getattr(module, "_unusable", {}).items():
        print(f"note: '{name}' cannot be called from pxl: {why}", file=sys.stderr)
    if not module:
        raise ValueError(f"{file} has no task or kernel that pxl can call")
    known = {name for function in module.values() for name in extent_names(function)}
    if unknown := sorted(given.keys() - known):
        raise ValueError(f"--extent names '{unknown[0]}', but the extents are {sorted(known)}")
    dtypes = pairs("--type", types, np.dtype) if is_script(file) else {}
    untyped = {p.name for f in module.values() for p in f.signature.inputs if p.element is ANY}
    if unknown := sorted(dtypes.keys() - untyped):
        raise ValueError(f"--type names '{unknown[0]}', but the inputs are {sorted(untyped)}")
    failures: dict[str, list[str]] = {}  # an error in a helper is the same for every function
    with pxl.sync.open_runtime(device=device) as runtime:
        for name, function in module.items():
            try:
                typed, arguments = trial_call(function, given, dtypes)
                runtime.map(typed, extents=arguments.pop("extents")).compile(**arguments)
            except (pxl.BuildError, TypeError, ValueError) as error:
                failures.setdefault(str(error), []).append(name)
            else:
                print(attrs.evolve(typed.signature, name=name), flush=True)
    if failures:
        print(*failures, sep="\n", file=sys.stderr)
        failed = [name for names in failures.values() for name in names]
        raise pxl.BuildError(f"did not compile: {', '.join(failed)}")
