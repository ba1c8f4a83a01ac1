"""From a definition to the OpenCL C that a driver builds."""

from __future__ import annotations

import math
import re

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.codegen.geometry import Geometry
from pxl.compiler.codegen.kernels import Kernel, generate, settings
from pxl.compiler.codegen.wrapper import Argument
from pxl.compiler.frontends.comprehensions.dealing import deal
from pxl.compiler.targets import Target, Variant
from pxl.compiler.types import INDEX
from pxl.functions.definition import Ask, Code, Definition

_SEES_LAUNCH = re.compile(
    r"get_(local|group|num_groups|global_(size|offset|linear)|enqueued)|(sub|work)_group|barrier"
    r"|\b(__)?(local|asm)(__)?\b"
    r"|##|%:|\w\\\n"  # these could hide any of the others
)


def lower(
    definition: Definition,
    variant: Variant,
    target: Target,
    ask: Ask | None = None,
    as_written: bool = False,
) -> Kernel:
    """With no driver to `ask`, an `#if` about the device is guessed at.

    A body `as_written` has neither vectors nor the checked mode's code, which would hide the user's
    own statements from a driver's warnings.
    """
    name = definition.name
    if definition.task is None:
        return _plain_kernel(definition)

    def kernel(code: Code, like: Geometry | None) -> Kernel:
        around, task = code.surround(name), code.task(name)
        assert task
        if as_written:
            around = attrs.evolve(around, is_checked=False, allows_vectors=False)
        # The tasks' shape can have extents that the header has not.
        sizes = {n: ir.Variable(n, INDEX, ir.Storage.SIZE) for n in definition.extent_names}
        task = attrs.evolve(task, variables=sizes | dict(task.variables))
        with trees.deep():
            task, fitted = deal(task, variant, target)
            return generate(task, around, fitted, target, like)

    first = kernel(definition.code.settled({}, ask), None)
    assert first.geometry
    # A text can ask how it is being built, which has only now been decided.
    if definition.code.asks_for_settings:
        return kernel(
            definition.code.settled(settings(first.geometry, target), ask), first.geometry
        )
    return first


def _plain_kernel(definition: Definition) -> Kernel:
    around = definition.code.surround(definition.name)
    arguments = tuple(
        Argument(p.name, str(p).replace("whole", "global const").removesuffix(p.name).strip())
        for p in definition.signature.parameters
    )
    divisible = not _SEES_LAUNCH.search(" ".join([around.text, *around.options]))
    return Kernel(definition.name, around.text, around.options, arguments, divisible=divisible)


def fill(kernel: Kernel, target: Target) -> int:
    """How many tasks it takes to keep the whole device busy."""
    if (geometry := kernel.geometry) is None:
        return 1
    if not target.cpu:
        return math.ceil(target.compute_units * 1024 / max(geometry.team, 1))
    if geometry.is_across:
        return target.compute_units * geometry.lanes
    return target.compute_units * (target.simd if geometry.flexible else geometry.teams)
