"""A task as a structured tree. Printing a node gives its C.

Names are resolved: each use holds its `Variable`, so a local that shadows a parameter is another.
"""

from __future__ import annotations

import enum
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import attrs


class Position(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Storage(enum.Enum):
    LOCAL = enum.auto()  # each member of a team has its own, as it has of a scalar parameter
    SIZE = enum.auto()  # an extent
    CONSTANT = enum.auto()  # an input, or something that the module or the driver defines
    SHARED = enum.auto()  # written rows, scratch, sums and channels


@attrs.frozen(eq=False)
class Variable:
    name: str
    storage: Storage
    type: str = ""
    """As it is spelled, with a `*` for each pointer and `[]` for each axis."""


@attrs.frozen(eq=False)
class Node:
    at: Position = attrs.field(kw_only=True)

    def children(self) -> Iterator[Node]:
        for value in attrs.astuple(self, recurse=False):
            for child in value if type(value) is tuple else (value,):
                if isinstance(child, Node):
                    yield child

    def walk(self) -> Iterator[Node]:
        """Itself, and all that is in it."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children()


# Expressions.


@attrs.frozen(eq=False)
class Literal(Node):
    text: str
    value: int | float | None = None

    def __str__(self) -> str:
        return self.text


@attrs.frozen(eq=False)
class Name(Node):
    variable: Variable

    def __str__(self) -> str:
        return self.variable.name


@attrs.frozen(eq=False)
class Index(Node):
    """Also stands for `*base`, with an index of 0."""

    base: Node
    index: Node

    def __str__(self) -> str:
        return f"{self.base}[{self.index}]"


@attrs.frozen(eq=False)
class Field(Node):
    """Of a record, or the lanes of a vector."""

    base: Node
    name: str

    def __str__(self) -> str:
        return f"{self.base}.{self.name}"


@attrs.frozen(eq=False)
class Operation(Node):
    """One of C's operators that changes nothing. `?` has three operands, and `,` any number."""

    operator: str
    operands: tuple[Node, ...]

    def __str__(self) -> str:
        if self.operator == "?":
            return "({} ? {} : {})".format(*self.operands)
        if len(self.operands) == 1:
            return f"({self.operator}{self.operands[0]})"
        return f"({f' {self.operator} '.join(map(str, self.operands))})"


@attrs.frozen(eq=False)
class Address(Node):
    place: Node

    def __str__(self) -> str:
        return f"(&{self.place})"


@attrs.frozen(eq=False)
class Cast(Node):
    type: str
    value: Node

    def __str__(self) -> str:
        return f"(({self.type}){self.value})"


@attrs.frozen(eq=False)
class Call(Node):
    """Of a helper, a built-in, or a form such as `pxl_sum` or `pxl_fail`."""

    name: str
    arguments: tuple[Node, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


@attrs.frozen(eq=False)
class Assign(Node):
    """`operator` is the `+` of `+=` and of `++`, and empty for `=`."""

    target: Node
    operator: str
    value: Node
    gives_old: bool = False

    def __str__(self) -> str:
        if self.gives_old:
            return f"({self.target}{self.operator * 2})"
        return f"({self.target} {self.operator}= {self.value})"


# Statements. An expression is one too.


@attrs.frozen(eq=False)
class Block(Node):
    statements: tuple[Node, ...]

    def __str__(self) -> str:
        lines = (f"{s}" if isinstance(s, _COMPOUND) else f"{s};" for s in self.statements)
        return "{\n" + textwrap.indent("".join(f"{line}\n" for line in lines), "    ") + "}"


@attrs.frozen(eq=False)
class Declare(Node):
    variable: Variable
    value: Node | None

    def __str__(self) -> str:
        declared = f"{self.variable.type} {self.variable.name}"
        return f"{declared} = {self.value}" if self.value else declared


@attrs.frozen(eq=False)
class If(Node):
    condition: Node
    then: Block
    otherwise: Block

    def __str__(self) -> str:
        rest = f" else {self.otherwise}" if self.otherwise.statements else ""
        return f"if ({self.condition}) {self.then}{rest}"


@attrs.frozen(eq=False)
class Switch(Node):
    """Each case falls through to the next. Its label is None for `default`."""

    value: Node
    labels: tuple[Node | None, ...]
    cases: tuple[Block, ...]

    def __str__(self) -> str:
        names = (f"case {label}" if label else "default" for label in self.labels)
        cases = "".join(f"{name}: {case}\n" for name, case in zip(names, self.cases, strict=True))
        return f"switch ({self.value}) {{\n{cases}}}"


@attrs.frozen(eq=False)
class Loop(Node):
    """`for`, `while` or `do`. Only the last of these `tests_after` its body."""

    start: tuple[Node, ...]
    condition: Node | None
    step: Node | None
    body: Block
    tests_after: bool = False

    def __str__(self) -> str:
        if self.tests_after:
            return f"do {self.body} while ({self.condition});"
        start = ", ".join(map(str, self.start))
        return f"for ({start}; {self.condition or ''}; {self.step or ''}) {self.body}"


@attrs.frozen(eq=False)
class Each(Node):
    """A loop whose iterations are dealt out to a team's members."""

    index: Variable
    count: Node
    body: Block

    def __str__(self) -> str:
        return f"pxl_each({self.index.name}, {self.count}) {self.body}"


@attrs.frozen(eq=False)
class Once(Node):
    body: Block

    def __str__(self) -> str:
        return f"pxl_once {self.body}"


@attrs.frozen(eq=False)
class Jump(Node):
    keyword: str
    """`break`, `continue` or `return`."""

    def __str__(self) -> str:
        return self.keyword


_COMPOUND = (Block, If, Switch, Loop, Each, Once)


def root(place: Node) -> Variable | None:
    """The variable that `place` is, or is a part of, or is reached through."""
    while isinstance(place, Index | Field):
        place = place.base
    return place.variable if isinstance(place, Name) else None


def changed(tree: Node) -> set[Variable]:
    """The variables that are assigned in `tree`, wholly or in part, or have their address taken."""
    places = (
        node.target if isinstance(node, Assign) else node.place
        for node in tree.walk()
        if isinstance(node, Assign | Address)
    )
    return {variable for variable in map(root, places) if variable}


def mentioned(tree: Node) -> set[Variable]:
    return {node.variable for node in tree.walk() if isinstance(node, Name)}
