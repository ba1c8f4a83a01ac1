"""Makes one task of several that run in turn, so that what passes between them stays close."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import builtin
from pxl.compiler.extents import Extent, is_compiled
from pxl.compiler.passes.writes import partly_written
from pxl.compiler.signature import SPLIT, Parameter, Role, Signature


class Part(NamedTuple):
    task: ir.Task
    names: Mapping[str, str]
    """Which array or value each parameter stands for. Parts share those with the same name."""
    is_dealt: bool
    """Whether it is element-wise, and is to run on each element of the others' rows."""


def renamed(number: int, name: str) -> str:
    """What a part's extent or parameter is called in the whole."""
    return f"{'Pxl' if is_compiled(name) else 'pxl'}{number}_{name}"


def fuse(
    name: str, parts: Sequence[Part], passed: Collection[str]
) -> tuple[ir.Task, dict[str, str]]:
    """The task, and the `names` of its parameters. What is `passed` is no longer one of them."""
    is_team = any(part.task.is_team for part in parts)
    arrays = _arrays(parts, passed)
    scratch = [_renamed(k, array) for k, part in enumerate(parts) for array in part.task.scratch]
    variables: dict[str, ir.Variable] = {}
    trees.declare([*arrays.values(), *scratch], variables)
    body: list[ir.Node] = []
    for shared in sorted(passed):
        if is_team or arrays[shared].extents:
            scratch.append(arrays[shared])
        else:
            local = attrs.evolve(variables[arrays[shared].name], storage=ir.Storage.LOCAL)
            variables[local.name] = local
            body.append(ir.Declare(local))
    for number, part in enumerate(parts):
        meanings = {}
        for own, variable in part.task.variables.items():
            new = arrays[part.names[own]].name if own in part.names else renamed(number, own)
            meanings[variable] = variables.setdefault(new, attrs.evolve(variable, name=new))
        body.append(_run(part, meanings, passed, is_team))
    kept = {shared: array for shared, array in arrays.items() if shared not in passed}
    signature = Signature(name, tuple(kept.values()), "team task" if is_team else "task")
    outer = {
        n: v
        for n, v in variables.items()
        if v.storage is not ir.Storage.LOCAL or not trees.lengths(v)
    }
    task = ir.Task(signature, tuple(scratch), outer, trees.block(*body))
    return task, {array.name: shared for shared, array in kept.items()}


def _renamed(number: int, array: Parameter) -> Parameter:
    def extent(own: Extent) -> Extent:
        return Extent.parse(
            re.sub(r"\w+", lambda m: renamed(number, m[0]) if m[0] in own.names else m[0], own.text)
        )

    return attrs.evolve(
        array, name=renamed(number, array.name), extents=tuple(map(extent, array.extents))
    )


def _arrays(parts: Sequence[Part], passed: Collection[str]) -> dict[str, Parameter]:
    """By shared name. A dealt part's have the extents of the rows that it is dealt out over."""
    arrays: dict[str, Parameter] = {}
    for number, part in sorted(enumerate(parts), key=lambda pair: pair[1].is_dealt):
        own = {part.names[p.name]: _renamed(number, p) for p in part.task.signature.parameters}
        if part.is_dealt:
            extents = next(arrays[shared].extents for shared in own if shared in arrays)
            own = {
                n: attrs.evolve(p, extents=extents) if p.role in SPLIT else p
                for n, p in own.items()
            }
        arrays = own | arrays
    return {n: attrs.evolve(p, role=Role.LOCAL) if n in passed else p for n, p in arrays.items()}


def _run(
    part: Part, variables: Mapping[ir.Variable, ir.Variable], passed: Collection[str], is_team: bool
) -> ir.Node:
    task = part.task
    split = [variables[task.variables[p.name]] for p in task.signature.having(*SPLIT)]
    lengths = trees.lengths(split[0]) if part.is_dealt else []

    def work(*indices: ir.Node) -> ir.Node:
        code: list[ir.Node] = []
        meanings: dict[ir.Variable, ir.Node] = {old: ir.Name(new) for old, new in variables.items()}
        if indices:
            first = trees.op("*", ir.Name(ir.TASK), trees.product(lengths))
            meanings[ir.TASK] = trees.op("+", first, trees.flat(indices, lengths))
        for parameter in task.signature.parameters:
            old = task.variables[parameter.name]
            new, at = variables[old], indices if parameter.role in SPLIT else ()
            if not trees.lengths(old):  # it is passed by value
                copy = attrs.evolve(old)
                code.append(
                    ir.Declare(
                        copy, trees.element(new, *(at or [trees.ZERO] * len(trees.lengths(new))))
                    )
                )
                meanings[old] = ir.Name(copy)
            elif at:
                meanings[old] = ir.Address(trees.element(new, *at))
        return trees.block(*code, trees.substitute(task.body, meanings))

    zeroed = [n for n in sorted(partly_written(task)) if part.names[n] in passed]
    clear = [_clear(variables[task.variables[name]], is_team) for name in zeroed]
    code = trees.over(lengths, work, deals=True)
    is_one_member = is_team and not (task.is_team or part.is_dealt)
    return trees.block(*clear, ir.Once(trees.block(code)) if is_one_member else code)


def _clear(array: ir.Variable, deals: bool) -> ir.Node:
    kind = types.innermost(array.type)[0]
    assert not isinstance(kind, types.Array)
    zero = trees.cast(kind, trees.ZERO if builtin(kind.name) else trees.op("{}", 0))
    return trees.over(
        trees.lengths(array), lambda *at: trees.assign(trees.element(array, *at), zero), deals
    )
