"""Finds the variables that a loop only adds to, or keeps the least or greatest value in."""

from __future__ import annotations

import collections

from pxl.compiler import ir

_EXTREMES = ("fmin", "fmax", "min", "max")


def accumulators(loop: ir.Loop | ir.Each) -> dict[ir.Variable, str]:
    """With `+` or the function's name. The order of the iterations can only change the rounding."""
    mentions: collections.Counter[ir.Variable] = collections.Counter()
    ways: dict[ir.Variable, set[str]] = collections.defaultdict(set)
    for node in loop.walk():
        if isinstance(node, ir.Name | ir.Declare):
            mentions[node.variable] += 1
        for statement in node.statements if isinstance(node, ir.Block | ir.Sequence) else ():
            if found := _update(statement):
                ways[found[0]].add(found[1])
                mentions[found[0]] -= found[2]
    return {v: min(how) for v, how in ways.items() if len(how) == 1 and not mentions[v]}


def _update(node: ir.Node) -> tuple[ir.Variable, str, int] | None:
    """The variable, how it is updated, and how often that names it."""
    match node:
        case ir.Assign(ir.Name(variable), "+" | "-"):
            return variable, "+", 1
        case ir.Assign(ir.Name(variable), "", ir.Operation("+" | "-", (ir.Name(old), _))):
            return (variable, "+", 2) if old is variable else None
        case ir.Assign(ir.Name(variable), "", ir.Call(name, operands, _, None)) if (
            name in _EXTREMES
        ):
            olds = [o for o in operands if isinstance(o, ir.Name) and o.variable is variable]
            return (variable, name, 2) if len(olds) == 1 else None
    return None
