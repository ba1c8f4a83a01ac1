"""Chooses which neighbouring stages of a chain become one kernel."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.codegen.kernels import Surround
from pxl.compiler.passes.fusion import Part, fuse
from pxl.compiler.signature import SPLIT, Role
from pxl.functions.definition import Code, Definition
from pxl.functions.stage import Stage

_MAX_FUSED = 32


@attrs.frozen(eq=False)
class _Fused(Code):
    _task: ir.Task
    _parts: tuple[Stage, ...]

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([stage.identity for stage in self._parts]).encode()).hexdigest()

    def task(self, name: str) -> ir.Task:
        return self._task

    def surround(self, name: str) -> Surround:
        first = {d.code.digest: d for d in _definitions(self._parts)}.values()
        surrounds = [definition.code.surround(definition.name) for definition in first]
        records = {name: kind for each in surrounds for name, kind in each.records.items()}
        text = "".join(each.text for each in surrounds)
        return attrs.evolve(surrounds[0], text=text, records=records)


def fuse_stages(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Element-wise neighbours go first, so that they then share one pass over a row."""
    with trees.deep():
        joined = _greedily(stages, lambda group: all(map(_is_element_wise, group)))
        return _greedily(joined, lambda group: True)


def _greedily(
    stages: Sequence[Stage], is_wanted: Callable[[Sequence[Stage]], bool]
) -> tuple[Stage, ...]:
    groups: list[list[Stage]] = []
    for stage in stages:
        if groups and is_wanted(longer := [*groups[-1], stage]) and _can_fuse(longer):
            groups[-1] = longer
        else:
            groups.append([stage])
    return tuple(_join(group) if len(group) > 1 else group[0] for group in groups)


def _join(group: Sequence[Stage]) -> Stage:
    lift = min(stage.lift for stage in group)
    parts = [Part(s.definition.task, s.names, s.lift > lift) for s in group if s.definition.task]
    task, names = fuse("_".join(s.definition.name for s in group), parts, _passed(group))
    code = _Fused(task, tuple(group), binaries=group[0].definition.code.binaries)
    return Stage(Definition(code, task.signature.name), names, lift, tuple(group))


def _passed(group: Sequence[Stage]) -> set[str]:
    counts = collections.Counter(name for stage in group for name, _ in stage.parameters)
    return {name for name, count in counts.items() if count > 1}


def _definitions(stages: Sequence[Stage]) -> list[Definition]:
    return [d for s in stages for d in (_definitions(s.parts) if s.parts else [s.definition])]


def _is_element_wise(stage: Stage) -> bool:
    signature = stage.definition.signature
    return signature.kind == "task" and not any(p.extents for p in signature.having(*SPLIT))


def _can_fuse(group: Sequence[Stage]) -> bool:
    definitions, passed = _definitions(group), _passed(group)
    if len(definitions) > _MAX_FUSED or not all(map(_can_move, definitions)):
        return False
    codes = {d.code.digest: d.code for d in definitions}.values()
    for a, b in itertools.combinations(codes, 2):
        if a.build_options != b.build_options or _may_clash(a.defined_names, b.defined_names):
            return False
    # Scratch is in another address space than a pointer into a row would expect.
    if any(
        n in passed and not s.definition.only_subscripts(p.name)
        for s in group
        for n, p in s.parameters
    ):
        return False
    return _shapes_agree(group, passed) and _failures_agree(group)


def _may_clash(one: set[str], other: set[str]) -> bool:
    """A macro with `##` could define any name."""
    return bool(one and other) and ("##" in one | other or not one.isdisjoint(other))


def _can_move(definition: Definition) -> bool:
    task, code = definition.task, definition.code
    if not (task and definition.effects) or code.is_checked or code.depends_on_device:
        return False
    is_opaque = (
        isinstance(n, ir.Goto) or (isinstance(n, ir.Opaque) and not n.is_inert)
        for n in task.body.walk()
    )
    return not (
        any(is_opaque) or (definition.task_shape is not None and definition.sees_its_number)
    )


def _shapes_agree(group: Sequence[Stage], passed: set[str]) -> bool:
    """No stage may lose its parallelism: only a team can deal out elements, or spare a member."""
    lift = min(stage.lift for stage in group)
    rows = [stage for stage in group if stage.lift == lift]
    if not any(stage.definition.signature.kind == "team task" for stage in rows):
        return len(rows) == len(group)
    if any(s.definition.signature.kind == "task" and s.definition.has_loops for s in rows):
        return False
    in_rows = {name for stage in rows for name, _ in stage.parameters} & passed
    dealt = (stage for stage in group if stage.lift > lift)
    return all(_is_element_wise(s) and not in_rows.isdisjoint(s.names.values()) for s in dealt)


def _failures_agree(group: Sequence[Stage]) -> bool:
    """The same additions and messages must stand when a task fails, whether or not it is fused."""
    for number, stage in enumerate(group):
        if not stage.definition.can_fail:
            continue
        if stage.definition.has(Role.SUM) and stage is not group[-1]:
            return False
        later = (s.definition.signature for s in group[number:] if stage.lift and s.lift)
        if any(signature.having(Role.SUM, Role.MESSAGE, Role.INOUT) for signature in later):
            return False
    return True
