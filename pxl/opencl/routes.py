"""Routes: a plan's programs on one cluster, ready to launch."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from importlib import resources

import attrs

from pxl.compiler.codegen.geometry import Total
from pxl.compiler.codegen.statuses import FAILURES
from pxl.compiler.elements import c_name
from pxl.compiler.signature import Role
from pxl.compiler.targets import Form, Variant
from pxl.functions.definition import Definition
from pxl.functions.lowering import fill
from pxl.functions.module import Module
from pxl.functions.stage import Stage
from pxl.opencl.clusters import Cluster
from pxl.opencl.programs import Program, ProgramCache
from pxl.planning.pace import Pace
from pxl.planning.plan import Plan
from pxl.planning.tuning import Tuning

# Of temporaries for each core. Less would fit a faster cache, but lose more to the launches.
_CACHE_BYTES = 2 << 20
_BRIEF_ELEMENTS = 1 << 14
_PARTS = ("offset", "rows", "head", "tasks", "values", "capacity")


@attrs.frozen
class Step:
    """One stage. `keys` say where in a batch's table of values each kernel argument is."""

    program: Program
    keys: tuple[str, ...]
    fan: int
    marks_failed: bool
    workspace: tuple[tuple[str, int], ...]
    """Its own buffers: the key, and the bytes for each task."""


class Route:
    def __init__(self, plan: Plan, cluster: Cluster, tuning: Tuning, cache: ProgramCache) -> None:
        """Builds the programs, so it blocks."""
        self.cluster, self.tuning, self.generation = cluster, tuning, cache.generation
        self.pace = Pace()
        self.fixed: dict[str, bytes] = {}
        self.steps: list[Step] = []
        self.totals: dict[str, Total] = {}
        self.reasons: list[str] = []
        """Why its tasks can fail, by the number in their status."""
        recipe, rows, target = plan.recipe, plan.shapes.rows, cluster.target
        for number, (stage, (variant, values)) in enumerate(
            zip(recipe.kernels, plan.stages, strict=True)
        ):
            if stage.definition.task:
                team = tuning.team_size if stage.definition.signature.kind == "team task" else None
                variant = attrs.evolve(variant, team=team, group=tuning.group_size)
            program = cache.get(stage.definition, variant, cluster.device)
            kernel, fan = program.kernel, values["pxl_fan"]
            values = values | {"pxl_first_reason": len(self.reasons)}
            self.reasons += kernel.reasons
            keys = _keys(stage, number, [argument.name for argument in kernel.arguments], values)
            for argument, key in zip(kernel.arguments, keys, strict=True):
                if argument.name in values:
                    self.fixed[key] = struct.pack(
                        "q" if argument.type == "long" else "i", values[argument.name]
                    )
            sizes = dict(variant.extents) | values
            workspace = [
                (name, fan * p.element.size * max(math.prod(e.value(sizes) for e in p.extents), 1))
                for name, p in kernel.workspace
            ]
            self.steps.append(Step(program, keys, fan, variant.marks_failed, tuple(workspace)))
            if kernel.geometry:
                self.totals |= {
                    stage.names[name]: total for name, total in kernel.geometry.totals.items()
                }
        self.temporaries = {
            name: math.prod(rows[name]) * p.element.size
            for stage in recipe.kernels
            for name, p in stage.parameters
            if name in recipe.temporaries
        }
        self.widest_fan = max(1, *(step.fan for step in self.steps))
        self.fill = max(
            -(-fill(step.program.kernel, target) // max(step.fan, 1)) for step in self.steps
        )
        self.scratch_bytes = sum(self.temporaries.values()) + sum(
            size for s in self.steps for _, size in s.workspace
        )
        self.piece = 2**62
        """How many tasks go through all the stages before the next ones start."""
        if target.cpu and self.scratch_bytes:
            self.piece = max(
                _CACHE_BYTES * target.compute_units // self.scratch_bytes, target.compute_units
            )
        self.max_tasks = 2**62
        """How many tasks' rows the driver can take as one buffer."""
        if not cluster.device.takes_pointers:
            split = (plan.task_bytes[o.name] for o in plan.operands if o.form is Form.ROWS)
            self.max_tasks = max(cluster.device.max_buffer // max([1, *split]), 1)
        self.mailboxes = {p.name: p.element for p in recipe.signature.having(Role.MESSAGE)}
        self.adders = _adders(plan, self.totals, cluster, cache)
        """For each real sum that is on the device, a program that adds up its partial totals."""
        self.has_loops = any(stage.definition.has_loops for stage in recipe.stages)
        """Whether the time that a task takes can depend on its data and scalars."""
        self.brief_tasks = 0
        """So many tasks, whatever their data, take less time than waking a second core does."""
        shapes = [(step.program.kernel.geometry, step.fan) for step in self.steps]
        widths = [fan * g.members * g.rounds for g, fan in shapes if g and g.rounds is not None]
        if len(widths) == len(shapes) and not self.has_loops:
            self.brief_tasks = _BRIEF_ELEMENTS // max(sum(widths), 1)
        self.inline_tasks = self.brief_tasks if cluster.device.runs_inline else 0
        """So many can run in the thread that launches them."""


def _adders(
    plan: Plan, totals: dict[str, Total], cluster: Cluster, cache: ProgramCache
) -> dict[str, Program]:
    return {
        o.name: cache.get(
            _adder(totals[o.name].element.name, c_name(o.dtype)), Variant((), ()), cluster.device
        )
        for o in plan.sums
        if o.name in plan.resident and o.dtype.kind == totals[o.name].element.dtype.kind == "f"
    }


@functools.cache
def _adder(wide: str, narrow: str) -> Definition:
    text = (resources.files("pxl.opencl") / "totals.cl").read_text("utf-8")
    module = Module(f"typedef {wide} WIDE; typedef {narrow} NARROW;\n{text}")
    return module["add_up"].recipe.stages[0].definition


def _keys(
    stage: Stage, number: int, arguments: Sequence[str], fixed: dict[str, int]
) -> tuple[str, ...]:
    """Renames a kernel's arguments from the stage's own names to the function's."""
    names = {**stage.names, FAILURES: FAILURES}
    keys = {f"pxl_{own}_{part}": f"{name}:{part}" for own, name in names.items() for part in _PARTS}
    keys |= {name: f"{number}:{name}" for name in fixed} | names
    return tuple(keys.get(argument, argument) for argument in arguments)
