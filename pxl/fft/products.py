"""Refuses `*` and `/` between complex values, which OpenCL C would do part by part."""

from __future__ import annotations

import itertools

from pxl.compiler import ir
from pxl.compiler.frontends.c import Unreadable, read
from pxl.errors import BuildError
from pxl.fft.source import Plan
from pxl.functions.definition import Definition
from pxl.functions.elements import builtin
from pxl.functions.tokens import scan

_ADVICE = {
    "*": "(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)",
    "/": "(a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y) / dot(b, b)",
}


def check_products(plan: Plan, definition: Definition) -> None:
    """A pair that is written out, as in `x * (float2)(1, -1)`, is taken to be meant that way."""
    source, parameters = definition.code.outline.source, definition.signature.parameters
    pairs = {p.name for p in parameters if p.element.dtype.kind == "c"}
    has_complex_x = {"<before>": plan.kind != "rfft", "<after>": plan.kind != "irfft"}
    body = definition.code.outline.headers[definition.name].body
    # Each expression is in the body twice, the first time to check its type.
    groups = itertools.groupby(body, lambda index: source.tokens[index].file)
    spans = {file: list(places) for file, places in groups if file in has_complex_x}
    for file, span in spans.items():
        if tokens := source.preprocessed(range(span[0], span[-1] + 1)):
            try:
                tree = read([*scan("{"), *tokens, *scan(";}")], {}, lambda n: bool(builtin(n)))
            except Unreadable:  # the driver will say why, if it is wrong
                continue
            _check(tree, pairs | {"x"} if has_complex_x[file] else pairs, plan.real)


def _check(tree: ir.Block, names: set[str], real: str) -> None:
    complex_nodes: set[ir.Node] = set()
    for node in reversed(list(tree.walk())):  # operands come before their users
        match node:
            case ir.Name(variable) if variable.name in names:
                complex_nodes.add(node)
            case ir.Index(base) if base in complex_nodes:
                complex_nodes.add(node)
            case ir.Operation("*" | "/" as sign, operands) if complex_nodes.issuperset(operands):
                raise BuildError(
                    f"{node.at}: 'a {sign} b' takes real and imaginary parts separately, which "
                    f"is not what numpy does with complex values: write ({real}2){_ADVICE[sign]}"
                )
            case ir.Operation("+" | "-" | "*" | "/" | "?", operands):
                if not complex_nodes.isdisjoint(operands):
                    complex_nodes.add(node)
