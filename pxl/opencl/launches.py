"""The shapes of the launches that cover a stage's tasks."""

from __future__ import annotations

import math
from typing import TypeAlias

from pxl.compiler.codegen.geometry import Geometry
from pxl.functions.shapes import Shape
from pxl.functions.windows import boxes
from pxl.opencl.routes import Route, Step
from pxl.planning.plan import Plan

Launch: TypeAlias = tuple[Shape, Shape | None, Shape | None]
"""The global size, the local size and the global offset."""

_CPU_GROUPS = (1024, 64, 8)


def launches(route: Route, plan: Plan, step: Step, count: int, start: int) -> list[Launch]:
    """For `count` of the stage's tasks, from task `start` on."""
    kernel, limit = step.program.kernel, step.program.max_group
    if (geometry := kernel.geometry) is None:
        assert plan.launch
        size, required = plan.launch[0], step.program.required_group
        group = plan.launch[1] or (required[: len(size)] if any(required) else None)
        if group and math.prod(group) > limit:
            raise ValueError(
                f"local_size= {group} is over the {limit} work-items that {route.cluster.name} "
                f"allows the kernel '{kernel.name}': use a smaller one"
            )
        if kernel.divisible and not group:
            return _round_then_rest(size)
        return [(size, group, None)]
    team, teams = geometry.team, min(geometry.teams, limit)
    if kernel.in_lines:
        width = next(operand.window for operand in plan.operands if operand.window).tasks[-1]
        return _lines(width, start % width, count, geometry.exact, limit)
    if geometry.exact and count <= route.brief_tasks:
        teams = min(teams, count)  # one core will do them all
    elif geometry.flexible:
        teams = _cpu_group(route, teams, count, plan.count * step.fan)
    if geometry.exact:
        return [((n,), (group,), (at,)) for at, n, group in _whole_groups(0, count, teams)]
    groups = min(-(-count // teams), geometry.max_groups or count)
    if geometry.lanes > 1:
        groups = _shares(route, geometry, groups, count)
    if team == 1:
        return [((groups * teams,), (teams,), None)]
    return [((groups * team, teams), (team, teams), None)]


def _shares(route: Route, geometry: Geometry, most: int, count: int) -> int:
    """How many work-items share tasks that have explicit vectors: each must be worth it."""
    if route.brief_tasks:
        return min(most, -(-count // route.brief_tasks))
    filled = count // geometry.lanes if geometry.is_across else count
    return min(most, max(filled, route.cluster.compute_units))


def _round_then_rest(size: Shape) -> list[Launch]:
    """A work-group must divide its launch, so for a prime size a driver picks groups of one."""
    length, *others = size
    if length <= _CPU_GROUPS[0]:
        return [(size, None, None)]
    parts = _whole_groups(0, length, _CPU_GROUPS[0])
    return [((n, *others), None, (at, *[0] * len(others))) for at, n, _ in parts]


def _lines(width: int, column: int, count: int, exact: bool, limit: int) -> list[Launch]:
    """Two-dimensional launches, for tasks that start at this column of lines `width` long."""
    lines = -(-(column + count) // width)
    if not exact:
        group = min(256, limit, 1 << max(width.bit_length() - 3, 4))
        return [((width + -width % group, lines), (group, 1), None)]
    return [
        ((n, rows.stop - rows.start), (group, 1), (at, rows.start))
        for rows, columns in boxes((lines, width), column, column + count)
        for at, n, group in _whole_groups(columns.start, columns.stop, min(_CPU_GROUPS[0], limit))
    ]


def _whole_groups(start: int, stop: int, group: int) -> list[tuple[int, int, int]]:
    """Full groups, then one for the rest: where each part starts, its length and its group."""
    rest = (stop - start) % group
    parts = [(start, stop - start - rest, group), (stop - rest, rest, rest)]
    return [part for part in parts if part[1]]


def _cpu_group(route: Route, most: int, count: int, run_count: int) -> int:
    """The largest work-group that still gives every core several.

    Left to choose, a driver can be 20 times slower.
    """
    if route.cluster.device.compiles_each_group_size:
        count = min(run_count // 16, route.piece)  # the same for all of a run's batches
    units = route.cluster.compute_units
    for group in _CPU_GROUPS:
        if group <= most and count >= group * units * (16 if group > 8 else 1):
            return group
    return 1
