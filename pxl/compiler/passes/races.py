"""Refuses a `pxl_each` whose iterations would all change the same element of shared memory."""

from __future__ import annotations

from collections.abc import Iterator

from pxl.compiler import ir, trees
from pxl.errors import BuildError

_MAX_ROUNDS = 16


def check_races(body: ir.Block) -> None:
    """Raises `BuildError`, with what to write instead."""
    for each in body.walk():
        if isinstance(each, ir.Each) and not trees.contains(each, ir.Goto):
            _check_each(each)


def _check_each(each: ir.Each) -> None:
    changes = list(_changes(each.body, ()))
    has_jumps = trees.contains(each, ir.Jump, ir.Leave)
    varying = {each.index} | {trees.root(n.place) for n in each.walk() if isinstance(n, ir.Address)}

    def varies(node: ir.Node) -> bool:
        """Whether it may differ between iterations. Any call may, since it can count them."""
        is_call = (isinstance(part, ir.Call) for part in node.walk())
        return not varying.isdisjoint(trees.mentioned(node)) or any(is_call)

    for _ in range(_MAX_ROUNDS):
        count = len(varying)
        for node, guards in changes:
            variable = node.variable if isinstance(node, ir.Declare) else trees.root(node.target)
            is_local = variable is not None and variable.storage is ir.Storage.LOCAL
            is_guarded = isinstance(node, ir.Assign) and (has_jumps or any(map(varies, guards)))
            if is_local and (is_guarded or varies(node)):
                varying.add(variable)
        if len(varying) == count:
            break
    else:
        return

    for node, guards in changes:
        if not isinstance(node, ir.Assign) or varies(node.target) or has_jumps:
            continue
        array, chosen = trees.root(node.target), list(filter(varies, guards))
        if array is None or array.storage is not ir.Storage.SHARED:
            continue
        # A plain store under a test may be a flag, or the one match. So may anything under an `==`.
        if node.operator or array in trees.mentioned(node.value):
            is_race = not any(_may_pick_one(guard, each.index) for guard in chosen)
        else:
            is_race = not chosen and each.index in trees.mentioned(node.value)
        if is_race:
            raise BuildError(
                f"{node.at}: the iterations of this pxl_each all change the same element of "
                f"'{array.name}', so the answer would depend on the team's size: keep a local "
                "total and combine it with pxl_sum, or use pxl_add"
            )


def _may_pick_one(guard: ir.Node, index: ir.Variable) -> bool:
    """Whether it tests the index itself, rather than only the data that that leads to."""
    if isinstance(guard, ir.Name):
        return guard.variable is index or guard.variable.storage is ir.Storage.LOCAL
    if isinstance(guard, ir.Operation) and guard.operator == "==":
        return True
    return not isinstance(guard, ir.Index) and any(_may_pick_one(c, index) for c in guard.children)


def _changes(
    node: ir.Node, guards: tuple[ir.Node, ...]
) -> Iterator[tuple[ir.Assign | ir.Declare, tuple[ir.Node, ...]]]:
    """Each assignment and declaration, with the tests that it comes under."""
    test: ir.Node | None = None
    match node:
        case ir.Assign() | ir.Declare():
            yield node, guards
        case ir.If(test) | ir.Switch(test) | ir.Loop(_, test):
            pass
        case ir.Operation("?" | "&&" | "||", (test, *_)):
            pass
    for child in node.children:
        yield from _changes(child, (*guards, test) if test and child is not test else guards)
