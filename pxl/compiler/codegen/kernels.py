"""From a task to the OpenCL C that runs it: an inline function, and a kernel that calls that."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from importlib import resources

import attrs

from pxl.compiler import ir
from pxl.compiler.codegen import maths
from pxl.compiler.codegen.geometry import Geometry, fit, vector_shapes
from pxl.compiler.codegen.lanes import Unsuited
from pxl.compiler.codegen.teams import Setting, TeamWriter
from pxl.compiler.codegen.vectors import VectorWriter
from pxl.compiler.codegen.wrapper import Argument, Wrapper
from pxl.compiler.elements import Element
from pxl.compiler.passes.bounds import check_bounds
from pxl.compiler.passes.checks import add_checks
from pxl.compiler.passes.effects import Effects
from pxl.compiler.passes.merging import merge_passes
from pxl.compiler.passes.narrowing import narrow_doubles
from pxl.compiler.passes.spills import spill_long_arrays
from pxl.compiler.passes.totals import check_totals
from pxl.compiler.polynomials import TooComplex
from pxl.compiler.signature import Parameter, Role
from pxl.compiler.targets import Form, Target, Variant
from pxl.compiler.tokens import line_marker

_RELAXING = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations", "-cl-finite-math-only"}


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
    workspace: tuple[tuple[str, Parameter], ...] = ()
    """The arguments for scratch that local memory cannot hold, with what each task has there."""
    reasons: tuple[str, ...] = ()
    """Why a task can fail, other than by `pxl_fail`."""
    divisible: bool = False
    """Whether a plain kernel knows only its global id, and so cannot tell one launch from two."""


@attrs.frozen
class Surround:
    """What a task's module adds to it."""

    text: str = ""
    options: tuple[str, ...] = ()
    records: Mapping[str, Element] = attrs.field(factory=dict)
    is_checked: bool = False
    allows_vectors: bool = True


def with_checks(task: ir.Task) -> ir.Task:
    """With the checks that are always made."""
    return check_bounds(check_totals(task))


def settings(geometry: Geometry, target: Target) -> dict[str, int]:
    """The macros that say how a kernel is built."""
    return {
        "PXL_TEAM": geometry.team,
        "PXL_IN_SUBGROUP": int(geometry.in_subgroup),
        "PXL_CPU": int(target.cpu),
        "PXL_INTEL": int(target.subgroups == "intel"),
        "PXL_ATOMICS64": int(target.atomics64),
        "PXL_NVIDIA": int(target.subgroups == "nvidia"),
    }


def generate(
    task: ir.Task, around: Surround, variant: Variant, target: Target, like: Geometry | None = None
) -> Kernel:
    """A geometry `like` that of another reading of the task keeps its team's size."""
    sizes = {task.variables[name]: size for name, size in variant.extents if name in task.variables}
    if not target.fp64:
        task = narrow_doubles(task)
    if around.is_checked:
        task = add_checks(task, [name for name, x in variant.layouts if x.form is Form.RAGGED])
    checked = with_checks(task)
    if target.cpu:  # a GPU's registers hold the row between passes
        checked = merge_passes(checked)
    task = spill_long_arrays(checked, sizes, around.records, target.cpu)
    if task is not checked or like:
        variant = attrs.evolve(variant, team=like.team if like and task is checked else 1)
    effects = Effects(task)
    shapes = vector_shapes(task, effects, variant, target, sizes) if around.allows_vectors else ()
    write = functools.partial(_write, task, effects, around, variant, target, sizes)
    for shape in shapes:
        with contextlib.suppress(Unsuited, TooComplex):
            return write(fit(task, effects, variant, target, sizes, shape))
    return write(fit(task, effects, variant, target, sizes))


def _write(
    task: ir.Task,
    effects: Effects,
    around: Surround,
    variant: Variant,
    target: Target,
    sizes: Mapping[ir.Variable, int],
    geometry: Geometry,
) -> Kernel:
    can_fail = effects.can_fail or variant.marks_failed
    wrapper = Wrapper(task, effects, variant, geometry, can_fail)
    setting = Setting(task, effects, geometry, sizes, wrapper.rows, wrapper.elements)
    prelude = "".join(
        f"#define {name} {value}\n" for name, value in settings(geometry, target).items()
    )
    prelude += f"typedef {'long' if variant.wide else 'int'} pxl_index;\n" + _read("prelude.cl")
    writer: TeamWriter
    if geometry.lanes == 1:
        body = (writer := TeamWriter(setting)).write()
        if effects.combines or (geometry.team > 1 and can_fail):
            prelude += _read("combine.cl")
    else:
        # pxl's own functions rely on arithmetic that is done as it is written.
        is_relaxed, intel = not _RELAXING.isdisjoint(around.options), target.subgroups == "intel"
        writer = VectorWriter(
            setting, lambda name, real: not is_relaxed and maths.supplied(name, real, intel)
        )
        body = writer.write()
        prelude += f"#define PXL_WIDTH {geometry.lanes}\n{_read('lanes.cl')}"
        prelude += maths.source(writer.supplied)
    if effects.adds_to_rows or task.signature.having(Role.SUM):
        prelude += _read("atomics.cl")
    suffix = "L" if variant.wide else ""
    source = "".join(
        [
            prelude,
            around.text,
            line_marker(f"<pxl task {task.signature.name}>", 1),
            *(f"#define {name} {size}{suffix}\n" for name, size in variant.extents),
            f"{wrapper.task_header()}\n{body}",
            line_marker(f"<pxl kernel for {task.signature.name}>", 1),
            wrapper.kernel(),
            "\n",
        ]
    )
    arguments, workspace = tuple(wrapper.arguments), tuple(wrapper.workspace)
    return Kernel(
        wrapper.name,
        source,
        around.options,
        arguments,
        geometry,
        wrapper.in_lines,
        workspace,
        tuple(writer.reasons),
    )


@functools.cache
def _read(name: str) -> str:
    text = (resources.files("pxl.compiler.codegen") / name).read_text("utf-8")
    return line_marker(f"<{name}>", 1) + text
