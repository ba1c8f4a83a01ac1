"""Collects a task's statements, and remembers what one pass over its code has taught the next.

Some things show only late: that a variable changes its type in a loop, or that an array is written
to. The code is then gone through again with that lesson, until a pass learns nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.python.aliases import Aliases
from pxl.compiler.frontends.python.values import (
    INT64,
    Array,
    Kind,
    Number,
    Refusal,
    Size,
    as_number,
    bounds,
    fits,
    is_known,
)

MAX_STATEMENTS = 50_000
"""Once all calls are inlined."""


class Builder:
    call: Callable[..., Any]
    """Calls a function as the task's own code would."""
    constant: Callable[[np.ndarray[Any, Any]], Array]
    """Makes an array of the host's a hidden argument."""

    def __init__(self, lessons: dict[Hashable, Any]) -> None:
        self.lessons, self.has_learnt, self.is_too_long = lessons, False, False
        self.statements: list[ir.Node] = []
        self.at = ir.Position()
        """The user's line, also while a function of pxl's own is being inlined there."""
        self.path: tuple[Hashable, ...] = ()
        """The calls that lead here, which tell one inlining of a function from another."""
        self.depth = 0
        """How many loops this is in."""
        self.is_trusted = False
        """Whether this is pxl's own code, whose indices need no checks."""
        self.origins: dict[ir.Variable, Hashable] = {}
        """For arguments and lengths: the lesson that would have them compiled in."""
        self.aliases = Aliases()
        self._values: dict[ir.Variable, ir.Node] = {}
        self._count = 0

    def learn(self, key: Hashable, value: Any = True) -> None:
        if key not in self.lessons or self.lessons[key] != value:
            self.lessons[key], self.has_learnt = value, True

    def count_operation(self) -> None:
        self._count += 1
        if self._count > MAX_STATEMENTS:
            self.is_too_long = True  # another pass would be no shorter
            raise Refusal(
                f"this task is over {MAX_STATEMENTS:,} operations, with its calls inlined"
            )

    def emit(self, node: ir.Node) -> None:
        self.count_operation()
        self.statements.append(attrs.evolve(node, at=self.at))

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[ir.Node]]:
        """Gives the statements that are emitted within it, and leaves them out of the code."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    def variable(self, name: str, kind: types.Type, value: ir.Node | None = None) -> ir.Variable:
        variable = ir.Variable(f"v_{name}" if name.isascii() and name.isidentifier() else "v", kind)
        self.emit(ir.Declare(variable, value))
        return variable

    def held(self, node: ir.Node, name: str = "") -> ir.Name:
        """The value that `node` has now."""
        self._values[variable := self.variable(name, node.type, node)] = node
        return ir.Name(variable)

    def let(self, value: Any, name: str = "") -> Any:
        """The same value, but cheap to use many times."""
        if not isinstance(value, Number):
            return value
        parts = (value.node, value.imag, value.wide)
        node, imag, wide = (self.held(p, name) if p and not _is_cheap(p) else p for p in parts)
        linear = value.linear
        if linear is None and value.dtype.kind in "iu" and isinstance(node, ir.Name):
            linear = {node.variable: 1}
        assert node
        return Number(value.kind, node, imag, value.bounds, linear, wide)

    def fail(
        self, reason: str, unless: ir.Node | None = None, detail: ir.Node = trees.ZERO
    ) -> None:
        failure = ir.Fail(detail, f"{reason}, at {self.at}", at=self.at)
        self.emit(trees.when(trees.op("!", unless), failure) if unless else failure)

    @contextlib.contextmanager
    def when(self, condition: ir.Node) -> Iterator[None]:
        with self.apart() as body:
            yield
        self.emit(trees.when(condition, *body))

    @contextlib.contextmanager
    def loop(self, count: Size, is_parallel: bool = False, name: str = "i") -> Iterator[Number]:
        """Gives the index. If it `is_parallel`, the iterations may run in any order."""
        most = max(bounds(count)[1], 1)
        ctype = types.INT if fits((0, most + 2**16), np.dtype("i4")) else types.LONG
        index, stop = (
            ir.Variable(f"v_{name}", ctype),
            trees.cast(ctype, as_number(self.let(count)).node),
        )
        self.depth += 1
        with self.apart() as body:
            yield Number(Kind(INT64, True), ir.Name(index), None, (0, most - 1), {index: 1})
        self.depth -= 1
        self.emit((ir.Each if is_parallel else trees.counting)(index, stop, trees.block(*body)))

    @contextlib.contextmanager
    def loops(self, shape: tuple[Size, ...], is_parallel: bool = True) -> Iterator[list[Size]]:
        with contextlib.ExitStack() as stack:
            yield [0 if n == 1 else stack.enter_context(self.loop(n, is_parallel)) for n in shape]

    def known(self, value: Any, what: str) -> Any:
        if not is_known(value):
            self.compile_in(value, f"{what} must be known before the task runs")
        return value

    def compile_in(self, value: Any, problem: str) -> NoReturn:
        """Has the next pass know the arguments and lengths that `value` comes from, if any."""
        parts = value if isinstance(value, tuple) else (value,)
        pending = [
            v for part in parts if isinstance(part, Number) for v in trees.mentioned(part.node)
        ]
        seen = set()
        while pending:
            if (variable := pending.pop()) in self.origins:
                self.learn(self.origins[variable])
            elif variable in self._values and variable not in seen:
                seen.add(variable)
                pending += trees.mentioned(self._values[variable])
        raise Refusal(
            f"{problem}: use constants, shapes, and arguments that are the same for all tasks"
        )


def _is_cheap(node: ir.Node) -> bool:
    is_length = (
        isinstance(node, ir.Cast) and node.value.type == types.INDEX and not node.value.children
    )
    return is_length or not node.children
