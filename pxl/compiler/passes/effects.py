"""What a task does with its arrays and its team, and how much work it is."""

from __future__ import annotations

import collections

from pxl.compiler import builtins, ir, trees
from pxl.compiler.signature import Role

_SHORT_NODES = 48
_MAX_COUNT = 9999


class Effects:
    """Arrays go by their names in the task."""

    def __init__(self, task: ir.Task) -> None:
        self._names = {task.variables[array.name]: array.name for array in task.arrays}
        self._roles = {array.name: array.role for array in task.arrays}
        self._block: ir.Each | ir.Once | None = None
        self.used: set[ir.Variable] = set()
        self.escaped = {
            self._names[v] for v in trees.lent(task.body) if v in self._names and trees.lengths(v)
        }
        """Arrays that are reached other than by a subscript on each axis."""
        self.dealers: dict[str, list[ir.Each | None]] = collections.defaultdict(list)
        """For each use of an array: the `Each` whose index is its one subscript, if any."""
        self.passes: list[ir.Each] = []
        self.uncounted: set[str] = set()
        """Sums that get more than small literals, of which no run could add enough to overflow."""
        self.read_between_blocks = self.adds_to_rows = self.combines = self.can_fail = False
        self.has_loops = False
        """Other than `Each`, in it or in a helper."""
        self.nodes = sum(1 for _ in task.body.walk())
        self._helpers: set[ir.Helper] = set()  # those that have been searched for loops
        self._on(task.body)
        written = {
            n for n, role in self._roles.items() if role in (Role.OUT, Role.INOUT, Role.LOCAL)
        }
        # An Each always deals index i to the same member, so `y[i]` is nobody else's business.
        self.shared = {n for n in written if n in self.escaped or not all(self.dealers[n])}
        """Written arrays of which one member may touch another's elements."""
        self.read_between_blocks |= bool(self.shared & self.escaped)
        self.is_light = is_short(task.body) and all(
            node.name in builtins.CHEAP for node in task.body.walk() if isinstance(node, ir.Call)
        )
        """Whether a task is a few operations, with no loop and no costly function."""

    def _on(self, node: ir.Node) -> None:
        if found := trees.subscripted(node):
            self._use(*found)
            for index in found[1]:
                self._on(index)
            return
        match node:
            case ir.Name(variable):
                self.used.add(variable)
            case ir.Each() | ir.Once():
                self.passes += [node] if isinstance(node, ir.Each) else []
                for child in node.children:
                    self._block = node if child is node.body else None
                    self._on(child)
                self._block = None
                return
            case ir.Add(place, value):
                name = self._names.get(trees.root(place) or ir.TASK, "")
                if self._roles.get(name) is not Role.SUM:
                    self.adds_to_rows = True
                elif not 0 <= (trees.constant(value, {}) or -1) <= _MAX_COUNT:
                    self.uncounted.add(name)
            case ir.Combine():
                self.combines = True
            case ir.Fail() | ir.Within():
                self.can_fail = True
        self.has_loops = self.has_loops or _loops(node, self._helpers)
        for child in node.children:
            self._on(child)

    def _use(self, array: ir.Variable, indices: list[ir.Node]) -> None:
        self.used.add(array)
        if (name := self._names.get(array)) is None:
            return
        block = self._block
        match block, indices:
            case ir.Each(index), [ir.Name(subscript)] if subscript is index:
                self.dealers[name].append(block)
            case _:
                self.dealers[name].append(None)
        self.read_between_blocks |= block is None and array.storage is ir.Storage.SHARED


def is_short(tree: ir.Node) -> bool:
    """Whether it is simple enough to be unrolled."""
    nodes = [node for _, node in zip(range(_SHORT_NODES + 1), tree.walk(), strict=False)]
    return len(nodes) <= _SHORT_NODES and not any(isinstance(node, ir.Loop) for node in nodes)


def _loops(node: ir.Node, seen: set[ir.Helper]) -> bool:
    """Whether this node itself may repeat something, or calls what may."""
    match node:
        case ir.Loop() | ir.Goto():
            return True
        case ir.Opaque(parts):
            return not {"for", "while", "goto"}.isdisjoint(p for p in parts if isinstance(p, str))
        case ir.Call(helper=ir.Helper(body=body) as helper) if helper not in seen:
            seen.add(helper)
            return body is None or any(_loops(inner, seen) for inner in body.walk())
    return False


def values_used(task: ir.Task) -> set[ir.Variable]:
    """The variables on whose values its results can depend. A new name for one is no use of it."""
    used: set[ir.Variable] = set()
    aliases: dict[ir.Variable, ir.Variable] = {}
    pending: list[ir.Node] = [task.body]
    while pending:
        match node := pending.pop():
            case ir.Declare(variable, ir.Name(other)):
                aliases[variable] = other
            case ir.Name(variable):
                used.add(variable)
            case ir.Opaque(is_inert=True):
                pass
            case _:
                pending += node.children
    for alias, other in aliases.items():  # later ones come first
        if alias in used:
            used.add(other)
    return used
