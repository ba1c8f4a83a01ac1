"""From a definition to the OpenCL C that a driver builds.

A task becomes an inline function, and a kernel around it finds each task's rows and calls it.
"""

from __future__ import annotations

import functools
import math
import re
from importlib import resources
from typing import Any

import attrs
import numpy as np

from pxl.compiler.forms import COMBINATIONS
from pxl.functions.body import Body
from pxl.functions.definition import Definition
from pxl.functions.elements import builtin, declaration, layout_checks
from pxl.functions.extents import is_compiled
from pxl.functions.headers import Header
from pxl.functions.rewriting import Rewriter
from pxl.functions.signature import Role
from pxl.functions.teams import Geometry, Target, fit
from pxl.functions.tokens import line_marker, scan
from pxl.functions.variants import Variant
from pxl.functions.wrapper import Argument, Wrapper

_LOOP_PRAGMA = re.compile(r"#[ \t]*pragma[ \t]+(?!OPENCL).*")
_SEES_LAUNCH = re.compile(
    r"get_(local|group|num_groups|global_(size|offset|linear)|enqueued)|(sub|work)_group|barrier"
    r"|\b(__)?(local|asm)(__)?\b"
    r"|##|%:|\w\\\n"  # these could hide any of the others
)


@attrs.frozen
class Kernel:
    """Generated source, and how to launch it. A plain kernel has no `geometry`."""

    name: str
    source: str
    options: tuple[str, ...]
    arguments: tuple[Argument, ...]
    geometry: Geometry | None = None
    in_lines: bool = False
    """Whether the launch has a second dimension, for lines of tasks."""
    workspace: tuple[tuple[str, int], ...] = ()
    """The arguments for scratch that local memory cannot hold, and their bytes for each task."""
    watched: tuple[str, ...] = ()
    """The outputs whose writes a checked kernel notes, in a zeroed byte for each element."""
    divisible: bool = False
    """Whether a plain kernel knows only its global id, and so cannot tell one launch from two."""


def lower(definition: Definition, variant: Variant, target: Target) -> Kernel:
    code, body = definition.code, definition.body
    header = code.outline.headers[definition.name]
    types = _type_definitions(definition)
    if body is None:
        arguments = tuple(
            Argument(p.name, str(p).replace("whole", "global const").removesuffix(p.name).strip())
            for p in header.signature.parameters
        )
        source = types + _module_text(definition, None) + _type_checks(definition, header)
        divisible = not _SEES_LAUNCH.search(" ".join([source, *code.options]))
        return Kernel(definition.name, source, code.options, arguments, divisible=divisible)

    definition.check_team()  # for one that comes from a saved module
    geometry = fit(definition, body, variant, target)
    wrapper = Wrapper(definition, body, variant, geometry)
    rewriter = Rewriter(
        definition, body, geometry, wrapper.row_strides, wrapper.watched, wrapper.widened
    )
    tokens = code.outline.source.tokens
    start, brace, end = (tokens[i] for i in (header.start, header.body[0], header.body[-1]))
    sizes = [
        (name, f"{size}{'L' * variant.wide}") for name, size in variant.extents if is_compiled(name)
    ]
    task = "".join(
        [
            _type_checks(definition, header),
            *(f"\n#define {name} {size}" for name, size in sizes),
            line_marker(start.file, start.line),
            wrapper.task_header(),
            line_marker(brace.file, brace.line),
            rewriter.render(body.span),
            line_marker(f"<kernel for {definition.name}>", 1),
            wrapper.kernel(),
            *(f"\n#undef {name}" for name, _ in sizes),
            line_marker(end.file, end.line),
        ]
    )
    source = _prelude(definition, body, geometry, target) + types + _module_text(definition, task)
    arguments, workspace = tuple(wrapper.arguments), tuple(wrapper.workspace)
    return Kernel(
        wrapper.name,
        source,
        code.options,
        arguments,
        geometry,
        wrapper.in_lines,
        workspace,
        tuple(wrapper.watched),
    )


@functools.cache
def _read(name: str) -> str:
    return line_marker(f"<{name}>", 1) + (resources.files("pxl.functions") / name).read_text(
        "utf-8"
    )


def _prelude(definition: Definition, body: Body, geometry: Geometry, target: Target) -> str:
    settings = {
        "TEAM": geometry.team,
        "IN_SUBGROUP": geometry.in_subgroup,
        "INTEL": target.subgroups == "intel",
        "ATOMICS64": target.atomics64,
        "NVIDIA": target.subgroups == "nvidia",
    }
    text = "".join(f"#define PXL_{name} {int(value)}\n" for name, value in settings.items())
    text += _read("prelude.cl")
    if body.names & COMBINATIONS.keys() or (geometry.team > 1 and definition.can_fail):
        text += _read("combine.cl")
    if "pxl_add" in body.names or definition.has(Role.SUM):
        text += _read("atomics.cl")
    return text


def _type_definitions(definition: Definition) -> str:
    """Typedefs for those of the module's `types` that its source does not define itself."""
    code = definition.code
    own = code.outline.typedefs.keys() | code.outline.source.macros.keys() | code.outline.structs
    lines = [line_marker("<types>", 1)]
    known: dict[np.dtype[Any], str] = {}
    # Inner records first: a record's description holds theirs, so it is the longer.
    for name, element in sorted(code.types.items(), key=lambda pair: len(str(pair[1].dtype))):
        if name not in own:
            lines.append(f"typedef {declaration(name, element.dtype, known)};\n")
            if element.dtype.names:
                known.setdefault(element.dtype, name)
    return "".join(lines)


def _type_checks(definition: Definition, header: Header) -> str:
    """pxl reads types without the driver's help, so the driver confirms them."""
    start = definition.code.outline.source.tokens[header.start]
    elements = {p.element.name: p.element for p in header.signature.parameters}
    checks = [layout_checks(name, e) for name, e in elements.items() if builtin(name) is None]
    return line_marker(start.file, start.line) + " ".join([*checks, header.checks]) + "\n"


def _module_text(definition: Definition, task: str | None) -> str:
    """The module with `task` for this definition, and without the functions that it cannot call."""
    code = definition.code
    source = code.outline.source
    parts, copied = [], 0
    for name, header in code.outline.headers.items():
        tokens = source.tokens[header.start : header.body.stop]
        if name == definition.name and task is not None:
            # Directives within the header, such as the `#endif` of a choice of headers, must stay.
            for token in tokens[: header.body.start - header.start]:
                parts.append(source.text[copied : token.offset])
                copied = token.end
            parts += [source.text[copied : source.tokens[header.body.start].offset], task]
            copied = tokens[-1].end
        elif name != definition.name and (
            header.signature.kind != "kernel" or code.mentions[name] == 1
        ):
            for token in tokens:  # one by one, which keeps lines and directives
                between = source.text[copied : token.offset].strip(" ")
                parts.append(between if token is tokens[0] else _directives_in(between))
                copied = token.end
    return "".join([*parts, source.text[copied:]])


def _directives_in(gap: str) -> str:
    """Of a gap in a dropped function. Its code goes too, as the driver may take another branch."""
    if "#" not in gap:
        return gap
    parts, copied = [], 0
    for token in scan(gap):
        if token.kind != "directive":
            parts.append(gap[copied : token.offset])
            copied = token.end
    return _LOOP_PRAGMA.sub("", "".join([*parts, gap[copied:]]))


def fill(kernel: Kernel, target: Target) -> int:
    """How many tasks it takes to keep the whole device busy."""
    if (geometry := kernel.geometry) is None:
        return 1
    if not target.cpu:
        return math.ceil(target.compute_units * 1024 / max(geometry.team, 1))
    return target.compute_units * (target.simd if geometry.flexible else geometry.teams)
