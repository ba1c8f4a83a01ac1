"""Makes one `Each` of two in a row, where an iteration of the second needs only its twin's work."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from pxl.compiler import ir, trees

_MAX_NODES = 400  # so that no loop grows past what the registers hold


def merge_passes(task: ir.Task) -> ir.Task:
    if not task.is_team or trees.contains(task.body, ir.Goto):
        return task
    is_plain = not any(v.storage is ir.Storage.SHARED for v in trees.lent(task.body))
    return attrs.evolve(task, body=_merged(task.body)) if is_plain else task


def _merged(node: ir.N) -> ir.N:
    if isinstance(node, ir.Each):
        return node
    merged: Callable[[ir.Node], ir.Node] = _merged
    node = trees.with_children(node, merged)
    if not isinstance(node, ir.Block):
        return node
    code: list[ir.Node] = []
    latest: ir.Each | None = None  # while only declarations that can go before it have followed
    place = 0
    for statement in node.statements:
        if isinstance(statement, ir.Each) and latest and _can_merge(latest, statement):
            second = trees.substitute(statement.body, {statement.index: ir.Name(latest.index)})
            del code[place]
            statement = attrs.evolve(latest, body=trees.block(latest.body, second))
        if isinstance(statement, ir.Each):
            latest, place = statement, len(code)
        elif not _is_independent(statement):
            latest = None
        code.append(statement)
    return attrs.evolve(node, statements=tuple(code))


def _is_independent(node: ir.Node) -> bool:
    """Whether it does the same before a loop as after it. A user's name could hide another."""
    if isinstance(node, ir.Declare):
        return not (node.spelling or trees.mentioned(node))
    return isinstance(node, ir.Block) and not node.statements


def _can_merge(first: ir.Each, second: ir.Each) -> bool:
    nodes = [*first.body.walk(), *second.body.walk()]
    if len(nodes) > _MAX_NODES or not _is_same(first.count, second.count):
        return False
    for node in nodes:
        is_impure = isinstance(node, ir.Call) and (node.helper or node.name == "printf")
        if is_impure or isinstance(node, ir.Fail | ir.Jump | ir.Emit | ir.Add | ir.Loop):
            return False
    one, other = (trees.mentioned(each.body) for each in (first, second))
    crossing = (trees.changed(first.body) | trees.changed(second.body)) & one & other
    return all(_is_own(each, variable) for variable in crossing for each in (first, second))


def _is_same(one: ir.Node, other: ir.Node) -> bool:
    match one, other:
        case ir.Cast(kind, a), ir.Cast(other_kind, b):
            return kind == other_kind and _is_same(a, b)
        case ir.Name(size), ir.Name(other_size):
            return size is other_size and size.storage is ir.Storage.SIZE
    count = trees.constant(one, {})
    return count is not None and count == trees.constant(other, {}) and one.type == other.type


def _is_own(each: ir.Each, array: ir.Variable) -> bool:
    """Whether each iteration uses only the element of its own index."""
    mentions = own = 0
    for node in each.body.walk():
        match node:
            case ir.Name(variable):
                mentions += variable is array
            case ir.Index(ir.Name(variable), ir.Name(index)):
                own += variable is array and index is each.index
    return mentions == own
