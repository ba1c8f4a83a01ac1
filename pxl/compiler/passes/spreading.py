"""Makes a team task of a sequential one, if its loops can be dealt out, and else a plain one.

It is given a task in which an `Each` only says that a loop's iterations are independent, and a
`Combine` after one would finish its totals. Other loops are dealt out if that can be proved safe.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.elements import builtin
from pxl.compiler.extents import Extent
from pxl.compiler.passes.accumulators import accumulators
from pxl.compiler.passes.indices import Indices
from pxl.compiler.polynomials import ONE, ZERO, Atom, Polynomial, TooComplex
from pxl.compiler.signature import Parameter, Role

_FEW = 8  # iterations, which are not worth a team, and do little harm without one
_WORTH_ATOMICS = 256  # iterations
_WINDOW = 32  # elements, of which each member can well have an array of its own


def spread(task: ir.Task) -> ir.Task:
    walk = _Walk(task.body)
    chosen = walk.choose(task.body)
    if not chosen or walk.has_long_sequence:
        return attrs.evolve(task, body=trees.with_children(task.body, _Rewrite(set(), {}, task).on))
    rewrite = _Rewrite(chosen, walk.totals, task)
    body = trees.with_children(task.body, rewrite.on)
    signature = attrs.evolve(task.signature, kind="team task")
    return ir.Task(signature, tuple(rewrite.scratch), rewrite.variables, body)


def _counted(node: ir.Node) -> tuple[ir.Variable, ir.Node] | None:
    match node:
        case ir.Each(index, count):
            return index, count
        case ir.Loop((ir.Declare(index, ir.Literal(value=0)),), ir.Operation("<", (_, count))):
            return index, count
    return None


class _Walk:
    def __init__(self, body: ir.Block) -> None:
        self._indices = Indices(body)
        self.totals: dict[ir.Node, list[ir.Variable]] = {}
        """For each plain loop that is chosen, the variables that it adds to."""
        self.has_long_sequence = False
        for node in body.walk():  # each index stands for itself, whatever its range
            with contextlib.suppress(TooComplex):
                if found := _counted(node):
                    self._indices.assume(
                        found[0], Atom(key := f"@{id(found[0])}", False, frozenset({key}))
                    )
                elif isinstance(node, ir.Declare):
                    self._indices.declare(node)

    def choose(self, node: ir.Node) -> set[ir.Node]:
        """The outermost loops in it whose neighbouring iterations have neighbouring elements."""
        if not isinstance(node, ir.Loop | ir.Each):
            return {loop for child in node.children for loop in self.choose(child)}
        found = _counted(node)
        count = trees.constant(found[1], {}) if found else None
        if count is not None and count < _FEW:
            return self.choose(node.body)
        is_parallel = isinstance(node, ir.Each)
        with contextlib.suppress(TooComplex):
            is_parallel = is_parallel or bool(found and self._is_independent(node, *found))
            if found and is_parallel and self._is_contiguous(node, found[0]):
                return {node}
        had_long_sequence = self.has_long_sequence
        if not (inner := self.choose(node.body)) and is_parallel:
            self.has_long_sequence = had_long_sequence
            return {node}
        self.has_long_sequence |= not inner
        return inner

    def _slopes(self, index: ir.Variable, subscripts: list[ir.Node]) -> Iterator[Polynomial | None]:
        """How far each subscript moves with the index, if that can be told."""
        atom = Atom(key := f"@{id(index)}", False, frozenset({key}))
        for subscript in subscripts:
            parts = (value := self._indices.value(subscript)) and value.split(atom)
            yield parts[0] if parts else None

    def _is_contiguous(self, loop: ir.Loop | ir.Each, index: ir.Variable) -> bool:
        own = {node.variable for node in loop.body.walk() if isinstance(node, ir.Declare)}
        counts = (trees.constant(n.count, {}) for n in loop.body.walk() if isinstance(n, ir.Each))
        if any(map(trees.lengths, own)) and any(n is None or n > _WINDOW for n in counts):
            return False
        for array, subscripts in filter(None, map(trees.subscripted, loop.body.walk())):
            *outer, last = self._slopes(index, subscripts)
            if array not in own and (
                last not in (None, ZERO, ONE, -ONE) or any(s not in (None, ZERO) for s in outer)
            ):
                return False
        return True

    def _is_independent(self, loop: ir.Loop | ir.Each, index: ir.Variable, length: ir.Node) -> bool:
        nodes = list(loop.body.walk())
        own = {n.variable for n in nodes if isinstance(n, ir.Declare)}
        own |= {n.index for n in nodes if isinstance(n, ir.Each)}
        labels = {n.label for n in nodes if isinstance(n, ir.Region)}
        if _breaks(loop.body) or any(
            isinstance(n, ir.Emit)
            or (isinstance(n, ir.Leave) and n.label not in labels)
            or (isinstance(n, ir.Call) and n.name == "printf")
            for n in nodes
        ):
            return False
        # Which additions stand when a task fails would depend on the order.
        adds = [node for node in nodes if isinstance(node, ir.Add)]
        if not all(map(_is_local, adds)) and trees.contains(loop.body, ir.Fail, ir.Within):
            return False
        count = trees.constant(length, {})
        if count is not None and count < _WORTH_ATOMICS and any(map(_is_local, adds)):
            return False
        stored = {trees.root(n.target) for n in nodes if isinstance(n, ir.Assign)} - own
        totals = [v for v, how in accumulators(loop).items() if how == "+" and v in stored]
        if any(variable.type == types.BOOL for variable in totals):
            return False
        for array in stored.difference(totals):
            uses = [
                found[1] for found in map(trees.subscripted, nodes) if found and found[0] is array
            ]
            if not uses or not any(
                self._is_own(index, [use[axis] for use in uses], own)
                for axis in range(len(uses[0]))
            ):
                return False
        self.totals[loop] = totals
        return True

    def _is_own(self, index: ir.Variable, subscripts: list[ir.Node], own: set[ir.Variable]) -> bool:
        """Whether all these are one value, which each iteration has to itself."""
        values = {self._indices.value(subscript) for subscript in subscripts}
        if (
            len(values) > 1
            or (value := values.pop()) is None
            or next(self._slopes(index, subscripts)) not in (ONE, -ONE)
        ):
            return False
        inner = {f"@{id(variable)}" for variable in own}
        return not any(
            atom.key in inner or "#" in atom.key or (atom.varies_with & inner)
            for atom in value.atoms
        )


def _is_local(add: ir.Add) -> bool:
    """Whether it adds to a local array, which the loop around it then does nothing else with."""
    array = trees.root(add.place)
    return array is not None and array.storage is ir.Storage.LOCAL


def _breaks(node: ir.Node) -> bool:
    """Whether it can leave the loop that it is the body of."""
    if isinstance(node, ir.Jump):
        return node.keyword == "break"
    return not isinstance(node, ir.Loop | ir.Each) and any(map(_breaks, node.children))


class _Rewrite:
    def __init__(
        self, chosen: set[ir.Node], totals: dict[ir.Node, list[ir.Variable]], task: ir.Task
    ) -> None:
        self._chosen, self._totals = chosen, totals
        self._is_shared = bool(chosen)  # whether all members run the code that the walk is in
        self._own: set[ir.Variable] = set()  # those that a dealt loop has left different in each
        self._moved: dict[ir.Variable, ir.Node] = {}
        self.scratch: list[Parameter] = []
        self.variables = dict(task.variables)

    def on(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Name(variable):
                return self._moved.get(variable, node)
            case ir.Loop() | ir.Each() if node in self._chosen:
                return self._deal(node)
            case ir.Each(index, count, body):
                return attrs.evolve(
                    trees.counting(index, self.on(count), trees.with_children(body, self.on)),
                    at=node.at,
                )
            case ir.Combine(_, operands) if not (
                self._is_shared and trees.root(operands[0]) in self._own
            ):
                return trees.cast(node.type, operands[-1])
            case ir.Add(place, value) if _is_local(node) and (
                self._is_shared or trees.root(place) not in self._moved
            ):  # only one member gets here
                return self.on(ir.Assign(place, "+", value, at=node.at))
            case ir.Declare(variable) if self._is_shared and trees.lengths(variable):
                return self._share(variable)
            case ir.Assign(ir.Index() | ir.Field()) | ir.Add() | ir.Emit() | ir.Call("printf") if (
                self._is_shared
            ):
                return ir.Once(trees.block(trees.with_children(node, self.on)), at=node.at)
        return trees.with_children(node, self.on)

    def _share(self, array: ir.Variable) -> ir.Node:
        kind, lengths = types.innermost(array.type)[0], trees.lengths(array)
        element = builtin(kind.name) if isinstance(kind, types.Scalar) else None
        assert element
        extents = tuple(Extent.parse(str(trees.constant(length, {}))) for length in lengths)
        self.scratch.append(
            Parameter(f"s{len(self.scratch)}_{array.name}", Role.LOCAL, element, extents)
        )
        trees.declare(self.scratch[-1:], self.variables)
        self._moved[array] = ir.Name(self.variables[self.scratch[-1].name])
        return ir.Block()

    def _deal(self, node: ir.Loop | ir.Each) -> ir.Node:
        found = _counted(node)
        assert found
        parts = {
            total: ir.Variable(total.name, types.common(total.type))
            for total in self._totals.get(node, ())
        }
        self._moved |= {total: ir.Name(part) for total, part in parts.items()}
        self._is_shared = False
        each = ir.Each(
            found[0], self.on(found[1]), trees.with_children(node.body, self.on), at=node.at
        )
        self._is_shared = True
        self._own |= trees.changed(each)
        for total in parts:
            del self._moved[total]
        starts = (ir.Declare(part, trees.ZERO) for part in parts.values())
        ends = (
            ir.Assign(ir.Name(total), "+", ir.Combine("sum", (ir.Name(part),)))
            for total, part in parts.items()
        )
        return trees.block(*starts, each, *ends) if parts else each
