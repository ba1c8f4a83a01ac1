"""What a function takes and gives."""

from __future__ import annotations

import enum
import functools

import attrs

from pxl.compiler.elements import Element
from pxl.compiler.extents import Extent


class Role(enum.StrEnum):
    """What a parameter is for. The last two belong to plain kernels."""

    IN = "in"
    OUT = "out"
    INOUT = "inout"
    WHOLE = "whole"
    SCALAR = "scalar"
    SUM = "sum"
    MESSAGE = "message"
    MUTABLE = "global"
    LOCAL = "local"


SPLIT = frozenset({Role.IN, Role.OUT, Role.INOUT})
RETURNED = frozenset({Role.OUT, Role.SUM})
WRITTEN = frozenset({Role.OUT, Role.SUM, Role.INOUT, Role.MUTABLE})
READ = frozenset({Role.IN, Role.INOUT, Role.WHOLE, Role.MUTABLE})


@attrs.frozen
class Parameter:
    """One parameter. `extents` are those of a row, or of all of a `whole` array or a `sum`."""

    name: str
    role: Role
    element: Element
    extents: tuple[Extent, ...] = ()
    any_shape: bool = False
    """True for a plain kernel's pointer, which declares no shape."""
    combination: str = attrs.field(default="sum", repr=False)
    """How the values that tasks give a `sum` are combined: `"sum"`, `"min"` or `"max"`."""

    def lifted(self, axes: int) -> Parameter:
        """This parameter with `axes` more leading axes in its rows, of any size."""
        return attrs.evolve(self, extents=(Extent.parse("_"),) * axes + self.extents)

    def __str__(self) -> str:
        pointer = self.any_shape or (self.role in WRITTEN and not self.extents)
        role = {Role.SCALAR: "", Role.SUM: f"{self.combination} "}.get(self.role, f"{self.role} ")
        axes = "".join(f"[{extent}]" for extent in self.extents)
        return f"{role}{self.element.name} {'*' * pointer}{self.name}{axes}"


@attrs.frozen
class Signature:
    """A function's name and parameters. Printing it gives the header."""

    name: str
    parameters: tuple[Parameter, ...]
    kind: str = "task"
    """`"task"`, `"team task"`, `"kernel"` or `"chain"`."""

    @functools.cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        """What a call passes, in order."""
        return tuple(p for p in self.parameters if p.role not in {*RETURNED, Role.MESSAGE})

    @functools.cached_property
    def input_names(self) -> tuple[str, ...]:
        """The names of the `inputs`."""
        return tuple(p.name for p in self.inputs)

    @functools.cached_property
    def outputs(self) -> tuple[Parameter, ...]:
        """What a call returns, in order."""
        return tuple(p for p in self.parameters if p.role in RETURNED)

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """Where each name is among the `inputs` and then the `outputs`."""
        return {p.name: position for position, p in enumerate(self.inputs + self.outputs)}

    @functools.cached_property
    def keywords(self) -> dict[str, int]:
        """The `positions` that a call can name: each input's, and the first output's as `out`."""
        return {"out": len(self.inputs)} | {name: self.positions[name] for name in self.input_names}

    def check_listener(self, on_message: object) -> None:
        if not on_message and (channels := self.having(Role.MESSAGE)):
            name = channels[0].name
            raise ValueError(f"'{name}' is a message channel, so the Map needs an on_message")

    def having(self, *roles: Role) -> tuple[Parameter, ...]:
        """The parameters that have one of `roles`."""
        return tuple(p for p in self.parameters if p.role in roles)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}({', '.join(map(str, self.parameters))})"
