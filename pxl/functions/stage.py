"""One step of a function."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import attrs

from pxl.compiler.passes.fusion import renamed
from pxl.compiler.signature import Parameter
from pxl.functions.definition import Definition


@attrs.frozen(eq=False)
class Stage:
    """One definition, and which of the function's values each of its parameters stands for."""

    definition: Definition
    names: Mapping[str, str]
    lift: int = 0
    """How many leading axes of the function's rows this stage takes as tasks of its own."""
    parts: tuple[Stage, ...] = ()
    """The stages that were fused to make it, if any."""

    @functools.cached_property
    def parameters(self) -> tuple[tuple[str, Parameter], ...]:
        return tuple((self.names[p.name], p) for p in self.definition.signature.parameters)

    @property
    def identity(self) -> tuple[object, ...]:
        definition = self.definition
        return definition.code.digest, definition.name, sorted(self.names.items()), self.lift

    def sizes(self, known: Mapping[Stage, dict[str, int]]) -> dict[str, int]:
        """Its extents, given those of the stages that are not fused ones."""
        if not self.parts:
            return known[self]
        parts = enumerate(self.parts)
        return {renamed(k, name): n for k, part in parts for name, n in part.sizes(known).items()}
