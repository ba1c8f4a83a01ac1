"""Functions from tensor comprehensions."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import Any, Self

import attrs

from pxl.compiler import ir
from pxl.compiler.frontends.comprehensions.tasks import Comprehension, read
from pxl.functions.definition import Code, Definition
from pxl.functions.function import Function
from pxl.functions.module import Module
from pxl.functions.recipe import Recipe
from pxl.functions.stage import Stage


def define(text: str) -> Module:
    """A module with a Function for each `def` in `text`. It needs no device.

    For example: `def dot(float(B,N) x, float(N) w) -> (y) { y(b) +=! x(b,n) * w(n) }`.

    Raises:
        BuildError: The text is wrong or over a limit. The message shows the line and column.
    """
    if not isinstance(text, str):
        raise TypeError(f"define takes text, not {type(text).__name__}")
    code = ComprehensionCode(text)
    return Module.from_functions(_function(code, name) for name in code.comprehensions)


@attrs.frozen(eq=False)
class ComprehensionCode(Code):
    kind = "comprehension"

    text: str

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.kind, self.text)).encode()).hexdigest()

    @functools.cached_property
    def comprehensions(self) -> dict[str, Comprehension]:
        return read(self.text)

    def task(self, name: str) -> ir.Task:
        return self.comprehensions[name].task

    def describe(self) -> dict[str, Any]:
        return {"text": self.text}

    @classmethod
    def restore(cls, facts: Mapping[str, Any]) -> Self:
        code = cls(facts["text"])
        _ = code.comprehensions
        return code

    def __reduce__(self) -> tuple[type[ComprehensionCode], tuple[str]]:
        return ComprehensionCode, (self.text,)


def _function(code: ComprehensionCode, name: str) -> Function:
    """The task, under the user's own names for its parameters."""
    made = code.comprehensions[name]
    signature, names = made.task.signature, made.names
    parameters = tuple(attrs.evolve(p, name=names[p.name]) for p in signature.parameters)
    stage = Stage(Definition(code, name, made.task_shape, made.requirements), names)
    return Function(Recipe(attrs.evolve(signature, parameters=parameters), (stage,)))
