"""Refuses `*` and `/` between complex values, which OpenCL C would do part by part."""

from __future__ import annotations

from pxl.compiler import ir, types
from pxl.fft.source import Plan
from pxl.functions.definition import Definition

_ADVICE = {
    "*": "(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)",
    "/": "(a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y) / dot(b, b)",
}


def check_products(plan: Plan, definition: Definition) -> None:
    """A pair that is written out, as in `x * (float2)(1, -1)`, is taken to be meant that way."""
    task = definition.task
    assert task
    pairs = {task.variables[p.name] for p in task.arrays if p.element.dtype.kind == "c"}
    declared = (node.variable for node in task.body.walk() if isinstance(node, ir.Declare))
    pairs |= {v for v in declared if v.name == "x" and isinstance(v.type, types.Compound)}
    _check(task.body, pairs, plan.real)


def _check(tree: ir.Node, pairs: set[ir.Variable], real: str) -> None:
    complex_nodes: set[ir.Node] = set()
    for node in reversed(list(tree.walk())):  # operands come before their users
        match node:
            case ir.Name(variable) if variable in pairs:
                complex_nodes.add(node)
            case ir.Index(base) if base in complex_nodes:
                complex_nodes.add(node)
            case ir.Operation("*" | "/" as sign, operands) if complex_nodes.issuperset(operands):
                raise node.at.error(
                    f"'a {sign} b' takes real and imaginary parts separately, which "
                    f"is not what numpy does with complex values: write ({real}2){_ADVICE[sign]}"
                )
            case ir.Operation("+" | "-" | "*" | "/" | "?", operands):
                if not complex_nodes.isdisjoint(operands):
                    complex_nodes.add(node)
