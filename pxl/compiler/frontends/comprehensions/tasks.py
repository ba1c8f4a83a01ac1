"""Makes a task of each definition in a text."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.extents import Extent
from pxl.compiler.frontends.comprehensions.formulas import TooComplex
from pxl.compiler.frontends.comprehensions.loops import group_code
from pxl.compiler.frontends.comprehensions.programs import Program
from pxl.compiler.frontends.comprehensions.schedules import Group, fuse
from pxl.compiler.frontends.comprehensions.scope import Scope
from pxl.compiler.frontends.comprehensions.splitting import split
from pxl.compiler.frontends.comprehensions.syntax import Mistake, Text, parse
from pxl.compiler.signature import Role, Signature
from pxl.errors import BuildError


@attrs.frozen
class Comprehension:
    task: ir.Task
    names: Mapping[str, str]
    """The user's name for each of the task's parameters."""
    task_shape: tuple[Extent, ...]
    requirements: tuple[tuple[Extent, str], ...]
    """Conditions on the extents, each with the message for a call that breaks it."""


def read(text: str) -> dict[str, Comprehension]:
    """By name. Raises `BuildError`, with the line and column, if the text is wrong."""
    found: dict[str, Comprehension] = {}
    try:
        for definition in parse(text):
            if definition.name in found:
                raise Mistake(definition.name, f"'{definition.name}' is already defined")
            found[str(definition.name)] = _within_limits(definition)
    except Mistake as mistake:
        raise mistake.shown_in(text) from None
    return found


def _within_limits(definition: Text) -> Comprehension:
    program = Program(definition)
    try:
        with trees.deep():
            return _comprehension(program)
    except (TooComplex, BuildError) as error:  # the limits of formulas and extents
        message = f"'{definition.name}' is too large or too complicated: divide it"
        raise Mistake(definition.name, f"{message} ({error})".removesuffix(" ()")) from None


def _comprehension(program: Program) -> Comprehension:
    rows = split(program)
    groups = [Group(members, rows.indices.get(members[0])) for members in fuse(program.statements)]
    scope = Scope(program, rows, {size for group in groups for size in group.tiled_sizes})
    own = {name: scope.tensors[name] for name in (*program.inputs, *program.outputs)}
    scratch = tuple(array for array in scope.tensors.values() if array.role is Role.LOCAL)
    # With nothing to deal out it is a plain task, which a chain can run on each element of a row.
    is_team = any(group.axes or group.schedule.dealt is not None for group in groups)
    body: list[ir.Node] = []
    if not is_team:
        for array in scratch:
            shared = scope.variables[array.name]
            scope.variables[array.name] = attrs.evolve(shared, storage=ir.Storage.LOCAL)
            body.append(ir.Declare(scope.variables[array.name]))
    body += [group_code(scope, group, is_team) for group in groups]
    if scope.fault_codes:
        body = [ir.Declare(scope.fault, trees.ZERO), *body, *_report_faults(scope, is_team)]
    if not is_team:
        for array in scratch:
            del scope.variables[array.name]
    signature = Signature(program.name, tuple(own.values()), "team task" if is_team else "task")
    return Comprehension(
        ir.Task(signature, scratch if is_team else (), scope.variables, trees.block(*body)),
        {parameter.name: name for name, parameter in own.items()},
        () if rows.count is None else (scope.extent(rows.count),),
        tuple((scope.extent(test), why) for test, why in program.requirements.messages.items()),
    )


def _report_faults(scope: Scope, is_team: bool) -> list[ir.Node]:
    """Members may have met different faults, and the task's code has the bits of them all."""
    code: list[ir.Node] = []
    fault: ir.Node = ir.Name(scope.fault)
    if is_team:
        bits = (ir.Combine("max", (trees.op("&", fault, b),)) for b in sorted(scope.fault_codes))
        kept = [trees.let("met", bit, code) for bit in bits]
        fault = functools.reduce(functools.partial(trees.op, "|"), kept)
    return [*code, trees.when(fault, ir.Fail(fault))]
