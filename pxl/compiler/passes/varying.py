"""Finds what differs between the lanes of a vector, in a body that has been simplified.

A variable varies if it gets a value that does, or gets one in only some of the lanes that have it.
So a loop's own counter is the same in all lanes, even if they leave the loop at different times.
"""

from __future__ import annotations

from collections.abc import Iterable

from pxl.compiler import ir, trees
from pxl.compiler.polynomials import TooComplex
from pxl.compiler.types import Array

_MAX_ROUNDS = 32


class Varying:
    """`given` vary from the start. Raises `TooComplex` for a very long chain of dependences."""

    def __init__(self, body: ir.Block, given: Iterable[ir.Variable]) -> None:
        self.variables = set(given)
        self.regions: set[object] = set()
        """The labels of those that some lanes may leave while others stay."""
        self._depths: dict[object, int] = {}  # of variables and labels: how many forks were open
        self._forks = 0
        self._is_once = False
        for _ in range(_MAX_ROUNDS):
            count = len(self.variables) + len(self.regions)
            self._on(body)
            if count == len(self.variables) + len(self.regions):
                return
        raise TooComplex

    def _on(self, node: ir.Node) -> bool:
        """Whether its value may vary."""
        match node:
            case ir.Name(variable):
                return variable in self.variables and not self._is_once
            case ir.Declare(variable, value):
                self._depths[variable] = self._forks
                if value and self._on(value):
                    self.variables.add(variable)
            case ir.Assign(target, _, value):
                varies = self._on(target) | self._on(value)
                own = trees.root(target)
                is_partial = self._depths.get(own, 0) < self._forks
                if own and own.storage is ir.Storage.LOCAL and (varies or is_partial):
                    self.variables.add(own)
                if varies or self._forks:
                    self.variables |= _private_pointers(target)
                return varies or self._on(target)
            case ir.If(test, one, other):
                self._fork(self._on(test), one, other)
            case ir.Region(label, body):
                self._depths[label] = self._forks + (label in self.regions)
                self._fork(label in self.regions, body)
            case ir.Leave(label) if self._depths.get(label, 0) < self._forks:
                self.regions.add(label)
            case ir.Each(index, count, body):
                self._on(count)
                self.variables.add(index)
                self._fork(True, body)
            case ir.Once(body):
                self._is_once = True
                self._fork(True, body)
                self._is_once = False
            case ir.Opaque(is_inert=True):
                pass
            case _:
                values = [self._on(child) for child in node.children]
                if isinstance(node, ir.Sequence):
                    return values[-1]
                return any(values) and not isinstance(node, ir.Combine)
        return False

    def _fork(self, parts_ways: bool, *bodies: ir.Node) -> None:
        self._forks += parts_ways
        for body in bodies:
            self._on(body)
        self._forks -= parts_ways


def _private_pointers(place: ir.Node) -> set[ir.Variable]:
    """The locals that say where a store through a pointer goes.

    Nothing shows which variable it changes. Pointers cannot vary, so to say that these do is to
    give up on vectors.
    """
    while isinstance(place, ir.Index | ir.Field):
        place = place.base
        is_pointer = isinstance(place.type, Array) and place.type.length is None
        if is_pointer or not trees.root(place):
            found = trees.lent(ir.Address(place))
            return {v for v in found if v.storage is ir.Storage.LOCAL}
    return set()
