"""A module of OpenCL C, and the part of its text that goes to the driver with each function."""

from __future__ import annotations

import collections
import functools
import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any, Self

import attrs
import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.codegen.kernels import Surround
from pxl.compiler.elements import (
    Element,
    builtin,
    check_identifier,
    declaration,
    device_dtype,
    layout_checks,
)
from pxl.compiler.frontends.c.headers import Outline
from pxl.compiler.frontends.c.includes import check_size
from pxl.compiler.frontends.c.source import Source
from pxl.compiler.frontends.c.tasks import Tasks
from pxl.compiler.frontends.c.words import FORMS
from pxl.compiler.passes.forms import check_forms
from pxl.compiler.passes.races import check_races
from pxl.compiler.passes.teams import check_teams
from pxl.compiler.signature import Signature
from pxl.compiler.tokens import line_marker, scan
from pxl.errors import BuildError
from pxl.functions.definition import Ask, Code

FFT_FILE = "<fft>"
"""What the source of a transform is called."""

_LOOP_PRAGMA = re.compile(r"#[ \t]*pragma[ \t]+(?!OPENCL).*")


@attrs.frozen(eq=False)
class CCode(Code):
    """`text` has its headers and defines in it."""

    kind = "c"

    text: str
    types: Mapping[str, Element]
    options: tuple[str, ...]
    checked: bool
    _guessed: CCode | None = None
    """If this one is `settled`: the module as pxl read it with no driver."""
    _settings: Mapping[str, int] | None = None
    _taken: Collection[str] = ()

    @functools.cached_property
    def digest(self) -> str:
        facts = repr((self.text, sorted(self.types.items()), self.options, self.checked))
        return hashlib.sha256(facts.encode()).hexdigest()

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(Source(self.text, self._settings, self._taken), self.types)

    @functools.cached_property
    def tasks(self) -> dict[str, ir.Task]:
        """Raises `BuildError` if one misuses a form, or has an answer that depends on its team."""
        outline = self.outline
        headers = {name: h for name, h in outline.headers.items() if h.signature.kind != "kernel"}
        inside = {index for header in headers.values() for index in header.body}
        for index, token in enumerate(outline.source.tokens):
            if token.text in FORMS and index not in inside:
                raise token.error(f"{token.text} belongs in a task's body")
        with trees.deep():
            reader = Tasks(outline)
            tasks = {name: reader.read(header) for name, header in headers.items()}
            for name, task in tasks.items():
                check_forms(task)
                if task.is_team and not self.is_generated(name):
                    check_teams(task.body)
                    check_races(task.body)
        return tasks

    def task(self, name: str) -> ir.Task | None:
        return self.tasks.get(name)

    def signature(self, name: str) -> Signature:
        return self.outline.headers[name].signature

    @property
    def is_checked(self) -> bool:
        return self.checked

    def is_generated(self, name: str) -> bool:
        """A transform, or a comprehension in a saved module of version 1."""
        file = self.outline.source.tokens[self.outline.headers[name].start].file
        return file in (FFT_FILE, f"<{name.removeprefix('f_')}>") and self.asks_for_settings

    @property
    def build_options(self) -> tuple[str, ...]:
        return self.options

    @property
    def depends_on_device(self) -> bool:
        return bool(self.outline.source.asked)

    @property
    def asks_for_settings(self) -> bool:
        return any(name.startswith("PXL_") for name in self.outline.source.asked)

    def doubtful_words(self, name: str) -> Collection[str] | None:
        source, body = self.outline.source, self.outline.headers[name].body
        return None if source.is_sure(body) else source.words_within(body)

    def settled(self, settings: Mapping[str, int], ask: Ask | None) -> CCode:
        source, taken = self.outline.source, frozenset[str]()
        if ask and any(not name.startswith("PXL_") for name in source.asked):
            defines = "".join(f"#define {name} {value}\n" for name, value in settings.items())
            taken = frozenset(ask(defines + source.question(), self.options))
        if not (taken or (settings and self.asks_for_settings)):
            return self
        return CCode(self.text, self.types, self.options, self.checked, self, settings, taken)

    def surround(self, name: str) -> Surround:
        if name not in self.outline.headers:
            raise BuildError(f"'{name}' is under an #if that this device does not take")
        # The task comes after all this with its macros expanded, so they must not act again.
        macros = sorted(self.outline.source.macros) if name in self.tasks else []
        push, pop = (
            "".join(f'#pragma {verb}_macro("{m}")\n' for m in macros) for verb in ("push", "pop")
        )
        text = f"\n{push}{self._type_definitions()}{self._text_for(name)}\n{pop}"
        # With that option, pxl would take the wrong type for a literal.
        allows_vectors = not (
            self.asks_for_settings or "-cl-single-precision-constant" in self.options
        )
        return Surround(text, self.options, self.types, self.checked, allows_vectors)

    @property
    def defined_names(self) -> set[str]:
        kernels = {n for n in self.outline.headers if n not in self.tasks and self._mentions[n] > 1}
        made = self.outline.source.names_behind(self.outline.names)  # by macros
        return {*self.outline.names, *made, *self.outline.unusable, *self.types, *kernels}

    @functools.cached_property
    def _mentions(self) -> collections.Counter[str]:
        """How often each word occurs, which tells whether anything calls a kernel."""
        source = self.outline.source
        words = [token.text for token in source.tokens]
        return collections.Counter([*words, *source.names_behind(set(words))])

    def _type_definitions(self) -> str:
        """Typedefs for those of the module's `types` that its source does not define itself."""
        outline = self.outline
        own = outline.typedefs.keys() | outline.source.macros.keys() | outline.structs
        lines = [line_marker("<types>", 1)]
        known: dict[np.dtype[Any], str] = {}
        # Inner records first: a record's description holds theirs, so it is the longer.
        for name, element in sorted(self.types.items(), key=lambda pair: len(str(pair[1].dtype))):
            if name not in own:
                lines.append(f"typedef {declaration(name, element.dtype, known)};\n")
                if element.dtype.names:
                    known.setdefault(element.dtype, name)
        return "".join(lines)

    def _header_checks(self, name: str) -> str:
        """pxl reads a header without the driver's help, so the driver confirms it."""
        outline = (self._guessed or self).outline
        header = outline.headers[name]
        start = outline.source.tokens[header.start]
        elements = {p.element.name: p.element for p in header.signature.parameters}
        checks = [layout_checks(kind, e) for kind, e in elements.items() if builtin(kind) is None]
        return line_marker(start.file, start.line) + " ".join([*checks, header.checks]) + "\n"

    def _text_for(self, wanted: str) -> str:
        """The module without its tasks, and without the other kernels that nothing calls."""
        source = self.outline.source
        parts, copied = [], 0
        for name, header in self.outline.headers.items():
            tokens = source.tokens[header.start : header.body.stop]
            if name not in self.tasks and (name == wanted or self._mentions[name] > 1):
                parts.append(source.text[copied : tokens[-1].end])
            else:
                for token in tokens:  # one by one, which keeps lines and directives
                    between = source.text[copied : token.offset].strip(" ")
                    parts.append(between if token is tokens[0] else _directives_in(between))
                    copied = token.end
            copied = tokens[-1].end
            if name == wanted:
                parts += [self._header_checks(name), line_marker(tokens[-1].file, tokens[-1].line)]
        return "".join([*parts, source.text[copied:]])

    def describe(self) -> dict[str, Any]:
        types = {name: _describe_dtype(element.dtype) for name, element in self.types.items()}
        return {"text": self.text, "types": types, "options": self.options, "checked": self.checked}

    @classmethod
    def restore(cls, facts: Mapping[str, Any]) -> Self:
        check_size(len(facts["text"]), "module.json")
        for name in facts["types"]:
            check_identifier(name, "a type")
        types = {name: Element(name, device_dtype(_dtype(d))) for name, d in facts["types"].items()}
        code = cls(facts["text"], types, tuple(map(str, facts["options"])), bool(facts["checked"]))
        _ = code.tasks
        return code

    def __reduce__(self) -> tuple[type[CCode], tuple[object, ...]]:
        return CCode, (self.text, dict(self.types), self.options, self.checked)


def _describe_dtype(dtype: np.dtype[Any]) -> Any:
    return (
        [[n, _describe_dtype(dtype[n].base), dtype[n].shape] for n in dtype.names]
        if dtype.names
        else dtype.str
    )


def _dtype(facts: Any) -> np.dtype[Any]:
    return np.dtype(
        facts if isinstance(facts, str) else [(n, _dtype(d), tuple(s)) for n, d, s in facts]
    )


def _directives_in(gap: str) -> str:
    """Of a gap in a dropped function. Its code goes too, as the driver may take another branch."""
    if "#" not in gap:
        return gap
    parts, copied = [], 0
    for token in scan(gap):
        if token.kind != "directive":
            parts.append(gap[copied : token.offset])
            copied = token.end
    return _LOOP_PRAGMA.sub("", "".join([*parts, gap[copied:]]))
