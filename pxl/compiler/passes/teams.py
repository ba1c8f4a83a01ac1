"""Refuses a team task whose answer would depend on how many members the team has.

Each member has its own local variables. One that a block assigns to is that member's own from then
on, until a combination or a new value replaces it. Such a value must not reach memory, and must not
decide whether the team comes to a block or a combination. Where the walk cannot tell, as when a
variable's address is taken, it lets the code be.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import NamedTuple

from pxl.compiler import ir, trees, types
from pxl.compiler.polynomials import TooComplex

_MAX_STEPS = 100_000


class _Spread(enum.IntEnum):
    SAME = 0  # whatever the team
    UNKNOWN = 1
    FIRST = 2  # set by a pxl_once, and so only good in another
    OWN = 3


class _Value(NamedTuple):
    spread: _Spread = _Spread.SAME
    source: str = ""
    """The variable that made it so."""
    start: str = ""
    """A number other than zero that every member has, or has started a total from."""


_SAME, _UNKNOWN = _Value(), _Value(_Spread.UNKNOWN)


def check_teams(body: ir.Block) -> None:
    """Raises `BuildError`, with what to write instead."""
    with contextlib.suppress(TooComplex):
        _Walk().on(body)


class _Walk:
    def __init__(self) -> None:
        self._values: dict[ir.Variable, _Value] = {}
        self._replaced: dict[ir.Variable, _Value] = {}
        """What the innermost branch has changed, as it was before."""
        self._block: ir.Each | ir.Once | None = None
        self._control = _SAME
        """What decides whether the walk's place is reached."""
        self._jumped: dict[object, _Value] = {}
        """What has decided on the jumps that could have passed over this place."""
        self._steps = 0

    def on(self, node: ir.Node | None) -> _Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooComplex
        match node:
            case None:
                pass
            case ir.Literal(text, value):
                return _Value(start=text) if value else _SAME
            case ir.Name(variable):
                known = self._values.get(variable, _SAME)
                is_own_once = known.spread is _Spread.FIRST and isinstance(self._block, ir.Once)
                return _SAME if is_own_once else known
            case ir.Declare(variable, value):
                self._set(variable, self.on(value))
            case ir.Assign():
                return self._assign(node)
            case ir.Address(place) if (
                lent := trees.root(place)
            ) and lent.storage is ir.Storage.LOCAL:
                self._set(lent, _UNKNOWN)
                return _UNKNOWN
            case ir.Call() | ir.Opaque(is_inert=False):
                for part in node.children:  # an array is lent by its name alone
                    if isinstance(part, ir.Name) and (
                        _is_array(part) or isinstance(node, ir.Opaque)
                    ):
                        self._set(part.variable, _UNKNOWN)
                return _worst([self.on(part) for part in node.children])
            case ir.Opaque():
                pass
            case ir.Combine():
                self._combine(node)
            case ir.Add() | ir.Emit():
                values = [self.on(part) for part in node.children]
                _check(
                    _worst([*values, self._reach]), node, f"this pxl_{type(node).__name__.lower()}"
                )
            case ir.Fail() if not isinstance(self._block, ir.Each):
                _check(self._reach, node, "whether the task fails")
            case ir.Goto():
                raise TooComplex
            case ir.Region(label, body):
                with self._catching(label):
                    self.on(body)
            case ir.If(test, one, other) | ir.Operation("?", (test, one, other)):
                return self._branches(self.on(test), [one, other])
            case ir.Operation("&&" | "||", (test, one)):
                return self._branches(self.on(test), [one, None])
            case ir.Switch(value, _, cases):
                with self._catching("break"):
                    self._branches(self.on(value), [*cases, None])
            case ir.Loop():
                self._loop(node)
            case ir.Each() | ir.Once():
                self._enter(node)
            case ir.Jump(label) | ir.Leave(label):
                self._jumped[label] = self._reach
            case _:
                return _worst([self.on(child) for child in node.children])
        return _SAME

    @property
    def _reach(self) -> _Value:
        return _worst([self._control, *self._jumped.values()])

    def _set(self, variable: ir.Variable, value: _Value) -> None:
        self._replaced.setdefault(variable, self._values.get(variable, _SAME))
        self._values[variable] = value

    @contextlib.contextmanager
    def _branch(self, ends: list[dict[ir.Variable, _Value]]) -> Iterator[None]:
        """Undoes what is set within, and adds that to `ends`."""
        outer, self._replaced = self._replaced, {}
        yield
        ends.append({variable: self._values[variable] for variable in self._replaced})
        self._values |= self._replaced
        self._replaced = outer

    def _merge(self, ends: list[dict[ir.Variable, _Value]]) -> None:
        changes: dict[ir.Variable, list[_Value]] = {}
        for end in ends:
            for variable, value in end.items():
                changes.setdefault(variable, []).append(value)
        for variable, values in changes.items():
            before = self._values.get(variable, _SAME)
            kept = [before] if len(values) < len(ends) else []
            self._set(variable, _merged(before, [*kept, *values]))

    def _assign(self, node: ir.Assign) -> _Value:
        variable, value = trees.root(node.target), self.on(node.value)
        is_whole = isinstance(node.target, ir.Name)
        old = self.on(node.target) if node.operator or not is_whole else _SAME
        new = _worst([value, old, self._reach])
        if variable and variable.storage is ir.Storage.SHARED:
            _check(new, node, f"what is stored in '{variable.name}'")
        elif variable and (is_whole or not _is_pointer(variable.type)):
            if is_whole and node.operator in ("", "+", "-"):
                new = new._replace(start=old.start if node.operator else value.start)
            self._set(variable, new)
        return new

    def _combine(self, node: ir.Combine) -> None:
        values = [self.on(operand) for operand in node.operands]
        start = values[0].start
        _check(self._reach, node, f"whether a member comes to this pxl_{node.how}")
        if node.how == "sum" and start:
            raise node.at.error(
                f"every member would add its own {start} to this pxl_sum, so the answer would "
                f"depend on the team's size: start from 0, and add {start} to the result"
            )

    def _branches(self, test: _Value, branches: list[ir.Node | None]) -> _Value:
        outer, ends, values = self._control, list[dict[ir.Variable, _Value]](), [test]
        self._control = _worst([outer, test])
        for branch in branches:
            with self._branch(ends):
                values.append(self.on(branch))
        self._merge(ends)
        self._control = outer
        return _worst(values)

    def _loop(self, node: ir.Loop) -> None:
        for part in node.start:
            self.on(part)
        outer = self._control
        with self._catching("break"):
            for _ in range(2):  # the second time with what the first has left
                self._control = _worst([self._control, self.on(node.condition)])
                ends: list[dict[ir.Variable, _Value]] = [{}]
                with self._branch(ends):
                    with self._catching("continue"):
                        self.on(node.body)
                    self.on(node.step)
                self._merge(ends)
        self._control = outer

    def _enter(self, node: ir.Each | ir.Once) -> None:
        form = "pxl_each" if isinstance(node, ir.Each) else "pxl_once"
        _check(self._reach, node, f"whether a member comes to this {form}")
        inner = {each.variable for each in node.body.walk() if isinstance(each, ir.Declare)}
        assigned = {v for v in trees.changed(node.body) - inner if v.storage is ir.Storage.LOCAL}
        unknown = _set_in_parts(node.body)
        before = {variable: self._values.get(variable, _SAME) for variable in assigned}
        if isinstance(node, ir.Each):
            _check(self.on(node.count), node, "the count of this pxl_each")
            for variable in assigned:  # an iteration sees what its member's last one left
                start = before[variable].start
                own = _Value(_Spread.OWN, variable.name, start)
                self._set(variable, _UNKNOWN if variable in unknown else own)
        self._block = node
        with self._catching("continue"):
            self.on(node.body)
        self._block = None
        for variable in assigned:
            end = self._values.get(variable, _SAME)
            if variable in unknown:
                self._set(variable, _UNKNOWN)
            elif isinstance(node, ir.Each) or end.spread is _Spread.OWN:
                start = end.start if end.start == before[variable].start else ""
                self._set(variable, _Value(_Spread.OWN, variable.name, start))
            else:
                self._set(variable, _Value(_Spread.FIRST, variable.name))

    @contextlib.contextmanager
    def _catching(self, label: object) -> Iterator[None]:
        outer = self._jumped.get(label, _SAME)
        yield
        self._jumped[label] = outer


def _is_pointer(kind: types.Type) -> bool:
    return isinstance(kind, types.Array) and kind.length is None


def _is_array(node: ir.Node) -> bool:
    is_local = isinstance(node, ir.Name) and node.variable.storage is ir.Storage.LOCAL
    return is_local and isinstance(node.type, types.Array) and not _is_pointer(node.type)


def _worst(values: list[_Value]) -> _Value:
    return max(values, key=lambda value: value.spread, default=_SAME)._replace(start="")


def _merged(before: _Value, values: list[_Value]) -> _Value:
    worst = max(values, key=lambda value: value.spread)
    # A later use may well be under the same condition as the new value was.
    if before.spread >= _Spread.FIRST and any(value.spread < _Spread.FIRST for value in values):
        worst = _UNKNOWN
    is_same_start = all(value.start == worst.start for value in values)
    return worst if is_same_start else worst._replace(start="")


def _set_in_parts(body: ir.Block) -> set[ir.Variable | None]:
    """The variables that may get a whole new value without any one assignment showing it."""
    found = {trees.root(node.place) for node in body.walk() if isinstance(node, ir.Address)}
    for node in body.walk():
        if isinstance(node, ir.Assign) and not (node.operator or isinstance(node.target, ir.Name)):
            if (variable := trees.root(node.target)) not in trees.mentioned(node.value):
                found.add(variable)
        elif isinstance(node, ir.Call):
            found |= {trees.root(argument) for argument in node.arguments if _is_array(argument)}
    return found


def _check(value: _Value, node: ir.Node, what: str) -> None:
    if value.spread is _Spread.OWN:
        remedy = (
            f"combine it first, as in '{value.source} = pxl_sum({value.source});', or declare it "
            "inside the block. A value that passes from one iteration to the next needs a "
            "plain loop"
        )
    elif value.spread is _Spread.FIRST:
        remedy = "only the member in a pxl_once has set it, so compute it outside that block"
    else:
        return
    raise node.at.error(
        f"{what} depends on '{value.source}', of which each member has its own, so the "
        f"answer would depend on the team's size: {remedy}"
    )
