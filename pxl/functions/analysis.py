"""Reads a task's body into the compiler's tree, and asks the passes about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from pxl.compiler import ir
from pxl.compiler.frontends.c import Unreadable, read
from pxl.compiler.passes.races import check_races
from pxl.compiler.passes.teams import check_teams
from pxl.compiler.passes.writes import Output, writes_all
from pxl.functions.elements import Element, builtin
from pxl.functions.headers import Header, Outline
from pxl.functions.signature import WRITTEN, Parameter, Role
from pxl.functions.tokens import scan

_OTHER_TYPES = {"size_t", "ptrdiff_t", "intptr_t", "uintptr_t"}


@attrs.frozen
class Analysis:
    """A body's tree, or None if it has something that the tree has not."""

    tree: ir.Block | None
    outputs: Mapping[str, Output]

    def fully_written(self) -> list[str]:
        """Raises `BuildError` if the task's answer surely depends on its team's size."""
        if (tree := self.tree) is None:
            return []
        check_teams(tree)
        check_races(tree)
        return [name for name, output in self.outputs.items() if writes_all(tree, output)]


def analyse(
    outline: Outline, header: Header, scratch: Sequence[Parameter], types: Mapping[str, Element]
) -> Analysis:
    def is_type(name: str) -> bool:
        return (
            name in types or name in outline.typedefs or name in _OTHER_TYPES or bool(builtin(name))
        )

    parameters = [*header.signature.parameters, *scratch]
    sizes = {name for p in parameters for extent in p.extents for name in extent.names}
    names = {name: ir.Variable(name, ir.Storage.SIZE, "int") for name in sizes}
    names |= {p.name: _variable(p) for p in parameters}
    if (tokens := outline.source.preprocessed(header.body)) is None:
        return Analysis(None, {})
    outputs = {}
    try:
        for p in header.signature.having(Role.OUT):
            text = "{" + "".join(f"{extent.text};" for extent in p.extents) + "}"
            extents = read(list(scan(text)), names, is_type).statements if p.extents else ()
            outputs[p.name] = Output(names[p.name], extents, _parts(p.element))
        return Analysis(read(tokens, names, is_type), outputs)
    except Unreadable:
        return Analysis(None, {})


def _variable(parameter: Parameter) -> ir.Variable:
    if parameter.role in (*WRITTEN, Role.LOCAL, Role.MESSAGE):
        return ir.Variable(parameter.name, ir.Storage.SHARED)
    if parameter.extents:
        return ir.Variable(parameter.name, ir.Storage.CONSTANT)
    return ir.Variable(parameter.name, ir.Storage.LOCAL, parameter.element.name)


def _parts(element: Element) -> list[tuple[str, ...]]:
    if element.dtype.names:
        return [(name,) for name in element.dtype.names]
    # The spare lane of a 3-vector counts, since only a store of the whole can fill it.
    count = 2 if element.dtype.kind == "c" else element.lanes
    return [("xyzw"[k : k + 1], f"s{k:x}", f"S{k:X}") for k in range(count)]
