"""A task as a structured, typed tree. `codegen/printer.py` gives its readable form.

Expressions mean what they do in OpenCL C. Names are resolved: each use holds its `Variable`, so a
local that shadows a parameter is another one. Nodes never change; a pass makes new ones.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs

from pxl.compiler import types
from pxl.compiler.signature import Parameter, Signature
from pxl.compiler.types import BOOL, INT, LONG, UNKNOWN, VOID, Array, Compound, Scalar, Type
from pxl.errors import BuildError

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
LOGICAL = frozenset({"&&", "||", "!"})


class Position(NamedTuple):
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str) -> BuildError:
        return BuildError(f"{self}: {message}")


class Storage(enum.Enum):
    LOCAL = enum.auto()  # each member of a team has its own, as it has of a scalar parameter
    SIZE = enum.auto()  # an extent, or another integer that is the same all through a task
    CONSTANT = enum.auto()  # an input, or something that the module or the driver defines
    SHARED = enum.auto()  # written rows, scratch, sums and channels


@attrs.frozen(eq=False)
class Variable:
    name: str
    type: Type
    storage: Storage = Storage.LOCAL

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "TASK" if self is TASK else (Variable, (self.name, self.type, self.storage))


TASK = Variable("pxl_task", LONG, Storage.SIZE)
MEMBER = Variable("pxl_member", INT)
"""Which member of its team this is. Only generated code uses it."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Node:
    at: Position = attrs.field(default=Position(), kw_only=True)

    @property
    def type(self) -> Type:
        return VOID

    @property
    def fields(self) -> tuple[str, ...]:
        return self.__match_args__

    @functools.cached_property
    def children(self) -> tuple[Node, ...]:
        values = (getattr(self, name) for name in self.fields)
        parts = (part for v in values for part in (v if type(v) is tuple else (v,)))
        return tuple(part for part in parts if isinstance(part, Node))

    def walk(self) -> Iterator[Node]:
        """Itself, and all that is in it, in the source's order."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children[::-1]


N = TypeVar("N", bound=Node)


# Expressions.


@attrs.frozen(eq=False, repr=False, slots=False)
class Literal(Node):
    text: str
    value: int | float | None = None
    kind: Type = INT

    @property
    def type(self) -> Type:
        return self.kind


@attrs.frozen(eq=False, repr=False, slots=False)
class Name(Node):
    variable: Variable

    @property
    def type(self) -> Type:
        return self.variable.type


@attrs.frozen(eq=False, repr=False, slots=False)
class Index(Node):
    """Also stands for `*base`, with an index of 0."""

    base: Node
    index: Node

    @functools.cached_property
    def type(self) -> Type:
        return self.base.type.element if isinstance(self.base.type, Array) else UNKNOWN


@attrs.frozen(eq=False, repr=False, slots=False)
class Field(Node):
    """Of a record, or the lanes of a vector."""

    base: Node
    name: str

    @functools.cached_property
    def type(self) -> Type:
        parts = self.base.type.parts if isinstance(self.base.type, Compound) else ()
        return dict(parts).get(self.name, UNKNOWN)


@attrs.frozen(eq=False, repr=False, slots=False)
class Operation(Node):
    """One of C's operators that changes nothing. `?` has three operands; `,` and `{}` have any."""

    operator: str
    operands: tuple[Node, ...]

    @functools.cached_property
    def type(self) -> Type:
        operator, kinds = self.operator, [operand.type for operand in self.operands]
        if operator in (",", "{}"):
            return kinds[-1] if operator == "," else UNKNOWN
        if operator in COMPARISONS or operator in LOGICAL:
            return UNKNOWN if any(isinstance(kind, Compound) for kind in kinds) else BOOL
        if operator == "?":
            if not isinstance(kinds.pop(0), Scalar):
                return UNKNOWN
            if kinds == [BOOL, BOOL]:
                return BOOL
        if arrays := [kind for kind in kinds if isinstance(kind, Array)]:
            return LONG if operator == "-" and len(arrays) == 2 else Array(arrays[0].element)
        if operator in ("%", "&", "|", "^", "~", "<<", ">>") and any(map(types.is_real, kinds)):
            return UNKNOWN
        return types.common(*kinds[: 1 if operator in ("<<", ">>") else None])


@attrs.frozen(eq=False, repr=False, slots=False)
class Address(Node):
    place: Node

    @property
    def type(self) -> Type:
        return Array(self.place.type)


@attrs.frozen(eq=False, repr=False, slots=False)
class Opaque(Node):
    """Text that only the driver understands, around nodes that it may use in any way."""

    parts: tuple[str | Node, ...]
    kind: Type = UNKNOWN
    is_inert: bool = False
    """Whether it only looks at their types, as `sizeof` does."""

    @property
    def type(self) -> Type:
        return self.kind


@attrs.frozen(eq=False, repr=False, slots=False)
class Cast(Node):
    kind: Type
    value: Node
    spelling: Opaque | None = None

    @property
    def type(self) -> Type:
        return self.kind


@attrs.frozen(eq=False, repr=False, slots=False)
class Call(Node):
    """Of a `helper`, or else of one of the driver's functions."""

    name: str
    arguments: tuple[Node, ...]
    kind: Type = UNKNOWN
    helper: Helper | None = None

    @property
    def type(self) -> Type:
        return self.kind


@attrs.frozen(eq=False, repr=False, slots=False)
class Assign(Node):
    """`operator` is the `+` of `+=` and of `++`, and empty for `=`."""

    target: Node
    operator: str
    value: Node
    gives_old: bool = False

    @property
    def type(self) -> Type:
        return self.target.type


@attrs.frozen(eq=False, repr=False, slots=False)
class Sequence(Node):
    """Statements, and then a value that may use what they declare."""

    statements: tuple[Node, ...]
    value: Node

    @property
    def type(self) -> Type:
        return self.value.type


@attrs.frozen(eq=False, repr=False, slots=False)
class Within(Node):
    """An index. Unless it is below `length`, the task fails with `reason`, whose `{}` it fills."""

    index: Node
    length: Node
    reason: str
    wraps: bool = False
    """Whether a negative one counts from the end."""

    @property
    def type(self) -> Type:
        return types.common(self.index.type, self.length.type)


@attrs.frozen(eq=False, repr=False, slots=False)
class Combine(Node):
    """The `sum`, `min`, `max`, `argmin` or `argmax` over a team. The last two take an index too."""

    how: str
    operands: tuple[Node, ...]

    @property
    def type(self) -> Type:
        kind = types.common(self.operands[-1].type)
        if len(self.operands) == 2 and isinstance(kind, Scalar):
            return LONG if kind.size > 4 else INT
        return kind


# Statements. An expression is one too.


@attrs.frozen(eq=False, repr=False, slots=False)
class Block(Node):
    statements: tuple[Node, ...] = ()


@attrs.frozen(eq=False, repr=False, slots=False)
class Declare(Node):
    variable: Variable
    value: Node | None = None
    spelling: tuple[Opaque, Opaque] | None = None
    """What the source has before the name, and after it."""


@attrs.frozen(eq=False, repr=False, slots=False)
class If(Node):
    condition: Node
    then: Block
    otherwise: Block = Block()


@attrs.frozen(eq=False, repr=False, slots=False)
class Switch(Node):
    """Each case falls through to the next, in one scope. Its label is None for `default`."""

    value: Node
    labels: tuple[Node | None, ...]
    cases: tuple[Block, ...]


@attrs.frozen(eq=False, repr=False, slots=False)
class Loop(Node):
    """`for`, `while` or `do`. Only the last of these `tests_after` its body."""

    start: tuple[Node, ...]
    condition: Node | None
    step: Node | None
    body: Block
    tests_after: bool = False
    hint: str = ""
    """A pragma, such as `unroll`."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Jump(Node):
    keyword: str
    """`break` or `continue`."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Region(Node):
    """Code that a `Leave` with the same `label` goes to the end of, as `return` does."""

    label: object
    body: Block


@attrs.frozen(eq=False, repr=False, slots=False)
class Leave(Node):
    label: object


@attrs.frozen(eq=False, repr=False, slots=False)
class Goto(Node):
    """C's own, or its label. No pass follows it."""

    name: str
    is_label: bool = False


@attrs.frozen(eq=False, repr=False, slots=False)
class Each(Node):
    """A loop whose iterations are dealt out to a team's members."""

    index: Variable
    count: Node
    body: Block


@attrs.frozen(eq=False, repr=False, slots=False)
class Once(Node):
    body: Block


@attrs.frozen(eq=False, repr=False, slots=False)
class Add(Node):
    """Adds safely to `place`, which is an element of a sum, a row or scratch."""

    place: Node
    value: Node
    is_inside: bool = False
    """Whether its subscripts have been checked already."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Emit(Node):
    channel: Node
    value: Node


@attrs.frozen(eq=False, repr=False, slots=False)
class Fail(Node):
    """Ends the task. With a `reason`, `code` is only a number to fill its `{}` with."""

    code: Node
    reason: str = ""


@attrs.frozen(eq=False)
class Helper:
    """An ordinary function. It has no `body` if only the driver can read it."""

    only_reads: tuple[bool, ...]
    """For each parameter, whether it points to `const` data."""
    result: Variable = Variable("result", UNKNOWN)
    parameters: tuple[Variable, ...] = ()
    body: Node | None = None


@attrs.frozen(eq=False)
class Task:
    signature: Signature
    scratch: tuple[Parameter, ...]
    variables: Mapping[str, Variable]
    """Those of its parameters, scratch and extents, by name."""
    body: Block

    @property
    def arrays(self) -> tuple[Parameter, ...]:
        return (*self.signature.parameters, *self.scratch)

    @property
    def is_team(self) -> bool:
        return self.signature.kind == "team task"
