"""What integer expressions stand for, as polynomials, and the range of each loop's index."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.polynomials import ONE, ZERO, Atom, Polynomial, Region

_INTEGERS = {*trees.SIGNED, types.UINT, types.ULONG}
_SIZE_FUNCTIONS = ("min", "max", "PXL_MIN", "PXL_MAX")


@attrs.frozen
class Counter:
    """A loop's index: it is `first`, and then moves by `step`, until it has come to `stop`."""

    variable: ir.Variable
    atom: Atom
    first: Polynomial
    stop: Polynomial
    step: int

    def sweep(self, region: Region, stop: Polynomial) -> Region | None:
        """All that `region` has been in the iterations before the index came to `stop`."""
        parts = region.start.split(self.atom)
        sizes = (size for axis in region.axes for size in axis)
        if parts is None or any(self.atom.key in size.varies_with for size in sizes):
            return None
        slope, rest = parts
        stride, start = slope * Polynomial.of(self.step), rest + slope * self.first
        # With a longer step this can be a fraction, and then claims less than was done.
        count = (stop - self.first) * Polynomial.of(Fraction(1, self.step))
        if stride == ZERO:  # the loop may not have run at all
            return None
        if (-stride).is_surely_not_negative:
            if abs(self.step) != 1:
                return None
            start, stride = start + stride * (count - ONE), -stride
        return Region(start, region.axes).along(stride, count)


class Indices:
    """Follows a walk through one tree. If `is_strict`, it allows for values that wrap around."""

    def __init__(self, tree: ir.Node, is_strict: bool = False) -> None:
        self._integers = set(trees.SIGNED) if is_strict else _INTEGERS
        self._is_strict = is_strict
        self._changed = trees.changed(tree)
        self._values: dict[ir.Variable, Polynomial] = {}
        self._open: list[Counter] = []
        self._numbers = itertools.count()

    def declare(self, node: ir.Declare) -> None:
        if node.variable not in self._changed and node.variable.type in self._integers:
            self._values[node.variable] = (node.value and self.value(node.value)) or self._unknown()

    def assume(self, variable: ir.Variable, atom: Atom) -> None:
        self._values[variable] = Polynomial.of(atom)

    def _unknown(self) -> Polynomial:
        loops = frozenset(counter.atom.key for counter in self._open)
        return Polynomial.of(Atom(f"#{next(self._numbers)}", False, loops))

    def value(self, node: ir.Node) -> Polynomial | None:
        if node.type not in self._integers and node.type != types.UNKNOWN:
            return None
        match node:
            case ir.Literal(value=int(number)):
                return Polynomial.of(number)
            case ir.Name(variable=variable):
                if variable.storage is ir.Storage.SIZE and variable is not ir.TASK:
                    return Polynomial.of(Atom(variable.name, True))
                is_fixed = variable not in self._changed and variable.type in self._integers
                if variable not in self._values and is_fixed:  # a scalar parameter
                    return Polynomial.of(Atom(variable.name))
                return self._values.get(variable)
            case ir.Cast(kind, value):
                narrows = value.type == types.LONG and kind != types.LONG
                return None if narrows and self._is_strict else self.value(value)
            case ir.Within(index, wraps=wraps):
                known = self.value(index)
                return None if wraps and not (known and self.is_at_least(known, ZERO)) else known
            case ir.Operation(operator="-", operands=(operand,)):
                return (known := self.value(operand)) and -known
            case (
                ir.Operation(operator=name, operands=(left, right))
                | ir.Call(name=name, arguments=(left, right))
            ):
                if (a := self.value(left)) and (b := self.value(right)):
                    return _combine(name, a, b)
        return None

    def counter(self, loop: ir.Loop | ir.Each) -> Counter | None:
        """For a loop that counts, once its start has been passed."""
        key = f"#{next(self._numbers)}"
        atom = Atom(key, False, frozenset({key}))
        if isinstance(loop, ir.Each):
            count = self.value(_unless_empty(loop.count))
            return Counter(loop.index, atom, ZERO, count, 1) if count else None
        match loop.condition, loop.step:
            case (
                ir.Operation(operator=test, operands=(ir.Name(variable=index), bound)),
                ir.Assign(
                    ir.Name(variable=stepped), "+" | "-" as sign, ir.Literal(value=int(step))
                ),
            ) if stepped is index and step and index.type in self._integers:
                pass
            case _:
                return None
        first = self._first_value(loop, index)
        stop = self.value(_unless_empty(bound) if (first, test) == (ZERO, "<") else bound)
        upwards = sign == "+"
        tests = ("<", "<=") if upwards else (">", ">=")
        if not (first and stop) or test not in tests or index in trees.changed(loop.body):
            return None
        if test == tests[1]:
            stop += ONE if upwards else -ONE
        return Counter(index, atom, first, stop, step if upwards else -step)

    def _first_value(self, loop: ir.Loop, index: ir.Variable) -> Polynomial | None:
        for node in reversed(loop.start):
            match node:
                case ir.Declare(variable, value) | ir.Assign(ir.Name(variable), "", value) if (
                    variable is index
                ):
                    return self.value(value) if value else None
            if index in trees.changed(node):
                break
        return None

    @contextlib.contextmanager
    def within(self, counter: Counter) -> Iterator[None]:
        self._open.append(counter)
        self._values[counter.variable] = Polynomial.of(counter.atom)
        yield
        del self._values[counter.variable]
        self._open.pop()

    def is_at_least(self, value: Polynomial, least: Polynomial) -> bool:
        """Whether that is sure, whatever the indices of the loops that the walk is in."""
        margin = value - least
        for counter in reversed(self._open):
            if (parts := margin.split(counter.atom)) is None:
                return False
            slope, rest = parts
            low, high = counter.first, counter.stop - ONE
            if counter.step < 0:
                low, high = counter.stop + ONE, counter.first
            if slope.is_surely_not_negative:
                margin = rest + slope * low
            elif (-slope).is_surely_not_negative:
                margin = rest + slope * high
            else:
                return False
        return margin.is_surely_not_negative


def _unless_empty(count: ir.Node) -> ir.Node:
    """A loop of `max(n, 0)` iterations has those of a loop of `n`."""
    match count:
        case ir.Call("PXL_MAX", (inner, ir.Literal(value=0))):
            return inner
    return count


def _combine(operator: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    if operator in ("+", "-", "*"):
        return a + b if operator == "+" else a - b if operator == "-" else a * b
    if operator not in ("/", "%", *_SIZE_FUNCTIONS):
        return None
    name = "/" if operator == "%" else operator.removeprefix("PXL_").lower()
    key = f"{name}({a},{b})"
    if len(key) > 1000:
        return None
    is_size = a.is_surely_not_negative and b.is_surely_not_negative
    atom = Polynomial.of(Atom(key, is_size, a.varies_with | b.varies_with))
    # So that `y[i / W][i % W]` comes out as element `i`.
    return a - b * atom if operator == "%" else atom
