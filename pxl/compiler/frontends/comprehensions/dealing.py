"""Fits each nest to the sizes and the device: what a team deals out, and in which tiles."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.frontends.comprehensions import tiles
from pxl.compiler.frontends.comprehensions.nests import Axis, Nest, loops, parts_of
from pxl.compiler.frontends.comprehensions.tiles import Tiling
from pxl.compiler.signature import SPLIT
from pxl.compiler.targets import Target, Variant
from pxl.compiler.trees import block, op

_LONG_REDUCTION = 16  # from this length on, combining the members' results is worth its cost
_TILE = 8  # results that a member of a team keeps in registers
_SHORT_ROWS = 2048  # elements in all of a task's rows, up to which a CPU can transpose them
_MAX_TILED_NODES = 4000  # in all the copies of a term and its finish


def deal(task: ir.Task, variant: Variant, target: Target) -> tuple[ir.Task, Variant]:
    """The variant gets a team's size if there are tiles that are made for one width of vector."""
    if not trees.contains(task.body, Nest):
        return task, variant
    sizes = {task.variables[name]: n for name, n in variant.extents if name in task.variables}
    lanes = variant.team if variant.team in (8, 16) else 16 if target.simd >= 16 else 8
    widths: list[int] = []
    fitting = _Fitting(sizes, target, lanes, _has_short_rows(task, sizes))

    def visit(node: ir.Node) -> ir.Node:
        if not isinstance(node, Nest):
            return trees.with_children(node, visit)
        dealer = _Dealer(node, fitting)
        code = dealer.code()
        if dealer.needs_lanes:
            widths.append(lanes)
        return code

    task = attrs.evolve(task, body=trees.with_children(task.body, visit))
    return task, attrs.evolve(variant, team=variant.team or max(widths, default=None))


def _has_short_rows(task: ir.Task, sizes: Mapping[ir.Variable, int]) -> bool:
    rows = (task.variables[array.name] for array in (*task.signature.having(*SPLIT), *task.scratch))
    counts = [trees.constant(trees.product(trees.lengths(row)), sizes) for row in rows]
    return bool(counts) and None not in counts and sum(filter(None, counts)) <= _SHORT_ROWS


class _Fitting(NamedTuple):
    sizes: Mapping[ir.Variable, int]
    target: Target
    lanes: int
    has_short_rows: bool
    """Whether a vector could as well be filled with neighbouring tasks."""


class _Result(NamedTuple):
    """One of those in a tile."""

    indices: dict[ir.Variable, ir.Node]
    tests: list[ir.Node]
    total: ir.Variable


class _Dealer:
    def __init__(self, nest: Nest, fitting: _Fitting) -> None:
        self._nest, self._schedule, self._parts = nest, nest.schedule, parts_of(nest)
        self._sizes, self._target, self._lanes, self._has_short_rows = fitting
        self._known = [trees.constant(axis.length, self._sizes) for axis in self._parts.axes]
        self._steps = [attrs.evolve(axis.counter) for axis in self._parts.axes]
        self._lane = ir.Variable("lane", types.INDEX)
        self._most = max(_MAX_TILED_NODES // sum(1 for _ in nest.walk()), 1)
        self.needs_lanes = False
        """Whether its code is meant for vectors of just the given width, along a row."""

    def code(self) -> ir.Node:
        reduction, dealt = self._parts.reduction, self._schedule.dealt
        if reduction and dealt is not None:
            length = trees.constant(reduction.axes[dealt].length, self._sizes)
            if length is None or length >= _LONG_REDUCTION or not self._parts.axes:
                return self._by_terms(dealt)
        if self._parts.axes and not self._target.cpu:
            return self._by_results()
        if self._schedule.tiled:
            return self._by_lines()
        return ir.Block(self._nest.statements)

    # The three schedules.

    def _by_terms(self, dealt: int) -> ir.Node:
        """The whole team works on each result, and deals out its terms."""
        reduction = self._parts.reduction
        assert reduction
        lengths = self._lengths(self._schedule.tiled_by_terms)
        tilings = self._tilings(tiles.share_out(lengths, min(_TILE, self._most)))
        code: list[ir.Node] = []
        results = self._results(tilings, code)
        self.needs_lanes = self._target.cpu and len(results) > 1
        others = [axis for position, axis in enumerate(reduction.axes) if position != dealt]
        each = ir.Each(*reduction.axes[dealt], self._terms(results))
        code += [ir.Declare(result.total, reduction.identity) for result in results]
        # Intel's compiler can run for ever on many copies of a last round that is not full.
        code += loops(others, block(each), "nounroll" if self._target.cpu else "").statements
        combined = [result._replace(total=attrs.evolve(result.total)) for result in results]
        for own, whole in zip(results, combined, strict=True):
            value = ir.Combine(self._schedule.combination, (ir.Name(own.total),))
            code.append(ir.Declare(whole.total, value))
        code.append(ir.Once(block(*map(self._finish, combined))))
        return loops(self._over(tilings), block(*code))

    def _by_results(self) -> ir.Node:
        """On a GPU, each member computes whole results, and neighbours take neighbouring ones."""
        axes, reduction = self._parts.axes, self._parts.reduction
        room = _TILE // 2 if self._total_bytes == 8 else _TILE
        lengths = self._lengths([a for a in self._schedule.tiled if a != len(axes) - 1])
        tilings = self._tilings(tiles.share_out(lengths, min(room, self._most)))
        at, code = ir.Variable("at", types.INDEX), list[ir.Node]()
        rest: ir.Node = ir.Name(at)
        for step, count in reversed(self._over(tilings)[1:]):
            count = builtins.call("PXL_MAX", count, trees.ONE)
            code.append(ir.Declare(step, op("%", rest, count)))
            rest = op("/", rest, count)
        if len(axes) == 1:
            at = self._steps[0]  # so that passes see whose element `y[i]` is
        else:
            code.append(ir.Declare(self._steps[0], rest))
        each = ir.Each(at, trees.product(t.steps for t in tilings), self._compute(tilings, code))
        if not reduction:
            return each
        # A team is sized for its longest loop, as if each round were light. These are not, so an
        # empty loop asks for a team to suit the untiled results, and a few more if they are few.
        width = trees.product(axis.length for axis in axes)
        more = builtins.call("PXL_MIN", op("*", width, 4), trees.number(64))
        return block(ir.Each(self._lane, builtins.call("PXL_MAX", width, more), block()), each)

    def _by_lines(self) -> ir.Node:
        """On a CPU, each total is a vector of neighbours along the last axis."""
        line, lanes = len(self._parts.axes) - 1, self._lanes
        lengths = self._lengths(self._schedule.tiled)
        length = lengths.pop(line, 0)
        is_contiguous = self._schedule.dealt is None
        self.needs_lanes = (length >= lanes and is_contiguous) or not self._has_short_rows
        if has_whole_vectors := self.needs_lanes and length >= lanes:
            lengths[line] = -(-length // lanes)
        vector_bytes = (lanes if self.needs_lanes else 16) * self._total_bytes
        file_bytes = 4 * self._target.simd * (32 if self._target.simd >= 16 else 16)
        registers = max(min(file_bytes // vector_bytes, self._most, 32), 2)
        if self.needs_lanes and not has_whole_vectors:  # masks take registers too
            registers = min(registers, _TILE + 2)
        tilings = self._tilings(tiles.cheapest(lengths, self._schedule.loads, registers))
        if not has_whole_vectors:
            *outer, last = self._over(tilings)
            return loops(outer, block(ir.Each(*last, self._compute(tilings, []))))
        tilings[line] = attrs.evolve(tilings[line], lanes=lanes)
        each = ir.Each(self._lane, trees.number(lanes), self._compute(tilings, []))
        return loops(self._over(tilings), block(each))

    # What they share.

    @property
    def _total_bytes(self) -> int:
        kind = self._parts.reduction.total.type if self._parts.reduction else None
        return kind.size if isinstance(kind, types.Scalar) else 4

    def _lengths(self, axes: Sequence[int]) -> dict[int, int]:
        return {axis: length for axis in axes if (length := self._known[axis])}

    def _tilings(self, sizes: Mapping[int, int]) -> list[Tiling]:
        axes = enumerate(self._parts.axes)
        return [Tiling(axis.length, self._known[k], sizes.get(k, 1)) for k, axis in axes]

    def _over(self, tilings: Sequence[Tiling]) -> list[Axis]:
        return [Axis(step, t.steps) for step, t in zip(self._steps, tilings, strict=True)]

    def _results(self, tilings: Sequence[Tiling], code: list[ir.Node]) -> list[_Result]:
        reduction, lane = self._parts.reduction, ir.Name(self._lane)
        # The longest side goes outermost: compilers hold what the inner ones load in registers.
        order = sorted(range(len(tilings)), key=lambda axis: -tilings[axis].size)
        sides = [tilings[axis].places(ir.Name(self._steps[axis]), lane, code) for axis in order]
        counters, results = [self._parts.axes[axis].counter for axis in order], []
        for places in itertools.product(*sides):
            indices = {at: place.position for at, place in zip(counters, places, strict=True)}
            total = ir.Variable("total", reduction.total.type if reduction else types.VOID)
            results.append(_Result(indices, [t for place in places for t in place.tests], total))
        return results

    def _compute(self, tilings: Sequence[Tiling], code: list[ir.Node]) -> ir.Block:
        """`code`, and then all the work of one tile."""
        results = self._results(tilings, code)
        if reduction := self._parts.reduction:
            code += [ir.Declare(result.total, reduction.identity) for result in results]
            code += loops(reduction.axes, self._terms(results)).statements
        return block(*code, *map(self._finish, results))

    def _terms(self, results: Sequence[_Result]) -> ir.Block:
        assert self._parts.reduction
        copies = (self._copy(self._parts.reduction.term, result) for result in results)
        return block(*(statement for copy in copies for statement in copy.statements))

    def _finish(self, result: _Result) -> ir.Node:
        finish = self._copy(self._parts.finish, result)
        # A vector unit stores a result again faster than it masks it out.
        if not result.tests or (self.needs_lanes and self._schedule.is_repeatable):
            return finish
        return ir.If(functools.reduce(functools.partial(op, "&&"), result.tests), finish)

    def _copy(self, code: ir.Block, result: _Result) -> ir.Block:
        reduction = self._parts.reduction
        total = {reduction.total: ir.Name(result.total)} if reduction else {}
        return trees.substitute(code, {**result.indices, **total})
