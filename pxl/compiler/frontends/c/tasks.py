"""Reads a module's tasks, and as much of what they use as it takes to know their types."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from pxl.compiler import builtins, ir, trees, types
from pxl.compiler.elements import builtin
from pxl.compiler.extents import is_compiled
from pxl.compiler.frontends.c.headers import Header, Outline
from pxl.compiler.frontends.c.parsing import Unreadable, verbatim
from pxl.compiler.frontends.c.reader import Reader
from pxl.compiler.frontends.c.words import FORMS, Words
from pxl.compiler.signature import Parameter, Role
from pxl.compiler.tokens import Token, scan
from pxl.compiler.types import LONG, ULONG, UNKNOWN, VOID, Type
from pxl.errors import BuildError

_MAX_CALL_DEPTH = 16  # beyond it, helpers are left to the driver
_OTHER_TYPES: dict[str, Type] = {
    "size_t": ULONG,
    "uintptr_t": ULONG,
    "ptrdiff_t": LONG,
    "intptr_t": LONG,
    "void": VOID,
    **dict.fromkeys(("sampler_t", "event_t", "atomic_int", "atomic_uint"), UNKNOWN),
}


class Tasks:
    """It is the `Surroundings` of each body, too."""

    def __init__(self, outline: Outline) -> None:
        self._outline, self._source = outline, outline.source
        self._types: dict[str, Type | None] = {}
        self._variables = {variable.name: variable for variable in (ir.TASK, ir.MEMBER)}
        self._helpers: dict[str, ir.Helper] = {}
        self._depth = 0

    def read(self, header: Header) -> ir.Task:
        """A body that cannot be read is left to the driver, unless it has forms."""
        signature, tokens = header.signature, self._source.preprocessed(header.body)
        variables = trees.variables_of(signature)
        words = Words(tokens, lambda name: name not in variables and self._is_type(name))
        scratch = []
        for kind, name, *sizes in words.scratch:
            if signature.kind != "team task":
                raise name[0].error("pxl_scratch needs a team: write 'team task'")
            if len(name) > 1 or name[0].kind != "name" or name[0].text in variables:
                raise name[0].error(
                    "pxl_scratch needs a new name, as in pxl_scratch(float, tile, N)"
                )
            scratch.append(self._scratch(kind, name[0], sizes))
            trees.declare(scratch[-1:], variables)
        try:
            body = Reader(words, variables, self).body()
        except Unreadable as error:
            if any(token.text in FORMS - {"pxl_task"} for token in tokens):
                raise error.at.error(str(error)) from None
            parts = verbatim(tokens, {**variables, ir.TASK.name: ir.TASK})
            body = trees.block(
                ir.Opaque(tuple(parts), at=ir.Position(tokens[0].file, tokens[0].line))
            )
        return ir.Task(signature, tuple(scratch), variables, body)

    def _scratch(
        self, kind: Sequence[Token], name: Token, sizes: list[Sequence[Token]]
    ) -> Parameter:
        extents = tuple(self._outline.extent(size, name) for size in sizes)
        if not all(is_compiled(n) for extent in extents for n in extent.names):
            raise name.error(
                f"the size of '{name.text}' must be compiled in: use upper-case extents"
            )
        return Parameter(name.text, Role.LOCAL, self._outline.element(kind, name), extents)

    def _is_type(self, name: str) -> bool:
        outline = self._outline
        is_own = name in outline.types or name in outline.other_types
        return is_own or name in _OTHER_TYPES or bool(builtin(name))

    def _declared_type(self, tokens: Sequence[Token]) -> Type:
        with contextlib.suppress(Unreadable, BuildError):
            words = Words([*self._source.expand(tokens), *scan(";")], self._is_type)
            return Reader(words, {}, self).declared_type()
        return UNKNOWN

    # What a `Reader` asks.

    def named_type(self, name: str) -> Type | None:
        if name not in self._types:
            outline = self._outline
            self._types[name] = _OTHER_TYPES.get(name)  # for now, in case it refers to itself
            if element := outline.types.get(name) or builtin(name):
                self._types[name] = types.of_element(element)
            elif name in outline.typedefs:
                self._types[name] = self._declared_type([*outline.typedefs[name], *scan("pxl_it")])
        return self._types[name]

    def variable(self, name: str) -> ir.Variable:
        if name not in self._variables:
            self._variables[name] = ir.Variable(
                name, builtins.constant_type(name), ir.Storage.CONSTANT
            )
            if tokens := self._outline.constants.get(name):
                self._variables[name] = ir.Variable(
                    name, self._declared_type(tokens), ir.Storage.CONSTANT
                )
        return self._variables[name]

    def helper(self, name: str) -> ir.Helper | None:
        if name not in self._helpers and (texts := self._outline.helpers.get(name)):
            self._helpers[name] = ir.Helper(texts[-1].only_reads)
            self._depth += 1
            if len(texts) == 1 and self._depth < _MAX_CALL_DEPTH:
                with contextlib.suppress(Unreadable, BuildError):
                    words = Words(self._source.preprocessed(texts[0].span), self._is_type)
                    self._helpers[name] = Reader(words, {}, self).function(texts[0].only_reads)
            self._depth -= 1
        return self._helpers.get(name)
