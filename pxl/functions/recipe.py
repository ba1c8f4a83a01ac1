"""A function as the runtime sees it: launches, one after another, over named arrays."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np

from pxl.compiler.signature import Parameter, Role, Signature
from pxl.functions.definition import Definition
from pxl.functions.fusing import fuse_stages
from pxl.functions.stage import Stage


@attrs.frozen(eq=False)
class Recipe:
    """A signature and its stages.

    A name that the stages use and the signature lacks is a constant, if `constants` has it,
    and otherwise a temporary: rows that one stage writes and later ones read, on the device.
    """

    signature: Signature
    stages: tuple[Stage, ...]
    constants: Mapping[str, Any] = attrs.field(factory=dict)

    @classmethod
    def of(cls, definition: Definition) -> Recipe:
        names = {p.name: p.name for p in definition.signature.parameters}
        return cls(definition.signature, (Stage(definition, names),))

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The signature's parameters and the constants, by name."""
        hidden = {n: p for s in self.stages for n, p in s.parameters if n in self.constants}
        named = {name: attrs.evolve(p, name=name) for name, p in hidden.items()}
        return {p.name: p for p in self.signature.parameters} | named

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """Where each name is among a call's values: the signature's, and then the constants."""
        names = [*self.signature.positions, *(n for n in self.parameters if n in self.constants)]
        return {name: position for position, name in enumerate(names)}

    @functools.cached_property
    def kernels(self) -> tuple[Stage, ...]:
        """The stages as they are launched, with neighbours fused."""
        return fuse_stages(self.stages) if len(self.stages) > 1 else self.stages

    @functools.cached_property
    def temporaries(self) -> dict[str, Parameter]:
        written = (pair for s in self.stages for pair in s.parameters if pair[1].role is Role.OUT)
        return {name: p for name, p in written if name not in self.parameters}

    @functools.cached_property
    def partly_written(self) -> frozenset[str]:
        """The outputs and temporaries whose first contents can show."""
        return frozenset(s.names[name] for s in self.stages for name in s.definition.partly_written)

    def has_independent_rows(self, extents: Collection[str]) -> bool:
        """Whether tasks can be split up or put together, if the Map gives these `extents`."""
        return not any(stage.definition.sees_other_tasks(extents) for stage in self.stages)

    @functools.cached_property
    def can_fail(self) -> bool:
        return any(stage.definition.can_fail for stage in self.stages)

    @functools.cached_property
    def channels(self) -> tuple[Parameter, ...]:
        return self.signature.having(Role.MESSAGE)

    @functools.cached_property
    def extent_names(self) -> frozenset[str]:
        return frozenset(name for stage in self.stages for name in stage.definition.extent_names)

    def is_only_subscripted(self, name: str, lifted: bool = True) -> bool:
        """Whether the code takes no pointer into the array, and so cannot tell how it is stored.

        Unless `lifted`, no stage that uses it may be lifted either.
        """
        return all(
            stage.definition.only_subscripts(p.name) and (lifted or not stage.lift)
            for stage in self.stages
            for used, p in stage.parameters
            if used == name
        )

    @functools.cached_property
    def digest(self) -> str:
        """Equal for recipes that run the same code, in any process."""
        facts = [stage.identity for stage in self.stages]
        shapes = sorted((name, np.shape(value)) for name, value in self.constants.items())
        return hashlib.sha256(repr((facts, shapes)).encode()).hexdigest()

    def __reduce__(self) -> tuple[type[Recipe], tuple[object, ...]]:
        return Recipe, (self.signature, self.stages, self.constants)
