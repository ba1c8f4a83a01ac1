"""Reads a task's body: where it uses pxl's forms and its arrays, and whether that is allowed."""

from __future__ import annotations

import re

import attrs

from pxl.compiler.forms import COMBINATIONS
from pxl.errors import BuildError
from pxl.functions.additions import Addition, read_addition
from pxl.functions.extents import Extent, is_compiled
from pxl.functions.headers import Header, Outline
from pxl.functions.signature import Parameter, Role
from pxl.functions.source import ADDRESS, PASTE
from pxl.functions.statements import (
    first_exit,
    follows_name,
    is_addressed,
    is_assigned,
    may_be_declared,
    statement_end,
)
from pxl.functions.tokens import Token, split_commas

_TEAM_FORMS = {*COMBINATIONS, "pxl_each", "pxl_once", "pxl_scratch"}
_ARITIES = {**COMBINATIONS, "pxl_each": 2, "pxl_add": 2, "pxl_emit": 2, "pxl_fail": 1}
FORMS = {*_TEAM_FORMS, *_ARITIES, "pxl_task"}
_WORK_ITEM_FUNCTIONS = frozenset(
    "get_global_id get_global_size get_local_id get_local_size get_group_id get_num_groups "
    "barrier work_group_barrier".split()
)
_NOT_CALLS = {"if", "while", "for", "switch", "return", "sizeof"}
_CHEAP_CALLS = {"if", "pxl_add", "min", "max", "clamp", "fmin", "fmax", "fabs", "floor", "isnan"}
_SHORT_TOKENS = 64
_PUT_IN_BLOCK = "so the answer would depend on the team's size: put it in pxl_once or pxl_each"


@attrs.frozen
class Form:
    """One use of a `pxl_*` form. All positions are token indices."""

    name: str
    span: range
    arguments: list[range]
    statement: range | None = None
    """What `pxl_each` or `pxl_once` runs, which makes the form a block."""


@attrs.frozen
class Use:
    """One element of an array, as in `x[i][j]` or `*y`."""

    array: Parameter
    span: range
    subscripts: list[range]
    assigned: bool
    dealer: Form | None
    """The `pxl_each` whose index is its one subscript, unless a macro might take its address."""


class Body:
    """The facts about a task's body that lowering needs. Raises `BuildError` for misuse."""

    def __init__(self, outline: Outline, header: Header) -> None:
        self._outline = outline
        self._source = source = outline.source
        self._team = header.signature.kind == "team task"
        self._parameters = {p.name: p for p in header.signature.parameters}
        self._aliases: set[str] = set()  # pointers into arrays that the team writes
        self._shadowed: set[str] = set()  # arrays whose names the body may give to something else
        self._block: Form | None = None
        self._target = range(0)  # the first argument of the latest pxl_add or pxl_emit
        self._calls: list[tuple[int, int]] = []  # the open brackets, and the commas seen in each
        self.span = header.body
        self.forms: dict[int, Form] = {}
        self.uses: dict[int, Use] = {}
        self.additions: dict[int, Addition] = {}
        """What each `pxl_add` to a sum does, under the same key as its form."""
        self.scratch: list[Parameter] = []
        self.widths: list[Extent | None] = []
        """How many iterations each `pxl_each` has, where that follows from the extents."""
        self.escaped: set[str] = set()
        """Arrays that are reached in ways other than `uses`: through pointers or macros."""
        self.shared: set[str] = set()
        """Written arrays of which one member may touch another's elements."""
        self.read_between_blocks = False
        self.adds_to_rows = False

        words = {source.text_at(index) for index in self.span}
        hidden = source.names_behind(words)
        channels = {p.name for p in header.signature.having(Role.SUM, Role.MESSAGE)}
        if name := min(hidden & (FORMS | channels), default=None):
            raise self._token(header.start).error(f"{name} must be in the body, not in a macro")
        text = source.text[self._token(self.span[0]).offset : self._token(self.span[-1]).offset]
        if re.search(r"^\s*#\s*if", text, re.MULTILINE):  # the driver may take another branch
            hidden |= set(re.findall(r"\w+", text))
        self.names, self._macros_take_addresses = words | hidden, ADDRESS in hidden
        for index in self.span:
            self._visit(index)
        self.escaped |= self._parameters.keys() & (self._parameters if PASTE in hidden else hidden)
        self.escaped |= self._shadowed
        self.uses = {at: u for at, u in self.uses.items() if u.array.name not in self._shadowed}
        self.shared |= {name for name in self.escaped if self._is_written(name)}
        self.read_between_blocks |= bool(self.shared & self.escaped)

    def _token(self, index: int) -> Token:
        return self._source.tokens[index]

    def _is_written(self, name: str) -> bool:
        return self._parameters[name].role in (Role.OUT, Role.INOUT, Role.LOCAL)

    def _visit(self, index: int) -> None:
        text = self._source.text_at(index)
        if self._block and index not in self._block.span:
            self._block = None
        if text in ("(", "[", "{"):
            self._calls.append((index, 0))
        elif text in (")", "]", "}"):
            self._calls.pop()
        elif text == ",":
            self._calls[-1] = (self._calls[-1][0], self._calls[-1][1] + 1)
        elif self._source.text_at(index - 1) in (".", "->"):
            pass
        elif text in FORMS and text != "pxl_task":
            self._form(index)
        elif text in self._parameters or text in self._aliases:
            self._mention(index)
        elif text in _WORK_ITEM_FUNCTIONS and self._source.text_at(index + 1) == "(":
            raise self._token(index).error(
                f"{text} would make the answer depend on how pxl launches the tasks: use "
                "pxl_task and the team forms, or write a plain kernel"
            )
        elif self._team and not self._block and (macro := self._source.macro_at(index)):
            names = macro.assigned.intersection(self._parameters).difference(macro.parameters or ())
            if name := min(filter(self._is_written, names), default=None):
                raise self._unguarded(index, name)

    def _unguarded(self, index: int, name: str) -> BuildError:
        return self._token(index).error(f"every member would write '{name}' here, {_PUT_IN_BLOCK}")

    def _form(self, index: int) -> None:
        source, token = self._source, self._token(index)
        name, arguments, end = token.text, [], index + 1
        if name in _TEAM_FORMS and not self._team:
            raise token.error(f"{name} needs a team: write 'team task'")
        if name in _TEAM_FORMS and self._block:
            raise token.error(
                f"{name} cannot be inside {self._block.name}: move it after the block, or use a "
                "plain loop"
            )
        if name in ("pxl_add", "pxl_emit") and self._team and not self._block:
            raise token.error(f"every member would run this {name}, {_PUT_IN_BLOCK}")
        if name != "pxl_once":
            if source.text_at(end) == "(":
                arguments, end = (
                    split_commas(source.tokens, source.closing, end),
                    source.closing[end] + 1,
                )
            needed = _ARITIES.get(name, max(len(arguments), 3))
            if len(arguments) != needed or not all(arguments):
                raise token.error(f"{name} takes {needed} argument{'s' * (needed > 1)}")
        form = Form(name, range(index, end), arguments)
        if name in ("pxl_each", "pxl_once"):
            form = self._open_block(form)
        elif name == "pxl_scratch":
            self._declare_scratch(form)
        elif name in ("pxl_add", "pxl_emit"):
            self._check_target(form)
        self.forms[index] = form

    def target(self, form: Form) -> Parameter | None:
        """The parameter that a `pxl_add` or `pxl_emit` names, unless it goes through a pointer."""
        named = [self._parameters.get(self._source.text_at(i)) for i in form.arguments[0]]
        places = [p for p in named if p and p.role not in (Role.IN, Role.WHOLE, Role.SCALAR)]
        sums = [place for place in places if place.role is Role.SUM]
        if len(sums) > 1 or (sums and places[0].role is not Role.SUM):
            raise self._token(form.span.start).error(
                f"the sum '{sums[0].name}' needs a pxl_add of its own, as in "
                f"pxl_add(&{sums[0].name}[i], value)"
            )
        return places[0] if places else None

    @property
    def may_miss_a_sum(self) -> bool:
        """Whether the index of some sum has to be checked."""
        return not all(addition.is_inside for addition in self.additions.values())

    @property
    def is_light(self) -> bool:
        """Whether a task is a few operations, with no loop and no costly function."""
        source = self._source
        called = {
            source.text_at(i)
            for i in self.span
            if follows_name(source, i + 1) and source.text_at(i + 1) == "("
        }
        return len(self.span) <= _SHORT_TOKENS and called <= _CHEAP_CALLS

    def is_short(self, block: Form) -> bool:
        """Whether the statement of a `pxl_each` is simple enough to be unrolled."""
        assert block.statement
        words = {self._source.text_at(index) for index in block.statement}
        return len(block.statement) <= _SHORT_TOKENS and not words & {"for", "while", "do"}

    def _check_target(self, form: Form) -> None:
        token, target = self._token(form.span.start), self.target(form)
        self._target = form.arguments[0]
        if (form.name == "pxl_emit") != (target is not None and target.role is Role.MESSAGE):
            raise token.error("a message goes with pxl_emit(name, value), and nothing else does")
        if target and target.role is Role.SUM:
            self.additions[form.span.start] = read_addition(self._source, target, *form.arguments)
        elif form.name == "pxl_add":
            self.adds_to_rows = True
            if self._team and target and (target.element.size < 4 or target.element.lanes > 1):
                raise token.error(
                    f"a team can only add to scalars of 32 or 64 bits, not '{target}'"
                )

    def _open_block(self, form: Form) -> Form:
        source = self._source
        statement = range(form.span.stop, statement_end(source, form.span.stop, self.span[-1]))
        if form.arguments:
            variable = self._token(form.arguments[0].start)
            if len(form.arguments[0]) > 1 or variable.kind != "name":
                raise variable.error("pxl_each declares its index: write pxl_each(i, n)")
            try:
                self.widths.append(self._outline.extent(form.arguments[1], variable))
            except BuildError:
                self.widths.append(None)
            counted = {source.text_at(i) for i in form.arguments[1]} & self._parameters.keys()
            for index in statement:
                if (name := source.text_at(index)) in counted and self._is_written(name):
                    raise variable.error(
                        f"one member could change '{name}' while another reads the count from "
                        "it: put the count in a variable first"
                    )
                here = range(index, index + 1)
                if source.text_at(index) == variable.text and is_assigned(source, here):
                    raise self._token(index).error(
                        f"'{variable.text}' belongs to pxl_each, and cannot be changed or "
                        "declared again"
                    )
        if (leaving := first_exit(source, statement)) is not None:
            raise self._token(leaving).error(
                f"'{source.text_at(leaving)}' would take only one member out of {form.name}: use "
                "'continue', or set a flag and combine it with pxl_max after the block"
            )
        self._block = Form(
            form.name, range(form.span.start, statement.stop), form.arguments, statement
        )
        return self._block

    def _declare_scratch(self, form: Form) -> None:
        kind, name, *sizes = form.arguments
        place = self._token(name.start)
        if len(self._calls) > 1 or self.widths:
            raise place.error("pxl_scratch belongs at the top of the body")
        if len(name) > 1 or place.kind != "name" or place.text in self._parameters:
            raise place.error("pxl_scratch needs a new name, as in pxl_scratch(float, tile, N)")
        element = self._outline.element([self._token(index) for index in kind], place)
        extents = tuple(self._outline.extent(size, place) for size in sizes)
        if not all(is_compiled(n) for extent in extents for n in extent.names):
            raise place.error(
                f"the size of '{place.text}' must be compiled in: use upper-case extents"
            )
        self.scratch.append(Parameter(place.text, Role.LOCAL, element, extents))
        self._parameters[place.text] = self.scratch[-1]
        self._target = name

    def _mention(self, index: int) -> None:
        source, token = self._source, self._token(index)
        array = self._parameters.get(token.text)
        if array and array.role is Role.LOCAL and not self._block and index in self._target:
            return  # its declaration
        if array and array.role in (Role.SUM, Role.MESSAGE) and index not in self._target:
            form = "pxl_add" if array.role is Role.SUM else "pxl_emit"
            raise token.error(f"the {array.role} '{array.name}' can only be given to {form}")
        if array and not array.extents and array.role not in (Role.OUT, Role.INOUT):
            return  # a value
        end = index + 1
        subscripts: list[range] = []
        rank = len(array.extents) if array else 1
        while source.text_at(end) == "[" and len(subscripts) < max(rank, 1):
            subscripts.append(range(end + 1, source.closing[end]))
            end = source.closing[end] + 1
        starred = not subscripts and source.text_at(index - 1) == "*"
        arrow = not subscripts and source.text_at(end) == "->"
        span = range(index - starred, end)
        complete = len(subscripts) == max(rank, 1) or (rank == 0 and (starred or arrow))
        is_pointer = not complete or (
            is_addressed(source, span.start) and index not in self._target
        )
        declared = array is None and starred and self._token(index - 2).kind == "name"
        reaches = bool(subscripts) or starred or arrow
        assigned = reaches and not declared and is_assigned(source, span)
        dealer = self._block if self._is_own(subscripts) else None
        if array and complete and not arrow and all(subscripts):
            self.uses[span.start] = Use(
                array, span, subscripts, assigned, None if self._in_macro(span) else dealer
            )
        if array and (
            is_pointer or arrow or (self._macros_take_addresses and self._in_macro(span))
        ):
            self.escaped.add(array.name)
        if array and may_be_declared(source, index, self._calls[-1][0]):
            self._shadowed.add(array.name)
        if array and not self._is_written(array.name):
            return
        if array and self._assigned_by_macro():
            self.escaped.add(array.name)
            assigned = True
        if self._team and not self._block:
            is_value = declared or (starred and rank == 1 and not is_addressed(source, span.start))
            if assigned or (is_pointer and not is_value and self._lends_for_writing(span)):
                raise self._unguarded(index, token.text)
            self.read_between_blocks = True
        if array and not dealer:
            self.shared.add(array.name)

    def _is_own(self, subscripts: list[range]) -> bool:
        """pxl_each always deals index i to the same member, so `y[i]` is nobody else's business."""
        if not (self._block and self._block.arguments) or list(map(len, subscripts)) != [1]:
            return False
        text_at = self._source.text_at
        return text_at(subscripts[0].start) == text_at(self._block.arguments[0].start)

    def _in_macro(self, span: range) -> bool:
        before = [span.start - 1, *(opening - 1 for opening, _ in self._calls)]
        return any(self._source.macro_at(index) for index in before)

    def _assigned_by_macro(self) -> bool:
        """Whether this place is an argument that a macro assigns to."""
        opening, position = self._calls[-1]
        macro = self._source.macro_at(opening - 1) if self._source.text_at(opening) == "(" else None
        parameter = (macro.parameters or ())[position : position + 1] if macro else ()
        return macro is not None and not macro.assigned.isdisjoint(parameter)

    def _lends_for_writing(self, span: range) -> bool:
        """Follows a pointer into a written array: to a variable, a function or an assignment."""
        source = self._source
        if source.text_at(span.start - 1) == ")" and is_assigned(source, span):
            return True  # through a cast
        for opening, position in reversed(self._calls):
            if source.text_at(opening) != "(":
                break
            callee = source.text_at(opening - 1)
            if not follows_name(source, opening):
                group = range(opening - (callee == "*"), source.closing[opening] + 1)
                if is_assigned(source, group):
                    return True
                if callee == "*" and not is_addressed(source, group.start):
                    return False  # only read
            elif callee not in _NOT_CALLS:
                constant = self._outline.helpers.get(callee, [])[position : position + 1]
                return not (any(constant) or callee.startswith(("vload", "prefetch")))
        for before in range(span.start, max(span.start - 32, self.span.start), -1):
            if source.text_at(before) in (";", "{", "}"):
                break
            if source.text_at(before) == "=" and self._token(before - 1).kind == "name":
                self._aliases.add(source.text_at(before - 1))
                break
        return False
