"""Finds the tasks and kernels in a source, and reads their headers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import attrs

from pxl.compiler.elements import Element, builtin
from pxl.compiler.extents import Extent, is_compiled
from pxl.compiler.frontends.c.source import Source
from pxl.compiler.frontends.c.words import TAGGED
from pxl.compiler.signature import SPLIT, WRITTEN, Parameter, Role, Signature
from pxl.compiler.tokens import Token, scan, split_commas
from pxl.errors import BuildError

MAX_PARAMETERS = 256
MAX_AXES = 16

_ROLES = {str(role): role for role in (*SPLIT, Role.WHOLE, Role.SUM, Role.MESSAGE)}
_ROLES |= {"min": Role.SUM, "max": Role.SUM}
_QUALIFIERS = {"const", "restrict", "volatile", "global", "constant", "local", "private", "struct"}
_CALL_OPTIONS = {"out", "tasks", "first_task", "local_size"}


@attrs.frozen
class Header:
    """A definition's signature, and the token indices of its first word and of its body."""

    signature: Signature
    start: int
    body: range
    checks: str = ""
    """C that fails to compile if the driver gives a macro in an extent another value."""


@attrs.frozen
class HelperText:
    span: range
    only_reads: tuple[bool, ...]
    """For each parameter, whether it points to `const` data."""


class Outline:
    """What a source defines at its top level."""

    def __init__(self, source: Source, types: Mapping[str, Element]) -> None:
        self.source = source
        self.headers: dict[str, Header] = {}
        self.unusable: dict[str, BuildError] = {}
        """Plain kernels that pxl cannot call, which need not spoil the rest of the module."""
        self.helpers: dict[str, list[HelperText]] = {}
        """The ordinary functions. Overloads share a name."""
        self.typedefs: dict[str, Sequence[Token]] = {}
        self.other_types: set[str] = set()
        """Every name that a typedef declares, even if pxl cannot tell what it stands for."""
        self.structs: set[str] = set()
        self.constants: dict[str, Sequence[Token]] = {}
        """For each, the words that declare it."""
        self.names: set[str] = set()
        """All that it may define for its own use, and some more."""
        self.types = types
        tokens, start, index = source.tokens, 0, 0
        while index < len(tokens):
            end = source.closing.get(index, index) + 1
            if index == start and (after := self._after_generator(index)):
                self.names.update(t.text for t in tokens[index:after] if t.kind == "name")
                start = end = after
            elif tokens[index].text == ";":
                self._declaration(tokens[start:index])
                start = end
            elif tokens[index].text == "{" and self._definition(start, range(index, end)):
                start = end
            index = end
        self._declaration(tokens[start:])

    def element(self, words: Sequence[Token], place: Token) -> Element:
        """The element type that `words` spell, through macros and typedefs."""
        spelled = " ".join(word.text for word in words if not _qualifies(word, "struct"))
        for _ in range(32):
            expanded = self.source.expand(words)
            name = plain_type([w.text for w in expanded if not _qualifies(w)])
            if found := self.types.get(name) or builtin(name):
                tag = "struct " if any(w.text == "struct" for w in expanded) else ""
                return attrs.evolve(found, name=spelled, c_type=tag + name)
            if name not in self.typedefs:
                break
            words = self.typedefs[name]
        raise place.error(
            f"'{place.text}' has the type '{spelled}', which pxl does not know. Use a scalar or "
            "vector type, or give a record's dtype in Module(..., types={name: dtype})"
        )

    def extent(self, words: Sequence[Token], place: Token) -> Extent:
        if not (tokens := self.source.expand(words)):
            raise place.error(f"'{place.text}' needs an extent, as in {place.text}[N]")
        extent = Extent.parse(tokens)
        if name := min(extent.names & self.constants.keys(), default=None):
            raise place.error(
                f"the extent {name} is also a constant of this module, which pxl cannot evaluate: "
                f"use '#define {name}', or another name"
            )
        return extent

    def _after_generator(self, index: int) -> int | None:
        """Where a macro that expands to whole definitions ends: it is no part of the next."""
        macro = self.source.macro_at(index)
        if not macro or not macro.body or macro.body[-1].text not in ("}", ";"):
            return None
        called = macro.parameters is not None and self.source.text_at(index + 1) == "("
        return (self.source.closing[index + 1] if called else index) + 1

    def _declaration(self, tokens: Sequence[Token]) -> None:
        texts = [token.text for token in tokens]
        if "enum" in texts[:2]:
            pairs = itertools.pairwise(texts)
            names = [name for mark, name in pairs if mark in ("{", ",")]
            self.constants |= {name: list(scan(f"int {name}")) for name in names}
        elif "=" in texts[1:]:
            end = texts.index("=", 1)
            self.constants[texts[min(end, [*texts, "["].index("[", 1)) - 1]] = tokens[:end]
        self.names.update(token.text for token in tokens if token.kind == "name")
        if texts[:1] == ["typedef"]:
            self.typedefs[texts[-1]] = tokens[1:-1]
            self.other_types.update(_declared_names(texts))
        elif texts[:1] == ["struct"]:
            self.structs.update(texts[1:2])
        elif (texts[:1] == ["task"] and "(" in texts[:3]) or texts[:2] == ["team", "task"]:
            raise tokens[0].error(
                "a task needs a name, parameters in brackets and a body in braces"
            )

    def _definition(self, start: int, body: range) -> bool:
        """Takes note of the function whose body this is. False if it is no function's body."""
        source, index = self.source, start
        words: list[int] = []  # of the header, less its attributes and what is in brackets
        while index < body.start:
            if source.text_at(index) == "__attribute__":
                index = source.closing.get(index + 1, index)
            else:
                words.append(index)
            index = source.closing.get(index, index) + 1
        if len(words) < 2 or source.text_at(words[-1]) != "(":
            return len(words) > 64  # no declaration is so long, and going over it again is slow
        name = source.tokens[words[-2]]
        if len(renamed := source.expand([name])) == 1:
            name = renamed[0]
        before = [source.text_at(word) for word in words[:-2]]
        items = split_commas(source.tokens, source.closing, words[-1])
        items = [item for item in items if [source.text_at(i) for i in item] != ["void"]]
        if len(items) > MAX_PARAMETERS or not all(items):
            raise name.error(f"'{name.text}' has an empty parameter, or over {MAX_PARAMETERS}")
        if before[-1:] == ["task"]:
            team = before[-2:] == ["team", "task"]
            signature = self._task(name, items, "team task" if team else "task")
            first = words[-4 if team else -3]
            self._add(name, Header(signature, first, body, self._macro_checks(items)))
        elif before[-2:] == ["task", "void"]:
            raise name.error(f"a task has no return type: write 'task {name.text}(...)'")
        elif {"kernel", "__kernel"} & {
            token.text
            for word in words[-8:-2]
            if source.text_at(word + 1) != "("  # `words` leaves out a macro's arguments
            for token in source.expand([source.tokens[word]])
        }:
            try:
                parameters = tuple(self._kernel_parameter(item) for item in items)
            except BuildError as error:
                self.unusable[name.text] = error
            else:
                self._add(name, Header(Signature(name.text, parameters, "kernel"), start, body))
        else:
            reads = tuple("const" in self._qualifiers(self._spelled_out(item)) for item in items)
            self.helpers.setdefault(name.text, []).append(
                HelperText(range(start, body.stop), reads)
            )
            self.names.add(name.text)
        return True

    def _macro_checks(self, items: list[range]) -> str:
        """An `#if` can ask about the device, and then pxl has only guessed at the branch."""
        checks = {}
        for index in itertools.chain(*items):
            token = self.source.tokens[index]
            words = self.source.expand([token]) if self.source.macro_at(index) else []
            if words and all(word.kind != "name" for word in words):
                value = " ".join(word.text for word in words)
                checks[token.text] = (
                    f'_Static_assert(({token.text}) == ({value}), "the extent {token.text} must '
                    'not depend on the device: set it with defines=");'
                )
        return " ".join(checks.values())

    def _add(self, name: Token, header: Header) -> None:
        if name.kind != "name":
            raise name.error(f"'{name.text}' cannot name a function")
        if earlier := self.headers.get(name.text):
            first = self.source.tokens[earlier.start]
            raise name.error(f"'{name.text}' is already defined at {first.file}:{first.line}")
        self.headers[name.text] = header

    def _task(self, name: Token, items: list[range], kind: str) -> Signature:
        parameters = tuple(self._task_parameter(item) for item in items)
        taken = {n for p in parameters for extent in p.extents for n in extent.names}
        for parameter, item in zip(parameters, items, strict=True):
            place = self.source.tokens[item.start]
            if parameter.name in taken:
                raise place.error(
                    f"'{parameter.name}' names two things in this header. (An extent needs no "
                    "parameter: the body can use it as it is.)"
                )
            if parameter.name in _CALL_OPTIONS or parameter.name.lower().startswith("pxl_"):
                raise place.error(f"the name '{parameter.name}' is reserved: choose another")
            taken.add(parameter.name)
        return Signature(name.text, parameters, kind)

    def _task_parameter(self, item: range) -> Parameter:
        source = self.source
        role = _ROLES.get(source.text_at(item.start), Role.SCALAR)
        axis = next((i for i in item if source.text_at(i) == "["), item.stop)
        words = source.tokens[item.start + (role is not Role.SCALAR) : axis]
        if len(words) < 2 or words[-1].kind != "name":
            raise source.tokens[item.start].error("expected a parameter such as 'in float x[N]'")
        name, stars = words[-1], sum(word.text == "*" for word in words)
        extents: list[Extent] = []
        while axis < item.stop:
            if source.text_at(axis) != "[" or len(extents) == MAX_AXES:
                raise name.error(f"expected up to {MAX_AXES} extents in [] after '{name.text}'")
            extents.append(self.extent(source.tokens[axis + 1 : source.closing[axis]], name))
            axis = source.closing[axis] + 1
        if role is Role.SCALAR and (stars or extents):
            raise name.error(f"the array '{name.text}' needs a role: in, out, inout, whole or sum")
        element = self.element([word for word in words[:-1] if word.text != "*"], name)
        how = source.text_at(item.start) if role is Role.SUM else "sum"
        parameter = Parameter(name.text, role, element, tuple(extents), combination=how)
        if role is Role.MESSAGE and extents:
            raise name.error(f"the message '{name.text}' must be one value; use a record for more")
        if stars != (role in WRITTEN and not extents):
            advice = " or give its extents" if not extents and role is not Role.MESSAGE else ""
            raise name.error(f"write '{parameter}'{advice}")
        if role is Role.SUM and (element.dtype.kind not in "iuf" or element.lanes > 1):
            raise name.error(f"the sum '{name.text}' must have an integer or real scalar type")
        for extent in extents if role is Role.SUM else extents[1:]:
            if late := sorted(n for n in extent.names if not is_compiled(n)):
                raise name.error(
                    f"'{late[0]}' is lower-case, so it is passed at run time, which only the first "
                    f"axis of an array other than a sum allows: write '{late[0].upper()}'"
                )
        return parameter

    def _spelled_out(self, item: range) -> list[Token]:
        """A parameter's tokens, with a typedef of a pointer replaced by what it stands for."""
        tokens = self.source.expand(self.source.tokens[item.start : item.stop])
        for position, token in enumerate(tokens[:-1]):
            for meaning in self._meanings(token):
                if any(word.text == "*" for word in meaning):
                    # What stood before it qualifies the pointer, and says nothing of the data.
                    return [*meaning, *tokens[position + 1 :]]
        return tokens

    def _meanings(self, word: Token) -> Iterator[list[Token]]:
        """What a typedef stands for, then what the typedef within that stands for, and so on."""
        words = [word]
        for _ in range(32):
            if not (name := next((w.text for w in words if w.text in self.typedefs), None)):
                return
            yield (words := self.source.expand(self.typedefs[name]))

    def _qualifiers(self, tokens: Sequence[Token]) -> set[str]:
        """Those of the data that a parameter points to, including any in a typedef."""
        words = list(itertools.takewhile(lambda word: word.text not in ("*", "["), tokens[:-1]))
        hidden = [w for word in words for meaning in self._meanings(word) for w in meaning]
        return {word.text.strip("_") for word in [*words, *hidden] if _qualifies(word)}

    def _kernel_parameter(self, item: range) -> Parameter:
        tokens = self._spelled_out(item)
        texts = [token.text for token in tokens]
        end = min(
            (texts.index(t) for t in ("[", "__attribute__") if t in texts), default=len(texts)
        )
        if end < 2:
            raise self.source.tokens[item.start].error("expected a parameter's type and name")
        name = tokens[end - 1]
        star = texts.index("*") if "*" in texts else end - 1
        element = self.element(tokens[:star], name)
        if "*" not in texts and "[" not in texts:
            return Parameter(name.text, Role.SCALAR, element)
        marks = self._qualifiers(tokens[: star + 1])
        role = Role.WHOLE if marks & {"const", "constant"} else Role.MUTABLE
        return Parameter(
            name.text, Role.LOCAL if "local" in marks else role, element, any_shape=True
        )


def _declared_names(texts: Sequence[str]) -> Iterator[str]:
    depth = 0
    for text, after in itertools.pairwise([*texts[1:], ","]):
        depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        is_last = after in (",", "[", "__attribute__")
        if is_last and not depth and text.isidentifier() and text not in TAGGED:
            yield text


def _qualifies(word: Token, but: str = "") -> bool:
    return word.text.strip("_") in _QUALIFIERS and word.text != but


def plain_type(words: list[str]) -> str:
    """`unsigned long int` as `ulong`, and so on."""
    rest = [word for word in words if word not in ("signed", "unsigned")]
    if len(rest) == 2 and rest[1] == "int":
        del rest[1]
    return "u" * ("unsigned" in words) + " ".join(rest or ["int"] * len(words))
