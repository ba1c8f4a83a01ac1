"""`pxl run`."""

from __future__ import annotations

import ast
import contextlib
import csv
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import attrs
import numpy as np
from typer import Argument, Option

import pxl
from pxl.cli import npy
from pxl.cli.options import Defines, Device, Extents, Includes, Types, is_script, pairs, read_module
from pxl.compiler.signature import WRITTEN
from pxl.data.arguments import check_array
from pxl.functions.generic import ANY, Generic
from pxl.functions.literals import from_python
from pxl.profiling.exports import check_suffix


def run(
    target: Annotated[
        str, Argument(metavar="FILE:FUNCTION", help="FILE alone, if it has one function.")
    ],
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help=".npy files and numbers, in order or as NAME=VALUE."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option(
            "-o",
            "--out",
            metavar="FILE.npy",
            help="One for each array written, in order or as NAME=FILE.",
        ),
    ] = None,
    extents: Extents = None,
    tasks: Annotated[
        str | None, Option(metavar="SHAPE", help="If no input says: 1000, or 480,640.")
    ] = None,
    local_size: Annotated[
        str | None, Option(metavar="SHAPE", help="A plain kernel's work-group.")
    ] = None,
    defines: Defines = None,
    includes: Includes = None,
    types: Types = None,
    checked: Annotated[
        bool, Option("--checked", help="Fail tasks that index out of range.")
    ] = False,
    device: Device = None,
    batch_size: Annotated[int | None, Option(help="Tasks in a batch.")] = None,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .json trace, a .csv, a .png or an .svg.")
    ] = None,
    progress: Annotated[
        bool | None,
        Option("--progress/--no-progress", help="Show a bar. By default, on a terminal."),
    ] = None,
) -> None:
    """Run a function on .npy files of any size."""
    file, colon, name = target.rpartition(":")
    file, name = (file, name) if colon and name.isidentifier() else (target, "")
    function = _choose(read_module(Path(file), defines, includes, types, checked), file, name)
    signature, sizes = function.signature, pairs("--extent", extents, int)
    defaults = function.defaults if isinstance(function, Generic) else {}
    words = _assign(inputs or [], signature.inputs, "input", signature, defaults)
    dtypes = pairs("--type", types, np.dtype) if is_script(Path(file)) else {}
    if unknown := sorted(dtypes.keys() - words.keys()):
        raise ValueError(f"--type names '{unknown[0]}', but the inputs given are {sorted(words)}")
    shape, group = _shape("--tasks", tasks), _shape("--local-size", local_size)
    if profile:
        check_suffix(profile)
        _check_place(profile)

    def compute(files: npy.Files) -> pxl.Profile:
        given = [p for p in signature.inputs if p.name in words]
        values = {p.name: _value(files, p, words[p.name], defaults.get(p.name)) for p in given}
        values |= {
            p.name: _as_type(p, values[p.name], dtypes[p.name]) for p in given if p.name in dtypes
        }
        typed, known = function, sizes
        if isinstance(function, Generic):  # only its types tell which inputs it changes
            typed, values = function.for_call((), values | {"extents": sizes})
            known = values.pop("extents")
        written = typed.signature.having(*WRITTEN)
        paths = _output_paths(_assign(outputs or [], written, "-o", typed.signature))
        specs = typed.infer(**values, tasks=shape, extents=known)
        for parameter in written:
            name, dtype = parameter.name, parameter.element.dtype
            model = specs[name] if name in specs else values[name]
            array = files.create(paths[name], model.shape, dtype)
            if name not in specs:  # it is changed in place, and the input file must not be
                array[...] = model
            values[name] = array
        with contextlib.ExitStack() as stack:
            runtime = stack.enter_context(pxl.sync.open_runtime(device=device))
            m = runtime.map(typed, extents=known, batch_size=batch_size, fail_fast=True)
            if signature.having(pxl.Role.MESSAGE):
                m.on_message = _print_messages
            if sys.stderr.isatty() if progress is None else progress:
                m.on_progress = stack.enter_context(_progress_bar(function.name))
            if profile:
                m.enable_profiling()
            m.set_output(**{name: values.pop(name) for name in specs})
            m(**values, tasks=shape, local_size=group)
        return m.profile

    with npy.Files() as files:
        events = compute(files)
    if profile:
        events.export(profile)


def _choose(module: Mapping[str, pxl.Function], file: str, name: str) -> pxl.Function:
    if not name and len(module) != 1:
        raise ValueError(
            f"name a function as {file}:FUNCTION; it has: {', '.join(module) or 'none'}"
        )
    if name and name not in module and not isinstance(module, pxl.Module):
        raise ValueError(
            f"{file}: there is no task {name!r}; it has: {', '.join(module) or 'none'}"
        )
    try:
        return module[name or next(iter(module))]
    except KeyError as error:
        raise ValueError(f"{file}: {error.args[0]}") from None


def _assign(
    words: Sequence[str],
    parameters: Sequence[pxl.Parameter],
    what: str,
    signature: pxl.Signature,
    optional: Collection[str] = (),
) -> dict[str, str]:
    """Each parameter's word. Those with no `NAME=` go to the remaining parameters, in order."""
    names, named, unnamed = [p.name for p in parameters], {}, []
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and name.isidentifier()):
            unnamed.append(word)
        elif name in named:
            raise ValueError(f"'{name}' is given twice")
        elif name in names:
            named[name] = value
        else:
            raise ValueError(f"there is no {what} '{name}' for {signature}")
    rest = [name for name in names if name not in named]
    if missing := [name for name in rest[len(unnamed) :] if name not in optional]:
        raise ValueError(f"no {what} is given for '{missing[0]}' of {signature}")
    if len(unnamed) > len(rest):
        raise ValueError(f"{unnamed[len(rest)]} is one {what} too many for {signature}")
    return named | dict(zip(rest, unnamed, strict=False))


def _output_paths(words: dict[str, str]) -> dict[str, Path]:
    paths = {name: Path(word) for name, word in words.items()}
    for path in paths.values():
        if path.suffix.lower() != ".npy":
            raise ValueError(f"the output {path} must end in .npy")
        _check_place(path)
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise ValueError("two outputs would be written to the same file")
    return paths


def _check_place(path: Path) -> None:
    """Finding this out at the end would waste the run."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")


def _value(files: npy.Files, parameter: pxl.Parameter, word: str, default: Any) -> Any:
    """An array from a file, or the number or list that the word spells."""
    if parameter.role in WRITTEN or word.lower().endswith(".npy") or Path(word[:255]).is_file():
        array = files.read(Path(word))
        if parameter.role in WRITTEN:
            check_array(attrs.evolve(parameter, role=pxl.Role.IN), array)
        return array
    try:
        value = float(word) if word.lstrip("+-") in ("inf", "nan") else ast.literal_eval(word)
    except (ValueError, TypeError, SyntaxError):
        value = word if isinstance(default, str) else None
    if parameter.element is ANY and isinstance(value, str):
        return value  # a Python task has it compiled in
    if not isinstance(value, int | float | complex | list | tuple):
        raise ValueError(f"'{parameter.name}' needs a .npy file or a number, not {word!r}")
    return pxl.local(value) if parameter.role is pxl.Role.LOCAL else value  # type: ignore[arg-type]


def _as_type(parameter: pxl.Parameter, value: Any, dtype: np.dtype[Any]) -> Any:
    """A number or list with the dtype of its `--type`. A file is mapped, so it keeps its own."""
    if not isinstance(value, np.ndarray):
        element = attrs.evolve(parameter.element, dtype=dtype)
        return from_python(attrs.evolve(parameter, element=element), value)[()]
    if value.dtype.newbyteorder("=") != dtype:
        raise ValueError(
            f"--type cannot make '{parameter.name}' {dtype}: its file is {value.dtype}"
        )
    return value


def _shape(option: str, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise ValueError(f"{option} takes sizes such as 1000 or 480,640, not {text!r}") from None


def _print_messages(messages: pxl.Messages) -> None:
    values = messages.values.reshape(len(messages), -1)
    csv.writer(sys.stdout, "excel-tab", lineterminator="\n").writerows(
        (messages.name, task, *value)
        for task, value in zip(messages.tasks.tolist(), values, strict=True)
    )


@contextlib.contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[pxl.Progress], None]]:
    """Unlike `pxl.progress_bar`, it ends its line however the run ends."""
    from tqdm import tqdm

    with tqdm(desc=name, unit=" tasks", unit_scale=True) as bar:

        def show(progress: pxl.Progress) -> None:
            bar.total = progress.total
            bar.update(progress.done - bar.n)

        yield show
