"""Gives a definition its meaning: what each name is, and each tensor's shape and type."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
from lark import Token

from pxl.compiler.frontends.comprehensions.dtypes import (
    FUNCTIONS,
    TYPES,
    DType,
    Type,
    annotate,
    common,
    widened,
)
from pxl.compiler.frontends.comprehensions.formulas import LARGEST, ZERO, Formula, TooComplex
from pxl.compiler.frontends.comprehensions.ranges import (
    Range,
    Requirements,
    Subscript,
    affine,
    as_formula,
    infer,
)
from pxl.compiler.frontends.comprehensions.syntax import (
    Assignment,
    Bound,
    Input,
    Mistake,
    Node,
    Place,
    Text,
)

MAX_STATEMENTS = 64
MAX_PARAMETERS = 64
MAX_AXES = 8
MAX_INDICES = 12

_TYPE_ROUNDS = 8
_CALL_OPTIONS = {"out", "tasks", "first_task", "local_size", "extents"}


@attrs.frozen(eq=False)
class Statement:
    target: str
    indices: tuple[str, ...]
    reduction: str
    """`+`, `*`, `min` or `max`, or empty for a plain assignment."""
    fresh: bool
    """Whether the target's earlier value is dropped."""
    value: Node
    ranges: dict[str, Range]
    safe: set[Node]
    """The subscripts that need no check as the code runs."""

    @property
    def reads(self) -> list[Node]:
        return [node for node in self.value.walk() if node.kind == "read"]

    @property
    def reduced(self) -> list[str]:
        return [index for index in self.ranges if index not in self.indices]

    def is_pointwise(self, read: Node) -> bool:
        """Whether `read` has just the subscripts of the left side."""
        return [(s.kind, s.text) for s in read.operands] == [("index", i) for i in self.indices]


class Program:
    """A checked definition. Raises `Mistake` if the text has no meaning."""

    def __init__(self, text: Text) -> None:
        self.name = str(text.name)
        self.inputs = [str(declared.name) for declared in text.inputs]
        self.outputs = [str(name) for name in text.outputs]
        self.sizes = {str(a) for declared in text.inputs for a in declared.axes if a.type == "NAME"}
        self.shapes: dict[str, tuple[Formula, ...]] = {}
        self.dtypes: dict[str, DType] = {}
        self.types: dict[Node, Type] = {}
        self.statements: list[Statement] = []
        self.requirements = Requirements()

        self._check_header(text)
        for declared in text.inputs:
            self._declare(declared)
        for assignment in text.assignments:
            try:
                self._add(assignment)
            except TooComplex:
                message = "the ranges of this statement are too large or too complicated"
                raise Mistake(assignment.target, message) from None
        for name in text.outputs:
            if name not in self.shapes:
                raise Mistake(name, f"no statement gives the output '{name}' a value")
        self._infer_types()

    def _check_header(self, text: Text) -> None:
        names = [*(declared.name for declared in text.inputs), *text.outputs]
        if not text.outputs:
            raise Mistake(text.name, f"'{text.name}' needs an output")
        _limit(names, MAX_PARAMETERS, "a definition", "inputs and outputs")
        _limit([a.target for a in text.assignments], MAX_STATEMENTS, "a definition", "statements")
        _distinct(names)
        for name in names:
            if name in self.sizes:
                raise Mistake(name, f"'{name}' names both a size and a tensor")
            if name.startswith("pxl_") or (name in _CALL_OPTIONS and name in self.inputs):
                raise Mistake(name, f"the name '{name}' is reserved: choose another")

    def _declare(self, declared: Input) -> None:
        if declared.type not in TYPES:
            raise Mistake(declared.type, f"'{declared.type}' is not one of {', '.join(TYPES)}")
        _limit(declared.axes, MAX_AXES, "a tensor", "axes")
        for axis in declared.axes:
            if axis.type == "NUMBER" and not (axis.isdigit() and int(axis) <= LARGEST):
                raise Mistake(axis, "a size is a name, or a whole number under 2^31")
        self.dtypes[str(declared.name)] = TYPES[declared.type]
        self.shapes[str(declared.name)] = tuple(
            Formula.of(int(axis)) if axis.isdigit() else Formula.size(axis)
            for axis in declared.axes
        )

    def _add(self, assignment: Assignment) -> None:
        target, indices = str(assignment.target), tuple(map(str, assignment.indices))
        reduction, _, mark = assignment.operator.partition("=")
        fresh = bool(mark) or not reduction
        self._check_target(assignment, fresh)
        value = self._resolve(assignment.value)
        places = {str(index): Place.of(index) for index in assignment.indices}
        for node in value.walk():
            if node.kind == "index" and node.text not in places:
                places[node.text] = node.place
        for bound in assignment.bounds:
            places.setdefault(self._index(bound.name), Place.of(bound.name))
        if len(places) > MAX_INDICES:
            raise Mistake(assignment.target, f"a statement may have {MAX_INDICES} indices")
        if not reduction and (extra := [index for index in places if index not in indices]):
            raise Mistake(
                places[extra[0]],
                f"'{extra[0]}' is not an input, a size, or an index of the left side. "
                "To reduce over it, write +=!, *=!, min=! or max=!",
            )

        subscripts = list(self._subscripts(value, conditional=False))
        if target in self.shapes:
            left = tuple(Node("index", index, places[index]) for index in indices)
            written = Node("read", target, Place.of(assignment.target), left)
            subscripts += self._subscripts(self._check_axes(written), conditional=False)
        _distinct([bound.name for bound in assignment.bounds])
        given = {str(bound.name): self._range(bound) for bound in assignment.bounds}
        ranges, safe = infer(places, given, subscripts, self.requirements)
        ranges = {index: ranges[index] for index in places}
        statement = Statement(target, indices, reduction, fresh, value, ranges, safe)
        for read in statement.reads:
            if read.text == target and not statement.is_pointwise(read):
                raise Mistake(
                    read.place,
                    f"a statement can only read the element of '{target}' that it writes: "
                    "give the result a new name",
                )
        self._require_32_bits(value, statement)
        if target not in self.shapes:
            self._create(statement, places)
        self.statements.append(statement)

    def _check_target(self, assignment: Assignment, fresh: bool) -> None:
        target = assignment.target
        if target in self.inputs or target in self.sizes:
            raise Mistake(target, f"'{target}' is an input or a size, and cannot be changed")
        if not fresh and target not in self.shapes:
            raise Mistake(
                assignment.operator,
                f"'{target}' has no value yet: write '{assignment.operator}!' to start from the "
                "identity",
            )
        _limit(assignment.indices, MAX_AXES, "a tensor", "axes")
        _distinct(assignment.indices)
        for index in assignment.indices:
            self._index(index)

    def _index(self, name: Token) -> str:
        if name in self.shapes or name in self.sizes:
            raise Mistake(name, f"'{name}' is a tensor or a size, so it cannot be an index")
        return str(name)

    def _range(self, bound: Bound) -> Range:
        ends = []
        for end in map(self._resolve, (bound.low, bound.high)):
            if (formula := as_formula(end)) is None or any(n.kind == "index" for n in end.walk()):
                raise Mistake(end.place, "a range can only depend on sizes and whole numbers")
            ends.append(formula)
            for node in end.walk():
                if node.text in ("/", "%"):
                    condition = f"{as_formula(node.operands[1])}!=0"
                    self.requirements.messages[condition] = f"{node.place}: this divides by zero"
        return Range(*ends)

    def _resolve(self, node: Node) -> Node:
        kind, name, count = node.kind, node.text, len(node.operands)
        node = attrs.evolve(node, operands=tuple(map(self._resolve, node.operands)))
        if kind not in ("name", "call"):
            return node
        if name in self.shapes:
            return self._check_axes(attrs.evolve(node, kind="read"))
        if kind == "name" and name not in self.outputs:
            return attrs.evolve(node, kind="size" if name in self.sizes else "index")
        if kind == "name" or (name not in TYPES and name not in FUNCTIONS):
            raise Mistake(node.place, f"'{name}' is no function, and no tensor with a value yet")
        if count != (needed := FUNCTIONS.get(name, 1)):
            raise Mistake(node.place, f"{name} takes {needed} argument{'s' * (needed > 1)}")
        return attrs.evolve(node, kind="cast" if name in TYPES else "function")

    def _check_axes(self, read: Node) -> Node:
        if (given := len(read.operands)) != (rank := len(self.shapes[read.text])):
            raise Mistake(read.place, f"'{read.text}' takes {rank} subscripts, not {given}")
        return read

    def _subscripts(self, node: Node, conditional: bool) -> Iterator[Subscript]:
        lazy = node.kind == "choice" or node.text in ("&&", "||")
        for position, operand in enumerate(node.operands):
            if node.kind == "read":
                extent = self.shapes[node.text][position]
                if subscript := affine(operand, node.text, extent, conditional):
                    yield subscript
            yield from self._subscripts(operand, conditional or (lazy and position > 0))

    def _require_32_bits(self, node: Node, statement: Statement) -> None:
        """Sizes and indices are `int32`s where they serve as values."""
        if node in statement.safe:
            return
        if node.kind in ("size", "index"):
            size = node.kind == "size"
            value = Formula.size(node.text) if size else statement.ranges[node.text].high
            message = f"'{node.text}' must be under 2^31 to serve as a value"
            if value.constant is None:
                self.requirements.messages[f"{value}<={LARGEST}"] = f"{node.place}: {message}"
        for operand in node.operands:
            self._require_32_bits(operand, statement)

    def _create(self, statement: Statement, places: dict[str, Place]) -> None:
        """Gives a new tensor its shape, and zeros in front of where its first statement starts."""
        ranges = {index: statement.ranges[index] for index in statement.indices}
        self.shapes[statement.target] = tuple(high for _, high in ranges.values())
        for index, (low, _) in ranges.items():
            message = f"'{index}' is on the left side, so it cannot be negative"
            self.requirements.natural(low, places[index], message)
        if any(low != ZERO for low, _ in ranges.values()):
            place = statement.value.place
            zero = Node("cast", "bool", place, (Node("number", "0", place),))
            whole = {index: Range(ZERO, high) for index, (_, high) in ranges.items()}
            self.statements.append(
                Statement(statement.target, statement.indices, "", True, zero, whole, set())
            )

    def _infer_types(self) -> None:
        """A tensor's type holds all that any statement gives it, so `y(i) = 0` narrows nothing."""
        for _ in range(_TYPE_ROUNDS):
            changed = None
            for statement in self.statements:
                annotate(statement.value, self.dtypes, self.types)
                dtype = self.types[statement.value].dtype
                dtype = widened(dtype) if statement.reduction in ("+", "*") else dtype
                earlier = self.dtypes.get(statement.target, dtype)
                self.dtypes[statement.target] = common([Type(earlier), Type(dtype)]).dtype
                changed = statement if self.dtypes[statement.target] != earlier else changed
            if not changed:
                break
        if changed:
            message = f"the type of '{changed.target}' keeps changing: cast its first value"
            raise Mistake(changed.value.place, message)
        for read in (read for statement in self.statements for read in statement.reads):
            for subscript in read.operands:
                if self.types[subscript].dtype.kind == "f":
                    raise Mistake(subscript.place, "a subscript must be an integer: use int32(...)")


def _limit(items: Sequence[Token], limit: int, owner: str, what: str) -> None:
    if len(items) > limit:
        raise Mistake(items[limit], f"{owner} may have {limit} {what}")


def _distinct(names: Sequence[Token]) -> None:
    for position, name in enumerate(names):
        if name in names[:position]:
            raise Mistake(name, f"'{name}' appears twice here")
