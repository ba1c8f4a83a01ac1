"""One task or kernel, with the module text that it needs."""

from __future__ import annotations

import collections
import functools
import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from pxl.files import read_cached, write_cached
from pxl.functions.body import FORMS, Body
from pxl.functions.elements import Element
from pxl.functions.extents import Extent
from pxl.functions.headers import Outline
from pxl.functions.signature import Role, Signature
from pxl.functions.source import Source

if TYPE_CHECKING:
    from pxl.functions.analysis import Analysis

FFT_FILE = "<fft>"
"""What the source of a transform is called."""

_LOOPS = frozenset({"for", "while", "goto"})


@attrs.frozen(eq=False)
class Code:
    """A module's text, headers and defines included, and all else that decides how it builds."""

    text: str
    types: Mapping[str, Element]
    options: tuple[str, ...]
    checked: bool
    binaries: dict[str, bytes | Callable[[], bytes]] = attrs.field(factory=dict)
    """Programs built so far, or ways to get them, by a key that covers source and driver."""

    @functools.cached_property
    def digest(self) -> str:
        facts = repr((self.text, sorted(self.types.items()), self.options, self.checked))
        return hashlib.sha256(facts.encode()).hexdigest()

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(Source(self.text), self.types)

    @functools.cached_property
    def bodies(self) -> dict[str, Body]:
        """The body of each task. Raises `BuildError` if one misuses a form."""
        outline = self.outline
        tasks = {name: h for name, h in outline.headers.items() if h.signature.kind != "kernel"}
        inside = {index for header in tasks.values() for index in header.body}
        for index, token in enumerate(outline.source.tokens):
            if token.text in FORMS and index not in inside:
                raise token.error(f"{token.text} belongs in a task's body")
        return {name: Body(outline, header) for name, header in tasks.items()}

    @functools.cached_property
    def mentions(self) -> collections.Counter[str]:
        """How often each word occurs, which tells whether anything calls a kernel."""
        source = self.outline.source
        words = [token.text for token in source.tokens]
        return collections.Counter([*words, *source.names_behind(set(words))])

    def __reduce__(self) -> tuple[type[Code], tuple[object, ...]]:
        return Code, (self.text, dict(self.types), self.options, self.checked)


@attrs.frozen
class Definition:
    """What one launch runs. Generators can add facts that a header has no syntax for."""

    code: Code
    name: str
    task_shape: tuple[Extent, ...] | None = None
    """The tasks' shape as extents. Split inputs must then have just that many rows."""
    requirements: tuple[tuple[Extent, str], ...] = ()
    """Conditions on the extents, each with the message for a call that breaks it."""

    @property
    def signature(self) -> Signature:
        return self.code.outline.headers[self.name].signature

    @property
    def body(self) -> Body | None:
        """None for a plain kernel, whose body pxl leaves alone."""
        return self.code.bodies.get(self.name)

    @property
    def is_generated(self) -> bool:
        """Whether it is a comprehension or a transform, whose generators keep the promises."""
        outline = self.code.outline
        file = outline.source.tokens[outline.headers[self.name].start].file
        return self.task_shape is not None or file == FFT_FILE

    def analysis(self) -> Analysis:
        from pxl.functions.analysis import analyse  # see `partly_written`

        assert self.body
        code = self.code
        return analyse(code.outline, code.outline.headers[self.name], self.body.scratch, code.types)

    @functools.cached_property
    def partly_written(self) -> frozenset[str]:
        """The outputs of which a task may leave a part as it was, or read one before writing it.

        Raises `BuildError` if its answer surely depends on the team's size. What passes is cached,
        since loading the parser would take a tenth of a short program's time.
        """
        outputs = frozenset(p.name for p in self.signature.having(Role.OUT))
        if self.is_generated or not (outputs or self.signature.kind == "team task"):
            return frozenset()
        key = hashlib.sha256(repr((_rules(), self.code.digest, self.name)).encode()).hexdigest()
        if (written := read_cached("analyses", key)) is None:
            written = " ".join(self.analysis().fully_written()).encode()
            write_cached("analyses", key, written)
        return outputs.difference(written.decode().split())

    def check_team(self) -> None:
        if self.signature.kind == "team task":
            _ = self.partly_written

    def sees_other_tasks(self, extents: Collection[str]) -> bool:
        """Whether generated code uses its tasks' number or index, as well as its own rows."""
        if not (self.task_shape and (body := self.body)):
            return False
        text = " ".join(map(self.code.outline.source.text_at, body.span))
        # It names the index, and takes a type from the number, even if it needs no values.
        aliases = re.findall(r"(\w+) = pxl_task ;", text)
        live = set(re.sub(r"__typeof__ \([^()]*\)|\w+ = pxl_task ;", "", text).split())
        declared = {n for p in self.signature.parameters for e in p.extents for n in e.names}
        used = {*extents, *live, *(body.names - set(text.split())), *declared}
        counts = [count.name for count in self.task_shape]
        return None in counts or not used.isdisjoint([*counts, *aliases, "pxl_task"])

    @functools.cached_property
    def can_fail(self) -> bool:
        if (body := self.body) is None:
            return False
        return self.code.checked or "pxl_fail" in body.names or body.may_miss_a_sum

    @functools.cached_property
    def has_loops(self) -> bool:
        """Whether it, or any helper, has a loop other than `pxl_each`."""
        source, bodies = self.code.outline.source, self.code.bodies.values()
        others = {index for body in bodies if body is not self.body for index in body.span}
        words = {token.text for index, token in enumerate(source.tokens) if index not in others}
        words |= self.body.names if self.body else set()  # which has those in every `#if` branch
        return not _LOOPS.isdisjoint(words | source.names_behind(words))

    @functools.cached_property
    def extent_names(self) -> tuple[str, ...]:
        """Every named size that a call must settle."""
        arrays = [*self.signature.parameters, *(self.body.scratch if self.body else ())]
        extents = [e for p in arrays for e in p.extents] + [e for e, _ in self.requirements]
        return tuple(sorted({n for e in (*extents, *(self.task_shape or ())) for n in e.names}))

    def has(self, role: Role) -> bool:
        return bool(self.signature.having(role))


@functools.cache
def _rules() -> str:
    """Changes with the code that reads a body, so that no cache outlives a fix to that."""
    here = Path(__file__).parent
    files = sorted([*here.glob("*.py"), *here.with_name("compiler").rglob("*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
